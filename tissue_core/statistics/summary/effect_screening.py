"""The search for a tissue's neighbour effects, among all pairs of types and of measurements.

Two autocorrelated measurements are often correlated by chance. All pairs are therefore screened on Haar
wavelet coefficients, which are less dependent than cells (Keitt and Urban 2005, Ecology 86:2497). The best
are fitted, and tested at their effective sample size (Clifford et al. 1989, Biometrics 45:123).
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist
from scipy.special import ndtri

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.work import Work

from .neighbour_effects import ExposureForm, NeighbourEffect, find_cells, normalise_columns, sum_by_ring
from .numerics import divide_or_fill
from .spatial_lag import MAX_MEASUREMENT_COUNT, standardise_columns, standardise_measurements

# Radii are in cell spacings, by dimensions. Those of a volume end where a ball holds more cells than the
# largest disc. A radius within a factor of 1.5 of an effect's is enough to detect it.
SCREENING_RADII = {2: np.array([1.2, 2.5, 5.0, 10.0]), 3: np.array([1.2, 2.5, 5.0])}
# In steps of 4% or less, so that few receivers are on the wrong side of a cutoff.
FITTING_RADII = {2: np.geomspace(0.6, 15.0, 80), 3: np.geomspace(0.6, 7.5, 80)}
THRESHOLD_QUANTILES = (0.0, 0.5, 0.75, 0.9)  # of the signal, tried besides its mean as the positive level
FAMILY_ERROR_RATE = 0.02  # a false effect can fail an independent sample of the same tissue
MIN_RECEIVER_COUNT = 30  # with fewer, |z| cannot reach the critical value
MIN_SENDER_COUNT = 10
MAX_EFFECT_COUNT = 12  # per receiver type; each constrains the same permutation of rows
MAX_CANDIDATE_COUNT = 2 * MAX_EFFECT_COUNT  # per receiver type; about half are redundant
# Candidates whose signal is their response. Any pattern that types share gives one, so they are capped.
MAX_SAME_MEASUREMENT_COUNT = 3
# A signal whose values in the receivers' type give this fraction of an effect's correlation is a pattern that
# the types share. Donors' whole rows carry that over, and matching it would disrupt other measurements.
SHARED_PATTERN_RATIO = 0.7
# Receivers in one test. The sample shrinks as the tests multiply, to bound the time of a large panel.
MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 500, 2_000
MAX_SCREENED_VALUES = 100_000_000  # receivers times measurements, over all tests
CORRELOGRAM_SAMPLE_SIZE = 500  # receivers, all of whose pairs are used
CORRELOGRAM_CLASSES_PER_OCTAVE = 3  # of distance; resolves a correlogram's decay at any scale


class _Candidate(NamedTuple):
    sender_types: tuple[str, ...]
    response_column: int
    signal_column: int


def find_neighbour_effects(cells: Cells, work: Work) -> list[NeighbourEffect]:
    """Find the significant dependences of measurements on the measurements of nearby cells of other types.

    The senders of an effect are one type, or all types but the receivers'. The result is deterministic.

    Parameters
    ----------
    cells : Cells
        Must have measurements.
    work : Work

    Returns
    -------
    list of NeighbourEffect
        At most `MAX_EFFECT_COUNT` for each receiver type, the most significant first.
    """
    type_names = [name for name, count in cells.type_counts.items() if count >= MIN_SENDER_COUNT]
    spacing = estimate_spacing(cells.positions)
    if len(type_names) < 2 or spacing == 0:
        return []
    screen = _EffectScreen(cells, type_names, spacing, work)
    receiver_types = [name for name in type_names if cells.type_counts[name] >= MIN_RECEIVER_COUNT]
    return [effect for name in receiver_types for effect in screen.select_effects(name)]


class _EffectScreen:
    """The tests of one tissue. Columns are indices into its `MAX_MEASUREMENT_COUNT` most detected."""

    def __init__(self, cells: Cells, type_names: list[str], spacing: float, work: Work) -> None:
        assert cells.measurements is not None
        self._cells, self._type_names, self._spacing, self._work = cells, type_names, spacing, work
        self._measurements = cells.measurements
        self._columns = cells.measurements.select_most_detected(MAX_MEASUREMENT_COUNT)
        self._values = np.zeros((len(cells), len(self._columns)), np.float32)  # standardised in each type
        for name in type_names:
            members = find_cells(cells, (name,))
            self._values[members] = standardise_measurements(
                cells.measurements.select(members), self._columns
            )

        tests_per_response = (
            len(type_names) ** 2 * len(SCREENING_RADII[cells.dimensions]) * len(self._columns)
        )
        self._critical_z = -ndtri(FAMILY_ERROR_RATE / 2 / tests_per_response / len(self._columns))
        self._sample_size = np.clip(
            MAX_SCREENED_VALUES // tests_per_response, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE
        )

    def select_effects(self, receiver_type: str) -> list[NeighbourEffect]:
        """Fit the candidates in order of significance, and keep those that earlier ones do not explain."""
        receivers = find_cells(self._cells, (receiver_type,))
        spatial_order = cKDTree(self._cells.positions[receivers], leafsize=1).indices
        other_types = tuple(name for name in self._type_names if name != receiver_type)
        scores: dict[_Candidate, float] = {}
        for sender_types in dict.fromkeys([*((name,) for name in other_types), other_types]):
            for candidate, z in self._test_senders(receivers[spatial_order], sender_types):
                scores[candidate] = max(z, scores.get(candidate, 0))

        effects: list[NeighbourEffect] = []
        regressors_by_response: dict[str, list[Floats]] = {}
        rejected_pairs: set[tuple[int, int]] = set()  # not fitted again for less significant senders
        for candidate in _rank_candidates(scores):
            self._work.check()
            if (pair := (candidate.response_column, candidate.signal_column)) in rejected_pairs:
                continue
            effect = self._fit_effect(receiver_type, receivers[spatial_order], candidate)
            response, regressors = effect.compute_variables(self._cells)
            earlier_regressors = regressors_by_response.setdefault(effect.response, [])
            controls = np.column_stack([regressors[:, 1], *earlier_regressors])
            variables = np.column_stack([response, regressors[:, 0]])
            residuals = standardise_columns(variables - controls @ np.linalg.lstsq(controls, variables)[0])
            effective_size = _estimate_effective_size(
                self._cells.positions[receivers] / self._spacing, residuals
            )
            # Fisher's z of a correlation has the variance 1 / (n - 3).
            critical_correlation = np.tanh(self._critical_z / np.sqrt(max(effective_size - 3, 1)))
            is_significant = abs(residuals.prod(axis=1).mean()) > critical_correlation
            if is_significant and not self._is_shared_pattern(effect, response, regressors[:, 0]):
                effects.append(effect)
                earlier_regressors.append(regressors)
                if len(effects) == MAX_EFFECT_COUNT:
                    break
            else:
                rejected_pairs.add(pair)
        return effects

    def _is_shared_pattern(self, effect: NeighbourEffect, response: Floats, exposure: Floats) -> bool:
        """Return whether the receivers' signal predicts `response` about as well as `exposure` does."""
        _, regressors = replace(effect, sender_types=(effect.receiver_type,)).compute_variables(self._cells)
        return bool(abs(response @ regressors[:, 0]) > SHARED_PATTERN_RATIO * abs(response @ exposure))

    def _test_senders(
        self, receivers: Ints, sender_types: tuple[str, ...]
    ) -> Iterator[tuple[_Candidate, float]]:
        """Yield each significant candidate and its |z| at each radius. `receivers` are in spatial order."""
        positions, senders = self._cells.positions, find_cells(self._cells, sender_types)
        radii = self._spacing * SCREENING_RADII[self._cells.dimensions]
        sender_counts = sum_by_ring(
            positions, receivers, senders, np.ones((len(positions), 1)), radii
        ).cumsum(axis=1)
        for index in range(len(radii)):
            self._work.check()
            sample = _subsample_evenly(np.flatnonzero(sender_counts[:, index]), self._sample_size)
            if len(sample) < MIN_RECEIVER_COUNT:
                continue
            sums = sum_by_ring(positions, receivers[sample], senders, self._values, radii[index : index + 1])[
                :, 0
            ]
            exposures = sums / np.sqrt(sender_counts[sample, index])  # of equal variance under the null
            for response, signal, z in _test_pairs(
                self._values[receivers[sample]], exposures, self._critical_z
            ):
                yield _Candidate(sender_types, response, signal), z

    def _fit_effect(self, receiver_type: str, receivers: Ints, candidate: _Candidate) -> NeighbourEffect:
        """Choose the form and radius whose exposure and baseline best predict the response."""
        positions, senders = self._cells.positions, find_cells(self._cells, candidate.sender_types)
        radii = self._spacing * FITTING_RADII[self._cells.dimensions]
        distances, _ = cKDTree(positions[senders]).query(positions[receivers], distance_upper_bound=radii[-1])
        sample = _subsample_evenly(receivers[np.isfinite(distances)], MAX_SAMPLE_SIZE)
        response = standardise_columns(self._values[sample, candidate.response_column, None])[:, 0]
        columns = self._columns[[candidate.response_column, candidate.signal_column]]
        signal = self._measurements.to_dense(columns[1:])[:, 0]

        forms = _list_forms(signal[senders])
        sender_values = np.column_stack(
            [*(form.transform_signal(signal) for form in forms), np.ones(len(positions))]
        )
        sums = sum_by_ring(positions, sample, senders, sender_values, radii)
        scores = np.empty((len(forms), len(radii)))
        for index, form in enumerate(forms):
            exposure, baseline = form.compute_regressors(sums[..., index], sums[..., -1], radii, radii)
            # The squared partial correlation, so that a dependence on the senders' positions gains nothing.
            unexplained_variance = 1 - (response @ baseline / len(sample)) ** 2
            scores[index] = divide_or_fill((response @ exposure / len(sample)) ** 2, unexplained_variance)
        form_index, radius_index = np.unravel_index(scores.argmax(), scores.shape)

        form = forms[form_index]
        ring_radii = radii[0 if form.is_tapered else radius_index : radius_index + 1]
        response_name, signal_name = (self._measurements.names[column] for column in columns)
        return NeighbourEffect(
            receiver_type, response_name, candidate.sender_types, signal_name, form, ring_radii
        )


