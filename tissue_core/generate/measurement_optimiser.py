"""Greedy swaps of measurement rows within one cell type, to match the source's spatial correlations.

Each feature is correlated with the cell's covariates, and with three spatial lags. A lag is the feature's
mean over a set of neighbours: the nearest cells of the same type, more distant cells of the same type, or
the nearest cells of any type. The response of each neighbour effect is also correlated with its regressors.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.compilation import compile_kernel
from tissue_core.statistics.summary.numerics import divide_or_fill
from tissue_core.statistics.summary.spatial_lag import (
    LAG_NEIGHBOUR_COUNT,
    LagMatrix,
    build_lag_matrix,
    standardise_columns,
)
from tissue_core.statistics.summary.summary_functions import find_nearest_cells
from tissue_core.work import Work

NEAR_LAG, DISTANT_LAG, ALL_TYPE_LAG = 0, 1, 2
# Relative to a covariate's correlation; shape (n_lags, 1). A rare type cannot match all of them.
LAG_WEIGHTS = np.array([[30.0], [3.0], [3.0]])
# A neighbour effect's term has this weight per feature, since the error of the other terms grows with their
# number. It is scaled by |target correlation|, so that weak effects do not displace the lags.
EFFECT_WEIGHT = 20.0
DISTANT_RANKS = slice(LAG_NEIGHBOUR_COUNT + 1, 5 * LAG_NEIGHBOUR_COUNT, 4)  # a sample of the next two rings
MAX_DISTANT_VIEW_COUNT = 2  # views seldom share a distant neighbour, so each one adds time and memory

MAX_ROUND_COUNT = 15
PROPOSALS_PER_CELL = 12  # per round
MIN_PROPOSAL_COUNT = 5_000  # per round; a rare type is cheap to optimise, and harder to match
MAX_ERROR_RATIO = 0.9  # optimisation stops after a round that leaves more than this fraction of the error
CORRELATION_TOLERANCE = 0.03  # it also stops once every correlation is this close to its target
# A swap must reduce the error by this multiple of its mean per cell. Smaller gains would only disrupt the
# spatial patterns of the initial assignment.
MIN_RELATIVE_GAIN = 1.0


class LaggedFeatures:
    """The standardised features of one cell type, and their lag operators, in float32 to halve the memory.

    Parameters
    ----------
    views : list of Cells
        The tissue, or its serial sections in several directions, over which the lag operators are averaged.
    members : ndarray of int, shape (n,)
        The cells of the type.
    all_type_lag : sparse array, shape (n_cells, n_cells)
        The mean over each cell's nearest neighbours of any type.
    features : ndarray, shape (n_cells, n_features)
    work : Work

    Attributes
    ----------
    values : ndarray, shape (n, n_features)
    lag_matrices : list of sparse array, each of shape (n, n)
        A lag is `lag_matrices[lag] @ values`, plus `other_type_term` for `ALL_TYPE_LAG`.
    other_type_term : ndarray, shape (n, n_features)
        The contribution of neighbours of other types, which swaps within the type do not change.
    neighbours : ndarray of int, shape (n, LAG_NEIGHBOUR_COUNT)
        The nearest cells of the type in one view, as indices into `members`.
    is_averaged : bool
        Whether there are several views.
    """

    def __init__(
        self, views: list[Cells], members: Ints, all_type_lag: LagMatrix, features: Floats, work: Work
    ) -> None:
        near_lag = distant_lag = csr_array((len(members), len(members)), dtype=np.float32)
        distant_view_count = min(len(views), MAX_DISTANT_VIEW_COUNT)
        for index, view in enumerate(views):
            has_distant_lag = index < distant_view_count
            count = min(DISTANT_RANKS.stop if has_distant_lag else LAG_NEIGHBOUR_COUNT, len(members) - 1)
            neighbours = find_nearest_cells(view.select(members), count, 1.0, work).indices
            self.neighbours = neighbours[:, :LAG_NEIGHBOUR_COUNT].copy()
            near_lag = near_lag + build_lag_matrix(self.neighbours).astype(np.float32)
            if has_distant_lag:
                distant_lag = distant_lag + build_lag_matrix(neighbours[:, DISTANT_RANKS]).astype(np.float32)
        member_lag = all_type_lag[members].astype(np.float32)  # (n, n_cells)
        near_lag.data /= len(views)  # dividing the matrix would make it float64
        distant_lag.data /= distant_view_count
        self.lag_matrices = [near_lag, distant_lag, member_lag[:, members].astype(np.float32)]
        self.is_averaged = len(views) > 1

        raw_values = features[members].astype(float)
        self.values = np.ascontiguousarray(standardise_columns(raw_values), np.float32)
        is_variable = self.values.any(axis=0)
        standardised_lag = divide_or_fill(
            member_lag @ features - raw_values.mean(axis=0), raw_values.std(axis=0) * is_variable
        )
        same_type_term = self.lag_matrices[ALL_TYPE_LAG] @ self.values
        self.other_type_term = standardised_lag.astype(np.float32) - same_type_term

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return each lag's covariance with `values`, and its SD; both of shape (n_lags, n_features)."""
        covariances, standard_deviations = [], []
        for lag, matrix in enumerate(self.lag_matrices):
            lagged_values = matrix @ self.values + (self.other_type_term if lag == ALL_TYPE_LAG else 0.0)
            covariances.append((self.values * lagged_values).mean(axis=0, dtype=float))
            standard_deviations.append(lagged_values.std(axis=0, dtype=float))
        return np.array(covariances), np.array(standard_deviations)


