"""The screen recovers planted neighbour effects, and finds none in independent measurements."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from support.measurements import CD8_INDEX, STROMA_INDEX, plant_effect
from tissue_core.measurements import Measurements
from tissue_core.statistics.summary.effect_screening import find_neighbour_effects
from tissue_core.statistics.summary.neighbour_effects import sum_by_ring
from tissue_core.synthetic import nests
from tissue_core.work import Work


@pytest.mark.parametrize("dimensions", [2, 3])
def test_ring_sums_equal_brute_force(dimensions):
    rng = np.random.default_rng(0)
    positions, values, radii = (
        rng.uniform(-100, 100, (400, dimensions)),
        rng.random((400, 3)),
        np.geomspace(0.5, 40, 30),
    )
    receivers, senders = np.arange(150), np.arange(150, 400)
    is_within = cdist(positions[receivers], positions[senders])[:, None] < radii[:, None]
    sums = sum_by_ring(positions, receivers, senders, values, radii)
    np.testing.assert_allclose(sums.cumsum(axis=1), is_within @ values[senders], rtol=1e-5)


@pytest.mark.parametrize("radius", [15, 40])
def test_the_markers_and_radius_of_a_planted_effect_are_recovered(radius):
    cells = plant_effect(nests(0, 800), 0, CD8_INDEX, STROMA_INDEX, radius, noise_count=60)
    values = cells.measurements.values.astype(float)
    values[::20, :3], values[:, 3] = np.nan, np.nan
    cells = replace(cells, measurements=Measurements.from_matrix(cells.measurements.names, values))
    effects = {effect.response: effect for effect in find_neighbour_effects(cells, Work(1))}
    assert effects.keys() <= {"ligand", "receptor"}
    effect = effects["receptor"]
    assert (effect.receiver_type, effect.signal) == (cells.names[STROMA_INDEX], "ligand")
    assert effect.ring_radii[-1] == pytest.approx(radius, rel=0.05)


def test_a_pattern_that_all_types_share_is_not_an_effect():
    cells, rng = nests(0, 800), np.random.default_rng(0)
    values = np.cos(cells.xy[:, :1] / 20) + rng.normal(0, 0.5, (len(cells), 2))
    cells = replace(cells, measurements=Measurements.from_matrix(["first", "second"], values))
    assert find_neighbour_effects(cells, Work(1)) == []


@pytest.mark.parametrize("kind", ["autocorrelated", "sparse"])
def test_independent_measurements_have_no_effects_on_each_other(kind):
    effect_count = 0
    for seed in range(4):
        cells, rng = nests(seed, 600), np.random.default_rng(seed)
        phases = cells.xy @ rng.normal(0, 0.04, (20, 2, 30)) + rng.uniform(0, 7, (20, 1, 30))
        fields = np.cos(phases).sum(axis=0) / 3  # (n_cells, n_measurements)
        values = (
            fields + rng.normal(size=fields.shape)
            if kind == "autocorrelated"
            else rng.poisson(0.02, fields.shape)
        )
        measurements = Measurements.from_matrix([*map(str, range(30))], values)
        effects = find_neighbour_effects(replace(cells, measurements=measurements), Work(1))
        # All types sample the same field, so a measurement does depend on itself in other types.
        effect_count += sum(effect.response != effect.signal for effect in effects)
    assert effect_count <= 1
