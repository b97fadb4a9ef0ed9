"""Splits a cohort's cell tables into regions that workers can read independently."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.framework.errors import translate_os_errors
from tissue_tools.framework.workspace import Workspace
from tissue_tools.readers import ReadOptions, Region, RegionRows, is_inline, open_cell_table, read_region
from tissue_tools.readers.file_formats import format_source_name
from tissue_tools.readers.limits import MAX_REGIONS
from tissue_tools.readers.regions import match_region

from .duplicates import drop_duplicate_files
from .sample_sheet import FILE_PATTERNS, Row, apply_row_options, find_column_by_name, read_sheet
from .source_files import SourceFile, list_directory_files, parse_file_list, remove_table_suffix


@dataclass(frozen=True)
class RegionInput:
    """A picklable reference to one region of a cell table.

    Attributes
    ----------
    name : str
        The region's name, which is unique in its cohort.
    workspace : Workspace
        Restricts which paths may be read.
    table : str
        The path of the cell table, or the text of a small one.
    options : ReadOptions
        The reading options, which select this region from the table.
    row_count : int
        The region's number of rows, or 0 if the table is unreadable.
    metadata_rows : tuple of Row
        The region's metadata from its table, a list of files and a sample sheet, in that order.
    aliases : tuple of str
        Other names by which a sample sheet may refer to the region.
    parsed_rows : RegionRows or None
        Cached rows, so that a table with several regions is parsed only once.
    error : str
        Why the table could not be opened, if it could not.
    """

    name: str
    workspace: Workspace
    table: str
    options: ReadOptions
    row_count: int = 0
    metadata_rows: tuple[Row, ...] = ()
    aliases: tuple[str, ...] = ()
    parsed_rows: RegionRows | None = None
    error: str = ""

    @property
    def source(self) -> str:
        """The display name of the table."""
        return format_source_name(self.table)

    @property
    def metadata(self) -> Row:
        """The non-empty values of `metadata_rows`, of which later rows take precedence."""
        return {column: value for row in self.metadata_rows for column, value in row.items() if value}

    def read(self, work: Work) -> Region:
        """Read the region's cells and window. Raise a TissueError if the table is invalid."""
        if self.error:
            raise TissueError(self.error)
        if self.parsed_rows:
            return self.parsed_rows.read(work)
        return read_region(self.table, self.options, self.workspace.resolve_input_path, work)

    def with_sheet_row(self, row: Row, sheet_directory: Path) -> RegionInput:
        """Return a copy with the metadata and options of `row`, whose paths start at `sheet_directory`."""
        options = apply_row_options(self.options, row, sheet_directory)
        parsed_rows = self.parsed_rows if options == self.options else None
        metadata_rows = (*self.metadata_rows, row)
        return replace(self, options=options, parsed_rows=parsed_rows, metadata_rows=metadata_rows)


def list_region_inputs(
    workspace: Workspace,
    source: str,
    options: ReadOptions,
    *,
    metadata_columns: Mapping[str, bool],
    ignored_paths: Collection[Path],
    notes: list[str],
    work: Work,
) -> tuple[list[RegionInput], list[str]]:
    """List the regions of a cohort.

    Parameters
    ----------
    workspace : Workspace
        Resolves paths, and restricts which may be read.
    source : str
        A directory of cell tables, a table with several regions, or a list of files.
    options : ReadOptions
        The default reading options.
    metadata_columns : mapping of str to bool
        Additional columns to read as metadata, each with whether the cell tables must have it.
    ignored_paths : collection of Path
        Files in a source directory that are not regions.
    notes : list of str
        A note on duplicate files is appended.
    work : Work
        The thread count and cancellation check.

    Returns
    -------
    regions : list of RegionInput
        Each has a unique name.
    skipped_names : list of str
        The entries of a source directory that are not cell tables.
    """
    path = None if is_inline(source) else workspace.resolve_input_path(source)
    skipped_names: list[str] = []
    if path and path.is_dir():
        files, skipped_names = list_directory_files(path, ignored_paths, options)
    else:
        list_rows = read_sheet(workspace, source, FILE_PATTERNS, work)
        files = parse_file_list(list_rows, path.parent if path else workspace.base, options)
    if not files:  # the source is itself a cell table
        return _list_table_regions(workspace, source, options, metadata_columns, work), []

    if len(files) > MAX_REGIONS:
        raise TissueError(
            f"source has {len(files):,} files, and the limit is {MAX_REGIONS:,}. Split the cohort."
        )
    files = drop_duplicate_files(workspace, files, notes, work)
    regions_by_file = work.map(
        lambda file: _list_file_regions(workspace, file, metadata_columns, work), files
    )
    regions = [region for file_regions in regions_by_file for region in file_regions]
    for name, count in Counter(region.name for region in regions).items():
        if count > 1:
            raise TissueError(
                f"source has {count} regions named {name!r}. Give each a unique name in a region column."
            )
    return regions, skipped_names


