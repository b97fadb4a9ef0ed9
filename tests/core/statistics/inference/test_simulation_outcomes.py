"""Coverage and error rates of the tests of simulation outcomes."""

import numpy as np
import pytest

from tissue_core.statistics.inference.simulation_outcomes import (
    assess_equivalence,
    estimate_difference,
    estimate_variance_components,
)
from tissue_core.statistics.inference.t_estimates import apply_holm_correction


def test_holm_correction_matches_hand_calculation():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize(("n_source", "sd_source"), [(8, 3), (1, 10)])
def test_difference_interval_has_95_percent_coverage(n_source, sd_source):
    rng = np.random.default_rng(1)
    difference = estimate_difference(
        rng.normal(120, 10, (8, 4000)), rng.normal(100, sd_source, (n_source, 4000))
    )
    assert np.mean(np.abs(difference.value - 20) < difference.margin) == pytest.approx(0.95, abs=0.02)


def test_constant_small_counts_are_not_significant():
    assert estimate_difference(np.ones((3, 1)), np.zeros((3, 1))).p_value > 0.05


def test_tissue_fraction_of_variance_is_recovered():
    rng = np.random.default_rng(1)
    results = [estimate_variance_components(rng.normal(0, 2, 20), rng.normal(0, 1, 10)) for _ in range(1000)]
    assert np.median([result.tissue_fraction for result in results]) == pytest.approx(0.75, abs=0.04)
    assert np.mean([result.low < 0.75 < result.high for result in results]) == pytest.approx(0.95, abs=0.03)


def test_equal_counts_in_two_runs_do_not_exclude_seed_variance():
    components = estimate_variance_components(np.array([25.0, 30, 35, 30]), np.array([10.0, 10]))
    assert components.low == 0 and components.seed_sd > 0


def simulate_studies(bias, run_counts, cvs, margin=0.1, outcome_count=1, study_count=500):
    """Test the equivalence of gamma-distributed counts with a mean of 300 in the reference."""
    rng = np.random.default_rng(1)
    arms = [
        rng.gamma(cv**-2, mean * cv**2, (study_count, run_count, outcome_count)).round()
        for mean, run_count, cv in zip((300 * (1 + bias), 300), run_counts, cvs, strict=True)
    ]
    return [assess_equivalence([pair], margin) for pair in zip(*arms, strict=True)]


def compute_rate(results, equivalent):
    return np.mean([result.equivalent is equivalent for result in results])


@pytest.mark.parametrize("bias_in_margins", [-1.01, 1.01, 3])
@pytest.mark.parametrize(
    ("run_counts", "cvs", "margin"),
    [
        ((12, 12), (0.05, 0.03), 0.1),
        ((8, 8), (0.4, 0.15), 0.1),
        ((3, 3), (0.03, 0.03), 0.1),
        ((8, 1), (0.03, 0.03), 0.1),
        ((40, 10), (0.05, 0.2), 0.5),
    ],
)
def test_at_most_5_percent_of_studies_beyond_the_margin_agree(bias_in_margins, run_counts, cvs, margin):
    assert compute_rate(simulate_studies(bias_in_margins * margin, run_counts, cvs, margin), True) <= 0.05


def test_unbiased_studies_agree_and_noise_in_many_outcomes_is_no_disagreement():
    assert compute_rate(simulate_studies(0, (12, 12), (0.05, 0.03)), True) > 0.95
    assert compute_rate(simulate_studies(0, (8, 8), (0.5, 0.5), outcome_count=20), False) <= 0.05


@pytest.mark.parametrize(("bias", "expected"), [(0.02, True), (-0.05, True), (0.3, False)])
def test_planned_run_count_reaches_the_planned_power(bias, expected):
    standard_scores = np.array([[-1.0], [0], [1]])
    pilot = (300 * (1 + bias) * (1 + 0.3 * standard_scores), 300 * (1 + 0.2 * standard_scores))
    result = assess_equivalence([pilot], 0.1)
    assert result.equivalent is None
    studies = simulate_studies(bias, (result.runs_needed,) * 2, (0.3, 0.2))
    assert 0.8 < compute_rate(studies, expected) < 0.97


def test_an_incidental_outcome_has_a_margin_of_one_cell_unless_it_is_the_largest():
    incidental = np.array([[0.0], [1]] * 6)
    arm = np.hstack([incidental + 100, incidental])
    assert assess_equivalence([(arm, arm)], 0.1).equivalent is True
    assert assess_equivalence([(incidental * 1.3, incidental)], 0.1).equivalent is None
