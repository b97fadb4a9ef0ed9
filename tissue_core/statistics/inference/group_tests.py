"""Comparison of groups of patients on one non-negative value per patient.

There are two null hypotheses. Equal distributions are tested by permuting patients, with Welch's statistic
(Chung and Romano 2013). That test also rejects equal means if small, skewed groups differ in spread, so equal
means have a separate test: Welch's t on the log means, with degrees of freedom reduced for skew.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from tissue_core.array_types import Bools, Floats
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.work import Work

from .t_estimates import Estimate, apply_holm_correction, combine_estimates

PERMUTATION_COUNT = 9_999  # or all permutations, where there are fewer
_BATCH_SIZE = 2_000_000  # values permuted at a time, which bounds the memory
_VARIANCE_FLOOR = 0.01  # of the pooled variance, added to a group's: a few zeros must not outweigh the rest
_MAX_LOG_MARGIN = np.log(1e6)  # an interval wider than this factor is reported as unbounded
_MAX_VARIANCE_RATIO = 2  # a value with more variance than this multiple of the others' worsens their mean


@dataclass(frozen=True)
class Sample:
    """One group of patients.

    Attributes
    ----------
    values : ndarray, shape (n_patients,)
        Non-negative.
    sampling_variances : ndarray, shape (n_patients,)
        The variance of each value about the patient's true value.
    """

    values: Floats
    sampling_variances: Floats

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def variance(self) -> float:
        """Between patients; at least the sampling variance, since few discrete values can tie by chance."""
        return float(max(self.values.var(ddof=1), self.sampling_variances.mean()))


@dataclass(frozen=True)
class PairTest:
    """The comparison of two groups. Both p-values are Holm-adjusted for the number of pairs.

    Attributes
    ----------
    first, second : int
        Indices of the groups.
    ratio : float or None
        The second mean over the first. None if the first is 0.
    low, high : float or None
        The unadjusted 95% interval of `ratio`. None if it is unbounded.
    p_value : float
        Of equal distributions.
    mean_p_value : float
        Of equal means.
    is_permuted : bool
        Whether `p_value` is from a permutation test. Otherwise it is from a t test.
    """

    first: int
    second: int
    ratio: float | None
    low: float | None
    high: float | None
    p_value: float
    mean_p_value: float
    is_permuted: bool


@dataclass(frozen=True)
class GroupTests:
    """The tests of all groups.

    Attributes
    ----------
    p_value : float
        Of equal distributions in all groups.
    pairs : list of PairTest
        One for each unordered pair of groups.
    """

    p_value: float
    pairs: list[PairTest]


def assess_groups(
    samples: Sequence[Sample], *, permutation_count: int = PERMUTATION_COUNT, work: Work = Work()
) -> GroupTests:
    """Test all groups together and every pair.

    A pair that is too small for any permutation to be significant, such as 3 against 3, gets a t test.

    Parameters
    ----------
    samples : sequence of Sample
        Two or more groups of two or more patients. The order of patients does not affect the result.
    permutation_count : int
        Maximum number of permutations per test.
    work : Work

    Returns
    -------
    GroupTests
    """
    index_pairs = list(combinations(range(len(samples)), 2))

    def assess_pair(indices: tuple[int, int]) -> tuple[float, bool]:
        """Return the p-value of equal distributions, and whether it is from permutations."""
        first, second = (samples[index] for index in indices)
        if (
            len(index_pairs) * _compute_min_p_value(len(first.values), len(second.values))
            > SIGNIFICANCE_LEVEL
        ):
            return _compute_t_p_value(first, second), False
        return compute_permutation_p_value([first.values, second.values], permutation_count), True

    raw_p_values, is_permuted = zip(*work.map(assess_pair, index_pairs), strict=True)
    p_values = apply_holm_correction(raw_p_values)
    log_ratios = [_estimate_log_ratio(samples[first], samples[second]) for first, second in index_pairs]
    mean_p_values = apply_holm_correction(
        [float(estimate.p_value) if estimate else 1.0 for estimate in log_ratios]
    )
    pairs = []
    for index, (first, second) in enumerate(index_pairs):
        ratio = samples[second].mean / samples[first].mean if samples[first].mean else None
        low, high = _to_linear_interval(log_ratios[index]) or (None, None)
        adjusted = float(p_values[index]), float(mean_p_values[index])
        pairs.append(PairTest(first, second, ratio, low, high, *adjusted, is_permuted[index]))

    # The joint permutation test has little resolution if several groups are smaller than 4.
    size_counts = Counter(len(sample.values) for sample in samples)
    if len(samples) == 2 or size_counts[2] + size_counts[3] > 1:
        return GroupTests(float(p_values.min()), pairs)
    return GroupTests(
        compute_permutation_p_value([sample.values for sample in samples], permutation_count), pairs
    )


def compute_permutation_p_value(
    groups: Sequence[Floats], permutation_count: int = PERMUTATION_COUNT
) -> float:
    """Test equal distributions by permuting patients, with Welch's weighted sum of squares between groups.

    Parameters
    ----------
    groups : sequence of ndarray, shape (n_patients,)
        They are sorted first, so the result does not depend on the order of groups or patients.
    permutation_count : int
        Maximum number of permutations.

    Returns
    -------
    float
    """
    from scipy.stats import permutation_test  # imported here to keep it out of the server's start-up

    pooled = np.concatenate(groups)
    if not np.ptp(pooled):
        return 1.0
    variance_floor = _VARIANCE_FLOOR * pooled.var()

    def compute_statistic(*samples: Floats, axis: int) -> Floats:
        means = np.array([sample.mean(axis) for sample in samples])
        weights = np.array(
            [sample.shape[axis] / (sample.var(axis, ddof=1) + variance_floor) for sample in samples]
        )
        weighted_mean = (weights * means).sum(0) / weights.sum(0)
        return np.asarray((weights * (means - weighted_mean) ** 2).sum(0))

    result = permutation_test(
        sorted((np.sort(group) for group in groups), key=list),
        compute_statistic,
        vectorized=True,
        n_resamples=permutation_count,
        batch=max(1, _BATCH_SIZE // len(pooled)),
        alternative="greater",
        rng=0,
    )
    return float(result.pvalue)


def estimate_mean_interval(sample: Sample) -> tuple[float, float] | None:
    """Estimate the 95% interval of a group's mean, on the log scale.

    Parameters
    ----------
    sample : Sample

    Returns
    -------
    (float, float) or None
        None if the sample does not bound the mean.
    """
    return _to_linear_interval(_estimate_log_mean(sample)) if sample.mean and sample.variance else None


def find_imprecise_values(sample: Sample) -> Bools:
    """Find the values whose inclusion would make the group's mean less precise.

    A value's variance is its sampling variance plus the variance between patients, which is estimated as in
    DerSimonian and Laird (1986), so that imprecise values hardly affect it.

    Parameters
    ----------
    sample : Sample

    Returns
    -------
    ndarray of bool, shape (n_patients,)
    """
    values, variances = sample.values, sample.sampling_variances
    if len(values) < 2 or not variances.all():
        return np.zeros(len(values), bool)
    precisions = 1 / variances
    cochran_q = (precisions * (values - np.average(values, weights=precisions)) ** 2).sum()
    scale = precisions.sum() - np.square(precisions).sum() / precisions.sum()
    between_variance = max(0, (cochran_q - (len(values) - 1)) / scale)
    total_variances = variances + between_variance
    ascending = np.sort(total_variances)
    running_means = np.cumsum(ascending) / np.arange(1, len(values) + 1)
    # The more precise half is always kept, so one very precise value cannot exclude all others.
    start = (len(values) + 1) // 2
    outliers = ascending[start:][ascending[start:] > _MAX_VARIANCE_RATIO * running_means[start - 1 : -1]]
    return np.asarray(total_variances >= outliers.min(initial=np.inf))


def _compute_min_p_value(first_size: int, second_size: int) -> float:
    """Return the smallest permutation p-value. Swapping two groups of equal size gives the same statistic."""
    return (2 if first_size == second_size else 1) / comb(first_size + second_size, first_size)


def _compute_t_p_value(first: Sample, second: Sample) -> float:
    """Test equal means by Welch's t on the log means, or on the means if one of them is 0."""
    if not (first.variance or second.variance):
        return 1.0
    estimates = [
        Estimate(np.array(sample.mean), np.sqrt(sample.variance / len(sample.values)), len(sample.values) - 1)
        for sample in (first, second)
    ]
    if first.mean and second.mean:
        estimates = [
            Estimate(
                np.log(estimate.value), estimate.standard_error / estimate.value, estimate.degrees_of_freedom
            )
            for estimate in estimates
        ]
    return float(combine_estimates(estimates[1].value - estimates[0].value, *estimates).p_value)


