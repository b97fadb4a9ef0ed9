"""Differences from the source in standard errors, and the limits that independent samples stay within."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import fdtri

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.statistics.summary.numerics import divide_or_fill

from .block_statistics import BLOCK_COUNT
from .ratio_estimator import RatioEstimator
from .results import Mismatch
from .statistic_groups import StatisticGroup

MIN_TYPE_CELLS = 20  # with about one cell per block, a type's standard error is unreliable
# The probability that one check rejects independent samples. With it, nine sets in ten pass all checks.
FALSE_ALARM_RATE = 0.005
MAX_MATCHING_Z = 10.0  # no statistic of the replicates' mean may exceed this, however many there are


class Discrepancy(NamedTuple):
    """A summary of many z-scores.

    Attributes
    ----------
    mean_z : float
        The weighted mean of |z|.
    effective_count : float
        The number of independent statistics that the correlated ones are equivalent to.
    max_z : float
        The largest |z|.
    n_statistics : int
    tolerated_z : float
        The least limit of `max_z`.
    """

    mean_z: float
    effective_count: float
    max_z: float
    n_statistics: int
    tolerated_z: float = 0.0

    @classmethod
    def from_z(cls, z: float) -> Self:
        """Return the summary of a single z-score."""
        return cls(abs(z), 1, abs(z), 1)

    def compute_excess(self, n_samples: float, n_checks: int = 1, n_groups: int = 1) -> float:
        """Return the larger of `mean_z` and `max_z`, each over its limit, so that a value above 1 fails.

        The limit of `max_z` is that of one statistic, with a Bonferroni correction for the statistics of
        `n_groups` groups of this size. The other parameters are those of `compute_limit`.
        """
        n_single_checks = n_checks * n_groups * self.n_statistics
        max_z_limit = self.from_z(self.max_z).compute_limit(n_samples, n_single_checks)
        return max(
            self.mean_z / self.compute_limit(n_samples, n_checks),
            self.max_z / max(max_z_limit, self.tolerated_z),
        )

    def compute_limit(self, n_samples: float, n_checks: int = 1, level: float = FALSE_ALARM_RATE) -> float:
        """Compute the largest `mean_z` that passes.

        The mean of n independent samples differs from the source by sqrt(1 + 1/n) standard errors, and the
        mean square of k independent z-scores has an F distribution.

        Parameters
        ----------
        n_samples : float
            The number of tissues of the source's size whose mean is compared.
        n_checks : int
            The number of checks of this kind, for a Bonferroni correction.
        level : float
            The probability that any of those checks rejects independent samples.

        Returns
        -------
        float
        """
        error_degrees_of_freedom = self.effective_count * (BLOCK_COUNT - 1)
        mean_square = fdtri(self.effective_count, error_degrees_of_freedom, 1 - level / n_checks)
        return float(np.sqrt(mean_square * (1 + 1 / n_samples)))


@dataclass(frozen=True, eq=False)
class GroupScores:
    """The statistics of one group that have enough data to be judged. It is false if there are none.

    Attributes
    ----------
    group : StatisticGroup
    indices : ndarray, shape (n_statistics, n_axes)
        Each statistic's type indices, and then its level index.
    source, replicates : ndarray, shape (n_statistics,)
        The values that are compared.
    standard_errors, weights : ndarray, shape (n_statistics,)
    residuals : ndarray, shape (n_statistics, n_blocks)
        The source's block residuals, from which correlations between statistics are estimated.
    """

    group: StatisticGroup
    indices: Ints
    source: Floats
    replicates: Floats
    standard_errors: Floats
    weights: Floats
    residuals: Floats

    @classmethod
    def from_values(
        cls,
        group: StatisticGroup,
        source: RatioEstimator,
        values: Floats,
        numerators: Floats,
        type_counts: Floats,
    ) -> Self:
        """Score the statistics of a replicate, or the mean of several, against the source.

        Parameters
        ----------
        group : StatisticGroup
        source : RatioEstimator
            The group's statistics in the source.
        values, numerators : ndarray, with the shape of `source.value`
            The replicates' statistics, and their total numerators.
        type_counts : ndarray, shape (n_types,)
            The source's cell counts. The last type pools the rare types, and is never judged.

        Returns
        -------
        GroupScores
        """
        standard_errors = source.estimate_standard_error(values)
        event_counts = np.maximum(source.total_numerator, numerators)
        has_enough_events = event_counts >= source.min_event_count * source.cluster_size
        indices = np.argwhere(has_enough_events & np.isfinite(values + source.value) & (standard_errors > 0))

        cell_counts = np.append(type_counts[:-1], 0)[indices[:, : group.n_type_axes]]
        is_judged = (cell_counts >= MIN_TYPE_CELLS).all(axis=1)
        if group.is_relative:  # symmetric, so each pair of types counts once
            is_judged &= indices[:, 0] >= indices[:, 1]
        selection = tuple(indices[is_judged].T)
        return cls(
            group=group,
            indices=indices[is_judged],
            source=source.value[selection],
            replicates=values[selection],
            standard_errors=standard_errors[selection],
            # Common types weigh more, so the noise of many rare pairs neither hides nor causes a failure.
            weights=np.sqrt(cell_counts[is_judged].prod(axis=1)),
            residuals=source.residuals[:, *selection].T,
        )

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def z(self) -> Floats:
        """The z-scores, shape (n_statistics,)."""
        return (self.replicates - self.source) / self.standard_errors

    def select_types(self, *type_indices: int) -> Self:
        """Return the statistics whose leading indices are `type_indices`."""
        return self.select((self.indices[:, : len(type_indices)] == type_indices).all(axis=1))

    def select_same_type_pairs(self) -> Self:
        """Return the statistics of each type with itself. The group must have two type axes."""
        return self.select(self.indices[:, 0] == self.indices[:, 1])

    def find_worst_mismatch(self, type_names: Sequence[str], spacing: float) -> Mismatch:
        """Describe the statistic with the largest |z|, given the source's cell `spacing` in µm."""
        group, worst = self.group, np.abs(self.z).argmax()
        type_indices, level_indices = np.split(self.indices[worst], [group.n_type_axes])
        unit = spacing if group.has_levels_in_spacings else 1
        levels = [group.levels[index] for index in level_indices if group.levels]
        levels = [level if isinstance(level, str) else level * unit for level in levels]
        label = group.label.format(*(type_names[index] for index in type_indices), *levels)
        return Mismatch(label, float(self.source[worst]), float(self.replicates[worst]), float(self.z[worst]))

    def select(self, mask: Bools) -> Self:
        """Return the statistics where `mask`, shape (n_statistics,), is true."""
        return replace(self, **{name: array[mask] for name, array in vars(self).items() if name != "group"})