class CorrelationTargets(NamedTuple):
    """What is measured on the source's cells of one type, which are the donors."""

    lag_correlations: Floats  # (n_lags, n_features)
    lag_sd: Floats  # (n_lags, n_features)
    covariate_correlations: Floats  # (n_covariates, n_features)
    donor_neighbours: Ints  # (n_donors, LAG_NEIGHBOUR_COUNT)

    @staticmethod
    def from_source(features: LaggedFeatures, covariates: Floats) -> CorrelationTargets:
        """Correlate the donors' `features` with their lags and their standardised `covariates`."""
        lag_covariances, lag_sd = features.compute_moments()
        return CorrelationTargets(
            lag_correlations=divide_or_fill(lag_covariances, lag_sd),
            lag_sd=lag_sd,
            covariate_correlations=covariates.T @ features.values / len(covariates),
            donor_neighbours=features.neighbours,
        )


class EffectTerms(NamedTuple):
    """Pairs of standardised columns whose correlations have targets, for the n cells of one type."""

    responses: Floats  # (n, n_terms): part of each cell's initial row
    regressors: Floats  # (n, n_terms): depend on other types, so swaps within the type do not change them
    target_correlations: Floats  # (n_terms,)

    def compute_residuals(self, order: Ints | slice) -> Floats:
        """Return the sums of products minus their targets, with the rows permuted by `order`."""
        sums = np.einsum("ij,ij->j", self.responses[order], self.regressors)
        return np.asarray(sums - len(self.responses) * self.target_correlations)

    def is_matched(self) -> bool:
        """Return whether every correlation of the initial rows is within its tolerance.

        That is `CORRELATION_TOLERANCE`, or the target's standard error if that is larger.
        """
        cell_count = len(self.responses)
        standard_errors = (1 - self.target_correlations**2) / np.sqrt(cell_count)
        errors = np.abs(self.compute_residuals(slice(None))) / cell_count
        return bool((errors < np.maximum(standard_errors, CORRELATION_TOLERANCE)).all())


class _LagGraphs(NamedTuple):
    """Each lag matrix plus its transpose, stacked in CSR form. Row `lag * n + i` has the edges of cell i."""

    row_starts: Ints
    neighbours: Ints
    edge_weights: Floats


class _Residuals(NamedTuple):
    """Sums of products over the cells, minus their targets."""

    lag_residuals: Floats  # (n_lags, n_features)
    lag_weights: Floats  # (n_lags, n_features): of the squared residuals
    covariate_residuals: Floats  # (n_covariates, n_features): each with a weight of 1
    effect_residuals: Floats  # (n_terms,)
    effect_weights: Floats  # (n_terms,)


