"""The comparison passes independent samples of a source, and fails and names each kind of difference."""

import json
import weakref
from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pytest
import shapely

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.geometry import neighbours
from tissue_core.outline import outline
from tissue_core.recipe import Recipe
from tissue_core.statistics import ContactRule, compare, contact_fractions, cross_l, mean_degree
from tissue_core.synthetic import nests, uniform
from tissue_core.window import Window
from tissue_core.work import Work

SIDE_UM = 800.0
SOURCE_WINDOW = Window.from_bounds(0, 0, SIDE_UM, SIDE_UM)


@pytest.fixture(scope="module")
def source():
    return nests(0, SIDE_UM)


@pytest.fixture(scope="module")
def independent_samples():
    return [nests(seed, SIDE_UM) for seed in range(1, 7)]


def make_random_cells(seed, n_cells):
    """Return uniformly random points with three independent types."""
    rng = np.random.default_rng(seed)
    return Cells(rng.uniform(0, SIDE_UM, (n_cells, 2)), rng.integers(3, size=n_cells), ("a", "b", "c"))


def shuffle_types(cells, seed, type_names=None):
    """Permute the labels among the cells of `type_names`, or among all cells."""
    indices = np.flatnonzero(
        np.isin(cells.types, [cells.names.index(name) for name in type_names or cells.names])
    )
    types = cells.types.copy()
    types[indices] = np.random.default_rng(seed).permutation(types[indices])
    return replace(cells, types=types)


def jitter_positions(cells, seed, sd=0.3):
    """Add Gaussian noise of `sd` µm to the positions."""
    return replace(cells, xy=cells.xy + np.random.default_rng(seed).normal(0, sd, cells.xy.shape))


def get_groups_by_name(comparison):
    return {group.name: group for group in comparison.groups}


def test_self_comparison_reports_the_summary_statistics_and_no_difference(source):
    result = compare(source, SOURCE_WINDOW, [source, source], pairs=[("Tumor", "CD8"), ("CD8", "Tumor")])
    assert (result.mean_z, result.divergence) == pytest.approx((0, 0), abs=1e-9)
    assert result.degree.source == pytest.approx(mean_degree(source))
    assert result.replicates.type_counts == source.type_counts
    cd8, tumor = source.names.index("CD8"), source.names.index("Tumor")
    forward, backward = result.contacts
    assert (forward.source, backward.source) == pytest.approx(
        contact_fractions(source)[[tumor, cd8], [cd8, tumor]]
    )
    assert forward.source_in_contact / forward.source_cells == pytest.approx(forward.source)
    assert result.curves[0].source == pytest.approx(cross_l(source, SOURCE_WINDOW)[1][tumor, cd8])
    assert any("never significance" in note for note in result.notes)
    assert any("copies" in note for note in result.notes)


def test_independent_samples_differ_by_about_one_standard_error():
    samples = [make_random_cells(seed, 1500) for seed in range(21)]
    result = compare(samples[0], SOURCE_WINDOW, samples[1:])
    assert result.passes
    assert 0.8 < result.variety < 1.25
    single_results = [compare(source, SOURCE_WINDOW, [other]) for source, other in pairwise(samples)]
    # Two samples differ by sqrt(2) standard errors, and a standard normal has a mean |z| of sqrt(2 / pi).
    assert np.mean([single_result.mean_z for single_result in single_results]) == pytest.approx(
        2 / np.sqrt(np.pi), rel=0.2
    )
    assert sum(single_result.passes for single_result in single_results) >= 18
    assert single_results[0].variety is None


@pytest.mark.parametrize("jitter_sd", [0, 0.3, 1])
def test_copies_are_detected_after_rigid_motion_jitter_and_relabelling(source, jitter_sd):
    rotated = (source.xy @ (1, 1j)).conj() * np.exp(0.7j) + 3000
    moved = shuffle_types(replace(source, xy=np.column_stack([rotated.real, rotated.imag])), 0)
    result = compare(
        source, SOURCE_WINDOW, [jitter_positions(source, 0, jitter_sd), jitter_positions(moved, 1, jitter_sd)]
    )
    assert not result.passes
    assert "each is a copy" in result.verdict


