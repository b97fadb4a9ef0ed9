"""Cell types: sampled from the layout with exact counts, then annealed to the source's pair counts."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.blocks import assign_square_blocks
from tissue_core.geometry.contacts import build_contact_graph
from tissue_core.statistics.summary.summary_functions import GRAPH_RADIUS_UM
from tissue_core.work import Work

from .layouts import Layout

COMPOSITION_BIN_UM = 40.0  # smaller bins improve the neighbour composition, but degrade L at 30-40 µm
SWEEP_COUNT = 40  # temperature steps, each with one proposal per cell
INITIAL_TEMPERATURE = 2.0  # in units of mean degree²: about the energy change of one swap
FINAL_TEMPERATURE = 0.02  # almost no uphill swap is accepted
BATCH_SIZE = 200_000  # proposals between checks for cancellation


class _AnnealingState(NamedTuple):
    """The labels and the terms of their energy. Residuals are counts minus targets, updated at each swap."""

    types: Ints  # (n_cells,)
    edge_starts: Ints  # (n_cells + 1,): row pointers of the contact graph in CSR form
    neighbours: Ints  # (n_edges,): its column indices
    pair_residuals: Floats  # (n_types, n_types): of ordered pairs, so symmetric
    pair_weights: Floats  # (n_types, n_types)
    bin_indices: Ints  # (n_cells,)
    bin_residuals: Floats  # (n_bins, n_types)
    bin_weight: float


def draw_types(layout: Layout, donors: Ints, counts: Ints, rng: np.random.Generator) -> Ints:
    """Draw a type for each cell from its local composition, with exact totals.

    From the rarest type on, each takes a Pareto sample of the unassigned cells, by its odds against the
    remaining types.

    Parameters
    ----------
    layout : Layout
        The intensities.
    donors : ndarray of int, shape (n_cells,)
        Each cell's row of ``layout.intensities``.
    counts : ndarray of int, shape (n_types,)
        Number of cells of each type, with a sum of `n_cells`.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int32, shape (n_cells,)

    References
    ----------
    Rosén (1997), On sampling with probability proportional to size, J. Stat. Plan. Inference 62, 159-191.
    """
    types, unassigned = np.empty(len(donors), np.int32), np.arange(len(donors))
    remaining_intensity = layout.intensities.sum(axis=1, dtype=float)[donors]
    for cell_type in np.argsort(counts, kind="stable"):
        type_intensity = layout.intensities[donors[unassigned], cell_type]
        remaining_intensity[unassigned] -= type_intensity
        log_odds = np.log((type_intensity + 1e-30) / np.maximum(remaining_intensity[unassigned], 1e-30))
        priority = log_odds + rng.logistic(size=len(unassigned))
        count = counts[cell_type]
        order = unassigned[np.argpartition(-priority, min(count, len(unassigned) - 1))]
        types[order[:count]] = cell_type
        unassigned = order[count:]
    return types


def anneal_labels(
    positions: Floats,
    types: Ints,
    layout: Layout,
    pair_target: Floats,
    composition_weight: float,
    rng: np.random.Generator,
    work: Work,
) -> float:
    """Swap types between cells by simulated annealing, to match pair counts and local composition.

    The energy is the weighted sum of squared residuals of the pair counts and of the type counts per bin.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, d)
        Positions in µm in the grid's frame.
    types : ndarray of int32, shape (n_cells,)
        Initial types. Modified in place.
    layout : Layout
        Gives the expected composition of each 40 µm bin.
    pair_target : ndarray, shape (n_types, n_types)
        Target number of ordered pairs within 20 µm.
    composition_weight : float
        Weight of the bins' residuals, in units of mean degree².
    rng : numpy.random.Generator
    work : Work
        Cancellation.

    Returns
    -------
    float
        The composition error: the fraction of cells whose type differs from the expectation for their bin.
    """
    n_cells, n_types = len(positions), len(pair_target)
    bin_indices, expected_counts = _compute_expected_composition(layout, positions)
    bin_counts = np.bincount(bin_indices * n_types + types, minlength=expected_counts.size)

    graph = build_contact_graph(positions, GRAPH_RADIUS_UM)
    pair_codes = np.repeat(types, np.diff(graph.indptr)) * n_types + types[graph.indices]
    pair_counts = np.bincount(pair_codes, minlength=n_types**2).reshape(n_types, n_types)
    squared_degree = max(len(pair_codes) / n_cells, 1.0) ** 2
    state = _AnnealingState(
        types=types,
        edge_starts=graph.indptr.astype(np.int64),
        neighbours=graph.indices.astype(np.int32),
        pair_residuals=pair_counts - pair_target,
        # Pair fractions are validated by relative error, so rare pairs get more weight.
        pair_weights=(pair_target.mean() + 1) / (pair_target + 0.05 * pair_target.mean() + 1),
        bin_indices=bin_indices,
        bin_residuals=bin_counts.reshape(expected_counts.shape) - expected_counts,
        bin_weight=composition_weight * squared_degree,
    )
    for temperature in squared_degree * np.geomspace(INITIAL_TEMPERATURE, FINAL_TEMPERATURE, SWEEP_COUNT):
        for start in range(0, n_cells, BATCH_SIZE):
            work.check()
            _run_metropolis_steps(state, min(BATCH_SIZE, n_cells - start), temperature, rng)
    return float(np.abs(state.bin_residuals).sum() / (2 * n_cells))


def _compute_expected_composition(layout: Layout, positions: Floats) -> tuple[Ints, Floats]:
    """Return each cell's bin, and the expected count of each type in each bin, (n_bins, n_types)."""
    grid = layout.grid
    pixels = grid.locate(positions)
    blocks = assign_square_blocks(grid.mask.shape, max(round(COMPOSITION_BIN_UM / grid.pixel_size), 1))
    bin_indices = np.unique(blocks[pixels], return_inverse=True)[1]
    intensities = layout.intensities[layout.donor_map[pixels]]  # (n_cells, n_types)
    fractions_by_type = intensities.T / intensities.sum(axis=1)
    return bin_indices, np.column_stack([np.bincount(bin_indices, weights) for weights in fractions_by_type])


