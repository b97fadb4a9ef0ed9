"""Label swaps that change one contact count of a type, and conserve its contact counts with all other types.

This is a penalty method: the weight of the residuals rises in each iteration, so the most plausible swaps
come first. The counts of the other types, or bystanders, are held within a tolerance throughout.
"""

import numpy as np
from scipy.sparse import csr_array

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.contacts import build_contact_graph
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.hard_core import OVERLAP_NEIGHBOUR_COUNT
from tissue_core.geometry.neighbours import query_knn
from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.work import Work

from .contact_swap_kernels import (
    ContactState,
    PenaltyWeights,
    RelabellingCosts,
    apply_cycles,
    estimate_energy_changes,
)

CONTACT_RULE = ContactRule()
MIN_BYSTANDER_TOLERANCE = 2  # cells, so that contacts with rare types do not block every swap
# For the from type's contact with itself, because a cell that enters a nest separates the cells around it.
SAME_TYPE_TOLERANCE_FACTOR = 1.5
MIN_CLEARANCE_FRACTION = 0.7  # of a type's smallest clearance, which overestimates what a rare type needs
# One for each iteration. The first admits only the best swaps, and the last outweighs any relabelling cost.
NAMED_WEIGHTS = np.geomspace(1, 300, 80)
# The bystanders' weight starts higher and stops rising, so their tolerance is used only as a last resort.
BYSTANDER_WEIGHTS = np.minimum(2 * NAMED_WEIGHTS, 30)
MIN_PROPOSAL_COUNT = 4_000  # per iteration, so that a small pattern's few good swaps are found
CELLS_PER_PROPOSAL = 3  # in a large pattern, so that each cell is drawn about once per iteration
PRIOR_NEIGHBOUR_COUNT = 3  # pseudo-count of random neighbours per type, so that no probability is zero


class ContactOptimiser:
    """Swaps labels until a given number of `from_type` cells are in contact with a `to_type` cell.

    Parameters
    ----------
    exemplar : Exemplar
        Gives the neighbourhoods that are plausible for each type.
    from_type, to_type : int
        Indices of the two types.
    """

    def __init__(self, exemplar: Exemplar, from_type: int, to_type: int) -> None:
        cells = exemplar.cells
        self._from_type, self._to_type = from_type, to_type
        self._spacing, self._n_types = exemplar.spacing, len(cells.names)
        counts = exemplar.neighbour_type_counts + PRIOR_NEIGHBOUR_COUNT * cells.counts / len(cells) + 1e-6
        self._log_probabilities = np.log(counts / counts.sum(axis=1, keepdims=True))

    def count_contacts(self, positions: Floats, types: Ints) -> int:
        """Return the number of `from_type` cells that are in contact with a `to_type` cell.

        Parameters
        ----------
        positions : ndarray, shape (n_cells, d)
            Positions in µm.
        types : ndarray of int, shape (n_cells,)
        """
        return int(
            self._count_contacts_by_type(build_contact_graph(positions, CONTACT_RULE.radius), types)[
                self._to_type
            ]
        )

    def swap_labels(
        self,
        positions: Floats,
        types: Ints,
        target_count: int,
        bystander_tolerance: float,
        rng: np.random.Generator,
        work: Work,
        is_fixed: Bools | None = None,
    ) -> tuple[Ints, int]:
        """Permute `types` to bring the contact count as close as possible to `target_count`.

        Parameters
        ----------
        positions : ndarray, shape (n_cells, d)
            Positions in µm.
        types : ndarray of int, shape (n_cells,)
            Not modified.
        target_count : int
        bystander_tolerance : float
            The bound on the relative change of the contact count with each type outside the pair. A change
            of `MIN_BYSTANDER_TOLERANCE` cells is always allowed.
        rng : numpy.random.Generator
        work : Work
        is_fixed : ndarray of bool, shape (n_cells,), optional
            The cells that must keep their types.

        Returns
        -------
        types : ndarray of int, shape (n_cells,)
        count : int
            The contact count that was attained.
        """
        state = self._make_state(positions, types, target_count, bystander_tolerance)
        costs = self._make_costs(positions, state.types.copy(), work)
        is_bystander = np.arange(self._n_types) != self._to_type
        convergence_thresholds = is_bystander * state.tolerances / 3
        for weights in map(PenaltyWeights, NAMED_WEIGHTS.tolist(), BYSTANDER_WEIGHTS.tolist(), strict=True):
            work.check()
            if (np.abs(state.residuals) <= convergence_thresholds).all():
                break
            for type_cycles in _sample_type_cycles(state, rng):
                cycles = _propose_cycles(state, costs, type_cycles, weights, rng)
                if is_fixed is not None:
                    cycles = cycles[~is_fixed[cycles].any(axis=1)]
                apply_cycles(state, costs, cycles, weights)
        return state.types, target_count + int(state.residuals[self._to_type])

    def _count_contacts_by_type(self, graph: csr_array, types: Ints) -> Ints:
        """Return the number of `from_type` cells that are adjacent to each type; shape (n_types,)."""
        cells, partners = graph[types == self._from_type].nonzero()
        cell_and_type_codes = np.unique(cells.astype(np.int64) * self._n_types + types[partners])
        return np.bincount(cell_and_type_codes % self._n_types, minlength=self._n_types)

    def _make_costs(self, positions: Floats, types: Ints, work: Work) -> RelabellingCosts:
        """Return the relabelling costs of a pattern whose initial types are `types`."""
        neighbours, distances = query_knn(positions, OVERLAP_NEIGHBOUR_COUNT, self._spacing, work)
        same_type_counts = (types[neighbours] == types[:, None]).sum(axis=1)
        type_counts = np.bincount(types, minlength=self._n_types).clip(min=1)
        mean_same_type_counts = np.bincount(types, same_type_counts, self._n_types) / type_counts

        # A cell needs half of its type's mean number of same-type neighbours, as on the border of a nest.
        # The less cohesive type of the pair must infiltrate, so it is exempt, as is any less cohesive type.
        min_same_type_counts = (mean_same_type_counts / 2).astype(np.int64)
        infiltrating_type_mean = mean_same_type_counts[[self._from_type, self._to_type]].min()
        min_same_type_counts[mean_same_type_counts <= infiltrating_type_mean] = 0

        # A large cell, such as an adipocyte, must not take a position among closely packed small cells.
        clearances = distances[:, 0].astype(float)
        min_clearances = np.full(self._n_types, np.inf)
        np.minimum.at(min_clearances, types, MIN_CLEARANCE_FRACTION * clearances)
        return RelabellingCosts(
            types, neighbours, self._log_probabilities, min_same_type_counts, clearances, min_clearances
        )

    def _make_state(
        self, positions: Floats, types: Ints, target_count: int, bystander_tolerance: float
    ) -> ContactState:
        """Return the initial state, in which each bystander's target is its present contact count."""
        graph = build_contact_graph(positions, CONTACT_RULE.radius)
        counts = self._count_contacts_by_type(graph, types)
        residuals = np.zeros(self._n_types, np.int64)
        residuals[self._to_type] = counts[self._to_type] - target_count
        tolerances = bystander_tolerance * counts
        tolerances[self._from_type] *= SAME_TYPE_TOLERANCE_FACTOR
        return ContactState(
            row_offsets=graph.indptr.astype(np.int64),
            adjacent_cells=graph.indices.astype(np.int64),
            types=types.astype(np.int32),
            from_type=self._from_type,
            to_type=self._to_type,
            residuals=residuals,
            tolerances=np.maximum(tolerances, MIN_BYSTANDER_TOLERANCE),
        )


