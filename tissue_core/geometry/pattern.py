"""The intermediate representation of a replicate, which the generation stages pass on."""

from typing import NamedTuple

from tissue_core.array_types import Floats, Ints


class PointPattern(NamedTuple):
    """The cells of a replicate during generation.

    Attributes
    ----------
    positions : ndarray, shape (n_cells, d)
        Positions in µm in the grid's frame.
    types : ndarray of int, shape (n_cells,)
        Type indices.
    radius : ndarray, shape (n_cells,)
        Radii in µm.
    origins : ndarray of int, shape (n_cells,)
        For each cell, the index of an exemplar cell with a similar neighbourhood.
    """

    positions: Floats
    types: Ints
    radius: Floats
    origins: Ints
