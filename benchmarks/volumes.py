"""Verdict, time and memory of volumes from real stacks and sections, or from simulated tissue of any size.

    uv run python benchmarks/volumes.py FILE... [--depth 80] [--n 2] [--pictures DIRECTORY]
    uv run python benchmarks/volumes.py --cells 30000 1000000 --source section

Prints a Markdown row for each table in µm. A stack is replicated, and a section gets `--depth`. With
`--cells`, simulated nests fill a cube of about that many cells instead. Memory is the process's peak.
"""

import argparse
import resource
import shutil
import tempfile
import time
from pathlib import Path

from tissue_core import synthetic
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_tools import api


def measure_file(workspace: api.Workspace, path: Path, arguments: argparse.Namespace) -> str:
    """Return the row of one table: its cells, those of a volume, the verdict and the seconds a volume."""
    model = api.fit_density_model(
        workspace, path, seed=0, reading=api.ReadOptions(um_per_unit=1), picture=False
    )
    options = api.GenerateOptions(depth=arguments.depth if model.dimensions == 2 else None)
    start = time.perf_counter()
    generation = api.generate_replicates(workspace, model.model_id, n=arguments.n, seed=0, options=options)
    seconds = (time.perf_counter() - start) / arguments.n
    comparison = api.compare_statistics(workspace, model.model_id, generation.ensemble_id)
    name = path.name.split(".")[0]
    if arguments.pictures:
        arguments.pictures.mkdir(parents=True, exist_ok=True)
        shutil.copy(generation.pictures[0], arguments.pictures / f"{name}.png")
    cell_count = len(api.open_ensemble(workspace, generation.ensemble_id).cells(0))
    verdict = "passes" if comparison.passes else comparison.verdict
    return f"| {name} | {cell_count:,} | {seconds:.1f} | {verdict} |"


def measure_size(cell_count: int, source: str) -> str:
    """Return the row of one volume of about `cell_count` cells from a simulated section or volume."""
    cells = synthetic.nests(0, 600.0) if source == "section" else synthetic.nests(0, 400.0, depth=200.0)
    model = fit(cells, seed=0, n_null=0)
    small_generator = Generator(model, Recipe(width=150, height=150, depth=150))
    small_generator.replicate(0)  # compiles the kernels
    side = 150 * (cell_count / small_generator.counts.sum()) ** (1 / 3)

    start = time.perf_counter()
    volume = Generator(model, Recipe(width=side, height=side, depth=side)).replicate(0).cells
    seconds = time.perf_counter() - start
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return (
        f"| {source} | {len(volume):,} | {seconds:.1f} | {1e6 * seconds / len(volume):.0f} | {peak_gb:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--depth", type=float, default=80.0, help="of a volume from a section, in µm")
    parser.add_argument("--n", type=int, default=2, help="volumes from each table")
    parser.add_argument("--pictures", type=Path)
    parser.add_argument("--cells", type=int, nargs="*", default=[], help="in ascending order")
    parser.add_argument("--source", choices=("section", "volume"), default="section", help="with --cells")
    arguments = parser.parse_args()

    if arguments.files:
        print("| Table | Cells in a volume | Seconds | Verdict |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for path in arguments.files:
            print(measure_file(api.Workspace(directory), path.resolve(), arguments), flush=True)
    if arguments.cells:
        print("| Source | Cells | Seconds | µs a cell | Peak GB |\n|---|---|---|---|---|")
    for cell_count in arguments.cells:
        print(measure_size(cell_count, arguments.source), flush=True)


if __name__ == "__main__":
    main()
