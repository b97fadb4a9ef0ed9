"""Detection of a cell type that regions name differently."""

import re

import polars as pl
import pytest

from support.studies import TUMOR_CD8_CONTACT, make_region_table, run_small_cohort, write_tables
from tissue_core.errors import TissueError
from tissue_tools.cohort.type_names import check_type_names


@pytest.mark.parametrize("variant", ["CD8+ T", "CD8_T", "cd8 t cells", "T CD8", "CD8", "CD8-T", "CD8+ Tcell"])
def test_similar_type_name_raises(variant):
    with pytest.raises(TissueError, match=f"has '{re.escape(variant)}'.*type_map"):
        check_type_names(["CD8 T"], {"a": ["CD8 T", "Tumor"], "b": [variant, "Tumor"]})


def test_distinct_types_are_not_matched_to_an_absent_type():
    types = {"a": ["CD8 T", "T"], "b": ["CD4 T", "CD8- T", "B cells", "T"], "c": ["Tumour"], "d": ["Tumor"]}
    check_type_names(["CD8 T"], types)
    with pytest.raises(TissueError, match="'Tumour'"):
        check_type_names(["Tumor"], types)


def test_run_cohort_checks_type_names_before_fitting(workspace, tmp_path):
    respelt_table = make_region_table(2).with_columns(pl.col("cell_type").replace("CD8", "CD8+"))
    directory = write_tables(tmp_path / "study", a=make_region_table(1), b=respelt_table)
    with pytest.raises(TissueError, match=r"'b' has no 'CD8' cells, but has 'CD8\+'"):
        run_small_cohort(workspace, directory, contact=TUMOR_CD8_CONTACT)
    assert not workspace.resolve_path("models").exists()
