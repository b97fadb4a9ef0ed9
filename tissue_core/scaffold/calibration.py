"""Shape statistics of a compartment map, and calibration of the Gaussian fields that reproduce them.

The fields' length and smoothness are chosen so that simulated maps match the source's. They are not
measurements of the tissue.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.kernel_density import BINOMIAL_TAPS, blur_field
from tissue_core.geometry.structure_tensor import compute_structure_tensor
from tissue_core.work import Work

from .compartments import measure_border_lengths, slice_lagged_pairs
from .gaussian_fields import (
    Matern,
    apply_correlation,
    choose_coarse_stride,
    downsample_map,
    get_map_width,
    threshold_fields,
)

# The grid of candidates, and the number of simulated maps for each.
CANDIDATE_LENGTH_COUNT = 10
CANDIDATE_SMOOTHNESSES = (0.5, 1.0, 2.0, 4.0)
CANDIDATE_CORRELATIONS = (0.0, 0.6, 0.85, 0.97, 1.0)  # from mutually adjacent compartments to nested ones
SIMULATION_COUNT = 2
MIN_LENGTH_UM = 5.0  # one pixel
CALIBRATION_SIDES = {2: 96, 3: 32}  # coarse pixels, by dimensions; enough for dozens of connected components
MAX_ASPECT_RATIO = 6.0  # at any larger ratio, a map looks the same: parallel stripes

# A compartment has a dominant component if all of these hold.
MIN_COMPONENT_FRACTION = 0.8  # of the compartment's area is in its largest connected component
MIN_INSCRIBED_BALL_FRACTION = 0.15  # of that component is in one ball, which excludes networks and stripes
MIN_WINDOW_FRACTION = 0.05  # a smaller compartment is a local feature
MAX_WINDOW_FRACTION = 0.55  # a larger one is the background that surrounds the others


def compute_two_point_probability(labels: Ints, lags: Ints) -> Floats:
    """Return, for each lag in pixels along any axis, the probability that two pixels have one label.

    `labels` has shape ([layers,] rows, columns), and is -1 outside the window.
    """
    is_inside, probabilities = labels >= 0, np.zeros(len(lags))
    for index, lag in enumerate(lags):
        pair_count = equal_count = 0
        for axis in range(labels.ndim):
            first, second = slice_lagged_pairs(labels, axis, lag)
            is_valid_pair = np.logical_and(*slice_lagged_pairs(is_inside, axis, lag))
            pair_count += int(np.count_nonzero(is_valid_pair))
            equal_count += int(np.count_nonzero(is_valid_pair & (first == second)))
        probabilities[index] = equal_count / max(pair_count, 1)
    return probabilities


def _is_single_compact_component(mask: Bools) -> bool:
    """Return whether most of `mask` is one connected component that is not a thin network."""
    components = ndimage.label(mask, np.ones((3,) * mask.ndim, bool))[0]
    largest = components == 1 + np.bincount(components.ravel(), minlength=2)[1:].argmax()
    inscribed_radius = ndimage.distance_transform_edt(np.pad(largest, 1)).max()
    is_connected = largest.sum() > MIN_COMPONENT_FRACTION * mask.sum()
    inscribed_measure = UNIT_BALL_MEASURES[mask.ndim] * inscribed_radius**mask.ndim
    return bool(is_connected and inscribed_measure > MIN_INSCRIBED_BALL_FRACTION * largest.sum())


@dataclass(frozen=True, eq=False)
class CompartmentMap:
    """A region's compartment labels, and the statistics of their shapes.

    Parameters
    ----------
    labels : ndarray of int, shape ([layers,] rows, columns)
        Each pixel's compartment, in spectral order; -1 outside the window.
    pixel_size : float
        In µm.
    bandwidth : float
        Kernel bandwidth in µm of the intensity maps that `labels` was derived from.
    """

    labels: Ints
    pixel_size: float
    bandwidth: float

    @cached_property
    def area_fractions(self) -> Floats:
        """The fraction of the window in each compartment, shape (n_compartments,)."""
        return np.asarray(np.bincount(self.labels[self.labels >= 0]) / (self.labels >= 0).sum())

    @cached_property
    def stride(self) -> int:
        """The side of a coarse pixel, in pixels."""
        return choose_coarse_stride(self.labels.shape, self.bandwidth, self.pixel_size)

    @cached_property
    def _coarse_labels(self) -> Ints:
        return downsample_map(self.labels, self.stride)

    @cached_property
    def _simulated_shape(self) -> tuple[int, ...]:
        """The shape of the maps that calibration simulates, in coarse pixels."""
        return tuple(min(side, CALIBRATION_SIDES[self.labels.ndim]) for side in self._coarse_labels.shape)

    @cached_property
    def _lags(self) -> Ints:
        """Up to seven geometrically spaced lags, in coarse pixels."""
        max_lag = max(get_map_width(self._simulated_shape) // 2, 1)
        return np.unique(np.geomspace(1, max_lag, 7).round().astype(int))

    @cached_property
    def _two_point_probability(self) -> Floats:
        return compute_two_point_probability(self._coarse_labels, self._lags)

    @property
    def has_dominant_component(self) -> bool:
        """Whether the first or last compartment is one compact component on the scale of the window."""
        return any(
            MIN_WINDOW_FRACTION < self.area_fractions[label] < MAX_WINDOW_FRACTION
            and _is_single_compact_component(self._coarse_labels == label)
            for label in (0, len(self.area_fractions) - 1)
        )

    @cached_property
    def anisotropy(self) -> Floats:
        """The elongation of the compartments' shapes, as `Matern` takes it; shape (d, d)."""
        indicators = (self.labels[..., None] == np.arange(len(self.area_fractions))).astype(np.float32)
        interior = ndimage.binary_erosion(self.labels >= 0, iterations=3)
        tensor = compute_structure_tensor(blur_field(indicators, BINOMIAL_TAPS), interior)
        eigenvalues, eigenvectors = np.linalg.eigh(tensor)
        # For an ellipse, the ratio of the tensor's eigenvalues is about the aspect ratio to the power 1.5.
        lengths = np.minimum((eigenvalues[-1] / (eigenvalues + 5e-4)) ** (2 / 3), MAX_ASPECT_RATIO).clip(
            min=1
        )
        stretches = lengths / lengths.prod() ** (1 / len(lengths))
        return np.asarray(eigenvectors * stretches**2 @ eigenvectors.T)

    def make_matern(self, length: float, smoothness: float) -> Matern:
        """Create a field model with this map's bandwidth and anisotropy.

        Parameters
        ----------
        length : float
            Correlation length in µm.
        smoothness : float
            The Matérn smoothness.

        Returns
        -------
        Matern
        """
        return Matern(length, smoothness, self.bandwidth, self.anisotropy)

    def calibrate(
        self, prior: tuple[float, float] | None, rng: np.random.Generator, work: Work
    ) -> tuple[Matern, float]:
        """Find the plurigaussian model whose simulated maps best match this one, by grid search.

        Parameters
        ----------
        prior : tuple of float, or None
            Length in µm and smoothness to use instead of searching for them.
        rng : numpy.random.Generator
        work : Work
            Cancellation.

        Returns
        -------
        matern : Matern
            The field model that best matches the two-point probability.
        correlation : float
            The correlation of the two fields that best matches which compartments are adjacent.
        """
        mask = np.ones(self._simulated_shape, bool)
        max_length = max(get_map_width(mask.shape) * self.stride * self.pixel_size / 3, MIN_LENGTH_UM)

        def simulate_maps(matern: Matern, correlation: float) -> list[Ints]:
            maps = []
            for _ in range(SIMULATION_COUNT):
                work.check()
                fields = matern.draw(mask.shape, self.stride * self.pixel_size, rng)
                maps.append(
                    threshold_fields(apply_correlation(fields, correlation), self.area_fractions, mask)
                )
            return maps

        matern = self.make_matern(*prior or (max_length / 4, 2.0))
        target_fraction = self._compute_unnested_fraction(self._coarse_labels)
        fraction_errors = [
            np.mean([self._compute_unnested_fraction(labels) for labels in simulate_maps(matern, candidate)])
            - target_fraction
            for candidate in CANDIDATE_CORRELATIONS
        ]
        correlation = CANDIDATE_CORRELATIONS[int(np.argmin(np.abs(fraction_errors)))]
        if prior is not None:
            return matern, correlation

        lengths = np.geomspace(MIN_LENGTH_UM, max_length, CANDIDATE_LENGTH_COUNT).tolist()
        candidates = [
            replace(matern, length=length, smoothness=smoothness)
            for length, smoothness in product(lengths, CANDIDATE_SMOOTHNESSES)
        ]
        residuals = [  # (n_candidates, SIMULATION_COUNT, n_lags)
            [self._compute_residuals(labels) for labels in simulate_maps(candidate, correlation)]
            for candidate in candidates
        ]
        squared_errors = np.square(np.mean(residuals, axis=1)).sum(axis=1)
        return candidates[int(np.argmin(squared_errors))], correlation

    def _compute_unnested_fraction(self, labels: Ints) -> float:
        """Return the fraction of compartment 0's border that is not with compartment 1."""
        border_lengths = measure_border_lengths(labels, len(self.area_fractions))[0]
        return float(border_lengths[2:].sum() / max(border_lengths.sum(), 1))

    def _compute_residuals(self, labels: Ints) -> Floats:
        """Return the weighted errors in the two-point probability of `labels`, shape (n_lags,).

        Short lags get more weight, because they determine the border length and thus the area of margins.
        """
        target = self._two_point_probability
        return np.asarray((compute_two_point_probability(labels, self._lags) - target) / (1.15 - target))
