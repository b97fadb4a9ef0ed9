"""The summary table of a cohort: each region's distance from its replicates, by group of statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL.ImageColor import getrgb

from tissue_core.statistics import DEGREE_RATIO_BOUNDS

from .colours import (
    BACKGROUND_COLOUR,
    FAIL_COLOUR,
    MUTED_COLOUR,
    PASS_COLOUR,
    TEXT_COLOUR,
    Colour,
    interpolate_colour,
    to_hex,
)
from .figure import create_figure, render_png
from .layout import PAGE_MARGIN, Box, add_axes, add_heading, add_legend, to_figure_coordinates
from .png import IMAGE_WIDTH
from .text import TEXT_SIZE, TITLE_SIZE, truncate_label

WITHIN_LIMIT_COLOUR = getrgb("#ddf0e6")
NEAR_LIMIT_COLOUR = getrgb("#fbe9a8")
OVER_LIMIT_COLOUR = getrgb("#f3a79f")
MAX_ROW_COUNT = 60  # as many as are legible within the image height that hosts accept
_ROW_HEIGHT = 22  # pixels
_BASELINE_OFFSET = 0.72  # of the row height, which centres the text
_REGION_WIDTH, _GROUP_WIDTH, _VERDICT_WIDTH = 220, 110, 70  # pixels
_VERDICT_STYLES = {
    True: ("passes", PASS_COLOUR),
    False: ("fails", FAIL_COLOUR),
    None: ("not run", MUTED_COLOUR),
}


@dataclass(frozen=True)
class CohortRow:
    """One region of the table.

    Attributes
    ----------
    region : str
    passes : bool or None
        None if the region could not be run.
    group_z, limits : mapping
        The mean |z| and its limit, by the name of the group of statistics.
    degree_ratio : float or None
        The replicates' mean degree over the region's.
    group : str
        The group of patients.
    """

    region: str
    passes: bool | None
    group_z: Mapping[str, float | None] = field(default_factory=dict)
    limits: Mapping[str, float | None] = field(default_factory=dict)
    degree_ratio: float | None = None
    group: str = ""


def plot_cohort(rows: Sequence[CohortRow]) -> bytes:
    """Plot a table of regions, coloured by their distance from each limit.

    Parameters
    ----------
    rows : sequence of CohortRow
        Only the MAX_ROW_COUNT worst are shown.

    Returns
    -------
    bytes
        A PNG image.
    """
    worst_indices = sorted(range(len(rows)), key=lambda index: _get_sort_key(rows[index]))[:MAX_ROW_COUNT]
    shown_rows = sorted((rows[index] for index in sorted(worst_indices)), key=lambda row: row.group)
    statistic_names = list(dict.fromkeys(name for row in shown_rows for name in row.group_z))
    entries = [_format_entries(row, statistic_names) for row in shown_rows]
    group_width = _GROUP_WIDTH if any(row.group for row in shown_rows) else 0
    table_left = PAGE_MARGIN + _REGION_WIDTH + group_width + _VERDICT_WIDTH
    table = Box(table_left, 100, IMAGE_WIDTH - table_left - PAGE_MARGIN, _ROW_HEIGHT * len(shown_rows))
    title = f"{sum(row.passes is True for row in rows):,} of {len(rows):,} regions pass"
    subtitle = "mean |z| of the replicates, in each region's own sampling errors"
    if len(rows) > MAX_ROW_COUNT:
        subtitle += f"; the {MAX_ROW_COUNT} worst are shown"

    with create_figure(table.bottom + 48, manual_layout=True) as figure:
        add_heading(figure, PAGE_MARGIN, 34, title, subtitle, size=TITLE_SIZE + 3)
        axes = add_axes(figure, table, ylim=(len(shown_rows), 0))
        axes.set_axis_off()
        colours = np.array([[colour for _, colour in row_entries] for row_entries in entries]) / 255
        axes.pcolormesh(colours, edgecolors="white", linewidth=1)
        for column, name in enumerate([*statistic_names, "degree ratio"]):
            axes.text(column + 0.5, -0.3, name.replace(" ", "\n", 1), ha="center", size=TEXT_SIZE - 3.5)
        for index, row in enumerate(shown_rows):
            baseline = index + _BASELINE_OFFSET
            y = table.top + baseline * _ROW_HEIGHT
            for x, label, colour in (
                (PAGE_MARGIN, truncate_label(row.region, 25), TEXT_COLOUR),
                (PAGE_MARGIN + _REGION_WIDTH, truncate_label(row.group, 12), MUTED_COLOUR),
                (table.left - _VERDICT_WIDTH, *_VERDICT_STYLES[row.passes]),
            ):
                figure.text(*to_figure_coordinates(figure, x, y), label, color=to_hex(colour))
            for column, (text, _) in enumerate(entries[index]):
                axes.text(column + 0.5, baseline, text, ha="center", size=TEXT_SIZE - 1)
        legend_entries = [
            ("close", WITHIN_LIMIT_COLOUR),
            ("near the limit", NEAR_LIMIT_COLOUR),
            ("past the limit", OVER_LIMIT_COLOUR),
        ]
        add_legend(figure, PAGE_MARGIN, table.bottom + 18, legend_entries)
        return render_png(figure)


def _get_sort_key(row: CohortRow) -> tuple[bool, float]:
    """Order regions that do not pass first, and then by their largest mean |z|, descending."""
    return row.passes is True, -max((z or 0 for z in row.group_z.values()), default=float("inf"))


def _format_entries(row: CohortRow, statistic_names: Sequence[str]) -> list[tuple[str, Colour]]:
    """Return the text and the background colour of each column, ending with the degree ratio."""
    blank = "", BACKGROUND_COLOUR
    entries = []
    for name in statistic_names:
        z = row.group_z.get(name)
        entries.append(blank if z is None else (f"{z:.2f}", _choose_colour(z, row.limits.get(name))))
    if row.degree_ratio is None:
        return [*entries, blank]
    degree_colour = _choose_colour(abs(row.degree_ratio - 1), DEGREE_RATIO_BOUNDS[1] - 1)
    return [*entries, (f"{row.degree_ratio:.3f}", degree_colour)]


def _choose_colour(value: float, limit: float | None) -> Colour:
    """Return green up to half of `limit`, a gradient to yellow at `limit`, and red beyond it."""
    if not limit:
        return BACKGROUND_COLOUR
    if value > limit:
        return OVER_LIMIT_COLOUR
    return interpolate_colour(WITHIN_LIMIT_COLOUR, NEAR_LIMIT_COLOUR, max(2 * value / limit - 1, 0))