def test_a_lattice_is_not_a_copy_of_another_lattice():
    def make_lattice(seed):
        return jitter_positions(
            Cells.from_labels(np.indices((40, 40)).reshape(2, -1).T * 9.0, ["a"] * 1600), seed
        )

    assert compare(
        make_lattice(0), Window.from_bounds(-4, -4, 355, 355), [make_lattice(1), make_lattice(2)]
    ).passes


CORRUPTIONS_BY_NAME = {
    "shuffled": lambda cells, source: shuffle_types(cells, 0),
    "thinned": lambda cells, source: cells.select(np.random.default_rng(0).random(len(cells)) < 0.6),
    "other process": lambda cells, source: uniform(0, len(cells), SIDE_UM),
    "copied": lambda cells, source: jitter_positions(source, 0),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS_BY_NAME)
def test_one_corrupted_replicate_fails_and_is_named(source, independent_samples, corruption):
    assert compare(source, SOURCE_WINDOW, independent_samples).passes
    replicates = [
        *independent_samples[:2],
        CORRUPTIONS_BY_NAME[corruption](independent_samples[2], source),
        *independent_samples[3:],
    ]
    result = compare(source, SOURCE_WINDOW, replicates, labels=[f"{stem}.csv" for stem in "abcdef"])
    assert not result.passes
    assert [outlier.name for outlier in result.outliers] == ["c.csv"]
    assert "'c.csv' is" in result.verdict


def test_replicates_with_opposite_errors_fail_individually():
    replicates = [make_random_cells(seed, n) for seed, n in enumerate((1000, 3000, 1000, 3000), 1)]
    result = compare(make_random_cells(0, 2000), SOURCE_WINDOW, replicates)
    assert result.degree.passes
    assert not result.passes
    assert len(result.outliers) == 4


def test_a_named_contact_decides_the_verdict():
    def make_tissue(seed, n_adjacent):
        """Return random cells and 60 rare ones, of which `n_adjacent` are 6 µm from an "a" cell."""
        cells = make_random_cells(seed, 3000)
        adjacent_xy = cells.xy[cells.types == 0][:n_adjacent] + np.array([0, 6])
        xy = np.vstack(
            [cells.xy, adjacent_xy, cells.xy[cells.types == 1][: 60 - n_adjacent] + np.array([0, 30])]
        )
        return Cells(xy.clip(0, SIDE_UM), np.append(cells.types, [3] * 60), (*cells.names, "rare"))

    source, replicates = make_tissue(0, 0), [make_tissue(seed, 28) for seed in range(1, 6)]
    assert compare(source, SOURCE_WINDOW, replicates).passes
    named = compare(source, SOURCE_WINDOW, replicates, pairs=[("rare", "a")])
    assert not named.passes
    assert "contact of 'rare' with 'a' is too high" in named.verdict


@pytest.mark.parametrize("n_replicates", [1, 5])
def test_shuffled_labels_fail_despite_identical_positions(source, n_replicates):
    result = compare(source, SOURCE_WINDOW, (shuffle_types(source, seed) for seed in range(n_replicates)))
    assert not result.passes
    assert result.degree.passes
    assert get_groups_by_name(result)["kNN composition"].passes is False
    assert get_groups_by_name(result)["counts"].passes
    assert abs(result.worst[0].z) >= abs(result.worst[-1].z) > 3


def test_one_misplaced_type_fails_and_shows_in_its_contact(source):
    replicates = (shuffle_types(source, seed, ["CD8", "Stroma"]) for seed in range(5))
    result = compare(source, SOURCE_WINDOW, replicates, pairs=[("Tumor", "CD8"), ("Tumor", "Tumor")])
    assert not result.passes
    assert [contact.verdict for contact in result.contacts] == ["too low", "matches"]
    assert result.contacts[0].low <= result.contacts[0].replicates <= result.contacts[0].high


def test_a_contact_rare_in_the_source_is_judged_if_common_in_replicates():
    source, window, pairs = nests(0), Window.from_bounds(0, 0, 400, 400), [("Stroma", "Tumor")]
    same, mixed = (
        compare(source, window, [cells], pairs=pairs).contacts[0]
        for cells in (source, shuffle_types(source, 0))
    )
    assert (same.verdict, mixed.verdict) == ("too few to judge", "too high")


