"""The method of refine=False: layouts, disc packing and label annealing."""

import re
from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.spatial import cKDTree

from support.tissues import (
    NEST_CENTRES,
    compute_contact_fraction,
    compute_count_map_correlation,
    compute_mean_degree,
    compute_mean_ratio,
    compute_nearest_distances,
    compute_separations,
    count_neighbours,
    generate_replicates,
    make_density_nests,
    make_jammed_cells,
    relabel_cells,
    thin_cells,
)
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.synthetic import nests, uniform
from tissue_core.window import Window


def compute_tumour_clustering(cells):
    return count_neighbours(cells, "Tumor", "Tumor", 40).mean()


def compute_map_correlations(source, replicate_count, **recipe):
    """Return the correlation of each replicate's tumour map with the source's."""
    replicates = generate_replicates(source, replicate_count, **recipe)
    return [compute_count_map_correlation(source, replicate, "Tumor") for replicate in replicates]


def test_resampled_layouts_keep_the_degree_and_clustering_that_uniform_layouts_lose():
    source = nests(0)
    ensembles = [
        generate_replicates(source, 24, layout=name, refine=False) for name in ("resample", "uniform")
    ]
    degree_ratios = [compute_mean_ratio(compute_mean_degree, ensemble, source) for ensemble in ensembles]
    clustering_ratios = [
        compute_mean_ratio(compute_tumour_clustering, ensemble, source) for ensemble in ensembles
    ]
    assert degree_ratios[0] > 0.9 > 0.8 > degree_ratios[1]
    assert compute_mean_ratio(compute_contact_fraction, ensembles[0], source) > 0.7
    assert clustering_ratios[0] > 0.85 > 0.65 > clustering_ratios[1]


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize(("source_count", "replicate_count"), [(1, 8), (4, 4)])
def test_copy_keeps_the_nest_positions_and_resample_does_not(source_count, replicate_count, refine):
    sources = [nests(seed) for seed in range(source_count)]
    copied, resampled = (
        [
            compute_map_correlations(source, replicate_count, layout=layout, refine=refine)
            for source in sources
        ]
        for layout in ("copy", "resample")
    )
    assert np.min(copied) > 0.85
    assert np.mean(resampled) < 0.3


def test_homogeneous_regions_get_uniform_layouts():
    models = (fit(uniform(seed), seed=seed) for seed in range(3))  # one test in 20 is a false positive
    model = next(model for model in models if model.is_homogeneous)
    resampled, expected = (
        Generator(model, Recipe(layout, refine=False)).replicate(1).cells
        for layout in ("resample", "uniform")
    )
    assert np.array_equal(resampled.xy, expected.xy)


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("layout", ["resample", "copy", "uniform"])
def test_every_layout_stays_inside_a_window_with_a_hole(layout, refine):
    window = Window(shapely.Point(200, 200).buffer(190).difference(shapely.box(150, 120, 260, 230)))
    source = nests(0).select(window.contains(nests(0).xy))
    (replicate,) = generate_replicates(source, 1, window=window, layout=layout, refine=refine)
    assert shapely.intersects_xy(window.shape, *replicate.xy.T).all()
    assert replicate.type_counts == source.type_counts


def test_counts_are_exact_above_the_jamming_density_of_sequential_adsorption():
    cells = nests(0, lattice=True)
    source = replace(cells, radius=np.full(len(cells), 3.7))
    (replicate,) = generate_replicates(source, 1, refine=False)
    kappa = np.quantile(compute_separations(source), 0.02)
    assert replicate.type_counts == source.type_counts
    assert (compute_separations(replicate) < kappa).mean() <= 0.021


def test_radii_depend_on_local_density():
    cells = make_density_nests()
    source = replace(cells, radius=np.where(compute_nearest_distances(cells.xy, NEST_CENTRES) < 50, 2.5, 4.5))
    (replicate,) = generate_replicates(source, 1, refine=False)
    is_small = replicate.radius < 3
    assert np.array_equal(np.sort(replicate.radius), np.sort(source.radius))
    degrees = cKDTree(replicate.xy).query_ball_point(replicate.xy, 20, return_length=True) - 1
    assert degrees[is_small].mean() > 1.5 * degrees[~is_small].mean()


def test_annealing_reproduces_short_range_clustering_on_a_uniform_layout():
    def compute_same_type_degree(cells):
        return count_neighbours(cells, "A", "A", 20).mean()

    cells = thin_cells(make_jammed_cells(), 0.4)
    tile_types = np.random.default_rng(0).integers(3, size=(17, 17))
    source = relabel_cells(cells, tile_types[tuple((cells.xy // 25).astype(int).T)])
    replicates = generate_replicates(source, 2, layout="uniform")
    assert compute_mean_ratio(compute_same_type_degree, replicates, source) == pytest.approx(1, abs=0.12)
    degree_under_random_labels = compute_mean_degree(source) * source.counts[0] / len(source)
    assert compute_same_type_degree(source) > 1.4 * degree_under_random_labels


def test_composition_weight_reduces_the_composition_error():
    model = fit(nests(0), seed=0)
    unweighted, weighted = (
        Generator(model, Recipe(refine=False, composition_weight=weight)).replicate(0) for weight in (0, 4)
    )
    assert weighted.record.composition_error < 0.08 < 0.15 < unweighted.record.composition_error


def test_replicates_are_flat_unless_given_a_thickness():
    (flat,), (slab,) = (generate_replicates(nests(0), 1, refine=False, thickness=value) for value in (0, 4))
    assert not flat.z.any()
    assert np.quantile(slab.z, [0, 0.5, 1]) == pytest.approx([0, 2, 4], abs=0.3)


def test_an_excessive_thickness_is_rejected_with_the_maximum_that_keeps_contacts():
    def count_contacts(cells, z):
        xyz = np.column_stack([cells.xy, z])
        i, j = cKDTree(xyz).query_pairs(13, output_type="ndarray").T
        return (np.linalg.norm(xyz[i] - xyz[j], axis=1) < 1.25 * (cells.radius[i] + cells.radius[j])).sum()

    with pytest.raises(TissueError, match="at most") as error:
        generate_replicates(nests(0), 1, thickness=100)
    max_thickness = float(re.findall(r"at most ([\d.]+) µm", str(error.value))[0])
    (slab,) = generate_replicates(nests(0), 1, thickness=max_thickness)
    assert count_contacts(slab, slab.z) / count_contacts(slab, 0 * slab.z) == pytest.approx(0.9, abs=0.05)
    with pytest.raises(TissueError, match="at most"):
        generate_replicates(nests(0), 1, thickness=1.2 * max_thickness)
