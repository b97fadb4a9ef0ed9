"""The observation window of a replicate that is given without one."""

import numpy as np
import shapely

from tissue_core.cells import Cells
from tissue_core.outline import outline
from tissue_core.window import Window

# Both thresholds are strict, since a replicate that just fails them has an outline much like the window.
OUTSIDE_COUNT_FACTOR = 3  # times ln(n_cells): slightly more than fall outside another sample's hull by chance
MIN_COVERAGE_RATIO = (
    0.95  # the window's measure inside the replicate's convex hull, over that inside the source's
)


def select_window(replicate: Cells, source: Cells, window: Window) -> Window:
    """Select the window in which to measure a replicate.

    Parameters
    ----------
    replicate, source : Cells
    window : Window
        The source's window.

    Returns
    -------
    Window
        The object `window` if the replicate lies inside it and fills it, and else the replicate's outline.
    """
    if replicate.dimensions != window.dimensions:
        return outline(replicate)
    max_outside_count = _count_cells_outside(source, window) + OUTSIDE_COUNT_FACTOR * np.log(len(source))
    if _count_cells_outside(replicate, window) <= max_outside_count:
        min_coverage = MIN_COVERAGE_RATIO * _compute_coverage(source, window)
        if _compute_coverage(replicate, window) >= min_coverage:
            return window
    return outline(replicate)


def _count_cells_outside(cells: Cells, window: Window) -> int:
    """Return the number of cell centres outside `window`."""
    return int(np.count_nonzero(~window.contains(cells.positions)))


def _compute_coverage(cells: Cells, window: Window) -> float:
    """Return the area of `window.shape` inside the convex hull of `cells`, times a volume's z range."""
    hull = shapely.convex_hull(shapely.linestrings(cells.xy))
    area = float(shapely.area(shapely.intersection(hull, window.shape)))
    return area if cells.z_bounds is None else area * (cells.z_bounds[1] - cells.z_bounds[0])
