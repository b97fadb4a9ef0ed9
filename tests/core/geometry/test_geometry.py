"""Spacing, kernel density, neighbour search and systematic rounding, against independent references."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from scipy.stats import norm

from support.tissues import make_jammed_cells
from tissue_core.geometry.contacts import build_contact_graph
from tissue_core.geometry.kernel_density import KernelDensityGrid
from tissue_core.geometry.neighbours import query_knn
from tissue_core.geometry.sequential_adsorption import round_systematically
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.work import Work


def test_spacing_is_the_inverse_square_root_of_density():
    xy = np.random.default_rng(0).uniform(0, 1000, (10_000, 2))
    assert estimate_spacing(xy) == pytest.approx(10, rel=0.03)


def test_leave_one_out_density_excludes_the_point_itself():
    xy, types = np.array([[103.0, 217.0], [300.0, 41.0], [310.0, 41.0]]), np.zeros(3, np.int32)
    density = KernelDensityGrid.from_points(xy, types, 1, np.array([400.0, 400.0]), 20)
    sums = np.empty((3, 1), np.float32)
    density.interpolate_leave_one_out(xy, types, sums, 0)
    expected = norm.pdf(10, 0, 20) * norm.pdf(0, 0, 20) * density.pitch**2
    assert sums[:, 0] == pytest.approx([0, expected, expected], rel=0.15, abs=1e-6)


@pytest.mark.parametrize("n_points", [10, 300, 20_000])
def test_nearest_neighbours_match_a_kd_tree(n_points):
    xy = np.random.default_rng(n_points).uniform(0, 1, (n_points, 2)) ** 3 * 900
    k = min(16, n_points - 1)
    indices, distances = query_knn(xy, 16, 5.0, Work(2))
    np.testing.assert_allclose(distances[:, :k], cKDTree(xy).query(xy, k + 1)[0][:, 1:], 1e-3, 2e-4)
    np.testing.assert_allclose(np.linalg.norm(xy[indices] - xy[:, None], axis=2), distances, 0, 2e-4)


def test_nearest_neighbours_of_many_coincident_points_match_a_kd_tree():
    xy = np.vstack([np.full((300, 2), 50.0), make_jammed_cells().xy])
    expected = cKDTree(xy).query(xy, 17)[0][:, 1:]
    assert query_knn(xy, 16, 10.0, Work(1)).distance == pytest.approx(expected, abs=1e-3)


def test_the_contact_graph_matches_all_pairwise_distances():
    xy = np.random.default_rng(0).uniform(0, 100, (200, 2))
    expected = (cdist(xy, xy) <= 10) & ~np.eye(len(xy), dtype=bool)
    assert np.array_equal(build_contact_graph(xy, 10).toarray(), expected)


def test_systematic_rounding_is_exact_in_total_and_unbiased_in_each_bin():
    mass, rng = np.array([0.5, 0.5, 0.5, 0.5, 2.25, 0.0, 0.75]), np.random.default_rng(0)
    counts = np.array([round_systematically(mass, 5, rng) for _ in range(2_000)])
    assert (counts.sum(axis=1) == 5).all()
    assert (np.abs(counts - mass) < 1).all()
    assert counts.mean(axis=0) == pytest.approx(mass, abs=0.04)
