"""Plots of a study: the patients of each group, and the power of a planned study."""

from collections.abc import Mapping, Sequence

import numpy as np

from tissue_core.array_types import Floats

from .colours import MUTED_COLOUR, SERIES_COLOUR, TEXT_COLOUR, get_palette_colour, to_hex
from .figure import create_figure, render_png
from .strip_plot import compute_strip_positions
from .text import truncate_label

_FIGURE_WIDTH = 1100  # pixels


def plot_groups(
    title: str, fractions: Mapping[str, Floats], intervals: Mapping[str, tuple[float, float]]
) -> bytes:
    """Plot a row for each group, with a point for each patient, and the mean with its interval.

    Parameters
    ----------
    title : str
    fractions : mapping of group name to ndarray, shape (n_patients,)
        Each patient's fraction of cells in contact.
    intervals : mapping of group name to (low, high)
        The 95% interval of the mean fraction.

    Returns
    -------
    bytes
        A PNG image.
    """
    # The axis is scaled to the patients, and an unbounded interval is clipped to it.
    max_percent = min(100, 120 * max(float(values.max()) for values in fractions.values())) or 100
    with create_figure(130 + 70 * len(fractions), _FIGURE_WIDTH) as figure:
        axes = figure.subplots()
        for row, (name, values) in enumerate(fractions.items()):
            y = compute_strip_positions(row, len(values))
            axes.plot(
                100 * values, y, "o", color=to_hex(SERIES_COLOUR), alpha=0.6, markersize=8, markeredgewidth=0
            )
            low, high = np.minimum(100 * np.array(intervals[name]), max_percent)
            axes.hlines(row, low, high, to_hex(TEXT_COLOUR))
            axes.vlines(100 * values.mean(), row - 0.2, row + 0.2, to_hex(TEXT_COLOUR))
        labels = [f"{truncate_label(name)} ({len(values)})" for name, values in fractions.items()]
        axes.set_yticks(range(len(fractions)), labels)
        axes.set(xlabel="% in contact: each patient, and the mean with its 95% interval")
        axes.set_xlim(-0.02 * max_percent, 101 if max_percent == 100 else max_percent)
        axes.set_ylim(len(fractions) - 0.5, -0.5)
        axes.grid(False, axis="y")
        figure.suptitle(truncate_label(title, 100), x=0.005, ha="left")
        return render_png(figure)


def plot_power(
    title: str,
    group_sizes: Floats,
    curves: Mapping[str, Floats],
    band: Sequence[Floats],
    target: tuple[int, float],
) -> bytes:
    """Plot power against the number of patients in each group.

    Parameters
    ----------
    title : str
    group_sizes : ndarray, shape (n_sizes,)
        In ascending order.
    curves : mapping of label to ndarray, shape (n_sizes,)
        The power of each design. The first is the requested design, and is emphasised.
    band : sequence of ndarray, shape (n_sizes,)
        The two bounds of the first curve that follow from the pilot's uncertainty, or empty.
    target : (int, float)
        The group size and the power to mark.

    Returns
    -------
    bytes
        A PNG image.
    """
    target_size, target_power = target
    with create_figure(520, _FIGURE_WIDTH) as figure:
        axes = figure.subplots()
        if band:
            axes.fill_between(
                group_sizes,
                band[0],
                band[1],
                color=to_hex(TEXT_COLOUR),
                alpha=0.1,
                linewidth=0,
                label="uncertainty of the pilot",
            )
        for index, (label, powers) in enumerate(curves.items()):
            colour, line_width = (get_palette_colour(index - 1), 1.3) if index else (TEXT_COLOUR, 3)
            axes.plot(group_sizes, powers, color=to_hex(colour), linewidth=line_width, label=label)
        axes.plot(
            [0, target_size, target_size], [target_power, target_power, 0], ":", color=to_hex(MUTED_COLOUR)
        )
        axes.set(xlabel="patients in each group", ylabel="power", xlim=(0, group_sizes[-1]), ylim=(0, 1.01))
        axes.locator_params(axis="x", integer=True)
        axes.legend(loc="lower right")
        figure.suptitle(title, x=0.005, ha="left")
        return render_png(figure)
