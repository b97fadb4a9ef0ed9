"""Measurements from an input file, through a model and an ensemble, to exports and the verdict."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import anndata
import h5py
import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_matrix, issparse

from support.measurements import MARKER_NAMES, make_measured_cells
from support.physicell_runs import USER_SETTINGS_PATH
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.measurements import UNMEASURED_ROW, Measurements
from tissue_core.work import Work
from tissue_tools import api
from tissue_tools.export import screening
from tissue_tools.export.measurements import build_measurement_columns
from tissue_tools.storage import model_store

SOURCE_CELLS = make_measured_cells(1, 400)
SOURCE_TYPE_NAMES = np.array(SOURCE_CELLS.names)[SOURCE_CELLS.types]
GENE_NAMES = ("PD-L1", "arm", *MARKER_NAMES[2:])  # "arm" is also the name of an exported column


def sort_rows(type_names, values):
    """Return the (type, measurement values) of all cells, in an order that ignores their positions."""
    return sorted(zip(type_names, map(tuple, np.asarray(values).tolist()), strict=True))


SOURCE_ROWS = sort_rows(SOURCE_TYPE_NAMES, SOURCE_CELLS.measurements.values)


@dataclass(frozen=True)
class StoredEnsemble:
    workspace: api.Workspace
    model_id: str
    ensemble_id: str
    directory: Path

    def export(self, **options):
        """Export the ensemble, and return the export's directory."""
        result = api.export_replicates(self.workspace, self.ensemble_id, options=api.ExportOptions(**options))
        return Path(result.directory)


def generate_ensemble(workspace, model_id, **arguments):
    result = api.generate_replicates(workspace, model_id, seed=0, picture=False, **arguments)
    return StoredEnsemble(workspace, model_id, result.ensemble_id, Path(result.directory))


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    """Two replicates of a source that was read from an AnnData file with sparse counts."""
    directory = tmp_path_factory.mktemp("measured")
    workspace, path = api.Workspace(directory / "workspace"), directory / "cells.h5ad"
    counts = csr_matrix(SOURCE_CELLS.measurements.values.astype(np.int32))
    obs, var = {"cell_type": SOURCE_TYPE_NAMES}, {"var_names": GENE_NAMES}
    anndata.AnnData(counts, obs, var, obsm={"spatial": SOURCE_CELLS.xy}).write_h5ad(path)
    reading = api.ReadOptions(um_per_unit=1, measurements=["*"])
    model_id = api.fit_density_model(workspace, path, reading=reading, seed=0, picture=False).model_id
    model_store._cache.clear()  # so that the model is read from its file
    return generate_ensemble(workspace, model_id, n=2)


def test_anndata_has_the_source_rows_as_sparse_counts(ensemble):
    directory = ensemble.export(format="anndata", include_source=True)
    for name in ("replicate_000", "source"):
        data = anndata.read_h5ad(directory / f"{name}.h5ad")
        assert (issparse(data.X), data.X.dtype, tuple(data.var_names)) == (True, np.int32, GENE_NAMES)
        assert sort_rows(data.obs["cell_type"], data.X.toarray()) == SOURCE_ROWS
    assert (ensemble.directory / "replicate_000.csv").read_text().startswith("x,y,z,radius,cell_type\n")


def test_anndata_uses_only_encodings_that_anndata_0_10_reads(ensemble):
    encodings = set()
    with h5py.File(ensemble.export(format="anndata") / "replicate_000.h5ad") as file:
        file.visititems(lambda name, element: encodings.add(element.attrs.get("encoding-type")))
    assert encodings == {None, "array", "string-array", "categorical", "dataframe", "dict", "csr_matrix"}


def test_anndata_marks_unmeasured_cells(ensemble):
    options = api.GenerateOptions(type_counts={"CAR T": 20}, place_like={"CAR T": SOURCE_CELLS.names[0]})
    treated = generate_ensemble(ensemble.workspace, ensemble.model_id, n=1, options=options)
    obs = anndata.read_h5ad(treated.export(format="anndata") / "replicate_000.h5ad").obs
    assert obs["cell_type"][~obs["measured"]].to_list() == ["CAR T"] * 20


