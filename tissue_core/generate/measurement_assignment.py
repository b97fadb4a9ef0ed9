"""Measurements for a replicate: each cell receives the whole row of a donor, a source cell of the same type.

All donors are used equally often, so the levels, correlations and zeros are those of the source. The
assignment has two steps:

1. `donor_matching` gives each cell the row at its origin where possible. This carries over the source's
   spatial patterns, including those that several types have in common.
2. `measurement_optimiser` swaps rows until each measurement has the source's correlations with its spatial
   lags, with the cell's covariates, and with the measurements of nearby cells of other types.

A flat source shows those correlations only within a section. For a volume, the lags, covariates and exposures
are therefore averaged over its serial sections in several directions. A covariance is linear in each of them,
so the volume's sections have the source's covariances on average.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning
from tissue_core.geometry.serial_sections import cut_serial_sections, sample_section_normals
from tissue_core.measurements import UNMEASURED_ROW, Measurements
from tissue_core.statistics.summary.effect_screening import find_neighbour_effects
from tissue_core.statistics.summary.neighbour_effects import NeighbourEffect
from tissue_core.statistics.summary.spatial_lag import (
    CONTEXT_TYPE_COUNT,
    LAG_NEIGHBOUR_COUNT,
    MAX_MEASUREMENT_COUNT,
    LagMatrix,
    build_lag_matrix,
    compute_neighbourhood_features,
    standardise_columns,
    standardise_measurements,
)
from tissue_core.statistics.summary.summary_functions import (
    KNN_NEIGHBOUR_COUNT,
    find_nearest_cells,
    sort_types_by_count,
)
from tissue_core.work import Work

from .donor_matching import assign_preferred_donors
from .measurement_optimiser import CorrelationTargets, EffectTerms, LaggedFeatures, optimise_assignment

MAX_FEATURE_COUNT = 48  # a larger panel is reduced to its most autocorrelated linear combinations
MIN_OPTIMISED_CELL_COUNT = 2 * LAG_NEIGHBOUR_COUNT + 1  # with fewer, most of a type is in each cell's lag
PROJECTION_SAMPLE_SIZE = 8_000  # cells from which the linear combinations are estimated
MAX_SWEEP_COUNT = 4  # over the types; swaps in one type change the exposures of the others
SECTION_DIRECTION_COUNT = 8  # with more, sections in other directions match the source hardly better


@dataclass(frozen=True, eq=False)
class _DonorPool:
    """The source's cells of one type."""

    cell_indices: Ints  # (n_donors,): ascending
    tree: cKDTree  # of their positions
    targets: CorrelationTargets | None  # None if there are too few donors to estimate them
    effects: list[NeighbourEffect]  # of which this type is the receiver
    effect_correlations: Floats  # (n_terms,): in the order of `EffectTerms`


