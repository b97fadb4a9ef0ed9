"""Reading an export's manifest: its tissues, their arms, and the PhysiCell names of the cell types."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from tissue_core.errors import TissueError
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.export import ExportFormat
from tissue_tools.storage.documents import MAX_DOCUMENT_BYTES
from tissue_tools.storage.ensemble_store import MANIFEST_NAME, Manifest

_EXPORT_NAME_PATTERN = re.compile(r"(physicell|anndata|parquet)-[0-9a-f]{12}(-\d+)?")
# PhysiCell passes file names to a shell without quoting them.
_ShellSafeName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")]


class TissueEntry(BaseModel):
    """One exported tissue. Adding `offset_um` to its coordinates restores the source's coordinates."""

    name: _ShellSafeName
    arm: str
    ensemble_id: str
    files: list[_ShellSafeName]
    region: str = ""
    offset_um: tuple[float, float, float] = (0, 0, 0)


class _RecordedOptions(BaseModel):
    format: ExportFormat


class _CellDefinition(BaseModel):
    name: str


class ExportManifest(BaseModel):
    """The keys of a manifest that are read back. `arms` describes each arm, and version 0.1.0 omits it."""

    options: _RecordedOptions
    ensembles: list[Manifest]
    tissues: Annotated[list[TissueEntry], Field(min_length=1)]
    arms: dict[str, str] = {}
    cell_definitions: dict[str, _CellDefinition] = {}


@dataclass(frozen=True)
class Export:
    """An export on disk.

    Attributes
    ----------
    directory : Path
        Contains the manifest and the tissues' files.
    manifest : ExportManifest
        The validated manifest.
    """

    directory: Path
    manifest: ExportManifest

    def find_ensemble_manifest(self, tissue: TissueEntry) -> Manifest | None:
        """Return the manifest of the ensemble of `tissue`. None for a control arm, which has no entry."""
        ensembles = self.manifest.ensembles
        return next((ensemble for ensemble in ensembles if ensemble.ensemble_id == tissue.ensemble_id), None)


def find_export(workspace: Workspace, directory: Path) -> Export | None:
    """Open the export in a directory, if there is one.

    Parameters
    ----------
    workspace : Workspace
        Determines which paths may be read.
    directory : Path
        The candidate directory.

    Returns
    -------
    Export or None
        None if `directory` has no readable, valid export manifest.
    """
    try:
        with workspace.resolve_input_path(directory / MANIFEST_NAME).open("rb") as file:
            return Export(directory, ExportManifest.model_validate_json(file.read(MAX_DOCUMENT_BYTES)))
    except TissueError, OSError, ValueError:
        return None


def open_physicell_export(workspace: Workspace, location: str | Path) -> Export:
    """Open an export in PhysiCell's format.

    Parameters
    ----------
    workspace : Workspace
        Determines which paths may be read.
    location : str or Path
        The export's directory, or its name in the workspace.

    Returns
    -------
    Export

    Raises
    ------
    TissueError
        If `location` is not an export, or has another format.
    """
    is_export_name = _EXPORT_NAME_PATTERN.fullmatch(str(location))
    stored_path = workspace.resolve_path("exports", location) if is_export_name else None
    directory = (
        stored_path if stored_path and stored_path.is_dir() else workspace.resolve_input_path(location)
    )
    if not (export := find_export(workspace, directory)):
        raise TissueError(
            f"{directory} is not an export, or its {MANIFEST_NAME} is damaged. Give the `directory` that "
            "export_replicates reported, or a copy of it."
        )
    if (export_format := export.manifest.options.format) != "physicell":
        raise TissueError(
            f'{directory} was exported with format="{export_format}". Export again with format="physicell".'
        )
    return export
