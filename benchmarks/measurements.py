"""The fidelity of replicates' measurements, and the memory use of a large panel.

    uv run python benchmarks/measurements.py fidelity FILE...
    uv run python benchmarks/measurements.py memory

A FILE is a cell table in µm, whose numeric columns are all measurements. A synthetic panel is evaluated last.
A case is a measurement in a type of which at least 30 cells exceed that measurement's minimum. The table
gives the mean and the maximum absolute error of single replicates, over all cases.

`memory` processes panels of 500 genes through each interface: it fits a model, generates two replicates,
compares them, and exports them as AnnData and as Parquet.
"""

import argparse
import resource
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix
from scipy.spatial import cKDTree
from speed import CLIENT_FACTORIES

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.synthetic import nests
from tissue_tools.readers import ReadOptions, read_region

REPLICATE_COUNT = 3
MIN_POSITIVE_CELL_COUNT = 30
GENE_COUNT = 500
SMALL_SIDE_UM, LARGE_SIDE_UM = 1_200.0, 5_110.0  # about 5,000 and 100,000 cells
METRIC_NAMES = (
    "Positive fraction",
    "With same-type neighbours 1 to 8",
    "With same-type neighbours 9 to 40",
    "With 10 nearest of any type",
    "With the local same-type fraction",
)


def compute_correlation(first: Floats, second: Floats) -> Floats:
    """Return the Pearson correlation of each pair of columns, or 0 if either is constant."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    return (first * second).mean(axis=0) / np.maximum(first.std(axis=0) * second.std(axis=0), 1e-12)


def compute_metrics(cells: Cells, type_index: int, minima: Floats) -> Floats:
    """Return the metrics of one type, shape (n_metrics, n_measurements).

    A cell is positive if it exceeds `minima`. SciPy finds the neighbours, independently of the product.
    """
    all_values = cells.measurements.to_dense(np.arange(len(minima)))
    is_member = cells.types == type_index
    xy, values = cells.xy[is_member], all_values[is_member]
    same_type_neighbours = cKDTree(xy).query(xy, min(41, len(xy)))[1]  # column 0 is the cell itself
    neighbours = cKDTree(cells.xy).query(xy, 11)[1][:, 1:]
    neighbour_values = (
        values[same_type_neighbours[:, 1:9]],
        values[same_type_neighbours[:, 9:]],
        all_values[neighbours],
        is_member[neighbours][..., None],
    )
    correlations = [compute_correlation(values, covariate.mean(axis=1)) for covariate in neighbour_values]
    return np.array([(values > minima).mean(axis=0), *correlations])


def compute_errors(source: Cells) -> Iterator[Floats]:
    """Yield the absolute errors of each type and replicate, shape (n_metrics, n_cases)."""
    generator = Generator(fit(source, seed=0))
    replicates = [generator.replicate(0, index).cells for index in range(REPLICATE_COUNT)]
    values = source.measurements.to_dense(np.arange(len(source.measurements.names)))
    minima = values.min(axis=0)
    for type_index in range(len(source.names)):
        is_case = (values[source.types == type_index] > minima).sum(axis=0) >= MIN_POSITIVE_CELL_COUNT
        if is_case.any():
            expected = compute_metrics(source, type_index, minima)
            for cells in replicates:
                yield np.abs(compute_metrics(cells, type_index, minima) - expected)[:, is_case]


def print_fidelity_table(files: list[str]) -> None:
    print("| File | Cases |", " | ".join(METRIC_NAMES), "|\n" + "|---" * (len(METRIC_NAMES) + 2) + "|")
    with tempfile.TemporaryDirectory() as directory:
        panel_path = Path(directory, "panel.h5ad")
        write_panel(panel_path, SMALL_SIDE_UM, is_dense=True)
        for file in (*files, str(panel_path)):
            source = read_region(file, ReadOptions(um_per_unit=1, measurements=["*"])).cells
            errors = np.hstack(list(compute_errors(source)))
            columns = " | ".join(f"{row.mean():.3f}, {row.max():.2f}" for row in errors)
            print(f"| {Path(file).name} | {errors.shape[1] // REPLICATE_COUNT} | {columns} |", flush=True)


def write_panel(path: Path, side_um: float, is_dense: bool) -> int:
    """Write an AnnData file in which each gene's mean follows a plane wave, and return its cell count.

    Dense values are incompressible intensities. Sparse values are counts, about a tenth of them nonzero.
    """
    import anndata

    rng, cells = np.random.default_rng(0), nests(0, side_um)
    values = np.empty((len(cells), GENE_COUNT), np.float32)
    for gene in range(GENE_COUNT):
        wave = np.cos(cells.xy @ rng.normal(0, 0.02, 2))
        level = 0.08 * np.exp(wave + rng.normal(0, 0.3, 3)[cells.types])
        values[:, gene] = rng.gamma(2, level) if is_dense else rng.poisson(level)
    obs = {"cell_type": np.array(cells.names)[cells.types]}
    matrix = values if is_dense else csr_matrix(values)
    anndata.AnnData(matrix, obs, obsm={"spatial": cells.xy}).write_h5ad(path)
    return len(cells)


def measure_resource_usage(interface: str, panel_path: Path, directory: str) -> str:
    """Run the pipeline, and format its CPU time and the peak memory of its largest process."""
    with CLIENT_FACTORIES[interface](directory) as call:
        reading = {"um_per_unit": 1, "measurements": "*" if interface == "cli" else ["*"]}
        model_id = call("fit_density_model", source=str(panel_path), seed=0, **reading)["model_id"]
        ensemble_id = call("generate_replicates", model=model_id, n=2, seed=0)["ensemble_id"]
        call("compare_statistics", source=model_id, replicates=ensemble_id)
        for export_format in ("anndata", "parquet"):
            call("export_replicates", replicates=ensemble_id, format=export_format)
    usages = [resource.getrusage(scope) for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    cpu_seconds = sum(usage.ru_utime + usage.ru_stime for usage in usages)
    peak_bytes = 1024 * max(usage.ru_maxrss for usage in usages)  # Linux reports KiB
    return f"{cpu_seconds:.0f} s, {peak_bytes / 1e9:.2f} GB"


def print_memory_table() -> None:
    print("| Panel | Cells | MCP | Command line | Python | Model file |\n" + "|---" * 6 + "|")
    for side_um, is_dense in ((SMALL_SIDE_UM, False), (LARGE_SIDE_UM, False), (LARGE_SIDE_UM, True)):
        # Each task gets a new process, so that it has a separate memory peak.
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
        ):
            panel_path = Path(directory, "panel.h5ad")
            cell_count = pool.submit(write_panel, panel_path, side_um, is_dense).result()
            print(f"| {'Dense' if is_dense else 'Sparse'} | {cell_count:,} |", end="")
            for interface in ("mcp", "cli", "api"):
                usage = pool.submit(measure_resource_usage, interface, panel_path, f"{directory}/{interface}")
                print(f" {usage.result()} |", end="", flush=True)
            model_bytes = next(Path(directory).rglob("model-*.json")).stat().st_size
            print(f" {model_bytes / 1e6:.1f} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=("fidelity", "memory"))
    parser.add_argument("files", nargs="*")
    arguments = parser.parse_args()
    if arguments.benchmark == "fidelity":
        print_fidelity_table(arguments.files)
    else:
        print_memory_table()


if __name__ == "__main__":
    main()
