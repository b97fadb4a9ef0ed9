"""Copying results from the workspace to an output directory that the user has named."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tissue_tools.framework.workspace import TEMPORARY_DIRECTORY_NAME, Workspace

from .ensemble_store import MANIFEST_NAME


def list_contents(directory: Path) -> dict[Path, Path]:
    """Return all files and directories below `directory`, keyed by their paths relative to it."""
    return {path.relative_to(directory): path for path in sorted(directory.rglob("*"))}


def copy_results(source_paths: Mapping[Path, Path], output_directory: Path) -> Path:
    """Copy files and create directories, without replacing anything.

    Parameters
    ----------
    source_paths : mapping of Path to Path
        The files and directories, keyed by their target paths relative to `output_directory`.
    output_directory : Path
        It is created if it is missing.

    Returns
    -------
    Path
        The resolved `output_directory`.

    Raises
    ------
    TissueError
        If a target exists with other content. No file is copied then.
    """
    output = Workspace(output_directory)  # for its atomic, confined writes
    output.remove_stale_temporaries()
    source_by_target = {
        output.resolve_path(relative_path.parent) / relative_path.name: source_path
        for relative_path, source_path in source_paths.items()
        if source_path.is_file()
    }
    missing_targets = [
        target_path
        for target_path, source_path in source_by_target.items()
        if output.check_write_needed(target_path, source_path.read_bytes())
    ]
    for relative_path, source_path in source_paths.items():
        if source_path.is_dir():
            output.resolve_path(relative_path).mkdir(parents=True, exist_ok=True)
    # A manifest marks its directory as complete, so it is written last.
    for target_path in sorted(missing_targets, key=lambda path: path.name == MANIFEST_NAME):
        output.write(target_path, source_by_target[target_path].read_bytes())
    with suppress(OSError):
        output.resolve_path(TEMPORARY_DIRECTORY_NAME).rmdir()
    return output.root
