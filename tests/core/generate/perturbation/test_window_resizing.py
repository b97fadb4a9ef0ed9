from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from support.tissues import (
    compute_mean_degree,
    compute_ratios,
    count_neighbours,
    generate_pairs,
    generate_replicates,
    get_positions,
    make_layers,
)
from tissue_core.errors import TissueError
from tissue_core.synthetic import glands, nests


def compute_interior_tumour_degree(cells, radius):
    """Return the mean count of tumour neighbours within `radius`, over tumour cells away from the edge."""
    lower_corner, upper_corner = np.reshape(cells.bounds, (2, 2))
    xy = get_positions(cells, "Tumor")
    is_interior = ((xy > lower_corner + radius) & (xy < upper_corner - radius)).all(axis=1)
    return count_neighbours(cells, "Tumor", "Tumor", radius)[is_interior].mean()


def test_a_larger_window_has_the_same_densities_and_nest_sizes():
    pairs = generate_pairs([nests(seed, 600.0) for seed in (1, 2)], width=1500, height=1200, variation=0)
    for source, replicate in pairs:
        assert np.ptp(replicate.xy, axis=0) == pytest.approx([1500, 1200], abs=5)
        assert replicate.counts == pytest.approx(source.counts * 5, rel=0.01)
    assert compute_ratios(compute_mean_degree, pairs).mean() == pytest.approx(1, abs=0.04)
    for radius in (25, 60):
        ratios = compute_ratios(partial(compute_interior_tumour_degree, radius=radius), pairs)
        assert ratios.mean() == pytest.approx(1, abs=0.12)


def test_cells_do_not_overlap_in_a_window_that_is_smaller_than_a_lumen():
    """In a few replicates the patches contain too few cells, so point transfer repeats some."""
    replicates = generate_replicates(glands(0), 60, width=50, height=50)
    assert {len(cells) for cells in replicates} == {12}
    assert min(pdist(cells.xy).min() for cells in replicates) > 4


def test_layers_keep_their_order_in_a_smaller_window():
    for _, replicate in generate_pairs([make_layers(seed=seed) for seed in range(2)], width=300):
        centroids = [get_positions(replicate, name).mean(axis=0) for name in ("L1", "L2", "L3", "L4")]
        assert (np.diff([y for _, y in centroids]) > 60).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 2, "height": 2}, "width=2 and height=2.*in µm"),
        ({"width": 45_000, "height": 45_000}, "width=45000.*5,000,000"),
        ({"width": 900, "layout": "copy"}, "resample"),
    ],
)
def test_an_infeasible_window_is_rejected_with_the_cause(settings, message):
    with pytest.raises(TissueError, match=message):
        generate_replicates(nests(1, 600.0), 1, **settings)
