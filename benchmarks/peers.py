"""Time each statistic, for all pairs of types, against its closest equivalents in spatstat and squidpy.

    uv run --with squidpy --with 'scanpy<1.13' python benchmarks/peers.py FILE

FILE is any cell table in µm; its bounding rectangle is the window. All programs start from positions and
types, and are measured in CPU time. spatstat needs Rscript on the PATH. A peer that is not installed is
omitted.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tissue_core import statistics
from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.window import Window
from tissue_core.work import Work
from tissue_tools.readers import read_region

REPEAT_COUNT = 3
EQUALITY_TOLERANCE = 1e-9

# Contacts, pairs and neighbours use spatstat's compiled searches, which are faster than its summaries.
SPATSTAT_SCRIPT = """
suppressMessages(library(spatstat))
cells <- read.table("cells.txt", col.names = c("x", "y", "type"))
X <- ppp(cells$x, cells$y, range(cells$x), range(cells$y), marks = factor(cells$type), check = FALSE)
types <- levels(marks(X)); type <- as.integer(marks(X)); k <- length(types); n <- tabulate(type)
compute_curves <- function(summary) {
  rows <- list()
  for (a in 1:k) for (b in a:k) {
    estimate <- summary(X, types[a], types[b], r = seq(0, 80, by = 2), correction = "translate")
    rows[[length(rows) + 1]] <- estimate[[ncol(estimate)]][-1]
  }
  do.call(rbind, rows)
}
count_pairs <- function(i, j) matrix(tabulate(type[i] + k * (type[j] - 1), k * k), k)
jobs <- list(
  cross_l = function() compute_curves(Lcross),
  pair_correlation = function() compute_curves(function(...) pcfcross(..., bw = 1)),
  pair_fractions = function() {
    with(closepairs(X, 20, what = "indices"), count_pairs(i, j)) / pmax(outer(n, n) - diag(n, k), 1)
  },
  contact_fractions = function() rowsum(1 * (as.matrix(nndist(X, by = marks(X))) <= 10), type) / n,
  knn_composition = function() {
    count_pairs(rep(seq_along(type), 10), as.matrix(nnwhich(X, k = 1:10))) / (10 * n)
  }
)
for (name in names(jobs)) {
  calls <- if (system.time(values <- jobs[[name]]())[[1]] < 0.1) 20 else 1  # R's clock counts milliseconds
  time_job <- function() sum(system.time(for (i in 1:calls) jobs[[name]]())[1:2])
  seconds <- replicate(as.integer(commandArgs(TRUE)), time_job())
  write.table(values, name, row.names = FALSE, col.names = FALSE, na = "nan")
  cat(name, min(seconds) / calls, "\\n")
}
"""


def measure_best_time(function: Callable[[], object]) -> float:
    """Return the lowest CPU time of several calls of `function`, in seconds."""
    function()  # a warm-up call excludes compilation and imports
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=REPEAT_COUNT))


def make_statistic_functions(cells: Cells) -> dict[str, Callable[[], Floats]]:
    """Return this package's statistics as functions without arguments, by name."""
    window, work, pairs = (
        Window.from_bounds(*cells.bounds),
        Work(workers=1),
        np.triu_indices(len(cells.names)),
    )
    return {
        "cross_l": lambda: statistics.cross_l(cells, window, work=work)[1][pairs],
        "pair_correlation": lambda: statistics.pair_correlation(cells, window, work=work)[1][pairs],
        "pair_fractions": lambda: statistics.pair_fractions(cells, work=work),
        "contact_fractions": lambda: statistics.contact_fractions(cells),
        "knn_composition": lambda: statistics.knn_composition(cells, work=work),
    }


def run_spatstat(cells: Cells) -> dict[str, tuple[float, Floats]]:
    """Return spatstat's CPU time in seconds and its values, by statistic."""
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "cells.txt"), np.column_stack([cells.xy, cells.types]))
        Path(directory, "peer.R").write_text(SPATSTAT_SCRIPT)
        command = ["Rscript", "peer.R", str(REPEAT_COUNT)]
        output = subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout
        return {
            name: (float(seconds), np.loadtxt(Path(directory, name), ndmin=2))
            for name, seconds in map(str.split, output.splitlines())
        }


def run_squidpy(cells: Cells) -> dict[str, float]:
    """Return squidpy's CPU time in seconds, by statistic.

    Its L is for each type alone, and neither that nor its co-occurrence is edge corrected.
    """
    import anndata
    import pandas
    from squidpy import gr

    table = pandas.DataFrame({"type": pandas.Categorical(cells.types)}, index=map(str, range(len(cells))))
    data = anndata.AnnData(obs=table, obsm={"spatial": cells.xy})

    def measure_interaction_time(build_graph: Callable[..., object], **settings: float) -> float:
        return measure_best_time(
            lambda: (build_graph(data, **settings), gr.interaction_matrix(data, "type", copy=True))
        )

    ripley_options = {"mode": "L", "max_dist": 80, "n_steps": 41, "n_simulations": 1, "copy": True}
    radii = np.arange(0.0, 81, 2)
    return {
        "cross_l": measure_best_time(lambda: gr.ripley(data, "type", **ripley_options)),
        "pair_correlation": measure_best_time(
            lambda: gr.co_occurrence(data, "type", interval=radii, copy=True)
        ),
        "pair_fractions": measure_interaction_time(gr.spatial_neighbors_radius, radius=20),
        "knn_composition": measure_interaction_time(gr.spatial_neighbors_knn, n_neighs=10),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    cells = read_region(parser.parse_args().file).cells
    spatstat_results = run_spatstat(cells) if shutil.which("Rscript") else {}
    squidpy_seconds = run_squidpy(cells) if importlib.util.find_spec("squidpy") else {}
    print(f"{len(cells):,} cells of {len(cells.names)} types; CPU time, best of {REPEAT_COUNT}\n")
    print("| Statistic | ms | spatstat, times ours | squidpy, times ours | Values equal to spatstat's |")
    print("|---|---|---|---|---|")
    for name, function in make_statistic_functions(cells).items():
        seconds, row = measure_best_time(function), ["", "", ""]
        if name in spatstat_results:
            spatstat_seconds, values = spatstat_results[name]
            equal = np.abs(values - function())[np.isfinite(values)] < EQUALITY_TOLERANCE
            row[0] = f"{spatstat_seconds / seconds:.1f}"
            row[2] = "another estimator" if name == "pair_correlation" else f"{equal.mean():.1%}"
        if name in squidpy_seconds:
            row[1] = f"{squidpy_seconds[name] / seconds:.1f}"
        print(f"| `{name}` | {1e3 * seconds:.1f} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
