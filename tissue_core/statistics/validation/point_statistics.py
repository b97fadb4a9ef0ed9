"""Statistics of cell types, sizes and neighbours, measured on the point pattern.

Each public function takes a `BlockStatistics` and returns a `RatioEstimator`.
"""

from functools import partial

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.blocks import assign_bisection_blocks
from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.statistics.summary.numerics import divide_or_fill
from tissue_core.statistics.summary.summary_functions import (
    GRAPH_RADIUS_UM,
    KNN_NEIGHBOUR_COUNT,
    RING_WIDTH_UM,
    compute_ring_measures,
    count_possible_pairs,
)

from .block_statistics import BLOCK_COUNT, RING_RADII_UM, BlockStatistics
from .ratio_estimator import RatioEstimator

G_RING_COUNT = 15  # to 30 µm, beyond which g(r) only repeats L
G_RADII_UM = RING_RADII_UM[:G_RING_COUNT] - RING_WIDTH_UM / 2  # the middle of each ring
CLUSTER_NEIGHBOUR_COUNT = 3  # with more, the most common type would percolate in any tissue
CLUSTER_SIZES = (2, 4, 8, 16)
STRUCTURE_SIZES = (100, 400)  # cells: about those of a small acinus, and of 200 µm of a thin tube
STRUCTURE_LINK_DISTANCE = 1.2  # spacings; joins the cells of a wall, but not two walls with stroma between
HARD_CORE_RADII = (0.25, 0.35)  # spacings; the lower tail of nearest-neighbour distances in a volume
MIN_HARD_CORE_ERROR = 0.008  # so that about 2% of the cells may differ, as segmentation errors do
MIN_OVERLAP_ERROR = 0.05  # centres per cell; segmentation and non-circular cells cause about this many


