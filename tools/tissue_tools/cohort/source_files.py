"""The cell tables of a cohort whose source is a directory or a list of files, and their region names."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tissue_core.errors import TissueError
from tissue_tools.readers import TABLE_SUFFIXES, ReadOptions

from .sample_sheet import FILE_PATTERNS, REGION_PATTERNS, Row, apply_row_options, find_column_by_pattern

_LISTED_SUFFIXES = (*TABLE_SUFFIXES, ".xml", "_cells.mat")  # a list may also name PhysiCell snapshots
_HIDDEN_PREFIXES = (".", "~$")  # hidden files, such as macOS metadata, and Excel's lock files


@dataclass(frozen=True)
class SourceFile:
    """A file in a directory, or one row of a list of files.

    Attributes
    ----------
    path : Path
        The cell table.
    name : str
        The name of its region, or the prefix of its regions' names if it has several.
    options : ReadOptions
        The call's reading options, with the row's overrides.
    list_row : Row
        The row of the list. Empty for a file in a directory.
    region : str
        The row's value in a region column. It either selects a region of the file, or only names the file.
    requires_region : bool
        Whether `region` must be one of the file's regions, if the file has several.
    is_repeated : bool
        Whether another row has the same path and options, so that only `region` distinguishes the two.
    """

    path: Path
    name: str
    options: ReadOptions
    list_row: Row = field(default_factory=dict)
    region: str = ""
    requires_region: bool = False
    is_repeated: bool = False


def list_directory_files(
    directory: Path, ignored_paths: Collection[Path], options: ReadOptions
) -> tuple[list[SourceFile], list[str]]:
    """List the cell tables in a directory, without recursion.

    Parameters
    ----------
    directory : Path
        The cohort's source.
    ignored_paths : collection of Path
        Files to omit without a note, such as the sample sheet.
    options : ReadOptions
        The reading options for every file.

    Returns
    -------
    files : list of SourceFile
        The tables, sorted by path.
    skipped_names : list of str
        The names of the other files and subdirectories.
    """
    resolved_ignored_paths = {path.resolve() for path in ignored_paths}
    entries = [
        path
        for path in sorted(directory.iterdir())
        if not path.name.startswith(_HIDDEN_PREFIXES) and path.resolve() not in resolved_ignored_paths
    ]
    table_paths = [path for path in entries if path.name.lower().endswith(TABLE_SUFFIXES)]
    if not table_paths:
        raise TissueError(
            f"source {directory} holds no cell tables ({', '.join(TABLE_SUFFIXES)}). If they are in "
            "subdirectories, give a table that lists them in a column `file`."
        )
    names = make_unique_names(table_paths)
    files = [SourceFile(path, name, options) for path, name in zip(table_paths, names, strict=True)]
    return files, sorted(path.name for path in set(entries) - set(table_paths))


def parse_file_list(rows: Sequence[Row], directory: Path, options: ReadOptions) -> list[SourceFile]:
    """Interpret the rows of a table as a list of cell tables.

    Parameters
    ----------
    rows : sequence of Row
        The table, as `read_sheet` returns it.
    directory : Path
        The base of relative paths in `rows`.
    options : ReadOptions
        The default reading options, which each row may override.

    Returns
    -------
    list of SourceFile
        One for each row. Empty if the table has no column of file paths.
    """
    file_column = find_column_by_pattern(rows[0], FILE_PATTERNS) if rows else None
    if file_column is None or not any(row[file_column].lower().endswith(_LISTED_SUFFIXES) for row in rows):
        return []

    other_columns = [column for column in rows[0] if column != file_column]
    unique_columns = [column for column in other_columns if len({row[column] for row in rows}) == len(rows)]
    name_column = find_column_by_pattern(unique_columns, REGION_PATTERNS)
    # The first pattern is the heading `region` itself. Others, such as `slide`, may only name the file.
    explicit_column = find_column_by_pattern(other_columns, REGION_PATTERNS[:1])
    region_column = explicit_column or name_column or find_column_by_pattern(other_columns, REGION_PATTERNS)

    paths = [directory / row[file_column] for row in rows]
    unique_paths = list(dict.fromkeys(paths))
    names_by_path = dict(zip(unique_paths, make_unique_names(unique_paths), strict=True))
    has_repeated_path = len(unique_paths) < len(paths)
    requires_region = bool(explicit_column) or has_repeated_path
    row_options = [apply_row_options(options, row, directory) for row in rows]
    read_keys = list(zip(paths, map(ReadOptions.model_dump_json, row_options), strict=True))
    read_key_counts = Counter(read_keys)

    files = []
    for row, path, file_options, read_key in zip(rows, paths, row_options, read_keys, strict=True):
        region = row.get(region_column or "", "")
        file_name = names_by_path[path]
        default_name = f"{file_name} / {region}" if region and has_repeated_path else file_name
        name = row.get(name_column or "") or default_name
        is_repeated = read_key_counts[read_key] > 1
        files.append(SourceFile(path, name, file_options, row, region, requires_region, is_repeated))
    return files


def make_unique_names(paths: Sequence[Path]) -> list[str]:
    """Name each of `paths` by the first scheme that gives no two the same name.

    The schemes are the stem, the file name, the parent directory's name, and both of the last two. The
    directory is needed because many segmentation tools call every file cells.csv.
    """
    schemes: tuple[Callable[[Path], str], ...] = (
        lambda path: remove_table_suffix(path.name),
        lambda path: path.name,
        lambda path: path.parent.name,
    )
    for make_name in schemes:
        names = [make_name(path) for path in paths]
        if len(set(names)) == len(paths):
            return names
    return [f"{path.parent.name}/{path.name}" for path in paths]


def remove_table_suffix(filename: str) -> str:
    """Return `filename` without the suffix of a table format, which may have two parts, as in .csv.gz."""
    for suffix in _LISTED_SUFFIXES:
        if filename.lower().endswith(suffix):
            return filename[: -len(suffix)]
    return filename