def compute_discrepancy(*group_scores: GroupScores) -> Discrepancy:
    """Combine the z-scores of one or more groups, giving each group the same total weight.

    Parameters
    ----------
    *group_scores : GroupScores
        None may be empty.

    Returns
    -------
    Discrepancy
        Its effective count is Satterthwaite's: the reciprocal of the weighted mean of the squared
        correlations between statistics.
    """
    weights = np.concatenate([scores.weights / scores.weights.sum() for scores in group_scores])
    weights = weights / len(group_scores)
    residuals = np.concatenate([scores.residuals for scores in group_scores])
    unit_residuals = divide_or_fill(residuals, np.linalg.norm(residuals, axis=1, keepdims=True))
    # This (n_blocks, n_blocks) matrix has the same sum of squares as the larger one between statistics.
    gram_matrix = (unit_residuals.T * weights) @ unit_residuals
    mean_squared_correlation = max(np.square(gram_matrix).sum(), weights @ weights)
    absolute_z = np.abs(np.concatenate([scores.z for scores in group_scores]))
    return Discrepancy(
        float(weights @ absolute_z),
        float(1 / mean_squared_correlation),
        float(absolute_z.max()),
        len(weights),
        MAX_MATCHING_Z if all(scores.group.is_high_resolution for scores in group_scores) else 0.0,
    )


def compute_expected_mean_z(n_samples: float) -> float:
    """Return the expected |z| of the mean of `n_samples` independent samples of the source's size."""
    return float(np.sqrt(2 / np.pi * (1 + 1 / n_samples)))
