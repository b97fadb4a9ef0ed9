"""Monte Carlo tests of several counts at once, and the confidence intervals that invert them."""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.significance import SIGNIFICANCE_LEVEL

_ANSCOMBE_OFFSET = 3 / 8  # the constant of Anscombe's variance-stabilising transform of a Poisson count
_MIN_MEAN_COUNT = 1e-9  # keeps an interval finite where one null distribution expects no contact
_TIE_DECIMALS = 9  # scaled deviations that agree to this many decimals are tied
_TIE_TOLERANCE = 10.0**-_TIE_DECIMALS


class CountTests(NamedTuple):
    """The tests of several counts against one or more null distributions.

    Attributes
    ----------
    z : ndarray, shape (n_counts,)
        The signed, scaled deviation that is nearest to 0 over the distributions.
    p_values : ndarray, shape (n_counts,)
        Two-sided, and corrected for the number of counts.
    expected : ndarray, shape (n_counts,)
        The value nearest to the observed count in the range of `means`.
    means : ndarray, shape (n_distributions, n_counts)
    margins : ndarray, shape (n_distributions, n_counts)
        The largest deviation from the mean that is not significant.
    """

    z: Floats
    p_values: Floats
    expected: Floats
    means: Floats
    margins: Floats


def assess_counts(observed: Floats, null_samples: Floats | Ints) -> CountTests:
    """Test counts against several null distributions, by an intersection-union test.

    A count is significant only if it deviates from every distribution, in the same direction.

    Parameters
    ----------
    observed : ndarray, shape (n_counts,)
    null_samples : ndarray, shape (n_distributions, n_null, n_counts)

    Returns
    -------
    CountTests

    References
    ----------
    Westfall and Young (1993), Resampling-Based Multiple Testing: the single-step maxT correction.
    """
    tests = [_run_max_t_test(observed, samples) for samples in null_samples]
    z, p_values, means, margins = (np.array(values) for values in zip(*tests, strict=True))
    has_one_direction = (z > 0).all(axis=0) | (z < 0).all(axis=0)
    return CountTests(
        z=np.clip(0, z.min(axis=0), z.max(axis=0)),
        p_values=np.where(has_one_direction, p_values.max(axis=0), 1.0),
        expected=np.clip(observed, means.min(axis=0), means.max(axis=0)),
        means=means,
        margins=margins,
    )


def compute_effect_interval(
    observed: float, means: Floats, margins: Floats, cell_count: int
) -> tuple[float, float]:
    """Invert the test of one count: find the effects e with |observed - e * mean| <= margin * sqrt(e).

    This is a quasi-Poisson score interval, whose condition at e = 1 is the acceptance region of the test.

    Parameters
    ----------
    observed : float
        The observed count.
    means, margins : ndarray, shape (n_distributions,)
        The count's columns of `CountTests`.
    cell_count : int
        The largest possible count.

    Returns
    -------
    low, high : float
        Bounds on observed over expected that cover the intervals of all distributions.
    """
    means = np.maximum(means, _MIN_MEAN_COUNT)
    discriminant_root = np.sqrt(margins**2 + 4 * means * observed)
    max_effect = np.maximum(cell_count / means, 1)
    low = (2 * observed / (discriminant_root + margins)) ** 2
    high = np.minimum(((discriminant_root + margins) / (2 * means)) ** 2, max_effect)
    return float(low.min()), float(high.max())


def _run_max_t_test(observed: Floats, null_samples: Floats | Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """Return z, p-values, means and margins, each (n_counts,), against `null_samples` (n_null, n_counts).

    The observed counts are standardised together with the null samples, so the test is exact. A deviation d
    is scaled as 2 (sqrt(d + v) - sqrt(v)), where v is the variance plus Anscombe's offset. Without that, one
    chance contact between two rare types would outweigh every common pair.
    """
    counts = np.vstack([observed, null_samples], dtype=float)  # (sample_count, n_counts); row 0 is observed
    sample_count = len(counts)

    # Winsorising keeps an extreme observation from widening its envelope.
    winsorised = np.sort(counts, axis=0)
    winsorised[0], winsorised[-1] = winsorised[1], winsorised[-2]
    means = winsorised.mean(axis=0).round(_TIE_DECIMALS).clip(min=0)
    winsorised -= means
    offset_variances = np.einsum("sc,sc->c", winsorised, winsorised) / sample_count + _ANSCOMBE_OFFSET

    # Half the scaled deviations, computed in place because allocation costs more than the arithmetic.
    counts -= means
    half_scores = np.abs(counts, out=counts)
    half_scores += offset_variances
    np.sqrt(half_scores, out=half_scores)
    half_scores -= np.sqrt(offset_variances)

    observed_scores = (2 * half_scores[0]).round(_TIE_DECIMALS)
    max_scores = np.sort(2 * half_scores.max(axis=1)).round(_TIE_DECIMALS)  # (sample_count,)
    p_values = (sample_count - np.searchsorted(max_scores, observed_scores)) / sample_count
    critical_score = max_scores[-1 - int(SIGNIFICANCE_LEVEL * sample_count)]
    margins = ((critical_score + _TIE_TOLERANCE / 2) / 2 + np.sqrt(offset_variances)) ** 2 - offset_variances
    return observed_scores * np.sign(observed - means), p_values, means, margins
