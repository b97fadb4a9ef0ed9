"""The cells on which the continuity of a lining depends."""

import numpy as np

from tissue_core.generate.reconstruction.cut_vertices import find_cut_vertices
from tissue_core.generate.reconstruction.state import ReconstructionState
from tissue_core.geometry.grid import Grid
from tissue_core.model import LayerCoordinate
from tissue_core.window import Window
from tissue_core.work import Work

SPACING_UM = 10.0
LINING_ROW = 4


def find_in_lattice(is_similar_type):
    """Return the map of cut vertices in a lattice of type 0, one of whose rows alternates types 1 and 2."""
    rows, columns = np.indices((9, 9))
    types = np.where(rows == LINING_ROW, 1 + columns % 2, 0).ravel()
    xy = SPACING_UM * (np.column_stack([columns.ravel(), rows.ravel()]) + 0.5)
    grid = Grid.from_window(Window.from_bounds(0, 0, 90, 90), 5.0)
    state = ReconstructionState(
        xy, types, np.full(len(xy), 4.0), grid, SPACING_UM, Work(1), LayerCoordinate(), is_similar_type
    )
    return find_cut_vertices(state).reshape(rows.shape)


def test_the_inner_cells_of_a_lining_of_similar_types_are_cut_vertices():
    expected = np.zeros((9, 9), bool)
    expected[LINING_ROW, 1:-1] = True
    assert np.array_equal(find_in_lattice(np.array([[1, 0, 0], [0, 1, 1], [0, 1, 1]], bool)), expected)


def test_dissimilar_types_form_no_lining():
    assert not find_in_lattice(np.eye(3, dtype=bool)).any()
