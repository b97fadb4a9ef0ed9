"""Realism and cost of replicates of real regions, with default settings.

    uv run python benchmarks/realism.py FILE... [--n 10] [--seed 0] [--no-refine] [--pictures DIRECTORY]

Prints a Markdown row for each table in µm, and their mean. `mean_z`, degree and variety are those of
compare_statistics. AUC is how well boosted trees distinguish real from replicate neighbourhoods:
0.5 is chance. Costs are wall times over that of one SciPy 20 µm neighbour search of the region.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_score
from speed import measure_search_seconds

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_tools import api

COLUMN_NAMES = (
    "Cells",
    "Passes",
    "mean_z",
    "Degree",
    "Variety",
    "AUC",
    "Fit cost",
    "Replicate cost",
    "Replicate s",
)
NEIGHBOUR_COUNT = 12
SAMPLE_SIZE = 6_000  # real cells, and as many from the replicates


def compute_neighbourhood_features(cells: Cells) -> Floats:
    """Return one row for each cell: its type, and its neighbours' distances, types and bond-angle orders."""
    distance, index = cKDTree(cells.xy).query(cells.xy, range(2, NEIGHBOUR_COUNT + 2))
    angle = np.angle((cells.xy[index] - cells.xy[:, None]) @ (1, 1j))
    bond_orders = [np.abs(np.exp(1j * m * angle[:, :k]).mean(axis=1)) for m in range(1, 7) for k in (4, 8)]
    type_fractions = [(cells.types[index] == t).mean(axis=1) for t in np.argsort(-cells.counts)[:8]]
    return np.column_stack([cells.types, distance, *bond_orders, *type_fractions])


def compute_auc(source: Cells, replicates: list[Cells]) -> float:
    """Return the AUC, cross-validated over vertical strips to separate test from training cells."""
    rng, rows, strips = np.random.default_rng(0), [], []
    size = min(len(source), SAMPLE_SIZE)
    for cells in (source, *replicates):
        sample_indices = rng.choice(
            len(cells), size // (1 if cells is source else len(replicates)), replace=False
        )
        rows.append(compute_neighbourhood_features(cells)[sample_indices])
        strips.append(
            np.digitize(cells.xy[sample_indices, 0], np.quantile(source.xy[:, 0], np.arange(1, 8) / 8))
        )
    features = np.vstack(rows)
    classifier = HistGradientBoostingClassifier(max_iter=80, max_depth=5, early_stopping=False)
    is_real, groups = np.arange(len(features)) < size, np.concatenate(strips)
    return float(
        cross_val_score(
            classifier, features, is_real, groups=groups, cv=GroupKFold(4), scoring="roc_auc"
        ).mean()
    )


def measure_region(workspace: api.Workspace, path: Path, args: argparse.Namespace) -> list[float]:
    """Fit, replicate and compare one table, and return the values of COLUMN_NAMES."""
    options = api.GenerateOptions(refine=not args.no_refine)
    start = time.perf_counter()
    fit_result = api.fit_density_model(
        workspace, path, seed=args.seed, reading=api.ReadOptions(um_per_unit=1)
    )
    fit_end = time.perf_counter()
    generation = api.generate_replicates(
        workspace, fit_result.model_id, n=args.n, seed=args.seed, options=options
    )
    replicate_seconds = (time.perf_counter() - fit_end) / args.n
    source = api.open_model(workspace, fit_result.model_id).model.cells
    search_time = measure_search_seconds(source.xy)
    comparison = api.compare_statistics(workspace, fit_result.model_id, generation.ensemble_id)
    if args.pictures:
        (args.pictures / f"{path.name.split('.')[0]}.png").write_bytes(
            Path(generation.pictures[0]).read_bytes()
        )
    ensemble = api.open_ensemble(workspace, generation.ensemble_id)
    auc = compute_auc(source, [ensemble.cells(k) for k in range(min(args.n, 4))])
    fidelity = comparison.passes, comparison.mean_z, comparison.degree.ratio, comparison.variety, auc
    return [
        len(source),
        *fidelity,
        (fit_end - start) / search_time,
        replicate_seconds / search_time,
        replicate_seconds,
    ]


def print_row(name: str, metrics: list[float]) -> None:
    """Print one Markdown row."""
    entries = (f"{value:,.0f}" if value > 9 else f"{value:.2f}" for value in np.array(metrics, float))
    print(f"| {name} | {' | '.join(entries)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--n", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-refine", action="store_true")
    parser.add_argument(
        "--pictures", type=Path, help="an existing directory for source-beside-replicates pictures"
    )
    args = parser.parse_args()
    print(f"| Region | {' | '.join(COLUMN_NAMES)} |\n|{' --- |' * (len(COLUMN_NAMES) + 1)}")
    with tempfile.TemporaryDirectory() as directory:
        workspace, rows = api.Workspace(directory), []
        warmup_fit = api.fit_density_model(workspace, "example", seed=args.seed + 1)  # loads the kernels
        api.generate_replicates(
            workspace, warmup_fit.model_id, n=1, options=api.GenerateOptions(refine=not args.no_refine)
        )
        for path in args.files:
            rows.append(measure_region(workspace, path, args))
            print_row(path.name.split(".")[0], rows[-1])
    print_row("Mean", np.mean(np.array(rows, float), axis=0).tolist())


if __name__ == "__main__":
    main()