def _estimate_log_mean(sample: Sample) -> Estimate:
    """Estimate the logarithm of the mean, by the delta method.

    Satterthwaite's degrees of freedom of a sample variance are about (n - 1) / (1 + excess kurtosis / 2).
    The excess kurtosis is taken to be that of a gamma distribution, 6 CV².
    """
    size, squared_cv = len(sample.values), sample.variance / sample.mean**2
    return Estimate(np.log(sample.mean), np.sqrt(squared_cv / size), (size - 1) / (1 + 3 * squared_cv))


def _estimate_log_ratio(first: Sample, second: Sample) -> Estimate | None:
    """Estimate log(second mean / first mean). Return None if a mean is 0, or if both variances are."""
    if not (first.mean and second.mean and (first.variance or second.variance)):
        return None
    return combine_estimates(
        np.log(second.mean / first.mean), _estimate_log_mean(first), _estimate_log_mean(second)
    )


def _to_linear_interval(estimate: Estimate | None) -> tuple[float, float] | None:
    """Convert a log-scale estimate to its 95% interval on the linear scale, or None if it is unbounded."""
    if estimate is None or not estimate.margin < _MAX_LOG_MARGIN:
        return None
    return float(np.exp(estimate.value - estimate.margin)), float(np.exp(estimate.value + estimate.margin))
