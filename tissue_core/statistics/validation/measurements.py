"""The comparison of per-cell measurements between replicates and their source, within each cell type.

Every statistic is a mean over the cells of one type, of values standardised as in the source. Its standard
error comes from the spread between spatial blocks of the source, and is at least that of independent cells.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from scipy.special import stdtrit

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.blocks import STRIP_COUNT, assign_strip_blocks
from tissue_core.recipe import Recipe
from tissue_core.statistics.summary.effect_screening import (
    MIN_RECEIVER_COUNT,
    MIN_SENDER_COUNT,
    find_neighbour_effects,
)
from tissue_core.statistics.summary.neighbour_effects import NeighbourEffect, find_cells
from tissue_core.statistics.summary.spatial_lag import (
    CONTEXT_TYPE_COUNT,
    LAG_NEIGHBOUR_COUNT,
    MAX_MEASUREMENT_COUNT,
    LagMatrix,
    Standardiser,
    build_lag_matrix,
    compute_neighbourhood_features,
    standardise_columns,
)
from tissue_core.statistics.summary.summary_functions import (
    KNN_NEIGHBOUR_COUNT,
    find_nearest_cells,
    sort_types_by_count,
)
from tissue_core.work import Work

from .results import Group, Mismatch, Role
from .z_scores import FALSE_ALARM_RATE

MIN_VARYING_CELLS = 30  # cells of a type whose value differs from the median; fewer are uninformative
COLUMN_BATCH_SIZE = 32  # bounds the dense columns in memory; correlations are judged within a batch
STRIP_BLOCK_COUNT = STRIP_COUNT**2
# Independent samples have a mean |z| of 0.8. The margin allows for correlation between measurements.
BASE_MEAN_Z_LIMIT = 1.3
# Lower bounds on the standard error of a neighbour effect's correlation, so that a large source does not fail
# replicates that keep nearly all of the effect.
MIN_EFFECT_ERROR = 0.02
MIN_RELATIVE_EFFECT_ERROR = 0.05


class _Moment(IntEnum):
    """The kinds of statistic. Each is one group of the result, and its value indexes lists of arrays."""

    MEAN_VALUE = 0  # shape (n_columns,)
    PAIR_COVARIANCE = 1  # shape (n_columns, n_columns)
    FEATURE_COVARIANCE = 2  # with the neighbourhood features, shape (n_columns, n_features)
    LAG_COVARIANCE = 3  # with the spatial lag, shape (n_columns,)


# The name of each group, its meaning, and a template that describes one of its statistics.
_GROUP_TEXTS = {
    _Moment.MEAN_VALUE: (
        "measurement levels",
        "each measurement's mean in each type",
        "mean {measurement} of {type_name}",
    ),
    _Moment.PAIR_COVARIANCE: (
        "measurement pairs",
        "correlations between measurements in each type",
        "{measurement} with {covariate} in {type_name}",
    ),
    _Moment.FEATURE_COVARIANCE: (
        "measurements by neighbourhood",
        "their dependence on nearby types and density",
        "{measurement} of {type_name} by {covariate}",
    ),
    _Moment.LAG_COVARIANCE: (
        "measurement patches",
        f"their similarity among the {LAG_NEIGHBOUR_COUNT} nearest same-type cells",
        "patchiness of {measurement} in {type_name}",
    ),
}
_EFFECT_GROUP_TEXT = ("measurements across types", "their dependence on measurements of nearby other types")


@dataclass(frozen=True)
class _SourceBatch:
    """The source's statistics for a batch of columns in one type. The lists are indexed by `_Moment`."""

    type_name: str
    column_names: list[str]
    standardiser: Standardiser
    values: list[Floats]
    standard_errors: list[Floats]


