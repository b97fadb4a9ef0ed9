"""The equivalence test of compare_outcomes, on simulated studies whose bias is known.

    uv run benchmarks/equivalence.py [--studies 2000]

A run's outcome is a gamma-mixed Poisson count. The replicates' mean is the source's times 1 + bias, and the
margin is the default. Prints the percentages of studies that agree / are inconclusive / do not agree.
"""

import argparse
from collections import Counter

import numpy as np

from tissue_core.statistics.inference.simulation_outcomes import DEFAULT_MARGIN, assess_equivalence

RELATIVE_BIASES = (0, -0.101, 0.101, 0.3)  # none, just beyond the margin on each side, and large
# The source's mean, the replicates' CV between tissues, and the runs of each arm.
STUDY_DESIGNS = ((400, 0.02, 12), (400, 0.1, 12), (400, 0.1, 50), (30, 0.4, 8), (30, 0.4, 400))


def simulate_study(
    rng: np.random.Generator, mean: float, tissue_cv: float, run_count: int, bias: float
) -> bool | None:
    """Return whether one simulated study finds equivalence, or None if it is inconclusive."""
    tissue_means = rng.gamma(tissue_cv**-2, mean * (1 + bias) * tissue_cv**2, (run_count, 1))
    replicates, source = rng.poisson(tissue_means), rng.poisson(mean, (run_count, 1))
    return assess_equivalence([(replicates.astype(float), source.astype(float))], DEFAULT_MARGIN).equivalent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--studies", type=int, default=2000)
    study_count, rng = parser.parse_args().studies, np.random.default_rng(1)
    print("| Mean | CV | Runs |", " | ".join(f"Bias {bias:+.1%}" for bias in RELATIVE_BIASES), "|")
    for design in STUDY_DESIGNS:
        columns = [str(value) for value in design]
        for bias in RELATIVE_BIASES:
            counts = Counter(simulate_study(rng, *design, bias) for _ in range(study_count))
            columns.append(
                " / ".join(f"{100 * counts[key] / study_count:.1f}" for key in (True, None, False))
            )
        print("|", " | ".join(columns), "|")


if __name__ == "__main__":
    main()
