"""Changes of cell counts in simulations, compared between two arms. An outcome is one such change."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtri, ndtri, stdtr

from tissue_core.array_types import Floats
from tissue_core.significance import SIGNIFICANCE_LEVEL

from .t_estimates import Estimate, apply_holm_correction, combine_estimates

DEFAULT_MARGIN = 0.1  # fraction of the reference arm's mean change
MAX_PLANNED_RUNS = 100_000  # in each arm; a larger number is of no practical use
PLANNED_POWER = 0.9  # the probability that the planned runs decide the test
MIN_MARGIN_CELLS = 1.0  # otherwise an outcome with a mean change near 0 makes every test inconclusive
MIN_COUNT_VARIANCE = 0.25  # a few runs can give equal counts by chance


def estimate_difference(arm: Floats, reference: Floats, reference_scale: Floats | float = 1.0) -> Estimate:
    """Estimate the difference of two arms' means by Welch's t.

    Parameters
    ----------
    arm : ndarray, shape (n_runs, n_outcomes)
        At least two runs.
    reference : ndarray, shape (n_reference_runs, n_outcomes)
        A single run is assumed to have the variance of `arm`.
    reference_scale : float or ndarray, shape (n_outcomes,)
        Factor on the standard error of the reference's mean.

    Returns
    -------
    Estimate
        The mean of `arm` minus that of `reference`, in cells.
    """
    difference = arm.mean(axis=0) - reference.mean(axis=0)
    arm_variance, reference_variance = _estimate_variances(arm, reference)
    arm_error = np.sqrt(arm_variance / len(arm))
    reference_error = reference_scale * np.sqrt(reference_variance / len(reference))
    if len(reference) == 1:
        return Estimate(difference, np.hypot(arm_error, reference_error), len(arm) - 1)
    return combine_estimates(
        difference,
        Estimate(difference, arm_error, len(arm) - 1),
        Estimate(difference, reference_error, len(reference) - 1),
    )


def _estimate_variances(arm: Floats, reference: Floats) -> tuple[Floats, Floats]:
    """Return both arms' variances between runs. A reference with one run gets the variance of `arm`."""
    return _estimate_variance(arm), _estimate_variance(reference if len(reference) > 1 else arm)


def _estimate_variance(runs: Floats) -> Floats:
    return np.maximum(runs.var(axis=0, ddof=1), MIN_COUNT_VARIANCE)


def adjust_p_values(p_values: Floats) -> Floats:
    """Apply Holm's correction, counting equal p-values as one test.

    A type's living and dead counts mirror each other until a cell divides or is removed.

    Parameters
    ----------
    p_values : ndarray, shape (n_outcomes,)

    Returns
    -------
    ndarray, shape (n_outcomes,)
    """
    distinct_values, inverse = np.unique(p_values, return_inverse=True)
    return apply_holm_correction(distinct_values)[inverse]


@dataclass(frozen=True)
class EquivalenceResult:
    """The result of `assess_equivalence`.

    Attributes
    ----------
    margin_cells : ndarray, shape (n_outcomes,)
        The equivalence margin in cells.
    within_margin : list of bool or None
        For each outcome. None means inconclusive.
    equivalent : bool or None
        Of all outcomes together. None means inconclusive.
    runs_needed : int or None
        The number of runs in each arm that would decide an inconclusive test at the observed means and
        variances. None if the test is decided, or if the number would exceed MAX_PLANNED_RUNS.
    """

    margin_cells: Floats
    within_margin: list[bool | None]
    equivalent: bool | None
    runs_needed: int | None


