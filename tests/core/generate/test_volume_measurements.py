"""Measurements of volumes, from a volume and from a section."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree

from support.measurements import CD8_INDEX, STROMA_INDEX, make_measured_cells, measure_exposure, plant_effect
from tissue_core.generate.measurement_assignment import MeasurementAssigner
from tissue_core.geometry.serial_sections import cut_serial_sections
from tissue_core.statistics.validation.measurements import MeasurementValidator
from tissue_core.synthetic import nests
from tissue_core.work import Work

SECTION_THICKNESS_UM = 8.0
NEST_VOLUME = nests(1, 220, depth=160)


def cut_section(volume, axis, position):
    section = volume.select(np.abs(volume.positions[:, axis] - position) < SECTION_THICKNESS_UM / 2)
    return section.with_positions(np.delete(section.positions, axis, axis=1))


def assign_measurements(source, at_random=False):
    """Assign from random origins in an independent volume, so that only the optimiser adds structure."""
    rng, work = np.random.default_rng(0), Work(1)
    origins = rng.integers(len(source), size=len(NEST_VOLUME))
    assigner = MeasurementAssigner(source, work, SECTION_THICKNESS_UM)
    return replace(NEST_VOLUME, measurements=assigner.assign(NEST_VOLUME, origins, at_random, rng, work))


def find_failed_groups(source, replicate):
    validator = MeasurementValidator(source, Work(1))
    samples = [replicate] if source.is_volume else [cut_section(replicate, 2, z) for z in range(4, 160, 16)]
    list(validator.accumulate(samples))
    return {group.name for group, _ in validator.evaluate_groups(None) if not group.passes}


def compute_autocorrelation(tissues):
    """Correlate the stroma's `patchy` with its mean over the 8 nearest stromal cells, pooling `tissues`."""
    pairs = []
    for cells in tissues:
        stroma = cells.select(cells.types == STROMA_INDEX)
        values = stroma.measurements.to_dense(np.array([0]))[:, 0]
        neighbours = cKDTree(stroma.positions).query(stroma.positions, 9)[1][:, 1:]
        pairs.append([values, values[neighbours].mean(axis=1)])
    return np.corrcoef(np.hstack(pairs))[0, 1]


def test_serial_sections_keep_distances_within_a_section_and_separate_the_others():
    normal = np.array([0.48, 0.6, 0.64])
    flat = cut_serial_sections(NEST_VOLUME, normal, SECTION_THICKNESS_UM)
    heights = NEST_VOLUME.positions @ normal
    sections = (heights - heights.min()) // SECTION_THICKNESS_UM
    first, second = cKDTree(flat.positions).query_pairs(100, output_type="ndarray").T
    assert len(first) > len(NEST_VOLUME)
    assert (sections[first] == sections[second]).all()
    offsets = NEST_VOLUME.positions[first] - NEST_VOLUME.positions[second]
    expected = np.linalg.norm(np.cross(offsets, normal), axis=1)
    np.testing.assert_allclose(np.linalg.norm(flat.xy[first] - flat.xy[second], axis=1), expected)


def test_a_neighbour_effect_in_3d_is_preserved_and_judged():
    def compute_correlation(cells):
        ligand, receptor = cells.measurements.values.T
        exposure = measure_exposure(cells, ligand, STROMA_INDEX, 20, is_graded=False)
        return np.corrcoef(receptor[cells.types == STROMA_INDEX], exposure)[0, 1]

    source = plant_effect(nests(0, 220, depth=160), 0, CD8_INDEX, STROMA_INDEX, 20)
    replicate = assign_measurements(source)
    assert compute_correlation(replicate) == pytest.approx(compute_correlation(source), rel=0.2)
    assert "measurements across types" not in find_failed_groups(source, replicate)
    assert "measurements across types" in find_failed_groups(
        source, assign_measurements(source, at_random=True)
    )


def test_a_volume_from_a_section_has_its_autocorrelation_in_sections_and_more_in_3d():
    tissue = make_measured_cells(0, 700, depth=40)
    source = cut_section(tissue, 2, 20)
    replicate, expected = assign_measurements(source), compute_autocorrelation([source])
    for axis in range(3):
        sections = [cut_section(replicate, axis, position) for position in range(4, 160, 8)]
        assert compute_autocorrelation(sections) == pytest.approx(expected, abs=0.1)
    assert compute_autocorrelation([replicate]) > expected + 0.1
    assert not find_failed_groups(source, replicate)
    assert "measurement patches" in find_failed_groups(source, assign_measurements(source, at_random=True))
