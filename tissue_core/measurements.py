"""Marker or gene measurements: one row of values for each cell."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .array_types import Bools, Floats, Ints
from .errors import TissueError
from .names import format_names

type Matrix = NDArray[Any] | csr_array[Any, tuple[int, int]]

MAX_MEASUREMENT_VALUES = 60_000_000  # stored values: 600 genes of 100,000 cells if dense, far more if sparse
UNMEASURED_ROW = -1  # the row index of a cell that has no values


@dataclass(frozen=True, eq=False)
class Measurements:
    """A table of values, and each cell's row in it. Selections and replicates reuse the table.

    Parameters
    ----------
    names : tuple of str
        Unique column names.
    table : ndarray or csr_array, shape (n_rows, n_columns)
        Numeric values. NaN is a missing value.
    rows : ndarray of int, shape (n_cells,)
        Cell i has the values ``table[rows[i]]``, or none if ``rows[i]`` is `UNMEASURED_ROW`.

    Raises
    ------
    TissueError
        If the three are inconsistent, or `table` is not numeric.
    """

    names: tuple[str, ...]
    table: Matrix
    rows: Ints

    def __post_init__(self) -> None:
        if duplicates := [name for name, count in Counter(self.names).items() if count > 1]:
            raise TissueError(f"The measurement names repeat {format_names(duplicates)}. Rename them.")
        if self.table.shape[1:] != (len(self.names),):
            raise TissueError(
                f"The measurements' table has shape {self.table.shape}, but there are {len(self.names)} "
                "names. Give one column for each name."
            )
        if self.table.dtype.kind not in "iuf":
            raise TissueError(
                f"Measurements must be numbers, but table has dtype {self.table.dtype}. "
                "Give flags as 0 and 1."
            )
        n_rows = self.table.shape[0]
        if len(self.rows) and not UNMEASURED_ROW <= self.rows.min() <= self.rows.max() < n_rows:
            raise TissueError(
                f"rows runs from {self.rows.min()} to {self.rows.max()}, but the measurements' table has "
                f"{n_rows:,} rows. Give one row for each cell."
            )

    @classmethod
    def from_matrix(cls, names: list[str] | tuple[str, ...], values: Any) -> Self:
        """Create measurements from a matrix with one row for each cell.

        Parameters
        ----------
        names : list or tuple of str
            Column names.
        values : ndarray, list or sparse matrix, shape (n_cells, n_columns)
            Booleans are converted to 0 and 1.

        Returns
        -------
        Measurements
            With a CSR table if `values` is sparse.
        """
        table: Any = np.asarray(values) if isinstance(values, np.ndarray | list) else csr_array(values)
        check_value_count(table.size)
        table = table.astype(np.uint8) if table.dtype == bool else table
        return cls(tuple(names), table, np.arange(table.shape[0]))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def values(self) -> Matrix:
        """The cells' values, shape (n_cells, n_columns); sparse if the table is.

        An unmeasured cell has NaN in a dense floating-point table, and 0 in any other.
        """
        if np.array_equal(self.rows, np.arange(self.table.shape[0])):
            return self.table
        values, is_unmeasured = self.table[self.rows], self.rows == UNMEASURED_ROW
        if isinstance(values, np.ndarray):
            values[is_unmeasured] = np.nan if values.dtype.kind == "f" else 0
        elif is_unmeasured.any():
            values.data[np.repeat(is_unmeasured, np.diff(values.indptr))] = 0
            values.eliminate_zeros()
        return values

    def select(self, selection: Bools | Ints) -> Self:
        """Select or reorder cells, without copying the table.

        Parameters
        ----------
        selection : ndarray of bool or int
            A mask of shape (n_cells,), or cell indices.

        Returns
        -------
        Measurements
        """
        return replace(self, rows=self.rows[selection])

    def assign_rows(self, donors: Ints) -> Self:
        """Create measurements for other cells, each of which copies the values of one of these cells.

        Parameters
        ----------
        donors : ndarray of int, shape (n_other_cells,)
            For each other cell, an index into these cells, or `UNMEASURED_ROW`.

        Returns
        -------
        Measurements
        """
        return replace(self.drop_unused_rows(), rows=donors)

    def drop_unused_rows(self) -> Self:
        """Return equal measurements whose table has exactly one row for each cell, in order."""
        return self.from_matrix(self.names, self.values)

    def drop_columns(self, names: Collection[str]) -> Self | None:
        """Remove columns by name.

        Parameters
        ----------
        names : collection of str
            The columns to remove. Unknown names are ignored.

        Returns
        -------
        Measurements or None
            None if no column remains.
        """
        if not names:
            return self
        columns = [index for index, name in enumerate(self.names) if name not in names]
        remaining_names = tuple(self.names[index] for index in columns)
        return replace(self, names=remaining_names, table=self.table[:, columns]) if columns else None

    def to_dense(self, columns: Ints) -> Floats:
        """Convert some columns to a dense array.

        Parameters
        ----------
        columns : ndarray of int, shape (n_selected,)
            Column indices.

        Returns
        -------
        ndarray of float64, shape (n_cells, n_selected)
            With NaN for unmeasured cells.
        """
        if isinstance(self.table, np.ndarray):
            values = np.asarray(self.table[np.ix_(self.rows, columns)], float)
        else:
            values = np.asarray(self.table[self.rows][:, columns].toarray(), float)
        values[self.rows == UNMEASURED_ROW] = np.nan
        return values

    def select_most_detected(self, max_count: int) -> Ints:
        """Select the columns with the most non-zero values.

        Parameters
        ----------
        max_count : int
            Maximum number of columns.

        Returns
        -------
        ndarray of int
            Column indices in ascending order; all of them if there are at most `max_count`.
        """
        if len(self.names) <= max_count:
            return np.arange(len(self.names))
        table = self.table
        nonzero_counts = (
            np.count_nonzero(table, axis=0) if isinstance(table, np.ndarray) else table.count_nonzero(axis=0)
        )
        return np.sort(np.argsort(-np.asarray(nonzero_counts), kind="stable")[:max_count])


def check_value_count(value_count: int) -> None:
    """Validate the size of a table of measurements.

    Parameters
    ----------
    value_count : int
        Number of stored values, which excludes the zeros of a sparse table.

    Raises
    ------
    TissueError
        If `value_count` exceeds `MAX_MEASUREMENT_VALUES`.
    """
    if value_count > MAX_MEASUREMENT_VALUES:
        raise TissueError(
            f"The measurements are past the limit of {MAX_MEASUREMENT_VALUES:,} values, with at least "
            f"{value_count:,}. Name fewer, crop the table, or give a sparse AnnData, whose zeros do not "
            "count."
        )
