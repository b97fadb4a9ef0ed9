"""The layouts of unrefined replicates: maps of each type's intensity.

A resampled layout has new compartments, which are stratified by distance to their borders. Each pixel copies
the whole intensity vector of a source pixel in the same stratum. That pixel is chosen by quantile matching to
smooth random fields, so every stratum keeps the source's distribution of density and composition.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.quantile_matching import compute_group_quantiles, match_ranks
from tissue_core.model import Parameters
from tissue_core.work import Work

from .calibration import CompartmentMap
from .compartments import N_BANDS, Compartments, assign_edge_bands, slice_lagged_pairs
from .gaussian_fields import (
    Matern,
    apply_correlation,
    downsample_map,
    get_map_width,
    threshold_fields,
    upsample_field,
)

QUANTILE_BIN_COUNTS = (6, 4, 3, 4)  # for density, then for each leading principal component of composition
PCA_SAMPLE_SIZE = 5_000  # pixels; adjacent ones are strongly correlated, so more add little
FEATURE_SMOOTHNESS = 8.0  # Matérn smoothness; nearly a Gaussian covariance, like a kernel-smoothed map's


@dataclass(frozen=True, eq=False)
class Layout:
    """Intensity maps, stored as indices into a table of intensity vectors.

    Attributes
    ----------
    grid : Grid
        The replicate's pixel grid.
    density : ndarray, shape ([layers,] rows, columns)
        Total intensity in cells per pixel; 0 outside the window.
    donor_map : ndarray of int, shape ([layers,] rows, columns)
        Each pixel's row of `intensities`.
    intensities : ndarray, shape (n_donors, n_types)
        Cells of each type per pixel.
    """

    grid: Grid
    density: Floats
    donor_map: Ints
    intensities: Floats


def make_uniform_layout(grid: Grid, counts: Ints) -> Layout:
    """Create a layout with constant intensities.

    Parameters
    ----------
    grid : Grid
        The replicate's pixel grid.
    counts : ndarray of int, shape (n_types,)
        Number of cells of each type.

    Returns
    -------
    Layout
    """
    intensities = (counts / grid.mask.sum()).astype(np.float32)[None]
    return Layout(grid, grid.mask * intensities.sum(), np.zeros(grid.mask.shape, int), intensities)


def make_copied_layout(compartments: Compartments) -> Layout:
    """Create a layout with the source's intensities at their original positions.

    Parameters
    ----------
    compartments : Compartments
        The source's maps.

    Returns
    -------
    Layout
        On the source's grid.
    """
    grid, intensities = compartments.source.grid, _rescale_intensities(compartments)
    donor_map = np.zeros(grid.mask.shape, int)
    donor_map[grid.mask] = np.arange(len(intensities))
    return Layout(grid, intensities.sum(axis=1)[donor_map] * grid.mask, donor_map, intensities)


def _assign_strata(labels: Ints, grid: Grid) -> Ints:
    """Return a map with one code for each combination of compartment and edge band."""
    return np.asarray(np.maximum(labels, 0) * N_BANDS + assign_edge_bands(labels, grid.pixel_size))


def _rescale_intensities(compartments: Compartments) -> Floats:
    """Return the intensities of the window's pixels, (n_pixels, n_types), corrected for kernel blur.

    Within each stratum, each type's intensity is scaled to sum to its observed count.
    """
    cells, grid = compartments.source.cells, compartments.source.grid
    stratum_map = _assign_strata(compartments.labels, grid)
    intensities, strata = compartments.intensity[grid.mask], stratum_map[grid.mask]
    observed = np.zeros((stratum_map.max() + 1, len(cells.names)))
    np.add.at(observed, (stratum_map[grid.locate(cells.positions)], cells.types), 1.0)
    smoothed = np.column_stack([np.bincount(strata, column, len(observed)) for column in intensities.T])
    intensities *= ((observed + 0.05) / (smoothed + 0.05)).astype(np.float32)[strata]
    return np.asarray(intensities + np.float32(1e-9))


def _compute_lexicographic_score(quantiles: list[Floats]) -> Floats:
    """Combine quantiles into one score that orders by the bin of the first, then of the second, and so on."""
    score = quantiles[-1]
    for quantile, bin_count in reversed(list(zip(quantiles[:-1], QUANTILE_BIN_COUNTS, strict=False))):
        score = (np.minimum(np.floor(quantile * bin_count), bin_count - 1) + score) / bin_count
    return score


class LayoutResampler:
    """Draws new layouts with the source's compartment shapes and intensity distribution.

    Parameters
    ----------
    compartments : Compartments
        The source's maps.
    parameters : Parameters
        The model's calibrated parameters.
    grid : Grid
        The replicates' grid, which may be larger or smaller than the source's.
    work : Work
        Cancellation.
    """

    def __init__(self, compartments: Compartments, parameters: Parameters, grid: Grid, work: Work) -> None:
        source_grid = compartments.source.grid
        self._grid, self._correlation = grid, parameters.patch_correlation
        self._compartment_map = CompartmentMap(
            compartments.labels, source_grid.pixel_size, parameters.bandwidth
        )
        self._matern = self._compartment_map.make_matern(parameters.patch_length, parameters.patch_smoothness)
        # The donors are the source's pixels inside its window.
        self._intensities = _rescale_intensities(compartments)
        work.check()
        self._density = self._intensities.sum(axis=1)
        self._donor_strata = _assign_strata(compartments.labels, source_grid)[source_grid.mask]
        features = self._compute_features()
        work.check()
        self._feature_materns = [self._fit_feature_matern(feature, source_grid) for feature in features]
        # Each feature is ranked within the stratum and the bins of the preceding features.
        groups, quantiles = self._donor_strata, []
        for feature, bin_count in zip(features, QUANTILE_BIN_COUNTS, strict=False):
            work.check()
            quantiles.append(compute_group_quantiles(groups, feature))
            groups = groups * bin_count + (quantiles[-1] * bin_count).astype(int)
        self._donor_scores = _compute_lexicographic_score(quantiles)

    def _compute_features(self) -> list[Floats]:
        """Return each donor's density and principal components of composition, centred within strata."""
        strata = self._donor_strata
        stratum_sizes = np.maximum(np.bincount(strata), 1)

        def centre_within_strata(values: Floats) -> Floats:
            return np.asarray(values - (np.bincount(strata, values) / stratum_sizes)[strata], np.float32)

        root_fractions = np.array(  # (n_types, n_donors)
            [centre_within_strata(np.sqrt(column / self._density)) for column in self._intensities.T]
        )
        sample = root_fractions[:, :: 1 + root_fractions.shape[1] // PCA_SAMPLE_SIZE].astype(float)
        eigenvectors = np.linalg.eigh(np.einsum("ap,bp->ab", sample, sample))[1][:, ::-1].astype(np.float32)
        components = np.einsum("tp,ta->ap", root_fractions, eigenvectors[:, : len(QUANTILE_BIN_COUNTS) - 1])
        return [centre_within_strata(self._density), *components]

    def _fit_feature_matern(self, feature: Floats, source_grid: Grid) -> Matern:
        """Return a smooth field model with the autocorrelation of `feature` at a lag of two bandwidths."""
        mask, pixel_size = source_grid.mask, source_grid.pixel_size
        lag = int(np.clip(2 * self._compartment_map.bandwidth / pixel_size, 1, get_map_width(mask.shape) - 1))
        values = np.zeros(mask.shape, np.float32)
        values[mask] = feature
        longest_axes = np.argsort(mask.shape)[-2:].tolist()  # a slab may be thinner than the lag
        lagged_product = sum(
            np.multiply(*slice_lagged_pairs(values, axis, lag)).sum() for axis in longest_axes
        )
        correlation = np.clip(lagged_product / (2 * (feature**2).sum() + 1e-30), 0.2, 0.9)
        length = float(lag * pixel_size / np.sqrt(-2 * np.log(correlation)))
        return Matern(length, FEATURE_SMOOTHNESS, 0.0, self._compartment_map.anisotropy)

    def draw(self, rng: np.random.Generator, work: Work) -> Layout:
        """Draw one layout.

        Parameters
        ----------
        rng : numpy.random.Generator
        work : Work
            Cancellation.

        Returns
        -------
        Layout
        """
        grid, mask, stride = self._grid, self._grid.mask, self._compartment_map.stride
        coarse_shape, pitch = downsample_map(mask, stride).shape, stride * grid.pixel_size
        coarse_fields = apply_correlation(self._matern.draw(coarse_shape, pitch, rng), self._correlation)
        fields = np.stack([upsample_field(field, stride, mask.shape) for field in coarse_fields])
        labels = threshold_fields(fields, self._compartment_map.area_fractions, mask)
        strata = _assign_strata(labels, grid)[mask]
        # A stratum without donors is replaced by the preceding one that has some.
        available_strata = np.flatnonzero(np.bincount(self._donor_strata))
        strata = available_strata[np.maximum(np.searchsorted(available_strata, strata, "right") - 1, 0)]

        work.check()
        quantiles = []
        for matern in self._feature_materns:
            field = matern.draw(coarse_shape, pitch, rng)[0]
            standardised = (field - field.mean()) / (field.std() + 1e-9)
            quantiles.append(upsample_field(ndtr(standardised), stride, mask.shape)[mask])
        scores = _compute_lexicographic_score(quantiles)
        donor_map = np.zeros(mask.shape, int)
        donor_map[mask] = match_ranks(strata, scores, self._donor_strata, self._donor_scores)
        return Layout(grid, self._density[donor_map] * mask, donor_map, self._intensities)