def _rank_candidates(scores: dict[_Candidate, float]) -> list[_Candidate]:
    """Return the candidates to fit, by decreasing score."""
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    same_measurement = [
        candidate for candidate in ranked if candidate.response_column == candidate.signal_column
    ]
    excluded = set(same_measurement[MAX_SAME_MEASUREMENT_COUNT:])
    return [candidate for candidate in ranked if candidate not in excluded][:MAX_CANDIDATE_COUNT]


def _list_forms(signal: Floats) -> list[ExposureForm]:
    """Return the exposure forms to try, given the senders' `signal`."""
    signal = signal[np.isfinite(signal)]
    mean = float(signal.mean())
    # Levels that select the same senders are equivalent, so one is kept for each count.
    levels = {
        int((signal > level).sum()): level for level in (mean, *np.quantile(signal, THRESHOLD_QUANTILES))
    }
    forms = [
        ExposureForm("sum", mean, False),
        ExposureForm("sum", mean, True),
        ExposureForm("mean", mean, False),
    ]
    for level, is_tapered in product(levels.values(), (False, True)):
        forms.append(ExposureForm("nearest", float(level), is_tapered))
    return forms


def _subsample_evenly(indices: Ints, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced elements of `indices`, in order."""
    count = min(len(indices), max_count)
    return indices[np.arange(count) * len(indices) // max(count, 1)]


def _estimate_effective_size(positions: Floats, variables: Floats) -> float:
    """Return the number of independent cells whose correlation would vary as much under the null hypothesis.

    `positions`, shape (n_cells, d), is in cell spacings. `variables` has two standardised columns.
    """
    sample = _subsample_evenly(np.arange(len(positions)), CORRELOGRAM_SAMPLE_SIZE)
    first, second = np.triu_indices(len(sample), 1)  # in the order of `pdist`
    classes = (CORRELOGRAM_CLASSES_PER_OCTAVE * np.log2(1 + pdist(positions[sample]))).astype(int)
    product_sums = [np.bincount(classes, column[first] * column[second]) for column in variables[sample].T]
    # The mean over pairs of cells of the product of the two correlograms.
    pair_term = divide_or_fill(np.prod(product_sums, axis=0), np.bincount(classes)).sum() / len(classes)
    return float(1 / (1 / len(positions) + max(float(pair_term), 0.0)))


def _test_pairs(responses: Floats, exposures: Floats, critical_z: float) -> Iterator[tuple[int, int, float]]:
    """Yield the response column, the exposure column and |z| of each pair whose |z| exceeds `critical_z`.

    Both arrays have one row for each receiver, in spatial order. z is a sum of products of wavelet
    coefficients over the root of their sum of squares, so a few large values cannot make it significant.
    """
    # Each scale of the response is whitened, which gives less weight to those that autocorrelation inflates.
    responses = np.vstack(
        [normalise_columns(level) * len(level) ** 0.5 for level in _compute_decomposition(responses)]
    )
    exposures = normalise_columns(np.vstack(list(_compute_decomposition(exposures))))
    products = np.abs(responses.T @ exposures)  # z, if the coefficients are homoscedastic
    is_candidate = products > critical_z
    rows, columns = np.flatnonzero(is_candidate.any(axis=1)), np.flatnonzero(is_candidate.any(axis=0))
    variances = np.square(responses[:, rows]).T @ np.square(exposures[:, columns])
    z = products[np.ix_(rows, columns)] / np.sqrt(np.maximum(variances, 1))
    for row, column in np.argwhere(z > critical_z):
        yield int(rows[row]), int(columns[column]), float(z[row, column])


def _compute_decomposition(values: Floats) -> Iterator[Floats]:
    """Yield the Haar detail coefficients of each column, finest scale first. An unpaired row is dropped."""
    while len(values) > 1:
        first, second = values[:-1:2], values[1::2]
        yield (first - second) * 0.5**0.5
        values = (first + second) * 0.5**0.5
