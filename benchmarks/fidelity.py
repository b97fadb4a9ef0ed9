"""Accuracy of replicates of simulated tissues: summary statistics, contact, and the composition weight.

    uv run python benchmarks/fidelity.py [--seed N]

Prints Markdown tables. The statistics are computed here with SciPy, independently of the generator's.
"""

import argparse
from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.generate import Generator, Replicate
from tissue_core.model import Model
from tissue_core.recipe import Recipe
from tissue_core.statistics import mean_degree
from tissue_core.synthetic import glands, nests
from tissue_core.work import Work

SIDE_UM = 400.0
REFERENCE_SAMPLE_COUNT, SOURCE_COUNT = 40, 10
RADII_UM = (10, 20, 30, 40, 60, 80)
STATISTIC_GROUPS = {
    "kNN": slice(0, 9),
    "L ≤ 20 µm": slice(9, 21),
    "L 30–40": slice(21, 33),
    "L 60–80": slice(33, 45),
}
RECIPES_BY_METHOD = {
    "Uniform": Recipe(layout="uniform"),
    "Density-aware": Recipe(refine=False),
    "Refined": Recipe(),
}
COMPOSITION_WEIGHTS = (0, 0.25, 1, 4, 8, 16)
CD8_TYPE, TUMOR_TYPE = 0, 2


def compute_statistics(cells: Cells) -> Floats:
    """Return 9 type fractions among the 10 nearest cells, then border-corrected L (6 radii, 6 pairs)."""
    neighbour_types = cells.types[cKDTree(cells.xy).query(cells.xy, range(2, 12))[1]]
    values = [np.mean(neighbour_types[cells.types == a] == b) for a in range(3) for b in range(3)]
    edge_distance = np.minimum(cells.xy, SIDE_UM - cells.xy).min(axis=1)
    trees = [cKDTree(cells.xy[cells.types == t]) for t in range(3)]
    for radius in RADII_UM:
        for a, b in combinations_with_replacement(range(3), 2):
            centres = cells.xy[(cells.types == a) & (edge_distance > radius)]
            mean_count = trees[b].count_neighbors(cKDTree(centres), radius) / max(len(centres), 1)
            intensity = (trees[b].n - (a == b)) / SIDE_UM**2
            values.append(np.sqrt(max(mean_count - (a == b), 0) / intensity / np.pi))
    return np.array(values)


def compute_contact_fraction(cells: Cells) -> float:
    """Return the fraction of tumour cells with a CD8 cell within 10 µm."""
    distances = cKDTree(cells.xy[cells.types == CD8_TYPE]).query(cells.xy[cells.types == TUMOR_TYPE])[0]
    return float(np.mean(distances <= 10))


def generate_ensemble(model: Model, recipe: Recipe, n: int) -> list[Replicate]:
    """Generate `n` replicates with the model's seed."""
    generator = Generator(model, recipe)
    return Work().map(lambda k: generator.replicate(model.parameters.seed, k, Work(1)), range(n))


def compute_ratio_to_source(
    compute_statistic: Callable[[Cells], float], ensemble: list[Replicate], model: Model
) -> float:
    """Return the ensemble's mean of a statistic, divided by the source's value."""
    values = [compute_statistic(replicate.cells) for replicate in ensemble]
    return float(np.mean(values) / compute_statistic(model.cells))


def print_table(title: str, header: list[str], rows: dict[str, list[str]]) -> None:
    """Print a Markdown table."""
    lines = [
        ["", *header],
        ["---"] * (len(header) + 1),
        *([name, *entries] for name, entries in rows.items()),
    ]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")