@dataclass(frozen=True)
class _EffectStatistic:
    """The correlation of an effect's response with its exposure, in the source and in the replicates."""

    effect: NeighbourEffect
    source_value: float
    standard_error: float
    replicate_values: list[float] = field(default_factory=list)

    @staticmethod
    def from_source(effect: NeighbourEffect, source: Cells) -> _EffectStatistic:
        """Measure `effect` in `source`."""
        response, regressors = effect.compute_variables(source)
        exposure, cell_count = regressors[:, 0], len(response)
        correlation = float(response @ exposure) / cell_count
        influences = response * exposure - correlation * (response**2 + exposure**2) / 2
        blocks = assign_strip_blocks(source.positions[find_cells(source, (effect.receiver_type,))])
        block_error = float(_estimate_block_error(np.bincount(blocks, influences), cell_count))
        min_error = max(MIN_EFFECT_ERROR, MIN_RELATIVE_EFFECT_ERROR * abs(correlation))
        standard_error = max(block_error, cell_count**-0.5, min_error)
        return _EffectStatistic(effect, correlation, standard_error)

    def add_replicate(self, replicate: Cells, column_names: Sequence[str]) -> None:
        """Record the correlation in `replicate`, if it has the effect's measurements and cell types."""
        effect = self.effect
        if (
            {effect.response, effect.signal} <= set(column_names)
            and replicate.type_counts.get(effect.receiver_type, 0) >= MIN_RECEIVER_COUNT
            and len(find_cells(replicate, effect.sender_types)) >= MIN_SENDER_COUNT
        ):
            response, regressors = effect.compute_variables(replicate)
            self.replicate_values.append(float(response @ regressors[:, 0]) / len(response))

    def compute_mismatch(self) -> Mismatch:
        """Compare the replicates' mean with the source."""
        effect, mean = self.effect, float(np.mean(self.replicate_values))
        z = (mean - self.source_value) / self.standard_error / (1 + 1 / len(self.replicate_values)) ** 0.5
        senders = effect.sender_types[0] if len(effect.sender_types) == 1 else "other types"
        label = (
            f"{effect.response} of {effect.receiver_type} by {effect.signal} of {senders} "
            f"within {effect.ring_radii[-1]:.0f} µm"
        )
        return Mismatch(label, self.source_value, mean, z)