def _list_table_regions(
    workspace: Workspace, source: str, options: ReadOptions, metadata_columns: Mapping[str, bool], work: Work
) -> list[RegionInput]:
    """Return the regions of a cohort that consists of one table."""
    table = RegionInput(remove_table_suffix(format_source_name(source)), workspace, source, options)
    region_rows = _split_table(table, metadata_columns, work)
    return [
        _make_region_input(table, rows.name or table.name, rows, has_siblings=len(region_rows) > 1)
        for rows in region_rows
    ]


def _list_file_regions(
    workspace: Workspace, file: SourceFile, metadata_columns: Mapping[str, bool], work: Work
) -> list[RegionInput]:
    """Return the regions of one of a cohort's files. An unreadable file is one region with an `error`."""
    table = RegionInput(file.name, workspace, str(file.path), file.options, metadata_rows=(file.list_row,))
    metadata_columns = {
        column: is_required and not find_column_by_name(file.list_row, column)
        for column, is_required in metadata_columns.items()
    }
    try:
        with translate_os_errors():
            region_rows = _split_table(table, metadata_columns, work)
            if _is_region_selection(file, [rows.name or "" for rows in region_rows]):
                table = replace(table, options=table.options.model_copy(update={"region": file.region}))
                region_rows = _split_table(table, metadata_columns, work)
    except TissueError as error:
        return [replace(table, aliases=(table.source,), error=str(error))]
    if len(region_rows) == 1:
        # The rows are not cached: parsing is cheap compared with a fit, and forty whole slides would not
        # fit in memory together.
        region = _make_region_input(table, file.name, region_rows[0], has_siblings=False)
        return [replace(region, parsed_rows=None)]
    return [
        _make_region_input(table, f"{file.name} / {rows.name}", rows, has_siblings=True)
        for rows in region_rows
    ]


def _split_table(table: RegionInput, metadata_columns: Mapping[str, bool], work: Work) -> list[RegionRows]:
    """Parse a table into its regions' rows, with as many of the optional metadata columns as it has.

    A column is optional if a sheet supplies it. It is still read, so that a disagreement can be detected.
    """
    open_with_columns = partial(
        open_cell_table, table.table, table.options, table.workspace.resolve_input_path, work
    )
    required_columns = [column for column, is_required in metadata_columns.items() if is_required]
    optional_columns = [column for column, is_required in metadata_columns.items() if not is_required]
    for subset_size in range(len(optional_columns), 0, -1):
        for subset in combinations(optional_columns, subset_size):
            with suppress(TissueError):
                return open_with_columns([*required_columns, *subset]).selected_regions
    return open_with_columns(required_columns).selected_regions


def _is_region_selection(file: SourceFile, region_names: Sequence[str]) -> bool:
    """Return whether `file.region` selects one of `region_names`, rather than naming the whole file."""
    if not file.region:
        return False
    if file.is_repeated:
        return True
    return len(region_names) > 1 and (file.requires_region or bool(match_region(region_names, file.region)))


def _make_region_input(table: RegionInput, name: str, rows: RegionRows, *, has_siblings: bool) -> RegionInput:
    """Restrict `table` to the region in `rows`. `has_siblings` says whether the table has other regions."""
    return replace(
        table,
        name=name,
        options=table.options.model_copy(update={"region": rows.name} if has_siblings else {}),
        row_count=rows.frame.height,
        metadata_rows=(rows.metadata, *table.metadata_rows),
        aliases=(rows.name or name, table.source, remove_table_suffix(table.source)),
        parsed_rows=rows,
    )
