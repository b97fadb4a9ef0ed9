"""The optimisation schedule: position iterations, of which the last few are followed by label swaps."""

import numpy as np

from tissue_core.array_types import Ints
from tissue_core.geometry.quantile_matching import match_ranks

from .cut_vertices import find_cut_vertices
from .label_optimiser import run_swap_round
from .state import ReconstructionState
from .targets import BootstrapTarget, TargetSampler

ITERATION_COUNT = 6  # twice as many gain little in most tissues
HEXATIC_ITERATION_COUNT = 32  # added at a hexatic weight of 1, because hexagonal order anneals slowly
INITIAL_STEP_SIZE = 1.0  # doubled at a hexatic weight of 1
FINAL_STEP_SIZE = 0.1  # decays linearly, because a constant step size oscillates around the optimum
FINAL_SWAP_ROUND_COUNTS = (1, 1, 3)  # after each of the last iterations; each round recomputes the features


def reconstruct_pattern(
    state: ReconstructionState,
    sampler: TargetSampler,
    target: BootstrapTarget,
    origins: Ints,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Optimise the positions and types of a pattern in place.

    Type counts are preserved, and each type ends with the exemplar's distribution of radii.

    Parameters
    ----------
    state : ReconstructionState
    sampler : TargetSampler
        The measurements of the exemplar.
    target : BootstrapTarget
        This replicate's targets, from `sampler`.
    origins : ndarray of int, shape (n_cells,)
        The exemplar cell that each cell was copied from.
    rng : numpy.random.Generator

    Returns
    -------
    dict of str to float
        The final `shape_error` and `mixing_error`, as defined by `tissue_core.generate.Record`.
    """
    position_optimiser, objective = sampler.position_optimiser, target.label_objective
    is_type_allowed = sampler.is_type_allowed[origins]  # (n_cells, n_types)
    hexatic_weight = position_optimiser.hexatic_weight
    iteration_count = ITERATION_COUNT + int(HEXATIC_ITERATION_COUNT * hexatic_weight)
    last_iteration = iteration_count - 1
    step_size_range = (INITIAL_STEP_SIZE * (1 + hexatic_weight), FINAL_STEP_SIZE)
    swap_round_counts = (0,) * (iteration_count - len(FINAL_SWAP_ROUND_COUNTS)) + FINAL_SWAP_ROUND_COUNTS

    _match_radius_quantiles(state, sampler)
    for iteration, swap_round_count in enumerate(swap_round_counts):
        state.work.report("refining", 0.5 + iteration / iteration_count / 2)
        step_size = float(np.interp(iteration, (0, last_iteration), step_size_range))
        position_optimiser.run_iteration(state, target.histograms, step_size)
        if iteration == last_iteration:  # relaxation changes the contacts, so it precedes the last swaps
            sampler.hard_core.relax(
                state.positions, state.types, state.radius, state.grid, state.spacing, state.work
            )
            state.update_neighbours()
        for _ in range(swap_round_count):
            # A cell that holds a lining together may be given only a similar type.
            keeps_linings = ~find_cut_vertices(state)[:, None] | state.is_similar_type[state.types]
            mixing_error = run_swap_round(
                state, objective.layout, lambda _: objective, is_type_allowed & keeps_linings, rng
            )
            _match_radius_quantiles(state, sampler)
    shape_error = position_optimiser.compute_error(
        state, position_optimiser.classify_cells(state), target.histograms
    )
    return {"shape_error": shape_error, "mixing_error": mixing_error}


def _match_radius_quantiles(state: ReconstructionState, sampler: TargetSampler) -> None:
    """Replace `state.radius`, shape (n_cells,), by quantile matching to the exemplar within each type."""
    donors = match_ranks(state.types, state.radius, sampler.exemplar_types, sampler.exemplar_radius)
    state.radius = sampler.exemplar_radius[donors]
