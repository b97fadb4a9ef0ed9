"""Time compare_groups, estimate_power and compare_outcomes through the Python API, the command line and MCP.

    uv run benchmarks/studies.py [--sizes small]

Each time is also given as a multiple of the time to read the same data once: the cohort's tables, or the
matrices of the simulation runs. The runs are those recorded for the tests, with each snapshot's cells tiled.
"""

import argparse
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.io import loadmat, savemat
from speed import CLIENT_FACTORIES, measure_time_and_memory, print_heading, print_row, write_tissue

from tissue_tools import api


class StudySize(NamedTuple):
    patient_count: int
    cells_per_patient: int
    tile_count: int  # copies of the 93 agents of a recorded run


RECORDED_RUNS_PATH = Path(__file__).parents[1] / "tests" / "tools" / "physicell" / "recorded.tar.xz"
STUDY_SIZES = {"small": StudySize(6, 600, 1), "large": StudySize(40, 10_000, 200)}
CONTACT_PAIR = {"contact_from": "Type 1", "contact_to": "Type 2"}


def measure_read_seconds(read_file, paths):
    """Return the time that `read_file` takes for all of `paths`."""
    start_time = time.perf_counter()
    for path in paths:
        read_file(path)
    return time.perf_counter() - start_time


def prepare_calls(directory, size):
    """Write the inputs to `directory`. Return each tool's arguments and the time to read its data."""
    study_directory, runs_directory = directory / "study", directory / "runs"
    study_directory.mkdir()
    sheet_lines = ["region,patient,group\n"]
    for index in range(size.patient_count):
        write_tissue(study_directory / f"{index}.csv", size.cells_per_patient, 5, seed=index)
        sheet_lines.append(f"{index},{index},{'abc'[index % 3]}\n")
    workspace = api.Workspace(directory / "workspace")
    options = api.CohortOptions(sample_sheet="".join(sheet_lines))
    cohort_id = api.run_cohort(workspace, study_directory, n=3, seed=1, cohort=options).cohort_id

    with tarfile.open(RECORDED_RUNS_PATH) as archive:
        archive.extractall(runs_directory)
    matrix_paths = list(runs_directory.rglob("*.mat"))
    for path in matrix_paths:
        savemat(path, {"cells": np.tile(loadmat(path)["cells"], size.tile_count)}, format="4")

    table_seconds = measure_read_seconds(pl.read_csv, study_directory.iterdir())
    matrix_seconds = measure_read_seconds(loadmat, matrix_paths)
    return {
        "compare_groups": ({"cohort": cohort_id, **CONTACT_PAIR}, table_seconds),
        "estimate_power": ({"cohort": cohort_id, "effect": 0.7, **CONTACT_PAIR}, table_seconds),
        "compare_outcomes": ({"runs": str(runs_directory)}, matrix_seconds),
    }


def run_benchmark(directory, size_name):
    """Print one row for each client and tool, on a study of the named size."""
    calls = prepare_calls(directory, STUDY_SIZES[size_name])
    for client_name, open_client in CLIENT_FACTORIES.items():
        with open_client(str(directory / "workspace")) as call_tool:
            call_tool("list_workspace")  # excludes the start of the process from the first time
            for tool, (arguments, read_seconds) in calls.items():
                with measure_time_and_memory() as usage:
                    call_tool(tool, **arguments)
                seconds = usage["seconds"]
                columns = f"{seconds:.2f}", f"{seconds / read_seconds:.0f}", round(usage["megabytes"])
                print_row(size_name, client_name, tool, *columns)


def main() -> None:
    """Print a Markdown table of the times."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", nargs="+", choices=STUDY_SIZES, default=list(STUDY_SIZES))
    size_names = parser.parse_args().sizes
    print_heading("Studies", "Input", "Client", "Tool", "Seconds", "Multiple of read time", "Peak MB")
    for size_name in size_names:
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_benchmark(Path(temporary_directory), size_name)


if __name__ == "__main__":
    main()
