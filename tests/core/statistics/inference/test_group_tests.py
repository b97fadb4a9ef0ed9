"""Group tests, variance components and power, on simulated data with known parameters."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from tissue_core.cells import Cells
from tissue_core.statistics import ContactRule, contact_fractions
from tissue_core.statistics.inference.field_sampling import (
    ContactPattern,
    FieldCounts,
    PilotRegion,
    SamplingError,
    estimate_dispersion,
    estimate_sampling_error,
)
from tissue_core.statistics.inference.group_tests import Sample, assess_groups, compute_permutation_p_value
from tissue_core.statistics.inference.power import MAX_SIMULATED_GROUP_SIZE, StudyDesign
from tissue_core.statistics.inference.variance_components import (
    PatientCounts,
    estimate_variation,
    find_imprecise_fractions,
)
from tissue_core.synthetic import nests
from tissue_core.window import Window


def assess_values(groups, **options):
    return assess_groups([Sample(np.array(values), np.zeros(len(values))) for values in groups], **options)


def test_disjoint_groups_get_the_minimum_p_value_for_their_sizes():
    low, middle, high = (start + np.arange(5) / 100 for start in (0.1, 0.2, 0.4))
    tests = assess_values([low, middle, high])
    assert tests.p_value < 0.001
    assert [pair.p_value for pair in tests.pairs] == pytest.approx([3 * 2 / 252] * 3)
    assert tests.pairs[1].low < tests.pairs[1].ratio == pytest.approx(0.42 / 0.12)
    assert assess_values([high[::-1], low, middle]).p_value == tests.p_value


def test_level_holds_over_all_partitions_of_skewed_values():
    fractions = np.array([0, 0, 0.001, 0.002, 0.01, 0.03, 0.09, 0.3])
    splits = [np.isin(range(8), indices) for indices in combinations(range(8), 3)]
    assert (
        0
        < np.mean(
            [compute_permutation_p_value([fractions[mask], fractions[~mask]]) <= 0.05 for mask in splits]
        )
        <= 0.05
    )


def test_groups_with_no_contact_are_compared_without_a_ratio():
    zeros, positives = np.zeros(5), np.linspace(0.1, 0.2, 5)
    assert assess_values([zeros, zeros]).p_value == 1
    [pair] = assess_values([zeros, positives]).pairs
    assert pair.ratio is None and pair.p_value < 0.01


@pytest.mark.parametrize(("sizes", "cvs"), [((6, 12), (1.07, 0.5)), ((5, 20), (1.8, 0.3))])
def test_level_of_the_mean_test_holds_with_unequal_variances(sizes, cvs):
    rng = np.random.default_rng(1)
    studies = (
        [rng.gamma(cv**-2, cv**2, group_size) for group_size, cv in zip(sizes, cvs, strict=True)]
        for _ in range(300)
    )
    p_values = [assess_values(groups, permutation_count=1).pairs[0].mean_p_value for groups in studies]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.08


def test_three_against_three_can_differ_and_holds_its_level():
    [pair] = assess_values([[0.008, 0.01, 0.012], [0.4, 0.46, 0.52]]).pairs
    assert not pair.is_permuted and max(pair.p_value, pair.mean_p_value) < 0.01
    assert 1 < pair.low < 46 < pair.high
    p_values = [assess_values(groups).p_value for groups in np.random.default_rng(1).gamma(2, 1, (500, 2, 3))]
    assert 0.01 < np.mean(np.array(p_values) <= 0.05) <= 0.07


@pytest.mark.parametrize(("cell_count", "contact_count"), [(1, 1), (1, 0), (3, 3), (10, 8)])
def test_fraction_of_few_cells_is_imprecise_only_relative_to_the_others(cell_count, contact_count):
    contact_counts = np.array([20, 35, 50, 65, 80, contact_count], float)
    is_imprecise = find_imprecise_fractions(contact_counts, np.array([500.0] * 5 + [cell_count]))
    assert is_imprecise.tolist() == [False] * 5 + [True]
    assert not find_imprecise_fractions(np.full(6, contact_count), np.full(6, cell_count)).any()


@pytest.mark.parametrize("rule", [ContactRule(15), ContactRule(touching=True)])
@pytest.mark.parametrize("second", ["Stroma", "CD8"])
def test_block_counts_sum_to_the_contact_of_the_region(rule, second):
    cells = nests(1, side=300.0)
    blocks = ContactPattern.from_cells(
        cells, Window.from_bounds(0, 0, 300, 300), "Stroma", second, rule
    ).count_blocks()
    expected = contact_fractions(cells, rule)[cells.names.index("Stroma"), cells.names.index(second)]
    assert expected > 0
    assert blocks.contact_counts.sum() / blocks.cell_counts.sum() == pytest.approx(expected)


def test_sampling_error_matches_a_grid_of_fields_and_accounts_for_empty_fields():
    """Type A fills the left half, and B only the lower part of it."""
    rng = np.random.default_rng(1)
    xy = np.vstack([rng.random((3000, 2)) * (500, 1000), rng.random((800, 2)) * (500, 400)])
    cells = Cells(xy, np.repeat([0, 1], (3000, 800)), ("A", "B"))
    pattern = ContactPattern.from_cells(cells, Window.from_bounds(0, 0, 1000, 1000), "A", "B", ContactRule())
    fractions = []
    for corner in np.mgrid[10:850:20, 10:850:20].reshape(2, -1).T:
        is_inside = ((xy >= corner) & (xy < corner + 150)).all(axis=1)
        first, second = (xy[is_inside & (cells.types == index)] for index in (0, 1))
        if len(first) >= 3:
            fractions.append((cdist(first, second) <= 10).any(axis=1).mean())
    region, mean = (
        PilotRegion(3000, 1, pattern.count_blocks(), {150: pattern.cut_fields(150)}),
        np.mean(fractions),
    )
    one_field, four_fields = (
        StudyDesign(
            mean, 1.5, 0, 0, field_count, estimate_sampling_error([region], mean, 1, 150, field_count)
        )
        for field_count in (1, 4)
    )
    assert one_field.compute_variance(mean) == pytest.approx(np.var(fractions), rel=0.2)
    assert one_field.sampling_error.usable_fraction == pytest.approx(500 / 850, abs=0.08)
    assert four_fields.sampling_error.usable_fraction > 0.9 and four_fields.compute_variance(
        mean
    ) < 0.7 * one_field.compute_variance(mean)
    without_empty = replace(one_field, sampling_error=replace(one_field.sampling_error, usable_fraction=1))
    assert one_field.find_group_size(0.8) > 1.4 * without_empty.find_group_size(0.8)


def simulate_cohort(rng, mean, patient_count=2000):
    """Simulate a CV of 0.4 between patients and 0.3 between their three regions, at a dispersion of 5."""
    fractions = (
        mean * rng.gamma(1 / 0.16, 0.16, (patient_count, 1)) * rng.gamma(1 / 0.09, 0.09, (patient_count, 3))
    )
    return [
        PatientCounts(np.full(3, 500.0), 5.0 * contact_counts, np.full(3, 0.25))
        for contact_counts in rng.binomial(100, fractions)
    ]


def test_variance_components_are_recovered_despite_a_group_effect():
    rng = np.random.default_rng(1)
    blocks = [
        FieldCounts(np.full(16, 50.0), 5.0 * contact_counts)
        for contact_counts in rng.binomial(10, 0.1, (200, 16))
    ]
    dispersion = estimate_dispersion(blocks)
    assert dispersion == pytest.approx(5, rel=0.15)
    variation = estimate_variation([simulate_cohort(rng, 0.04), simulate_cohort(rng, 0.12)], dispersion)
    assert (variation.mean, variation.patient_squared_cv, variation.region_squared_cv) == pytest.approx(
        (0.08, 0.16, 0.09), rel=0.25
    )
    assert estimate_variation([simulate_cohort(rng, 0.1, patient_count=1)], 5).patient_squared_cv is None


@pytest.mark.parametrize(
    ("cv", "effect", "lognormal_weight"), [(0.2, 1.3, 0), (0.8, 3, 1), (0.6, 0.6, 0), (1, 1.3, 1)]
)
def test_power_matches_simulated_studies(cv, effect, lognormal_weight):
    design = StudyDesign(
        0.05,
        effect,
        cv**2,
        0,
        field_count=2,
        sampling_error=SamplingError(1 / 1000),
        lognormal_weight=lognormal_weight,
    )
    group_size, rng, log_sd = design.find_group_size(0.8), np.random.default_rng(1), np.sqrt(np.log1p(cv**2))
    shape = (2, 400, group_size)
    relative_fractions = (
        rng.lognormal(-(log_sd**2) / 2, log_sd, shape)
        if lognormal_weight
        else rng.gamma(cv**-2, cv**2, shape)
    )
    fractions = np.hstack(rng.binomial(1000, np.minimum(0.05 * relative_fractions * [[[1]], [[effect]]], 1)))
    null_differences = [
        np.abs(fractions @ rng.permutation(np.repeat([1.0, -1.0], group_size))) for _ in range(199)
    ]
    p_values = (
        1 + (null_differences >= np.abs(fractions @ np.repeat([1.0, -1.0], group_size))).sum(axis=0)
    ) / 200
    assert design.compute_power(group_size - 1) < 0.8 <= design.compute_power(group_size)
    assert np.mean(p_values <= 0.05) == pytest.approx(design.compute_power(group_size), abs=0.08)


@pytest.mark.parametrize("lognormal_weight", [0, 1])
def test_group_size_does_not_decrease_with_variation(lognormal_weight):
    designs = (
        StudyDesign(0.0008, 3, cv**2, 0, 1, SamplingError(1 / 1200), lognormal_weight) for cv in (1, 15, 150)
    )
    low, high, highest = (design.find_group_size(0.8) for design in designs)
    assert low < MAX_SIMULATED_GROUP_SIZE < high <= highest


def test_simulated_power_is_continuous_with_the_normal_approximation():
    design = StudyDesign(0.1, 1.2, 0.3, 0, field_count=1, sampling_error=SamplingError(0))
    expected_z = 0.02 / np.sqrt(0.3 * (0.1**2 + 0.12**2) / MAX_SIMULATED_GROUP_SIZE)
    powers = (
        design.compute_power(MAX_SIMULATED_GROUP_SIZE),
        design.compute_power(MAX_SIMULATED_GROUP_SIZE + 1),
    )
    assert powers == pytest.approx([stats.norm.cdf(expected_z - 1.96)] * 2, abs=0.03)
