"""Times every tool through the Python API, the command line and MCP stdio, with peak memory.

    uv run benchmarks/speed.py                                  # everything
    uv run benchmarks/speed.py --cells 600 5000 --types 3 --routes mcp --steps generate --no-cold

Each call is timed once, by the wall clock, with default settings and in an empty workspace. A time is also
given in searches: over that of one SciPy 20 µm neighbour search of the same tissue in the same run.
Memory is the greatest resident size of the process that does the work, sampled every 10 ms.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

from tissue_core.work import count_available_cores

CLI_COMMAND = [sys.executable, "-m", "tissue_server"]
POSITIONAL_ARGUMENTS = ("source", "model", "replicates", "cohort", "runs")  # on the command line
EXPORT_FORMATS = ("physicell", "anndata", "parquet")
NULL_MODELS = ("shift", "region", "local")  # of the colocalisation test, which is run for all pairs
STEP_NAMES = (
    "inspect",
    "homogeneity",
    *NULL_MODELS,
    "fit",
    "generate",
    "compare",
    *EXPORT_FORMATS,
    "cohort",
    "list",
)

PIXEL_SIZE_UM = 10.0  # of the random fields that modulate density and types
SMOOTHING_LENGTH_UM = 50.0  # the Gaussian sigma of those fields
HARD_CORE_UM = 5.0  # the minimum distance between centres
PROPOSAL_INTENSITY = 0.02  # per µm²; about a third are retained, the density of a breast tumour
SAMPLING_INTERVAL_SECONDS = 0.01  # of memory use


def write_tissue(path, n_cells, n_types, seed):
    """Write a square of heterogeneous tissue as CSV, from a process that the generator was not tuned on."""
    rng = np.random.default_rng(seed)
    side_length = np.sqrt(n_cells / (0.25 * PROPOSAL_INTENSITY))
    xy = rng.random((int(PROPOSAL_INTENSITY * side_length**2), 2)) * side_length
    rejected_indices = KDTree(xy).query_pairs(HARD_CORE_UM, output_type="ndarray").max(axis=1)
    xy = np.delete(xy, rejected_indices, axis=0)  # Matérn's second hard-core process

    pixel_count = int(side_length / PIXEL_SIZE_UM) + 1
    sigma = SMOOTHING_LENGTH_UM / PIXEL_SIZE_UM
    fields = gaussian_filter(rng.normal(size=(3, pixel_count, pixel_count)), (0, sigma, sigma))
    field_values = (fields / fields.std())[:, *(xy // PIXEL_SIZE_UM).astype(int).T].T  # (n_points, 3)
    retained_indices = np.flatnonzero(rng.random(len(xy)) < np.clip(0.8 + 0.25 * field_values[:, 0], 0.2, 1))
    retained_indices = retained_indices[np.argsort(xy[retained_indices].max(axis=1))[:n_cells]]

    # Multinomial logits, shape (n_cells, n_types): random loadings on the fields, and Zipf abundances.
    loadings = rng.normal(scale=0.7, size=(3, n_types))
    logits = field_values[retained_indices] @ loadings - np.log(1 + np.arange(n_types))
    types = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    radius = rng.uniform(3, 5, n_types)[types] * rng.lognormal(0, 0.15, len(retained_indices))
    names = pl.Series([f"Type {index + 1}" for index in range(n_types)]).gather(types)
    x, y = xy[retained_indices].T
    table = pl.DataFrame({"x_um": x, "y_um": y, "cell_type": names, "radius": radius})
    table.sample(fraction=1, shuffle=True, seed=seed).write_csv(path, float_precision=2)


def measure_search_seconds(xy):
    """Return the best time of a SciPy 20 µm neighbour search of `xy`, shape (n_cells, 2), in µm."""
    repeat_count = max(3, 100_000 // len(xy))
    return min(
        timeit.repeat(
            lambda: KDTree(xy).query_pairs(20, output_type="ndarray"), number=1, repeat=repeat_count
        )
    )


def call_api(workspace, tool, arguments):
    """Call a tool through the Python API with flat arguments, and return its result as JSON values."""
    from tissue_tools import api

    function = getattr(api, tool)
    return function(api.Workspace(workspace), **function.parse(arguments)).model_dump(mode="json")


@contextmanager
def connect_api(workspace):
    """Yield a function that calls the Python API in a separate process, whose memory can be measured."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda tool, **arguments: process.submit(call_api, workspace, tool, arguments).result()