def assess_equivalence(pairs: Sequence[tuple[Floats, Floats]], margin: float) -> EquivalenceResult:
    """Test whether an arm's mean equals its reference's, within `margin`, in every outcome.

    Two one-sided tests at 2.5% each, which is the 95% interval lying inside the margin (Schuirmann 1987,
    J Pharmacokinet Biopharm 15:657). Equivalence requires all outcomes, so it needs no correction for their
    number (Berger 1982, Technometrics 24:295). Non-equivalence requires only one, so it is corrected.

    Parameters
    ----------
    pairs : sequence of (arm, reference)
        One pair for each region, as in `estimate_difference`, with at least one outcome.
    margin : float
        Fraction of the absolute mean of the reference.

    Returns
    -------
    EquivalenceResult
        With the outcomes of all pairs concatenated.
    """
    columns = np.concatenate(
        [_compare_with_margin(arm, reference, margin) for arm, reference in pairs], axis=1
    )
    margin_cells, excess, p_inside, run_variance = columns
    is_inside = p_inside <= SIGNIFICANCE_LEVEL / 2
    is_outside = adjust_p_values(2 * (1 - p_inside)) <= SIGNIFICANCE_LEVEL
    within_margin = [
        True if inside else False if outside else None
        for inside, outside in zip(is_inside, is_outside, strict=True)
    ]
    if is_outside.any() or is_inside.all():
        return EquivalenceResult(margin_cells, within_margin, bool(is_inside.all()), None)
    test_count = len(np.unique(p_inside))
    runs_needed = max(
        _estimate_run_count(excess[~is_inside], run_variance[~is_inside], test_count),
        1 + min(len(runs) for pair in pairs for runs in pair),
    )
    return EquivalenceResult(
        margin_cells, within_margin, None, int(runs_needed) if runs_needed <= MAX_PLANNED_RUNS else None
    )


def _compare_with_margin(arm: Floats, reference: Floats, margin: float) -> Floats:
    """Return rows of margin in cells, |difference| - margin, its one-sided p-value and variance per run."""
    reference_mean = reference.mean(axis=0)
    relative_margin = margin * np.abs(reference_mean)
    margin_cells = np.maximum(relative_margin, min(MIN_MARGIN_CELLS, relative_margin.max()))
    # The margin is itself estimated from the reference. For the bound (1 + margin) * reference_mean, that
    # scales the reference's error by 1 + margin (Sasabuchi 1988, Ann Inst Stat Math 40:93).
    is_larger = np.abs(arm.mean(axis=0)) > np.abs(reference_mean)
    reference_scale = 1 + margin * is_larger
    difference = estimate_difference(arm, reference, reference_scale)
    excess = np.abs(difference.value) - margin_cells
    arm_variance, reference_variance = _estimate_variances(arm, reference)
    p_inside = stdtr(difference.degrees_of_freedom, excess / difference.standard_error)
    return np.array([margin_cells, excess, p_inside, arm_variance + reference_scale**2 * reference_variance])


def _estimate_run_count(excess: Floats, run_variance: Floats, test_count: int) -> float:
    """Return the runs per arm until one outcome is outside the margin or, if none can be, all are inside."""
    exceeds_margin = excess > 0
    critical_z = ndtri(1 - SIGNIFICANCE_LEVEL / 2 / np.where(exceeds_margin, test_count, 1))
    with np.errstate(divide="ignore", over="ignore"):
        normal_count = run_variance * ((critical_z + ndtri(PLANNED_POWER)) / excess) ** 2
    run_counts = np.ceil(normal_count + critical_z**2 / 2)  # Guenther's correction from normal to t
    return float(run_counts[exceeds_margin].min() if exceeds_margin.any() else run_counts.max())


@dataclass(frozen=True)
class VarianceComponents:
    """The sources of one outcome's variance between the replicates' runs.

    Attributes
    ----------
    seed_sd, tissue_sd : float
        Standard deviations due to the simulator's seed and to the tissue, in cells.
    tissue_fraction : float
        The tissue's fraction of the variance.
    low, high : float
        The 95% interval of `tissue_fraction`.
    """

    seed_sd: float
    tissue_sd: float
    tissue_fraction: float
    low: float
    high: float


def estimate_variance_components(replicates: Floats, source: Floats) -> VarianceComponents | None:
    """Split one outcome's variance between the tissue and the simulator's seed.

    Parameters
    ----------
    replicates, source : ndarray, shape (n_runs,)
        The source's runs differ by their seed alone, the replicates' by tissue and seed.

    Returns
    -------
    VarianceComponents or None
        With the F interval of a ratio of variances. None if an arm has one run or `replicates` is constant.
    """
    if min(len(replicates), len(source)) < 2 or not np.ptp(replicates):
        return None
    total_variance, seed_variance = _estimate_variance(replicates), _estimate_variance(source)
    quantiles = fdtri(
        len(source) - 1, len(replicates) - 1, [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2]
    )
    seed_fractions = seed_variance / total_variance / np.array([1, *quantiles])
    fraction, low, high = np.clip(1 - seed_fractions, 0, 1).tolist()
    return VarianceComponents(
        float(np.sqrt(seed_variance)), float(np.sqrt(total_variance * fraction)), fraction, low, high
    )
