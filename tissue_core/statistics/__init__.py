"""Spatial statistics of a tissue, and the comparison of replicates with their source."""

from .summary.contact import ContactRule
from .summary.summary_functions import (
    contact_fractions,
    cross_l,
    divergence,
    knn_composition,
    mean_degree,
    packing_fraction,
    pair_correlation,
    pair_fractions,
)
from .validation.acceptance import DEGREE_RATIO_BOUNDS
from .validation.comparison import compare
from .validation.results import (
    Comparison,
    Contact,
    Curve,
    Degree,
    Group,
    Mismatch,
    Outlier,
    PopulationSummary,
    SectionDirection,
)

__all__ = [
    "DEGREE_RATIO_BOUNDS",
    "Comparison",
    "Contact",
    "ContactRule",
    "Curve",
    "Degree",
    "Group",
    "Mismatch",
    "Outlier",
    "PopulationSummary",
    "SectionDirection",
    "compare",
    "contact_fractions",
    "cross_l",
    "divergence",
    "knn_composition",
    "mean_degree",
    "packing_fraction",
    "pair_correlation",
    "pair_fractions",
]
