"""The level and power of compare_groups' two tests, on simulated studies with known parameters.

    uv run benchmarks/group_level.py [--studies 1000]

Patients' fractions are gamma or lognormal, and each is measured on a finite number of cells.
"""

import argparse

import numpy as np

from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.group_tests import assess_groups
from tissue_core.statistics.inference.variance_components import (
    find_imprecise_fractions,
    make_fraction_sample,
)

BASELINE_MEAN = 0.01
PERMUTATION_COUNT = 399  # fewer than the tool's, which hardly changes the rate of p ≤ 0.05
CELL_COUNT = 2000

STUDY_SCENARIOS = (  # group sizes, CVs, ratio of the last group's mean, fraction of patients with one cell
    ((3, 3), (1, 1), 1, 0),
    ((3, 6, 12), (1, 1, 1), 1, 0),
    ((10, 10), (1, 1), 1, 0.2),
    ((3, 3), (1.8, 0.3), 1, 0),
    ((6, 12), (1.07, 0.5), 1, 0),
    ((5, 20), (1.8, 0.3), 1, 0),
    ((20, 20), (2, 0.3), 1, 0),
    ((3, 3), (0.5, 0.5), 46, 0),
    ((10, 10), (0.8, 0.8), 3, 0),
)


def simulate_sample(rng, distribution, size, cv, mean, sparse_fraction):
    """Simulate one group, without the patients that compare_groups would exclude as imprecise."""
    log_variance = np.log1p(cv**2)
    if distribution == "gamma":
        fractions = mean * rng.gamma(cv**-2, cv**2, size)
    else:
        fractions = mean * rng.lognormal(-log_variance / 2, np.sqrt(log_variance), size)
    cell_counts = np.where(np.arange(size) < sparse_fraction * size, 1, CELL_COUNT)
    contact_counts = rng.binomial(cell_counts, np.minimum(fractions, 1))
    is_kept = ~find_imprecise_fractions(contact_counts, cell_counts)
    return make_fraction_sample(contact_counts[is_kept], cell_counts[is_kept])


def simulate_rejections(rng, distribution, sizes, cvs, ratio, sparse_fraction):
    """Return whether one study's verdict says that distributions differ, and that means differ."""
    means = [BASELINE_MEAN] * (len(sizes) - 1) + [BASELINE_MEAN * ratio]
    groups = zip(sizes, cvs, means, strict=True)
    samples = [simulate_sample(rng, distribution, *group, sparse_fraction) for group in groups]
    tests = assess_groups(samples, permutation_count=PERMUTATION_COUNT)
    mean_p_value = min(max(pair.p_value, pair.mean_p_value, tests.p_value) for pair in tests.pairs)
    return tests.p_value <= SIGNIFICANCE_LEVEL, mean_p_value <= SIGNIFICANCE_LEVEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=1000)
    study_count, rng = parser.parse_args().studies, np.random.default_rng(1)
    print("| Patients | CVs | Ratio of means | Distributions differ | Means differ |\n" + "|---" * 5 + "|")
    for scenario in STUDY_SCENARIOS:
        sizes, cvs, ratio, sparse_fraction = scenario
        gamma, lognormal = (
            np.mean([simulate_rejections(rng, distribution, *scenario) for _ in range(study_count)], axis=0)
            for distribution in ("gamma", "lognormal")
        )
        suffix = f", {sparse_fraction:.0%} with one cell" if sparse_fraction else ""
        print(
            f"| {' + '.join(map(str, sizes))}{suffix} | {', '.join(map(str, cvs))} | {ratio} "
            f"| {gamma[0]:.1%}, {lognormal[0]:.1%} | {gamma[1]:.1%}, {lognormal[1]:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
