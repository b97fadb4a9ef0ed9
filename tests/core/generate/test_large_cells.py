"""Replicates of tissue with large cells: none covers another cell, and no cavity is left empty."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from support.tissues import make_jammed_cells
from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe

SIDE_UM = 400
MAX_SMALL_RADIUS_UM = 12
FAT_TYPE = 2


def sample_discs(count, min_radius, max_radius, rng):
    """Return up to `count` disjoint discs, as rows of x, y and radius."""
    discs = np.empty((0, 3))
    for radius in np.sort(rng.uniform(min_radius, max_radius, count))[::-1]:
        trials = rng.uniform(20, SIDE_UM - 20, (2_000, 2))
        is_free = (cdist(trials, discs[:, :2]) > discs[:, 2] + radius).all(axis=1)
        if is_free.any():
            discs = np.vstack([discs, [*trials[is_free.argmax()], radius]])
    return discs


@cache
def fit_tissue(name):
    """Fit jammed cells of the types A and B, among which large cells replace those that they cover."""
    count, min_radius, max_radius, large_type = {
        "fat": (10, 25, 45, FAT_TYPE),
        "dense_fat": (60, 20, 35, FAT_TYPE),
        "megakaryocytes": (15, 15, 15, FAT_TYPE),
        "giant_cells": (10, 25, 45, 0),
    }[name]
    rng, small = np.random.default_rng(0), make_jammed_cells()
    discs = sample_discs(count, min_radius, max_radius, rng)
    small = small.select((cdist(small.xy, discs[:, :2]) > discs[:, 2] + 3).all(axis=1))
    cells = Cells(
        np.vstack([small.xy, discs[:, :2]]),
        np.r_[rng.random(len(small)) < 0.15, np.full(len(discs), large_type)],
        ("A", "B", "Fat")[: max(large_type + 1, 2)],
        np.r_[small.radius, discs[:, 2]],
    )
    return fit(cells, seed=1, n_null=0, bandwidth=30, patch_prior=(50, 1))


def compute_boundary_distances(xy, cells):
    """Return the signed distance from each of `xy` to each large cell's boundary; (n_points, n_large)."""
    is_large = cells.radius > MAX_SMALL_RADIUS_UM
    return cdist(xy, cells.xy[is_large]) - cells.radius[is_large]


def count_covered_centres(cells):
    distances = compute_boundary_distances(cells.xy, cells)
    return (distances < 0).sum() - distances.shape[1]


def compute_ring_density(cells):
    """Return the number of cells within 8 µm of a large cell's boundary, per µm of boundary."""
    distances = compute_boundary_distances(cells.xy, cells)
    perimeter = 2 * np.pi * cells.radius[cells.radius > MAX_SMALL_RADIUS_UM].sum()
    return ((distances > 0) & (distances < 8)).sum() / perimeter


def compute_max_cavity_radius(cells):
    """Return the largest distance in µm from a point to all small centres and large boundaries."""
    points = np.mgrid[20 : SIDE_UM - 20 : 4, 20 : SIDE_UM - 20 : 4].reshape(2, -1).T
    centre_distances, _ = cKDTree(cells.xy).query(points)
    return np.minimum(centre_distances, compute_boundary_distances(points, cells).min(axis=1)).max()


@pytest.mark.parametrize("tissue", ["fat", "dense_fat", "megakaryocytes", "giant_cells"])
@pytest.mark.parametrize(
    "recipe", [Recipe(), Recipe(layout="copy"), Recipe(refine=False)], ids=["default", "copy", "unrefined"]
)
def test_large_cells_keep_their_types_and_radii_and_cover_no_cell(tissue, recipe):
    model = fit_tissue(tissue)
    source, cells = model.cells, Generator(model, recipe).replicate(0).cells

    def list_large_cells(cells):
        is_large = cells.radius > MAX_SMALL_RADIUS_UM
        return np.array(sorted(zip(cells.types[is_large], cells.radius[is_large], strict=True)))

    assert cells.type_counts == source.type_counts
    assert list_large_cells(cells) == pytest.approx(list_large_cells(source), abs=0.01)
    assert count_covered_centres(cells) == 0
    assert compute_ring_density(cells) < 1.3 * compute_ring_density(source)
    if recipe.uses_refinement:  # without it, the density varies smoothly and has sparse areas
        assert compute_max_cavity_radius(cells) < 20


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(type_counts={"Fat": 13}),
        Recipe(type_counts={"Fat": 3}),
        Recipe(type_counts={"B": 300}),
        Recipe(width=550, height=300),
        Recipe(contact_from="A", contact_to="B", contact_scale=0.6),
    ],
    ids=["more_fat", "less_fat", "more_small_cells", "resized", "contact_scale"],
)
def test_what_ifs_have_no_covered_cells_rings_or_cavities(recipe):
    model = fit_tissue("fat")
    cells = Generator(model, recipe).replicate(0).cells
    assert count_covered_centres(cells) == 0
    assert compute_ring_density(cells) < 1.3 * compute_ring_density(model.cells)
    if not recipe.is_resized:
        assert compute_max_cavity_radius(cells) < 20


def test_contact_scaling_does_not_move_large_cells():
    model = fit_tissue("giant_cells")
    plain, scaled = (
        Generator(model, recipe).replicate(0).cells
        for recipe in (Recipe(), Recipe(contact_from="B", contact_to="A", contact_scale=0.85))
    )
    is_large = plain.radius > MAX_SMALL_RADIUS_UM
    assert np.array_equal(scaled.radius[is_large], plain.radius[is_large])
    assert np.array_equal(scaled.xy[is_large], plain.xy[is_large])


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(("small_count", "width"), [(12, None), (1, None), (1, 500)])
def test_the_few_small_cells_of_nearly_pure_fat_are_not_covered(small_count, width, refine):
    fat, rng = make_jammed_cells(150.0), np.random.default_rng(0)
    fat_xy, fat_radius = 8 * fat.xy, 8 * fat.radius
    trials = rng.uniform(50, 1150, (2_000, 2))
    small_xy = trials[(cdist(trials, fat_xy) > fat_radius + 3).all(axis=1)][:small_count]
    source = Cells(
        np.vstack([fat_xy, small_xy]),
        np.repeat([0, 1], [len(fat), small_count]),
        ("Fat", "Immune"),
        np.r_[fat_radius, np.full(small_count, 4.0)],
    )
    model = fit(source, seed=1, n_null=0, bandwidth=80, patch_prior=(50, 1))
    cells = Generator(model, Recipe(refine=refine, width=width, height=width and 1100)).replicate(0).cells
    assert count_covered_centres(cells) == 0
