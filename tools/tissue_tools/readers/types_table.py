"""Types from a second table, joined to the cells by id.

Any file may be given as `types_table`, so no error quotes it until its ids have matched the cells'.
"""

from collections.abc import Mapping, Sequence

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.options.reading import PathResolver, ReadOptions

from .column_names import Column, parse_column_name, parse_header, require_column
from .column_roles import ColumnRoles, find_id_columns, find_type_columns
from .dialects import UNKNOWN_DIALECT
from .file_formats import open_table
from .id_join import IdJoin, concatenate_regions
from .type_columns import can_contain_types, choose_type_column

JOINED_TYPE_COLUMN = "joined type"


def join_types_table(
    regions: Mapping[str, pl.DataFrame],
    source: str,
    roles: ColumnRoles,
    options: ReadOptions,
    resolve: PathResolver,
    work: Work,
) -> tuple[dict[str, pl.DataFrame], Column]:
    """Look up the type of each cell in a second table.

    Parameters
    ----------
    regions : mapping of str to polars.DataFrame
        The rows of the cell table, by region.
    source : str
        The value of `types_table`: a path, or a table as text.
    roles : ColumnRoles
        Supplies the id and image columns of the cell table.
    options, resolve, work
        As for `read_region`.

    Returns
    -------
    regions : dict of str to polars.DataFrame
        The rows with JOINED_TYPE_COLUMN added, which is null for cells that `source` lacks.
    type_column : Column
        The column of `source` that gave the types.
    """

    def is_header(names: Sequence[str]) -> bool:
        columns = [parse_column_name(name) for name in names]
        has_named_ids = any(column.name for column in find_id_columns(columns, options))
        return has_named_ids or bool(find_type_columns(columns, UNKNOWN_DIALECT, options.type_column))

    table = open_table(source, resolve, is_header)
    if table is None or not is_header(table.names):
        raise TissueError(
            "types_table is not a table of ids and types. Give it the header cell_id,cell_type."
        )
    columns = parse_header(table.names)
    join = IdJoin.from_columns("types_table", columns, roles, options)
    type_columns = find_type_columns(columns, UNKNOWN_DIALECT, options.type_column)
    non_key_columns = [column for column in columns if column not in join.key_columns]
    # The only column beside the keys may hold the types under any name.
    sole_column = non_key_columns if len(non_key_columns) == 1 and not options.type_column else []
    labels = {column.label_alias: column.name for column in (*join.key_columns, *type_columns, *sole_column)}
    frame = table.load({}, labels, work).unique(list(labels), maintain_order=True)
    cells = concatenate_regions(regions)
    id_column, row_indices = join.match_rows(cells, frame)

    if options.type_column:
        require_column(columns, options.type_column, "type_column")
    recognised_columns = [column for column in type_columns if column != id_column]
    fallback_columns = (
        column
        for column in (*sole_column, *find_id_columns(columns, options))
        if column != id_column and can_contain_types(frame[column.label_alias], column, allows_numbers=True)
    )
    type_column = choose_type_column(frame, recognised_columns, False, options, []) or next(
        fallback_columns, None
    )
    if type_column is None:
        choices = format_names(column.name for column in non_key_columns) or "add one beside the ids"
        raise TissueError(f"types_table has no recognised column of types. Choose a type_column: {choices}.")
    cells = cells.with_columns(frame[type_column.label_alias].gather(row_indices).alias(JOINED_TYPE_COLUMN))
    return {rows["region"][0]: rows for rows in cells.partition_by("region")}, type_column
