"""Cohorts of volumes: their table, group comparison and power analysis."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial import KDTree

from support.studies import (
    TUMOR_CD8_CONTACT,
    make_region_table,
    read_region_rows,
    run_small_cohort,
    write_tables,
)
from tissue_core.errors import TissueError
from tissue_core.synthetic import uniform
from tissue_tools.api import compare_groups, estimate_power


def make_volume_table(seed, depth=80.0, **constant_columns):
    """Return a cell table with 500,000 cells per mm³."""
    cells = uniform(seed, round(7.2 * depth), 120, depth)
    columns = dict(zip(("x_um", "y_um", "z_um"), cells.positions.round(2).T, strict=True))
    table = pl.DataFrame(columns | {"cell_type": np.array(cells.names)[cells.types], "radius": cells.radius})
    return table.with_columns(pl.lit(value).alias(name) for name, value in constant_columns.items())


def compute_contact_fraction(table):
    tumour, cd8 = (
        table.filter(cell_type=name).select("x_um", "y_um", "z_um").to_numpy() for name in ("Tumor", "CD8")
    )
    return (KDTree(cd8).query(tumour)[0] <= 10).mean()


def test_volumes_are_tabulated_and_compared_in_3d(workspace, tmp_path):
    tables = {
        f"r{index}": make_volume_table(index, depth, patient=f"p{index}", group="ab"[index // 2])
        for index, depth in enumerate([80, 80, 80, 140])
    }
    result = run_small_cohort(
        workspace, write_tables(tmp_path / "study", **tables), contact=TUMOR_CD8_CONTACT, n=1
    )
    row = read_region_rows(result)["r0"]
    assert "area_mm2" not in row
    assert float(row["volume_mm3"]) == pytest.approx(0.12 * 0.12 * 0.08, rel=0.05)
    assert float(row["cells_per_mm3"]) == pytest.approx(500_000, rel=0.05)
    expected = list(map(compute_contact_fraction, tables.values()))
    assert pl.read_csv(result.comparison.table)["share"].to_list() == pytest.approx(expected, abs=1e-3)
    assert any("mean depths range from" in note for note in result.notes)

    power = estimate_power(workspace, result.cohort_id, effect=2, contact=TUMOR_CD8_CONTACT)
    assert power.mean_contact == pytest.approx(np.mean(expected), rel=0.05)
    assert any("z-stack" in note for note in power.notes)


def test_flat_regions_are_not_compared_with_volumes(workspace, tmp_path):
    tables = {"section": make_region_table(0, group="a"), "stack": make_volume_table(0, group="b")}
    result = run_small_cohort(
        workspace, write_tables(tmp_path / "study", **tables), contact=TUMOR_CD8_CONTACT, n=1
    )
    assert (result.n_errors, result.comparison) == (0, None)
    message = r"flat regions \('section'\) and volumes \('stack'\)"
    with pytest.raises(TissueError, match=message):
        compare_groups(workspace, result.cohort_id, contact=TUMOR_CD8_CONTACT)
    with pytest.raises(TissueError, match=message):
        estimate_power(workspace, result.cohort_id, effect=2, contact=TUMOR_CD8_CONTACT)