def _sample_type_cycles(state: ContactState, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return random cycles of distinct types: pairs, shape (n_pairs, 2), and triples, shape (n_triples, 3).

    A triple is the from type, the to type and a bystander. It lets a cell enter a nest when no swap can: the
    displaced cell goes to the nest's border, and the bystander there takes the vacated position.
    """
    named_types = [state.from_type, state.to_type]
    proposal_count = max(MIN_PROPOSAL_COUNT, len(state.types) // CELLS_PER_PROPOSAL)
    # The square root gives rare types more proposals. The named pair gets as many again as all types.
    weights = np.sqrt(np.bincount(state.types, minlength=len(state.residuals)))
    weights[named_types] += (weights[named_types] > 0) * weights.sum() / 2
    first, second, third = rng.choice(len(weights), (3, proposal_count), p=weights / weights.sum())

    pairs = np.sort(np.c_[first, second][first != second], axis=1)
    bystanders = third[~np.isin(third, named_types) & (state.from_type != state.to_type)]
    named_pairs = rng.permuted(np.tile(named_types, (len(bystanders), 1)), axis=1)
    triples = np.c_[named_pairs, bystanders]
    return pairs, triples[(weights[triples] > 0).all(axis=1)]  # a replicate may lack a named type


def _propose_cycles(
    state: ContactState,
    costs: RelabellingCosts,
    type_cycles: Ints,
    weights: PenaltyWeights,
    rng: np.random.Generator,
) -> Ints:
    """Draw cells for `type_cycles`, and return the cycles that should lower the energy, best first."""
    n_types, (n_proposals, cycle_length) = len(state.residuals), type_cycles.shape
    type_counts = np.bincount(state.types, minlength=n_types)
    type_offsets = np.cumsum(type_counts) - type_counts
    cells_by_type = np.argsort(state.types, kind="stable")

    # Few random cycles are good in all their cells. Among the cycles with the same types, the cells are
    # therefore matched by rank: the best relabelling from a to b goes with the best from b to a.
    type_cycle_codes = type_cycles @ n_types ** np.arange(cycle_length)
    cycles, energy_changes = np.empty((n_proposals, cycle_length), np.int64), np.zeros(n_proposals)
    for index in range(cycle_length):
        old_types, new_types = type_cycles[:, index], type_cycles[:, index - 1].astype(np.int32)
        cells = cells_by_type[type_offsets[old_types] + rng.integers(type_counts[old_types])]
        cell_energy_changes = estimate_energy_changes(state, costs, cells, new_types, weights)
        order = np.lexsort((cell_energy_changes, type_cycle_codes))
        cycles[:, index] = cells[order]
        energy_changes += cell_energy_changes[order]
    improving = np.flatnonzero(energy_changes < 0)
    return cycles[improving[np.argsort(energy_changes[improving], kind="stable")]]