@contextmanager
def connect_cli(workspace, **environment):
    """Yield a function that runs each call as a command, with these additional environment variables."""

    def call_tool(tool, **arguments):
        tokens = [
            str(value) if name in POSITIONAL_ARGUMENTS else f"--{name.replace('_', '-')}={value}"
            for name, value in arguments.items()
        ]
        command = [*CLI_COMMAND, tool, *tokens, "--json", "--workspace", workspace]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | environment)
        if process.returncode:
            raise RuntimeError(process.stderr)
        return json.loads(process.stdout)

    yield call_tool


@contextmanager
def connect_mcp(workspace):
    """Yield a function that calls a server over stdio, and waits for any job that the call starts."""
    # Imported here, so that the API's process, which imports this file, does not load them.
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(
        command=CLI_COMMAND[0],
        args=[*CLI_COMMAND[1:], "serve", "--workspace", workspace],
        env=dict(os.environ),
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call_tool(tool, **arguments):
            reply = portal.call(client.call_tool, tool, arguments)
            if reply.is_error:
                raise RuntimeError(reply.content[0].text)
            result = reply.structured_content
            if result.get("status") == "running":
                return call_tool("get_job", job_id=result["job_id"])
            return result["result"] if tool == "get_job" else result

        yield call_tool


CLIENT_FACTORIES = {"api": connect_api, "cli": connect_cli, "mcp": connect_mcp}


@contextmanager
def measure_time_and_memory():
    """Yield a dict that receives the block's `seconds` and the largest child process's peak `megabytes`."""
    metrics, finished, this_process = {"megabytes": 0.0}, threading.Event(), psutil.Process()

    def sample_memory():
        for sample_index in itertools.count():
            if sample_index < 10:  # listing children is costly, and any new one is launched at once
                children = this_process.children()
            for child in children:
                with suppress(psutil.Error):
                    metrics["megabytes"] = max(metrics["megabytes"], child.memory_info().rss / 1e6)
            if finished.wait(SAMPLING_INTERVAL_SECONDS):
                return

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    start = time.perf_counter()
    try:
        yield metrics
    finally:
        metrics["seconds"] = time.perf_counter() - start
        finished.set()
        sampler.join()


def run_steps(call_tool, directory, n, steps):
    """Yield each of `steps` with its metrics. Steps that they depend on are run, but not yielded."""
    source, ids = str(directory / "a.csv"), {}

    def export_ensemble(format):
        return call_tool("export_replicates", replicates=ids["ensemble_id"], format=format)

    calls = {
        "inspect": lambda: call_tool("inspect_cells", source=source),
        "homogeneity": lambda: call_tool("run_homogeneity_test", source=source, seed=1),
        **{
            null: partial(call_tool, "run_colocalisation_test", source=source, null=null)
            for null in NULL_MODELS
        },
        "fit": lambda: call_tool("fit_density_model", source=source, seed=1),
        "generate": lambda: call_tool("generate_replicates", model=ids["model_id"], n=n, seed=1),
        "compare": lambda: call_tool(
            "compare_statistics", source=ids["model_id"], replicates=ids["ensemble_id"]
        ),
        **{format: partial(export_ensemble, format) for format in EXPORT_FORMATS},
        "cohort": lambda: call_tool("run_cohort", source=str(directory), n=n, seed=1),
        "list": lambda: call_tool("list_workspace"),
    }
    required_steps = set(steps)
    required_steps |= {"generate"} if required_steps & {"compare", *EXPORT_FORMATS} else set()
    required_steps |= {"fit"} if "generate" in required_steps else set()
    for step in (step for step in STEP_NAMES if step in required_steps):
        with measure_time_and_memory() as metrics:
            ids |= calls[step]()
        if step in steps:
            yield step, metrics


def print_row(*fields):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, fields)) + " |", flush=True)


