"""Spatial summary statistics of one tissue.

Tables are indexed [from type, to type] in the order of `cells.names`, and hold 0 where a type has too few
cells for the value to be defined. Distances are in µm, between centres: in space for a volume, and else
in the xy plane.
"""

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.neighbours import Neighbours, clip_outliers, query_knn
from tissue_core.window import Window
from tissue_core.work import Work

from .contact import ContactRule
from .edge_correction import compute_set_covariance
from .numerics import divide_or_fill
from .pair_counts import BUCKET_SIZE_UM, PairCounter, split_indices

GRAPH_RADIUS_UM = 20.0  # of the neighbour graph: about two cell diameters
MAX_L_RADIUS_UM = 80.0  # several cell diameters, and still small beside a usual field of view
RING_WIDTH_UM = 2.0  # fine enough to resolve the hard core between cells
KNN_NEIGHBOUR_COUNT = 10  # about the first shell of neighbours and the start of the second
MAX_PAIR_ERROR = 2.0  # keeps one rare pair of types from dominating the divergence


def packing_fraction(cells: Cells, window: Window) -> float | None:
    """Compute the summed area or volume of the cells over that of the window.

    Parameters
    ----------
    cells : Cells
    window : Window

    Returns
    -------
    float or None
        Overlaps between cells count twice. None if `cells` has no radii.
    """
    check_window_dimensions(cells, window)
    if cells.radius is None:
        return None
    dimensions = cells.dimensions
    return float(UNIT_BALL_MEASURES[dimensions] * (cells.radius**dimensions).sum() / window.measure)


def mean_degree(cells: Cells, radius: float = GRAPH_RADIUS_UM) -> float:
    """Compute the mean number of other cells within a distance of a cell, without edge correction.

    Parameters
    ----------
    cells : Cells
    radius : float
        The distance, in µm.

    Returns
    -------
    float
    """
    return float(divide_or_fill(_count_close_pairs(cells, radius, Work(1)).sum(), len(cells)))


def pair_fractions(cells: Cells, radius: float = GRAPH_RADIUS_UM, *, work: Work = Work()) -> Floats:
    """Compute the fraction of all pairs of cells that lie within a distance, for each pair of types.

    Parameters
    ----------
    cells : Cells
    radius : float
        The distance, in µm.
    work : Work
        Threads and cancellation.

    Returns
    -------
    ndarray, shape (n_types, n_types)
        A symmetric table, without edge correction.
    """
    return divide_or_fill(_count_close_pairs(cells, radius, work), count_possible_pairs(cells.counts))


def divergence(fractions: Floats, target: Floats) -> float:
    """Compute the mean relative error of pair fractions over unordered pairs of types.

    Parameters
    ----------
    fractions, target : ndarray, shape (n_types, n_types)
        Results of `pair_fractions`, with the types in the same order.

    Returns
    -------
    float
        Each error is capped at MAX_PAIR_ERROR, which is also the error of a positive value with target 0.
    """
    relative_errors = divide_or_fill(np.abs(fractions - target), target)
    errors = np.where(target > 0, relative_errors, MAX_PAIR_ERROR * (fractions > 0))
    return float(np.minimum(errors, MAX_PAIR_ERROR)[np.triu_indices(len(target))].mean())


def contact_fractions(cells: Cells, rule: ContactRule = ContactRule()) -> Floats:
    """Compute the fraction of each type's cells that are in contact with each type.

    Parameters
    ----------
    cells : Cells
    rule : ContactRule

    Returns
    -------
    ndarray, shape (n_types, n_types)
        Element [a, b] is the fraction of the cells of type a in contact with at least one cell of type b.
        The table is not symmetric.
    """
    counter = PairCounter(cells)
    contact_counts = sum(rule.count_contacts(counter, chunk) for chunk in _split_all_indices(cells))
    return divide_or_fill(contact_counts, cells.counts[:, None])


def knn_composition(cells: Cells, k: int = KNN_NEIGHBOUR_COUNT, *, work: Work = Work()) -> Floats:
    """Compute the type composition of the nearest neighbours of each type's cells.

    Parameters
    ----------
    cells : Cells
    k : int
        The number of neighbours. It is reduced to ``len(cells) - 1`` if that is smaller.
    work : Work
        Threads and cancellation.

    Returns
    -------
    ndarray, shape (n_types, n_types)
        Element [a, b] is the fraction of type b among the neighbours of the cells of type a.
    """
    n_types = len(cells.names)
    counts = np.zeros((n_types, n_types))
    k = min(k, len(cells) - 1)
    if k > 0:
        neighbour_indices = find_nearest_cells(cells, k, BUCKET_SIZE_UM, work).indices
        flat_pair_indices = cells.types[:, None] * n_types + cells.types[neighbour_indices]
        counts += np.bincount(flat_pair_indices.ravel(), minlength=counts.size).reshape(counts.shape)
    return divide_or_fill(counts, counts.sum(axis=1, keepdims=True))


