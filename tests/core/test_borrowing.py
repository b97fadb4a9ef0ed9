"""Borrowed arrays alias their originals, and do not change their reference counts."""

import sys

import numba
import numpy as np

from tissue_core.borrowing import borrow_arrays


@numba.njit
def add_to_row(arguments):
    matrix, (row, increment) = borrow_arrays(arguments)
    matrix[1] += row * increment


def test_borrowed_arrays_alias_the_originals_without_leaking_references():
    matrix, row = np.zeros((2, 3)), np.arange(3.0)
    add_to_row((matrix, (row, 1.0)))  # compiles
    reference_counts = sys.getrefcount(matrix), sys.getrefcount(row)
    add_to_row((matrix, (row, 2.0)))
    assert matrix.tolist() == [[0, 0, 0], [0, 3, 6]]
    assert (sys.getrefcount(matrix), sys.getrefcount(row)) == reference_counts
