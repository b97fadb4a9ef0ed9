import numpy as np
import pytest

from support.tissues import (
    assert_mean_close,
    compute_contact_fraction,
    compute_nearest_distances,
    compute_ratios,
    count_neighbours,
    generate_pairs,
    generate_replicates,
    get_positions,
)
from tissue_core.errors import TissueError
from tissue_core.synthetic import NEST_TYPE_NAMES, nests

NEST_SOURCES = [nests(seed, 600.0) for seed in (1, 2, 3)]


def compute_fraction_near_tumour(cells, name="CD8"):
    return (count_neighbours(cells, name, "Tumor", 20) > 0).mean()


def test_doubled_cd8_cells_keep_their_preference_for_the_tumour_margin():
    pairs = []
    for seed, source in enumerate(NEST_SOURCES):
        type_counts = {"CD8": 2 * source.type_counts["CD8"]}
        (replicate,) = generate_replicates(source, 1, seed, type_counts=type_counts, variation=0)
        assert replicate.type_counts == source.type_counts | type_counts
        pairs.append((source, replicate))
    assert_mean_close(
        compute_ratios(compute_fraction_near_tumour, pairs), 1, max_bias=0.1, max_tolerance=0.15
    )
    assert compute_ratios(compute_contact_fraction, pairs).mean() > 1.3
    degree_ratios = compute_ratios(lambda cells: count_neighbours(cells, "CD8", "CD8", 30).mean(), pairs)
    assert_mean_close(degree_ratios, 2, max_bias=0.25, max_tolerance=0.4)


def test_removing_a_type_does_not_affect_the_others():
    pairs = generate_pairs(NEST_SOURCES, type_counts={"CD8": 0}, variation=0)
    assert all(replicate.type_counts == source.type_counts | {"CD8": 0} for source, replicate in pairs)
    degree_ratios = compute_ratios(lambda cells: count_neighbours(cells, "Tumor", "Tumor", 20).mean(), pairs)
    assert_mean_close(degree_ratios, 1, max_bias=0.03, max_tolerance=0.05)


@pytest.mark.parametrize("refine", [True, False])
def test_a_new_type_is_distributed_like_an_existing_type_or_uniformly(refine):
    type_counts, place_like = {"CAR-T": 150, "bead": 150}, {"CAR-T": "CD8", "bead": "even"}
    pairs = generate_pairs(NEST_SOURCES, 2, type_counts=type_counts, place_like=place_like, refine=refine)
    assert all(replicate.type_counts == source.type_counts | type_counts for source, replicate in pairs)

    car_t, cd8, bead = (
        np.array([compute_fraction_near_tumour(replicate, name) for _, replicate in pairs])
        for name in ("CAR-T", "CD8", "bead")
    )
    probes = np.mgrid[0:600:5, 0:600:5].reshape(2, -1).T
    area_fractions = [
        (compute_nearest_distances(probes, get_positions(replicate, "Tumor")) < 20).mean()
        for _, replicate in pairs
    ]
    assert_mean_close(car_t - cd8, 0, max_bias=0.06, max_tolerance=0.1)
    assert_mean_close(bead - area_fractions, 0, max_bias=0.08, max_tolerance=0.12)
    assert car_t.mean() > bead.mean() + 0.15


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type_counts": {"cd8": 10}}, "no 'cd8' cells.*type_counts.*'CD8'.*place_like"),
        ({"type_counts": {"new": 10}, "place_like": {"new": "cd8"}}, "no 'cd8' cells.*place_like"),
        ({"type_counts": {"CD8": 10}, "place_like": {"CD8": "even"}}, "another name"),
        ({"type_counts": {"a\nb": 10}, "place_like": {"a\nb": "even"}}, "printable"),
        ({"place_like": {"new": "even"}}, "type_counts"),
        ({"type_counts": {"Tumor": 9_000}}, "Tumor=9000.*would cover"),
        ({"type_counts": {"Tumor": 2_500}}, "Tumor=2500.*hard core"),
        ({"type_counts": dict.fromkeys(NEST_TYPE_NAMES, 1)}, "3 cells"),
        ({"type_counts": {"CD8": -1}}, "type_counts.*(whole number|integer)"),
    ],
)
def test_infeasible_type_counts_are_rejected_with_the_cause(settings, message):
    with pytest.raises(TissueError, match=message):
        generate_replicates(NEST_SOURCES[0], 1, **settings)