def cross_l(
    cells: Cells,
    window: Window,
    r_max: float = MAX_L_RADIUS_UM,
    step: float = RING_WIDTH_UM,
    *,
    work: Work = Work(),
) -> tuple[Floats, Floats]:
    """Estimate Besag's cross-type L function, with the translation edge correction.

    It is the radius of the disc with the area K, or in a volume of the ball with the volume K.

    Parameters
    ----------
    cells : Cells
    window : Window
        The observation window.
    r_max, step : float
        The largest radius and the interval between radii, in µm.
    work : Work
        Threads and cancellation.

    Returns
    -------
    radii : ndarray, shape (n_radii,)
        In µm, from `step` to `r_max`.
    values : ndarray, shape (n_types, n_types, n_radii)
        In µm. Complete spatial randomness gives L(r) = r.
    """
    radii, k_increments = _compute_k_increments(cells, window, r_max, step, work)
    return radii, (k_increments.cumsum(axis=-1) / UNIT_BALL_MEASURES[cells.dimensions]) ** (
        1 / cells.dimensions
    )


def pair_correlation(
    cells: Cells,
    window: Window,
    r_max: float = MAX_L_RADIUS_UM,
    step: float = RING_WIDTH_UM,
    *,
    work: Work = Work(),
) -> tuple[Floats, Floats]:
    """Estimate the cross-type pair correlation function g(r) in rings, with the translation edge correction.

    In a volume, the rings are spherical shells.

    Parameters
    ----------
    cells : Cells
    window : Window
        The observation window.
    r_max, step : float
        The outer radius of the last ring and the width of each ring, in µm.
    work : Work
        Threads and cancellation.

    Returns
    -------
    radii : ndarray, shape (n_rings,)
        The middle radius of each ring, in µm.
    values : ndarray, shape (n_types, n_types, n_rings)
        Complete spatial randomness gives g(r) = 1.
    """
    outer_radii, k_increments = _compute_k_increments(cells, window, r_max, step, work)
    return outer_radii - step / 2, k_increments / compute_ring_measures(outer_radii, cells.dimensions)


def find_nearest_cells(cells: Cells, k: int, spacing: float, work: Work) -> Neighbours:
    """Find the nearest neighbours of every cell.

    Parameters
    ----------
    cells : Cells
    k : int
        The number of neighbours.
    spacing : float
        The approximate distance between cells in µm, which scales the search grid. Values under 1 count as 1.
    work : Work
        Threads and cancellation.

    Returns
    -------
    Neighbours
        Indices and distances of shape (n_cells, k), nearest first.
    """
    return query_knn(clip_outliers(cells.positions), k, max(spacing, 1.0), work)


def sort_types_by_count(cells: Cells) -> list[str]:
    """Return the type names by decreasing cell count, with ties in the order of `cells.names`."""
    return [cells.names[index] for index in np.argsort(-cells.counts, kind="stable")]


def count_possible_pairs(counts: Ints | Floats) -> Floats:
    """Return the number of ordered pairs of distinct cells, shape (n_types, n_types), from type `counts`."""
    return np.asarray(np.outer(counts, counts) - np.diag(counts), float)


def compute_ring_measures(outer_radii: Floats, dimensions: int) -> Floats:
    """Return the areas or volumes of adjacent rings with increasing `outer_radii`. The first has no hole."""
    return np.asarray(UNIT_BALL_MEASURES[dimensions] * np.diff(outer_radii**dimensions, prepend=0))


def check_window_dimensions(cells: Cells, window: Window) -> None:
    """Raise TissueError unless `cells` and `window` are both flat, or both three-dimensional."""
    if cells.dimensions != window.dimensions:
        raise TissueError(
            f"The cells have {cells.dimensions} dimensions, but their window has {window.dimensions}. "
            "A volume needs a window with z_bounds, and a flat tissue needs one without."
        )


def _split_all_indices(cells: Cells) -> list[Ints]:
    """Return the indices of all cells, in chunks."""
    return split_indices(np.arange(len(cells)))


def _count_close_pairs(cells: Cells, radius: float, work: Work) -> Floats:
    """Return the number of ordered pairs within `radius`, shape (n_types, n_types)."""
    counter = PairCounter(cells)
    chunk_counts = work.map(
        lambda chunk: counter.count_pairs(chunk, radius, symmetric=True), _split_all_indices(cells)
    )
    return np.asarray(sum(chunk_counts))


def _compute_k_increments(
    cells: Cells, window: Window, r_max: float, step: float, work: Work
) -> tuple[Floats, Floats]:
    """Return each ring's outer radius, and its contribution to Ripley's K as (n_types, n_types, n_rings)."""
    check_window_dimensions(cells, window)
    if not 0 < step <= r_max < np.inf:
        raise TissueError(
            f"step={step:g} and r_max={r_max:g} are invalid. Give finite values in µm with 0 < step <= r_max."
        )
    outer_radii = step * np.arange(1, round(r_max / step) + 1)
    counter = PairCounter(cells)
    covariance = compute_set_covariance(window, outer_radii[-1])
    chunk_sums = work.map(
        lambda chunk: counter.count_pairs_by_ring(chunk, covariance, step, len(outer_radii), symmetric=True),
        _split_all_indices(cells),
    )
    possible_pairs = count_possible_pairs(cells.counts)[..., None]
    return outer_radii, window.measure * divide_or_fill(sum(chunk_sums), possible_pairs)
