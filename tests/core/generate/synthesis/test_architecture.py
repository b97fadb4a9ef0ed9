"""Patch synthesis preserves the source's structures, without copying their positions or neighbourhoods."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from support.tissues import (
    assert_mean_close,
    compute_count_map_correlation,
    compute_empty_fraction,
    compute_folded_coordinate,
    compute_hexatic_order,
    compute_nearest_distances,
    compute_ratios,
    count_neighbours,
    generate_pairs,
    generate_replicates,
    get_positions,
    make_jammed_cells,
    make_ring_glands,
    relabel_cells,
    thin_cells,
)
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.statistics import ContactRule
from tissue_core.statistics.validation import copy_detection
from tissue_core.statistics.validation.block_statistics import BlockStatistics, WindowGeometry
from tissue_core.synthetic import glands, nests
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.readers import ReadOptions, read_region

ISLET_CENTRES = np.array([[120, 130], [400, 90], [690, 200], [290, 370], [560, 480], [110, 620], [420, 700]])


def make_labelled_sources(assign_types, side=600.0, source_count=3):
    """Return independent jammed packings, each with the types `assign_types(xy)`."""
    packings = [make_jammed_cells(side, seed) for seed in range(source_count)]
    return [relabel_cells(cells, assign_types(cells.xy)) for cells in packings]


def measure_islets(cells):
    """Return the area of each large region of type B, and the fraction that its inscribed disc covers."""
    pixel_size = 4
    _, nearest_cells = cKDTree(cells.xy).query(np.mgrid[0:800:pixel_size, 0:800:pixel_size].T)
    is_type_b = cells.types[nearest_cells] == cells.names.index("B")
    mask = ndimage.gaussian_filter(is_type_b.astype(float), 2.5) > 0.5
    labels, region_count = ndimage.label(mask)
    areas = pixel_size**2 * np.bincount(labels.ravel())[1:]
    boundary_distance = ndimage.distance_transform_edt(np.pad(mask, 1), pixel_size)[1:-1, 1:-1]
    inscribed_radii = ndimage.maximum(boundary_distance, labels, range(1, region_count + 1))
    is_large = areas > 2000
    return areas[is_large], (np.pi * np.square(inscribed_radii) / areas)[is_large]


@cache
def find_closed_lumens(cells):
    """Return the centres of the empty regions that epithelium encloses completely."""
    pixel_size = 2
    pixels = np.mgrid[0:500:pixel_size, 0:500:pixel_size].T
    labels, region_count = ndimage.label(
        compute_nearest_distances(pixels, get_positions(cells, "Epithelium")) > 7
    )
    areas = pixel_size**2 * np.bincount(labels.ravel())[1:]
    empty_radii = ndimage.maximum(
        compute_nearest_distances(pixels, cells.xy), labels, range(1, region_count + 1)
    )
    lumen_labels = np.flatnonzero((areas < 6_000) & (empty_radii > 14)) + 1
    return np.array([pixels[labels == label].mean(axis=0) for label in lumen_labels])


def test_hexatic_order_matches_that_of_the_source():
    def compute_order(cells):
        return compute_hexatic_order(cells, "Tumor")

    for lattice in (True, False):
        pairs = generate_pairs([nests(seed, lattice=lattice) for seed in range(3)], 2)
        assert_mean_close(compute_ratios(compute_order, pairs), 1, max_bias=0.05, max_tolerance=0.08)
    assert compute_order(nests(0, lattice=True)) > 1.7 * compute_order(nests(0))


def test_glands_keep_their_lumens_and_single_layer():
    pairs = generate_pairs(map(make_ring_glands, range(3)), 2)
    lumen_area_ratios = compute_ratios(lambda cells: compute_empty_fraction(cells, 25), pairs)
    assert_mean_close(lumen_area_ratios, 1, max_bias=0.2, max_tolerance=0.35)
    for _, replicate in pairs:
        assert (count_neighbours(replicate, "epithelium", "epithelium", 12) == 2).mean() > 0.75


def test_packed_tissue_gets_no_gaps():
    sources = make_labelled_sources(lambda xy: np.digitize(compute_folded_coordinate(xy), (200, 400)))
    assert (
        compute_ratios(lambda cells: compute_empty_fraction(cells, 8), generate_pairs(sources)).mean() < 1.5
    )


def test_a_dominant_compartment_stays_connected():
    sources = make_labelled_sources(lambda xy: np.hypot(*(xy - 280).T) < 170)
    for _, replicate in generate_pairs(sources):
        tree = cKDTree(get_positions(replicate, "B"))
        _, components = connected_components(tree.sparse_distance_matrix(tree, 20))
        assert np.bincount(components).max() > 0.93 * len(components)


def test_neighbourhoods_are_not_copies_of_the_source():
    def compute_descriptors(cells):
        distances, _ = cKDTree(cells.xy).query(cells.xy, 13)
        return distances

    def compute_match_distances(cells, source):
        return compute_nearest_distances(compute_descriptors(cells), compute_descriptors(source))

    independent_sample = nests(3)
    for source, replicate in generate_pairs(map(nests, range(3)), variation=0):
        threshold = np.quantile(compute_match_distances(independent_sample, source), 0.05)
        assert (compute_match_distances(replicate, source) < threshold).mean() < 0.12


def test_the_neighbourhoods_of_real_tissue_are_not_detected_in_its_replicates(monkeypatch, tmp_path):
    monkeypatch.setattr(copy_detection, "PROBE_COUNT", 400)
    source = read_region("example", ReadOptions(), Workspace(tmp_path).resolve_input_path, Work()).cells
    model = fit(source, seed=0, n_null=0)
    geometry = WindowGeometry(model.window, model.parameters.spacing)
    generator = Generator(model, Recipe(variation=0))

    def compute_statistics(cells):
        return BlockStatistics(cells, geometry, ContactRule(), 1, Work())

    detector = copy_detection.CopyDetector(compute_statistics(source))
    replicates = [generator.replicate(0, k).cells for k in range(3)]
    assert (
        np.mean([detector.estimate_copied_fraction(compute_statistics(cells)) for cells in replicates]) < 0.08
    )


def test_round_nests_stay_round_and_separate_at_new_positions():
    sources = make_labelled_sources(lambda xy: compute_nearest_distances(xy, ISLET_CENTRES) < 65, 800.0, 2)
    pairs = generate_pairs(sources, 3)
    source_areas, _ = map(np.concatenate, zip(*map(measure_islets, sources), strict=True))
    areas, roundness = map(np.concatenate, zip(*(measure_islets(cells) for _, cells in pairs), strict=True))
    assert np.median(areas) == pytest.approx(np.median(source_areas), rel=0.15)
    assert areas.max() < 1.8 * source_areas.max()
    assert np.median(roundness) > 0.7  # thresholded random fields give 0.65
    assert (
        np.mean([compute_count_map_correlation(source, replicate, "B") for source, replicate in pairs]) < 0.3
    )


def test_lumens_are_closed_and_at_new_positions():
    count_ratios, is_at_source_position = [], []
    for source, replicate in generate_pairs(map(glands, range(3)), 4):
        source_lumens, lumens = find_closed_lumens(source), find_closed_lumens(replicate)
        count_ratios.append(len(lumens) / len(source_lumens))
        is_at_source_position.extend(compute_nearest_distances(lumens, source_lumens) < 15)
    assert np.mean(count_ratios) > 0.7
    assert np.mean(is_at_source_position) < 0.1  # 0.04 for independent positions


def test_a_copied_layout_keeps_the_lumens_and_resamples_the_cells():
    for source, replicate in generate_pairs(map(glands, range(2)), layout="copy"):
        assert (
            np.median(compute_nearest_distances(find_closed_lumens(source), find_closed_lumens(replicate)))
            < 5
        )
        distances = compute_nearest_distances(
            get_positions(replicate, "Immune"), get_positions(source, "Immune")
        )
        assert (distances < 2).mean() < 0.2


def measure_largest_copied_fraction(xy, origin_xy):
    """Return the fraction of cells in the largest connected set whose origins are neighbours too."""
    first, second = cKDTree(xy).query_pairs(25, output_type="ndarray").T
    is_coherent = np.hypot(*(origin_xy[first] - origin_xy[second]).T) < 30
    adjacency = coo_array(
        (np.ones(is_coherent.sum()), (first[is_coherent], second[is_coherent])), shape=(len(xy), len(xy))
    )
    _, components = connected_components(adjacency, directed=False)
    return np.bincount(components).max() / len(xy)


def test_origins_are_similar_and_distant_and_no_large_region_is_copied():
    copied_fractions = []
    for source in (glands(seed, 900.0) for seed in range(2)):
        generator = Generator(fit(source, seed=0, n_null=0))
        for replicate in map(generator.replicate, range(3)):
            xy, origin_xy = replicate.cells.xy, source.xy[replicate.origins]
            assert (source.types[replicate.origins] == replicate.cells.types).mean() > 0.8
            assert (np.hypot(*(xy - origin_xy).T) < 50).mean() < 0.01
            copied_fractions.append(measure_largest_copied_fraction(xy, origin_xy))
    assert np.mean(copied_fractions) < 0.2
    assert max(copied_fractions) < 0.3


def test_a_type_at_the_tissue_boundary_stays_there():
    def compute_radius(xy):
        return np.hypot(*(xy - 400).T)

    squares = make_labelled_sources(lambda xy: compute_radius(xy) > 370, 800.0, 2)
    for _, replicate in generate_pairs(cells.select(compute_radius(cells.xy) < 390) for cells in squares):
        assert (compute_radius(get_positions(replicate, "B")) > 355).mean() > 0.9


def test_cells_do_not_accumulate_in_the_window_corners():
    def compute_corner_enrichment(cells):
        corner_count = (np.minimum(cells.xy, 300 - cells.xy).max(axis=1) < 8).sum()
        return corner_count / (len(cells) * 4 * 8**2 / 300**2)

    pairs = generate_pairs([make_jammed_cells(300.0, seed) for seed in range(3)], 3)
    assert np.mean([compute_corner_enrichment(replicate) for _, replicate in pairs]) < 1.6


@pytest.mark.parametrize("angle", [0.0, 1.0])
def test_fibres_keep_their_direction(angle):
    rng = np.random.default_rng(0)

    def assign_fibre_types(xy):
        rotated_xy = (xy @ (1, 1j) * np.exp(-1j * angle)).view(float).reshape(-1, 2)
        centres, elongation = rng.uniform(-900, 900, (450, 2)), (8, 1)
        return compute_nearest_distances(rotated_xy / elongation, centres / elongation) < 7

    def compute_nematic_order(cells):
        xy = get_positions(cells, "B")
        first, second = cKDTree(xy).query_pairs(35, output_type="ndarray").T
        return np.exp(2j * np.angle((xy[first] - xy[second]) @ (1, 1j))).mean()

    sources = make_labelled_sources(assign_fibre_types)
    assert all(abs(compute_nematic_order(source)) > 0.2 for source in sources)
    complex_ratios = compute_ratios(compute_nematic_order, generate_pairs(sources, 6))
    # A known bias: the fibres of replicates have 10% to 20% less nematic order.
    assert_mean_close(complex_ratios, 1, max_bias=0.2, max_tolerance=0.25)


def test_the_seed_of_the_fit_does_not_affect_replicates():
    first, second = (Generator(fit(nests(0), seed=seed)).replicate(3).cells for seed in (0, 1))
    assert np.array_equal(first.xy, second.xy)


def test_ensemble_statistics_are_stable_under_a_small_change_of_the_source():
    def compute_statistics(source):
        rows = [
            [
                compute_empty_fraction(cells, 15),
                count_neighbours(cells, "Epithelium", "Epithelium", 30).mean(),
            ]
            for cells in generate_replicates(source, 4, variation=0)
        ]
        return np.mean(rows, axis=0)

    ratios = [
        compute_statistics(thin_cells(replace(source, xy=source.xy + 0.1), 0.995))
        / compute_statistics(source)
        for source in map(glands, range(3))
    ]
    assert_mean_close(ratios, 1, max_bias=0.03, max_tolerance=0.1)
