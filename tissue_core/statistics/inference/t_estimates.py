"""Student's t estimates of means and their differences, and Holm's correction for multiple tests."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from tissue_core.array_types import Floats
from tissue_core.significance import SIGNIFICANCE_LEVEL


@dataclass(frozen=True)
class Estimate:
    """A t-distributed estimate of one or more quantities.

    Attributes
    ----------
    value, standard_error : ndarray
        Of the same shape and unit.
    degrees_of_freedom : float or ndarray
        If it is 0, `margin` and `p_value` are NaN.
    """

    value: Floats
    standard_error: Floats
    degrees_of_freedom: Floats | float

    @property
    def margin(self) -> Floats:
        """Half the width of the 95% confidence interval."""
        return np.asarray(stdtrit(self.degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * self.standard_error)

    @property
    def p_value(self) -> Floats:
        """Two-sided, against a value of 0."""
        return np.asarray(2 * stdtr(self.degrees_of_freedom, -np.abs(self.value / self.standard_error)))


def estimate_mean(samples: Floats) -> Estimate:
    """Estimate the mean along the first axis.

    Parameters
    ----------
    samples : ndarray, shape (n_samples, ...)

    Returns
    -------
    Estimate
        Its standard error is NaN for a single sample.
    """
    sample_count, mean = len(samples), samples.mean(axis=0)
    standard_error = (
        samples.std(axis=0, ddof=1) / np.sqrt(sample_count) if sample_count > 1 else mean * np.nan
    )
    return Estimate(mean, standard_error, sample_count - 1)


def combine_estimates(value: Floats, *terms: Estimate) -> Estimate:
    """Attach to a sum or difference of independent estimates its error, by the Welch-Satterthwaite equation.

    Parameters
    ----------
    value : ndarray
        The sum or difference.
    *terms : Estimate
        Only their standard errors and degrees of freedom are used.

    Returns
    -------
    Estimate
    """
    variance = np.sum([term.standard_error**2 for term in terms], axis=0)
    denominator = np.sum([term.standard_error**4 / term.degrees_of_freedom for term in terms], axis=0)
    return Estimate(value, np.sqrt(variance), variance**2 / denominator)


def apply_holm_correction(p_values: ArrayLike) -> Floats:
    """Adjust p-values to control the family-wise error rate.

    Parameters
    ----------
    p_values : array_like, shape (n_tests,)

    Returns
    -------
    ndarray, shape (n_tests,)

    References
    ----------
    Holm (1979), Scandinavian Journal of Statistics 6:65.
    """
    unadjusted = np.asarray(p_values, float)
    order, adjusted = np.argsort(unadjusted), np.empty(len(unadjusted))
    adjusted[order] = np.maximum.accumulate(unadjusted[order] * np.arange(len(unadjusted), 0, -1))
    return np.minimum(adjusted, 1)
