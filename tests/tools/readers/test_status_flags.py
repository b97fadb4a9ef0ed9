"""Dead cells and bins off the tissue are not living cells."""

import anndata
import numpy as np
import polars as pl
import pytest

from support.cell_tables import GRID_TISSUE, assert_is_tissue, read_um
from tissue_core.errors import TissueError

IS_EXCLUDED = np.arange(GRID_TISSUE.height) % 4 == 0


@pytest.mark.parametrize(
    ("column", "excluded", "retained", "reason"),
    [
        ("dead", "True", "False", "dead cells"),
        ("is_dead", 1.0, 0.0, "dead cells"),
        ("Dead", "yes", "", "dead cells"),
        ("alive", 0, 1, "dead cells"),
        ("Live/Dead", "Dead", "Live", "dead cells"),
        ("cycle_model", 101.0, 5.0, "dead cells"),
        ("cycle_model", "apoptosis_death_model", "live_cells_cycle_model", "dead cells"),
        ("in_tissue", 0, 1, "off the tissue"),
        ("isUnderTissue", False, True, "off the tissue"),
    ],
)
@pytest.mark.parametrize("container", ["csv", "parquet"])
def test_flagged_rows_are_left_out_and_counted(tmp_path, container, column, excluded, retained, reason):
    table = GRID_TISSUE.with_columns(pl.Series(column, np.where(IS_EXCLUDED, excluded, retained)))
    getattr(table, f"write_{container}")(path := tmp_path / f"cells.{container}")
    region = read_um(path)
    assert_is_tissue(region.cells, expected=GRID_TISSUE.filter(~IS_EXCLUDED))
    assert region.reading.left_out == {reason: 36}


def test_anndata_bins_off_the_tissue_are_left_out(tmp_path):
    data = anndata.AnnData(
        obs={"in_tissue": (~IS_EXCLUDED).astype(int)}, obsm={"spatial": GRID_TISSUE["x", "y"].to_numpy()}
    )
    data.write_h5ad(tmp_path / "bins.h5ad")
    assert read_um(tmp_path / "bins.h5ad").reading.left_out == {"off the tissue": 36}


def test_the_intensity_of_a_viability_stain_excludes_nothing():
    assert_is_tissue(read_um(GRID_TISSUE.with_columns(Dead=pl.row_index() % 7)).cells)


def test_a_flag_that_supplies_the_types_excludes_nothing():
    cells = read_um(GRID_TISSUE.with_columns(dead=IS_EXCLUDED), type_column="dead").cells
    assert cells.type_counts == {"false": 108, "true": 36}


def test_a_flag_that_excludes_every_row_is_named():
    with pytest.raises(TissueError, match="'dead' excludes every row"):
        read_um(GRID_TISSUE.with_columns(dead=1))
