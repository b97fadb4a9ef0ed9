"""The colocalisation test under random labelling and stratified permutation, and its tool."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.stats import hypergeom

from support.serving import save_cells
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.statistics import ContactRule, contact_fractions
from tissue_core.statistics.inference.colocalisation import assess_colocalisation
from tissue_core.statistics.inference.random_labelling import RandomLabellingCounter
from tissue_core.synthetic import NEST_TYPE_NAMES, nests, uniform
from tissue_core.work import Work
from tissue_tools.api import ContactOptions, run_colocalisation_test

UNIFORM_CELLS = uniform(0, 3000, 620)
TESTED_PAIRS = [("CD8", "Tumor")]


def run_test(cells, pairs=TESTED_PAIRS, seed=0, **options):
    return assess_colocalisation(
        cells, pairs, seed=seed, **{"null": "region", "n_null": 99, "work": Work(1)} | options
    )


def sample_shared_compartment(seed):
    """Sample types where CD8 and Tumor are enriched on the left, but independent given the position."""
    left_weight = 1 / (1 + np.exp((UNIFORM_CELLS.xy[:, :1] - 250) / 20))
    log_odds = np.log(left_weight * (0.35, 0.25, 0.4) + (1 - left_weight) * (0.05, 0.9, 0.05))
    return Cells(
        UNIFORM_CELLS.xy,
        (log_odds + np.random.default_rng(seed).gumbel(size=log_odds.shape)).argmax(axis=1),
        NEST_TYPE_NAMES,
    )


def sample_mixed_types(seed):
    return Cells(
        UNIFORM_CELLS.xy, np.random.default_rng(seed).permutation(UNIFORM_CELLS.types), NEST_TYPE_NAMES
    )


def add_attraction(cells):
    """Convert the Stroma cells within 10 µm of a Tumor cell to CD8."""
    is_near = cKDTree(cells.xy[cells.types == 2]).query(cells.xy)[0] <= 10
    return Cells(cells.xy, np.where(is_near & (cells.types == 1), 0, cells.types), NEST_TYPE_NAMES)


@pytest.mark.parametrize("null", ["shift", "region", "local"])
@pytest.mark.parametrize("rule", [ContactRule(), ContactRule(25), ContactRule(touching=True)])
def test_observed_contact_matches_contact_fractions(null, rule):
    fractions = contact_fractions(cells := nests(1), rule)
    for pair in run_test(cells, [], null=null, contact=rule).pairs:
        assert pair.observed == pytest.approx(
            fractions[NEST_TYPE_NAMES.index(pair.source), NEST_TYPE_NAMES.index(pair.target)]
        )


@pytest.mark.parametrize("n_types", [3, 40])
def test_expected_contact_is_hypergeometric(n_types):
    cell_count, names = len(UNIFORM_CELLS), tuple(map(str, range(n_types)))
    # Over half of the cells have type 0, and the others are divided equally.
    types = -np.maximum(np.arange(cell_count) % (2 * n_types) - n_types, 0)[::-1] % n_types
    cells = Cells(UNIFORM_CELLS.xy, types, names)
    degree = cKDTree(cells.xy).query_ball_point(cells.xy, 20, return_length=True) - 1
    test = run_test(cells, [("0", names[-1])], contact=ContactRule(20), n_null=1999)
    assert test.pairs[0].expected == pytest.approx(
        hypergeom.sf(0, cell_count - 1, cells.counts[-1], degree).mean(), 0.01
    )
    envelope = test.envelope
    degree = cKDTree(cells.xy).query_ball_point(cells.xy, envelope.r[5], return_length=True) - 1
    assert envelope.expected[5] == pytest.approx(
        hypergeom.sf(0, cell_count - 1, cells.counts[-1], degree).mean(), 0.01
    )
    nearest = cKDTree(cells.xy[cells.types == n_types - 1]).query(cells.xy[cells.types == 0])[0]
    assert envelope.observed == pytest.approx((nearest[:, None] < envelope.r).mean(axis=0))


@pytest.mark.parametrize("counts", [[2990, 10], [150] * 20])
def test_counts_of_each_cyclic_shift_match_direct_counts(counts):
    types = np.repeat(np.arange(len(counts)), counts)
    counter = RandomLabellingCounter(
        Cells(UNIFORM_CELLS.xy, types, tuple(f"{index:02}" for index in range(len(counts))))
    )
    cells, rule, radii = counter.cells, ContactRule(15), np.array([8.0, 16, 24])
    tables = counter.simulate_contact_tables(
        counter.list_contacts(rule, Work(1)), 5, np.random.default_rng(0), Work(1)
    )
    rings = counter.simulate_nearest_distances(0, 0, radii, 5, np.random.default_rng(0), Work(1))
    [rng] = np.random.default_rng(0).spawn(1)
    permuted_types, offsets = rng.permutation(cells.types), rng.permutation(len(cells))
    for shift in range(5):
        relabelled = Cells(cells.xy, permuted_types[(offsets + shift) % len(cells)], cells.names)
        assert tables[shift] == pytest.approx(contact_fractions(relabelled, rule) * cells.counts[:, None])
        source_xy = cells.xy[relabelled.types == 0]
        assert (
            rings[shift].tolist()
            == np.histogram(cKDTree(source_xy).query(source_xy, [2])[0], [0, *radii])[0].tolist()
        )


def test_cyclic_shifts_vary_like_independent_permutations():
    counter = RandomLabellingCounter(UNIFORM_CELLS)
    contacts = counter.list_contacts(ContactRule(), Work(1))
    shifted_counts = counter.simulate_contact_tables(contacts, 2000, np.random.default_rng(0), Work(1))[
        :, 0, 2
    ]
    independent_counts = [
        contact_fractions(sample_mixed_types(seed))[0, 2] * UNIFORM_CELLS.counts[0] for seed in range(400)
    ]
    assert shifted_counts.std() == pytest.approx(np.std(independent_counts), rel=0.15)
    assert abs(np.corrcoef(shifted_counts[1:], shifted_counts[:-1])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("null", "sample_tissue"),
    [("region", sample_mixed_types), ("local", sample_mixed_types), ("local", sample_shared_compartment)],
)
def test_true_null_is_rejected_at_the_nominal_rate(null, sample_tissue):
    tests = [run_test(sample_tissue(seed), [], seed, null=null) for seed in range(60)]
    assert sum(test.pairs[0].p_value <= 0.05 for test in tests) <= 8  # 3 are expected; P(9 or more) is 0.3%


@pytest.mark.parametrize("seed", range(3))
def test_local_null_detects_contact_but_not_a_shared_compartment(seed):
    [shared] = run_test(sample_shared_compartment(seed)).pairs
    assert shared.p_value == 0.01
    assert shared.interval[0] > 1
    assert run_test(sample_shared_compartment(seed), null="local").pairs[0].effect == pytest.approx(
        1, abs=0.1
    )
    [planted] = run_test(add_attraction(sample_shared_compartment(seed)), null="local").pairs
    assert planted.p_value == 0.01
    assert planted.effect > 1


def test_avoidance_is_significant_and_below_the_envelope():
    test = run_test(nests(0), [("Stroma", "Tumor")])
    assert (test.pairs[0].p_value, test.envelope.p_value) == (0.01, 0.01)
    assert test.pairs[0].interval[0] < test.pairs[0].effect < test.pairs[0].interval[1] < 1
    assert (test.envelope.observed < test.envelope.low).any()


@pytest.mark.parametrize("null", ["shift", "region", "local"])
def test_result_depends_on_seed_but_not_on_worker_count(null):
    serial, parallel = (
        run_test(sample_mixed_types(0), [], null=null, n_null=300, work=Work(workers)) for workers in (1, 2)
    )
    assert (
        serial.pairs == parallel.pairs != run_test(sample_mixed_types(0), [], 1, null=null, n_null=300).pairs
    )


@pytest.mark.parametrize("null", ["shift", "region", "local"])
def test_single_cell_without_contacts_is_not_significant(null):
    cells = Cells(np.arange(24).reshape(12, 2) * 30.0, np.arange(12) == 0, ("a", "b"))
    test = run_test(cells, [], null=null)
    assert {(pair.p_value, pair.effect) for pair in test.pairs} == {(1, None)}
    assert np.isfinite(test.envelope.high).all()


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (
            UNIFORM_CELLS,
            {"pairs": [("CD8", "Tumour")]},
            "contact_to='Tumour'. Choose from: 'CD8', 'Stroma', 'Tumor'",
        ),
        (UNIFORM_CELLS.select(UNIFORM_CELLS.types == 0), {}, "two types .* has 1 type"),
        (UNIFORM_CELLS, {"pairs": [*TESTED_PAIRS, ("CD8", "CD8")], "null": "shift"}, "with itself"),
        (UNIFORM_CELLS, {"n_null": 5}, "n_null=5"),
        (sample_mixed_types(0), {"contact": ContactRule(touching=True)}, "sizes"),
    ],
)
def test_invalid_arguments_are_rejected(cells, options, message):
    with pytest.raises(TissueError, match=message):
        run_test(cells, **options)


def test_tool_states_its_question_and_tabulates_all_pairs(workspace, tmp_path):
    cells = nests(0)
    source = save_cells(Cells(cells.xy, cells.types, ("=CD8", "$Stroma^$", "Tumor")), tmp_path / "nests.csv")
    all_pairs = run_colocalisation_test(workspace, source, null="region", seed=1, n_null=99)
    rows = list(csv.DictReader(Path(all_pairs.table).read_text().splitlines()))
    assert "whole region" in all_pairs.question
    assert (len(rows), float(rows[0]["observed"])) == (9, all_pairs.observed)
    assert {row["contact_from"] for row in rows} == {"'=CD8", "$Stroma^$", "Tumor"}
    assert (
        all_pairs.n_significant == sum(float(row["p_value"]) <= 0.05 for row in rows) == len(all_pairs.pairs)
    )
    assert Path(all_pairs.pictures[0]).read_bytes().startswith(b"\x89PNG")
    pair = ContactOptions(contact_from="Tumor", contact_to="=CD8")
    named_pair = run_colocalisation_test(workspace, source, contact=pair, null="local", seed=1, picture=False)
    assert "beyond the architecture" in named_pair.question
    assert (named_pair.contact_from, named_pair.n_pairs, named_pair.table) == ("Tumor", 1, None)
