"""The plot of a comparison: each group's distance from the source, contact, and L(r) and g(r)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from tissue_core.statistics import Comparison, Contact, Curve, Group

from .colours import (
    BAND_COLOUR,
    FAIL_COLOUR,
    GRID_COLOUR,
    MUTED_COLOUR,
    PASS_COLOUR,
    SERIES_COLOUR,
    TEXT_COLOUR,
    Colour,
    to_hex,
)
from .figure import create_figure, render_png
from .layout import PAGE_MARGIN, Box, add_axes, add_heading, add_legend
from .png import IMAGE_WIDTH
from .text import TEXT_SIZE, TITLE_SIZE, truncate_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROW_HEIGHT, _CURVE_HEIGHT, _COLUMN_GAP = 25, 180, 28  # pixels
_SHOWN_CURVE_COUNT = 4  # drawing one takes as long as measuring a replicate
_MAX_SHOWN_CONTACTS = 8  # as many as fit beside the groups; the report lists all
_MAX_PAIR_TITLE_LENGTH = 38  # characters, for the two type names above a curve
_GROUP_COLOURS = {True: PASS_COLOUR, False: FAIL_COLOUR, None: GRID_COLOUR}
_CONTACT_COLOURS = {"matches": PASS_COLOUR, "too low": FAIL_COLOUR, "too high": FAIL_COLOUR}


def plot_comparison(comparison: Comparison) -> bytes:
    """Plot the verdict and the main statistics of a comparison.

    Parameters
    ----------
    comparison : Comparison

    Returns
    -------
    bytes
        A PNG image.
    """
    upper_row = Box(PAGE_MARGIN, 92, IMAGE_WIDTH - 2 * PAGE_MARGIN, _ROW_HEIGHT * len(comparison.groups))
    lower_row = upper_row._replace(top=upper_row.bottom + 92, height=_CURVE_HEIGHT)
    groups_box, contacts_box = upper_row.split_columns(2, _COLUMN_GAP)
    height = lower_row.bottom + 88
    *cross_l_curves, pair_correlation = comparison.curves
    curves = [*cross_l_curves[: _SHOWN_CURVE_COUNT - 1], pair_correlation]
    title, colour = ("Passes", PASS_COLOUR) if comparison.passes else ("Does not pass", FAIL_COLOUR)
    subtitle = _format_subtitle(comparison)

    with create_figure(height, manual_layout=True) as figure:
        add_heading(figure, PAGE_MARGIN, 36, title, subtitle, size=TITLE_SIZE + 5, color=to_hex(colour))
        _draw_groups(figure, groups_box, comparison.groups)
        _draw_contacts(figure, contacts_box, comparison.contacts[:_MAX_SHOWN_CONTACTS])
        for box, curve in zip(lower_row.split_columns(_SHOWN_CURVE_COUNT, _COLUMN_GAP), curves, strict=False):
            _draw_curve(figure, box, curve)
        legend_entries = [
            ("source", TEXT_COLOUR),
            ("mean of the replicates", SERIES_COLOUR),
            ("their lowest to highest: goodness of fit, not significance", BAND_COLOUR),
        ]
        add_legend(figure, PAGE_MARGIN, height - 30, legend_entries)
        return render_png(figure)


def _format_subtitle(comparison: Comparison) -> str:
    subtitle = f"{comparison.n_replicates:,} replicate{'s' if comparison.n_replicates > 1 else ''}"
    if comparison.scope:
        subtitle += f" {comparison.scope}"
    if comparison.degree.ratio is not None:
        subtitle += f", mean degree {comparison.degree.ratio:.3f} of the source's"
    if outliers := comparison.outliers:
        subtitle += f". Fails individually: {truncate_label(outliers[0].name)}"
        if len(outliers) > 1:
            subtitle += f" and {len(outliers) - 1:,} more"
    return subtitle


def _draw_groups(figure: Figure, box: Box, groups: Sequence[Group]) -> None:
    """Draw each group's mean |z| as a bar, with a mark at its limit."""
    add_heading(figure, box.left, box.top - 10, "Distance from the source", "a group fails beyond its mark")
    x_label = "mean |z|, in the source's sampling errors"
    axes = _add_row_axes(figure, box.shrink(left=135, right=150), len(groups), x_label)
    rows = np.arange(len(groups))
    mean_z, limits = np.array([(group.mean_z, group.limit) for group in groups], float).T
    colours = [to_hex(_GROUP_COLOURS[group.passes]) for group in groups]
    axes.hlines(rows, 0, mean_z, colours, linewidth=0.6 * _ROW_HEIGHT)
    axes.vlines(limits, rows - 0.4, rows + 0.4, to_hex(TEXT_COLOUR))
    axes.set_xlim(0, 1.05 * np.nanmax([1, *mean_z, *limits]))
    for row, group in enumerate(groups):
        label, colour = "" if group.mean_z is None else f"{group.mean_z:.2f}  ", MUTED_COLOUR
        if group.passes is None:
            label += "not judged"
        elif not group.passes and mean_z[row] <= limits[row]:
            label, colour = label + "one statistic fails", TEXT_COLOUR
        elif group.role == "independent":
            label, colour = label + "independent", TEXT_COLOUR
        _label_row(axes, row, "left", group.name, TEXT_COLOUR)
        _label_row(axes, row, "right", label, colour)


