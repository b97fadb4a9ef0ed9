"""Comparison of a cohort's groups, through compare_groups and run_cohort."""

import re
import shutil

import numpy as np
import polars as pl
import pytest
from scipy.spatial import KDTree

from support.serving import connect_client
from support.studies import CONTACT_PAIR, TUMOR_CD8_CONTACT, make_region_table, run_small_cohort, write_tables
from tissue_core.errors import TissueError
from tissue_server.server import TissueServer
from tissue_tools.api import ContactOptions, GenerateOptions, compare_groups, export_replicates, open_model
from tissue_tools.cohort import open_cohort


def read_patient_fractions(table_path):
    """Return the contact fractions in a comparison's table of patients."""
    return pl.read_csv(table_path, schema_overrides={"patient": str})["share"].to_list()


def test_format_1_cohort_opens_and_is_compared_on_any_contact(workspace, stored_cohort_id):
    assert export_replicates(workspace, stored_cohort_id).arms == {"replicate": 8}
    contact = {"contact_from": "Stroma", "contact_to": "CD8", "contact_radius": 15}
    with connect_client(TissueServer(workspace)) as host:
        result = host.call("compare_groups", cohort=stored_cohort_id, **contact)
        assert host.call("list_workspace", cohort=stored_cohort_id)["totals"]["regions"] == 4
    expected = []
    for region_result in open_cohort(workspace, stored_cohort_id).region_results:
        cells = open_model(workspace, region_result.model_id).model.cells
        stroma_xy, cd8_xy = (cells.xy[cells.types == cells.names.index(name)] for name in ("Stroma", "CD8"))
        distances, _ = KDTree(cd8_xy).query(stroma_xy)
        expected.append(np.mean(distances <= 15))
    assert read_patient_fractions(result["table"]) == pytest.approx(expected, abs=1e-3)


def test_only_the_stored_contact_is_available_without_the_models(workspace, stored_cohort_id):
    shutil.rmtree(workspace.resolve_path("models"))
    expected = [result.contact.source for result in open_cohort(workspace, stored_cohort_id).region_results]
    comparison = compare_groups(workspace, stored_cohort_id, contact=TUMOR_CD8_CONTACT)
    assert read_patient_fractions(comparison.table) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(TissueError, match="which this workspace lacks"):
        compare_groups(workspace, stored_cohort_id, contact=ContactOptions(**CONTACT_PAIR, contact_radius=20))


def test_run_cohort_compares_groups_and_an_absent_type_gives_zero_contact(workspace, tmp_path):
    tables = {
        f"r{index}": make_region_table(index, patient=f"p{index}", group=group)
        for index, group in enumerate(["hot", "hot", "cold", "cold"])
    }
    tables |= {name: tables[name].filter(pl.col("cell_type") != "CD8") for name in ("r2", "r3")}
    directory = write_tables(tmp_path / "study", **tables)
    result = run_small_cohort(workspace, directory, contact=TUMOR_CD8_CONTACT, n=1)
    cold, hot = result.comparison.groups
    assert (cold.n_patients, cold.mean, hot.n_patients) == (2, 0, 2)
    assert hot.mean > 0
    assert "No region of 'cold' has a cell named 'CD8'" in result.comparison.verdict
    assert len(result.pictures) == 2


def test_regions_are_pooled_within_patients_and_add_no_evidence(workspace, write_cohort):
    common_regions = [("a", 1, 10**5, 10_000), ("a", 2, 10**5, 12_000), ("b", 3, 10**5, 30_000)]
    single_regions = [*common_regions, ("b", "007", 400, 100)]
    multiple_regions = [*common_regions * 10, ("B", "7", 100, 70), ("b", "007", 300, 30)]
    expected = compare_groups(workspace, write_cohort(*single_regions), contact=TUMOR_CD8_CONTACT)
    result = compare_groups(workspace, write_cohort(*multiple_regions), contact=TUMOR_CD8_CONTACT)
    assert read_patient_fractions(expected.table) == [0.1, 0.12, 0.3, 0.25]
    assert read_patient_fractions(result.table) == [0.1, 0.12, 0.3, 0.25]
    assert (result.p_value, result.pairs) == (expected.p_value, expected.pairs)
    assert [(group.n_patients, group.n_regions) for group in result.groups] == [(2, 20), (2, 12)]


