"""The null models of the colocalisation test, behind one interface. Cells keep their positions in all."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Literal, override

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.random_streams import Stream, make_rng
from tissue_core.statistics.summary.contact import TOUCHING_FACTOR, ContactRule
from tissue_core.work import Work

from .random_labelling import RandomLabellingCounter
from .random_shifts import RandomShifts, bin_degrees, estimate_contact_probability
from .stratified_permutation import LocalCovariates, simulate_stratified_counts

NullModelName = Literal["shift", "region", "local"]

_MIN_CONTACT_DISTANCE_UM = 1.0  # keeps the length scale positive if cells coincide or have no size


class NullModel(ABC):
    """The observed tissue, and a sampler of its contact counts under one null hypothesis.

    Parameters
    ----------
    cells : Cells
    rule : ContactRule
    n_null : int
        Number of samples from each null distribution.
    seed : int
    work : Work

    Attributes
    ----------
    cells : Cells
        The cells in spatial order. All arrays over cells use this order.
    contacts : Contacts
    has_contact : ndarray of uint8, shape (n_types, n_cells)
        1 where the cell is in contact with a cell of the type.
    degrees : ndarray, shape (n_cells,)
        Each cell's number of contacts.
    """

    def __init__(self, cells: Cells, rule: ContactRule, n_null: int, seed: int, work: Work) -> None:
        self.n_null, self.rng, self.work = n_null, make_rng(seed, Stream.NULL_SIMULATION), work
        self.rule = rule
        self.counter = RandomLabellingCounter(cells)
        self.cells = self.counter.cells
        self.contacts = self.counter.list_contacts(rule, work)
        self.has_contact = np.zeros((len(cells.names), len(cells)), np.uint8)
        self.has_contact[self.cells.types[self.contacts.neighbours], self.contacts.cells] = 1
        self.degrees = np.bincount(self.contacts.cells, minlength=len(cells))

    @cached_property
    def length_scale(self) -> float:
        """The cell spacing or the typical contact distance, whichever is longer, in µm."""
        contact_distance = self.rule.radius
        if self.rule.touching and self.cells.radius is not None:
            contact_distance = 2 * TOUCHING_FACTOR * float(np.median(self.cells.radius))
        return max(estimate_spacing(self.cells.positions), contact_distance, _MIN_CONTACT_DISTANCE_UM)

    def count_contacts(self) -> Floats:
        """Count the observed cells in contact; shape (n_types, n_types), by source type and target type."""
        type_count = len(self.has_contact)
        return np.column_stack([np.bincount(self.cells.types, row, type_count) for row in self.has_contact])

    @abstractmethod
    def simulate_contacts(self, source_types: list[int], target_types: list[int]) -> Floats | Ints:
        """Simulate the number of source cells in contact with a target cell.

        Parameters
        ----------
        source_types, target_types : list of int, length n_pairs
            The type codes of each pair.

        Returns
        -------
        ndarray, shape (n_distributions, n_null, n_pairs)
        """

    @abstractmethod
    def simulate_curves(
        self, source_type: int, target_type: int, radii: Floats, ring_indices: Ints
    ) -> Floats | Ints:
        """Simulate the number of source cells with a target cell within each radius.

        Parameters
        ----------
        source_type, target_type : int
            Type codes.
        radii : ndarray, shape (n_radii,)
            The outer radii of rings of equal width, in µm.
        ring_indices : ndarray, shape (n_cells,)
            The observed ring of each cell's nearest target cell, or n_radii if there is none.

        Returns
        -------
        ndarray, shape (n_distributions, n_null, n_radii)
        """


class _ShiftNullModel(NullModel):
    """Random shifts, with two null distributions: target first and source first. See `random_shifts`."""

    @cached_property
    def _shifts(self) -> RandomShifts:
        return RandomShifts(self.cells.positions, self.cells.types, self.n_null, self.rng, self.work)

    @override
    def simulate_contacts(self, source_types: list[int], target_types: list[int]) -> Floats:
        targets, target_indices = np.unique(target_types, return_inverse=True)
        outcomes = self.has_contact[targets].view(bool)  # (n_targets, n_cells)
        deviations = self._shifts.simulate_deviations(
            outcomes,
            np.broadcast_to(self.degrees, outcomes.shape),
            targets,
            lambda fraction: self.work.report("Sampling the null model", 0.1 + 0.6 * fraction),
        )
        strata = bin_degrees(self.degrees)
        neighbour_types = self.cells.types[self.contacts.neighbours]

        def compute_source_means(source_type: int) -> Floats:
            """Return the expected counts of `source_type`; shape (n_targets, 2)."""
            is_non_source = neighbour_types != source_type
            non_source_degrees = np.bincount(self.contacts.cells[is_non_source], minlength=len(strata))
            non_source_strata = bin_degrees(non_source_degrees)
            return np.array(
                [
                    self._compute_means(source_type, target_type, outcome, strata, non_source_strata)
                    for target_type, outcome in zip(targets, outcomes, strict=True)
                ]
            )

        sources, source_indices = np.unique(source_types, return_inverse=True)
        means = np.array(self.work.map(compute_source_means, sources.tolist()))  # (n_sources, n_targets, 2)
        pair_means = means[source_indices, target_indices]  # (n_pairs, 2)
        return np.asarray(pair_means.T[:, None] + deviations[:, :, source_types, target_indices])

    @override
    def simulate_curves(
        self, source_type: int, target_type: int, radii: Floats, ring_indices: Ints
    ) -> Floats:
        outcomes = ring_indices <= np.arange(len(radii))[:, None]  # (n_radii, n_cells), as are the degrees
        degrees = self.counter.count_neighbours(radii, np.ones(len(self.cells), bool), self.work)
        non_source_degrees = self.counter.count_neighbours(radii, self.cells.types != source_type, self.work)
        deviations = self._shifts.simulate_deviations(
            outcomes,
            degrees,
            np.full(len(radii), target_type),
            lambda fraction: self.work.report("Drawing the envelope", 0.7 + 0.25 * fraction),
        )
        means = [
            self._compute_means(
                source_type,
                target_type,
                outcomes[ring],
                bin_degrees(degrees[ring]),
                bin_degrees(non_source_degrees[ring]),
            )
            for ring in range(len(radii))
        ]
        return np.asarray(np.transpose(means)[:, None] + deviations[:, :, source_type])

    def _compute_means(
        self, source_type: int, target_type: int, outcome: Bools, strata: Ints, non_source_strata: Ints
    ) -> Floats:
        """Return the expected number of source cells with `outcome`, for target first and for source first.

        `strata` groups cells by their number of neighbours, and `non_source_strata` by their number of
        neighbours that are not of `source_type`. The three arrays have shape (n_cells,).
        """
        self.work.check()
        is_source = self.cells.types == source_type
        target_first = estimate_contact_probability(outcome, strata, self.cells.types != target_type)
        source_first = estimate_contact_probability(outcome, non_source_strata, ~is_source)
        return np.array([target_first[is_source].sum(), source_first[is_source].sum()])


class _RegionNullModel(NullModel):
    """Random labelling of the whole region. See `random_labelling`."""

    @override
    def simulate_contacts(self, source_types: list[int], target_types: list[int]) -> Ints:
        tables = self.counter.simulate_contact_tables(self.contacts, self.n_null, self.rng, self.work)
        return tables[None, :, source_types, target_types]

    @override
    def simulate_curves(self, source_type: int, target_type: int, radii: Floats, ring_indices: Ints) -> Ints:
        ring_counts = self.counter.simulate_nearest_distances(
            source_type, target_type, radii, self.n_null, self.rng, self.work
        )
        return ring_counts.cumsum(axis=1)[None]


class _LocalNullModel(NullModel):
    """Permutation within strata of similar local density and composition. See `stratified_permutation`."""

    @override
    def simulate_contacts(self, source_types: list[int], target_types: list[int]) -> Floats:
        tested_types = {*source_types, *target_types}
        self._covariates = LocalCovariates(
            self.cells, self.degrees, tested_types, self.length_scale, self.work
        )

        def simulate_pair(task: tuple[int, int, np.random.Generator]) -> Floats:
            source_type, target_type, rng = task
            return self._simulate_counts(source_type, target_type, self.has_contact[target_type], 2, rng)[
                :, 1
            ]

        tasks = zip(source_types, target_types, self.rng.spawn(len(source_types)), strict=True)
        return np.array(self.work.map(simulate_pair, tasks)).T[None]

    @override
    def simulate_curves(
        self, source_type: int, target_type: int, radii: Floats, ring_indices: Ints
    ) -> Floats:
        ring_counts = self._simulate_counts(source_type, target_type, ring_indices, len(radii) + 1, self.rng)
        return ring_counts[None, :, : len(radii)].cumsum(axis=2)

    def _simulate_counts(
        self, source_type: int, target_type: int, outcomes: Ints, outcome_count: int, rng: np.random.Generator
    ) -> Floats:
        """Simulate the number of source cells with each outcome; shape (n_null, outcome_count)."""
        strata = self._covariates.assign_strata(source_type, target_type, outcomes)
        return simulate_stratified_counts(
            strata, outcomes, outcome_count, source_type == target_type, self.n_null, rng, self.work
        )


NULL_MODELS: dict[NullModelName, Callable[[Cells, ContactRule, int, int, Work], NullModel]] = {
    "shift": _ShiftNullModel,
    "region": _RegionNullModel,
    "local": _LocalNullModel,
}