def _draw_contacts(figure: Figure, box: Box, contacts: Sequence[Contact]) -> None:
    """Draw contact as ratios to the source. On a scale of fractions, rare contacts would be invisible."""
    common_rule = contacts[0].rule
    subtitle = f"fraction of one type in contact with another, {common_rule}"
    add_heading(figure, box.left, box.top - 10, "Contact", subtitle)
    axes = _add_row_axes(figure, box.shrink(left=230, right=175), len(contacts), "replicates over source")
    axes.update_datalim([(0.8, 0), (1.2, 0)])
    for row, contact in enumerate(contacts):
        # The extreme ratios of too few cells would compress the scale of the other rows.
        if contact.verdict != "too few to judge" and contact.source and contact.ratio is not None:
            envelope = np.array([contact.low, contact.high], float) / contact.source
            axes.plot(envelope, [row, row], color=to_hex(BAND_COLOUR), linewidth=14, solid_capstyle="butt")
            axes.plot(contact.ratio, row, "o", color=to_hex(SERIES_COLOUR), markersize=9)
        pair_label = f"{truncate_label(contact.from_type, 26)}\nwith {truncate_label(contact.to_type, 21)}"
        if contact.rule != common_rule:
            pair_label += f"\n{contact.rule}"
        _label_row(axes, row, "left", pair_label, TEXT_COLOUR)

        label: str = contact.verdict
        if contact.requested is not None and contact.source:
            requested_ratio = contact.requested / contact.source
            axes.plot(requested_ratio, row, "|", color=to_hex(PASS_COLOUR), markersize=26, markeredgewidth=2)
            label = "as requested" if label == "matches" else f"{label} for {contact.requested:.1%}"
        if contact.source is not None and contact.replicates is not None:
            label += f"\n{contact.replicates:.1%}, source {contact.source:.1%}"
        _label_row(axes, row, "right", label, _CONTACT_COLOURS.get(contact.verdict, MUTED_COLOUR))
    axes.axvline(1, color=to_hex(TEXT_COLOUR))
    axes.autoscale(axis="x")


def _add_row_axes(figure: Figure, box: Box, row_count: int, x_label: str) -> Axes:
    """Add axes whose y coordinate is a row index, from the top."""
    axes = add_axes(figure, box, x_label, ylim=(row_count - 0.5, -0.5), yticks=[])
    axes.locator_params("x", nbins=5)
    return axes


def _label_row(axes: Axes, row: int, side: Literal["left", "right"], label: str, colour: Colour) -> None:
    """Write `label` outside the axes, on one side of `row`."""
    x, alignment = (-0.025, "right") if side == "left" else (1.025, "left")
    transform = axes.get_yaxis_transform()
    axes.text(x, row, label, color=to_hex(colour), ha=alignment, va="center", transform=transform)


def _draw_curve(figure: Figure, box: Box, curve: Curve) -> None:
    """Draw a cross-type L(r) − r, or g(r) of all cells, with its value under complete randomness."""
    values = np.array([curve.source, curve.mean, curve.low, curve.high])
    if curve.types:
        values -= curve.r
        title, x_label, random_value = _format_pair_title(*curve.types), "L(r) − r by r, µm", 0
    else:
        title, x_label, random_value = "All cells", "g(r) by r, µm", 1
    add_heading(figure, box.left, box.top - 6, title, size=TEXT_SIZE)
    axes = add_axes(figure, box.shrink(left=38, top=4, right=8), x_label, xlim=(0, curve.r[-1]))
    axes.locator_params(nbins=4)
    source, mean, low, high = values
    axes.fill_between(curve.r, low, high, color=to_hex(BAND_COLOUR), linewidth=0)
    axes.plot([0, curve.r[-1]], [random_value] * 2, color=to_hex(MUTED_COLOUR), linewidth=0.7)
    axes.plot(curve.r, mean, color=to_hex(SERIES_COLOUR))
    axes.plot(curve.r, source, color=to_hex(TEXT_COLOUR))


def _format_pair_title(first: str, second: str) -> str:
    """Truncate each type name separately. Truncating the joined title could form the name of a third type."""
    if first == second:
        return truncate_label(first, _MAX_PAIR_TITLE_LENGTH)
    first = truncate_label(first, max(_MAX_PAIR_TITLE_LENGTH // 2, _MAX_PAIR_TITLE_LENGTH - len(second)))
    return f"{first} and {truncate_label(second, _MAX_PAIR_TITLE_LENGTH - len(first))}"