@compile_inline
def _update_residual(residuals: Floats, weight: float, row: int, column: int, increment: float) -> float:
    """Add `increment` to one residual, and return the change in its weighted square."""
    residuals[row, column] += increment
    return float(weight * increment * (2 * residuals[row, column] - increment))


@compile_inline
def _relabel_cell(state: _AnnealingState, cell: int, new_type: int) -> float:
    """Set the type of `cell`, update the residuals, and return the change in energy."""
    old_type, residuals, weights = state.types[cell], state.pair_residuals, state.pair_weights
    change = _update_residual(state.bin_residuals, state.bin_weight, state.bin_indices[cell], old_type, -1)
    change += _update_residual(state.bin_residuals, state.bin_weight, state.bin_indices[cell], new_type, 1)
    for edge in range(state.edge_starts[cell], state.edge_starts[cell + 1]):
        other_type = state.types[state.neighbours[edge]]
        for cell_type, increment in ((old_type, -1), (new_type, 1)):
            change += _update_residual(
                residuals, weights[cell_type, other_type], cell_type, other_type, increment
            )
            change += _update_residual(
                residuals, weights[cell_type, other_type], other_type, cell_type, increment
            )
    state.types[cell] = new_type
    return change


@compile_kernel
def _run_metropolis_steps(
    state: _AnnealingState, proposal_count: int, temperature: float, rng: np.random.Generator
) -> None:
    """Propose type swaps between random pairs of cells, and accept them by the Metropolis criterion."""
    n_cells = len(state.types)
    for _ in range(proposal_count):
        i, j = int(rng.random() * n_cells), int(rng.random() * n_cells)
        type_i, type_j = state.types[i], state.types[j]
        if type_i == type_j:
            continue
        energy_change = 0.0
        # Steps 0 and 1 apply the swap, and steps 2 and 3 revert it. One loop inlines _relabel_cell once.
        for step in range(4):
            if step == 2 and energy_change < -temperature * np.log(1 - rng.random()):
                break
            energy_change += _relabel_cell(state, j if step % 2 else i, type_j if step in (0, 3) else type_i)
