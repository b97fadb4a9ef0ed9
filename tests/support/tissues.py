"""Synthetic regions with one known structure each, and statistics that are computed without the core."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.synthetic import uniform

NEST_CENTRES = [(90, 100), (300, 120), (180, 300), (340, 330)]
STANDARD_ERROR_COUNT = 3  # in the tolerance of `assert_mean_close`


@cache
def make_jammed_cells(side=400.0, seed=0):
    """Return discs that are packed close to jamming in a square of `side` µm."""
    return uniform(seed, 10**6, side)


def thin_cells(cells, retention_probability, seed=0):
    """Keep each cell independently with `retention_probability`, which is a scalar or one per cell."""
    return cells.select(np.random.default_rng(seed).random(len(cells)) < retention_probability)


def relabel_cells(cells, types, names=("A", "B", "C")):
    """Return `cells` with other `types`, which are indices into `names`."""
    return replace(cells, types=np.asarray(types, int), names=names)


def compute_nearest_distances(xy, centres):
    """Return the distance from each point of `xy` to the nearest of `centres`."""
    distances, _ = cKDTree(centres).query(xy)
    return distances


def make_density_nests(seed=0):
    """Return four nests that differ from their surroundings in density only."""
    cells = make_jammed_cells(seed=seed)
    is_in_nest = compute_nearest_distances(cells.xy, NEST_CENTRES) < 50
    return thin_cells(cells, np.where(is_in_nest, 1, 0.3), seed)


def make_composition_nests(seed=0):
    """Return four nests that differ from their surroundings in type only."""
    cells = uniform(seed)
    return relabel_cells(cells, compute_nearest_distances(cells.xy, NEST_CENTRES) < 50)


def compute_slanted_coordinate(xy):
    """Return a layer coordinate whose contours are parallel lines."""
    x, y = xy.T
    return y - 0.2 * x


def compute_folded_coordinate(xy):
    """Return a layer coordinate whose contours are sine waves."""
    x, y = xy.T
    return y + 35 * np.sin(x / 60)


def compute_concentric_coordinate(xy):
    """Return a layer coordinate whose contours are circles around (300, 300)."""
    return 1.6 * np.hypot(*(xy - 300).T)


def make_layers(compute_coordinate=compute_slanted_coordinate, seed=0):
    """Return four packed layers, of which the third is thin, and a fifth type scattered through all."""
    cells = make_jammed_cells(600.0, seed)
    if compute_coordinate is compute_concentric_coordinate:
        cells = cells.select(compute_coordinate(cells.xy) < 480)
    layers = np.digitize(compute_coordinate(cells.xy), (160, 320, 360))
    is_scattered = np.random.default_rng(seed).random(len(cells)) < 0.2
    return relabel_cells(cells, np.where(is_scattered, 4, layers), ("L1", "L2", "L3", "L4", "glia"))


def make_ring_glands(seed=0):
    """Return nine lumens of radius 35 µm, each lined by a single layer of epithelium, in sparse stroma."""
    rng = np.random.default_rng(seed)
    centres = np.mgrid[100:600:200, 100:600:200].reshape(2, -1).T + rng.uniform(-45, 45, (9, 2))
    stroma = thin_cells(make_jammed_cells(600.0, seed), 0.5, seed)
    stroma = stroma.select(compute_nearest_distances(stroma.xy, centres) > 46)
    angles = np.arange(26) * 2 * np.pi / 26
    rings = (centres[:, None] + 35 * np.c_[np.cos(angles), np.sin(angles)]).reshape(-1, 2)
    xy = np.vstack([stroma.xy, rings + rng.normal(0, 0.4, rings.shape)])
    labels = ["stroma"] * len(stroma) + ["epithelium"] * len(rings)
    return Cells.from_labels(xy, labels, np.r_[stroma.radius, rng.uniform(3.4, 4, len(rings))])


def generate_replicates(source, n=3, seed=0, window=None, **settings):
    """Fit `source`, and return the cells of `n` replicates. `settings` are fields of Recipe."""
    recipe = Recipe(**settings)
    fit_options = (
        {"n_null": 0} if recipe.uses_refinement else {}
    )  # only the scaffold uses the homogeneity test
    generator = Generator(fit(source, window, seed=0, **fit_options), recipe)
    return [generator.replicate(seed, k).cells for k in range(n)]


def generate_pairs(sources, n=1, **settings):
    """Return (source, replicate) pairs, `n` for each of `sources`. Each source has its own seed."""
    return [
        (source, replicate)
        for seed, source in enumerate(sources)
        for replicate in generate_replicates(source, n, seed, **settings)
    ]


def compute_ratios(measure, pairs):
    """Return `measure` of each replicate over `measure` of its source; shape (n_pairs, ...)."""
    measure_source = cache(measure)
    return np.array([measure(replicate) / measure_source(source) for source, replicate in pairs])


def compute_mean_ratio(measure, replicates, source):
    """Return the mean of `measure` over `replicates`, divided by its value for `source`."""
    return np.mean([measure(cells) for cells in replicates], axis=0) / measure(source)


def assert_mean_close(samples, expected, *, max_bias, max_tolerance):
    """Assert that the mean over the rows of `samples` is within `max_bias` of `expected`, up to noise.

    The tolerance is `max_bias` plus three standard errors. It is capped at `max_tolerance`, so that a fault
    cannot pass by increasing the variance.
    """
    mean = np.mean(samples, axis=0)
    standard_error = np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))
    tolerance = np.minimum(max_bias + STANDARD_ERROR_COUNT * standard_error, max_tolerance)
    assert np.all(np.abs(mean - expected) <= tolerance), f"{mean=}, {expected=}, {tolerance=}"


def get_positions(cells, name):
    """Return the positions of the cells of type `name`."""
    return cells.xy[cells.types == cells.names.index(name)]


def count_neighbours(cells, focal, other, radius):
    """Return, for each cell of type `focal`, the number of cells of type `other` within `radius` µm."""
    tree = cKDTree(get_positions(cells, other))
    counts = tree.query_ball_point(get_positions(cells, focal), radius, return_length=True)
    return counts - (focal == other)


def compute_mean_degree(cells, radius=20):
    """Return the mean number of other cells within `radius` µm."""
    return 2 * len(cKDTree(cells.xy).query_pairs(radius)) / len(cells)


def compute_contact_fraction(cells):
    """Return the fraction of Tumor cells that have a CD8 cell within 10 µm."""
    return (count_neighbours(cells, "Tumor", "CD8", 10) > 0).mean()


def compute_separations(cells):
    """Return each cell's distance to its nearest neighbour, over the sum of their radii."""
    distances, indices = cKDTree(cells.xy).query(cells.xy, 2)
    first, second = indices.T
    nearest = np.where(second == np.arange(len(cells)), first, second)  # coincident cells come in any order
    return distances.max(axis=1) / (cells.radius + cells.radius[nearest])