def optimise_assignment(
    features: LaggedFeatures,
    donors: Ints,
    targets: CorrelationTargets,
    covariates: Floats,
    effects: EffectTerms,
    rng: np.random.Generator,
    work: Work,
) -> Ints:
    """Permute the measurement rows of one type, so that their correlations approach the targets.

    Parameters
    ----------
    features : LaggedFeatures
        Of the replicate's n cells of the type. Its `values` are permuted in place.
    donors : ndarray of int, shape (n,)
        Each cell's initial donor, as an index into the source's cells of the type.
    targets : CorrelationTargets
    covariates : ndarray, shape (n, n_covariates)
        Standardised.
    effects : EffectTerms
    rng : numpy.random.Generator
    work : Work

    Returns
    -------
    ndarray of int, shape (n,)
        For each cell, the cell whose initial row it receives.
    """
    values, cell_count, covariates = features.values, len(covariates), np.ascontiguousarray(covariates)
    symmetric = csr_array(vstack([matrix + matrix.T for matrix in features.lag_matrices]))
    graphs = _LagGraphs(
        symmetric.indptr.astype(np.int64), symmetric.indices.astype(np.int32, copy=False), symmetric.data
    )
    # The gradient of sum(values * lag) with respect to `values`; shape (n_lags, n, n_features).
    gradients = (symmetric @ values).reshape(-1, *values.shape)
    gradients[ALL_TYPE_LAG] += features.other_type_term
    # A constant covariate or feature is all zeros, so its target must be 0.
    is_variable = covariates.any(axis=0)[:, None] & values.any(axis=0)
    covariate_targets = cell_count * targets.covariate_correlations * is_variable
    effect_weights = EFFECT_WEIGHT * values.shape[1] * np.abs(effects.target_correlations)

    order = np.arange(cell_count)
    for _ in range(MAX_ROUND_COUNT):
        work.check()
        lag_covariances, lag_sd = features.compute_moments()
        if features.is_averaged:  # averaging keeps a section's covariance, but lowers its lag's SD
            lag_sd = targets.lag_sd * (lag_sd > 0)
        lag_residuals = cell_count * (lag_covariances - targets.lag_correlations * lag_sd)
        covariate_residuals = np.ascontiguousarray(covariates.T @ values - covariate_targets)
        effect_residuals = effects.compute_residuals(order)
        max_residual = max(
            np.abs(divide_or_fill(lag_residuals, lag_sd)).max(),
            np.abs(covariate_residuals).max(),
            np.abs(effect_residuals).max(initial=0),
        )
        if max_residual < cell_count * CORRELATION_TOLERANCE:
            break
        lag_weights = divide_or_fill(LAG_WEIGHTS, lag_sd**2)
        residuals = _Residuals(
            lag_residuals, lag_weights, covariate_residuals, effect_residuals, effect_weights
        )
        proposals = _propose_swaps(features.neighbours, donors[order], targets.donor_neighbours, rng)
        error_ratio = _run_swaps(order, values, gradients, graphs, covariates, effects, residuals, proposals)
        if error_ratio > MAX_ERROR_RATIO:
            break
    return order


def _propose_swaps(neighbours: Ints, donors: Ints, donor_neighbours: Ints, rng: np.random.Generator) -> Ints:
    """Return pairs of cells to swap; shape (n_proposals, 2).

    Half are uniformly random. The others propagate the source's spatial pattern: a cell is proposed the
    row of a neighbour of its neighbour's donor. That also improves measurements that are not features.
    """
    cell_count = len(donors)
    proposals = rng.integers(cell_count, size=(max(PROPOSALS_PER_CELL * cell_count, MIN_PROPOSAL_COUNT), 2))
    donor_recipients = rng.integers(cell_count, size=len(donor_neighbours))  # random for an unused donor
    donor_recipients[donors] = np.arange(cell_count)

    cells, partners = proposals[::2].T  # views of every second proposal
    neighbour_ranks, donor_neighbour_ranks = rng.integers(LAG_NEIGHBOUR_COUNT, size=(2, len(cells)))
    adjacent_donors = donors[neighbours[cells, neighbour_ranks]]
    partners[:] = donor_recipients[donor_neighbours[adjacent_donors, donor_neighbour_ranks]]
    return proposals


