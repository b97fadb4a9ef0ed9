"""The verdict fails and names faults in one type or one structure, which a group's mean would hide."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.spatial import cKDTree

from tissue_core.cells import Cells
from tissue_core.recipe import Recipe
from tissue_core.statistics import compare, contact_fractions
from tissue_core.statistics.validation import z_scores
from tissue_core.window import Window

SIDE_UM = 700
SQUARE_WINDOW = Window.from_bounds(0, 0, SIDE_UM, SIDE_UM)
TRIANGLE_WINDOW = Window(shapely.Polygon([(0, 0), (SIDE_UM, 0), (SIDE_UM / 2, SIDE_UM)]))
TYPE_NAMES = ("CD8", "CD4", "Treg", "rare", *"abcdefgh")
CD8, CD4, TREG, RARE = range(4)
COMMON_TYPES = np.arange(4, len(TYPE_NAMES))


def make_tissue(seed, window=SQUARE_WINDOW):
    """Return a jittered lattice with a spacing of 10 µm, and equal counts of the common types."""
    rng = np.random.default_rng(seed)
    lattice = np.mgrid[5:SIDE_UM:10, 5:SIDE_UM:10].reshape(2, -1).T.astype(float)
    xy = rng.permutation(lattice[window.contains(lattice)])
    xy += rng.uniform(-2.5, 2.5, xy.shape)
    return Cells(xy, np.resize(COMMON_TYPES, len(xy)), TYPE_NAMES, rng.uniform(2.5, 4.5, len(xy)))


def assign_type(cells, cell_type, cost, count):
    """Give `cell_type` to the `count` common cells of lowest `cost`, keeping the common counts equal."""
    types = cells.types.copy()
    common_indices = np.flatnonzero(types >= COMMON_TYPES[0])
    types[common_indices[np.argsort(cost[common_indices])[:count]]] = cell_type
    is_common = types >= COMMON_TYPES[0]
    types[is_common] = np.resize(COMMON_TYPES, is_common.sum())
    return replace(cells, types=types)


def compute_distances(cells, centres):
    distances, _ = cKDTree(np.reshape(centres, (-1, 2))).query(cells.xy)
    return distances


def make_t_cell_tissue(seed):
    """Return a tissue with small clumps of each T-cell subtype."""
    cells, rng = make_tissue(seed), np.random.default_rng([seed, 1])
    for cell_type, count in ((CD8, 300), (CD4, 150), (TREG, 60)):
        centres = rng.uniform(0, SIDE_UM, (count // 5, 2))
        cells = assign_type(cells, cell_type, compute_distances(cells, centres), count)
    return cells


def assert_fault_is_named(source, intact, faulty, phrase, window=SQUARE_WINDOW, **options):
    intact_result = compare(source, window, intact, **options)
    assert intact_result.passes, intact_result.verdict
    result = compare(source, window, faulty, **options)
    assert not result.passes
    assert phrase in result.verdict


def enlarge_cd8(cells, rng):
    return replace(cells, radius=cells.radius * np.where(cells.types == CD8, 1.2, 1))


def equalise_radii(cells, rng):
    return replace(cells, radius=np.full(len(cells), cells.radius.mean()))


def relabel_half_of_cd8(cells, rng):
    is_relabelled = (cells.types == CD8) & (rng.random(len(cells)) < 0.5)
    return replace(cells, types=np.where(is_relabelled, CD4, cells.types))


def shuffle_t_cells(cells, rng):
    types = cells.types.copy()
    types[types <= TREG] = rng.permutation(types[types <= TREG])
    return replace(cells, types=types)


@pytest.mark.parametrize(
    ("corrupt", "phrase"),
    [
        (enlarge_cd8, "mean radius of CD8"),
        (equalise_radii, "mean deviation of the radius"),
        (relabel_half_of_cd8, "fraction of cells that are CD"),
        (shuffle_t_cells, "kNN composition"),
    ],
)
def test_a_fault_in_sizes_or_labels_is_named(corrupt, phrase):
    source, *intact = map(make_t_cell_tissue, range(4))
    rng = np.random.default_rng(0)
    assert_fault_is_named(source, intact, [corrupt(cells, rng) for cells in intact], phrase)


def test_a_lining_that_is_broken_into_clumps_fails():
    def make_lining(seed, is_broken=False):
        cells = make_tissue(seed)
        centres = np.random.default_rng(seed).uniform(0, SIDE_UM, (12, 2))
        cost = compute_distances(cells, centres) if is_broken else np.abs(cells.xy[:, 0] - 205)
        return assign_type(cells, RARE, cost, 210)

    intact, broken = ([make_lining(seed, is_broken) for seed in (1, 2, 3)] for is_broken in (False, True))
    assert_fault_is_named(make_lining(0), intact, broken, "elongation of the structures of rare")


def make_organs(seed, window, is_mirrored=False):
    """Return a tissue with one organ on each side."""
    cells = make_tissue(seed, window)
    for cell_type, x in zip((CD8, CD4), (170, 530)[:: -1 if is_mirrored else 1], strict=True):
        cells = assign_type(cells, cell_type, compute_distances(cells, (x, 110)), 200)
    return cells


def test_organs_that_change_sides_fail_in_the_outline_of_the_source():
    intact, mirrored = (
        [make_organs(seed, TRIANGLE_WINDOW, flag) for seed in (1, 2)] for flag in (False, True)
    )
    assert_fault_is_named(make_organs(0, TRIANGLE_WINDOW), intact, mirrored, "along x", TRIANGLE_WINDOW)


def test_structures_may_lie_elsewhere_in_another_rectangular_field():
    result = compare(
        make_organs(0, SQUARE_WINDOW),
        SQUARE_WINDOW,
        [make_organs(seed, SQUARE_WINDOW, True) for seed in (1, 2)],
    )
    assert result.passes
    assert "positions" not in {group.name for group in result.groups}


def test_one_replicate_without_the_single_aggregate_fails():
    def make_aggregate(seed, aggregate_count=90):
        cells, rng = make_tissue(seed), np.random.default_rng([seed, 1])
        cells = assign_type(cells, CD4, compute_distances(cells, rng.uniform(100, 600, 2)), aggregate_count)
        return assign_type(cells, CD4, rng.random(len(cells)), 250 - aggregate_count)

    source, *intact = map(make_aggregate, range(6))
    phrase = "'replicate 5' is an outlier (cells in the densest aggregate of CD4"
    assert_fault_is_named(source, intact, [*intact, make_aggregate(6, 0)], phrase)


def test_centres_inside_large_cells_fail():
    def make_adipocytes(seed, cleared_radius):
        cells, rng = make_tissue(seed), np.random.default_rng([seed, 1])
        centres = np.mgrid[70:SIDE_UM:140, 70:SIDE_UM:140].reshape(2, -1).T + rng.uniform(-30, 30, (25, 2))
        cells = cells.select(compute_distances(cells, centres) > cleared_radius)
        types, radius = np.r_[cells.types, [RARE] * 25], np.r_[cells.radius, np.full(25, 30)]
        return Cells(np.vstack([cells.xy, centres]), types, TYPE_NAMES, radius)

    intact, invaded = ([make_adipocytes(seed, radius) for seed in (1, 2)] for radius in (30, 29))
    assert_fault_is_named(make_adipocytes(0, 30), intact, invaded, "cell centres inside one rare cell")


def test_opened_profiles_fail_though_they_enclose_no_void():
    def make_profiles(seed, is_open):
        cells = make_tissue(seed)
        x, y = ((cells.xy + 10 * seed) % 100 - 50).T
        is_wall = (np.abs(np.hypot(x, y) - 32) < 8) & ~(is_open & (x > 0) & (np.abs(y) < 10))
        return Cells.from_labels(cells.xy, np.where(is_wall, "epithelium", "stroma"))

    intact, opened = ([make_profiles(seed, is_open) for seed in (1, 2)] for is_open in (False, True))
    phrase = "closed profiles per mm² with walls of epithelium"
    assert_fault_is_named(make_profiles(0, False), intact, opened, phrase)


def test_a_scaled_contact_must_leave_the_bystanders_unchanged():
    def make_infiltrate(seed, cd8_count, bystander_count):
        """Return a tumour of type "rare" in the left half, with some of 500 CD8 and 500 CD4 cells inside."""
        cells, rng = make_tissue(seed), np.random.default_rng([seed, 1])
        is_left = cells.xy[:, 0] < SIDE_UM / 2
        for cell_type, count in ((CD8, cd8_count), (CD4, bystander_count)):
            cells = assign_type(cells, cell_type, rng.random(len(cells)) - is_left, count)
            cells = assign_type(cells, cell_type, rng.random(len(cells)) + is_left, 500 - count)
        is_tumour = is_left & (cells.types >= COMMON_TYPES[0])
        return replace(cells, types=np.where(is_tumour, RARE, np.minimum(cells.types, COMMON_TYPES[0])))

    source = make_infiltrate(0, 60, 200)
    intact, depleted = ([make_infiltrate(seed, 180, count) for seed in (1, 2)] for count in (200, 110))
    scale = contact_fractions(intact[0])[RARE, CD8] / contact_fractions(source)[RARE, CD8]
    recipe = Recipe(variation=0, contact_from="rare", contact_to="CD8", contact_scale=scale)
    assert_fault_is_named(source, intact, depleted, "fraction of rare in contact with CD4", recipe=recipe)


def test_no_statistic_passes_above_the_largest_matching_z(monkeypatch):
    monkeypatch.setattr(z_scores.Discrepancy, "compute_limit", lambda *arguments: np.inf)
    source, replicate = map(make_t_cell_tissue, range(2))
    scaled = [replace(replicate, radius=3.5 + (replicate.radius - 3.5) * factor) for factor in (0.8, 0.6)]
    results = [compare(source, SQUARE_WINDOW, [cells]) for cells in scaled]
    assert [(abs(result.worst[0].z) > 10, result.passes) for result in results] == [
        (False, True),
        (True, False),
    ]


def test_the_counts_group_does_not_depend_on_the_order_of_tissues():
    def get_counts_result(source, *replicates):
        group = compare(source, SQUARE_WINDOW, replicates).groups[0]
        return group.name, group.passes, group.mean_z / group.limit

    cells, other_cells = make_tissue(0), make_tissue(1)
    clustered = assign_type(cells, CD8, compute_distances(cells, (100, 100)), 400)
    dispersed = assign_type(other_cells, CD8, np.arange(len(cells)), 150)
    smaller = dispersed.select(dispersed.xy[:, 0] < 500)
    for other in (dispersed, smaller):
        assert get_counts_result(clustered, other) == pytest.approx(get_counts_result(other, clustered))
    forward = get_counts_result(clustered, dispersed, smaller)
    assert forward == pytest.approx(get_counts_result(clustered, smaller, dispersed))
