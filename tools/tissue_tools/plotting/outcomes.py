"""The plot of simulation outcomes by arm: cell counts over time, and each run's count at the tested time."""

from collections.abc import Mapping, Sequence
from itertools import count
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.statistics.inference.t_estimates import estimate_mean

from .colours import TEXT_COLOUR, get_palette_colour, to_hex
from .figure import create_figure, render_png
from .strip_plot import STRIP_HALF_WIDTH, compute_strip_positions
from .text import truncate_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROW_HEIGHT = 290  # pixels
_TITLE_AND_LEGEND_HEIGHT = 90  # pixels
_DARK_PALETTE_INDICES = (2, 10)  # colours that would be mistaken for the source's


def plot_outcomes(
    title: str,
    times: Sequence[float],
    time_unit: str,
    tested_time: float,
    arm_labels: Mapping[str, str],
    panels: Mapping[str, Sequence[Floats]],
) -> bytes:
    """Plot each outcome as a time series of the arms' means, beside a strip plot of their runs.

    Parameters
    ----------
    title : str
    times : sequence of float, length n_times
    time_unit : str
    tested_time : float
        The element of `times` at which the runs are shown.
    arm_labels : mapping of arm name to legend label
    panels : mapping of outcome title to sequence of ndarray, shape (n_runs, n_times)
        Each arm's cell counts, in the order of `arm_labels`.

    Returns
    -------
    bytes
        A PNG image.
    """
    palette = (get_palette_colour(index) for index in count() if index not in _DARK_PALETTE_INDICES)
    colours = [to_hex(TEXT_COLOUR if name == "source" else next(palette)) for name in arm_labels]
    arm_count, row_count = len(arm_labels), ceil(len(panels) / 2)
    unit_label, time_index = truncate_label(time_unit), times.index(tested_time)
    with create_figure(_TITLE_AND_LEGEND_HEIGHT + _ROW_HEIGHT * row_count) as figure:
        from matplotlib.lines import Line2D

        axes_pairs = figure.subplots(row_count, 4, squeeze=False, width_ratios=[3, 2, 3, 2]).reshape(-1, 2)
        for (series_axes, runs_axes), (outcome, arm_counts) in zip(axes_pairs, panels.items(), strict=False):
            runs_axes.sharey(series_axes)
            for arm_index, (counts, colour) in enumerate(zip(arm_counts, colours, strict=True)):
                _draw_time_series(series_axes, times, counts, colour)
                _draw_runs(runs_axes, arm_index, counts[:, time_index], colour)
            series_axes.set(title=truncate_label(outcome, 44), xlabel=unit_label, ylabel="cells")
            series_axes.ticklabel_format(axis="y", useOffset=False, style="plain")
            series_axes.yaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
            tick_labels = [truncate_label(name, 12) for name in arm_labels]
            runs_axes.set_xticks(range(arm_count), tick_labels, rotation=30 if arm_count > 4 else 0)
            runs_axes.set(xlabel=f"each run at {tested_time:g} {unit_label}", xlim=(-0.6, arm_count - 0.4))
            runs_axes.tick_params(labelleft=False)
            runs_axes.grid(False, axis="x")
        figure.suptitle(truncate_label(title, 120), x=0.005, ha="left")
        handles = [Line2D([], [], color=colour, linewidth=4) for colour in colours]
        labels = [truncate_label(label, 48) for label in arm_labels.values()]
        figure.legend(handles, labels, loc="outside lower left", ncols=4)
        return render_png(figure)


def _draw_time_series(axes: Axes, times: Sequence[float], counts: Floats, colour: str) -> None:
    """Draw the mean of `counts` (n_runs, n_times) with its 95% interval."""
    mean = estimate_mean(counts)
    axes.plot(times, mean.value, color=colour)
    low, high = np.maximum(mean.value - mean.margin, 0), mean.value + mean.margin
    axes.fill_between(times, low, high, color=colour, alpha=0.18, linewidth=0)


def _draw_runs(axes: Axes, arm_index: int, counts: Floats, colour: str) -> None:
    """Draw a point for each of `counts` (n_runs,), and a line at their mean."""
    x = compute_strip_positions(arm_index, len(counts))
    axes.plot(x, counts, "o", color=colour, markersize=6, alpha=0.7, markeredgewidth=0)
    axes.hlines(counts.mean(), arm_index - STRIP_HALF_WIDTH, arm_index + STRIP_HALF_WIDTH, colour)
