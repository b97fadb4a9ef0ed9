"""The verdict on volumes: in 3D against a volume, and through virtual sections against a flat source."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import shapely
from scipy.spatial.transform import Rotation

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.balls import make_fibonacci_directions
from tissue_core.geometry.sections import Sectioning
from tissue_core.measurements import Measurements
from tissue_core.model import LayerCoordinate
from tissue_core.outline import outline
from tissue_core.recipe import Recipe
from tissue_core.statistics import ContactRule, compare
from tissue_core.statistics.validation import morphology, point_statistics
from tissue_core.statistics.validation.block_statistics import BlockStatistics, WindowGeometry
from tissue_core.statistics.validation.views import Observation
from tissue_core.statistics.validation.virtual_sections import plan_sections
from tissue_core.synthetic import glands, tubes
from tissue_core.synthetic.sections import cut_section, extrude_section, shuffle_sections
from tissue_core.window import Window
from tissue_core.work import Work

THICKNESS_UM = 8.0
SLAB_SECTIONING = Sectioning(THICKNESS_UM, is_default=False, size_factor=1.0, large_radius=np.inf)


def make_box(*sides):
    return Window.from_corners(np.zeros(len(sides)), np.array(sides, float))


def sample_poisson(window, count, seed=0):
    positions = np.random.default_rng(seed).uniform(*window.corners, (count, window.dimensions))
    positions = positions[window.contains(positions)]
    return Cells.from_labels(positions, ["a"] * len(positions))


def compute_values(measure, cells, window, spacing):
    return measure(BlockStatistics(cells, WindowGeometry(window, spacing), ContactRule(), 1, Work(1))).value


def list_failed_groups(comparison):
    return {group.name for group in comparison.groups if group.passes is False}


def compare_with_section(section, volume, **options):
    windows = make_box(400, 400), make_box(400, 400, 64)
    return compare(
        section, windows[0], [volume], replicate_window=windows[1], sectioning=SLAB_SECTIONING, **options
    )


@pytest.fixture(scope="module")
def acini():
    return [glands(seed, 240, 120) for seed in range(2)]


@pytest.fixture(scope="module")
def slab():
    return glands(2, 400, 64)


@pytest.fixture(scope="module")
def section():
    return cut_section(glands(3, 400, 32), 16, THICKNESS_UM)


def test_an_independent_volume_passes_in_3d(acini):
    comparison = compare(acini[0], make_box(240, 240, 120), acini[1:])
    assert comparison.passes and "in 3D" in comparison.verdict and not comparison.sections
    assert comparison.source.density_per_mm2 is None
    assert comparison.source.density_per_mm3 == pytest.approx(len(acini[0]) / (0.24**2 * 0.12))


@pytest.mark.parametrize(
    ("corrupt", "expected_group"),
    [
        (
            lambda cells, rng: extrude_section(cut_section(cells, 60, THICKNESS_UM), 120, THICKNESS_UM, rng),
            "direction",
        ),
        (lambda cells, rng: shuffle_sections(cells, THICKNESS_UM, rng), "g(r)"),
        (lambda cells, rng: replace(cells, types=rng.permutation(cells.types)), "contact"),
    ],
    ids=["extruded", "stacked", "shuffled types"],
)
def test_a_corrupted_volume_fails_against_a_volume_and_a_section(
    acini, slab, section, corrupt, expected_group
):
    rng = np.random.default_rng(0)
    comparison = compare(acini[0], make_box(240, 240, 120), [corrupt(acini[1], rng)])
    assert not comparison.passes and expected_group in list_failed_groups(comparison)
    volume = corrupt(slab, rng)
    comparison = compare_with_section(section, volume.select(volume.z < 64))
    assert not comparison.passes and not any(direction.passes for direction in comparison.sections[1:3])


def test_a_rotated_reflected_and_jittered_volume_is_a_copy(acini):
    offsets = np.random.default_rng(0).normal(0, 0.5, acini[0].positions.shape)
    positions = Rotation.from_euler("xz", (90, 30), degrees=True).apply(acini[0].positions * (1, 1, -1))
    comparison = compare(acini[0], make_box(240, 240, 120), [acini[0].with_positions(positions + offsets)])
    assert "copy of the source" in comparison.verdict


@pytest.mark.parametrize("depths", [(30, 150), (150, 30)])
def test_another_depth_has_the_same_edge_effects(depths):
    windows = [make_box(260, 260, depth) for depth in depths]
    source, replicate = (sample_poisson(window, round(window.measure / 14**3), 1) for window in windows)
    comparison = compare(source, windows[0], [replicate], replicate_window=windows[1])
    assert comparison.passes and any("slabs" in note for note in comparison.notes)
    assert comparison.degree.replicates == pytest.approx(comparison.degree.source, rel=0.06)


def test_empty_space_and_hard_core_of_random_cells_match_the_poisson_formula():
    window = make_box(400, 400, 400)
    cells = sample_poisson(window, 4000)
    radii = 12 * np.array(morphology.EMPTY_SPACE_RADII)
    expected = np.exp(-4 / 3 * np.pi * radii**3 * 4000 / 400**3)
    assert compute_values(morphology.measure_empty_space, cells, window, 12) == pytest.approx(
        expected, abs=0.03
    )
    radii = 25 * np.array(point_statistics.HARD_CORE_RADII)
    expected = 1 - np.exp(-4 / 3 * np.pi * radii**3 * 4000 / 400**3)
    standard_errors = np.sqrt(2 * expected * (1 - expected) / 4000)  # close cells come in pairs
    observed = compute_values(point_statistics.measure_hard_core, cells, window, 25)
    assert (np.abs(observed - expected) < 3 * standard_errors).all()


def test_closed_walls_count_closed_acini_and_not_open_ones():
    window, wall = make_box(270, 90, 90), 30 * make_fibonacci_directions(180)
    centres = np.array([(45, 45, 45), (135, 45, 45), (225, 45, 45)])
    walls = [wall + centres[0], wall + centres[1], wall[wall[:, 2] < 20] + centres[2]]
    cells = Cells.from_labels(np.vstack(walls), ["a"] * sum(map(len, walls)))
    per_mm3 = compute_values(morphology.measure_closed_profiles, cells, window, 10)[0]
    assert per_mm3 * window.measure / 1e9 == pytest.approx(2)


def test_tubes_along_z_are_aligned_and_connected_until_they_are_broken():
    cells, window = tubes(0, 200, 150, aligned=True), make_box(200, 200, 150)
    epithelium = cells.select(cells.types == 0)
    assert compute_values(morphology.measure_direction, epithelium, window, 11).max() < 0.05
    broken = cells.select((cells.types != 0) | (cells.z % 50 > 15))
    intact_fraction, broken_fraction = (
        compute_values(point_statistics.measure_connectivity, tissue, window, 11)[0, 0]
        for tissue in (cells, broken)
    )
    assert intact_fraction > 0.9 and broken_fraction < 0.3


def test_an_independent_volume_passes_for_a_section_in_every_direction(section, slab):
    comparison = compare_with_section(section, slab)
    assert comparison.passes and len(comparison.sections) == 4
    section_count = sum(direction.n_sections for direction in comparison.sections)
    assert f"{section_count} virtual sections 8 µm thick" in comparison.verdict
    assert "Not judged: how structures connect in 3D" in comparison.verdict


def test_elongated_volumes_are_judged_only_normal_to_z():
    section, volume = cut_section(tubes(0, 400, 24, True), 12, THICKNESS_UM), tubes(1, 400, 64, True)
    assert [entry.passes for entry in compare_with_section(section, volume).sections[:2]] == [True, False]
    comparison = compare_with_section(section, volume, recipe=Recipe(depth=64, z_elongation=5))
    assert comparison.passes and [entry.name for entry in comparison.sections] == ["normal to z"]
    assert "z_elongation=5" in comparison.verdict


def test_only_sections_across_the_layers_are_judged():
    def assign_layers(cells):
        return replace(cells, types=(cells.xy @ (1, 2) // 200).astype(int) % 3, names=("a", "b", "c"))

    section = assign_layers(sample_poisson(make_box(400, 400), 800))
    volume = assign_layers(sample_poisson(make_box(400, 400, 64), 6400, 1))
    comparison = compare_with_section(section, volume, layers=LayerCoordinate((0, 1, 2, 0, 0, 0), 1))
    assert comparison.passes and len(comparison.sections) == 3
    assert "along the source's layers" in comparison.verdict
    concentric = LayerCoordinate((0, 0, 0, 1, 0, 1), 1)
    assert len(compare_with_section(section, volume, layers=concentric).sections) == 1


def test_a_volume_may_contain_its_source_as_the_middle_plane():
    volume = sample_poisson(make_box(400, 400, 64), 6400)
    recipe = Recipe(layout="copy", depth=64)
    assert compare_with_section(cut_section(volume, 32, THICKNESS_UM), volume, recipe=recipe).passes


@pytest.mark.parametrize("is_body", [False, True])
def test_virtual_sections_of_an_irregular_window_have_its_density(is_body):
    ring = shapely.Point(500, 300).buffer(150) - shapely.Point(520, 300).buffer(50)
    body = 150 * (1 - np.linalg.norm((np.indices((30, 30, 30)) + 0.5) / 15 - 1, axis=0))
    window = Window(ring, (-100, 200), body if is_body else None)
    volume = sample_poisson(window, 60_000)
    source = Observation(sample_poisson(Window(ring), 500), Window(ring))
    for view in plan_sections(source, SLAB_SECTIONING, 120, LayerCoordinate(), 1).views:
        sections = view.observe(Observation(volume, window))
        density = sum(len(entry.cells) for entry in sections) / sum(entry.window.area for entry in sections)
        assert density == pytest.approx(THICKNESS_UM * 60_000 / 300**3, rel=0.06)
        assert all(entry.window.contains(entry.cells.xy).mean() > 0.95 for entry in sections)


def test_mismatched_dimensions_are_refused_with_a_remedy(acini, section, slab):
    with pytest.raises(TissueError, match=r"flat, but the source is a volume.*z_range"):
        compare(acini[0], make_box(240, 240, 120), [section])
    with pytest.raises(TissueError, match="z_bounds"):
        compare(acini[0], make_box(240, 240), acini[1:])
    with pytest.raises(TissueError, match="separately"):
        compare(section, outline(section), [section, slab])
    with pytest.raises(TissueError, match="section_thickness=40"):
        compare(section, outline(section), [slab], sectioning=replace(SLAB_SECTIONING, thickness=40))


def test_measurements_of_a_volume_are_judged_in_a_section(section, slab):
    def add_marker(cells, positive_type):
        noise = np.random.default_rng(len(cells)).normal(size=len(cells))
        values = noise + 3 * (cells.types == positive_type)
        return replace(cells, measurements=Measurements.from_matrix(("marker",), values[:, None]))

    source = add_marker(section, 0)
    assert compare_with_section(source, add_marker(slab, 0)).passes
    assert "measurement levels" in list_failed_groups(compare_with_section(source, add_marker(slab, 1)))


def test_a_contact_that_was_scaled_in_3d_is_not_judged_in_sections(section, slab):
    recipe = Recipe(depth=64, z_elongation=2, contact_from="Immune", contact_to="Stroma", contact_scale=2)
    comparison = compare_with_section(section, slab, recipe=recipe)
    assert "the scaled contact, which the source does not show in 3D" in comparison.verdict
    assert all(contact.requested is None for contact in comparison.contacts)


def test_small_independent_volumes_do_not_fail_by_their_chance_orientation():
    window = make_box(90, 90, 90)
    volumes = [sample_poisson(window, 400, seed) for seed in range(5)]
    for source, replicate in pairwise(volumes):
        comparison = compare(source, window, [replicate], replicate_window=window)
        assert not list_failed_groups(comparison) & {"direction", "elongation"}
