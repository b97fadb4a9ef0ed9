"""Label optimisation: swapping cell types to match type-pair statistics from contact to beyond 100 µm.

A large pattern is partitioned into groups of cells that are optimised concurrently. Each group corrects its
proportion of the residual.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.blocks import assign_point_blocks

from .label_swap_kernels import ResidualTable, SwapBuffers, SwapGroup, run_swaps
from .neighbourhood_features import FeatureLayout, FeatureMatrix, sum_rows_by_group
from .state import ReconstructionState

CELLS_PER_GROUP = 12_000  # one task; fixed, so that no result depends on the number of workers
CELLS_PER_BLOCK = 1024  # approximate; a group is a random set of blocks, so it samples the window
MAX_PROPOSAL_WEIGHT = 30  # of a cell whose type is not allowed at its position, and the limit for a rare type
PROPOSALS_PER_CELL = 5  # per round
SWAPS_PER_CELL = 0.008  # per round; small, because kernel sums are not updated within a round
MAX_CACHED_VALUES = 50_000_000  # a larger feature matrix is computed twice per round, to bound memory


@dataclass(frozen=True, eq=False)
class LabelObjective:
    """The cost `sum(weights * (table - target)**2)`, where `table` is the feature matrix summed by type.

    Attributes
    ----------
    layout : FeatureLayout
    target, weights : ndarray, shape (n_types, layout.column_count)
    variances : ndarray, shape (n_types, layout.column_count)
        Of the table for independent cells. The reported error is relative to these.
    """

    layout: FeatureLayout
    target: Floats
    weights: Floats
    variances: Floats

    def compute_error(self, residual: Floats) -> float:
        """Return the root mean square of a table's `residual` over the pair counts, in standard errors."""
        squared_z_scores = (residual**2 / self.variances)[:, self.layout.pair_counts]
        return float(
            np.sqrt(squared_z_scores.sum() / (np.count_nonzero(self.target[:, self.layout.pair_counts]) or 1))
        )


def run_swap_round(
    state: ReconstructionState,
    layout: FeatureLayout,
    get_objective: Callable[[Floats], LabelObjective],
    is_type_allowed: Bools,
    rng: np.random.Generator,
    swaps_per_cell: float = SWAPS_PER_CELL,
) -> float:
    """Compute the features, and run one round of swaps.

    Parameters
    ----------
    state : ReconstructionState
        Its `types` are updated in place.
    layout : FeatureLayout
    get_objective : callable
        Takes the current table, shape (n_types, layout.column_count), and returns what to minimise.
    is_type_allowed : ndarray of bool, shape (n_cells, n_types)
    rng : numpy.random.Generator
    swaps_per_cell : float
        Approximate upper bound on the number of swaps.

    Returns
    -------
    float
        Root-mean-square residual of the pair counts afterwards, in standard errors for independent cells.
    """
    types, n_types = state.types, layout.n_types
    features = FeatureMatrix(state, layout)
    groups = _partition_cells(state, rng)
    caches_rows = len(types) * layout.column_count <= MAX_CACHED_VALUES

    def sum_group_features(cells: Ints) -> tuple[Floats, Floats | None]:
        rows = features.compute_rows(cells)
        return sum_rows_by_group(rows, types[cells], n_types), rows if caches_rows else None

    group_tables, cached_rows = zip(*state.work.map(sum_group_features, groups), strict=True)
    current_table = np.sum(group_tables, axis=0)  # (n_types, column_count)
    objective = get_objective(current_table)
    residual = current_table - objective.target

    cell_rows = np.empty(len(types), np.int32)
    cell_rows[np.concatenate(groups)] = np.arange(len(types))
    type_counts = np.bincount(types, minlength=n_types)
    # Cells of a rare type are proposed more often, so that each type gets a similar number of proposals.
    type_proposal_weights = np.clip(len(types) / n_types / (type_counts + 1), 1, MAX_PROPOSAL_WEIGHT).astype(
        int
    )
    group_rngs = rng.spawn(len(groups))

    def optimise_group(group_index: int) -> Floats:
        cells, rows = groups[group_index], cached_rows[group_index]
        rows = features.compute_rows(cells) if rows is None else rows
        group_types, row_indices = types[cells], np.arange(len(cells))

        # Removing one cell from a component of size s reduces its squared size by 2 s - 1.
        component_size_entries = row_indices, layout.component_sizes.start + group_types
        rows[component_size_entries] = 2 * rows[component_size_entries] - 1

        is_allowed = is_type_allowed[cells, group_types]
        proposal_weights = np.where(is_allowed, type_proposal_weights[group_types], MAX_PROPOSAL_WEIGHT)
        group = SwapGroup(
            cells=cells,
            features=rows,
            is_type_allowed=is_type_allowed[cells],
            proposal_rows=row_indices.repeat(proposal_weights),
            types=types,
            cell_rows=cell_rows,
            first_row=int(cell_rows[cells[0]]),
        )
        fractions = _compute_group_fractions(layout, np.bincount(group_types, minlength=n_types), type_counts)
        table = ResidualTable.from_layout(layout, residual * fractions, objective.weights / fractions)
        tiles = features.tiles.copy_mutable_arrays()
        run_swaps(
            group,
            features.graph,
            tiles,
            table,
            SwapBuffers.from_tiles(tiles),
            PROPOSALS_PER_CELL * len(cells),
            swaps_per_cell / PROPOSALS_PER_CELL,
            group_rngs[group_index],
        )
        return table.residual

    return objective.compute_error(np.sum(state.work.map(optimise_group, range(len(groups))), axis=0))


def _compute_group_fractions(layout: FeatureLayout, group_counts: Ints, type_counts: Ints) -> Floats:
    """Return the fraction of each residual that a group corrects; shape (n_types, column_count).

    For a statistic of two types, it is the group's fraction of the cells of the rarer type.
    """
    type_fractions = np.maximum(group_counts / np.maximum(type_counts, 1), 1e-3)
    columns = np.arange(layout.column_count)
    column_types = columns % layout.n_types
    is_two_type_statistic = columns < layout.component_sizes.start
    is_column_type_rarer = (type_counts[column_types] < type_counts[:, None]) & is_two_type_statistic
    return np.where(is_column_type_rarer, type_fractions[column_types], type_fractions[:, None])


def _partition_cells(state: ReconstructionState, rng: np.random.Generator) -> list[Ints]:
    """Return the cell indices of groups of about `CELLS_PER_GROUP` cells, each a union of random blocks."""
    cell_count = len(state.types)
    group_count = -(-cell_count // CELLS_PER_GROUP)
    cell_groups = np.zeros(cell_count, np.int64)
    if group_count > 1:
        dimensions = state.grid.dimensions
        block_size = CELLS_PER_BLOCK ** (1 / dimensions) * state.spacing
        cell_blocks = assign_point_blocks(state.positions + block_size * rng.random(dimensions), block_size)
        block_order = rng.permutation(cell_blocks.max() + 1)
        cumulative_counts = np.cumsum(np.bincount(cell_blocks)[block_order])
        block_groups = np.empty(len(block_order), np.int64)
        block_groups[block_order] = cumulative_counts * group_count // (cell_count + 1)
        cell_groups = block_groups[cell_blocks]
    sorted_cells = np.argsort(cell_groups.astype(np.int16), kind="stable")  # NumPy radix-sorts int16
    return [cells for cells in np.split(sorted_cells, np.cumsum(np.bincount(cell_groups))) if len(cells)]
