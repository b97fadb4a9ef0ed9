"""Expression in a second file, in the layouts of Xenium, CosMx and MERSCOPE."""

import anndata
import h5py
import numpy as np
import polars as pl
import pytest
from scipy.sparse import csc_matrix, issparse

from support.cell_tables import CELL_IDS, GRID_TISSUE, read_um, to_source
from tissue_core.errors import TissueError
from tissue_tools import api
from tissue_tools.readers import ReadOptions, open_cell_table, read_region
from tissue_tools.storage.model_store import open_model

MODULE_RNG = np.random.default_rng(0)
GENE_COUNTS, ROW_ORDER = (
    MODULE_RNG.poisson(0.4, (len(CELL_IDS), 4)).astype(np.int32),
    MODULE_RNG.permutation(len(CELL_IDS)),
)
GENE_NAMES = ("CD3E", "T", "KRT8")
CELL_TABLE = GRID_TISSUE.with_columns(cell_id=CELL_IDS)


def make_expression(control="Blank-1", **keys):
    columns = keys | dict(zip((*GENE_NAMES, control), GENE_COUNTS.T, strict=True))
    return pl.DataFrame(columns)[ROW_ORDER]


def assert_has_counts(cells):
    assert (cells.measurements.names, cells.measurements.table.dtype) == (GENE_NAMES, np.int32)
    np.testing.assert_array_equal(cells.measurements.to_dense(np.arange(3)), GENE_COUNTS[:, :3])


def test_a_xenium_matrix_is_joined_by_barcode(tmp_path):
    barcodes = np.array([f"aaab{cell_id:04d}-1" for cell_id in CELL_IDS])
    with h5py.File(path := tmp_path / "cell_feature_matrix.h5", "w") as file:
        group, matrix = file.create_group("matrix"), csc_matrix(GENE_COUNTS[ROW_ORDER].T)
        group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, shape=matrix.shape)
        group["barcodes"] = barcodes[ROW_ORDER].astype("S")
        group["features/name"] = np.array([*GENE_NAMES, "probe7"], "S")
        group["features/id"] = np.array(["ENSG1", "ENSG2", "ENSG3", "probe7"], "S")
        group["features/feature_type"] = np.array(["Gene Expression"] * 3 + ["Genomic Control"], "S")
    table = GRID_TISSUE.with_columns(cell_id=barcodes, total_counts=GENE_COUNTS.sum(axis=1))
    assert_has_counts(cells := read_um(table, measurements_table=str(path)).cells)
    assert issparse(cells.measurements.table)
    result = read_um(table, measurements_table=str(path), measurements=["total_counts", "probe7"]).cells
    assert result.measurements.names == ("probe7", "total_counts")
    np.testing.assert_array_equal(
        result.measurements.to_dense(np.arange(2)).T, [GENE_COUNTS[:, 3], GENE_COUNTS.sum(axis=1)]
    )


@pytest.mark.parametrize("control", ["NegPrb3", "Negative1", "SystemControl12", "FalseCode2"])
def test_cosmx_ids_restart_in_each_field(control):
    keys = {"fov": (CELL_IDS - 1) // 72 + 1, "cell_ID": (CELL_IDS - 1) % 72 + 1}
    expression = make_expression(control, **keys)
    background = expression.unique("fov").with_columns(cell_ID=pl.col("cell_ID") * 0)
    expression = pl.concat([background, expression]).with_columns(assay=pl.lit("RNA"))
    assert_has_counts(
        read_um(GRID_TISSUE.with_columns(**keys), measurements_table=to_source(expression)).cells
    )
    with pytest.raises(TissueError, match="One id stands for several cells"):
        read_um(GRID_TISSUE.with_columns(**keys), measurements_table=to_source(expression.drop("fov")))


@pytest.mark.parametrize("writer", ["write_csv", "write_parquet", "write_excel"])
def test_merscope_ids_keep_all_digits(tmp_path, writer):
    ids = (CELL_IDS + 2317032900000100000).cast(pl.String)
    getattr(make_expression(cell=ids), writer)(path := tmp_path / "cell_by_gene.xlsx")
    assert_has_counts(read_um(GRID_TISSUE.with_columns(EntityID=ids), measurements_table=str(path)).cells)


def test_anndata_is_joined_by_obs_names(tmp_path):
    obs = {"obs_names": [f"c{cell_id}" for cell_id in CELL_IDS.gather(ROW_ORDER)]}
    anndata.AnnData(GENE_COUNTS[ROW_ORDER, :3], obs, {"var_names": GENE_NAMES}).write_h5ad(
        path := tmp_path / "genes.h5ad"
    )
    table = GRID_TISSUE.with_columns(cell_id="c" + CELL_IDS.cast(pl.String))
    assert_has_counts(read_um(table, measurements_table=str(path)).cells)


def test_a_cell_without_a_row_is_missing_and_not_zero():
    expression = make_expression(cell_id=CELL_IDS)
    region = read_um(CELL_TABLE, measurements_table=to_source(expression.filter(pl.col("cell_id") > 5)))
    expected = np.where((CELL_IDS > 5).to_numpy()[:, None], GENE_COUNTS[:, :3], np.nan)
    np.testing.assert_array_equal(region.cells.measurements.to_dense(np.arange(3)), expected)
    assert "Cells that measurements_table lacks have missing values: 5." in region.reading.notes
    with pytest.raises(TissueError, match="covers only 30 of 144"):
        read_um(CELL_TABLE, measurements_table=to_source(expression.head(30)))


def test_rows_are_joined_within_each_region():
    cells = pl.concat(CELL_TABLE.with_columns(image=pl.lit(name)) for name in "ab")
    expression = pl.concat(
        make_expression(cell_id=CELL_IDS).with_columns(pl.col("T") + offset, image=pl.lit(name))
        for name, offset in (("b", 10), ("a", 0))
    )
    options = ReadOptions(um_per_unit=1, measurements=["T"], measurements_table=to_source(expression))
    for rows, offset in zip(
        open_cell_table(to_source(cells), options).selected_regions, (0, 10), strict=True
    ):
        np.testing.assert_array_equal(rows.read().cells.measurements.values[:, 0], GENE_COUNTS[:, 1] + offset)


def test_an_unrelated_table_is_not_quoted():
    with pytest.raises(TissueError, match="Only 0 of 144") as error:
        read_um(CELL_TABLE, measurements_table="id,salary\nann,1\nbob,2", measurements=["salar"])
    assert "salary" not in str(error.value)


def test_the_path_passes_through_resolve(tmp_path):
    make_expression(cell_id=CELL_IDS).write_csv(path := tmp_path / "genes.csv")

    def reject_path(name):
        raise TissueError("outside the allowed directories")

    with pytest.raises(TissueError, match="outside the allowed"):
        read_region(
            to_source(CELL_TABLE), ReadOptions(um_per_unit=1, measurements_table=str(path)), reject_path
        )


def test_a_sample_sheet_gives_each_region_its_table(tmp_path, workspace):
    (directory := tmp_path / "study").mkdir()
    CELL_TABLE.write_csv(directory / "a.csv")
    make_expression(cell_id=CELL_IDS).write_csv(directory / "genes.csv")
    (sheet := directory / "sheet.csv").write_text("region,measurements_table,um_per_unit\na,genes.csv,1\n")
    api.run_cohort(workspace, directory, cohort=api.CohortOptions(sample_sheet=str(sheet)), n=1, seed=0)
    (model_path,) = workspace.resolve_path("models").iterdir()
    assert_has_counts(open_model(workspace, model_path).model.cells)
