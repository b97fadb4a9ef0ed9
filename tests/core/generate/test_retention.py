"""Structures that occur once stay in position, and structures that repeat are rearranged."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from support.tissues import (
    compute_fraction_map_correlation,
    generate_pairs,
    get_positions,
    make_jammed_cells,
    relabel_cells,
)
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.generate.reconstruction.bootstrap import BlockBootstrap
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.recipe import Recipe
from tissue_core.synthetic import glands, nests

SIDE_UM = 600.0
ORGAN_NAMES = tuple("ABCDEFG")
AGGREGATE_CENTRE, AGGREGATE_RADIUS_UM = (420, 170), 60


def make_organs(seed):
    """Return a Voronoi tessellation in which each tile has its own type."""
    cells = make_jammed_cells(SIDE_UM, seed)
    centres = np.random.default_rng(seed).uniform(60, SIDE_UM - 60, (len(ORGAN_NAMES), 2))
    _, types = cKDTree(centres).query(cells.xy)
    return relabel_cells(cells, types, ORGAN_NAMES)


def make_single_aggregate(seed):
    """Return many small nests of B in A, and one aggregate of C."""
    cells = make_jammed_cells(SIDE_UM, seed)
    nest_distances, _ = cKDTree(np.random.default_rng(seed).uniform(0, SIDE_UM, (40, 2))).query(cells.xy)
    is_aggregate = np.hypot(*(cells.xy - AGGREGATE_CENTRE).T) < AGGREGATE_RADIUS_UM
    return relabel_cells(cells, np.select([is_aggregate, nest_distances < 25], [2, 1], 0))


def make_generator(source, **settings):
    return Generator(fit(source, seed=0, n_null=0), Recipe(**settings))


def test_organs_stay_in_position_with_new_cells():
    for source, replicate in generate_pairs(map(make_organs, range(3))):
        shifts = [
            np.linalg.norm(get_positions(replicate, name).mean(0) - get_positions(source, name).mean(0))
            for name in ORGAN_NAMES
        ]
        assert max(shifts) < 0.05 * SIDE_UM
        distances, _ = cKDTree(source.xy).query(replicate.xy)
        assert (distances < 1).mean() < 0.05


def test_a_single_aggregate_stays_while_nests_move():
    pairs = generate_pairs(map(make_single_aggregate, range(3)), 2)
    for _, replicate in pairs:
        distances = np.hypot(*(get_positions(replicate, "C") - AGGREGATE_CENTRE).T)
        assert (distances < AGGREGATE_RADIUS_UM + 15).mean() > 0.85
    assert np.mean([compute_fraction_map_correlation(*pair, "B") for pair in pairs]) < 0.25


def test_the_summary_names_the_retained_type():
    retention = make_generator(make_single_aggregate(0)).retention
    assert retention.type_names[0] == "C"
    assert 0.03 < retention.fraction < 0.25


@pytest.mark.parametrize("make_source", [nests, glands])
def test_nothing_is_retained_of_repeated_structures(make_source):
    assert np.mean([make_generator(make_source(seed)).retention.fraction for seed in range(4)]) < 0.02


@pytest.mark.parametrize("settings", [{"layout": "copy"}, {"width": 300}, {"refine": False}], ids=str)
def test_retention_is_not_reported_where_it_does_not_apply(settings):
    assert make_generator(nests(0, 250.0), **settings).retention is None


def test_the_bootstrap_hardly_varies_a_type_that_lies_in_one_block():
    cells = make_jammed_cells(SIDE_UM)
    source = relabel_cells(cells, np.hypot(*(cells.xy - 300).T) < 55)
    model = fit(source, seed=0, n_null=0)
    exemplar = Exemplar.from_cells(source, model.window, model.parameters.spacing)
    bootstrap = BlockBootstrap(exemplar, np.zeros(exemplar.grid.mask.shape))
    rng = np.random.default_rng(0)
    weights = np.array([bootstrap.sample_weights(0.8, rng) for _ in range(50)])
    assert np.abs(weights[:, bootstrap.type_counts[:, 1].argmax()] - 1).max() < 0.1
    assert np.median(weights.std(axis=0)) > 0.6
