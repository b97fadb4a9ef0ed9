"""Replicates preserve the spatial structure of the source's measurements."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree

from support.measurements import (
    CD8_INDEX,
    MARKER_NAMES,
    STROMA_INDEX,
    TUMOUR_INDEX,
    make_measured_cells,
    measure_exposure,
    plant_effect,
)
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.generate.measurement_assignment import MeasurementAssigner
from tissue_core.measurements import UNMEASURED_ROW, Measurements
from tissue_core.recipe import Recipe
from tissue_core.statistics.validation.measurements import MeasurementValidator
from tissue_core.synthetic import nests
from tissue_core.work import Work

SOURCE_CELLS = make_measured_cells(1, 400)
PATCHY_COLUMN, BY_CD8_COLUMN = MARKER_NAMES.index("patchy"), MARKER_NAMES.index("by CD8")


def select_values(cells, type_index, column):
    """Return the positions of one type's cells, and their values of one measurement."""
    is_member = cells.types == type_index
    return cells.xy[is_member], cells.measurements.to_dense(np.array([column]))[is_member, 0]


def compute_autocorrelation(cells, type_index, column):
    """Correlate a measurement with its mean over the 8 nearest cells of the same type."""
    xy, values = select_values(cells, type_index, column)
    neighbours = cKDTree(xy).query(xy, 9)[1][:, 1:]
    return np.corrcoef(values, values[neighbours].mean(axis=1))[0, 1]


def compute_cd8_correlation(cells, type_index, column):
    """Correlate a measurement with the fraction of CD8 cells among the 10 nearest neighbours."""
    xy, values = select_values(cells, type_index, column)
    neighbours = cKDTree(cells.xy).query(xy, 11)[1][:, 1:]
    return np.corrcoef(values, (cells.types[neighbours] == CD8_INDEX).mean(axis=1))[0, 1]


def replace_measurements(values):
    names = [str(column) for column in range(values.shape[1])]
    return replace(SOURCE_CELLS, measurements=Measurements.from_matrix(names, values))


@pytest.mark.parametrize(
    "recipe", [Recipe(), Recipe(refine=False), Recipe(width=600, type_counts={"CD8": 150})]
)
def test_autocorrelation_and_dependence_on_neighbours_are_preserved(recipe):
    cells = Generator(fit(SOURCE_CELLS, seed=0), recipe).replicate(0).cells
    assert (SOURCE_CELLS.types[cells.measurements.rows] == cells.types).all()
    for type_index in range(3):
        expected = compute_autocorrelation(SOURCE_CELLS, type_index, PATCHY_COLUMN)
        assert compute_autocorrelation(cells, type_index, PATCHY_COLUMN) == pytest.approx(expected, abs=0.07)
        expected = compute_cd8_correlation(SOURCE_CELLS, type_index, BY_CD8_COLUMN)
        assert compute_cd8_correlation(cells, type_index, BY_CD8_COLUMN) == pytest.approx(expected, abs=0.2)


def test_a_large_panel_with_missing_values_preserves_its_autocorrelated_genes():
    noise = np.random.default_rng(0).poisson(1, (len(SOURCE_CELLS), 80))
    values = np.column_stack([SOURCE_CELLS.measurements.values, noise]).astype(float)
    values[::7, 5], values[:, 6] = np.nan, 2
    source = replace_measurements(values)
    cells = Generator(fit(source, seed=0)).replicate(0).cells
    expected = compute_autocorrelation(source, TUMOUR_INDEX, PATCHY_COLUMN)
    assert compute_autocorrelation(cells, TUMOUR_INDEX, PATCHY_COLUMN) == pytest.approx(expected, abs=0.15)
    assert np.isnan(cells.measurements.values).sum() == np.isnan(values).sum()


def test_genes_that_are_not_optimised_directly_keep_most_of_their_autocorrelation():
    rng = np.random.default_rng(0)
    waves = np.cos(SOURCE_CELLS.xy @ rng.normal(0, 0.03, (2, 200)))
    source = replace_measurements(waves + rng.normal(0, 1, waves.shape))
    replicate = Generator(fit(source, seed=0)).replicate(0).cells
    replicate_mean, source_mean = (
        np.mean([compute_autocorrelation(cells, TUMOUR_INDEX, column) for column in range(0, 200, 5)])
        for cells in (replicate, source)
    )
    assert replicate_mean > 0.75 * source_mean > 0.2


@pytest.mark.parametrize("convert", [np.asarray, csr_matrix, np.float32])
def test_a_type_absent_from_the_source_is_unmeasured(convert):
    source = replace_measurements(convert(SOURCE_CELLS.measurements.values + 1))
    is_new_type, work = np.arange(len(source)) % 9 == 0, Work(1)
    types = np.where(is_new_type, 3, source.types)
    cells = replace(SOURCE_CELLS, types=types, names=(*source.names, "CAR T"))
    measurements = MeasurementAssigner(source, work).assign(
        cells, np.arange(len(cells)), at_random=False, rng=np.random.default_rng(0), work=work
    )
    values = csr_matrix(measurements.values).toarray()
    np.testing.assert_array_equal(values[is_new_type], np.nan if convert is np.float32 else 0)
    assert (values[~is_new_type] > 0).all()
    np.testing.assert_array_equal(measurements.rows == UNMEASURED_ROW, is_new_type)


@pytest.mark.parametrize(
    ("sender_index", "receiver_index", "radius", "is_graded", "noise_count"),
    [
        (TUMOUR_INDEX, STROMA_INDEX, 30, False, 0),
        (CD8_INDEX, STROMA_INDEX, 20, False, 100),
        (CD8_INDEX, TUMOUR_INDEX, 25, True, 20),
        (STROMA_INDEX, CD8_INDEX, 10, True, 0),
    ],
)
def test_a_planted_neighbour_effect_is_preserved(
    sender_index, receiver_index, radius, is_graded, noise_count
):
    def compute_correlation(cells):
        ligand, receptor = cells.measurements.values[:, :2].T
        exposure = measure_exposure(cells, ligand, receiver_index, radius, is_graded)
        return np.corrcoef(receptor[cells.types == receiver_index], exposure)[0, 1]

    source = plant_effect(nests(0, 800), 0, sender_index, receiver_index, radius, is_graded, noise_count)
    # Random origins in an independent sample, so that the initial assignment carries over nothing.
    cells, rng, work = nests(1, 800), np.random.default_rng(0), Work(1)
    origins = rng.integers(len(source), size=len(cells))
    measurements = MeasurementAssigner(source, work).assign(cells, origins, False, rng, work)
    replicate = replace(cells, measurements=measurements)
    assert compute_correlation(replicate) == pytest.approx(compute_correlation(source), abs=0.1)

    validator = MeasurementValidator(source, work)
    list(validator.accumulate([replicate]))
    passes = {group.name: group.passes for group, _ in validator.evaluate_groups(None)}
    assert passes["measurements across types"]