def print_accuracy_table(title: str, samples: list[Cells], models: list[Model]) -> None:
    """Print each method's z-scores against independent samples of the process."""
    reference_statistics = np.array([compute_statistics(sample) for sample in samples])
    means, deviations = reference_statistics.mean(axis=0), reference_statistics.std(axis=0, ddof=1)

    def compute_z_scores(cells: Cells) -> Floats:
        return (compute_statistics(cells) - means) / deviations

    def format_row(z: Floats) -> list[str]:
        by_group = [f"{np.abs(z[:, columns]).mean():.2f}" for columns in STATISTIC_GROUPS.values()]
        return [f"{np.abs(z).mean():.2f}", f"{(np.abs(z) > 1).sum(axis=1).mean():.1f}", *by_group]

    reference_spread = np.median(pdist([compute_z_scores(sample) for sample in samples]))
    source_z = np.array([compute_z_scores(model.cells) for model in models])
    rows = {"The source itself (floor)": [*format_row(source_z), "", ""]}
    for name, recipe in RECIPES_BY_METHOD.items():
        ensembles = [generate_ensemble(model, recipe, 10) for model in models]
        z = np.array(
            [[compute_z_scores(replicate.cells) for replicate in ensemble] for ensemble in ensembles]
        )
        degree = np.mean(
            [compute_ratio_to_source(mean_degree, *pair) for pair in zip(ensembles, models, strict=True)]
        )
        variety = np.mean([np.median(pdist(ensemble)) for ensemble in z]) / reference_spread
        rows[name] = [*format_row(z.mean(axis=1)), f"{degree:.2f}", f"{variety:.2f}"]
    print_table(title, ["mean \\|z\\|", "over 1, of 45", *STATISTIC_GROUPS, "Degree ratio", "Variety"], rows)


def print_contact_table(models: dict[str, Model]) -> None:
    """Print each method's tumour-CD8 contact, relative to the source's."""
    methods = RECIPES_BY_METHOD | {"Refined, variation=0": Recipe(variation=0)}
    rows = {}
    for name, model in models.items():
        ensembles = (generate_ensemble(model, recipe, 6) for recipe in methods.values())
        ratios = [compute_ratio_to_source(compute_contact_fraction, each, model) for each in ensembles]
        rows[f"{name} ({compute_contact_fraction(model.cells):.2f})"] = [f"{ratio:.2f}" for ratio in ratios]
    print_table("Tumour-CD8 contact, replicates over source", list(methods), rows)


def print_weight_table(models: dict[str, Model]) -> None:
    """Print the pair divergence and composition error at each composition weight."""

    def format_errors(model: Model, weight: float) -> str:
        ensemble = generate_ensemble(model, Recipe(refine=False, composition_weight=weight), 3)
        records = [replicate.record for replicate in ensemble]
        errors = np.mean(
            [(record.pair_divergence, record.composition_error or 0) for record in records], axis=0
        )
        return f"{errors[0]:.3f} / {errors[1]:.2f}"

    rows = {
        f"{name} (degree {mean_degree(model.cells):.1f})": [
            format_errors(model, weight) for weight in COMPOSITION_WEIGHTS
        ]
        for name, model in models.items()
    }
    print_table(
        "Composition weight: divergence / composition error",
        [f"{weight:g}" for weight in COMPOSITION_WEIGHTS],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    first_seed = REFERENCE_SAMPLE_COUNT * parser.parse_args().seed
    models_by_process = {}
    for process in (glands, nests):
        samples = [process(first_seed + k, SIDE_UM) for k in range(REFERENCE_SAMPLE_COUNT)]
        models_by_process[process] = [
            fit(sample, seed=first_seed + k) for k, sample in enumerate(samples[:SOURCE_COUNT])
        ]
        print_accuracy_table(process.__name__.capitalize(), samples, models_by_process[process])
    lattice = {"Lattice nests": fit(nests(first_seed, lattice=True), seed=first_seed)}
    print_contact_table(
        {f"Nests {k}": model for k, model in enumerate(models_by_process[nests][:3])} | lattice
    )
    print_weight_table({"Nests": models_by_process[nests][0]} | lattice)


if __name__ == "__main__":
    main()
