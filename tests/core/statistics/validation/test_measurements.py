"""Measurements pass in independent samples, and each kind of corruption fails its group."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support.measurements import CD8_INDEX, STROMA_INDEX, make_measured_cells, plant_effect
from tissue_core.measurements import Measurements
from tissue_core.statistics.summary.effect_screening import find_neighbour_effects
from tissue_core.statistics.validation.measurements import MeasurementValidator
from tissue_core.synthetic import nests
from tissue_core.work import Work


@pytest.fixture(autouse=True)
def cache_effect_screening(monkeypatch):
    """Screen each source once, although a test judges several sets of replicates against it."""
    find_effects = cache(lambda source: find_neighbour_effects(source, Work(1)))
    monkeypatch.setattr(
        "tissue_core.statistics.validation.measurements.find_neighbour_effects",
        lambda source, _: find_effects(source),
    )


def find_failed_groups(source, replicates):
    """Return the worst statistic of each failing group, by group name."""
    validator = MeasurementValidator(source, Work(1))
    list(validator.accumulate(replicates))
    return {
        group.name: worst.statistic for group, worst in validator.evaluate_groups(None) if not group.passes
    }


def replace_values(cells, values):
    return replace(cells, measurements=Measurements.from_matrix(cells.measurements.names, values))


def shuffle_columns(cells, columns):
    """Permute the rows of `columns` within each type, which preserves each type's means."""
    values, rng = cells.measurements.values.copy(), np.random.default_rng(0)
    for type_index in range(3):
        rows = np.flatnonzero(cells.types == type_index)
        values[np.ix_(rows, columns)] = values[np.ix_(rng.permutation(rows), columns)]
    return replace_values(cells, values)


def test_independent_samples_pass():
    samples = [make_measured_cells(seed, 600) for seed in range(12)]
    failures = [
        find_failed_groups(source, samples[:index] + samples[index + 1 :])
        for index, source in enumerate(samples)
    ]
    assert sum(map(bool, failures)) <= 2


@pytest.mark.parametrize("seed", range(2))
def test_each_kind_of_corruption_is_named(seed):
    source = make_measured_cells(seed, 800)
    assert find_failed_groups(source, [source]) == {}
    shifted = replace_values(source, source.measurements.values + np.array([0, 0, 0, 1]))
    assert "noise" in find_failed_groups(source, [shifted])["measurement levels"]
    decorrelated = shuffle_columns(source, [1])
    assert "patchy with twin" in find_failed_groups(source, [decorrelated])["measurement pairs"]
    without_context = shuffle_columns(source, [2])
    assert "by CD8" in find_failed_groups(source, [without_context])["measurements by neighbourhood"]
    assert "measurement patches" in find_failed_groups(source, [shuffle_columns(source, [0, 1])])


def test_measurements_only_in_the_source_give_a_note():
    validator = MeasurementValidator(source := make_measured_cells(0), Work(1))
    list(validator.accumulate([replace(source, measurements=None)]))
    assert validator.evaluate_groups(None) == []
    assert "only the source has any" in validator.notes[0]


@pytest.mark.parametrize("is_graded", [False, True])
def test_a_lost_neighbour_effect_fails_and_independent_samples_pass(is_graded):
    source, *samples = (
        plant_effect(nests(seed, 800), seed, CD8_INDEX, STROMA_INDEX, 20, is_graded) for seed in range(4)
    )
    assert "measurements across types" not in find_failed_groups(source, samples)
    failures = find_failed_groups(source, [shuffle_columns(sample, [0]) for sample in samples])
    assert "receptor of" in failures["measurements across types"]
    assert "by ligand" in failures["measurements across types"]


def test_an_effect_is_not_judged_in_replicates_without_its_senders_or_signal():
    source = plant_effect(nests(0, 800), 0, CD8_INDEX, STROMA_INDEX, 20)
    without_signal = replace(source, measurements=source.measurements.drop_columns(["ligand"]))
    for replicate in (without_signal, source.select(source.types == STROMA_INDEX)):
        assert "measurements across types" not in find_failed_groups(source, [replicate])
