"""The plot of a colocalisation test: one pair's global envelope, and a heat map of all pairs' effects."""

from typing import TYPE_CHECKING

import numpy as np

from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.colocalisation import ColocalisationResult

from .colours import BAND_COLOUR, GRID_COLOUR, SERIES_COLOUR, TEXT_COLOUR, to_hex
from .figure import create_figure, render_png
from .text import truncate_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SHOWN_TYPES = 24  # the most abundant; more labels would not be legible
_MAX_LOG2_EFFECT = 2  # the colour scale runs from a quarter to four times the expected contact
_MIN_EXPECTED_COUNT = 3  # cells in contact; a ratio to fewer is noise, and is shown only if significant
_NULL_DESCRIPTIONS = {
    "shift": "random shifts of one type against the other",
    "region": "shuffles of the types over the whole region",
    "local": "shuffles of the types among cells with similar neighbourhoods",
}


def plot_colocalisation(result: ColocalisationResult) -> bytes:
    """Plot the envelope of the most significant pair and, if several were tested, the effects of all.

    Parameters
    ----------
    result : ColocalisationResult

    Returns
    -------
    bytes
        A PNG image.
    """
    has_heat_map = len(result.pairs) > 1
    with create_figure(640 if has_heat_map else 480) as figure:
        figure.suptitle(f"Against {result.n_null:,} {_NULL_DESCRIPTIONS[result.null]}")
        _draw_envelope(figure.add_subplot(1, 2 if has_heat_map else 1, 1), result)
        if has_heat_map:
            _draw_effects(figure.add_subplot(1, 2, 2), result)
        return render_png(figure)


def _draw_envelope(axes: Axes, result: ColocalisationResult) -> None:
    pair, envelope = result.pairs[0], result.envelope
    band = axes.fill_between(envelope.r, 100 * envelope.low, 100 * envelope.high, color=to_hex(BAND_COLOUR))
    [expected] = axes.plot(envelope.r, 100 * envelope.expected, color=to_hex(SERIES_COLOUR), linewidth=1)
    [observed] = axes.plot(envelope.r, 100 * envelope.observed, color=to_hex(TEXT_COLOUR))
    band_label = "95% global envelope" + (", uncorrected for pairs" if len(result.pairs) > 1 else "")
    axes.legend([observed, expected, band], ["observed", "expected", band_label], loc="best")
    pair_label = f"{truncate_label(pair.source, 24)} to {truncate_label(pair.target, 24)}"
    axes.set_title(f"{pair_label}\nover all distances, p = {envelope.p_value:.3g}")
    axes.set(xlabel="r (µm)", ylabel="% with such a cell within r", xlim=(0, envelope.r[-1]), ylim=(0, None))


def _draw_effects(axes: Axes, result: ColocalisationResult) -> None:
    """Draw a heat map of the effects by source type (rows) and target type, marking the significant ones."""
    cell_counts = {pair.source: pair.source_cell_count for pair in result.pairs}
    names = sorted(cell_counts, key=lambda name: (-cell_counts[name], name))[:_MAX_SHOWN_TYPES]
    log2_effects = np.full((len(names), len(names)), np.nan)
    for pair in result.pairs:
        if pair.source not in names or pair.target not in names or pair.effect is None:
            continue
        row, column = names.index(pair.source), names.index(pair.target)
        is_significant = pair.p_value <= SIGNIFICANCE_LEVEL
        if is_significant or pair.expected * pair.source_cell_count >= _MIN_EXPECTED_COUNT:
            log2_effects[row, column] = np.log2(max(pair.effect, 2**-_MAX_LOG2_EFFECT))
        if is_significant:
            axes.plot(column, row, "o", color=to_hex(TEXT_COLOUR), markeredgecolor="white", markersize=7)
    image = axes.imshow(log2_effects, cmap="RdBu_r", vmin=-_MAX_LOG2_EFFECT, vmax=_MAX_LOG2_EFFECT)
    labels = [truncate_label(name, 18) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=90)
    axes.set_yticks(range(len(names)), labels)
    axes.set_title(
        "Row's contact with column, over expected\n"
        f"dot: corrected p ≤ {SIGNIFICANCE_LEVEL}; grey: no estimate"
    )
    axes.grid(False)
    axes.set_facecolor(to_hex(GRID_COLOUR))
    ticks = range(-_MAX_LOG2_EFFECT, _MAX_LOG2_EFFECT + 1)
    colour_bar = axes.figure.colorbar(image, shrink=0.6, extend="both")
    colour_bar.set_ticks(ticks, labels=[f"{2.0**tick:g}" for tick in ticks])
