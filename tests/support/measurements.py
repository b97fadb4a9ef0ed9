"""A tissue whose measurements have a known spatial structure."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from tissue_core.measurements import Measurements
from tissue_core.synthetic import nests

MARKER_NAMES = ("patchy", "twin", "by CD8", "noise")
CD8_INDEX, STROMA_INDEX, TUMOUR_INDEX = range(3)  # among the types of `nests`


def make_measured_cells(seed, side_length=500.0, depth=None):
    """Return a square or slab of nests, `side_length` µm wide, with the markers `MARKER_NAMES`.

    `patchy` is a thresholded random field plus noise, and `twin` correlates with it. The mean of `by CD8` is
    the number of CD8 cells among the 10 nearest neighbours. `noise` depends only on the cell type.
    """
    cells, rng = nests(seed, side_length, depth=depth), np.random.default_rng(seed)
    # A sum of 12 random plane waves, scaled to unit variance.
    field = (
        np.cos(cells.positions @ rng.normal(0, 0.04, (cells.dimensions, 12)) + rng.uniform(0, 7, 12)).sum(
            axis=1
        )
        / 6**0.5
    )
    patchy = field + rng.normal(0, 0.7, len(cells)) > 0.5
    neighbours = cKDTree(cells.positions).query(cells.positions, 11)[1][:, 1:]
    cd8_counts = (cells.types[neighbours] == CD8_INDEX).sum(axis=1)
    columns = [patchy, rng.poisson(1 + 3 * patchy), rng.poisson(cd8_counts), rng.poisson(1 + cells.types)]
    return replace(cells, measurements=Measurements.from_matrix(MARKER_NAMES, np.column_stack(columns)))


def measure_exposure(cells, ligand, receiver_index, radius, is_graded):
    """Return whether each receiver has a ligand within `radius` µm, or its distance-weighted sum."""
    distances = cdist(cells.positions[cells.types == receiver_index], cells.positions[ligand > 0])
    return np.exp(-distances / radius) @ ligand[ligand > 0] if is_graded else distances.min(axis=1) < radius


def plant_effect(cells, seed, sender_index, receiver_index, radius, is_graded=False, noise_count=0):
    """Give `cells` a `ligand` in 20% of the senders, a `receptor` that responds to it, and noise columns."""
    rng = np.random.default_rng(seed)
    values = rng.poisson(1, (len(cells), 2 + noise_count))
    is_positive = (cells.types == sender_index) & (rng.random(len(cells)) < 0.2)
    values[:, 0], values[:, 1] = is_positive * rng.integers(5, 15, len(cells)), 0
    exposure = measure_exposure(cells, values[:, 0], receiver_index, radius, is_graded)
    values[cells.types == receiver_index, 1] = rng.poisson(8 * exposure / exposure.max())
    names = ["ligand", "receptor", *map(str, range(noise_count))]
    return replace(cells, measurements=Measurements.from_matrix(names, values))