def measure_type_fractions(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's fraction of the cells, giving shape (n_types,).

    Replicates are partitioned too, so that the dispersion of their counts is known.
    """
    blocks, _ = assign_bisection_blocks(tissue.grid_positions, tissue.grid_positions[:0], BLOCK_COUNT)
    n_types = len(tissue.cells.names)
    flat_counts = np.bincount(blocks * n_types + tissue.cells.types, minlength=BLOCK_COUNT * n_types)
    counts = flat_counts.reshape(BLOCK_COUNT, n_types)
    return RatioEstimator(counts.astype(float), counts.sum(axis=1, keepdims=True, dtype=float))


def measure_mean_radii(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's mean radius in µm, giving shape (n_types,). It is NaN without radii."""
    if tissue.cells.radius is None:
        return make_undefined_estimator(tissue.type_counts)
    return RatioEstimator(tissue.sum_by_type(tissue.cells.radius), tissue.type_counts, "continuous")


def measure_radius_spreads(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's mean absolute deviation of the radius in µm, giving (n_types,), or else NaN."""
    cells = tissue.cells
    if cells.radius is None:
        return make_undefined_estimator(tissue.type_counts)
    deviations = np.abs(cells.radius - measure_mean_radii(tissue).value[cells.types])
    # Rounded, so that equal radii have no spread despite the rounding error of their mean.
    return RatioEstimator(tissue.sum_by_type(deviations.round(6)), tissue.type_counts, "continuous")


def measure_overlaps(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the mean number of other cells' centres inside a cell of each type, giving shape (n_types,).

    It is NaN without radii. Only a cell's NEIGHBOUR_COUNT nearest neighbours count.
    """
    if tissue.cells.radius is None:
        return make_undefined_estimator(tissue.type_counts)
    centre_counts = (tissue.neighbours.distance < tissue.cells.radius[:, None]).sum(axis=1, dtype=float)
    return RatioEstimator(
        tissue.sum_by_type(centre_counts), tissue.type_counts, "poisson", min_error=MIN_OVERLAP_ERROR
    )


def measure_hard_core(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the fraction of all cells with another within each of HARD_CORE_RADII, giving (n_radii,)."""
    nearest_distances = tissue.neighbours.distance[:, 0] / tissue.geometry.spacing
    close_counts = tissue.sum_by_type(*(nearest_distances < radius for radius in HARD_CORE_RADII))
    return RatioEstimator(
        close_counts.sum(axis=1),
        tissue.type_counts.sum(axis=1, keepdims=True),
        cluster_size=2,
        min_error=MIN_HARD_CORE_ERROR,
    )


def measure_l_function(tissue: BlockStatistics, radii: tuple[float, ...]) -> RatioEstimator:
    """Measure cross-type L in µm at `radii`, from RING_RADII_UM, giving (n_types, n_types, n_radii)."""
    pair_counts = tissue.ring_counts.cumsum(axis=-1)[..., np.searchsorted(RING_RADII_UM, radii)]
    dimensions = tissue.cells.dimensions
    return _normalise_pair_counts(pair_counts, tissue, UNIT_BALL_MEASURES[dimensions], power=1 / dimensions)


def measure_pair_fractions(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the pairs within GRAPH_RADIUS_UM, giving shape (n_types, n_types).

    They are relative to complete spatial randomness in the same window, so that windows are comparable.
    """
    dimensions = tissue.cells.dimensions
    ball_measure = UNIT_BALL_MEASURES[dimensions] * GRAPH_RADIUS_UM**dimensions
    return _normalise_pair_counts(
        tissue.pair_counts, tissue, ball_measure * tissue.geometry.observed_fraction
    )


def measure_pair_correlation(tissue: BlockStatistics, pooled: bool = False) -> RatioEstimator:
    """Measure g(r) from each type to all cells, giving shape (n_types, G_RING_COUNT).

    If `pooled`, it is from all cells, with shape (G_RING_COUNT,).
    """
    n_cells = len(tissue.cells)
    ring_counts = tissue.ring_counts.sum(axis=2)[..., :G_RING_COUNT]
    focal_counts = tissue.type_counts[..., None]
    if pooled:
        ring_counts, focal_counts = ring_counts.sum(axis=1), focal_counts.sum(axis=1)
    ring_measures = compute_ring_measures(RING_RADII_UM[:G_RING_COUNT], tissue.cells.dimensions)
    scale = tissue.geometry.window.measure / (n_cells - 1) / ring_measures
    # The scale has the estimated intensity in its denominator, which is itself uncertain.
    area_fractions = tissue.pixel_counts / tissue.pixel_counts.sum()
    block_residuals = area_fractions - tissue.type_counts.sum(axis=1) / n_cells
    scale_residuals = block_residuals.reshape(-1, *[1] * (ring_counts.ndim - 1))
    return RatioEstimator(ring_counts, focal_counts, "poisson", scale=scale, scale_residuals=scale_residuals)


def measure_degree(tissue: BlockStatistics, pooled: bool = False) -> RatioEstimator:
    """Measure the edge-corrected mean degree of each type, giving (n_types,), or (1,) if `pooled`."""
    pair_counts, focal_counts = tissue.pair_counts.sum(axis=2), tissue.type_counts
    if pooled:
        pair_counts = pair_counts.sum(axis=1, keepdims=True)
        focal_counts = focal_counts.sum(axis=1, keepdims=True)
    return RatioEstimator(pair_counts, focal_counts, "poisson", scale=1 / tissue.geometry.observed_fraction)


def measure_contact(tissue: BlockStatistics, rule: ContactRule | None = None) -> RatioEstimator:
    """Measure the contact fractions by `rule`, or else `tissue.contact_rule`, giving (n_types, n_types)."""
    count_contacts = partial((rule or tissue.contact_rule).count_contacts, tissue.counter)
    return RatioEstimator(tissue.sum_by_block(count_contacts), tissue.type_counts[..., None])


def measure_touching(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the contact fractions by the touching rule. They are NaN without usable radii."""
    if not ContactRule.can_touch(tissue.cells):
        return make_undefined_estimator(tissue.pair_counts)
    return measure_contact(tissue, ContactRule(touching=True))


def measure_knn_composition(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the type composition of each type's nearest neighbours, giving shape (n_types, n_types)."""
    n_neighbours = min(KNN_NEIGHBOUR_COUNT, len(tissue.cells) - 1)
    counts = tissue.count_neighbour_types(tissue.cells.types[tissue.neighbours.indices[:, :n_neighbours]])
    return RatioEstimator(counts, counts.sum(axis=2, keepdims=True))


def measure_clusters(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's fraction in clusters of at least each of CLUSTER_SIZES, giving (n_types, n_sizes).

    A cluster is a connected component of the graph that links two cells of the same type if each is among
    the other's CLUSTER_NEIGHBOUR_COUNT nearest neighbours.
    """
    types = tissue.cells.types
    neighbour_indices = tissue.neighbours.indices[:, :CLUSTER_NEIGHBOUR_COUNT]
    size_by_cell = _compute_component_sizes(neighbour_indices, types[neighbour_indices] == types[:, None])
    member_counts = tissue.sum_by_type(*(size_by_cell >= min_size for min_size in CLUSTER_SIZES))
    return RatioEstimator(
        member_counts, tissue.type_counts[..., None], cluster_size=np.array(CLUSTER_SIZES, float)
    )


def measure_connectivity(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each compartment's fraction in structures of at least each of STRUCTURE_SIZES.

    A structure is a connected component of the graph that links cells of one compartment within
    STRUCTURE_LINK_DISTANCE, so tubes that are broken into fragments lower it. The statistics have shape
    (n_types, n_sizes), and are NaN except for the most common type of each compartment.
    """
    neighbours, compartments = tissue.neighbours, tissue.type_compartments
    cell_compartments = compartments[tissue.cells.types]
    is_linked = (cell_compartments[neighbours.indices] == cell_compartments[:, None]) & (
        neighbours.distance < STRUCTURE_LINK_DISTANCE * tissue.geometry.spacing
    )
    size_by_cell = _compute_component_sizes(neighbours.indices, is_linked)
    member_counts = tissue.sum_by_type(*(size_by_cell >= min_size for min_size in STRUCTURE_SIZES))
    membership = np.eye(len(compartments))[compartments]  # [type, compartment]
    return RatioEstimator(
        np.einsum("bts,tc->bcs", member_counts, membership),
        (tissue.type_counts @ membership)[..., None],
        cluster_size=np.array(STRUCTURE_SIZES, float),
        is_long_range=True,
    )


def _compute_component_sizes(neighbour_indices: Ints, is_linked: Bools) -> Ints:
    """Return the size of each cell's connected component, in the graph of the mutual links in `is_linked`.

    Both arguments have the shape (n_cells, k).
    """
    origins, ranks = np.nonzero(is_linked)
    edges = (origins, neighbour_indices[origins, ranks])
    adjacency = coo_array((np.ones(len(origins), bool), edges), (len(is_linked), len(is_linked))).tocsr()
    _, labels = connected_components(adjacency.multiply(adjacency.T), directed=False)
    return np.asarray(np.bincount(labels)[labels])


def make_undefined_estimator(template: Floats) -> RatioEstimator:
    """Return an estimator with sums of the shape of `template`, whose values are all NaN."""
    return RatioEstimator(np.zeros_like(template), np.zeros_like(template))


def _normalise_pair_counts(
    pair_counts: Floats, tissue: BlockStatistics, measure: float, power: float = 1.0
) -> RatioEstimator:
    """Return the pairs per cell of type a, over the expected count of type b in `measure` µm² or µm³.

    `pair_counts` is indexed [block, a, b], and optionally by a level.
    """
    type_totals = tissue.type_counts.sum(axis=0)
    add_level_axis = (..., *[None] * (pair_counts.ndim - 3))
    scale = divide_or_fill(
        tissue.geometry.window.measure / measure * type_totals[:, None],
        count_possible_pairs(type_totals),
        np.nan,
    )
    # The scale has the estimated intensity of type b in its denominator, which is itself uncertain.
    area_fractions = tissue.pixel_counts / tissue.pixel_counts.sum()
    scale_residuals = area_fractions[:, None] - divide_or_fill(tissue.type_counts, type_totals)  # [block, b]
    return RatioEstimator(
        pair_counts,
        tissue.type_counts[..., None][add_level_axis],
        "poisson",
        scale=scale[add_level_axis],
        scale_residuals=scale_residuals[:, None][add_level_axis],
        power=power,
    )
