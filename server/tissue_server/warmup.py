"""Compiling or loading the kernels in the background, so that the first call finds them ready."""

import threading

from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.scaffold.compartments import Compartments
from tissue_core.statistics import compare
from tissue_core.synthetic import nests
from tissue_core.work import Work
from tissue_tools.framework.jobs import JobRegistry
from tissue_tools.plotting import plot_fit

_DELAY_SECONDS = 0.3  # the handshake has ended by then, so it does not compete for the interpreter


def schedule_warmup(jobs: JobRegistry) -> None:
    """Start the warm-up on a daemon thread, after a delay. `jobs` shows whether a client has called."""
    timer = threading.Timer(_DELAY_SECONDS, _run_warmup, [jobs])
    timer.daemon = True
    timer.start()


def _run_warmup(jobs: JobRegistry) -> None:
    """Fit, replicate, plot and compare a small synthetic tissue, and discard the results."""
    work = Work(workers=1)
    model = fit(nests(0), seed=0, work=work)
    replicate = Generator(model, Recipe(), work=work).replicate(0, 0, work=work)
    plot_fit(model, Compartments.from_model(model))
    # Once a client has made a call, compiling kernels that it may never need would only delay it.
    if not jobs:
        compare(model.cells, model.window, [replicate.cells], work=work)
