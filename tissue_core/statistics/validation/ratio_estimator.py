"""A statistic as a ratio of sums over spatial blocks, with a standard error from the spread between them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.statistics.summary.numerics import divide_or_fill

# Of the numerator. A whole slide's sampling error is far below any difference that matters.
MIN_RELATIVE_ERROR = 0.03
MIN_EVENT_COUNT = 10  # events that are rarer in both tissues would only dilute a group's mean
QUADRANT_COUNT = 4  # blocks come from recursive bisection, so block k lies in quadrant k % 4


@dataclass(frozen=True, eq=False)
class RatioEstimator:
    """An array of statistics ``(scale * sum(numerator) / sum(denominator)) ** power``, summed over blocks.

    Attributes
    ----------
    numerator : ndarray, shape (n_blocks, ...)
        The other axes index the statistics: usually the focal type, then another type or a level.
    denominator : ndarray, broadcastable to the shape of `numerator`
    noise_model : {"binomial", "poisson", "continuous"}
        Whether the numerator counts a subset of the denominator's items, counts events without an upper
        bound, or sums real values. This decides the lower bound on its variance.
    cluster_size : ndarray or float
        The number of counts that occur together, such as the pixels of one void.
    scale : ndarray or float
    scale_residuals : ndarray or float
        Each block's contribution to the relative error of `scale`.
    power : float
    is_long_range : bool
        Whether one feature, such as a void or an isolated cell, can affect several blocks.
    min_error : ndarray or float
        A lower bound on the standard error, in the unit of the statistics.
    min_event_count : float
        A statistic is judged only if either tissue's numerator has this many clusters.
    """

    numerator: Floats
    denominator: Floats
    noise_model: Literal["binomial", "poisson", "continuous"] = "binomial"
    cluster_size: Floats | float = 1.0
    scale: Floats | float = 1.0
    scale_residuals: Floats | float = 0.0
    power: float = 1.0
    is_long_range: bool = False
    min_error: Floats | float = 0.0
    min_event_count: float = MIN_EVENT_COUNT

    @cached_property
    def total_numerator(self) -> Floats:
        """The numerator summed over blocks."""
        return np.asarray(self.numerator.sum(axis=0))

    @cached_property
    def total_denominator(self) -> Floats:
        """The denominator summed over blocks."""
        return np.asarray(self.denominator.sum(axis=0))

    @cached_property
    def value(self) -> Floats:
        """The statistics, which are NaN where the denominator is 0."""
        return self._compute_value(self.total_numerator)

    @cached_property
    def residuals(self) -> Floats:
        """Each block's contribution to the numerator's error, from the linearised ratio estimator."""
        rate = divide_or_fill(self.total_numerator, self.total_denominator)
        return np.asarray(
            self.numerator - rate * self.denominator + self.total_numerator * self.scale_residuals
        )

    @cached_property
    def dispersion(self) -> Floats:
        """The numerator's variance between blocks over its counting variance, and at least `cluster_size`."""
        return np.maximum(
            self._block_variance / self._compute_counting_variance(self.total_numerator), self.cluster_size
        )

    @cached_property
    def _block_variance(self) -> Floats:
        """The variance of `total_numerator`, from the spread between blocks."""
        variance = _estimate_variance_of_sum(self.residuals)
        if self.is_long_range:
            quadrant_residuals = self.residuals.reshape(-1, QUADRANT_COUNT, *variance.shape).sum(axis=0)
            variance = np.maximum(variance, _estimate_variance_of_sum(quadrant_residuals))
        return variance

    def estimate_standard_error(self, other_values: Floats) -> Floats:
        """Estimate the standard error of `value`, for comparing it with another tissue.

        A value that is low by chance also shows too little spread. The variance between blocks is therefore
        rescaled to that of a true value midway between the two tissues.

        Parameters
        ----------
        other_values : ndarray, with the shape of `value`
            The same statistics in the other tissue.

        Returns
        -------
        ndarray, with the shape of `value`
            At least the counting noise, `min_error`, and the effect of MIN_RELATIVE_ERROR in the numerator.
        """
        total = self.total_numerator
        other_total = other_values ** (1 / self.power) / self.scale * self.total_denominator
        midpoint = (total + other_total) / 2
        if self.noise_model == "continuous":
            variance = self._block_variance * np.maximum(divide_or_fill(midpoint, total), 1) ** 2
        else:
            variance = self.dispersion * self._compute_counting_variance(midpoint)
        numerator_error = np.maximum(np.sqrt(variance), MIN_RELATIVE_ERROR * total)
        return np.maximum(self._compute_value(total + numerator_error) - self.value, self.min_error)

    def _compute_counting_variance(self, count: Floats) -> Floats:
        """Return the binomial or Poisson variance of `count`, plus one cluster so that it is never 0."""
        if self.noise_model == "binomial":
            failure_probability = np.maximum(1 - divide_or_fill(count, self.total_denominator), 0)
            return np.asarray(count * failure_probability + self.cluster_size)
        return np.asarray(count + self.cluster_size)

    def _compute_value(self, total_numerator: Floats) -> Floats:
        """Return the statistics that `total_numerator` would give."""
        return (self.scale * divide_or_fill(total_numerator, self.total_denominator, np.nan)) ** self.power


def _estimate_variance_of_sum(residuals: Floats) -> Floats:
    """Return the variance of a sum over independent blocks, from `residuals` of shape (n_blocks, ...)."""
    n_blocks = len(residuals)
    return np.asarray(np.square(residuals).sum(axis=0) * n_blocks / (n_blocks - 1))
