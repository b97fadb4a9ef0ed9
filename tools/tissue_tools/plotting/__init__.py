"""Plots as PNG bytes, and HTML reports. All functions are thread-safe."""

from .cohort import CohortRow, plot_cohort
from .comparison import plot_comparison
from .fit import plot_fit
from .homogeneity import format_p_value, plot_homogeneity
from .report import render_comparison_report
from .tissues import SHOWN_REPLICATE_COUNT, plot_replicates, plot_type_maps
from .volumes import plot_volumes

__all__ = [
    "SHOWN_REPLICATE_COUNT",
    "CohortRow",
    "format_p_value",
    "plot_cohort",
    "plot_comparison",
    "plot_fit",
    "plot_homogeneity",
    "plot_replicates",
    "plot_type_maps",
    "plot_volumes",
    "render_comparison_report",
]