@pytest.mark.parametrize("convert", [np.asarray, csr_matrix, np.float32])
def test_columns_are_null_for_unmeasured_cells(convert):
    source = Measurements.from_matrix(["a", "b"], convert(np.array([[1, 2], [3, 4]])))
    columns = build_measurement_columns(source.assign_rows(np.array([1, UNMEASURED_ROW, 0])))
    assert [column.to_list() for column in columns] == [[3, None, 1], [4, None, 2]]


def test_a_large_parquet_export_is_rejected_before_controls_are_generated(ensemble, monkeypatch):
    monkeypatch.setattr(screening, "MAX_PARQUET_VALUES", len(SOURCE_CELLS) * len(GENE_NAMES) - 1)
    ensembles_before = set(ensemble.directory.parent.iterdir())
    with pytest.raises(TissueError, match='Use format="anndata"'):
        ensemble.export(format="parquet", include_random=True)
    assert set(ensemble.directory.parent.iterdir()) == ensembles_before


def test_building_parquet_columns_can_be_cancelled():
    def raise_interrupt():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        build_measurement_columns(SOURCE_CELLS.measurements, work=Work(check=raise_interrupt))


@pytest.mark.parametrize(("requested", "expected"), [(["*"], ["noise"]), (["*", "u"], ["noise", "u"])])
def test_a_stored_model_exports_positions_only_if_they_were_named(workspace, requested, expected):
    rotated_xy = SOURCE_CELLS.xy @ [[1, 1], [1, -1]]
    values = np.column_stack([SOURCE_CELLS.measurements.values[:, 3], rotated_xy])
    source = replace(SOURCE_CELLS, measurements=Measurements.from_matrix(["noise", "u", "v"], values))
    model = fit(source, seed=0, n_null=0)
    stored_model = model_store.store_model(workspace, model, "a.csv", {"measurements": requested})
    ensemble_id = generate_ensemble(workspace, stored_model.id, n=1).ensemble_id
    result = api.export_replicates(workspace, ensemble_id, options=api.ExportOptions(format="parquet"))
    assert pl.read_parquet(Path(result.directory, "replicate_000.parquet")).columns[7:] == expected
    assert "'v'" in result.notes[0]


def test_parquet_renames_a_measurement_that_has_a_reserved_name(ensemble):
    table = pl.read_parquet(ensemble.export(format="parquet") / "replicate_001.parquet")
    assert table["arm"].unique().to_list() == ["replicate"]
    assert sort_rows(table["cell_type"], table["PD-L1", "arm-2", "by CD8", "noise"]) == SOURCE_ROWS


def test_physicell_receives_the_measurements_that_its_settings_define(ensemble, tmp_path):
    custom_data = "<custom_data><PD_L1>0</PD_L1><other>1</other></custom_data></cell_definition>"
    settings_path = tmp_path / "settings.xml"
    settings_path.write_text(USER_SETTINGS_PATH.read_text().replace("</cell_definition>", custom_data, 1))
    directory = ensemble.export(settings_xml=str(settings_path), type_map={"*": "cancer"})
    table = pl.read_csv(directory / "replicate_000.csv")
    measurements = api.open_ensemble(ensemble.workspace, ensemble.ensemble_id).cells(0).measurements
    assert table.columns[5:] == ["custom:PD_L1"]
    assert table["custom:PD_L1"].to_list() == measurements.to_dense(np.array([0]))[:, 0].tolist()


def test_the_verdict_covers_the_measurements_of_an_ensemble_and_of_an_export(ensemble):
    for replicates in (ensemble.ensemble_id, ensemble.export(format="anndata")):
        groups = api.compare_statistics(ensemble.workspace, ensemble.model_id, replicates).groups
        assert [group.passes for group in groups if group.name.startswith("measurement")] == [True] * 5


def test_exporting_an_ensemble_without_its_model_names_the_model(ensemble, workspace, tmp_path):
    copied_directory = shutil.copytree(ensemble.directory, tmp_path / "copy")
    with pytest.raises(TissueError, match=f"are in {ensemble.model_id}"):
        api.export_replicates(workspace, copied_directory)
