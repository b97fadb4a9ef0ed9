"""Write a model and an ensemble of the current format as a fixture for test_stored_formats.py.

    PYTHONPATH=tests uv run tests/tools/storage/write_format_fixture.py

Run it when a format is released, and not again for that format: later versions must open the files unchanged.
"""

import shutil
import tempfile
from pathlib import Path

from support.measurements import make_measured_cells
from tissue_core.fit import fit
from tissue_core.recipe import Recipe
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.storage.documents import FORMAT_VERSION
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.model_store import store_model

FIXTURE_DIRECTORY = Path(__file__).parent / f"format_{FORMAT_VERSION}"
FIXTURE_RECIPE = Recipe(
    type_counts={"CAR-T": 10},
    place_like={"CAR-T": "CD8"},
    contact_from="Tumor",
    contact_to="CD8",
    contact_scale=1.5,
)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        workspace = Workspace(root)
        model = fit(make_measured_cells(1, 250), seed=1)
        stored = store_model(workspace, model, "nests.csv", {"um_per_unit": 1.0}, ["2 rows were left out."])
        make_ensemble(workspace, stored, FIXTURE_RECIPE, n=2, seed=1, work=Work())
        for kind in ("models", "ensembles"):
            shutil.rmtree(FIXTURE_DIRECTORY / kind, ignore_errors=True)
            shutil.copytree(workspace.resolve_path(kind), FIXTURE_DIRECTORY / kind)
