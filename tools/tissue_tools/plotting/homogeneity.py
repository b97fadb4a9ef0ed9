"""The plot of a homogeneity test: each observed statistic against its null distribution."""

import numpy as np

from tissue_core.homogeneity import HomogeneityAssessment, MonteCarloStatistic

from .colours import BAND_COLOUR, TEXT_COLOUR, to_hex
from .figure import create_figure, render_png
from .layout import PAGE_MARGIN, Box, add_axes, add_heading, add_legend
from .text import TITLE_SIZE

_FIGURE_WIDTH, _FIGURE_HEIGHT = 1100, 420  # pixels
_MAX_BIN_COUNT = 70  # bars of about 7 pixels


def plot_homogeneity(assessment: HomogeneityAssessment) -> bytes:
    """Plot the density and the composition statistic, each on a histogram of its null samples.

    Parameters
    ----------
    assessment : HomogeneityAssessment

    Returns
    -------
    bytes
        A PNG image.
    """
    verdict = "No departure from homogeneity detected" if assessment.is_homogeneous else "Not homogeneous"
    title = f"{verdict} ({format_p_value(assessment)})"
    subtitle = "The test cannot tell clustering from heterogeneity."
    statistics = {"Density": assessment.density, "Composition": assessment.composition}
    boxes = Box(PAGE_MARGIN, 80, _FIGURE_WIDTH - 2 * PAGE_MARGIN, 260).split_columns(2, gap=40)
    bin_count = min(_MAX_BIN_COUNT, 15 + assessment.n_null // 2)
    with create_figure(_FIGURE_HEIGHT, _FIGURE_WIDTH, manual_layout=True) as figure:
        add_heading(figure, PAGE_MARGIN, 32, title, subtitle, size=TITLE_SIZE + 3)
        for box, (name, statistic) in zip(boxes, statistics.items(), strict=True):
            add_heading(
                figure, box.left, box.top - 10, name, f"z = {statistic.z:.1f}, {format_p_value(statistic)}"
            )
            axes = add_axes(figure, box.shrink(left=36), f"variation in local {name.lower()}")
            edges = np.histogram_bin_edges([statistic.observed, *statistic.null], bin_count)
            axes.stairs(*np.histogram(statistic.null, edges), fill=True, color=to_hex(BAND_COLOUR))
            axes.axvline(statistic.observed, color=to_hex(TEXT_COLOUR), linewidth=2.5)
            axes.locator_params(nbins=6)
        null_label = (
            f"{assessment.n_null:,} uniform tissues with the same short-range spacing, and shuffled types"
        )
        add_legend(
            figure, PAGE_MARGIN, _FIGURE_HEIGHT - 28, [("observed", TEXT_COLOUR), (null_label, BAND_COLOUR)]
        )
        return render_png(figure)


def format_p_value(test: HomogeneityAssessment | MonteCarloStatistic) -> str:
    """Format the p-value of `test`, as an upper bound if it is the smallest that the null samples allow."""
    return f"p {'at most' if test.is_minimum_p_value else '='} {test.p_value:.3g}"
