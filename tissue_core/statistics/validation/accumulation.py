"""Running statistics of any number of replicates, with only a few in memory at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.geometry.neighbours import CHUNK_SIZE
from tissue_core.statistics.summary.numerics import divide_or_fill
from tissue_core.window import Window
from tissue_core.work import Work

from .reference import ReferenceStatistics, ReplicateScores
from .results import PopulationSummary
from .tissue_statistics import ReplicateStatistics, average_populations
from .views import Observation
from .window_selection import select_window


class RunningMoments:
    """The elementwise mean, standard deviation and range of a stream of arrays, ignoring NaN.

    Attributes
    ----------
    minimum, maximum : ndarray
        With the shape of the arrays, and NaN where no value has been added.
    """

    def __init__(self) -> None:
        self._count = self._sum = self._sum_of_squares = np.zeros(())
        self.minimum = self.maximum = np.full((), np.nan)

    def add(self, values: Floats) -> None:
        """Include one more array, with the shape of the earlier ones."""
        filled_values = np.nan_to_num(values)
        self._count = self._count + ~np.isnan(values)
        self._sum = self._sum + filled_values
        self._sum_of_squares = self._sum_of_squares + filled_values**2
        self.minimum = np.fmin(self.minimum, values)
        self.maximum = np.fmax(self.maximum, values)

    @property
    def mean(self) -> Floats:
        """The mean, which is NaN where there is no value."""
        return divide_or_fill(self._sum, self._count, np.nan)

    @property
    def sd(self) -> Floats:
        """The sample standard deviation, which is NaN where there are fewer than two values."""
        squared_deviations = np.maximum(self._sum_of_squares - self._count * self.mean**2, 0)
        return np.sqrt(divide_or_fill(squared_deviations, self._count - 1, np.nan))


class EnsembleAccumulator:
    """The running statistics of the replicates that have been measured.

    Attributes
    ----------
    values, numerators : dict of RunningMoments
        Of each estimator's value and total numerator, under the keys of `TissueStatistics.estimators`.
    mean_degree : RunningMoments
    count_dispersion : RunningMoments
        Of `RatioEstimator.dispersion` of the type counts.
    has_source_counts : bool
        Whether the counts of every replicate were taken from the source.
    replicate_scores : list of ReplicateScores
        In the order of the replicates.
    outline_count : int
        The number of replicates that were measured in their outline.
    part_count : int
        The number of sections or slabs that were measured, which counts an uncut replicate as one.
    """

    def __init__(self) -> None:
        self.values: dict[str, RunningMoments] = defaultdict(RunningMoments)
        self.numerators: dict[str, RunningMoments] = defaultdict(RunningMoments)
        self.mean_degree = RunningMoments()
        self.count_dispersion = RunningMoments()
        self.has_source_counts = True
        self.replicate_scores: list[ReplicateScores] = []
        self.outline_count = 0
        self.part_count = 0
        self._populations: list[PopulationSummary] = []

    def add(self, statistics: ReplicateStatistics, scores: ReplicateScores, uses_outline: bool) -> None:
        """Include one replicate."""
        self.replicate_scores.append(scores)
        self.outline_count += uses_outline
        self.part_count += statistics.part_count
        for key, values in statistics.values.items():
            self.values[key].add(values)
            self.numerators[key].add(statistics.numerators[key])
        self.count_dispersion.add(statistics.count_dispersion)
        self.has_source_counts &= statistics.has_source_counts
        self.mean_degree.add(np.array(statistics.mean_degree))
        self._populations.append(statistics.population)

    @property
    def n_replicates(self) -> int:
        """The number of replicates."""
        return len(self.replicate_scores)

    @property
    def effective_sample_size(self) -> float:
        """The number of samples of the source's size whose mean is as precise as that of the replicates."""
        return self.n_replicates**2 / sum(1 / scores.relative_size for scores in self.replicate_scores)

    @property
    def population(self) -> PopulationSummary:
        """The mean population of the replicates."""
        return average_populations(self._populations)


def measure_replicates(
    references: Sequence[ReferenceStatistics],
    source: Observation,
    replicates: Iterable[Cells],
    window: Window | None,
    total: int | None,
    work: Work,
) -> list[EnsembleAccumulator]:
    """Measure and score replicates in batches, releasing each batch before reading the next.

    Parameters
    ----------
    references : sequence of ReferenceStatistics
        One for each view.
    source : Observation
        The whole source, in its window.
    replicates : iterable of Cells
    window : Window or None
        The replicates' window. If None, `select_window` chooses one for each.
    total : int or None
        The number of replicates, if it is known, for progress reports.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    list of EnsembleAccumulator
        One for each of `references`.
    """

    def measure_replicate(
        cells: Cells, work: Work
    ) -> list[tuple[ReplicateStatistics, ReplicateScores, bool]]:
        replicate = Observation(cells, window or select_window(cells, source.cells, source.window))
        uses_outline = window is None and replicate.window is not source.window
        return [(*reference.measure_replicate(replicate, work), uses_outline) for reference in references]

    ensembles = [EnsembleAccumulator() for _ in references]
    for batch in _iter_batches(iter(replicates), work.workers):
        replicate_work = replace(work, workers=max(work.workers // len(batch), 1))
        for results in work.map(partial(measure_replicate, work=replicate_work), batch):
            for ensemble, result in zip(ensembles, results, strict=True):
                ensemble.add(*result)
        n_done = ensembles[0].n_replicates
        expected_count = n_done + 1 if total is None else max(total, n_done)
        work.report("comparing", n_done / expected_count)
    return ensembles


def _iter_batches(replicates: Iterator[Cells], n_workers: int) -> Iterator[list[Cells]]:
    """Yield small tissues one per worker, and a large one alone, since its chunks occupy all workers."""
    for first in replicates:
        is_small = len(first) < n_workers * CHUNK_SIZE
        yield [first, *islice(replicates, n_workers - 1 if is_small else 0)]
