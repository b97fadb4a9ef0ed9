"""The targets of reconstruction: the exemplar's statistics, perturbed for each replicate like a new sample's.

Every target of one replicate is computed with the same bootstrap weights, so the targets are consistent with
each other. A table, in this module, is an array of shape (n_types, n_columns) with a `FeatureLayout`.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.kernel_density import compute_edge_correction
from tissue_core.geometry.neighbours import split_into_chunks

from .bootstrap import BlockBootstrap
from .label_optimiser import LabelObjective
from .nearest_type_distances import MOMENT_COUNT
from .neighbourhood_features import FeatureLayout, FeatureMatrix, sum_rows_by_group
from .position_optimiser import PositionOptimiser
from .state import ReconstructionState
from .type_classifier import TypeClassifier

BLOCK_WEIGHT_SD = 0.8  # at variation=1; more would fragment glands
# Factors on a table's bootstrap deviation. With the first, replicates of nests vary as new samples do.
DEVIATION_GAIN = 2.8
PRESENCE_DEVIATION_GAIN = 1.65  # smaller, because swaps reach these targets completely

VARIANCE_FLOOR = 4.0  # of a count, so that a pair that the exemplar lacks by chance is not forbidden
MIN_TRAIT_VARIANCE = 1e-4
# A trait that is constant within a type, such as a nominal radius, must not prevent all swaps.
MIN_WITHIN_TYPE_VARIANCE_FRACTION = 0.25  # of the trait's variance over all cells

PRESENCE_WEIGHT = 40.0  # there are few such columns, and contacts drive a simulation
# The same holds for pairs within the distance that a motile cell covers, which the finest kernels count.
NEAR_KERNEL_WEIGHT, NEAR_KERNEL_COUNT = 40.0, 2
ALIGNED_WEIGHT = 20.0  # only its contrast with the other near counts preserves fibres
LAYER_WEIGHT = 12.0  # this one column must preserve a whole gradient

# Cells share their nearest-type distances and components, so these sums are not over independent terms.
# Their relative standard error is taken as hypot(BASE, RARE_TYPE / sqrt(count of the rarer type)).
BASE_RELATIVE_ERROR, RARE_TYPE_RELATIVE_ERROR = 0.02, 0.2


class BootstrapTarget(NamedTuple):
    """The targets of one replicate.

    Attributes
    ----------
    weight_map : ndarray of float32, with the shape of the exemplar's grid
        The bootstrap weight of each pixel.
    histograms : ndarray of float32, shape (n_classes, n_features, n_bins)
        The targets of the position optimiser.
    label_objective : LabelObjective
        The target of the label optimiser.
    """

    weight_map: Floats
    histograms: Floats
    label_objective: LabelObjective


class TargetSampler:
    """Measures an exemplar once, and samples the targets of its replicates. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
    state : ReconstructionState
        Of `exemplar`. Its `work` serves for the measurement.
    retention : ndarray, with the shape of the exemplar's grid
        From 0 to 1. Retained structures get less variation.
    anisotropy : ndarray, shape (d, d)
        The traceless part of the exemplar's structure tensor.
    grid : Grid
        Of the output window. Pass `exemplar.grid` itself if the window is unchanged.
    target_counts : ndarray, shape (n_types,)
        The type counts of a replicate.

    Attributes
    ----------
    exemplar_types, exemplar_radius : ndarray, shape (n_exemplar_cells,)
    is_type_allowed : ndarray of bool, shape (n_exemplar_cells, n_types)
        The types that a copy of each exemplar cell may be given. Its own type is always allowed. A large
        cell allows no type, which excludes it from swaps.
    position_optimiser : PositionOptimiser
    hard_core : HardCore
    """

    def __init__(
        self,
        exemplar: Exemplar,
        state: ReconstructionState,
        retention: Floats,
        anisotropy: Floats,
        grid: Grid,
        target_counts: Ints | Floats,
    ) -> None:
        cells, n_types = exemplar.cells, len(exemplar.cells.names)
        work, layer_coordinate = state.work, state.layer_coordinate
        self.exemplar_types, self.exemplar_radius = cells.types, exemplar.radius
        self.position_optimiser = PositionOptimiser(state, n_types)
        self.hard_core = exemplar.hard_core
        work.check()
        self._layout = layout = FeatureLayout(exemplar.spacing, n_types, anisotropy)
        self._bootstrap = bootstrap = BlockBootstrap(
            exemplar, retention, state.layer_values if layer_coordinate.strength > 0.5 else None
        )
        self._exemplar_counts = np.maximum(bootstrap.type_counts.sum(axis=0), 1)[:, None]  # (n_types, 1)

        # One pass over the feature matrix gives the allowed types, and the sums by block and type.
        features = FeatureMatrix(state, layout)
        classifier = TypeClassifier(cells, features, layout)
        cell_strata = (bootstrap.cell_blocks * n_types + cells.types).astype(np.int32)
        stratum_count = bootstrap.block_count * n_types
        stratum_sums = np.zeros((stratum_count, layout.column_count))
        sums_of_squares = np.zeros((n_types, layout.column_count))
        self.is_type_allowed = np.empty((len(cells), n_types), bool)
        for chunk in split_into_chunks(len(cells)):
            work.check()
            rows = features.compute_rows(np.arange(chunk.start, chunk.stop))
            self.is_type_allowed[chunk] = classifier.predict_allowed_types(rows)
            stratum_sums += sum_rows_by_group(rows, cell_strata[chunk], stratum_count)
            sums_of_squares += sum_rows_by_group(rows**2, cells.types[chunk], n_types)
        self.is_type_allowed[np.arange(len(cells)), cells.types] = True
        self.is_type_allowed[exemplar.is_large] = False
        self._block_tables = stratum_sums.reshape(bootstrap.block_count, n_types, layout.column_count)

        self._variances = self._estimate_variances(sums_of_squares, target_counts)
        self._weights = self._compute_weights(target_counts, layer_coordinate.strength)
        self._output_scale = target_counts[:, None] * np.ones(layout.column_count)  # from means to sums
        if grid is not exemplar.grid:
            # In another window, a different fraction of each kernel lies outside.
            coverage_ratios = [
                _compute_mean_coverage(grid, bandwidth) / _compute_mean_coverage(exemplar.grid, bandwidth)
                for bandwidth in layout.bandwidths
            ]
            self._output_scale[:, layout.kernel_sums] *= np.repeat(coverage_ratios, n_types)
            # These statistics depend on the window's size, so the exemplar's values do not apply.
            self._weights[:, layout.distances] = 0
            self._weights[:, layout.component_sizes] = 0
        # Sampling error is inversely proportional to the square root of the measure.
        measure_ratio = exemplar.grid.window.measure / grid.window.measure
        self._block_weight_sd = BLOCK_WEIGHT_SD * min(float(np.sqrt(measure_ratio)), 1.0)

    def sample(self, variation: float, rng: np.random.Generator) -> BootstrapTarget:
        """Sample the targets of one replicate.

        Parameters
        ----------
        variation : float
            From 0, for the exemplar's own statistics, to 1, for the variation between independent samples.
        rng : numpy.random.Generator

        Returns
        -------
        BootstrapTarget
        """
        layout, bootstrap = self._layout, self._bootstrap
        block_weights = bootstrap.sample_weights(variation * self._block_weight_sd, rng)

        unweighted_table = self._compute_table(np.ones_like(block_weights))
        deviation = self._compute_table(block_weights) - unweighted_table
        gains = np.full(layout.column_count, DEVIATION_GAIN)
        gains[layout.presences] = PRESENCE_DEVIATION_GAIN
        table = np.maximum(unweighted_table + gains * deviation, 0)
        table[:, layout.layer_column] = unweighted_table[:, layout.layer_column]  # layers do not vary

        return BootstrapTarget(
            weight_map=block_weights.astype(np.float32)[bootstrap.block_map],
            histograms=self.position_optimiser.compute_target_histograms(
                block_weights[bootstrap.cell_blocks]
            ),
            label_objective=LabelObjective(
                layout, self._symmetrise_pair_counts(table), self._weights, self._variances
            ),
        )

    def _compute_table(self, block_weights: Floats) -> Floats:
        """Return the table of the exemplar under `block_weights`, rescaled to a replicate's type counts."""
        weighted_counts = np.einsum("b,bt->t", block_weights, self._bootstrap.type_counts)
        weighted_sums = np.einsum("b,btc->tc", block_weights, self._block_tables)
        means = weighted_sums / np.maximum(weighted_counts, 1e-9)[:, None]
        return np.asarray(means * self._output_scale)

    def _symmetrise_pair_counts(self, table: Floats) -> Floats:
        """Return `table` with the two estimates of each pair count replaced by their weighted mean.

        The row of the rarer type gets more weight, because rescaling to fixed type counts biases it less.
        """
        transpose = self._layout.transpose_pair_counts
        row_weights = np.broadcast_to(1 / self._exemplar_counts.astype(float) ** 2, table.shape)
        weighted_table = table * row_weights
        return np.asarray(
            (weighted_table + transpose(weighted_table)) / (row_weights + transpose(row_weights))
        )

    def _compute_weights(self, target_counts: Ints | Floats, layer_strength: float) -> Floats:
        """Return the table of weights of the squared residuals: inverse variances, times fixed priorities."""
        layout, exemplar_counts = self._layout, self._exemplar_counts
        weights = 1 / self._variances
        weights[:, layout.aligned_counts] *= ALIGNED_WEIGHT
        weights[:, layout.presences] *= PRESENCE_WEIGHT
        near_kernel_stop = layout.kernel_sums.start + NEAR_KERNEL_COUNT * layout.n_types
        weights[:, layout.kernel_sums.start : near_kernel_stop] *= NEAR_KERNEL_WEIGHT
        weights[:, layout.layer_column] *= LAYER_WEIGHT * layer_strength

        # Shape (n_types, n_types).
        is_same_type = np.eye(layout.n_types)
        rarer_counts = np.minimum(exemplar_counts, exemplar_counts.T)
        relative_error = np.hypot(BASE_RELATIVE_ERROR, RARE_TYPE_RELATIVE_ERROR / np.sqrt(rarer_counts))
        positive_sums = self._block_tables.sum(axis=0) + 1

        # Distances are matched to each other type that has cells. Squaring doubles a relative error.
        is_distance_matched = np.tile((1 - is_same_type) * (target_counts > 0), MOMENT_COUNT)
        distance_error = np.hstack([relative_error, 2 * relative_error]) * positive_sums[:, layout.distances]
        weights[:, layout.distances] = is_distance_matched / distance_error**2

        component_error = relative_error * positive_sums[:, layout.component_sizes]
        weights[:, layout.component_sizes] = is_same_type / component_error**2
        return np.asarray(weights)

    def _estimate_variances(self, sums_of_squares: Floats, target_counts: Ints | Floats) -> Floats:
        """Return the variance, with floors, that a replicate's table would have if cells were independent."""
        layout, exemplar_counts = self._layout, self._exemplar_counts
        sums = self._block_tables.sum(axis=0)
        centred_sums_of_squares = np.maximum(sums_of_squares - sums**2 / exemplar_counts, 0)
        variances = centred_sums_of_squares * target_counts[:, None] / exemplar_counts

        # Traits are not counts, so their floors are relative to their variance over all cells.
        cell_count = exemplar_counts.sum()
        overall_means = self._block_tables.sum(axis=(0, 1)) / cell_count
        overall_variances = sums_of_squares.sum(axis=0) / cell_count - overall_means**2
        trait_variances = np.maximum(overall_variances[layout.traits], MIN_TRAIT_VARIANCE)
        min_trait_variances = MIN_WITHIN_TYPE_VARIANCE_FRACTION * np.outer(target_counts, trait_variances)
        variances[:, layout.traits] = np.maximum(variances[:, layout.traits], min_trait_variances)
        floors = np.full(layout.column_count, VARIANCE_FLOOR)
        floors[layout.traits] *= trait_variances

        return np.asarray((variances + layout.transpose_pair_counts(variances)) / 2 + floors)


def _compute_mean_coverage(grid: Grid, bandwidth: float) -> float:
    """Return the mean mass inside the window of a kernel of `bandwidth` µm, in arbitrary units."""
    centres = grid.get_pixel_centres(grid.mask)
    return float(
        compute_edge_correction(grid, grid.mask, bandwidth).interpolate(centres).mean() * grid.step.prod()
    )
