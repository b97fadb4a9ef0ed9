"""Conversion of measurements to the matrices and columns of the export formats."""

import threading
from collections.abc import Callable, Container, Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_matrix

from tissue_core.cells import Cells
from tissue_core.measurements import UNMEASURED_ROW, Measurements
from tissue_core.work import Work

from .naming import make_unique_name
from .samples import Sample

_MAX_PARALLEL_VALUE_COUNT = 5_000_000  # cells times measurements; bounds the memory that each thread adds


def limit_memory[Result](write: Callable[[Sample, Cells], Result]) -> Callable[[Sample], Result]:
    """Wrap a function so that samples with many measurements are written one at a time.

    Parameters
    ----------
    write : callable
        Writes one sample, given the sample and its cells.

    Returns
    -------
    callable
        Loads a sample's cells and calls `write`. Any number of threads may call it.
    """
    lock = threading.Lock()

    def load_and_write(sample: Sample) -> Result:
        cells = sample.load_cells()
        value_count = len(cells) * len(cells.measurements.names) if cells.measurements else 0
        with lock if value_count > _MAX_PARALLEL_VALUE_COUNT else nullcontext():
            return write(sample, cells)

    return load_and_write


def to_anndata_matrix(measurements: Measurements) -> Any:
    """Convert measurements to the `X` of an AnnData object.

    Parameters
    ----------
    measurements : Measurements
        The values of one tissue.

    Returns
    -------
    ndarray or csr_matrix, shape (n_cells, n_measurements)
        Sparse values stay sparse, as `csr_matrix`, which scanpy's users expect.
    """
    values = measurements.values
    return values if isinstance(values, np.ndarray) else csr_matrix(values)


def build_measurement_columns(
    measurements: Measurements,
    reserved_names: Iterable[str] = (),
    selected_names: Container[str] | None = None,
    work: Work = Work(),
) -> list[pl.Series]:
    """Convert measurements to table columns.

    Parameters
    ----------
    measurements : Measurements
        The values of one tissue.
    reserved_names : iterable of str
        The names of the table's other columns. A measurement with such a name gets a numeric suffix.
    selected_names : container of str, optional
        The measurements to convert. By default, all.
    work : Work
        Checked for cancellation before each column.

    Returns
    -------
    list of polars.Series, each of length n_cells
        A column is int32 if all its values are integers in that range. NaN and unmeasured cells are null.
    """
    table = measurements.table if isinstance(measurements.table, np.ndarray) else measurements.table.tocsc()
    reserved = set(reserved_names)
    used_names = {name.casefold() for name in (*reserved, *measurements.names)}
    unmeasured_indices = np.flatnonzero(measurements.rows == UNMEASURED_ROW)
    columns = []
    for index, name in enumerate(measurements.names):
        if selected_names is not None and name not in selected_names:
            continue
        work.check()
        # The dtype depends on all source rows, not only this tissue's, so all files of an export share it.
        values = (
            table[:, index].copy() if isinstance(table, np.ndarray) else table[:, [index]].toarray()[:, 0]
        )
        if ((values == np.floor(values)) & (np.abs(values) < 2**31)).all():
            values = values.astype(np.int32)
        column_name = make_unique_name(name, used_names) if name in reserved else name
        column = pl.Series(column_name, values[measurements.rows], nan_to_null=True)
        columns.append(column.scatter(unmeasured_indices, None) if len(unmeasured_indices) else column)
    return columns
