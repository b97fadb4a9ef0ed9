"""Kernels that swap the types of two cells, to reduce the weighted sum of squared residuals.

The residual is the feature matrix summed by type, minus its target. Swapping two cells changes two of its
rows by the difference of their feature rows. So a proposal is evaluated in one pass over contiguous memory,
and a rejected proposal needs no rollback.

If a residual r with weight w changes by d, its cost changes by w d (d + 2 r). Every cost below has this form.
Unsigned indices spare numba the check for negative ones, which would prevent vectorisation.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel

from .nearest_type_distances import (
    FIRST_MOMENT,
    MOMENT_COUNT,
    NEAREST_RANK,
    SECOND_MOMENT,
    SECOND_RANK,
    THIRD_RANK,
    DistanceTiles,
    compute_squared_distance,
    get_point,
)
from .neighbour_graph import EDGE_CLASS_COUNT, PRESENCE_CLASS_COUNT, NeighbourGraph
from .neighbourhood_features import FeatureLayout

THRESHOLD_ADAPTATION_RATE = 0.1  # fraction of an accepted swap's gain that is added to the threshold
BOUND_ADAPTATION_RATE = 0.05  # of the moving average in `SwapBuffers.indirect_cost_bounds`
ROUNDING_FACTOR = np.float32(1 + 1e-5)  # squared distances within this factor differ only by rounding
PRESENCE_CLASS_MASK = (1 << PRESENCE_CLASS_COUNT) - 1
FLAGS_PER_WORD = 8  # one-byte flags in a uint64


class SwapGroup(NamedTuple):
    """The cells among which one task swaps types.

    Attributes
    ----------
    cells : ndarray of int, shape (n_rows,)
        The cell of each row.
    features : ndarray of float32, shape (n_rows, n_columns)
        Graph counts and presences are updated after each swap.
    is_type_allowed : ndarray of bool, shape (n_rows, n_types)
    proposal_rows : ndarray of int
        The first row of a proposal is drawn uniformly from these. A row may be repeated.
    types : ndarray of int, shape (n_cells,)
        Shared between the groups, each of which writes only the types of its `cells`.
    cell_rows : ndarray of int32, shape (n_cells,)
        The row of each cell in the concatenation of all groups.
    first_row : int
        The offset of this group in that concatenation.
    """

    cells: Ints
    features: Floats
    is_type_allowed: Bools
    proposal_rows: Ints
    types: Ints
    cell_rows: Ints
    first_row: int


class ResidualTable(NamedTuple):
    """The objective of one group, with the offsets of its `FeatureLayout` in a form that numba accepts."""

    residual: Floats  # float32 (n_types, n_columns); updated after each swap
    weights: Floats  # float32 (n_types, n_columns)
    pair_block_count: int
    presence_start: int
    distance_start: int

    @staticmethod
    def from_layout(layout: FeatureLayout, residual: Floats, weights: Floats) -> ResidualTable:
        """Return a table with single-precision copies of `residual` and `weights`."""
        return ResidualTable(
            residual=np.array(residual, np.float32, order="C"),
            weights=np.array(weights, np.float32, order="C"),
            pair_block_count=layout.pair_block_count,
            presence_start=layout.presences.start,
            distance_start=layout.distances.start,
        )


class SwapBuffers(NamedTuple):
    """Scratch arrays of one task."""

    moment_changes: Floats  # (MOMENT_COUNT, n_types): of the distances from each type to the moved type
    new_nearest: Floats  # (n_tiles,): squared distance to the moved type after the move
    is_changed: Bools  # at least (n_tiles,): whether the move changes that distance
    changed_words: Ints  # a uint64 view of `is_changed`, to skip unchanged tiles eight at a time
    indirect_cost_bounds: Floats  # (n_types,): moving average of twice the absolute indirect cost

    @staticmethod
    def from_tiles(tiles: DistanceTiles) -> SwapBuffers:
        """Allocate buffers for the numbers of tiles and types in `tiles`."""
        tile_count, n_types = tiles.type_counts.shape
        changed_words = np.zeros(tile_count // FLAGS_PER_WORD + 1, np.uint64)
        return SwapBuffers(
            moment_changes=np.empty((MOMENT_COUNT, n_types), np.float32),
            new_nearest=np.empty(tile_count, np.float32),
            is_changed=changed_words.view(bool),
            changed_words=changed_words,
            indirect_cost_bounds=np.ones(n_types),
        )


@compile_inline
def _compute_direct_cost(
    table: ResidualTable, features_a: Floats, features_b: Floats, type_a: int, type_b: int
) -> np.float32:
    """Return the cost of exchanging the feature rows of a cell of `type_a` and a cell of `type_b`."""
    residual_a, weights_a = table.residual[type_a], table.weights[type_a]
    residual_b, weights_b = table.residual[type_b], table.weights[type_b]
    cost = np.float32(0)
    for column in range(len(features_a)):
        difference = features_a[column] - features_b[column]  # added to row b, and subtracted from row a
        slope_b = weights_b[column] * (difference + residual_b[column] + residual_b[column])
        slope_a = weights_a[column] * (difference - residual_a[column] - residual_a[column])
        cost += difference * (slope_b + slope_a)
    return cost


@compile_inline
def compute_distance_cost(
    tiles: DistanceTiles,
    table: ResidualTable,
    moved_type: int,
    old_cell: int,
    new_cell: int,
    buffers: SwapBuffers,
    commit: bool,
) -> float:
    """Compute the cost of moving a type label, through all cells' distances to the nearest cell of that type.

    Parameters
    ----------
    tiles : DistanceTiles
    table : ResidualTable
    moved_type : int
    old_cell, new_cell : int
        The cell that loses the label, and the cell that gains it.
    buffers : SwapBuffers
    commit : bool
        Whether to apply the move to `table.residual` and `tiles.squared_distances`.

    Returns
    -------
    float
        The change in the weighted sum of squared residuals.
    """
    # Squared distances from the tile centroids, each of shape (n_tiles,).
    nearest = tiles.squared_distances[moved_type, NEAREST_RANK]
    second = tiles.squared_distances[moved_type, SECOND_RANK]
    third = tiles.squared_distances[moved_type, THIRD_RANK]
    centroids, n_types = tiles.centroids, len(table.residual)
    moment_changes, new_nearest, is_changed, changed_words, _ = buffers
    old_point, new_point = (
        get_point(tiles.cell_positions, old_cell),
        get_point(tiles.cell_positions, new_cell),
    )

    # Find each tile's nearest cell after the move.
    for tile in range(len(nearest)):
        removed = compute_squared_distance(centroids, tile, old_point)
        inserted = compute_squared_distance(centroids, tile, new_point)
        remaining_nearest = second[tile] if removed <= nearest[tile] * ROUNDING_FACTOR else nearest[tile]
        new_nearest[tile] = min(remaining_nearest, inserted)
        is_changed[tile] = new_nearest[tile] != nearest[tile]

    # Sum the changes over the cells of the few tiles that are affected.
    for row_type in range(n_types):
        moment_changes[FIRST_MOMENT, row_type] = moment_changes[SECOND_MOMENT, row_type] = 0
    for word in range(len(changed_words)):
        if changed_words[word]:
            first_tile = FLAGS_PER_WORD * word
            for tile in range(np.uint32(first_tile), np.uint32(first_tile + FLAGS_PER_WORD)):
                if is_changed[tile]:
                    distance_change = np.sqrt(new_nearest[tile]) - np.sqrt(nearest[tile])
                    square_change = new_nearest[tile] - nearest[tile]
                    for row_type in range(n_types):
                        moment_changes[FIRST_MOMENT, row_type] += (
                            tiles.type_counts[tile, row_type] * distance_change
                        )
                        moment_changes[SECOND_MOMENT, row_type] += (
                            tiles.type_counts[tile, row_type] * square_change
                        )

    cost = 0.0
    for moment in range(MOMENT_COUNT):
        column = table.distance_start + moment * n_types + moved_type
        for row_type in range(n_types):
            change = moment_changes[moment, row_type]
            cost += table.weights[row_type, column] * change * (change + 2 * table.residual[row_type, column])
            table.residual[row_type, column] += change * commit

    # On commit, remove the old cell from each tile's sorted distances, and insert the new cell.
    for tile in range(len(nearest) * commit):
        removed = compute_squared_distance(centroids, tile, old_point)
        inserted = compute_squared_distance(centroids, tile, new_point)
        remaining_nearest = second[tile] if removed <= nearest[tile] * ROUNDING_FACTOR else nearest[tile]
        remaining_second = third[tile] if removed <= second[tile] * ROUNDING_FACTOR else second[tile]
        nearest[tile], second[tile] = (
            new_nearest[tile],
            min(remaining_second, max(remaining_nearest, inserted)),
        )
        third[tile] = min(third[tile], max(remaining_second, inserted))
    return cost


@compile_inline
def _compute_presence_cost(
    group: SwapGroup, graph: NeighbourGraph, table: ResidualTable, cell: int, old_type: int, new_type: int
) -> float:
    """Return the cost of relabelling `cell`, through the presence features of its neighbours in the group.

    A neighbour's presence falls by 1 if it counts one `old_type` cell, and rises by 1 if no `new_type` cell.
    """
    n_types, cost = len(table.residual), 0.0
    for edge in range(graph.row_starts[cell], graph.row_starts[cell + 1]):
        bits, neighbour = graph.edge_class_bits[edge], graph.neighbours[edge]
        row = group.cell_rows[neighbour] - group.first_row
        if bits & PRESENCE_CLASS_MASK and 0 <= row < len(group.features):
            neighbour_type = group.types[neighbour]
            for edge_class in range(PRESENCE_CLASS_COUNT):
                if bits >> edge_class & 1:
                    for cell_type, critical_count, twice_change in ((old_type, 1, -2), (new_type, 0, 2)):
                        count_column = edge_class * n_types + cell_type
                        if group.features[row, count_column] == critical_count:
                            column = table.presence_start + count_column
                            cost += table.weights[neighbour_type, column] * (
                                1 + twice_change * table.residual[neighbour_type, column]
                            )
    return cost


@compile_inline
def _relabel_cell(
    group: SwapGroup, graph: NeighbourGraph, table: ResidualTable, row: int, new_type: int
) -> None:
    """Set the type of the cell of `row`, and update the residual and the features of its neighbours."""
    cell, features, residual = group.cells[row], group.features[row], table.residual
    old_type, n_types = group.types[cell], len(residual)
    for phase in range(2):  # subtract the cell from its old type, then add it to its new type
        cell_type, sign = (old_type, np.float32(-1)) if phase == 0 else (new_type, np.float32(1))

        # The cell's features count towards the row of its type.
        type_residual = residual[cell_type]
        for feature in range(len(features)):
            type_residual[feature] += sign * features[feature]

        # Pair counts are symmetric, so they also count towards the column of its type.
        for block in range(table.pair_block_count):
            column, pair_counts = np.uint32(block * n_types + cell_type), features[block * n_types :]
            for row_type in range(n_types):
                residual[row_type, column] += sign * pair_counts[row_type]

        for edge in range(graph.row_starts[cell], graph.row_starts[cell + 1]):
            bits, neighbour = graph.edge_class_bits[edge], graph.neighbours[edge]
            neighbour_row = group.cell_rows[neighbour] - group.first_row
            if 0 <= neighbour_row < len(group.features):
                neighbour_features = group.features[neighbour_row]
                for edge_class in range(EDGE_CLASS_COUNT):
                    count_column = np.uint32(edge_class * n_types + cell_type)
                    neighbour_features[count_column] += sign * np.float32(bits >> edge_class & 1)
                for edge_class in range(PRESENCE_CLASS_COUNT):
                    count_column = np.uint32(edge_class * n_types + cell_type)
                    presence_column = table.presence_start + count_column
                    presence = min(neighbour_features[count_column], np.float32(1))
                    residual[group.types[neighbour], presence_column] += (
                        presence - neighbour_features[presence_column]
                    )
                    neighbour_features[presence_column] = presence
    group.types[cell] = new_type


@compile_kernel
def run_swaps(
    group: SwapGroup,
    graph: NeighbourGraph,
    tiles: DistanceTiles,
    table: ResidualTable,
    buffers: SwapBuffers,
    proposal_count: int,
    acceptance_rate: float,
    rng: np.random.Generator,
) -> None:
    """Propose random swaps, and apply those that reduce the cost by more than an adaptive threshold.

    Accepting every small improvement would blur the boundaries of nests. So the threshold rises with each
    accepted swap and decays with each proposal, which selects the best proposals.

    Parameters
    ----------
    group : SwapGroup
        Its `types` and `features` are updated in place.
    graph : NeighbourGraph
    tiles : DistanceTiles
        Updated in place.
    table : ResidualTable
        Its `residual` is updated in place.
    buffers : SwapBuffers
    proposal_count : int
    acceptance_rate : float
        Approximate upper bound on the fraction of proposals that are accepted.
    rng : numpy.random.Generator
    """
    group, graph, tiles, table, buffers = borrow_arrays((group, graph, tiles, table, buffers))
    indirect_bounds, is_allowed = buffers.indirect_cost_bounds, group.is_type_allowed
    acceptance_threshold = 0.0
    for _ in range(proposal_count):
        acceptance_threshold *= 1 - THRESHOLD_ADAPTATION_RATE * acceptance_rate
        row_a = group.proposal_rows[int(rng.random() * len(group.proposal_rows))]
        row_b = int(rng.random() * len(group.cells))
        type_a, type_b = group.types[group.cells[row_a]], group.types[group.cells[row_b]]

        # A type may move to a cell where it is not allowed only from another such cell.
        # A cell that allows no type is never swapped.
        if type_a == type_b or not is_allowed[row_a, type_b]:
            continue
        if not is_allowed[row_b, type_a] and (is_allowed[row_a, type_a] or not is_allowed[row_b].any()):
            continue

        # The indirect cost, through the features of other cells, is expensive. Skip it if it cannot suffice.
        cost = float(
            _compute_direct_cost(table, group.features[row_a], group.features[row_b], type_a, type_b)
        )
        if cost >= indirect_bounds[type_a] + indirect_bounds[type_b] - acceptance_threshold:
            continue

        # The first pass adds the indirect cost. If the swap is accepted, the second pass applies it.
        for commit in (False, True):
            for row, other_row, old_type, new_type in (
                (row_a, row_b, type_a, type_b),
                (row_b, row_a, type_b, type_a),
            ):
                cell, other_cell = group.cells[row], group.cells[other_row]
                indirect_cost = compute_distance_cost(
                    tiles, table, old_type, cell, other_cell, buffers, commit
                )
                if commit:
                    _relabel_cell(group, graph, table, row, new_type)
                    tiles.type_counts[tiles.cell_tiles[cell], old_type] -= 1
                    tiles.type_counts[tiles.cell_tiles[cell], new_type] += 1
                else:
                    indirect_cost += _compute_presence_cost(group, graph, table, cell, old_type, new_type)
                    cost += indirect_cost
                    indirect_bounds[old_type] += BOUND_ADAPTATION_RATE * (
                        2 * abs(indirect_cost) - indirect_bounds[old_type]
                    )
            if cost >= -acceptance_threshold:
                break
            acceptance_threshold -= THRESHOLD_ADAPTATION_RATE * cost * commit
