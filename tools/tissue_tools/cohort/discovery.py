"""Finds a cohort's regions, and their patients and groups, from its source and its sample sheet."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.cohort import CohortOptions
from tissue_tools.readers import ReadOptions, is_inline
from tissue_tools.readers.file_formats import format_source_name

from .metadata import KEY_COLUMN_PATTERNS, join_sheet, label_regions
from .region_inputs import RegionInput, list_region_inputs
from .sample_sheet import Row, apply_row_options, find_column_by_name, read_sheet
from .schemas import RegionLabels


@dataclass(frozen=True)
class DiscoveryResult:
    """The regions of a cohort, before any is fitted.

    Attributes
    ----------
    source : str
        The source in which they were found.
    regions : list of RegionInput
        Each has a unique name.
    labels : list of RegionLabels
        One for each of `regions`, in the same order.
    skipped_names : list of str
        The entries of a source directory that are not cell tables.
    notes : list of str
        Notes for the user.
    """

    source: str
    regions: list[RegionInput]
    labels: list[RegionLabels]
    skipped_names: list[str]
    notes: list[str]


def discover_regions(
    workspace: Workspace, source: str, options: CohortOptions, reading: ReadOptions, work: Work
) -> DiscoveryResult:
    """List a cohort's regions, and assign each a patient and a group.

    Parameters
    ----------
    workspace : Workspace
        Resolves paths, and restricts which may be read.
    source : str
        A directory of cell tables, a table with several regions, or a list of files.
    options : CohortOptions
        The sample sheet, and the columns of patients and groups.
    reading : ReadOptions
        The default reading options, which a row of a sheet or a list may override.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    DiscoveryResult
        An unreadable file in a directory or a list is included, and raises its error when it is read.
    """
    work.report("Reading the regions", 0)
    sheet: list[Row] = []
    sheet_directory = workspace.base
    auxiliary_paths = []  # input files that may be in the source directory, and are not regions
    if options.sample_sheet:
        sheet = _read_sample_sheet(workspace, options.sample_sheet, work)
        if not is_inline(options.sample_sheet):
            sheet_path = workspace.resolve_input_path(options.sample_sheet)
            sheet_directory = sheet_path.parent
            auxiliary_paths.append(sheet_path)
    row_options = [apply_row_options(reading, row, sheet_directory) for row in sheet]
    auxiliary_paths += _list_auxiliary_paths([reading, *row_options], workspace.base)

    # The cell tables must have a named column only if the sample sheet does not.
    named_columns = [name for name in (options.patient_column, options.group_column) if name]
    metadata_columns = {name: not (sheet and find_column_by_name(sheet[0], name)) for name in named_columns}
    notes: list[str] = []
    regions, skipped_names = list_region_inputs(
        workspace,
        source,
        reading,
        metadata_columns=metadata_columns,
        ignored_paths=auxiliary_paths,
        notes=notes,
        work=work,
    )
    if skipped_names:
        skipped_list = format_names(skipped_names, max_length=200)
        notes.append(f"Skipped, because they are not cell tables: {skipped_list}.")
    if sheet:
        regions = join_sheet(regions, sheet, sheet_directory, notes)
    labels = label_regions(regions, options.patient_column, options.group_column, notes)
    return DiscoveryResult(source, regions, labels, skipped_names, notes)


def _read_sample_sheet(workspace: Workspace, sample_sheet: str, work: Work) -> list[Row]:
    """Return the rows of `sample_sheet`, and raise a TissueError if it is not a sample sheet."""
    if rows := read_sheet(workspace, sample_sheet, KEY_COLUMN_PATTERNS, work):
        return rows
    raise TissueError(
        f"sample_sheet {format_names([format_source_name(sample_sheet)])} is not a table of regions or "
        "patients. Give it a header such as region,patient,group."
    )


def _list_auxiliary_paths(option_sets: Iterable[ReadOptions], base_directory: Path) -> list[Path]:
    """Return the paths of the masks, types tables and measurement tables that `option_sets` refer to."""
    return [
        base_directory / os.path.expanduser(location)  # noqa: PTH111 (Path.expanduser can raise)
        for options in option_sets
        for location in (options.types_table, options.measurements_table, options.mask)
        if location and not is_inline(location)
    ]
