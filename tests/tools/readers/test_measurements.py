"""The option `measurements`, on columns and on the genes of AnnData files."""

import pickle
import re

import anndata
import h5py
import numpy as np
import polars as pl
import pytest
from scipy.sparse import csc_matrix, csr_matrix, issparse

from support.cell_tables import CELL_IDS, GRID_TISSUE, X, Y, assert_is_tissue, read_um, to_source
from tissue_core import measurements
from tissue_core.errors import TissueError
from tissue_tools.readers import ReadOptions, hdf5, open_cell_table

GENE_COUNTS = np.random.default_rng(0).poisson(0.5, (len(X), 3)).astype(np.float32)


def write_anndata(tmp_path, to_matrix=np.asarray, genes=("CD3E", "MKI67", "KRT8")):
    obs = {"cell_type": GRID_TISSUE["cell_type"].to_list(), "score": X.to_numpy()}
    obsm, layers = {"spatial": np.column_stack([X, Y])}, {"twice": to_matrix(2 * GENE_COUNTS)}
    data = anndata.AnnData(to_matrix(GENE_COUNTS), obs, {"var_names": list(genes)}, obsm=obsm, layers=layers)
    data.write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


def test_the_wildcard_selects_numeric_columns_without_a_role():
    table = GRID_TISSUE.with_columns(
        cell_id=CELL_IDS, fov=1, note=pl.lit("a"), Ki67=CELL_IDS % 5, PD1=CELL_IDS % 2 == 0
    )
    result = read_um(table, measurements=["*"]).cells.measurements
    assert (result.names, result.values.dtype.kind) == (("Ki67", "PD1"), "i")
    assert result.values.tolist() == [[index % 5, 1 - index % 2] for index in CELL_IDS]
    assert read_um(table).cells.measurements is None


def test_values_stay_aligned_with_cells_after_filtering():
    rows = pl.concat([GRID_TISSUE.head(2), GRID_TISSUE]).with_columns(CD8=pl.col("x") + pl.col("y"))
    table = pl.concat(
        rows.with_columns(pl.col("x", "CD8") + index, image=pl.lit(f"i{index}")) for index in (0, 1)
    ).sort("y")
    options = ReadOptions(um_per_unit=1, measurements=["CD8"], drop_types=["NA"], mask="0,0,90,130")
    for region_rows in pickle.loads(
        pickle.dumps(open_cell_table(to_source(table), options).selected_regions)
    ):
        cells = region_rows.read().cells
        assert 40 < len(cells) == len(cells.measurements.table) < 100  # excluded rows are not retained
        assert cells.measurements.values[:, 0] == pytest.approx(cells.xy.sum(axis=1))


def test_decimal_commas_are_parsed_and_missing_values_are_nan():
    table = GRID_TISSUE.with_columns(CD8=pl.Series(["NA", *(f"{index % 7},5" for index in CELL_IDS[1:])]))
    region = read_um(to_source(table, separator=";"), measurements=["*"])
    np.testing.assert_array_equal(region.cells.measurements.values[:3, 0], [np.nan, 2.5, 3.5])
    assert "Measurements that are no number stay missing: 1." in region.reading.notes


@pytest.mark.parametrize("to_matrix", [np.asarray, csr_matrix, csc_matrix])
def test_genes_are_read_in_blocks_and_keep_their_sparsity(tmp_path, to_matrix, monkeypatch):
    monkeypatch.setattr(hdf5, "_BLOCK_VALUES", 50)
    path = write_anndata(tmp_path, to_matrix)
    all_genes = read_um(path, measurements=["*"]).cells.measurements
    assert (issparse(all_genes.values), all_genes.values.dtype) == (to_matrix is not np.asarray, np.float32)
    np.testing.assert_array_equal(all_genes.to_dense(np.arange(3)), GENE_COUNTS)
    selection = read_um(
        path, measurements=["KRT8", "score", "CD3E"], measurements_layer="twice"
    ).cells.measurements
    assert selection.names == ("KRT8", "CD3E", "score")
    np.testing.assert_array_equal(
        selection.to_dense(np.arange(3)), np.column_stack([2 * GENE_COUNTS[:, [2, 0]], X])
    )


@pytest.mark.filterwarnings("ignore:Variable names")
def test_a_repeated_gene_name_must_be_disambiguated(tmp_path):
    path = write_anndata(tmp_path, genes=("CD4", "CD8", "CD4"))
    for names in (["CD4"], ["*"]):
        with pytest.raises(TissueError, match=r"several features are called 'CD4'.*'CD4#2'"):
            read_um(path, measurements=names)
    with pytest.raises(TissueError, match="exactly 'CD41'"):
        read_um(path, measurements=["CD41"])
    assert read_um(path, measurements=["CD8"]).cells.measurements.names == ("CD8",)
    result = read_um(path, measurements=["*", "CD4#2"]).cells.measurements
    assert result.names == ("CD8", "CD4#2")
    np.testing.assert_array_equal(result.values, GENE_COUNTS[:, 1:])


