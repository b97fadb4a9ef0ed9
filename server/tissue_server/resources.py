"""Models and ensembles as MCP resources."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mcp import types
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceError, ResourceNotFoundError

from tissue_core.errors import TissueError
from tissue_tools.commands.list_workspace import list_stored_paths
from tissue_tools.framework.errors import translate_os_errors
from tissue_tools.framework.workspace import Workspace
from tissue_tools.storage.ensemble_store import ENSEMBLE_ID, Ensemble, open_ensemble
from tissue_tools.storage.model_store import MODEL_ID, ModelFile, open_model

from .serialisation import MAX_ATTACHED_BYTES

# The keys of models and manifests that hold cells or the window's geometry, which resources omit.
_BULK_FIELDS: dict[str, Any] = dict.fromkeys(("window", "xy", "z", "types", "radius"), True) | {
    "volume": {"body"},
    "measurements": {"values", "columns", "starts"},
}
_JSON_MIME_TYPE = "application/json"
_MAX_LISTED_RESOURCES = 200  # of each kind, newest first; older ones can still be read by URI


def list_resources(workspace: Workspace) -> list[types.Resource]:
    """Return a resource for each recent model and finished ensemble in `workspace`."""
    resources = []
    for kind, id_pattern in (("models", MODEL_ID), ("ensembles", ENSEMBLE_ID)):
        # Hosts list resources when they connect, so a directory that links outside the workspace must not
        # fail here. The tools report it.
        with suppress(TissueError):
            resources += [
                types.Resource(name=name, uri=f"tissue://{kind}/{name}", mime_type=_JSON_MIME_TYPE)
                for path in list_stored_paths(workspace, kind)[:_MAX_LISTED_RESOURCES]
                if id_pattern.fullmatch(name := path.name.removesuffix(".json"))
            ]
    return resources


def add_resources(server: MCPServer[Any], workspace: Workspace) -> None:
    """Register the URI templates for the models, ensembles and replicates of `workspace` with `server`."""

    @server.resource("tissue://models/{model_id}", name="model", mime_type=_JSON_MIME_TYPE)
    def read_model(model_id: str) -> str:
        """A model's parameters and the path of its file, without the cells."""
        with _translate_resource_errors():
            if not MODEL_ID.fullmatch(model_id):
                raise TissueError(f"{model_id!r} is not a model_id. See list_workspace.")
            path = open_model(workspace, model_id).path
            metadata = ModelFile.read(path).model_dump(mode="json", exclude=_BULK_FIELDS)
            return json.dumps({"model_id": model_id, "model_path": str(path)} | metadata)

    @server.resource("tissue://ensembles/{ensemble_id}", name="ensemble", mime_type=_JSON_MIME_TYPE)
    def read_ensemble(ensemble_id: str) -> str:
        """An ensemble's manifest and directory."""
        with _translate_resource_errors():
            ensemble = _open_ensemble_by_id(workspace, ensemble_id)
            metadata = ensemble.manifest.model_dump(mode="json", exclude=_BULK_FIELDS)
            return json.dumps({"directory": str(ensemble.directory)} | metadata)

    @server.resource("tissue://ensembles/{ensemble_id}/{k}", name="replicate", mime_type="text/csv")
    def read_replicate(ensemble_id: str, k: int) -> str:
        """The cells of replicate k, counted from 0."""
        with _translate_resource_errors():
            ensemble = _open_ensemble_by_id(workspace, ensemble_id)
            if not 0 <= k < len(ensemble):
                raise TissueError(f"k is {k}, but {ensemble_id} has replicates 0 to {len(ensemble) - 1}.")
            path = ensemble.get_csv_path(k)
            if (size_bytes := path.stat().st_size) > MAX_ATTACHED_BYTES:
                raise ResourceError(
                    f"Replicate {k} has {size_bytes:,} bytes, over the limit of {MAX_ATTACHED_BYTES:,}. "
                    f"Open {path}."
                )
            return ensemble.read_csv_bytes(k).decode()


def _open_ensemble_by_id(workspace: Workspace, ensemble_id: str) -> Ensemble:
    """Open an ensemble. Unlike a tool argument, a URI may not contain a path."""
    if not ENSEMBLE_ID.fullmatch(ensemble_id):
        raise TissueError(f"{ensemble_id!r} is not an ensemble_id. See list_workspace.")
    return open_ensemble(workspace, ensemble_id)


@contextmanager
def _translate_resource_errors() -> Iterator[None]:
    """Re-raise errors as ResourceNotFoundError, since the SDK hides the messages of other exceptions."""
    try:
        with translate_os_errors():
            yield
    except TissueError as error:
        raise ResourceNotFoundError(str(error)) from error
