"""The default null model of the colocalisation test, and the consistency of its verdicts."""

from functools import partial

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

from support.serving import save_cells
from tissue_core.cells import Cells
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.colocalisation import assess_colocalisation
from tissue_core.statistics.inference.random_labelling import RandomLabellingCounter
from tissue_core.statistics.inference.random_shifts import RandomShifts
from tissue_core.synthetic import NEST_TYPE_NAMES, nests, uniform
from tissue_core.work import Work
from tissue_tools.api import ContactOptions, run_colocalisation_test

CD8_TYPE, STROMA_TYPE, TUMOR_TYPE = range(3)
TESTED_PAIRS = [("CD8", "Tumor")]
run_test = partial(assess_colocalisation, n_null=99, seed=0, work=Work(1))


def make_annulus():
    """Return the positions of an annulus of tissue whose left half has half the density."""
    xy = uniform(0, 8000, 760).xy
    radius = np.linalg.norm(xy - 380, axis=1)
    return xy[(radius > 110) & (radius < 380) & ((xy[:, 0] > 380) | (np.arange(len(xy)) % 2 == 0))]


ANNULUS_XY = make_annulus()


def sample_clusters(seed, length, fraction=0.1, shared=False):
    """Assign `fraction` of the cells each to CD8 and Tumor, by random fields smoothed at `length` µm."""
    rng, types = np.random.default_rng(seed), np.full(len(ANNULUS_XY), STROMA_TYPE)
    fields = gaussian_filter(rng.normal(size=(2, 152, 152)), (0, length / 5, length / 5), mode="wrap")
    for code, field in zip(
        rng.permutation([CD8_TYPE, TUMOR_TYPE]), fields[[0, 0 if shared else 1]], strict=True
    ):
        log_weights = 1.5 * field[tuple((ANNULUS_XY // 5).astype(int).T)] / field.std()
        priority = np.where(types == STROMA_TYPE, log_weights + rng.gumbel(size=len(types)), -np.inf)
        types[np.argsort(-priority)[: int(fraction * len(types))]] = code
    return Cells(ANNULUS_XY, types, NEST_TYPE_NAMES)


@pytest.mark.parametrize(("length", "fraction"), [(15, 0.1), (50, 0.1), (30, 0.3)])
def test_independent_clusters_are_rarely_significant(length, fraction):
    p_values = []
    for seed in range(20):
        cells = sample_clusters(seed, length, fraction)
        named, all_pairs = run_test(cells, TESTED_PAIRS, seed=seed), run_test(cells, seed=seed)
        p_values.append([named.pairs[0].p_value, named.envelope.p_value, all_pairs.pairs[0].p_value])
    assert (np.array(p_values) <= SIGNIFICANCE_LEVEL).sum(
        axis=0
    ).max() <= 3  # at a true 5%, P(4 or more) is 1.6%


def test_shared_clusters_are_significant():
    pairs = [run_test(sample_clusters(seed, 15, shared=True), TESTED_PAIRS).pairs[0] for seed in range(10)]
    assert sum(pair.p_value <= SIGNIFICANCE_LEVEL and pair.effect > 1 for pair in pairs) >= 8


def test_avoidance_is_significant():
    cells = sample_clusters(0, 15)
    is_near = cKDTree(cells.xy[cells.types == TUMOR_TYPE]).query(cells.xy)[0] <= 10
    types = np.where(is_near & (cells.types == CD8_TYPE), STROMA_TYPE, cells.types)
    [pair] = run_test(Cells(cells.xy, types, NEST_TYPE_NAMES), TESTED_PAIRS).pairs
    assert pair.p_value <= SIGNIFICANCE_LEVEL
    assert pair.interval[1] < 1


@pytest.mark.parametrize("null", ["shift", "region", "local"])
@pytest.mark.parametrize("pairs", [TESTED_PAIRS, []])
def test_interval_excludes_one_exactly_if_significant(null, pairs):
    for seed in range(8):
        cells = sample_clusters(seed, 15, fraction=(0.02, 0.1)[seed // 4], shared=seed % 2)
        for pair in run_test(cells, pairs, null=null).pairs:
            if pair.interval is None:
                assert pair.expected == 0
                continue
            low, high = pair.interval
            assert low <= pair.effect <= high
            assert (not low <= 1 <= high) == (pair.p_value <= SIGNIFICANCE_LEVEL)


@pytest.mark.parametrize("shared", [False, True])
def test_curve_leaves_envelope_exactly_if_significant(shared):
    envelope = run_test(sample_clusters(1, 15, shared=shared), TESTED_PAIRS).envelope
    is_outside = ((envelope.observed < envelope.low) | (envelope.observed > envelope.high)).any()
    assert is_outside == (envelope.p_value <= SIGNIFICANCE_LEVEL) == shared


def test_envelope_of_selected_pair_is_corrected_for_selection():
    for seed in range(5):
        result = run_test(sample_clusters(seed, 30))
        assert result.envelope.p_value >= result.pairs[0].p_value


@pytest.mark.parametrize("dimension_count", [2, 3])
def test_shift_variance_is_binomial_for_independent_cells(dimension_count):
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, 10 * 3000 ** (1 / dimension_count), (3000, dimension_count))
    types, outcomes = rng.choice(3, 3000, p=(0.2, 0.5, 0.3)), rng.random((1, 3000)) < 0.5
    shifts = RandomShifts(positions, types, 500, rng, Work(1))
    deviations = shifts.simulate_deviations(outcomes, np.ones((1, 3000), int), np.array([2]), lambda _: None)
    expected_sd = np.sqrt(600 * 0.25 * (1 - np.array([0.2 / 0.7, 0.2])))
    assert deviations[:, :, 0, 0].std(axis=1) == pytest.approx(expected_sd, rel=0.15)


def test_neighbour_counts_match_kd_tree():
    counter, radii = RandomLabellingCounter(nests(0)), np.array([9.0, 18, 27])
    xy, selected = counter.cells.xy, counter.cells.types != CD8_TYPE
    expected = [cKDTree(xy[selected]).query_ball_point(xy, r, return_length=True) - selected for r in radii]
    assert np.array_equal(counter.count_neighbours(radii, selected, Work(1)), expected)


def test_progress_is_reported_and_cancellation_stops_the_shifts():
    fractions = []

    def check_cancelled():
        if len(fractions) > 1:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run_test(nests(0), work=Work(1, check_cancelled, lambda _, fraction: fractions.append(fraction)))


def test_default_omits_same_type_pairs_unless_named(workspace, tmp_path):
    source = save_cells(nests(0), tmp_path / "cells.csv")
    all_pairs = run_colocalisation_test(workspace, source, seed=1, n_null=99)
    assert (all_pairs.null, all_pairs.n_pairs) == ("shift", 6)
    contact = ContactOptions(contact_from="Tumor", contact_to="Tumor")
    named = run_colocalisation_test(workspace, source, contact=contact, seed=1, picture=False)
    assert named.null == "region"
    assert "whole region" in named.question
    assert named.verdict.startswith("More contact")


@pytest.mark.parametrize("null", ["shift", "region", "local"])
def test_verdict_names_contact_radius_without_contacts(workspace, tmp_path, null):
    xy = np.mgrid[:12, :12].reshape(2, -1).T * 16.0
    source = save_cells(Cells(xy, np.arange(len(xy)) // 48, NEST_TYPE_NAMES), tmp_path / "cells.csv")
    result = run_colocalisation_test(workspace, source, null=null, seed=1, n_null=99, picture=False)
    assert result.verdict.startswith("Nothing was tested")
    assert "contact_radius" in result.verdict


def test_verdict_names_region_null_for_two_types(workspace, tmp_path):
    source = save_cells(Cells(ANNULUS_XY, ANNULUS_XY[:, 0] > 380, ("A", "B")), tmp_path / "cells.csv")
    result = run_colocalisation_test(workspace, source, seed=1, n_null=99, picture=False)
    assert result.verdict.startswith("Nothing was tested")
    assert "null='region'" in result.verdict
    assert (result.p_value, result.envelope_p_value) == (1, 1)