@pytest.mark.parametrize(("requested", "column"), [("CD31", "CD3.1"), ("CD4", "CD4+"), ("Cd8", "CD8")])
def test_a_marker_is_matched_exactly(requested, column):
    with pytest.raises(TissueError, match=f"exactly '{requested}'. Did you mean '{re.escape(column)}'"):
        read_um(GRID_TISSUE.with_columns((CELL_IDS % 5).alias(column)), measurements=[requested])


def test_genes_are_found_by_symbol_and_controls_are_not_genes(tmp_path):
    data = anndata.read_h5ad(path := write_anndata(tmp_path, genes=("ENSG1", "ENSG2", "probe7")))
    data.var["feature_name"] = ["CD3E", "MKI67", "probe7"]
    data.var["feature_types"] = ["Gene Expression", "Gene Expression", "Negative Control Probe"]
    data.write_h5ad(path)
    result = read_um(path, measurements=["MKI67", "ENSG1"]).cells.measurements
    assert result.names == ("MKI67", "ENSG1")
    np.testing.assert_array_equal(result.values, GENE_COUNTS[:, [1, 0]])
    assert read_um(path, measurements=["*"]).cells.measurements.names == ("ENSG1", "ENSG2")


def test_all_genes_come_from_raw_if_one_is_only_there(tmp_path):
    data = anndata.read_h5ad(path := write_anndata(tmp_path))
    data.raw = data.copy()
    data = data[:, ["KRT8"]].copy()
    data.X = data.X - 1
    data.write_h5ad(path)
    np.testing.assert_array_equal(read_um(path, measurements=["KRT8"]).cells.measurements.values, data.X)
    region = read_um(path, measurements=["KRT8", "CD3E"])
    np.testing.assert_array_equal(region.cells.measurements.values, GENE_COUNTS[:, [2, 0]])
    assert "All genes were read from .raw, because X lacks 'CD3E'." in region.reading.notes
    result = read_um(path, measurements=["*"], measurements_layer="raw").cells.measurements
    np.testing.assert_array_equal(result.values, GENE_COUNTS)
    with pytest.raises(TissueError, match=r"'CD3E' is in \.raw but not in 'twice'"):
        read_um(path, measurements=["CD3E"], measurements_layer="twice")


def test_the_layout_before_anndata_0_7_is_read(tmp_path):
    categories, codes = np.unique(GRID_TISSUE["cell_type"].to_list(), return_inverse=True)
    with h5py.File(path := tmp_path / "old.h5ad", "w") as file:
        file["obs"] = np.rec.fromarrays([CELL_IDS.to_numpy().astype("S"), codes], names="index,cell_type")
        file["obsm"] = np.array([(xy,) for xy in zip(X, Y, strict=True)], [("spatial", float, (2,))])
        file["uns/cell_type_categories"] = categories.astype("S")
        file["X"], file["var"] = GENE_COUNTS[:, :1], np.array([("a",)], [("index", "S1")])
        file["raw.var"] = np.array([("a",), ("b",), ("c",)], [("index", "S1")])
        group, matrix = file.create_group("raw.X"), csc_matrix(GENE_COUNTS)
        group.attrs.update(h5sparse_format="csc", h5sparse_shape=matrix.shape)
        group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
    cells = read_um(path, measurements=["c", "a"]).cells
    assert_is_tissue(cells, has_sizes=False)
    np.testing.assert_array_equal(cells.measurements.values.toarray(), GENE_COUNTS[:, [2, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measurements": ["MKI6"]}, "Did you mean 'MKI67'"),
        ({"measurements": ["*"], "measurements_layer": "counts"}, "Its layers are: 'twice'"),
        ({"measurements_layer": "twice"}, "Pass measurements"),
        ({"measurements": ["*"]}, "limit of 400 values"),
    ],
)
def test_invalid_measurement_options_are_rejected(tmp_path, options, message, monkeypatch):
    monkeypatch.setattr(measurements, "MAX_MEASUREMENT_VALUES", 400)
    with pytest.raises(TissueError, match=message):
        read_um(write_anndata(tmp_path), **options)


def test_a_text_column_is_rejected_as_a_measurement():
    with pytest.raises(TissueError, match="'call' holds no numbers"):
        read_um(GRID_TISSUE.with_columns(call=pl.lit("high")), measurements=["call"])


def test_a_long_table_is_not_read_as_its_first_marker():
    table = pl.concat(
        GRID_TISSUE.with_columns(marker=pl.lit(name), value=CELL_IDS * index)
        for index, name in enumerate("ab")
    )
    with pytest.raises(TissueError, match="one column a measurement"):
        read_um(table, measurements=["value"])


def test_outlines_in_a_parquet_file_are_ignored(tmp_path):
    table = GRID_TISSUE.with_columns(
        wkb=pl.lit(b"\xff\x00"), corners=pl.concat_list("x", "y"), CD8=CELL_IDS % 5
    )
    table.write_parquet(tmp_path / "cells.parquet")
    assert read_um(tmp_path / "cells.parquet", measurements=["*"]).cells.measurements.names == ("CD8",)
