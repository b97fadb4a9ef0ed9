"""The Monte Carlo homogeneity test: its size, its power and its two statistics."""

from dataclasses import replace

import numpy as np
import pytest

from support.tissues import make_composition_nests, make_density_nests, make_jammed_cells, relabel_cells
from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.homogeneity import assess_homogeneity
from tissue_core.synthetic import uniform
from tissue_core.window import Window
from tissue_core.work import Work

TILE_WINDOW = Window.from_bounds(0, 0, 320, 320)


def test_p_values_of_homogeneous_tissue_are_uniform():
    p_values = np.array(
        [assess_homogeneity(uniform(seed, 250, 250), seed=seed, n_null=19).p_value for seed in range(200)]
    )
    assert 0.01 <= (p_values <= 0.05).mean() <= 0.09
    assert p_values.mean() == pytest.approx(0.525, abs=0.06)


def test_random_thinning_is_not_significant_but_low_contrast_nests_are():
    tissue, rng = uniform(0, 10**6, 1600), np.random.default_rng(0)

    def compute_p_value(tile_index, get_retention_probability):
        tile = replace(tissue, xy=tissue.xy - (tile_index % 5 * 320, tile_index // 5 % 5 * 320))
        is_retained = rng.random(len(tile)) < get_retention_probability(tile.xy)
        cells = tile.select(TILE_WINDOW.contains(tile.xy) & is_retained)
        return assess_homogeneity(cells, TILE_WINDOW, seed=tile_index, n_null=19).p_value

    def get_nest_retention(xy):
        return np.where(np.hypot(*(xy % 160 - 80).T) < 50, 1, 0.5)

    thinned_p_values = np.array(
        [compute_p_value(index, lambda xy: rng.uniform(0.5, 0.9)) for index in range(100)]
    )
    assert (thinned_p_values <= 0.05).mean() <= 0.15
    assert thinned_p_values.mean() > 0.35
    assert max(compute_p_value(index, get_nest_retention) for index in range(10)) <= 0.05


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make_region", [make_density_nests, make_composition_nests])
def test_a_default_fit_detects_nests_in_density_or_composition_alone(make_region, seed):
    assert not fit(make_region(seed), seed=seed).is_homogeneous


def test_each_statistic_responds_only_to_its_kind_of_structure():
    density_result = assess_homogeneity(make_density_nests(), seed=0)
    composition_result = assess_homogeneity(make_composition_nests(), seed=0)
    assert density_result.density.p_value == composition_result.composition.p_value == 1 / 200
    assert min(density_result.composition.p_value, composition_result.density.p_value) > 0.05


def test_a_single_type_has_a_composition_p_value_of_one():
    cells = relabel_cells(make_jammed_cells(), np.zeros(len(make_jammed_cells())))
    assert assess_homogeneity(cells, seed=0, n_null=19).composition.p_value == 1


def test_the_result_does_not_depend_on_the_worker_count():
    serial, parallel = (
        assess_homogeneity(uniform(0), seed=4, n_null=19, work=Work(count)) for count in (1, 3)
    )
    assert serial == parallel


@pytest.mark.parametrize("shape", ["slab", "ball"])
def test_homogeneous_volumes_are_rarely_rejected(shape):
    def compute_p_value(seed):
        if shape == "slab":
            return assess_homogeneity(uniform(seed, 400, 150, depth=45), seed=seed, n_null=19).p_value
        cells = uniform(seed, 700, 110, depth=110)
        ball = cells.select(np.linalg.norm(cells.positions - 55, axis=1) < 55)
        return assess_homogeneity(ball, seed=seed, n_null=19).p_value

    p_values = np.array([compute_p_value(seed) for seed in range(20)])
    assert (p_values <= 0.05).sum() <= 3
    assert p_values.mean() > 0.35


def test_a_dense_layer_at_a_volumes_surface_is_not_a_departure():
    cells, rng = uniform(0, 4000, 200, depth=200), np.random.default_rng(0)
    layer = rng.uniform(0, (200, 200, 2), (150, 3))
    positions = np.vstack([cells.positions, layer])
    layered = Cells.from_labels(positions, np.zeros(len(positions)))
    assert assess_homogeneity(layered, seed=0, n_null=19).density.z < 3


def test_a_volume_that_varies_only_along_z_is_not_homogeneous():
    cells, rng = uniform(0, 1500, 130, depth=130), np.random.default_rng(0)
    is_upper = cells.z > 65
    thinned = cells.select(~is_upper | (rng.random(len(cells)) < 0.5))
    relabelled = replace(cells, types=rng.random(len(cells)) < np.where(is_upper, 0.35, 0.65))
    assert assess_homogeneity(thinned, seed=0, n_null=19).density.is_minimum_p_value
    assert assess_homogeneity(relabelled, seed=0, n_null=19).composition.is_minimum_p_value