class MeasurementValidator:
    """Accumulates the measurement statistics of a stream of replicates, and compares them with the source's.

    The columns are those that the source has in common with the first replicate that has measurements.

    Parameters
    ----------
    source : Cells
        It need not have measurements.
    work : Work
        Threads and cancellation.
    """

    def __init__(self, source: Cells, work: Work) -> None:
        self._source = source
        self._work = work
        self._context_types = sort_types_by_count(source)[:CONTEXT_TYPE_COUNT]
        self._has_measured_replicates = False
        self._batches: list[_SourceBatch] = []
        self._effect_statistics: list[_EffectStatistic] = []
        # By batch index: the sum over replicates of each moment, and the number of those replicates.
        self._moment_sums: dict[int, list[Floats]] = {}
        self._replicate_counts: dict[int, int] = {}

    def accumulate(
        self, replicates: Iterable[Cells], select_sample: Callable[[Cells], Cells] | None = None
    ) -> Iterator[Cells]:
        """Yield `replicates` unchanged, accumulating the statistics of each, or of its selected sample."""
        for replicate in replicates:
            cells = select_sample(replicate) if select_sample and replicate.measurements else replicate
            if cells.measurements is not None:
                if not self._has_measured_replicates:
                    self._batches = list(self._measure_source(set(cells.measurements.names)))
                    if self._batches:
                        self._effect_statistics = [
                            _EffectStatistic.from_source(effect, self._source)
                            for effect in find_neighbour_effects(self._source, self._work)
                        ]
                    self._has_measured_replicates = True
                if self._source.measurements is not None:
                    self._add_replicate(cells, cells.measurements.names)
            yield replicate

    @property
    def notes(self) -> list[str]:
        """A note that says why measurements were not judged, if any tissue has some."""
        if self._moment_sums:
            return []
        if self._has_measured_replicates and self._source.measurements:
            reason = (
                f"the source and the replicates share none that varies in {MIN_VARYING_CELLS} cells of a type"
            )
        elif self._has_measured_replicates:
            reason = "only the replicates have any. See the option `measurements`"
        elif self._source.measurements:
            reason = "only the source has any. See the option `measurements`"
        else:
            return []
        return [f"Measurements were not judged: {reason}."]

    def evaluate_groups(self, recipe: Recipe | None) -> list[tuple[Group, Mismatch]]:
        """Judge the replicates that have been accumulated.

        A group fails if its mean |z| exceeds its limit, or if its largest |z| is significant in a t-test at
        FALSE_ALARM_RATE with a Bonferroni correction.

        Parameters
        ----------
        recipe : Recipe or None
            The settings with which the replicates were generated, if they are known.

        Returns
        -------
        list of (Group, Mismatch)
            Each group that has any statistics, with its worst one.
        """
        role: Role = "unknown" if recipe is None else "aimed at"
        scores = [
            (name, meaning, *self._score_moment(moment))
            for moment, (name, meaning, _) in _GROUP_TEXTS.items()
        ]
        scores.append((*_EFFECT_GROUP_TEXT, *self._score_effects()))
        results = []
        for name, meaning, absolute_z, worst in scores:
            if n_statistics := len(absolute_z):
                mean_z = float(absolute_z.mean())
                limit = BASE_MEAN_Z_LIMIT + 2 / float(np.sqrt(n_statistics))
                critical_z = stdtrit(STRIP_BLOCK_COUNT - 1, 1 - FALSE_ALARM_RATE / 2 / n_statistics)
                has_outlier = abs(worst.z) > critical_z
                passes = mean_z <= limit and not has_outlier
                results.append((Group(name, meaning, mean_z, limit, n_statistics, passes, role), worst))
        return results

    def _score_moment(self, moment: _Moment) -> tuple[Floats, Mismatch]:
        """Return |z| of all statistics of one kind, shape (n_statistics,), and the worst of them."""
        absolute_z_by_batch = []
        worst = Mismatch("", 0, 0, 0)
        for batch_index, sums in self._moment_sums.items():
            batch, n_replicates = self._batches[batch_index], self._replicate_counts[batch_index]
            means = sums[moment] / n_replicates
            z = (means - batch.values[moment]) / batch.standard_errors[moment] / np.sqrt(1 + 1 / n_replicates)
            if moment is _Moment.PAIR_COVARIANCE:  # each pair of distinct columns counts once
                absolute_z_by_batch.append(np.abs(z[np.triu_indices(len(z), 1)]))
                z = np.triu(z, 1)
            else:
                absolute_z_by_batch.append(np.abs(z.ravel()))
            index = tuple(map(int, np.unravel_index(np.abs(z).argmax(), z.shape)))
            if abs(z[index]) > abs(worst.z):
                values = np.array([batch.values[moment][index], means[index]])
                if moment is _Moment.MEAN_VALUE:  # reported in the measurement's units
                    values = values * batch.standardiser.sd[index] + batch.standardiser.mean[index]
                label = self._describe_statistic(moment, batch, index)
                worst = Mismatch(label, float(values[0]), float(values[1]), float(z[index]))
        return np.concatenate([[], *absolute_z_by_batch]), worst

    def _score_effects(self) -> tuple[Floats, Mismatch]:
        """Return |z| of the neighbour effects, shape (n_statistics,), and the worst of them."""
        mismatches = [
            statistic.compute_mismatch()
            for statistic in self._effect_statistics
            if statistic.replicate_values
        ]
        worst = max(mismatches, key=lambda mismatch: abs(mismatch.z), default=Mismatch("", 0, 0, 0))
        return np.abs([mismatch.z for mismatch in mismatches]), worst

    def _describe_statistic(self, moment: _Moment, batch: _SourceBatch, index: tuple[int, ...]) -> str:
        """Return the label of the statistic at `index` in one moment of `batch`."""
        covariate = None
        if moment is _Moment.PAIR_COVARIANCE:
            covariate = batch.column_names[index[1]]
        elif moment is _Moment.FEATURE_COVARIANCE:
            covariate = [*self._context_types, "density"][index[1]]
        _, _, template = _GROUP_TEXTS[moment]
        measurement = batch.column_names[index[0]]
        return template.format(measurement=measurement, type_name=batch.type_name, covariate=covariate)

    def _iter_types(self, tissue: Cells) -> Iterator[tuple[str, Cells, Floats]]:
        """Yield the name, the cells and the standardised neighbourhood features of each common type."""
        neighbours = find_nearest_cells(tissue, KNN_NEIGHBOUR_COUNT, 1.0, self._work)
        features = compute_neighbourhood_features(tissue, neighbours, self._context_types)
        for type_index in np.flatnonzero(tissue.counts >= MIN_VARYING_CELLS):
            is_member = tissue.types == type_index
            yield tissue.names[type_index], tissue.select(is_member), standardise_columns(features[is_member])

    def _build_lag_matrix(self, cells: Cells) -> LagMatrix:
        """Return the matrix that averages over each cell's nearest neighbours among `cells`."""
        return build_lag_matrix(find_nearest_cells(cells, LAG_NEIGHBOUR_COUNT, 1.0, self._work).indices)

    def _measure_source(self, replicate_names: set[str]) -> Iterator[_SourceBatch]:
        """Yield the source's statistics for those columns in `replicate_names` that vary within a type."""
        measurements = self._source.measurements
        if measurements is None:
            return
        candidates = measurements.select_most_detected(MAX_MEASUREMENT_COUNT)
        columns = np.array(
            [index for index in candidates if measurements.names[index] in replicate_names], int
        )
        for type_name, cells, features in self._iter_types(self._source):
            assert cells.measurements is not None
            lag_matrix, blocks = self._build_lag_matrix(cells), assign_strip_blocks(cells.positions)
            for start in range(0, len(columns), COLUMN_BATCH_SIZE):
                self._work.check()
                batch_columns = columns[start : start + COLUMN_BATCH_SIZE]
                values = cells.measurements.to_dense(batch_columns)
                sorted_values = np.sort(np.nan_to_num(values), axis=0)
                medians = sorted_values[len(sorted_values) // 2]
                is_varying = (sorted_values != medians).sum(axis=0) >= MIN_VARYING_CELLS
                if is_varying.any():
                    standardiser = Standardiser.from_values(values[:, is_varying])
                    standardised = standardiser.apply(values[:, is_varying])
                    column_names = [measurements.names[index] for index in batch_columns[is_varying]]
                    moments, errors = _estimate_moments(
                        standardised, lag_matrix @ standardised, features, blocks
                    )
                    yield _SourceBatch(type_name, column_names, standardiser, moments, errors)

    def _add_replicate(self, replicate: Cells, column_names: Sequence[str]) -> None:
        """Add a replicate's moments for every batch whose type and columns it has, and its effects."""
        for statistic in self._effect_statistics:
            self._work.check()
            statistic.add_replicate(replicate, column_names)
        column_indices = {name: index for index, name in enumerate(column_names)}
        for type_name, cells, features in self._iter_types(replicate):
            assert cells.measurements is not None
            lag_matrix = self._build_lag_matrix(cells)
            for batch_index, batch in enumerate(self._batches):
                if batch.type_name != type_name or not column_indices.keys() >= set(batch.column_names):
                    continue
                self._work.check()
                columns = np.array([column_indices[name] for name in batch.column_names])
                standardised = batch.standardiser.apply(cells.measurements.to_dense(columns))
                # Covariances are about the replicate's mean, so that a shifted mean fails only one group.
                centred = standardised - standardised.mean(axis=0)
                sums = _sum_moments(centred, lag_matrix @ centred, features)
                sums[_Moment.MEAN_VALUE] = standardised.sum(axis=0)
                moments: list[Floats] = [total / len(standardised) for total in sums]
                if batch_index in self._moment_sums:
                    moments = list(map(np.add, self._moment_sums[batch_index], moments, strict=True))
                self._moment_sums[batch_index] = moments
                self._replicate_counts[batch_index] = self._replicate_counts.get(batch_index, 0) + 1


def _sum_moments(values: Floats, lagged_values: Floats, features: Floats) -> list[Floats]:
    """Return each `_Moment` summed over cells, which are the rows of all three arrays."""
    return [
        values.sum(axis=0),
        values.T @ values,
        values.T @ features,
        np.einsum("ij,ij->j", values, lagged_values),
    ]


def _estimate_block_error(block_residuals: Floats, n_cells: int) -> Floats:
    """Return the standard error of a mean over cells, from each block's sum of residuals along axis 0."""
    sum_of_squares = np.square(block_residuals).sum(axis=0)
    return np.asarray(np.sqrt(sum_of_squares * STRIP_BLOCK_COUNT / (STRIP_BLOCK_COUNT - 1)) / n_cells)


def _estimate_moments(
    values: Floats, lagged_values: Floats, features: Floats, blocks: Ints
) -> tuple[list[Floats], list[Floats]]:
    """Return the mean of each `_Moment` and its standard error, given each cell's block index."""
    n_cells, n_blocks = len(values), STRIP_BLOCK_COUNT
    block_rows = [np.flatnonzero(blocks == block) for block in range(n_blocks)]
    sums_by_block = [_sum_moments(values[rows], lagged_values[rows], features[rows]) for rows in block_rows]
    means, standard_errors = [], []
    for moment in _Moment:
        block_sums = [sums[moment] for sums in sums_by_block]
        mean = np.sum(block_sums, axis=0) / n_cells
        residuals = [total - mean * len(rows) for total, rows in zip(block_sums, block_rows, strict=True)]
        block_error = _estimate_block_error(np.array(residuals), n_cells)
        # The standard deviation of one cell's term, if the cells were independent.
        cell_sd = np.sqrt(2 / LAG_NEIGHBOUR_COUNT) if moment is _Moment.LAG_COVARIANCE else 1
        means.append(mean)
        standard_errors.append(np.maximum(block_error, cell_sd / np.sqrt(n_cells)))
    return means, standard_errors