def test_a_displaced_rare_type_fails_though_every_group_mean_passes():
    def make_banded_tissue(seed):
        rng = np.random.default_rng(seed)
        xy, types = rng.uniform(0, SIDE_UM, (5000, 2)), rng.integers(12, size=5000)
        types[np.flatnonzero((np.abs(xy[:, 0] - 400) < 30) & (types < 3))] = 12
        return Cells(xy, types, (*"abcdefghijkl", "band"))

    result = compare(
        make_banded_tissue(0),
        SOURCE_WINDOW,
        (shuffle_types(make_banded_tissue(k), k, ["a", "b", "c", "band"]) for k in range(1, 6)),
    )
    assert all(group.mean_z <= group.limit for group in result.groups if group.n_statistics)
    assert not result.passes
    assert "band" in result.verdict.partition("Not judged")[0]


def test_the_uniform_layout_fails_and_the_copy_layout_is_not_detected_as_a_copy():
    model = fit(nests(1), seed=0)

    def compare_generated(recipe):
        generator = Generator(model, recipe)
        return compare(model.cells, model.window, (generator.replicate(0, k).cells for k in range(4)))

    assert not compare_generated(Recipe(layout="uniform")).passes
    assert compare_generated(Recipe(layout="copy", variation=0)).passes


def test_poisson_positions_fail_the_pair_correlation(source):
    scattered = [replace(source, xy=make_random_cells(seed, len(source)).xy) for seed in range(3)]
    result = compare(source, SOURCE_WINDOW, scattered)
    assert not result.passes
    assert get_groups_by_name(result)["g(r)"].passes is False


def test_a_degree_ratio_out_of_bounds_fails_only_beyond_sampling_error():
    similar, sparse = (
        compare(make_random_cells(0, 2000), SOURCE_WINDOW, [make_random_cells(1, n)]) for n in (1840, 1400)
    )
    assert sparse.degree.ratio < similar.degree.ratio < 0.95
    assert (similar.degree.passes, sparse.degree.passes) == (None, False)
    assert "mean degree" in sparse.verdict


def test_a_region_with_another_origin_and_shape_is_measured_in_its_outline():
    source, other = (make_random_cells(seed, 3000) for seed in (0, 1))
    disc = other.select(Window(shapely.Point(400, 400).buffer(400)).contains(other.xy))
    for region in (disc, replace(disc, xy=disc.xy - 5000)):
        result = compare(source, SOURCE_WINDOW, [region])
        assert result.passes
        assert result.replicates.density_per_mm2 == pytest.approx(result.source.density_per_mm2, rel=0.05)
        assert any("their own" in note for note in result.notes)


def test_a_missing_corner_of_the_field_is_not_treated_as_a_void():
    source, other = (make_random_cells(seed, 12_000) for seed in (0, 1))
    source = source.select(source.xy.sum(axis=1) > 130)
    other = other.select(other.xy.sum(axis=1) < 2 * SIDE_UM - 230)
    result = compare(source, outline(source), [other])
    assert result.passes
    assert any("their own" in note for note in result.notes)


def test_the_degree_ratio_is_edge_corrected_in_a_small_window():
    source = make_random_cells(0, 3000)
    corners = [source.xy - (x, y) for x in range(0, 800, 100) for y in range(0, 800, 100)]
    tile = Window.from_bounds(0, 0, 100, 100)
    tiles = (replace(source, xy=xy).select(tile.contains(xy)) for xy in corners)
    degree = compare(source, SOURCE_WINDOW, tiles, replicate_window=tile).degree
    assert degree.replicates < 0.88 * degree.source
    assert degree.ratio == pytest.approx(1, abs=0.03)


def test_types_are_matched_by_name_and_sizes_are_optional(source, independent_samples):
    reordered = Cells(independent_samples[0].xy, 2 - independent_samples[0].types, source.names[::-1])
    result = compare(source, SOURCE_WINDOW, [reordered])
    assert result.passes
    assert get_groups_by_name(result)["sizes"].mean_z is result.replicates.packing_fraction is None
    with pytest.raises(TissueError, match="sizes"):
        compare(source, SOURCE_WINDOW, [reordered], contact=ContactRule(touching=True))


