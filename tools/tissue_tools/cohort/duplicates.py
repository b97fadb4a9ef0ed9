"""Detection of one cell table that was saved in two formats."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.framework.errors import translate_os_errors
from tissue_tools.framework.workspace import Workspace
from tissue_tools.readers import open_cell_table

from .source_files import SourceFile, make_unique_names, remove_table_suffix

_QUANTILE_LEVELS = np.linspace(0, 1, 33)  # a fingerprint of the positions that is independent of row order
_RELATIVE_TOLERANCE = 1e-3  # of the table's extent; covers rounding in text and float32 storage


def drop_duplicate_files(
    workspace: Workspace, files: list[SourceFile], notes: list[str], work: Work
) -> list[SourceFile]:
    """Keep only the first format of a table that a directory holds in several, such as a.csv and a.parquet.

    Parameters
    ----------
    workspace : Workspace
        Restricts which paths may be read.
    files : list of SourceFile
        The cohort's files. None is read if all have the same suffix.
    notes : list of str
        A note that names the dropped files is appended.
    work : Work
        The cancellation check.

    Returns
    -------
    list of SourceFile
        The remaining files. If any was dropped, their names are derived again.

    Raises
    ------
    TissueError
        If two duplicates have different stems or come from a list of files, so that the user may have meant
        them as two regions.
    """
    dropped_indices = set()
    for index, original_index in _find_duplicates(workspace, files, work).items():
        duplicate, original = files[index], files[original_index]
        if duplicate.region != original.region:
            continue
        has_same_stem = remove_table_suffix(duplicate.path.name) == remove_table_suffix(original.path.name)
        if duplicate.list_row or not has_same_stem:
            raise TissueError(
                f"{format_names([str(original.path), str(duplicate.path)])} hold the same cells in two "
                "formats, and would count as two regions. Remove one of them from source."
            )
        dropped_indices.add(index)
    if not dropped_indices:
        return files
    dropped_list = format_names((files[index].path.name for index in sorted(dropped_indices)), max_length=200)
    notes.append(f"Skipped, because they hold the same cells as a table in another format: {dropped_list}.")
    kept_files = [file for index, file in enumerate(files) if index not in dropped_indices]
    names = make_unique_names([file.path for file in kept_files])
    return [replace(file, name=name) for file, name in zip(kept_files, names, strict=True)]


def _find_duplicates(workspace: Workspace, files: Sequence[SourceFile], work: Work) -> dict[int, int]:
    """Map each duplicate's index to that of an earlier file with the same positions and reading options."""
    suffixes = [file.path.name.removeprefix(remove_table_suffix(file.path.name)).lower() for file in files]
    if len(set(suffixes)) < 2:
        return {}
    indices_by_key: dict[tuple[int, str], list[int]] = {}  # by cell count and reading options
    quantiles: dict[int, Floats] = {}  # by index, each of shape (n_levels, 3)
    original_indices = {}
    for index, file in enumerate(files):
        xy = _read_positions(workspace, file, work)
        if not len(xy):
            continue
        # x + y distinguishes tables that have the same marginal distributions.
        quantiles[index] = np.quantile(np.column_stack([xy, xy.sum(axis=1)]), _QUANTILE_LEVELS, axis=0)
        tolerance = _RELATIVE_TOLERANCE * np.ptp(xy, axis=0).max()
        candidate_indices = indices_by_key.setdefault((len(xy), file.options.model_dump_json()), [])
        for candidate_index in candidate_indices:
            if suffixes[candidate_index] == suffixes[index]:
                continue
            if np.abs(quantiles[index] - quantiles[candidate_index]).max() <= tolerance:
                original_indices[index] = candidate_index
                break
        else:
            candidate_indices.append(index)
    return original_indices


def _read_positions(workspace: Workspace, file: SourceFile, work: Work) -> Floats:
    """Return the cell positions in the file's unit, shape (n_cells, 2), or none if it is unreadable."""
    work.check()
    with suppress(TissueError), translate_os_errors():  # the region's task reports the error
        table = open_cell_table(str(file.path), file.options, workspace.resolve_input_path, work)
        frames = [rows.frame.select("x", "y").drop_nulls() for rows in table.selected_regions]
        return np.concatenate([frame.to_numpy() for frame in frames])
    return np.empty((0, 2))