@compile_kernel
def _run_swaps(
    order: Ints,
    values: Floats,
    gradients: Floats,
    graphs: _LagGraphs,
    covariates: Floats,
    effects: EffectTerms,
    residuals: _Residuals,
    proposals: Ints,
) -> float:
    """Apply the `proposals` that reduce the error enough, and return the ratio of final to initial error.

    The error is the weighted sum of squared residuals. `order`, `values`, `gradients` and `residuals` are
    updated in place.
    """
    cell_count, feature_count = values.shape
    lag_residuals, lag_weights, covariate_residuals, effect_residuals, effect_weights = residuals
    responses, regressors, _ = effects
    row_starts, neighbours, edge_weights = graphs
    difference = np.empty(feature_count)  # added to the first cell's values, and subtracted from the second's
    lag_changes = np.empty(lag_residuals.shape)
    effect_changes = np.empty(len(effect_residuals))

    error = 0.0
    for term in range(len(effect_residuals)):
        error += effect_weights[term] * effect_residuals[term] ** 2
    for feature in range(feature_count):
        for lag in range(len(lag_residuals)):
            error += lag_weights[lag, feature] * lag_residuals[lag, feature] ** 2
        for covariate in range(len(covariate_residuals)):
            error += covariate_residuals[covariate, feature] ** 2
    initial_error = error

    for proposal in range(len(proposals)):
        first, second = proposals[proposal, 0], proposals[proposal, 1]
        error_change = squared_norm = 0.0
        for feature in range(feature_count):
            difference[feature] = values[second, feature] - values[first, feature]
            squared_norm += difference[feature] ** 2

        # A lag's sum is quadratic in the values. Its second-order term is the edge between the two cells.
        for lag in range(len(lag_residuals)):
            mutual_weight = 0.0
            for edge in range(row_starts[lag * cell_count + first], row_starts[lag * cell_count + first + 1]):
                mutual_weight += edge_weights[edge] * (neighbours[edge] == second)
            for feature in range(feature_count):
                lag_changes[lag, feature] = difference[feature] * (
                    gradients[lag, first, feature]
                    - gradients[lag, second, feature]
                    - mutual_weight * difference[feature]
                )
                error_change += (
                    lag_weights[lag, feature]
                    * lag_changes[lag, feature]
                    * (2 * lag_residuals[lag, feature] + lag_changes[lag, feature])
                )

        # A covariate's sums are linear in the values, and change by `covariate_difference * difference`.
        for covariate in range(len(covariate_residuals)):
            covariate_difference = covariates[first, covariate] - covariates[second, covariate]
            dot_product = 0.0
            for feature in range(feature_count):
                dot_product += covariate_residuals[covariate, feature] * difference[feature]
            error_change += covariate_difference * (2 * dot_product + covariate_difference * squared_norm)

        for term in range(len(effect_residuals)):
            response_difference = responses[order[second], term] - responses[order[first], term]
            change = response_difference * (regressors[first, term] - regressors[second, term])
            error_change += effect_weights[term] * change * (2 * effect_residuals[term] + change)
            effect_changes[term] = change

        if error_change >= -MIN_RELATIVE_GAIN / cell_count * error:
            continue

        error += error_change
        for term in range(len(effect_residuals)):
            effect_residuals[term] += effect_changes[term]
        order[first], order[second] = order[second], order[first]
        for feature in range(feature_count):
            values[first, feature], values[second, feature] = values[second, feature], values[first, feature]
            for covariate in range(len(covariate_residuals)):
                covariate_residuals[covariate, feature] += (
                    covariates[first, covariate] - covariates[second, covariate]
                ) * difference[feature]
        for lag in range(len(lag_residuals)):
            for feature in range(feature_count):
                lag_residuals[lag, feature] += lag_changes[lag, feature]
            for row, sign in ((lag * cell_count + first, 1.0), (lag * cell_count + second, -1.0)):
                for edge in range(row_starts[row], row_starts[row + 1]):
                    for feature in range(feature_count):
                        gradients[lag, neighbours[edge], feature] += (
                            sign * edge_weights[edge] * difference[feature]
                        )
    return error / initial_error
