"""Replicates of a volume keep in 3D what flat replicates keep in the plane."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial import cKDTree

from support.volumes import compute_contact_fraction, compute_lining_statistics, fit_quickly, get_separations
from tissue_core import synthetic
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.work import Work


@cache
def make_acini():
    model = fit_quickly(synthetic.glands(0, 300.0, depth=150.0))
    generator = Generator(model, Recipe(variation=0))
    return model, generator, generator.replicate(0, 0, Work(1)).cells


def test_counts_sizes_window_and_hard_core_are_kept():
    model, _, replicate = make_acini()
    assert replicate.is_volume
    assert replicate.type_counts == model.cells.type_counts
    assert np.sort(replicate.radius) == pytest.approx(np.sort(model.cells.radius), abs=1e-3)
    assert model.window.contains(replicate.positions).all()
    source_separations, separations = get_separations(model.cells), get_separations(replicate)
    assert (separations < np.quantile(source_separations, 0.02)).mean() <= 0.025
    assert separations.min() > source_separations.min() - 0.01


def test_linings_stay_single_closed_layers_at_new_positions():
    model, _, replicate = make_acini()
    source, lining = (compute_lining_statistics(cells, "Epithelium") for cells in (model.cells, replicate))
    assert lining.thickness == pytest.approx(source.thickness, abs=0.25)
    assert lining.rim_fraction < source.rim_fraction + 0.05
    source_lining = model.cells.positions[model.cells.types == 0]
    assert np.median(cKDTree(source_lining).query(replicate.positions[replicate.types == 0])[0]) > 8


def test_contacts_between_types_are_kept():
    model, _, replicate = make_acini()
    for pair in (("Epithelium", "Stroma"), ("Immune", "Stroma")):
        expected = compute_contact_fraction(model.cells, *pair, 13)
        assert compute_contact_fraction(replicate, *pair, 13) == pytest.approx(expected, rel=0.15)


def test_a_seed_gives_the_same_bytes_on_any_number_of_workers():
    _, generator, replicate = make_acini()
    again = generator.replicate(0, 0, Work(3)).cells
    assert again.positions.tobytes() == replicate.positions.tobytes()
    assert again.types.tobytes() == replicate.types.tobytes()


def test_parallel_tubes_keep_their_direction():
    source = synthetic.tubes(0, 240.0, 120.0, aligned=True)
    replicate = Generator(fit_quickly(source)).replicate(0).cells
    assert compute_lining_statistics(replicate, "Epithelium").normal_z_square < 0.08  # 1/3 if isotropic


def test_layers_along_z_and_a_solid_body_are_kept():
    cube = synthetic.uniform(0, n=5000, side=180, depth=180)
    ball = cube.select(np.linalg.norm(cube.positions - 90, axis=1) < 90)
    model = fit_quickly(Cells.from_labels(ball.positions, np.digitize(ball.z, (70, 110)), ball.radius))
    replicate = Generator(model).replicate(0).cells
    assert np.linalg.norm(replicate.positions - 90, axis=1).max() < 100
    assert (replicate.types == np.digitize(replicate.z, (70, 110))).mean() > 0.85


def test_another_depth_is_filled_at_the_same_density():
    model = fit_quickly(synthetic.nests(0, 160.0, depth=80.0))
    replicate = Generator(model, Recipe(depth=160)).replicate(0).cells
    assert len(replicate) == pytest.approx(2 * len(model.cells), rel=0.02)
    assert np.histogram(replicate.z, 2, (0, 160))[0] == pytest.approx(len(model.cells), rel=0.3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"thickness": 3}, "the source is a volume"),
        ({"depth": 100, "z_elongation": 2}, "Leave z_elongation out"),
        ({"depth": 1e6}, "a replicate would have"),
    ],
)
def test_settings_that_do_not_suit_a_volume_are_refused(settings, message):
    with pytest.raises(TissueError, match=message):
        Generator(make_acini()[0], Recipe(**settings))