class MeasurementAssigner:
    """Assigns a source's measurements to the cells of its replicates. Thread-safe.

    Parameters
    ----------
    source : Cells
        Must have measurements.
    work : Work
    section_thickness : float, optional
        In µm. How a flat source was cut, for assigning its measurements to volumes; by default, as
        `Sectioning` estimates it.
    """

    def __init__(self, source: Cells, work: Work, section_thickness: float | None = None) -> None:
        assert source.measurements is not None
        self._source, self._section_thickness = source, section_thickness
        self._measurements = source.measurements.drop_unused_rows()
        self._covariate_types = sort_types_by_count(source)[:CONTEXT_TYPE_COUNT]
        self._has_radii = source.radius is not None
        all_effects = find_neighbour_effects(source, work)
        all_type_lag, covariates = self._measure_neighbourhoods([source], work)
        self._features = _compute_features(source, self._measurements, all_type_lag)

        self._pools: dict[str, _DonorPool] = {}
        for cell_type in np.flatnonzero(source.counts):
            work.check()
            members = np.flatnonzero(source.types == cell_type)
            targets = None
            if len(members) >= MIN_OPTIMISED_CELL_COUNT:
                lagged = LaggedFeatures([source], members, all_type_lag, self._features, work)
                targets = CorrelationTargets.from_source(lagged, covariates[members])
            name = source.names[cell_type]
            effects = [effect for effect in all_effects if effect.receiver_type == name]
            responses, regressors = _stack_effect_variables(effects, [source], len(members))
            correlations = (responses * regressors).mean(axis=0)
            self._pools[name] = _DonorPool(
                members, cKDTree(source.positions[members]), targets, effects, correlations
            )

    def assign(
        self, cells: Cells, origins: Ints, at_random: bool, rng: np.random.Generator, work: Work
    ) -> Measurements:
        """Choose a donor for each cell of a replicate.

        Parameters
        ----------
        cells : Cells
            The replicate.
        origins : ndarray of int, shape (n_cells,)
            For each cell, the index of a source cell that has a similar neighbourhood.
        at_random : bool
            Whether to permute each type's rows at random, without spatial structure.
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        Measurements
            One row per cell. A type that the source lacks is unmeasured, since no donor represents it.
        """
        groups = [
            (self._pools[name], np.flatnonzero(cells.types == cells.names.index(name)))
            for name in sort_types_by_count(cells)
            if name in self._pools and cells.type_counts[name]
        ]
        donors = np.full(len(cells), UNMEASURED_ROW)  # indices of source cells
        for pool, members in groups:
            work.check()
            pool_indices: Ints = np.resize(rng.permutation(len(pool.cell_indices)), len(members))
            if not at_random:
                _, nearest_donors = pool.tree.query(self._source.positions[origins[members]])
                pool_features = standardise_columns(self._features[pool.cell_indices])
                pool_indices = assign_preferred_donors(
                    np.asarray(nearest_donors), pool_indices, pool_features, rng
                )
            donors[members] = pool.cell_indices[pool_indices]
        if at_random:
            return self._measurements.assign_rows(donors)

        views = self._make_views(cells, rng)
        all_type_lag, covariates = self._measure_neighbourhoods(views, work)
        features = self._features[donors]  # (n_cells, n_features)
        features[donors == UNMEASURED_ROW] = 0
        for sweep, (pool, members) in product(range(MAX_SWEEP_COUNT), groups):
            if pool.targets is None or len(members) < MIN_OPTIMISED_CELL_COUNT:
                continue
            measurements = self._measurements.assign_rows(donors)
            measured_views = [replace(view, measurements=measurements) for view in views]
            responses, regressors = _stack_effect_variables(pool.effects, measured_views, len(members))
            # A constant response or regressor is all zeros, so its target must be 0.
            is_variable = responses.any(axis=0) & regressors.any(axis=0)
            effects = EffectTerms(responses, regressors, pool.effect_correlations * is_variable)
            if sweep > 0 and effects.is_matched():
                continue
            lagged = LaggedFeatures(views, members, all_type_lag, features, work)
            pool_indices = np.searchsorted(pool.cell_indices, donors[members])
            order = optimise_assignment(
                lagged, pool_indices, pool.targets, covariates[members], effects, rng, work
            )
            donors[members] = donors[members[order]]
            features[members] = features[members[order]]
        return self._measurements.assign_rows(donors)

    def _make_views(self, cells: Cells, rng: np.random.Generator) -> list[Cells]:
        """Return `cells` as the source was observed: as they are, or as sections in several directions."""
        if cells.dimensions == self._source.dimensions:
            return [cells]
        thickness = Sectioning.from_cells(self._source, self._section_thickness).thickness
        normals = sample_section_normals(SECTION_DIRECTION_COUNT, rng)
        return [cut_serial_sections(cells, normal, thickness) for normal in normals]

    def _measure_neighbourhoods(self, views: list[Cells], work: Work) -> tuple[LagMatrix, Floats]:
        """Return the all-type lag matrix and the covariates, (n_cells, n_covariates), as means over views."""
        lag, covariates = self._measure_view(views[0], work)
        for view in views[1:]:
            view_lag, view_covariates = self._measure_view(view, work)
            lag, covariates = lag + view_lag, covariates + view_covariates
        return lag / len(views), covariates / len(views)

    def _measure_view(self, cells: Cells, work: Work) -> tuple[LagMatrix, Floats]:
        """Return the all-type lag matrix, and the covariates, which are standardised within each type.

        The covariates include the radius if the source has radii, because larger cells have higher counts.
        """
        neighbours = find_nearest_cells(cells, KNN_NEIGHBOUR_COUNT, 1.0, work)
        composition = compute_neighbourhood_features(cells, neighbours, self._covariate_types)
        same_type_fraction = (cells.types[neighbours.indices] == cells.types[:, None]).mean(axis=1)
        columns = [composition, same_type_fraction]
        if self._has_radii and cells.radius is not None:
            columns.append(cells.radius)
        covariates = np.column_stack(columns)
        for cell_type in np.flatnonzero(cells.counts):
            is_member = cells.types == cell_type
            covariates[is_member] = standardise_columns(covariates[is_member])
        return build_lag_matrix(neighbours.indices), covariates


def _stack_effect_variables(
    effects: list[NeighbourEffect], views: list[Cells], receiver_count: int
) -> tuple[Floats, Floats]:
    """Return the responses and regressors of one type's `effects`, each of shape (n_receivers, n_terms).

    An effect has two terms: its exposure and its baseline. Each is a mean over `views`.
    """
    responses, regressors = np.zeros((2, receiver_count, len(effects), 2))
    for (index, effect), view in product(enumerate(effects), views):
        response, view_regressors = effect.compute_variables(view)
        responses[:, index] = response[:, None]
        regressors[:, index] += view_regressors / len(views)
    return responses.reshape(receiver_count, -1), regressors.reshape(receiver_count, -1)


def _compute_features(source: Cells, measurements: Measurements, all_type_lag: LagMatrix) -> Floats:
    """Return the standardised measurements, reduced to at most `MAX_FEATURE_COUNT` float32 columns."""
    cell_count = len(source)
    columns = measurements.select_most_detected(MAX_MEASUREMENT_COUNT)
    values = standardise_measurements(measurements, columns)
    if len(columns) <= MAX_FEATURE_COUNT:
        return values

    # Differences between types are preserved by construction, so each type's mean is subtracted.
    type_indicator = csr_array((np.ones(cell_count, np.float32), (np.arange(cell_count), source.types)))
    type_means = type_indicator.T @ values / np.maximum(type_indicator.sum(axis=0), 1)[:, None]
    sample = slice(None, None, 1 + cell_count // PROJECTION_SAMPLE_SIZE)
    sample_lag = all_type_lag[sample].astype(np.float32)
    residuals = values[sample] - type_indicator[sample] @ type_means  # (n_sampled, n_columns)
    lagged_residuals = sample_lag @ values - sample_lag @ type_indicator @ type_means

    autocovariance = residuals.T @ lagged_residuals
    _, eigenvectors = np.linalg.eigh(autocovariance + autocovariance.T)  # in ascending order
    leading_axes = eigenvectors[:, ::-1][:, :MAX_FEATURE_COUNT]
    return np.asarray(values @ leading_axes, np.float32)
