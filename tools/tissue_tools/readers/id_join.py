"""Matching the rows of a second table to the cells, by cell id and, where both tables name it, by image."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.limits import MIN_CELLS
from tissue_tools.options.reading import ReadOptions

from .column_names import Column, lookup_column, require_column
from .column_roles import ColumnRoles, find_id_columns
from .dialects import ROW_NAME_KEY

ColumnPair = tuple[Column, Column]  # of the cell table, and of the second table


def concatenate_regions(regions: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of all `regions`, with the name of each in a column `region`."""
    return pl.concat(rows.with_columns(region=pl.lit(name)) for name, rows in regions.items())


@dataclass(frozen=True)
class IdJoin:
    """The candidate keys between the cell table and the table that the option `option_name` gives."""

    option_name: str
    id_pairs: list[ColumnPair]
    image_pairs: list[ColumnPair]
    has_named_id: bool

    @classmethod
    def from_columns(
        cls, option_name: str, columns: Sequence[Column], roles: ColumnRoles, options: ReadOptions
    ) -> Self:
        """Find the keys among `columns`, which are those of the second table."""
        if options.id_column and not lookup_column(columns, options.id_column):
            require_column(roles.columns, options.id_column, "id_column")
        if not roles.ids or not (ids := find_id_columns(columns, options)):
            table_name = option_name if roles.ids else "the cell table"
            raise TissueError(
                f"No column of cell ids was recognised in {table_name}. Name it with id_column."
            )
        image_pairs = [
            (left, right)
            for left, right in product((*roles.images, *roles.tiles), columns)
            if left.key == right.key
        ]
        return cls(option_name, list(product(roles.ids, ids)), image_pairs, bool(options.id_column))

    @property
    def key_columns(self) -> list[Column]:
        """The columns of the second table that `match_rows` needs."""
        return list(dict.fromkeys(column for _, column in (*self.id_pairs, *self.image_pairs)))

    def match_rows(self, cells: pl.DataFrame, table: pl.DataFrame) -> tuple[Column, pl.Series]:
        """Join by the first pair of id columns that matches the tables one to one.

        Parameters
        ----------
        cells : polars.DataFrame
            From `concatenate_regions`.
        table : polars.DataFrame
            The loaded `key_columns` of the second table.

        Returns
        -------
        tuple
            The id column of `table`, and each cell's row index in `table`, null where it has none.
        """
        problems = []
        for pair in sorted(self._select_id_pairs(cells, table), key=_rank_pair):
            keys = [str(index) for index in range(1 + len(self.image_pairs))]
            cell_keys, table_keys = (
                [_normalise_id(column).alias(key) for key, column in zip(keys, columns, strict=True)]
                for columns in zip(pair, *self.image_pairs, strict=True)
            )
            left = cells.select(*cell_keys, "x", "y", "region")
            right = table.select(*table_keys).with_row_index("row").drop_nulls("0")
            rows = left.join(right.unique(keys), on=keys, how="left", maintain_order="left")["row"]
            description = f"joining '{pair[0].name}' to '{pair[1].name}'"
            if rows.count() < max(min(MIN_CELLS, left.height), min(left.height, right.height) / 2):
                problems.append(
                    f"Only {rows.count():,} of {left.height:,} cells are in {self.option_name} "
                    f"({description})."
                )
            elif rows.has_nulls() and left.height == right.height:
                problems.append(
                    f"Both tables have {left.height:,} rows, but ids differ ({description}). "
                    "One may start at 0."
                )
            elif any(frame.n_unique(keys) < frame.height for frame in (right, left.drop_nulls().unique())):
                problems.append(
                    f"One id stands for several cells ({description}), unless both name the image."
                )
            else:
                return pair[1], rows
        problem = problems[0] if problems else "One table has cell ids, and the other only numbers its rows."
        raise TissueError(
            f"{problem} Check that the files belong together, and name the id_column or region."
        )

    def _select_id_pairs(self, cells: pl.DataFrame, table: pl.DataFrame) -> list[ColumnPair]:
        """Exclude row counters, unless both tables have only those or `id_column` is given."""
        counters = {
            (side, column)
            for pair in self.id_pairs
            for side, (frame, column) in enumerate(zip((cells, table), pair, strict=True))
            if re.fullmatch(ROW_NAME_KEY, column.key) and _is_row_counter(frame[column.label_alias])
        }
        pairs = [pair for pair in self.id_pairs if not counters & set(enumerate(pair))]
        allows_counters = self.has_named_id or len(counters) == 2 * len(self.id_pairs)
        return pairs or (self.id_pairs[:1] if allows_counters else [])


def _rank_pair(pair: ColumnPair) -> tuple[bool, bool, bool]:
    """Sort key: ids before row names, and equal names before different ones."""
    left, right = pair
    return (
        any(re.fullmatch(ROW_NAME_KEY, column.key) for column in pair),
        left.name != right.name,
        left.key != right.key,
    )


def _is_row_counter(values: pl.Series) -> bool:
    """Return whether `values` are consecutive integers from 0 or 1."""
    return values[0] in ("0", "1") and bool((values.str.to_integer(strict=False).diff()[1:] == 1).all())


def _normalise_id(column: Column) -> pl.Expr:
    """Return an expression under which 100000, 100000.0, 0100000, 100,000 and 1e+05 are equal.

    Only scientific notation is parsed as a float, so long ids keep all their digits.
    """
    text = pl.col(column.label_alias)
    integer_text = text.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String)
    return (
        pl.when(text.str.contains(r"^\d(\.\d+)?[eE]\+?\d+$"))
        .then(integer_text)
        .when(text.str.contains(r"^[1-9]\d{0,2}([, ]\d{3})+$"))
        .then(text.str.replace_all("[, ]", ""))
        .when(text != "")
        .then(text.str.replace(r"^0*(\d+)([.,]0*)?$", "$1"))
    )
