"""Adaptation of the user's settings, so that they run from an export's directory."""

import shutil
from pathlib import Path, PurePosixPath

from tissue_tools.options.export import VolumeMode

from .seeding_parameters import disable_cell_seeding
from .settings import Settings

_MAX_LISTED_FILES = 5


def import_user_settings(
    settings: Settings, settings_directory: Path, export_directory: Path, volume_mode: VolumeMode
) -> list[str]:
    """Disable the settings that would alter the exported cells, and copy the input files to the export.

    Parameters
    ----------
    settings : Settings
        The user's settings, modified in place.
    settings_directory : Path
        The resolved directory of the user's settings file.
    export_directory : Path
        The working directory of the runs.
    volume_mode : VolumeMode
        Initial volume distributions stay enabled only with "definitions".

    Returns
    -------
    list of str
        Notes on the changes, and on input files that the user must copy.
    """
    notes = disable_cell_seeding(settings)
    if volume_mode != "definitions" and settings.disable_volume_distributions():
        notes.append("The initial volume distributions of settings_xml are disabled in the copies.")
    missing_files = [
        name
        for name in settings.find_input_files()
        if not _copy_input_file(name, settings_directory, export_directory)
    ]
    if missing_files:
        notes.append(
            f"settings_xml also reads {', '.join(missing_files[:_MAX_LISTED_FILES])}, not found in its "
            "directory. Copy each to the same path under `directory` before running."
        )
    return notes


def _copy_input_file(name: str, settings_directory: Path, export_directory: Path) -> bool:
    """Copy an input file to the relative path `name` in the export. Return whether a run will find it.

    Only files below `settings_directory` are read, so that a settings file cannot export arbitrary files.
    """
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ":" in name:
        return True  # valid in any working directory
    destination = export_directory / path
    if ".." in path.parts or destination.exists():
        return False
    # `path` is relative to the project's root, which is `settings_directory` or one of its ancestors.
    for start in range(len(path.parts)):
        source = settings_directory.joinpath(*path.parts[start:]).resolve()
        if source.is_file() and source.is_relative_to(settings_directory):
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)
            return True
    return False
