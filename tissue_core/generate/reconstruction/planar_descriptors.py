"""Geometric descriptors of each cell's neighbourhood in the plane, and the displacements that change them.

A descriptor is a vector of features between 0 and 1. Its rows are:

- `DISTANCE_ROWS`: the distances to the neighbours of `DISTANCE_RANKS`.
- `SEPARATION_ROWS`: the separation ratios d / (r_i + r_j) of the nearest neighbours.
- `SIMILAR_TYPE_ROWS`: the distances to the nearest cell of a similar type, and to the nearest on the opposite
  side. Matching the second closes gaps in a single layer of cells.
- `BOND_ORDER_ROWS`: the bond-orientational order parameters of `BOND_ORDERS`.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, ComplexPoints, Floats, Ints
from tissue_core.compilation import compile_kernel

from .state import NEIGHBOUR_COUNTS, ReconstructionState

NEIGHBOUR_COUNT = NEIGHBOUR_COUNTS[2]


class BondOrder(NamedTuple):
    """The mean of exp(i * `harmonic` * angle) over the bonds to the nearest `neighbour_count` cells.

    The feature is its projection on the complex number `axis`, or its modulus if `axis` is None.
    """

    harmonic: int
    neighbour_count: int
    axis: complex | None = None


ASYMMETRY_ORDER = BondOrder(1, 2)  # high if the nearest neighbours lie on one side
HEXATIC_ORDER = BondOrder(6, 6)
BOND_ORDERS = [
    ASYMMETRY_ORDER,
    BondOrder(2, 4),  # high in a single layer of cells
    BondOrder(2, 1, axis=1),  # this and the next preserve the direction of fibres
    BondOrder(2, 1, axis=1j),
    BondOrder(4, 1, axis=1),  # this and the next preserve alignment with the pixel grid of the source image
    BondOrder(4, 4, axis=1),
    HEXATIC_ORDER,
]
MAX_BOND_COUNT = max(order.neighbour_count for order in BOND_ORDERS)
DISTANCE_RANKS = [0, 1, 2, 3, 4, 5, 7, 9, 12, 15]  # 0 is the nearest neighbour
SEPARATION_COUNT = 8
SIMILAR_TYPE_COUNT = 2
CONTACT_COUNT = 2  # nearest neighbours whose distances and separation ratios describe contact

DISTANCE_ROWS = slice(0, len(DISTANCE_RANKS))
SEPARATION_ROWS = slice(DISTANCE_ROWS.stop, DISTANCE_ROWS.stop + SEPARATION_COUNT)
SIMILAR_TYPE_ROWS = slice(SEPARATION_ROWS.stop, SEPARATION_ROWS.stop + SIMILAR_TYPE_COUNT)
BOND_ORDER_ROWS = slice(SIMILAR_TYPE_ROWS.stop, SIMILAR_TYPE_ROWS.stop + len(BOND_ORDERS))
FEATURE_COUNT = BOND_ORDER_ROWS.stop

CONTACT_DISTANCE_ROWS = slice(DISTANCE_ROWS.start, DISTANCE_ROWS.start + CONTACT_COUNT)
CONTACT_SEPARATION_ROWS = slice(SEPARATION_ROWS.start, SEPARATION_ROWS.start + CONTACT_COUNT)
FARTHEST_DISTANCE_ROW = DISTANCE_ROWS.start + DISTANCE_RANKS.index(max(DISTANCE_RANKS))
ASYMMETRY_ROW = BOND_ORDER_ROWS.start + BOND_ORDERS.index(ASYMMETRY_ORDER)
DIRECTIONAL_ROWS = [BOND_ORDER_ROWS.start + index for index, order in enumerate(BOND_ORDERS) if order.axis]
HEXATIC_ROW = BOND_ORDER_ROWS.start + BOND_ORDERS.index(HEXATIC_ORDER)


# The fraction of a feature's shift that one step applies. Dozens of features act on each cell, its own and
# its neighbours', so a much larger gain overshoots.
BASE_GAIN = 0.09
# The other features would blur these: contacts, the farthest neighbour, linings and one-sided neighbourhoods.
PRIORITY_ROWS = np.r_[
    CONTACT_DISTANCE_ROWS, CONTACT_SEPARATION_ROWS, FARTHEST_DISTANCE_ROW, SIMILAR_TYPE_ROWS, ASYMMETRY_ROW
]
PRIORITY_GAIN_FACTOR = 3
HEXATIC_ORDER_RANGE = (0.4, 0.6)  # mean order at hexatic weights of 0 (that of jammed discs) and 1


class PlanarDescriptors:
    """The descriptors of a contiguous range of cells. A bond is the vector from a cell to a neighbour.

    Parameters
    ----------
    state : ReconstructionState
        Its neighbour lists may predate small moves; they are sorted again here.
    chunk : slice
        The range of n cells.

    Attributes
    ----------
    chunk : slice
    neighbours : ndarray of int, shape (NEIGHBOUR_COUNT, n)
        Cell indices, nearest first.
    features : ndarray of float32, shape (FEATURE_COUNT, n)
    """

    def __init__(self, state: ReconstructionState, chunk: slice) -> None:
        listed_neighbours = state.neighbours.indices[chunk]
        self.chunk = chunk
        self._columns = np.arange(len(listed_neighbours))

        # Shape (NEIGHBOUR_COUNT, n).
        self.neighbours = np.empty(listed_neighbours.shape[::-1], np.intp)
        bonds = np.empty(listed_neighbours.shape[::-1], np.complex64)
        _sort_bonds(state.positions, listed_neighbours, chunk.start, self.neighbours, bonds)
        lengths_um = np.abs(bonds) + 1e-6
        self._lengths = lengths_um / state.spacing
        self._directions = bonds * (1 / lengths_um)

        is_similar = state.is_similar_type[state.types[chunk], state.types.take(self.neighbours)]
        nearest_rank = _find_first_rank(is_similar)
        is_opposite = (self._directions * self._directions[nearest_rank, self._columns].conj()).real < 0
        self._similar_type_ranks = nearest_rank, _find_first_rank(is_similar & is_opposite)

        radius_sums = state.radius.take(self.neighbours[:SEPARATION_COUNT]) + state.radius[chunk]
        distances = self._lengths[DISTANCE_RANKS]
        separations = lengths_um[:SEPARATION_COUNT] / radius_sums
        similar_type_distances = self._lengths[self._similar_type_ranks, self._columns]
        length_features = np.vstack([distances, separations, similar_type_distances], dtype=np.float32)

        self._phasors = _compute_aligned_phasors(self._directions)
        order_features = [(1 + phasors.real.mean(axis=0)) / 2 for phasors in self._phasors]
        # x / (x + 1) maps lengths into [0, 1), and spreads them much as a logarithm would.
        self.features = np.vstack([length_features / (length_features + 1), *order_features])

    @staticmethod
    def compute_gains(exemplar_features: Floats) -> tuple[Floats, float]:
        """Return each feature's gain, shape (FEATURE_COUNT, 1), and the exemplar's hexatic weight."""
        hexatic_weight = float(
            np.interp(2 * exemplar_features[HEXATIC_ROW].mean() - 1, HEXATIC_ORDER_RANGE, (0, 1))
        )
        gains = np.full(FEATURE_COUNT, BASE_GAIN, np.float32)
        gains[PRIORITY_ROWS] *= PRIORITY_GAIN_FACTOR
        # A small rotation changes a high harmonic a lot, so the resulting displacements would be small.
        gains[BOND_ORDER_ROWS] *= [
            max(order.harmonic * order.neighbour_count / 4, 1) for order in BOND_ORDERS
        ]
        # In a hexagonal lattice, which two of the six neighbours are nearest is random.
        gains[ASYMMETRY_ROW] *= 1 - hexatic_weight
        return gains[:, None], hexatic_weight

    def compute_displacements(self, feature_changes: Floats) -> Floats:
        """Compute moves of the neighbours that would change the features by about `feature_changes`.

        Each feature contributes its gradient, rescaled bond by bond.

        Parameters
        ----------
        feature_changes : ndarray, shape (FEATURE_COUNT, n)

        Returns
        -------
        ndarray of float32, shape (NEIGHBOUR_COUNT, n, 2)
            The displacement of each of `neighbours`, in cell spacings.
        """
        radial, angular = np.zeros((2, *self._lengths.shape), np.float32)
        radial[DISTANCE_RANKS] = feature_changes[DISTANCE_ROWS]
        radial[:SEPARATION_COUNT] += feature_changes[SEPARATION_ROWS]
        for ranks, change in zip(self._similar_type_ranks, feature_changes[SIMILAR_TYPE_ROWS], strict=True):
            radial[ranks, self._columns] += change
        order_changes = feature_changes[BOND_ORDER_ROWS]
        for order, phasors, change in zip(BOND_ORDERS, self._phasors, order_changes, strict=True):
            angular[: order.neighbour_count] -= phasors.imag * (4 / order.harmonic * change)

        # In each bond's frame the real axis is radial. (x + 1)² is the inverse slope of x / (x + 1).
        displacements = np.empty_like(self._directions)
        displacements.real = radial * (self._lengths + 1) ** 2
        displacements.imag = angular * self._lengths
        displacements *= self._directions
        return displacements[..., None].view(np.float32)


def _compute_aligned_phasors(directions: ComplexPoints) -> list[ComplexPoints]:
    """Return exp(i * harmonic * angle) for each of `BOND_ORDERS`, each of shape (neighbour_count, n).

    They are rotated so that the mean of their real parts is the order parameter.
    """
    second_power = directions[:MAX_BOND_COUNT] * directions[:MAX_BOND_COUNT]
    fourth_power = second_power * second_power
    powers = {1: directions, 2: second_power, 4: fourth_power, 6: fourth_power * second_power}
    aligned_phasors = []
    for order in BOND_ORDERS:
        phasors = powers[order.harmonic][: order.neighbour_count]
        if order.axis is None:
            resultant = phasors.sum(axis=0)
            aligned_phasors.append(phasors * (resultant / (abs(resultant) + 1e-6)).conj())
        else:
            aligned_phasors.append(phasors * np.complex64(order.axis).conj())
    return aligned_phasors


def _find_first_rank(mask: Bools) -> Ints:
    """Return the first true row in each column of `mask`, shape (NEIGHBOUR_COUNT, n), or else the last."""
    reversed_ranks = np.arange(NEIGHBOUR_COUNT, dtype=np.uint8)[::-1, None]
    return NEIGHBOUR_COUNT - 1 - (mask * reversed_ranks).max(axis=0)


@compile_kernel
def _sort_bonds(
    positions: Floats, listed_neighbours: Ints, first_cell: int, neighbours: Ints, bonds: ComplexPoints
) -> None:
    """Fill `neighbours` and `bonds`, shape (NEIGHBOUR_COUNT, n), in order of current distance.

    `listed_neighbours`, shape (n, NEIGHBOUR_COUNT), is nearly sorted already, which suits insertion sort.
    """
    sorted_squares = np.empty(NEIGHBOUR_COUNT)
    sorted_cells = np.empty(NEIGHBOUR_COUNT, np.uint32)
    for column in range(len(listed_neighbours)):
        x, y = positions[first_cell + column, 0], positions[first_cell + column, 1]
        for rank in range(NEIGHBOUR_COUNT):
            neighbour, slot = np.uint32(listed_neighbours[column, rank]), rank
            squared_distance = (positions[neighbour, 0] - x) ** 2 + (positions[neighbour, 1] - y) ** 2
            while slot > 0 and sorted_squares[slot - 1] > squared_distance:
                sorted_squares[slot], sorted_cells[slot] = sorted_squares[slot - 1], sorted_cells[slot - 1]
                slot -= 1
            sorted_squares[slot], sorted_cells[slot] = squared_distance, neighbour
        for rank in range(NEIGHBOUR_COUNT):
            neighbour = sorted_cells[rank]
            neighbours[rank, column] = neighbour
            bonds[rank, column] = complex(positions[neighbour, 0] - x, positions[neighbour, 1] - y)
