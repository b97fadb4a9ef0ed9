"""Time the colocalisation test beside squidpy's nhood_enrichment and spatstat's envelope, on one core.

    uv run --with squidpy --with 'scanpy<1.13' python benchmarks/colocalisation_peers.py FILE

FILE is any cell table in µm. All shuffle the types 999 times, and start from positions and types. The pair is
the two most abundant types. spatstat needs Rscript on the PATH. A peer that is not installed is left out.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.statistics import ContactRule
from tissue_core.statistics.inference.colocalisation import assess_colocalisation
from tissue_core.work import Work
from tissue_tools.readers import read_region

N_NULL, REPEAT_COUNT = 999, 3

SPATSTAT_SCRIPT = """
suppressMessages(library(spatstat))
arguments <- commandArgs(trailingOnly = TRUE)
cells <- read.table("cells.txt", col.names = c("x", "y", "type"))
pattern <- ppp(cells$x, cells$y, range(cells$x), range(cells$y), marks = factor(cells$type), check = FALSE)
seconds <- system.time(band <- envelope(
  pattern, Gcross, i = arguments[1], j = arguments[2], r = c(0, scan("r.txt", quiet = TRUE)),
  correction = "none", nsim = as.integer(arguments[3]),
  simulate = expression(rlabel(pattern)), verbose = FALSE
))
write.table(cbind(band$obs, band$mmean)[-1, ], "g.txt", row.names = FALSE, col.names = FALSE)
cat(seconds[["user.self"]] + seconds[["sys.self"]])
"""


def measure_cpu_time(function: Callable[[], object]) -> float:
    """Return the minimum CPU time of several calls, in seconds."""
    function()  # excludes imports and cached compilation from the measurement
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=REPEAT_COUNT))


def run_spatstat(cells: Cells, pair: list[int], radii: Floats) -> tuple[float, Floats]:
    """Return the CPU seconds, and the observed and expected curves, shape (2, n_radii)."""
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "cells.txt"), np.column_stack([cells.xy, cells.types]))
        np.savetxt(Path(directory, "r.txt"), radii)
        Path(directory, "g.R").write_text(SPATSTAT_SCRIPT)
        command = ["Rscript", "g.R", *map(str, [*pair, N_NULL])]
        seconds = subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout
        return float(seconds), np.loadtxt(Path(directory, "g.txt")).T


def measure_squidpy(cells: Cells) -> float:
    """Return the CPU seconds of building the neighbour graph and testing all pairs."""
    import anndata
    import pandas
    import squidpy

    table = pandas.DataFrame({"type": pandas.Categorical(cells.types)}, index=map(str, range(len(cells))))
    data = anndata.AnnData(obs=table, obsm={"spatial": cells.xy})

    def run_enrichment() -> None:
        squidpy.gr.spatial_neighbors_radius(data, radius=ContactRule.radius)
        squidpy.gr.nhood_enrichment(data, "type", n_perms=N_NULL, seed=0, show_progress_bar=False)

    return measure_cpu_time(run_enrichment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    cells, work = read_region(parser.parse_args().file).cells, Work(workers=1)
    pair = np.argsort(-cells.counts, kind="stable")[:2].tolist()
    named_pairs = [(cells.names[pair[0]], cells.names[pair[1]])]
    run_test = partial(assess_colocalisation, cells, null="region", n_null=N_NULL, seed=0, work=work)
    one_pair_seconds, all_pairs_seconds = (
        measure_cpu_time(lambda: run_test(named_pairs).envelope),
        measure_cpu_time(run_test),
    )

    def print_row(name: str, seconds: float, reference_seconds: float, remark: str = "") -> None:
        print(f"| {name} | {seconds:.3f} | {seconds / reference_seconds:.1f} | {remark} |", flush=True)

    print(f"{len(cells):,} cells of {len(cells.names)} types\n")
    print("| Program | CPU seconds | Times ours | Remark |\n|---|---|---|---|")
    print_row("Ours: all pairs", all_pairs_seconds, all_pairs_seconds)
    print_row(
        "Ours: all pairs, and one envelope", measure_cpu_time(lambda: run_test().envelope), all_pairs_seconds
    )
    print_row(
        "Ours: all pairs and one envelope, shift null",
        measure_cpu_time(lambda: run_test(null="shift").envelope),
        all_pairs_seconds,
    )
    print_row(
        "Ours: all pairs, local null", measure_cpu_time(lambda: run_test(null="local")), all_pairs_seconds
    )
    if importlib.util.find_spec("squidpy"):
        print_row("squidpy nhood_enrichment", measure_squidpy(cells), all_pairs_seconds, "no envelope")
    print_row("Ours: one pair, and its envelope", one_pair_seconds, one_pair_seconds)
    print_row(
        "Ours: one pair, local null",
        measure_cpu_time(lambda: run_test(named_pairs, null="local").envelope),
        one_pair_seconds,
    )
    if shutil.which("Rscript"):
        envelope = run_test(named_pairs).envelope
        seconds, spatstat_curves = run_spatstat(cells, pair, envelope.r)
        max_errors = np.abs(spatstat_curves - [envelope.observed, envelope.expected]).max(axis=1)
        print_row(
            "spatstat envelope of Gcross",
            seconds,
            one_pair_seconds,
            f"observed agree to {max_errors[0]:.1g}, expected to {max_errors[1]:.1g}",
        )


if __name__ == "__main__":
    main()
