"""Stored cohorts for the tests of group comparison and power analysis."""

import shutil
from pathlib import Path

import pytest

from tissue_tools.cohort import groups, open_cohort, power_report
from tissue_tools.cohort.schemas import CohortEntry, RegionLabels


@pytest.fixture
def stored_cohort_id(workspace):
    """A cohort of format 1, with Tumor-CD8 contacts: patients 0 and 1 in group a, and 2 and 3 in group b."""
    shutil.copytree(Path(__file__).parent / "format_1", workspace.root)
    return next(workspace.resolve_path("cohorts").iterdir()).name


@pytest.fixture
def write_cohort(workspace, stored_cohort_id, tmp_path, monkeypatch):
    """A function that writes a cohort with given counts, and returns its directory. Plotting is disabled.

    Each argument is one region: (group, patient, Tumor cell count, count of those in contact with CD8).
    """
    monkeypatch.setattr(groups, "plot_groups", lambda *_: b"")
    monkeypatch.setattr(power_report, "plot_power", lambda *_: b"")
    cohort = open_cohort(workspace, stored_cohort_id)
    template = cohort.region_results[0]

    def write_cohort(*regions):
        entries = []
        for index, (group, patient, cell_count, contact_count) in enumerate(regions):
            overrides = {
                "type_counts": {"Tumor": cell_count, "CD8": 50},
                "contact": template.contact.model_copy(update={"source_in_contact": contact_count}),
                "area_mm2": 0.64,
            }
            labels = RegionLabels(region=f"r{index}", patient=str(patient), group=group)
            entries.append(CohortEntry(labels=labels, outcome=template.model_copy(update=overrides)))
        (tmp_path / "cohort.json").write_bytes(cohort.model_copy(update={"entries": entries}).to_bytes())
        return tmp_path

    return write_cohort