def compute_hexatic_order(cells, name):
    """Return the mean six-fold bond-orientational order of the cells of type `name`."""
    xy = get_positions(cells, name)
    _, neighbours = cKDTree(cells.xy).query(xy, range(2, 8))
    bonds = (cells.xy[neighbours] - xy[:, None]) @ (1, 1j)
    return np.abs(np.exp(6j * np.angle(bonds)).mean(axis=1)).mean()


def compute_empty_fraction(cells, radius):
    """Return the fraction of the bounding box that is more than `radius` µm from every cell."""
    x_min, y_min, x_max, y_max = cells.bounds
    probes = np.mgrid[x_min:x_max:3, y_min:y_max:3].reshape(2, -1).T
    return (compute_nearest_distances(probes, cells.xy) > radius).mean()


def _count_in_bins(xy, bin_count, bounds):
    """Return the flattened histogram of `xy`, with `bin_count` bins along each side of `bounds`."""
    counts, _, _ = np.histogram2d(*xy.T, bin_count, np.reshape(bounds, (2, 2)).T)
    return counts.ravel()


def compute_count_map_correlation(first, second, name):
    """Return the correlation between two tissues' binned counts of type `name`."""
    maps = [_count_in_bins(get_positions(cells, name), 8, first.bounds) for cells in (first, second)]
    return np.corrcoef(maps)[0, 1]


def compute_fraction_map_correlation(first, second, name):
    """Return the correlation between two tissues' binned fractions of type `name`, where both have cells."""
    tissues = first, second
    type_counts = np.array(
        [_count_in_bins(get_positions(cells, name), 12, first.bounds) for cells in tissues]
    )
    total_counts = np.array([_count_in_bins(cells.xy, 12, first.bounds) for cells in tissues])
    is_occupied = total_counts.min(axis=0) > 10
    return np.corrcoef(type_counts[:, is_occupied] / total_counts[:, is_occupied])[0, 1]
