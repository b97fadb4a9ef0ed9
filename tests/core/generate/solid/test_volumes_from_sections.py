"""A volume from one section resembles the volume that the section was cut from."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial import cKDTree

from support.tissues import compute_slanted_coordinate, make_jammed_cells, make_layers
from support.volumes import compute_contact_fraction, compute_lining_statistics, fit_quickly, get_separations
from tissue_core import synthetic
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.generate import Generator
from tissue_core.generate.solid.hard_core_estimation import estimate_volume_hard_core
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.sections import Sectioning
from tissue_core.recipe import Recipe
from tissue_core.work import Work

THICKNESS_UM = 8.0


def fit_section(volume, z):
    section = Sectioning(THICKNESS_UM, False, 1.0, np.inf).cut(volume, np.array([0, 0, z]), np.eye(3))
    return fit_quickly(section, section_thickness=THICKNESS_UM)


@cache
def make_acini():
    """Return a true volume, the model of a wider section of the same process, and a volume from that."""
    truth = synthetic.glands(1, 360.0, depth=130.0)
    model = fit_section(synthetic.glands(0, 600.0, depth=70.0), 35)
    return truth, model, Generator(model, Recipe(width=260, height=260, depth=130)).replicate(0).cells


@cache
def fit_small_section():
    return fit_quickly(synthetic.nests(0, 200.0), section_thickness=THICKNESS_UM)


def test_counts_follow_from_the_section_thickness():
    _, model, volume = make_acini()
    expected_counts = model.cells.counts / (model.window.area * THICKNESS_UM) * 260 * 260 * 130
    assert volume.counts == pytest.approx(expected_counts, abs=1)
    assert np.histogram(volume.z, 2, (0, 130))[0] == pytest.approx(len(volume) / 2, rel=0.2)


def test_rings_become_hollow_single_layers_without_a_direction():
    truth, _, volume = make_acini()
    expected, lining = (compute_lining_statistics(cells, "Epithelium") for cells in (truth, volume))
    assert lining.thickness < expected.thickness + 0.5  # three layers of cells would give about 3 µm
    assert lining.rim_fraction < 0.12
    assert lining.normal_z_square == pytest.approx(1 / 3, abs=0.06)

    def compute_lumen_fraction(cells):
        probes = np.random.default_rng(0).uniform(
            cells.positions.min(axis=0), cells.positions.max(axis=0), (20_000, 3)
        )
        return (cKDTree(cells.positions).query(probes)[0] > 15).mean()

    # A known bias: lumens come out wider, which about doubles the space over 15 µm from a cell.
    assert 0.7 < compute_lumen_fraction(volume) / compute_lumen_fraction(truth) < 3


def test_contacts_and_the_hard_core_are_those_of_the_true_volume():
    truth, _, volume = make_acini()
    assert (get_separations(volume) < np.quantile(get_separations(truth), 0.02)).mean() < 0.1
    for pair in (("Epithelium", "Stroma"), ("Immune", "Stroma")):
        expected = compute_contact_fraction(truth, *pair, 14)
        assert compute_contact_fraction(volume, *pair, 14) == pytest.approx(expected, rel=0.25)


def test_linings_keep_their_distance_from_the_stroma_at_the_faces_too():
    _, _, volume = make_acini()
    lining, stroma = volume.positions[volume.types == 0], volume.positions[volume.types != 0]
    is_touching = cKDTree(stroma).query(lining)[0] < 10
    face_distances = np.minimum(lining - volume.positions.min(axis=0), volume.positions.max(axis=0) - lining)
    is_at_face = face_distances.min(axis=1) < 20
    assert is_touching[is_at_face].mean() < is_touching[~is_at_face].mean() + 0.04


def test_the_hard_core_is_estimated_through_the_projection():
    truth = synthetic.nests(1, 500.0, depth=30.0)
    model = fit_section(truth, 15)
    exemplar = Exemplar.from_cells(model.cells, model.window, model.parameters.spacing)
    true_kappa = get_separations(truth).min()
    assert exemplar.hard_core.kappa < 0.8 * true_kappa
    assert estimate_volume_hard_core(exemplar, model.sectioning).kappa == pytest.approx(true_kappa, rel=0.06)


def test_z_elongation_turns_rings_into_tubes():
    recipe = Recipe(width=200, height=200, depth=90, z_elongation=8)
    volume = Generator(make_acini()[1], recipe).replicate(0).cells
    assert compute_lining_statistics(volume, "Epithelium").normal_z_square < 0.2


def test_layers_continue_through_the_depth():
    section = make_layers()
    volume = Generator(fit_quickly(section), Recipe(depth=30)).replicate(0).cells
    for layer in range(len(section.names)):
        expected = compute_slanted_coordinate(section.xy[section.types == layer])
        for is_in_half in (volume.z < 15, volume.z >= 15):
            actual = compute_slanted_coordinate(volume.xy[(volume.types == layer) & is_in_half])
            scale = compute_slanted_coordinate(section.xy).std()
            assert (actual.mean(), actual.std()) == pytest.approx(
                (expected.mean(), expected.std()), abs=0.12 * scale
            )


def test_a_copied_layout_has_the_section_as_its_middle_plane():
    model = fit_small_section()
    volume = Generator(model, Recipe(depth=60, layout="copy")).replicate(0).cells
    middle = model.sectioning.cut(volume, np.array([0, 0, 30]), np.eye(3))
    distances, matches = cKDTree(middle.xy).query(model.cells.xy)
    assert len(middle) == len(model.cells)
    assert distances.max() < 0.01
    assert np.array_equal(middle.types[matches], model.cells.types)

    # The nests continue into the next sections.
    is_tumour = volume.types == volume.names.index("Tumor")
    adjacent_xy = volume.xy[is_tumour & (np.abs(np.abs(volume.z - 30) - 8) < 4)]
    source_tumour = cKDTree(model.cells.xy[model.cells.types == volume.names.index("Tumor")])
    assert (source_tumour.query(adjacent_xy)[0] < 12).mean() > 0.8


def test_a_seed_gives_the_same_bytes_on_any_number_of_workers():
    first, second = (
        Generator(fit_small_section(), Recipe(depth=40), Work(workers)).replicate(1, 0, Work(workers)).cells
        for workers in (1, 3)
    )
    assert first.positions.tobytes() == second.positions.tobytes()
    assert first.types.tobytes() == second.types.tobytes()


def test_a_random_layout_has_no_nests():
    volume = Generator(fit_small_section(), Recipe(depth=40, layout="random")).replicate(0).cells
    nearest = cKDTree(volume.positions).query(volume.positions, 2)[1][:, 1]
    chance = ((volume.counts / len(volume)) ** 2).sum()
    assert (volume.types == volume.types[nearest]).mean() == pytest.approx(chance, abs=0.06)


def test_large_cells_are_rarer_in_the_volume_than_in_its_sections():
    small, centres = make_jammed_cells(240.0), np.array([[60.0, 60], [170, 80], [110, 180]])
    small = small.select(cKDTree(centres).query(small.xy)[0] > 30)
    section = Cells.from_labels(
        np.vstack([small.xy, centres]), ["small"] * len(small) + ["fat"] * 3, np.r_[small.radius, [25.0] * 3]
    )
    volume = Generator(fit_quickly(section, section_thickness=10), Recipe(depth=100)).replicate(0).cells
    assert volume.type_counts == {"fat": 6, "small": 10 * len(small)}
    is_fat = volume.types == 0
    assert cKDTree(volume.positions[~is_fat]).query(volume.positions[is_fat])[0].min() > 24


def test_ten_cells_of_one_type_give_a_volume():
    section = Cells.from_labels(np.random.default_rng(0).uniform(0, 60, (10, 2)), ["A"] * 10)
    generator = Generator(fit_quickly(section), Recipe(depth=80))
    volume = generator.replicate(0).cells
    assert len(volume) == generator.counts.sum() > 30
    assert generator.window.contains(volume.positions).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"depth": 100, "refine": False}, "refine=false cannot make a volume from a flat source"),
        ({"depth": 10}, "less than two sections"),
        ({"depth": 1e6}, "a replicate would have"),
        ({"thickness": 50}, "give depth for a filled volume"),
        ({"z_elongation": 2}, "Give depth"),
    ],
)
def test_unsuitable_settings_are_refused_by_name(settings, message):
    with pytest.raises(TissueError, match=message):
        Generator(fit_small_section(), Recipe(**settings))


def test_a_section_too_thin_for_its_cells_is_refused():
    model = fit_small_section()
    thin_model = replace(model, parameters=replace(model.parameters, section_thickness=1.0))
    with pytest.raises(TissueError, match="section_thickness=1, the cells would fill"):
        Generator(thin_model, Recipe(depth=50))
