"""Windows, neighbour search, kernel density and stereology in three dimensions."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.spatial import cKDTree

from tissue_core import synthetic
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.kernel_density import KernelDensityGrid
from tissue_core.geometry.neighbours import query_knn
from tissue_core.geometry.sections import Sectioning
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.outline import outline
from tissue_core.window import Window
from tissue_core.work import Work

BOX_EXTENT = np.array([240.0, 240.0, 160.0])
UNIFORM_POINTS = np.random.default_rng(0).uniform(0, BOX_EXTENT, (9216, 3))  # one per 1,000 µm³
QUICK_FIT = {"seed": 0, "n_null": 0, "bandwidth": 30, "patch_prior": (30, 2)}


def make_cells(positions, radius=None):
    return Cells.from_labels(positions, ["A"] * len(positions), radius)


def test_nearest_neighbours_and_spacing_use_z():
    neighbours = query_knn(UNIFORM_POINTS, 24, 10.0, Work(1))
    assert neighbours.distance == pytest.approx(
        cKDTree(UNIFORM_POINTS).query(UNIFORM_POINTS, 25)[0][:, 1:], abs=1e-3
    )
    assert estimate_spacing(UNIFORM_POINTS) == pytest.approx(10, rel=0.05)


def test_a_kernel_density_is_the_gaussian_sum_over_the_other_points():
    types, bandwidth = np.zeros(len(UNIFORM_POINTS), np.int32), 12.0
    density = KernelDensityGrid.from_points(UNIFORM_POINTS, types, 1, BOX_EXTENT, bandwidth)
    sums = np.empty((100, 1), np.float32)
    density.interpolate_leave_one_out(UNIFORM_POINTS[:100], types[:100], sums, 0)
    squared_distances = ((UNIFORM_POINTS[:100, None] - UNIFORM_POINTS) ** 2).sum(axis=-1)
    expected = (np.exp(-squared_distances / (2 * bandwidth**2)).sum(axis=1) - 1) / (
        2 * np.pi * bandwidth**2
    ) ** 1.5
    assert sums[:, 0] / density.pitch**3 == pytest.approx(expected, rel=0.15)


def test_the_outline_is_a_box_a_prism_or_a_solid_body():
    offsets = UNIFORM_POINTS - BOX_EXTENT / 2
    assert outline(make_cells(UNIFORM_POINTS)).is_box

    cylinder = outline(make_cells(UNIFORM_POINTS[np.hypot(*offsets[:, :2].T) < 120]))
    assert cylinder.body is None
    assert cylinder.measure == pytest.approx(np.pi * 120**2 * 160, rel=0.1)

    ball_points = UNIFORM_POINTS[np.linalg.norm(offsets, axis=1) < 80]
    ball = outline(make_cells(ball_points))
    assert ball.contains(ball_points).all()
    assert not ball.contains(BOX_EXTENT / 2 + np.array([[60.0, 0, 70]])).any()
    assert ball.measure == pytest.approx(4 / 3 * np.pi * 80**3, rel=0.2)


def test_signed_distances_of_a_prism_point_inwards():
    grid = Grid.from_window(Window(shapely.Point(100, 100).buffer(100, 64), (0, 80)), 6.0)
    distances, normals = grid.interpolate_signed_distance(
        np.array([[100, 100, 75.0], [40, 40, 40], [100, 100, -3]])
    )
    assert distances == pytest.approx([5, 100 - 60 * np.sqrt(2), -3], abs=1.5)
    assert normals == pytest.approx(np.array([[0, 0, -1], [0.707, 0.707, 0], [0, 0, 1]]), abs=0.2)


def test_fit_never_discards_z_in_silence():
    stack = replace(make_cells(UNIFORM_POINTS[:2000]), is_volume=False)
    assert fit(stack, **QUICK_FIT).window.dimensions == 3

    section = replace(stack, z=stack.z / 40)
    model = fit(section, **QUICK_FIT)
    assert model.window.dimensions == 2
    assert any("ignores z" in flag for flag in model.flags)

    with pytest.raises(TissueError, match="section_thickness is 8, but the cells are a volume"):
        fit(stack, section_thickness=8, **QUICK_FIT)


def test_the_default_stereology_recovers_the_density_and_size_of_cut_spheres():
    rng, true_radius = np.random.default_rng(1), 5.0
    positions = rng.uniform(0, (2000, 2000, 20), (80_000, 3))
    squared_profile_radii = true_radius**2 - (positions[:, 2] - 10) ** 2
    is_detected = squared_profile_radii > (true_radius / 2) ** 2
    section = make_cells(positions[is_detected, :2], np.sqrt(squared_profile_radii[is_detected]))
    # True sizes vary as well, so that the radii can be told from those of whole cells.
    section = replace(section, radius=section.radius * rng.lognormal(0, 0.08, len(section)))

    sectioning = Sectioning.from_cells(section)
    assert sectioning.is_default
    assert len(section) / sectioning.thickness == pytest.approx(len(positions) / 20, rel=0.03)
    assert sectioning.size_factor * np.sqrt(np.mean(section.radius**2)) == pytest.approx(
        true_radius, rel=0.03
    )


def test_radii_that_vary_too_little_for_profiles_are_not_corrected():
    assert Sectioning.from_cells(synthetic.uniform(0), 8.0).size_factor == 1
