"""The power of a study of two equal groups to detect a difference in a mean fraction, as in `group_tests`.

Small studies are simulated, because fractions are skewed. Each patient's fraction is drawn with the group's
mean and variance, from a distribution between the beta and the lognormal, and the patients are permuted.
Large studies use the normal approximation.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtr, ndtri

from tissue_core.array_types import Floats, Ints
from tissue_core.significance import SIGNIFICANCE_LEVEL

from .field_sampling import SamplingError
from .variance_components import DEFAULT_LOGNORMAL_WEIGHT

MIN_GROUP_SIZE = 4  # no permutation of 3 against 3 patients has p ≤ 0.05
MAX_SIMULATED_GROUP_SIZE = 120  # the normal approximation holds for larger groups
_SIMULATED_GROUP_SIZES = np.unique(
    np.geomspace(MIN_GROUP_SIZE, MAX_SIMULATED_GROUP_SIZE, 20).round().astype(int)
)
_STUDY_COUNT = 4_000  # gives the power to ±0.01
_PERMUTATION_COUNT = 399  # with the observed grouping 400, of which 5% is a whole number
_SATURATED_POWER = 0.999  # once it is reached, larger groups are not simulated
_TIE_TOLERANCE = 1e-5  # relative; covers the rounding error of float32 sums
_QUANTILE_COUNT = 1_024  # equally probable values that represent a distribution
_EXPONENT_BOUNDS = (0.5, 2.0)  # of the power transform that restores the variance lost by discretisation
_BISECTION_STEPS = 16  # locates that exponent to about 2e-5
_MIN_EFFECT = 1e-6  # a smaller ratio has the same power, and its square could underflow
# Relative to the variance of fractions that are all 0 or 1. A beta distribution has neither 0 nor 1.
_MIN_RELATIVE_VARIANCE, _MAX_RELATIVE_VARIANCE = 1e-6, 0.98


@dataclass(frozen=True)
class StudyDesign:
    """A planned comparison of two groups of equal size.

    Attributes
    ----------
    mean : float
        The first group's mean fraction of cells in contact.
    effect : float
        The second group's mean over the first's.
    patient_squared_cv, region_squared_cv : float
        Squared coefficients of variation between patients, and between a patient's regions.
    field_count : int
        Imaged fields per patient.
    sampling_error : SamplingError
        Over all of a patient's fields.
    lognormal_weight : float
        The shape of the distribution between patients; see `variance_components.CohortVariation`.
    """

    mean: float
    effect: float
    patient_squared_cv: float
    region_squared_cv: float
    field_count: int
    sampling_error: SamplingError
    lognormal_weight: float = DEFAULT_LOGNORMAL_WEIGHT

    def compute_variance(self, mean: float) -> float:
        """Compute the variance of one patient's measured fraction.

        Parameters
        ----------
        mean : float
            The mean fraction of the patient's group.

        Returns
        -------
        float
        """
        max_variance = mean * (1 - mean)
        patient_variance = mean**2 * self.patient_squared_cv
        region_variance = (mean**2 + patient_variance) * self.region_squared_cv
        cell_variance = max(max_variance - patient_variance - region_variance, 0)
        binomial_variance = cell_variance * self.sampling_error.binomial
        # The pilot cannot show whether this term scales with the mean or its square, so take the larger.
        spatial_variance = self.sampling_error.spatial * mean * max(mean, self.mean)
        total = patient_variance + region_variance / self.field_count + binomial_variance + spatial_variance
        return float(
            np.clip(total, _MIN_RELATIVE_VARIANCE * max_variance, _MAX_RELATIVE_VARIANCE * max_variance)
        )

    def compute_power(self, group_size: float) -> float:
        """Compute the probability that the study gives a significant result.

        Parameters
        ----------
        group_size : float
            Patients in each group, including those whose fields will be unusable.

        Returns
        -------
        float
        """
        return self._compute_usable_power(group_size * self.sampling_error.usable_fraction)

    def find_group_size(self, power: float) -> int:
        """Find the smallest group size that reaches a target power.

        Parameters
        ----------
        power : float
            Between 0 and 1.

        Returns
        -------
        int
            Patients in each group, including those whose fields will be unusable.
        """
        if power <= self._simulated_powers[-1]:
            sizes = range(MIN_GROUP_SIZE, MAX_SIMULATED_GROUP_SIZE + 1)
            usable_count = next(size for size in sizes if self._compute_usable_power(size) >= power)
        else:
            required_z = ndtri(1 - SIGNIFICANCE_LEVEL / 2) + ndtri(power)
            normal_count = ceil((required_z / self._standardised_difference) ** 2)
            usable_count = max(MAX_SIMULATED_GROUP_SIZE + 1, normal_count)
        return ceil(usable_count / self.sampling_error.usable_fraction)

    @property
    def max_patient_cv(self) -> float:
        """The largest CV between patients that both groups allow: that of fractions that are all 0 or 1."""
        return float(np.sqrt(1 / max(self._group_means) - 1))

    def _compute_usable_power(self, usable_count: float) -> float:
        """Return the power with `usable_count` usable patients in each group."""
        if usable_count <= MAX_SIMULATED_GROUP_SIZE:
            return float(np.interp(usable_count, _SIMULATED_GROUP_SIZES, self._simulated_powers, left=0))
        expected_z = self._standardised_difference * np.sqrt(usable_count)
        critical_z = ndtri(1 - SIGNIFICANCE_LEVEL / 2)
        normal_power = float(ndtr(expected_z - critical_z) + ndtr(-expected_z - critical_z))
        return max(normal_power, float(self._simulated_powers[-1]))

    @property
    def _group_means(self) -> tuple[float, float]:
        return self.mean, self.mean * max(self.effect, _MIN_EFFECT)

    @property
    def _standardised_difference(self) -> float:
        """The difference of the group means over its standard error with one patient in each group."""
        return float(np.ptp(self._group_means) / np.sqrt(sum(map(self.compute_variance, self._group_means))))

    @cached_property
    def _simulated_powers(self) -> Floats:
        """The power at each of `_SIMULATED_GROUP_SIZES`, made non-decreasing.

        With groups of equal size, the difference of sums ranks permutations as Welch's statistic does.
        """
        quantile_indices, sign_matrices = _draw_common_random_numbers()
        first, second = (
            self._compute_quantiles(mean)[indices]
            for mean, indices in zip(self._group_means, quantile_indices, strict=True)
        )
        powers = []
        for size, signs in zip(_SIMULATED_GROUP_SIZES, sign_matrices, strict=True):
            values = np.hstack([first[:, :size], second[:, :size]])  # (n_studies, 2 * size)
            differences = np.abs(values @ signs)  # (n_studies, n_groupings); column 0 is observed
            is_as_extreme = differences >= differences[:, :1] * (1 - _TIE_TOLERANCE)
            extreme_counts = np.count_nonzero(is_as_extreme, axis=1)
            powers.append(np.mean(extreme_counts <= SIGNIFICANCE_LEVEL * differences.shape[1]))
            if powers[-1] >= _SATURATED_POWER:
                break
        return np.maximum.accumulate(np.pad(powers, (0, len(_SIMULATED_GROUP_SIZES) - len(powers))))

    def _compute_quantiles(self, mean: float) -> NDArray[np.float32]:
        """Return the quantiles of a group's fractions, as relative deviations from the first group's mean."""
        variance = self.compute_variance(mean)
        probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
        concentration = mean * (1 - mean) / variance - 1
        beta = betaincinv(mean * concentration, (1 - mean) * concentration, probabilities)
        lognormal = np.exp(np.sqrt(np.log1p(variance / mean**2)) * ndtri(probabilities))
        # Only the variation between patients has a long tail; sampling error has none.
        weight = self.lognormal_weight * min(1, mean**2 * self.patient_squared_cv / variance)
        quantiles = (1 - weight) * beta + weight * mean * lognormal / lognormal.mean()
        return np.asarray(_match_variance(quantiles, variance / mean**2) * mean / self.mean - 1, np.float32)


def _match_variance(quantiles: Floats, target_variance: float) -> Floats:
    """Power-transform `quantiles` to a mean of 1 and the nearest attainable variance to `target_variance`.

    An affine transform would move each group's zeros to a different value, which any test would detect.
    """
    scaled = np.maximum(quantiles, np.finfo(float).tiny)
    scaled /= scaled.max()
    low, high = _EXPONENT_BOUNDS
    for _ in range(_BISECTION_STEPS):
        exponent = np.sqrt(low * high)
        values = scaled**exponent / np.mean(scaled**exponent)
        low, high = (exponent, high) if values.var() < target_variance else (low, exponent)
    return np.asarray(values)


@cache
def _draw_common_random_numbers() -> tuple[Ints, list[NDArray[np.float32]]]:
    """Draw the random numbers that all designs use, so that a better design never scores lower by chance.

    Returns
    -------
    quantile_indices : ndarray, shape (2, n_studies, MAX_SIMULATED_GROUP_SIZE)
        Each simulated patient's quantile, by group.
    sign_matrices : list of ndarray, shape (2 * group_size, 1 + n_permutations)
        For each simulated group size, the patients' groups as ±1: first as observed, then permuted.
    """
    rng = np.random.default_rng(0)
    sign_matrices = []
    for size in _SIMULATED_GROUP_SIZES:
        observed = np.repeat(np.array([1, -1], np.float32), size)
        permuted = rng.permuted(np.tile(observed, (_PERMUTATION_COUNT, 1)), axis=1)
        sign_matrices.append(np.vstack([observed, permuted]).T)
    shape = (2, _STUDY_COUNT, MAX_SIMULATED_GROUP_SIZE)
    return rng.integers(_QUANTILE_COUNT, size=shape, dtype=np.int32), sign_matrices
