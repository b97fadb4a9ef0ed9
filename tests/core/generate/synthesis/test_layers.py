"""Replicates preserve layers and gradients, and resample everything else."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support.tissues import (
    assert_mean_close,
    compute_concentric_coordinate,
    compute_count_map_correlation,
    compute_folded_coordinate,
    compute_fraction_map_correlation,
    compute_ratios,
    compute_slanted_coordinate,
    count_neighbours,
    generate_pairs,
    get_positions,
    make_jammed_cells,
    make_layers,
    thin_cells,
)
from tissue_core.fit import fit
from tissue_core.synthetic import nests

LAYER_NAMES = ("L1", "L2", "L3", "L4")
SOURCE_SEEDS = range(3)


@cache
def generate_layer_pairs(compute_coordinate, n=2):
    return generate_pairs([make_layers(compute_coordinate, seed) for seed in SOURCE_SEEDS], n)


@pytest.mark.parametrize("compute_coordinate", [compute_slanted_coordinate, compute_concentric_coordinate])
def test_layers_keep_their_order_and_width_and_other_types_are_resampled(compute_coordinate):
    def compute_layer_quantiles(cells):
        coordinates = [compute_coordinate(get_positions(cells, name)) for name in LAYER_NAMES]
        return np.array([np.quantile(values, [0.1, 0.5, 0.9]) for values in coordinates])

    pairs = generate_layer_pairs(compute_coordinate)
    errors = [
        compute_layer_quantiles(replicate) - compute_layer_quantiles(source) for source, replicate in pairs
    ]
    assert_mean_close(errors, 0, max_bias=5, max_tolerance=12)
    assert np.median(np.abs(errors), axis=0).max() < 12
    assert all(
        abs(compute_fraction_map_correlation(source, replicate, "glia")) < 0.35 for source, replicate in pairs
    )


def test_folded_layers_keep_their_order_and_width_in_new_folds():
    def find_thin_layer_bounds(cells):
        """Return the lower and upper y of layer L3 in each of 20 columns; shape (20, 2)."""
        x, y = get_positions(cells, "L3").T
        return np.array([np.quantile(y[x // 30 == column], [0.1, 0.9]) for column in range(20)])

    pairs = generate_layer_pairs(compute_folded_coordinate, 9)
    width_ratios = compute_ratios(lambda cells: np.median(np.diff(find_thin_layer_bounds(cells))), pairs)
    assert_mean_close(width_ratios, 1, max_bias=0.1, max_tolerance=0.15)
    amplitude_ratios = compute_ratios(lambda cells: find_thin_layer_bounds(cells).mean(axis=1).std(), pairs)
    # A known bias: the folds of replicates have about 30% less amplitude.
    assert_mean_close(amplitude_ratios, 1, max_bias=0.3, max_tolerance=0.35)

    # One replicate can resemble its source by chance, so the bound is on the mean less 3 standard errors.
    displacements = [
        np.abs(find_thin_layer_bounds(replicate) - find_thin_layer_bounds(source)).mean()
        for source, replicate in pairs
    ]
    assert np.mean(displacements) - 3 * np.std(displacements, ddof=1) / np.sqrt(len(pairs)) > 12
    for _, replicate in pairs:
        assert count_neighbours(replicate, "L2", "L4", 15).mean() < 0.01
        assert count_neighbours(replicate, "L1", "L3", 60).sum() == 0


def test_cells_are_almost_never_in_a_distant_layer():
    outlier_count = 0
    for _, replicate in generate_layer_pairs(compute_slanted_coordinate):
        outlier_count += (compute_slanted_coordinate(get_positions(replicate, "L1")) >= 260).sum()
        outlier_count += (compute_slanted_coordinate(get_positions(replicate, "L4")) <= 260).sum()
    assert outlier_count <= 1  # of 24 replicates of these sources, one had a single outlier


def test_the_centre_of_a_spheroid_belongs_to_its_innermost_layer():
    for _, replicate in generate_layer_pairs(compute_concentric_coordinate):
        assert compute_concentric_coordinate(get_positions(replicate, "L2")).min() > 100


def test_a_spheroid_keeps_its_shells_in_a_square_window():
    sources = [make_layers(compute_concentric_coordinate, seed) for seed in range(2)]
    for _, replicate in generate_pairs(sources, width=500, height=500):
        centre = np.reshape(replicate.bounds, (2, 2)).mean(axis=0)
        radii = [
            np.median(np.abs(get_positions(replicate, name) - centre).max(axis=1)) for name in LAYER_NAMES
        ]
        assert (np.diff(radii) > 20).all()


def test_a_density_gradient_keeps_its_direction_and_strength():
    def make_density_gradient(seed):
        cells = make_jammed_cells(600.0, seed)
        _, y = cells.xy.T
        return thin_cells(cells, 0.2 + 0.8 * y / 600, seed)

    def count_by_third(cells):
        _, y = cells.xy.T
        return np.histogram(y, 3, (0, 600))[0]

    pairs = generate_pairs(map(make_density_gradient, SOURCE_SEEDS))
    assert_mean_close(compute_ratios(count_by_third, pairs), 1, max_bias=0.05, max_tolerance=0.1)


@cache
def make_nests_on_gradient(seed):
    """Return tumour nests in a stroma whose CD8 fraction falls sixfold along x."""
    cells = nests(seed, 800.0)
    cd8, stroma, tumour = map(cells.names.index, ("CD8", "Stroma", "Tumor"))
    x, _ = cells.xy.T
    is_cd8 = np.random.default_rng(seed).random(len(cells)) < 0.7 * 6 ** -(x / 800)
    return replace(cells, types=np.select([cells.types == tumour, is_cd8], [tumour, cd8], stroma))


def test_a_gradient_between_nests_is_reported():
    for seed in range(2):
        assert "gradient" in fit(make_nests_on_gradient(seed), seed=0, n_null=0).flags[0]


@pytest.mark.parametrize("window_size", [{}, {"width": 1200, "height": 1200}])
def test_a_gradient_between_nests_is_preserved_and_the_nests_are_resampled(window_size):
    def compute_cd8_fraction_by_third(cells):
        x, _ = get_positions(cells, "CD8").T
        x_min, _, x_max, _ = cells.bounds
        return np.histogram(x, 3, (x_min, x_max))[0] / len(x)

    pairs = generate_pairs(map(make_nests_on_gradient, range(2)), 2, **window_size)
    errors = [
        compute_cd8_fraction_by_third(replicate) - compute_cd8_fraction_by_third(source)
        for source, replicate in pairs
    ]
    assert_mean_close(errors, 0, max_bias=0.03, max_tolerance=0.05)
    assert (
        np.mean([compute_count_map_correlation(source, replicate, "Tumor") for source, replicate in pairs])
        < 0.3
    )
