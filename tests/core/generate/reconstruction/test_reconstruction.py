"""Reconstruction matches the source's pair statistics, with the requested variation between replicates."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.spatial import cKDTree

from support.tissues import (
    assert_mean_close,
    compute_contact_fraction,
    compute_mean_degree,
    compute_mean_ratio,
    compute_ratios,
    count_neighbours,
    generate_pairs,
    generate_replicates,
    get_positions,
    make_jammed_cells,
    relabel_cells,
)
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.geometry.neighbours import CHUNK_SIZE
from tissue_core.recipe import Recipe
from tissue_core.synthetic import glands, nests
from tissue_core.work import Work

TYPE_PAIRS = [("Tumor", "Tumor"), ("Tumor", "CD8"), ("Stroma", "Stroma")]
PAIR_RADII_UM = [20, 50, 100]


def compute_pair_degrees(cells):
    """Return the mean neighbour counts; shape (len(TYPE_PAIRS), len(PAIR_RADII_UM))."""
    return np.array(
        [[count_neighbours(cells, *pair, radius).mean() for radius in PAIR_RADII_UM] for pair in TYPE_PAIRS]
    )


@pytest.mark.parametrize("lattice", [False, True])
def test_nests_match_from_contact_to_100_um(lattice):
    pairs = generate_pairs(
        [nests(seed, lattice=lattice) for seed in range(6)], 4 if lattice else 2, variation=0
    )
    assert_mean_close(compute_ratios(compute_mean_degree, pairs), 1, max_bias=0.02, max_tolerance=0.03)
    assert_mean_close(compute_ratios(compute_contact_fraction, pairs), 1, max_bias=0.03, max_tolerance=0.06)

    ratios = compute_ratios(compute_pair_degrees, pairs)
    assert_mean_close(ratios, 1, max_bias=0.05, max_tolerance=0.1)


@pytest.mark.parametrize(("scale", "has_radii"), [(0.4, False), (1.6, False), (0.4, True)])
def test_length_scales_follow_the_cell_spacing(scale, has_radii):
    sources = [
        replace(cells, xy=cells.xy * scale, radius=cells.radius * scale if has_radii else None)
        for cells in (nests(seed, 600.0) for seed in range(3))
    ]
    pairs = generate_pairs(sources, variation=0)
    for radius in (12, 20, 50):
        ratios = compute_ratios(partial(compute_mean_degree, radius=radius * scale), pairs)
        assert_mean_close(ratios, 1, max_bias=0.03, max_tolerance=0.06)


def test_a_rare_type_keeps_its_neighbours():
    def make_rare_clusters(seed):
        """Return a packing of type A with eight B cells, whose three nearest neighbours are C cells."""
        cells = make_jammed_cells(600.0, seed)
        centres = np.random.default_rng(seed).choice(len(cells), 8, replace=False)
        _, neighbours = cKDTree(cells.xy).query(cells.xy[centres], [2, 3, 4])
        types = np.zeros(len(cells), int)
        types[centres], types[neighbours] = 1, 2
        return relabel_cells(cells, types)

    pairs = generate_pairs(map(make_rare_clusters, range(3)), 2, variation=0)
    ratios = compute_ratios(lambda cells: count_neighbours(cells, "B", "C", 16).mean(), pairs)
    assert ratios.mean() > 0.6  # 0.02 for random labels


def test_each_type_keeps_its_radii():
    cells = nests(0)
    source = replace(cells, radius=np.round(cells.radius * np.array([0.6, 0.9, 1.1])[cells.types], 3))
    (replicate,) = generate_replicates(source, 1)
    for cell_type in range(3):
        expected = np.sort(source.radius[source.types == cell_type])
        assert np.array_equal(np.sort(replicate.radius[replicate.types == cell_type]), expected)


def test_variation_ranges_from_none_to_that_of_independent_samples():
    def compute_contact_variance(tissues):
        return np.var([compute_contact_fraction(cells) for cells in tissues], ddof=1)

    def compute_pooled_sd(variation):
        ensembles = [generate_replicates(nests(seed), 4, seed, variation=variation) for seed in range(3)]
        return np.sqrt(np.mean([compute_contact_variance(replicates) for replicates in ensembles]))

    independent_sd = np.sqrt(compute_contact_variance(map(nests, range(30))))
    assert compute_pooled_sd(0) < 0.35 * independent_sd
    # With 9 and 29 degrees of freedom, the log of this ratio has a standard error of 0.27.
    assert 0.5 < compute_pooled_sd(1) / independent_sd < 1.8


def test_replicates_of_glands_vary_as_independent_samples_do():
    type_pairs = [("Epithelium", "Immune"), ("Immune", "Immune"), ("Stroma", "Stroma"), ("Stroma", "Immune")]

    def compute_log_sd(tissues):
        pair_fractions = [
            [
                count_neighbours(cells, focal, other, radius).mean() / len(get_positions(cells, other))
                for focal, other in type_pairs
                for radius in (20, 50)
            ]
            for cells in tissues
        ]
        return np.log(pair_fractions).std(axis=0, ddof=1)

    replicate_sd = np.mean(
        [compute_log_sd(generate_replicates(glands(seed), 6)) for seed in range(3)], axis=0
    )
    assert np.median(replicate_sd / compute_log_sd(map(glands, range(30)))) == pytest.approx(1, abs=0.35)


def test_the_record_distinguishes_a_refined_replicate_from_a_uniform_one():
    mixing_errors = []
    for seed in range(4):
        model = fit(nests(seed), seed=0, n_null=0)
        refined = Generator(model, Recipe(variation=0)).replicate(seed)
        uniform = Generator(model, Recipe(layout="uniform")).replicate(seed)
        for replicate in (refined, uniform):
            expected = compute_mean_degree(replicate.cells) / compute_mean_degree(model.cells)
            assert replicate.record.degree_ratio == pytest.approx(expected)
        assert refined.record.pair_divergence < uniform.record.pair_divergence
        assert 0 < refined.record.shape_error < 0.1
        assert uniform.record.shape_error is None
        mixing_errors.append(refined.record.mixing_error)
    assert 0 < np.mean(mixing_errors) < 1.5


def test_a_large_replicate_does_not_depend_on_the_number_of_workers():
    source = nests(0, 2_200.0)
    generator = Generator(fit(source, seed=0, n_null=0), Recipe(variation=0))
    serial, parallel = (generator.replicate(5, 0, Work(workers)).cells for workers in (1, 3))
    assert len(source) > CHUNK_SIZE
    assert (serial.xy.tobytes(), serial.types.tobytes()) == (parallel.xy.tobytes(), parallel.types.tobytes())
    assert compute_mean_ratio(compute_pair_degrees, [serial], source) == pytest.approx(1, abs=0.05)
