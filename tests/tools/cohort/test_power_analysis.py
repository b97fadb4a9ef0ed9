"""Power analysis from a pilot cohort, through estimate_power."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.studies import TUMOR_CD8_CONTACT
from tissue_core.errors import TissueError
from tissue_server.commands import run_command
from tissue_tools.api import ContactOptions, estimate_power
from tissue_tools.cohort import open_cohort


def make_pilot_regions(patient_cv, group="", mean_contact_count=200):
    """Return 20 patients of 2,000 cells for `write_cohort`, with this coefficient of variation in contact."""
    offsets = np.linspace(-1, 1, 20)
    contact_counts = mean_contact_count * (1 + patient_cv * offsets / offsets.std(ddof=1))
    return [(group, f"{group}{index}", 2000, round(count)) for index, count in enumerate(contact_counts)]


def test_group_size_matches_the_normal_approximation(workspace, write_cohort):
    def estimate_from(regions, **options):
        directory = write_cohort(*regions)
        return estimate_power(workspace, directory, effect=1.25, contact=TUMOR_CD8_CONTACT, **options)

    result = estimate_from(make_pilot_regions(0.5))
    # n = (z_0.975 + z_0.8)² cv² (1 + effect²) / (effect - 1)²
    expected_size = (1.96 + 0.842) ** 2 * 0.5**2 * (1 + 1.25**2) / 0.25**2
    assert result.patients_per_group == pytest.approx(expected_size, rel=0.08)
    assert result.patients_range[0] < result.patients_per_group < result.patients_range[1]
    sizes = {(plan.fields, plan.field_size): plan.patients_per_group for plan in result.plans}
    assert 0.9 * expected_size < sizes[4, 800] <= sizes[1, 800] < sizes[1, 200]

    two_groups = [*make_pilot_regions(0.5, "a"), *make_pilot_regions(0.1, "b", mean_contact_count=600)]
    assert estimate_from(two_groups, group="a", fields=1, field_size=200).patients_per_group == sizes[1, 200]


def test_pilot_of_one_patient_requires_patient_cv(workspace, stored_cohort_id, write_cohort):
    ensemble_id = open_cohort(workspace, stored_cohort_id).region_results[0].ensemble_id
    directory = write_cohort(("", 1, 900, 90), ("", 1, 900, 50))
    for source in (ensemble_id, directory):
        with pytest.raises(TissueError, match=r"cannot be known.*patient_cv"):
            estimate_power(workspace, source, effect=2, contact=TUMOR_CD8_CONTACT)
    result = estimate_power(workspace, directory, effect=2, contact=TUMOR_CD8_CONTACT, patient_cv=0.7)
    assert (result.patient_cv, result.patients_range, result.fields) == (0.7, None, 2)
    assert result.patients_per_group > 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 1}, "effect of 1 is no difference"),
        ({"effect": 12}, "effect is 12.*below 10"),
        ({"effect": 2, "group": "x"}, "no group 'x'"),
        ({"effect": 2, "patient_cv": 5}, "patient_cv of 5; the maximum is 2"),
    ],
)
def test_impossible_study_raises(workspace, write_cohort, options, message):
    directory = write_cohort(*make_pilot_regions(0.5))
    with pytest.raises(TissueError, match=message):
        estimate_power(workspace, directory, contact=TUMOR_CD8_CONTACT, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"effect": 1e-300},
        {"effect": 5e-324, "patient_cv": 1e-300},
        {"effect": 1.002, "power": 0.99},
        {"effect": 2, "field_size": 50_000, "fields": 1000, "patient_cv": 0},
    ],
)
def test_extreme_arguments_give_a_valid_plan(workspace, write_cohort, options):
    directory = write_cohort(*make_pilot_regions(0.5))
    result = estimate_power(workspace, directory, contact=TUMOR_CD8_CONTACT, **options)
    assert result.patients_per_group >= 4
    assert result.power >= options.get("power", 0.8)


def test_power_does_not_depend_on_the_replicates(workspace, stored_cohort_id):
    contact = ContactOptions(contact_from="Stroma", contact_to="CD8")
    options = {"effect": 0.5, "field_size": 60, "contact": contact}
    expected = estimate_power(workspace, stored_cohort_id, **options)
    shutil.rmtree(workspace.resolve_path("ensembles"))
    assert estimate_power(workspace, stored_cohort_id, **options) == expected


def test_patient_with_one_cell_is_excluded_and_reported(workspace, write_cohort):
    regions = make_pilot_regions(0.3)
    options = {"effect": 1.5, "contact": TUMOR_CD8_CONTACT}
    expected = estimate_power(workspace, write_cohort(*regions), **options)
    result = estimate_power(workspace, write_cohort(*regions, ("", "sparse", 1, 1)), **options)
    assert result.patients_per_group == expected.patients_per_group
    assert "'sparse (1)'" in result.notes[0]


def test_power_command_plots_the_curve(workspace, stored_cohort_id, capsys):
    arguments = ["--contact-from", "Stroma", "--contact-to", "CD8", "--effect", "0.5", "--json"]
    assert run_command(["power", stored_cohort_id, *arguments, "--workspace", str(workspace.root)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["power"] >= 0.8
    assert Path(result["pictures"][0]).read_bytes().startswith(b"\x89PNG")
