"""The symmetric k-nearest-neighbour graph, whose edges are classified by length and direction."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.geometry.neighbours import Neighbours

# Edge classes. An edge may belong to several.
TOUCHING_CLASS = 0  # shorter than the sum of the two cells' touching radii
FIRST_SHELL_CLASS = 1  # the contact shell, followed by the other three distance shells
ALIGNED_CLASS = 5  # parallel to the tissue's principal direction
EDGE_CLASS_COUNT = 6
# The first classes, touching and contact, also have presence features: whether any such neighbour exists.
PRESENCE_CLASS_COUNT = 2
MIN_ALIGNED_COSINE = 0.85  # includes a third of all directions


class DistanceShells(NamedTuple):
    """Shell s contains the distances d with `inner[s] < d <= outer[s]`, in µm. The contact shell is first."""

    inner: Floats
    outer: Floats


class NeighbourGraph(NamedTuple):
    """A graph in compressed sparse row form. The edges of cell i are `row_starts[i]:row_starts[i + 1]`."""

    row_starts: Ints
    neighbours: Ints  # the other cell of each edge
    edge_class_bits: Ints  # bit c is set if the edge belongs to class c


def build_neighbour_graph(
    neighbours: Neighbours, shells: DistanceShells, touching_radius: Floats, axial_coordinate: Floats
) -> NeighbourGraph:
    """Symmetrise nearest-neighbour lists, and classify the edges.

    Parameters
    ----------
    neighbours : Neighbours
        Arrays of shape (n_cells, k).
    shells : DistanceShells
    touching_radius : ndarray, shape (n_cells,)
        In µm.
    axial_coordinate : ndarray, shape (n_cells,)
        Position along the tissue's principal direction, in µm.

    Returns
    -------
    NeighbourGraph
    """
    max_edge_count = 2 * neighbours.indices.size
    graph = NeighbourGraph(
        row_starts=np.zeros(len(neighbours.indices) + 2, np.int32),
        neighbours=np.empty(max_edge_count, np.int32),
        edge_class_bits=np.empty(max_edge_count, np.uint8),
    )
    _fill_graph(neighbours, shells, touching_radius, axial_coordinate, graph)
    return graph


@compile_kernel
def _fill_graph(
    neighbours: Neighbours,
    shells: DistanceShells,
    touching_radius: Floats,
    axial_coordinate: Floats,
    graph: NeighbourGraph,
) -> None:
    """Fill `graph` by counting sort.

    The first pass counts the edges of cell i in `row_starts[i + 2]`. After a prefix sum, the second pass uses
    `row_starts[i + 1]` as the write cursor of cell i, which leaves it at the start of cell i + 1.
    """
    row_starts, edge_neighbours, edge_class_bits = graph
    farthest_rank = neighbours.indices.shape[1] - 1
    for is_writing in (False, True):
        for cell in range(len(neighbours.indices)):
            for rank in range(neighbours.indices.shape[1]):
                other, distance = np.uint32(neighbours.indices[cell, rank]), neighbours.distance[cell, rank]
                row_starts[cell + 2 - is_writing] += 1
                needs_reverse_edge = distance > neighbours.distance[other, farthest_rank]
                row_starts[other + 2 - is_writing] += needs_reverse_edge
                if is_writing:
                    is_touching = distance < touching_radius[cell] + touching_radius[other]
                    axial_distance = abs(axial_coordinate[cell] - axial_coordinate[other])
                    bits = is_touching << TOUCHING_CLASS
                    bits |= (axial_distance > MIN_ALIGNED_COSINE * distance) << ALIGNED_CLASS
                    for shell in range(len(shells.inner)):
                        is_in_shell = (shells.inner[shell] < distance) & (distance <= shells.outer[shell])
                        bits |= is_in_shell << (FIRST_SHELL_CLASS + shell)
                    edge = row_starts[cell + 1] - 1
                    edge_neighbours[edge], edge_class_bits[edge] = other, bits
                    if needs_reverse_edge:
                        edge = row_starts[other + 1] - 1
                        edge_neighbours[edge], edge_class_bits[edge] = cell, bits
        if not is_writing:
            for index in range(2, len(row_starts)):
                row_starts[index] += row_starts[index - 1]


@compile_kernel
def count_neighbour_types(
    graph: NeighbourGraph, cells: Ints, types: Ints, n_types: int, presence_start: int, features: Floats
) -> None:
    """Count each cell's neighbours by edge class and type, and set its presence features.

    Parameters
    ----------
    graph : NeighbourGraph
    cells : ndarray of int, shape (n,)
    types : ndarray of int, shape (n_cells,)
    n_types : int
    presence_start : int
        Index of the first presence column.
    features : ndarray of float32, shape (n, n_columns)
        Output. Counts are added to the column `edge_class * n_types + neighbour_type`.
    """
    for row_index in range(len(cells)):
        row = features[row_index]
        for edge in range(graph.row_starts[cells[row_index]], graph.row_starts[cells[row_index] + 1]):
            bits = graph.edge_class_bits[np.uint32(edge)]
            neighbour_type = types[np.uint32(graph.neighbours[np.uint32(edge)])]
            for edge_class in range(EDGE_CLASS_COUNT):
                row[np.uint32(edge_class * n_types + neighbour_type)] += np.float32(bits >> edge_class & 1)
        for column in range(PRESENCE_CLASS_COUNT * n_types):
            row[np.uint32(presence_start + column)] = min(row[column], np.float32(1))
