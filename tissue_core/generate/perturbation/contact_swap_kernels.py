"""Kernels that evaluate and apply label swaps for `contact_optimiser`.

A contact count is the number of cells of the from type that are adjacent to a cell of a given type. The
energy is the sum of the cells' relabelling costs, plus a weighted penalty on the residuals of the counts.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel

BASE_RELABELLING_COST = 2.0  # in units of log likelihood, so that few cells change even where types are mixed
MIN_ENERGY_DECREASE = 1e-6  # so that rounding errors do not decide on a neutral swap


class ContactState(NamedTuple):
    """A labelled contact graph and the residuals of its contact counts. Swaps modify it in place."""

    row_offsets: Ints  # shape (n_cells + 1,); the contact graph in CSR form
    adjacent_cells: Ints
    types: Ints  # shape (n_cells,)
    from_type: int
    to_type: int
    residuals: Ints  # shape (n_types,); contact count minus target
    tolerances: Floats  # shape (n_types,); the bound on each bystander's absolute residual


class RelabellingCosts(NamedTuple):
    """What determines the cost of giving a cell another type than its initial one."""

    initial_types: Ints  # shape (n_cells,)
    neighbours: Ints  # shape (n_cells, k); indices of the nearest neighbours
    log_probabilities: Floats  # entry (a, b): that a neighbour of a cell of type a has type b
    min_same_type_counts: Ints  # shape (n_types,); among the `neighbours` of a cell that takes the type
    clearances: Floats  # shape (n_cells,); distance to the nearest neighbour in µm
    min_clearances: Floats  # shape (n_types,); of a cell that takes the type


class PenaltyWeights(NamedTuple):
    """The weights of the residuals, in units of relabelling cost."""

    named: float  # of the absolute residual of the to type
    bystander: float  # of each other type's squared residual over its tolerance


@compile_inline
def _is_type_allowed(state: ContactState, costs: RelabellingCosts, cell: int, cell_type: int) -> bool:
    """Return whether `cell` has the clearance and the same-type neighbours that `cell_type` requires."""
    if costs.clearances[cell] < costs.min_clearances[cell_type]:
        return False
    same_type_count = 0
    for rank in range(costs.neighbours.shape[1]):
        same_type_count += state.types[costs.neighbours[cell, rank]] == cell_type
    return bool(same_type_count >= costs.min_same_type_counts[cell_type])


@compile_inline
def _compute_cost(costs: RelabellingCosts, cell: int, cell_type: int) -> float:
    """Return the cost of `cell` having `cell_type`, given the initial types of its neighbours."""
    initial_type = costs.initial_types[cell]
    if cell_type == initial_type:
        return 0.0
    log_likelihood_loss = 0.0
    for rank in range(costs.neighbours.shape[1]):
        neighbour_type = costs.initial_types[costs.neighbours[cell, rank]]
        log_likelihood_loss += costs.log_probabilities[initial_type, neighbour_type]
        log_likelihood_loss -= costs.log_probabilities[cell_type, neighbour_type]
    return BASE_RELABELLING_COST + max(log_likelihood_loss, 0.0)


@compile_inline
def _compute_cost_change(costs: RelabellingCosts, cell: int, old_type: int, new_type: int) -> float:
    """Return the change in the cost of `cell` from `old_type` to `new_type`."""
    return _compute_cost(costs, cell, new_type) - _compute_cost(costs, cell, old_type)


@compile_inline
def _find_partner(state: ContactState, cell: int, partner_type: int, excluded_cell: int) -> int:
    """Return the first cell of `partner_type` adjacent to `cell`, other than `excluded_cell`, or -1."""
    for edge in range(state.row_offsets[cell], state.row_offsets[cell + 1]):
        partner = state.adjacent_cells[edge]
        if state.types[partner] == partner_type and partner != excluded_cell:
            return int(partner)
    return -1


@compile_inline
def _add_contribution(state: ContactState, cell: int, cell_type: int, sign: int, counts: Ints) -> None:
    """Add to `counts`, shape (n_types,), `sign` times the contacts that depend on `cell` as `cell_type`."""
    for edge in range(state.row_offsets[cell], state.row_offsets[cell + 1]):
        partner = state.adjacent_cells[edge]
        partner_type = state.types[partner]
        if partner_type == state.from_type and _find_partner(state, partner, cell_type, cell) < 0:
            counts[cell_type] += sign
        if cell_type == state.from_type and _find_partner(state, cell, partner_type, -1) == partner:
            counts[partner_type] += sign


@compile_inline
def _relabel_cell(state: ContactState, cell: int, new_type: int) -> None:
    """Give `cell` the type `new_type`, and update `state.residuals`."""
    _add_contribution(state, cell, state.types[cell], -1, state.residuals)
    _add_contribution(state, cell, new_type, 1, state.residuals)
    state.types[cell] = new_type


@compile_inline
def _compute_penalty(state: ContactState, weights: PenaltyWeights) -> float:
    """Return the penalty: linear in the named residual, and quadratic in a bystander's up to its bound."""
    penalty = 0.0
    for cell_type in range(len(state.residuals)):
        residual = abs(state.residuals[cell_type])
        if cell_type == state.to_type:
            penalty += weights.named * residual
        elif residual > state.tolerances[cell_type]:
            return np.inf
        else:
            penalty += weights.bystander * residual**2 / state.tolerances[cell_type]
    return penalty