def print_heading(title, *columns):
    """Print a title and the header of a Markdown table."""
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def measure_start_up(temporary_directory, routes, include_compilation):
    """Print the time to the first reply on each route and, optionally, that of compiling all kernels."""
    print_heading("Start-up", "What", "Seconds", "Peak MB")

    def print_metrics(label, metrics):
        print_row(label, f"{metrics['seconds']:.2f}", f"{metrics['megabytes']:.0f}")

    if include_compilation:
        with connect_cli(
            str(temporary_directory / "cold"), NUMBA_CACHE_DIR=str(temporary_directory / "kernels")
        ) as call_tool:
            for seed, label in enumerate(("The example, compiling every kernel", "The example again")):
                with measure_time_and_memory() as metrics:
                    call_tool(
                        "replicate", source="example", out=temporary_directory / f"example {seed}", seed=seed
                    )
                print_metrics(label, metrics)
    importlib.import_module("mcp")  # the client's own import is no part of the server's start
    for route in routes:
        with ExitStack() as stack, measure_time_and_memory() as metrics:
            stack.enter_context(CLIENT_FACTORIES[route](str(temporary_directory / "empty")))("list_workspace")
        print_metrics(f"{route}: launch to first answer", metrics)


def measure_tools(temporary_directory, n_cells, n_types, options):
    """Print the time and memory of each selected step and route, for one tissue size."""
    n = options.replicates or (10 if n_cells < 50_000 else 2)
    directory = write_study(temporary_directory / "study", n_cells, n_types)
    search_seconds = measure_search_seconds(
        np.loadtxt(directory / "a.csv", delimiter=",", skiprows=1, usecols=(0, 1))
    )
    title = (
        f"{n_cells:,} cells, {n_types} types, {n} replicates. One search takes {search_seconds * 1e3:.3g} ms."
    )
    print_heading(title, "Route", "Step", "Seconds", "Searches", "µs per cell", "Peak MB")
    warmup_directory = write_study(temporary_directory / "warm-up", 300, 3)
    for route in options.routes:
        with CLIENT_FACTORIES[route](str(temporary_directory / route)) as call_tool:
            # Imports and the loading of kernels belong to start-up. Each command repeats them.
            list(run_steps(call_tool, warmup_directory, 1, ["compare"] if route == "cli" else options.steps))
            for step, metrics in run_steps(call_tool, directory, n, options.steps):
                seconds = metrics["seconds"]
                ratios = f"{seconds / search_seconds:,.0f}", f"{seconds / n_cells * 1e6:,.1f}"
                print_row(route, step, f"{seconds:.2f}", *ratios, f"{metrics['megabytes']:,.0f}")


def write_study(directory, n_cells, n_types):
    """Write two regions: the first is the source of every tool, and both form the cohort."""
    directory.mkdir()
    for seed, name in enumerate("ab"):
        write_tissue(directory / f"{name}.csv", n_cells, n_types, seed)
    return directory


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cells", type=int, nargs="*", default=[600, 5_000, 80_000, 1_000_000])
    parser.add_argument("--types", type=int, nargs="+", default=[3, 30])
    parser.add_argument("--routes", choices=CLIENT_FACTORIES, nargs="+", default=list(CLIENT_FACTORIES))
    parser.add_argument("--steps", choices=STEP_NAMES, nargs="+", default=STEP_NAMES)
    parser.add_argument("--replicates", type=int, help="Default: 10, and 2 from 50,000 cells.")
    parser.add_argument(
        "--cold", action=argparse.BooleanOptionalAction, default=True, help="Time first-run compilation."
    )
    options = parser.parse_args()
    print(f"{platform.platform()}, {count_available_cores()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_start_up(Path(temporary_directory), options.routes, options.cold)
    for n_cells in options.cells:
        for n_types in options.types:
            with tempfile.TemporaryDirectory() as temporary_directory:
                measure_tools(Path(temporary_directory), n_cells, n_types, options)


if __name__ == "__main__":
    main()
