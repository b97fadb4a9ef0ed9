"""The cells on which a lining or a septum depends: local cut vertices of the graph of similar cells.

A swap that gives such a cell a dissimilar type would open a gap. Forbidding it is the point-pattern analogue
of flipping only simple points in digital topology.
"""

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.geometry.balls import convert_radius

from .state import ReconstructionState

# In cell spacings. Linings differ in pitch, so a cell counts if it is a cut vertex at either link length.
LINK_LENGTHS = (1.6, 2.0)


def find_cut_vertices(state: ReconstructionState) -> Bools:
    """Find the cells whose similar neighbours are connected to each other only through the cell itself.

    Parameters
    ----------
    state : ReconstructionState

    Returns
    -------
    ndarray of bool, shape (n_cells,)
    """
    neighbours = state.neighbours
    is_similar = state.is_similar_type[state.types[:, None], state.types[neighbours.indices]]
    is_cut_vertex = np.zeros(len(state.types), bool)
    for link_length in LINK_LENGTHS:
        max_length = convert_radius(link_length, state.grid.dimensions) * state.spacing
        is_linked = is_similar & (neighbours.distance < max_length)
        _mark_cut_vertices(state.positions, neighbours.indices, is_linked, max_length, is_cut_vertex)
    return is_cut_vertex


@compile_kernel
def _mark_cut_vertices(
    positions: Floats, neighbours: Ints, is_linked: Bools, max_length: float, is_cut_vertex: Bools
) -> None:
    """Search each cell's linked neighbours breadth first from the first one, without passing the cell."""
    queue, is_volume = np.empty(neighbours.shape[1], np.int32), positions.shape[1] == 3
    for cell in range(len(positions)):
        linked_count = 0
        for rank in range(neighbours.shape[1]):
            if is_linked[cell, rank]:
                queue[linked_count] = neighbours[cell, rank]
                linked_count += 1

        # The first `visited_count` entries of the queue are connected to its first entry.
        head, visited_count = 0, min(linked_count, 1)
        while head < visited_count:
            x, y, z = positions[queue[head], 0], positions[queue[head], 1], positions[queue[head], -1]
            for slot in range(visited_count, linked_count):
                other = queue[slot]
                squared_distance = (positions[other, 0] - x) ** 2 + (positions[other, 1] - y) ** 2
                if squared_distance + is_volume * (positions[other, -1] - z) ** 2 < max_length**2:
                    queue[slot], queue[visited_count] = queue[visited_count], other
                    visited_count += 1
            head += 1
        is_cut_vertex[cell] |= visited_count < linked_count