@compile_kernel
def estimate_energy_changes(
    state: ContactState, costs: RelabellingCosts, cells: Ints, new_types: Ints, weights: PenaltyWeights
) -> Floats:
    """Estimate the energy change of relabelling each cell alone, with the penalty linearised.

    Parameters
    ----------
    state : ContactState
    costs : RelabellingCosts
    cells, new_types : ndarray of int, shape (n_proposals,)
    weights : PenaltyWeights

    Returns
    -------
    ndarray, shape (n_proposals,)
        Infinite where the cell may not take the type.
    """
    n_types = len(state.residuals)
    gradient = np.empty(n_types)
    for cell_type in range(n_types):
        gradient[cell_type] = 2 * weights.bystander * state.residuals[cell_type] / state.tolerances[cell_type]
    gradient[state.to_type] = weights.named * np.sign(state.residuals[state.to_type])

    energy_changes = np.full(len(cells), np.inf)
    count_changes = np.zeros(n_types, np.int64)
    for proposal in range(len(cells)):
        cell, new_type = cells[proposal], new_types[proposal]
        if not _is_type_allowed(state, costs, cell, new_type):
            continue
        _add_contribution(state, cell, state.types[cell], -1, count_changes)
        _add_contribution(state, cell, new_type, 1, count_changes)
        penalty_change = 0.0
        for cell_type in range(n_types):
            penalty_change += gradient[cell_type] * count_changes[cell_type]
            count_changes[cell_type] = 0
        cost_change = _compute_cost_change(costs, cell, state.types[cell], new_type)
        energy_changes[proposal] = cost_change + penalty_change
    return energy_changes


@compile_kernel
def apply_cycles(state: ContactState, costs: RelabellingCosts, cycles: Ints, weights: PenaltyWeights) -> None:
    """Apply in order each cyclic permutation of labels that is allowed and lowers the exact energy.

    Parameters
    ----------
    state : ContactState
        Modified in place.
    costs : RelabellingCosts
    cycles : ndarray of int, shape (n_proposals, cycle_length)
        Distinct cells in each row. Each takes the type of its predecessor, and the first that of the last.
    weights : PenaltyWeights
    """
    n_proposals, cycle_length = cycles.shape
    old_types = np.empty(cycle_length, np.int32)
    penalty = _compute_penalty(state, weights)
    for proposal in range(n_proposals):
        for index in range(cycle_length):
            old_types[index] = state.types[cycles[proposal, index]]
        cost_change = 0.0
        for index in range(cycle_length):
            cell, new_type = cycles[proposal, index], old_types[index - 1]
            cost_change += _compute_cost_change(costs, cell, old_types[index], new_type)
            _relabel_cell(state, cell, new_type)

        new_penalty = _compute_penalty(state, weights)
        is_accepted = cost_change + new_penalty < penalty - MIN_ENERGY_DECREASE
        for index in range(cycle_length):
            is_accepted &= _is_type_allowed(state, costs, cycles[proposal, index], old_types[index - 1])
        if is_accepted:
            penalty = new_penalty
        else:
            for index in range(cycle_length):
                _relabel_cell(state, cycles[proposal, index], old_types[index])
