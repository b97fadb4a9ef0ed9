"""The statistics of one observed tissue, and their mean over the observations of one replicate."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tissue_core.array_types import Floats
from tissue_core.statistics.summary.numerics import divide_or_fill, to_finite_float

from .ratio_estimator import RatioEstimator
from .results import PopulationSummary
from .statistic_groups import COUNTS_GROUP, Precondition


@dataclass(frozen=True, eq=False)
class TissueStatistics:
    """All statistics of one tissue.

    Attributes
    ----------
    estimators : dict
        By group name, and by the keys in `reference`. Type axes follow `ReferenceStatistics.type_names`, with
        one more index for all other types.
    population : PopulationSummary
    mean_degree : float
        Without edge correction.
    preconditions : frozenset of str
        The values of `StatisticGroup.precondition` that the tissue meets.
    """

    estimators: dict[str, RatioEstimator]
    population: PopulationSummary
    mean_degree: float
    preconditions: frozenset[Precondition]


@dataclass(frozen=True, eq=False)
class ReplicateStatistics:
    """The mean statistics of the observations of one replicate: itself, or its virtual sections.

    Attributes
    ----------
    values, numerators : dict of ndarray
        Each estimator's value and total numerator, under the keys of `TissueStatistics.estimators`.
    count_dispersion : ndarray, shape (n_types,)
        `RatioEstimator.dispersion` of the type counts.
    population : PopulationSummary
    mean_degree : float
    has_source_counts : bool
        Whether the counts were taken from the source.
    part_count : int
        The number of sections or slabs in the observations.
    """

    values: dict[str, Floats]
    numerators: dict[str, Floats]
    count_dispersion: Floats
    population: PopulationSummary
    mean_degree: float
    has_source_counts: bool
    part_count: int

    @classmethod
    def from_observations(cls, observations: Sequence[TissueStatistics], part_count: int) -> Self:
        """Average the statistics of one or more observations."""
        estimators = {
            key: [entry.estimators[key] for entry in observations] for key in observations[0].estimators
        }
        return cls(
            values={key: _average(entry.value for entry in entries) for key, entries in estimators.items()},
            numerators={
                key: _average(entry.total_numerator for entry in entries)
                for key, entries in estimators.items()
            },
            count_dispersion=_average(entry.dispersion for entry in estimators[COUNTS_GROUP.name]),
            population=average_populations([entry.population for entry in observations]),
            mean_degree=float(_average(entry.mean_degree for entry in observations)),
            has_source_counts=all("same counts" in entry.preconditions for entry in observations),
            part_count=part_count,
        )


def average_populations(populations: Sequence[PopulationSummary]) -> PopulationSummary:
    """Return the mean of one or more `populations`. A type that one lacks counts as 0 there."""
    totals: Counter[str] = Counter()
    for population in populations:
        totals.update(population.type_counts)
    return PopulationSummary(
        cells=totals.total() / len(populations),
        density_per_mm2=to_finite_float(_average(entry.density_per_mm2 for entry in populations)),
        density_per_mm3=to_finite_float(_average(entry.density_per_mm3 for entry in populations)),
        packing_fraction=to_finite_float(_average(entry.packing_fraction for entry in populations)),
        type_counts={name: total / len(populations) for name, total in totals.items()},
    )


def _average(arrays: Iterable[ArrayLike | None]) -> Floats:
    """Return the elementwise mean of `arrays`, ignoring NaN and None. It is NaN where there is no value."""
    stack = np.array(list(arrays), float)
    return divide_or_fill(np.nansum(stack, axis=0), (~np.isnan(stack)).sum(axis=0), np.nan)
