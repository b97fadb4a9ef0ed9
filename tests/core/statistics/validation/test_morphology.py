"""The statistics of architecture recover simulated structures."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree

from tissue_core.cells import Cells
from tissue_core.statistics import ContactRule, compare
from tissue_core.statistics.validation import morphology, point_statistics
from tissue_core.statistics.validation.block_statistics import BlockStatistics, WindowGeometry
from tissue_core.window import Window
from tissue_core.work import Work

SIDE_UM, SPACING_UM = 720, 10
SOURCE_WINDOW = Window.from_bounds(0, 0, SIDE_UM, SIDE_UM)


def make_lattice(seed):
    """Return the points of a jittered square lattice."""
    grid = SPACING_UM * (np.indices((SIDE_UM // SPACING_UM,) * 2).reshape(2, -1).T + 0.5)
    return grid + np.random.default_rng(seed).uniform(-3, 3, grid.shape)


def make_glands(seed, channel_half_width=None):
    """Return lumens of radius 32 µm lined by "wall" cells, optionally joined by channels."""
    xy = make_lattice(seed)
    offset = np.abs((xy + np.random.default_rng(seed).uniform(0, 120, 2)) % 120 - 60)
    signed_distance = np.minimum(
        np.hypot(*offset.T) - 32, offset[:, 0] - channel_half_width if channel_half_width else np.inf
    )
    return Cells.from_labels(xy, np.where(signed_distance < 11, "wall", "stroma")).select(signed_distance > 0)


def make_stripes(seed, block_size=SIDE_UM):
    """Return stripes 20 µm wide, which are perpendicular in adjacent square blocks."""
    xy = make_lattice(seed)
    normal_coordinate = np.where((xy // block_size).sum(axis=1) % 2, *xy.T)
    return Cells.from_labels(xy, np.where(normal_coordinate // 20 % 2, "a", "b"))


def compute_values(measure, cells, window=SOURCE_WINDOW):
    """Return the statistics that the function `measure` gives for `cells`."""
    tissue = BlockStatistics(cells, WindowGeometry(window, SPACING_UM), ContactRule(), 1, Work(1))
    return measure(tissue).value


def test_empty_space_of_random_cells_matches_the_poisson_formula():
    xy = np.random.default_rng(0).uniform(0, SIDE_UM, (SIDE_UM**2 // 600, 2))
    expected = np.exp(-np.pi * np.square(SPACING_UM * np.array(morphology.EMPTY_SPACE_RADII)) / 600)
    observed = compute_values(morphology.measure_empty_space, Cells.from_labels(xy, ["a"] * len(xy)))
    assert observed == pytest.approx(expected, abs=0.04)


def test_lumens_are_closed_voids_until_channels_join_them():
    assert compute_values(morphology.measure_closed_voids, make_glands(0)).min() > 0.95
    assert compute_values(morphology.measure_closed_voids, make_glands(0, channel_half_width=16))[0] < 0.2


def test_the_wall_type_dominates_the_linings():
    cells = make_glands(0)
    assert compute_values(morphology.measure_linings, cells)[cells.names.index("wall")] > 0.9


def test_coherence_is_high_in_layers_of_any_direction_and_low_without_them():
    cells = make_stripes(0)
    slanted = replace(cells, types=(cells.xy @ (0.6, 0.8) // 20 % 2).astype(int))
    mixed = replace(cells, types=np.random.default_rng(0).permutation(cells.types))
    axis_coherence, oblique_coherence, mixed_coherence = (
        compute_values(morphology.measure_coherence, tissue)[0] for tissue in (cells, slanted, mixed)
    )
    assert min(axis_coherence, oblique_coherence) > 0.8
    assert mixed_coherence < 0.35


def test_distances_to_a_rare_type_match_a_kd_tree():
    xy = make_lattice(0)
    rare = np.random.default_rng(1).random(len(xy)) < 0.02
    exact = np.sqrt(cKDTree(xy[rare]).query(xy[~rare])[0]).mean() ** 2
    distances = compute_values(morphology.measure_type_distances, Cells.from_labels(xy, rare))
    assert distances[0, 1] == pytest.approx(exact, rel=0.03)


def test_clusters_of_separate_groups_of_cells():
    pair, square = [(0, 0), (5, 0)], [(0, 0), (5, 0), (0, 5), (5, 5)]
    xy = np.vstack([np.add(square, 20), np.add(square, 100), np.add(pair, 200), np.add(pair, (200, 205))])
    cells = Cells.from_labels(xy, list("aaaaaaabaabb"))
    fractions = compute_values(point_statistics.measure_clusters, cells)
    assert fractions[:, :2] == pytest.approx(np.array([[1, 4 / 9], [2 / 3, 0]]))


@pytest.mark.parametrize(
    ("make_sample", "make_altered", "group"),
    [
        (make_glands, lambda seed: make_glands(seed, 12), "closed voids"),
        (make_stripes, lambda seed: make_stripes(seed, 80), "coherence"),
    ],
)
def test_altered_architecture_fails_where_independent_samples_pass(make_sample, make_altered, group):
    assert compare(make_sample(0), SOURCE_WINDOW, map(make_sample, (1, 2, 3))).passes
    result = compare(make_sample(0), SOURCE_WINDOW, map(make_altered, (1, 2, 3)))
    assert not result.passes
    assert group in {entry.name for entry in result.groups if entry.passes is False}
