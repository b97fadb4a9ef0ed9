"""Files of every released format, as the versions that released them wrote them, still open and work."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tissue_tools import api

FIXTURE_DIRECTORY = Path(__file__).parent
ENSEMBLE_DIRECTORIES = sorted(
    path.parent for path in FIXTURE_DIRECTORY.glob("format_*/ensembles/*/manifest.json")
)


def restore_workspace(workspace, format_version):
    """Copy the fixture of this format into `workspace`, and open its ensembles."""
    shutil.copytree(FIXTURE_DIRECTORY / f"format_{format_version}", workspace.root)
    listing = api.list_workspace(workspace)
    assert listing.notes == []
    return [api.open_ensemble(workspace, entry.ensemble_id) for entry in listing.ensembles]


@pytest.mark.parametrize(
    "directory", ENSEMBLE_DIRECTORIES, ids=lambda directory: f"{directory.parts[-3]}-{directory.name}"
)
def test_a_stored_model_and_ensemble_work_in_every_tool(workspace, directory):
    manifest = json.loads((directory / "manifest.json").read_text(encoding="utf-8"))
    restore_workspace(workspace, manifest["format"])
    ensemble, model_id = api.open_ensemble(workspace, directory.name), manifest["model_id"]
    assert (ensemble.manifest.format, ensemble.manifest.seed) == (manifest["format"], manifest["seed"])
    assert manifest["recipe"].items() <= vars(ensemble.manifest.recipe).items()
    table, cells = pl.read_csv(directory / "replicate_000.csv"), ensemble.cells(0)
    assert np.array_equal(cells.xy, table.select("x", "y").to_numpy())
    assert [cells.names[index] for index in cells.types] == table["cell_type"].to_list()

    counts = api.open_model(workspace, model_id).model.cells.type_counts
    assert api.generate_replicates(workspace, model_id, n=1, seed=0).type_counts == counts
    assert api.compare_statistics(workspace, model_id, directory.name).n_replicates == manifest["n"]
    assert api.export_replicates(workspace, directory.name).arms == {"replicate": manifest["n"]}


def test_a_layered_slab_of_format_1_keeps_its_depth_and_its_model_its_layers(workspace):
    [slab] = [entry for entry in restore_workspace(workspace, 1) if entry.manifest.recipe.thickness]
    assert np.ptp(slab.cells(0).z) > 95
    generation = api.generate_replicates(workspace, slab.manifest.model_id, n=1, seed=slab.manifest.seed)
    cells = api.open_ensemble(workspace, generation.ensemble_id).cells(0)
    assert (np.diff([np.median(cells.xy[cells.types == index, 1]) for index in range(4)]) > 40).all()


def test_an_ensemble_of_format_2_keeps_its_measurements(workspace):
    [ensemble] = restore_workspace(workspace, 2)
    source = api.open_model(workspace, ensemble.manifest.model_id).model.cells
    options = api.ExportOptions(format="parquet")
    directory = Path(api.export_replicates(workspace, ensemble.id, options=options).directory)
    table = pl.read_parquet(next(directory.glob("*.parquet"))).filter(cell_type="Tumor")
    source_values = source.measurements.to_dense(np.arange(1))[source.types == source.names.index("Tumor"), 0]
    assert set(table[source.measurements.names[0]]) == set(source_values)