def test_missing_and_extra_types_are_named(source):
    renamed = replace(source, names=tuple(name.replace("CD8", "NK") for name in source.names))
    result = compare(source, SOURCE_WINDOW, [renamed], pairs=[("CD8", "Tumor")])
    assert not result.passes
    assert "they lack 'CD8'" in result.verdict
    assert "the source lacks 'NK'" in result.verdict
    assert result.contacts[0].verdict == "too few to judge"
    disjoint_result = compare(source, SOURCE_WINDOW, [replace(source, names=("x", "y", "z"))])
    assert not disjoint_result.passes
    assert "lack" in disjoint_result.verdict


def test_a_missing_type_fails_though_it_is_under_one_percent():
    cells = make_random_cells(0, 4000)
    source = Cells(cells.xy, np.where(np.arange(4000) < 30, 3, cells.types), (*cells.names, "rare"))
    assert "they lack 'rare'" in compare(source, SOURCE_WINDOW, [cells]).verdict


def test_smaller_samples_get_wider_limits():
    source, quarter = make_random_cells(0, 4000), Window.from_bounds(0, 0, SIDE_UM / 2, SIDE_UM / 2)
    crops = [
        cells.select(quarter.contains(cells.xy))
        for cells in map(make_random_cells, range(1, 9), [4000] * 8, strict=True)
    ]
    results = [compare(source, SOURCE_WINDOW, [crop], replicate_window=quarter) for crop in crops]
    assert all(result.passes and "so little tissue" in " ".join(result.notes) for result in results)
    sparse = compare(source, SOURCE_WINDOW, [make_random_cells(1, 1000)], replicate_window=SOURCE_WINDOW)
    assert sparse.limit < 0.7 * results[0].limit


def test_notes_mention_slabs_and_disabled_refinement(source):
    def get_notes(replicate, **recipe):
        return " ".join(compare(source, SOURCE_WINDOW, [replicate], recipe=Recipe(**recipe)).notes)

    assert "from above" in get_notes(source, thickness=30)
    assert "unrefined" in get_notes(shuffle_types(source, 0), refine=False)