def test_three_groups_are_tested_jointly_and_in_pairs(workspace, write_cohort):
    regions = [
        (group, f"{group}{index}", 1000, base_count + 7 * index)
        for group, base_count in {"a": 50, "b": 52, "c": 200}.items()
        for index in range(5)
    ]
    excluded_regions = [("d", 1, 9, 1), ("", 2, 9, 1), ("a", 3, 0, 0)]  # group of one, no group, no cells
    result = compare_groups(workspace, write_cohort(*regions, *excluded_regions), contact=TUMOR_CD8_CONTACT)
    assert [(pair.group, pair.against, pair.differs) for pair in result.pairs] == [
        ("c", "a", True),
        ("c", "b", True),
        ("b", "a", False),
    ]
    # 2 of the 252 partitions of ten patients are as extreme, and Holm's factor for three pairs is 3.
    assert result.pairs[0].p_value == pytest.approx(3 * 2 / 252, rel=1e-3)
    assert "'c' has 3.34 times the mean of 'a'" in result.verdict
    assert sum("left out" in note for note in result.notes) == 3


@pytest.mark.parametrize(
    ("regions", "options", "message"),
    [
        ([("", 1, 9, 1), ("", 2, 9, 1)], CONTACT_PAIR, "no groups"),
        ([("a", 1, 9, 1), ("b", 1, 9, 1)], CONTACT_PAIR, "regions in the groups 'a', 'b'"),
        ([("a", 1, 9, 1), ("b", 2, 9, 1)] * 5, CONTACT_PAIR, "two or more patients"),
        ([("a", 1, 9, 1)], CONTACT_PAIR | {"contact_from": "tumor"}, "contact_from.*Did you mean 'Tumor'"),
        ([("a", 1, 9, 1)], {}, "contact_from and contact_to"),
    ],
)
def test_invalid_comparison_raises(workspace, write_cohort, regions, options, message):
    with pytest.raises(TissueError, match=message):
        compare_groups(workspace, write_cohort(*regions), contact=ContactOptions(**options))


def test_ids_are_text_and_na_is_missing(workspace, write_cohort):
    patient_ids = ["1.1", "1.10", "2E1", "20", "NA", "NA"]
    regions = [("ab"[index % 2], patient, 100, 10 + index) for index, patient in enumerate(patient_ids)]
    directory = write_cohort(*regions, ("NA", 8, 100, 5), ("n/a", 9, 100, 5))
    result = compare_groups(workspace, directory, contact=TUMOR_CD8_CONTACT)
    assert {group.group: group.n_patients for group in result.groups} == {"a": 3, "b": 3}
    assert "too few patients" in result.verdict


def test_difference_in_distribution_is_not_reported_as_one_in_means(workspace, write_cohort):
    skewed_regions = [("a", f"a{index}", 1000, count) for index, count in enumerate([0, 1, 2, 10, 60])]
    uniform_regions = [("b", f"b{index}", 1000, 80 + 2 * index) for index in range(20)]
    directory = write_cohort(*skewed_regions, *uniform_regions)
    result = compare_groups(workspace, directory, contact=TUMOR_CD8_CONTACT)
    [pair] = result.pairs
    assert (pair.differs, pair.means_differ) == (True, False)
    assert "times the mean" not in result.verdict


def test_each_ignored_option_is_reported_once(workspace, tmp_path):
    contact = ContactOptions(**CONTACT_PAIR, touching=True, contact_radius=30)
    generate = GenerateOptions(**CONTACT_PAIR, refine=False, variation=0)
    tables = {
        f"r{index}": make_region_table(index, patient=f"p{index}", group="ab"[index % 2])
        for index in range(4)
    }
    directory = write_tables(tmp_path / "study", **tables)
    result = run_small_cohort(workspace, directory, contact=contact, generate=generate, n=1)
    assert result.comparison is not None
    assert re.findall(r"No effect from ([^:]+)", " ".join(result.notes)) == ["contact_radius", "variation"]
    assert "contact_radius" in compare_groups(workspace, result.cohort_id, contact=contact).notes[0]