def test_requested_counts_are_judged_only_on_relative_statistics(source, independent_samples):
    halved = [
        cells.select((cells.types != cells.names.index("CD8")) | (np.arange(len(cells)) % 2 == 0))
        for cells in independent_samples
    ]
    recipe = Recipe(type_counts={"CD8": source.type_counts["CD8"] // 2})
    assert not compare(source, SOURCE_WINDOW, halved).passes
    result = compare(source, SOURCE_WINDOW, halved, recipe=recipe)
    assert result.passes
    assert any("Type fractions" in note and "'CD8: " in note for note in result.notes)
    assert {group.name for group in result.groups if group.passes} == {"pair fractions", "L near", "L far"}
    assert not compare(source, SOURCE_WINDOW, [shuffle_types(halved[0], 0)], recipe=recipe).passes


def test_the_recipe_determines_the_role_of_each_group(source):
    def get_independent_groups(recipe):
        result = compare(source, SOURCE_WINDOW, [source], recipe=recipe)
        return {group.name for group in result.groups if group.role == "independent"}

    assert get_independent_groups(Recipe()) == {
        "empty space",
        "closed voids",
        "closed profiles",
        "linings",
        "elongation",
        "coherence",
    }
    assert {"contact", "L near", "clusters"} <= get_independent_groups(Recipe(refine=False))
    assert not get_independent_groups(Recipe(layout="copy"))
    assert "pair fractions" not in get_independent_groups(Recipe(refine=False))
    assert {group.role for group in compare(source, SOURCE_WINDOW, [source]).groups} == {"unknown"}


DEGENERATE_REGIONS = {
    "ten cells": (np.random.default_rng(0).uniform(0, 50, (10, 2)), ["a"] * 9 + ["b"]),
    "one type": (np.random.default_rng(0).uniform(0, 200, (200, 2)), ["a"] * 200),
    "a type of one cell": (np.random.default_rng(0).uniform(0, 200, (200, 2)), ["a"] * 199 + ["b"]),
    "a line": (np.column_stack([np.arange(50) * 8.0, np.zeros(50)]), ["a", "b"] * 25),
    "coincident": (np.repeat(np.random.default_rng(0).uniform(0, 200, (3, 2)), 15, axis=0), ["a"] * 45),
    "no neighbours": (np.indices((6, 6)).reshape(2, -1).T * 200.0, ["a"] * 36),
    "200 types": (np.random.default_rng(0).uniform(0, 300, (600, 2)), [f"t{k % 200}" for k in range(600)]),
}


@pytest.mark.parametrize("name", DEGENERATE_REGIONS)
@pytest.mark.filterwarnings("error")
def test_degenerate_regions_give_finite_metrics(name):
    cells = Cells.from_labels(*DEGENERATE_REGIONS[name])
    window = Window(shapely.box(*cells.bounds).envelope.buffer(5, cap_style="square"))
    result = compare(cells, window, [cells, cells], pairs=[cells.names[-1:] * 2])
    json.dumps(asdict(result), allow_nan=False)
    assert not result.passes
    assert ("a copy" if len(cells) >= 160 and cells.counts.max() >= 20 else "Too few") in result.verdict


def test_replicates_are_released_once_measured(source):
    live_replicates, live_counts = weakref.WeakSet(), []

    def iter_replicates():
        for seed in range(12):
            live_replicates.add(replicate := jitter_positions(source, seed))
            live_counts.append(len(live_replicates))
            yield replicate

    assert compare(source, SOURCE_WINDOW, iter_replicates(), work=Work(workers=2)).n_replicates == 12
    assert max(live_counts) <= 4


def test_results_do_not_depend_on_threads(source, monkeypatch):
    monkeypatch.setattr(neighbours, "CHUNK_SIZE", 500)
    replicates = [jitter_positions(source, seed) for seed in range(3)]
    serial, threaded = (compare(source, SOURCE_WINDOW, replicates, work=Work(workers=n)) for n in (1, 4))
    assert serial == threaded


def test_progress_is_reported_and_work_can_be_cancelled(source):
    progress = []

    def check_cancelled():
        if len(progress) == 2:
            raise InterruptedError

    work = Work(1, check_cancelled, lambda step, fraction: progress.append(fraction))
    with pytest.raises(InterruptedError):
        compare(source, SOURCE_WINDOW, [source] * 4, total=4, work=work)
    assert progress == [0.25, 0.5]


def test_errors_name_their_cause(source):
    with pytest.raises(TissueError, match=r"no cell type 'Tumour'.*Did you mean 'Tumor'"):
        compare(source, SOURCE_WINDOW, [source], pairs=[("Tumour", "CD8")])
    with pytest.raises(TissueError, match="no replicates"):
        compare(source, SOURCE_WINDOW, [])
    with pytest.raises(TissueError, match="replicate has 3 cells"):
        compare(source, SOURCE_WINDOW, [source.select(np.arange(3))])


def test_a_doubled_contact_fails_despite_a_large_standard_error():
    def make_tissue(seed, corner_size):
        """CD8 cells infiltrate the tumour in one corner, and otherwise lie in a separate strip."""
        cells = uniform(seed, 2_500, 600.0)
        is_infiltrating = (cells.xy.max(axis=1) < corner_size) & (np.arange(len(cells)) % 3 == 0)
        strip_types = (cells.xy[:, 0] > 540) * 1 + (cells.xy[:, 0] > 560)
        return Cells.from_labels(
            cells.xy, np.array(["Tumor", "Stroma", "CD8"])[np.maximum(strip_types, 2 * is_infiltrating)]
        )

    source, replicates = make_tissue(0, 140), [make_tissue(seed, 195) for seed in range(1, 7)]
    result = compare(source, outline(source), replicates, pairs=[("Tumor", "CD8")])
    [contact] = result.contacts
    assert contact.ratio > 1.7
    assert contact.z < 2
    assert (contact.verdict, result.passes) == ("too high", False)
