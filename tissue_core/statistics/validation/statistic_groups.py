"""The groups of statistics that a comparison judges.

To add a group, write a function from `BlockStatistics` to `RatioEstimator`, and list it in STATISTIC_GROUPS,
or in VOLUME_GROUPS if it needs three dimensions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from tissue_core.statistics.summary.summary_functions import (
    GRAPH_RADIUS_UM,
    KNN_NEIGHBOUR_COUNT,
    RING_WIDTH_UM,
)

from . import anatomy, morphology, point_statistics
from .block_statistics import BlockStatistics
from .ratio_estimator import RatioEstimator

type Precondition = Literal["same counts", "same outline"]

NEAR_RADII_UM = (8, 14, 20)  # the first shells of neighbours
FAR_RADII_UM = (30, 40, 60, 80)  # the scale of nests and layers


@dataclass(frozen=True)
class StatisticGroup:
    """An array of related statistics that are judged together.

    Attributes
    ----------
    name : str
        The key of the group in results and stored files.
    meaning : str
        A description for the user.
    label : str
        A `str.format` template that describes one statistic, given its type names and then its level.
    measure : callable
        Computes the statistics of one tissue.
    optimised_by : {"counts", "labels", "refinement", "nothing"}
        The step of generation that fits these statistics to the source.
    n_type_axes : int
        The number of leading axes of the statistics that index cell types.
    levels : tuple of float or str
        The radii, sizes or names that the last axis indexes, if there is such an axis.
    has_levels_in_spacings : bool
        Whether `levels` are in cell spacings, which labels convert to µm.
    is_relative : bool
        Whether the statistics are normalised by the abundance of both types. They are then symmetric, and
        are still judged when type counts were changed and the edited source is unknown.
    precondition : {"same counts", "same outline"} or None
        What a replicate must share with the source for the group to apply to it.
    is_optional : bool
        Whether many tissues have none of these statistics. A result then omits the group.
    is_high_resolution : bool
        Whether a displacement of about 1 µm, the error of a segmentation, can change one of these statistics
        by many standard errors. A single one then has only the overall limit on |z|.
    """

    name: str
    meaning: str
    label: str
    measure: Callable[[BlockStatistics], RatioEstimator]
    optimised_by: Literal["counts", "labels", "refinement", "nothing"]
    n_type_axes: int = 1
    levels: tuple[float | str, ...] = ()
    has_levels_in_spacings: bool = False
    is_relative: bool = False
    precondition: Precondition | None = None
    is_optional: bool = False
    is_high_resolution: bool = False


# These groups are also looked up individually.
COUNTS_GROUP = StatisticGroup(
    name="counts",
    meaning="type fractions",
    label="fraction of cells that are {}",
    measure=point_statistics.measure_type_fractions,
    optimised_by="counts",
)
PAIR_FRACTIONS_GROUP = StatisticGroup(
    name="pair fractions",
    meaning=f"type pairs within {GRAPH_RADIUS_UM:g} µm",
    label=f"pairs of {{}} and {{}} within {GRAPH_RADIUS_UM:g} µm, relative to chance",
    measure=point_statistics.measure_pair_fractions,
    optimised_by="labels",
    n_type_axes=2,
    is_relative=True,
)
CONTACT_GROUP = StatisticGroup(
    name="contact",
    meaning="contact between types",
    label="fraction of {} in contact with {}",
    measure=point_statistics.measure_contact,
    optimised_by="refinement",
    n_type_axes=2,
)
# Judged only with `contact_scale`, whose two types are excluded from CONTACT_GROUP.
BYSTANDER_GROUP = replace(
    CONTACT_GROUP,
    name="bystander contacts",
    meaning="other contacts of contact_from",
    optimised_by="labels",
    is_optional=True,
)
CLOSED_PROFILES_GROUP = StatisticGroup(
    name="closed profiles",
    meaning="closed walls, such as crypts",
    label="closed profiles per mm² with walls of {} and its associated types",
    measure=morphology.measure_closed_profiles,
    optimised_by="nothing",
    is_optional=True,
)
# Mean degree has its own acceptance rule and result field, so it is not in STATISTIC_GROUPS.
MEAN_DEGREE_GROUP = StatisticGroup(
    name="mean degree",
    meaning="",
    label=f"cells within {GRAPH_RADIUS_UM:g} µm",
    measure=partial(point_statistics.measure_degree, pooled=True),
    optimised_by="refinement",
    n_type_axes=0,
)

STATISTIC_GROUPS = (
    COUNTS_GROUP,
    StatisticGroup(
        name="sizes",
        meaning="mean radii",
        label="mean radius of {} (µm)",
        measure=point_statistics.measure_mean_radii,
        optimised_by="counts",
    ),
    StatisticGroup(
        name="size spread",
        meaning="variation in radius",
        label="mean deviation of the radius of {} (µm)",
        measure=point_statistics.measure_radius_spreads,
        optimised_by="counts",
        is_optional=True,
    ),
    StatisticGroup(
        name="overlaps",
        meaning="centres inside cells",
        label="cell centres inside one {} cell",
        measure=point_statistics.measure_overlaps,
        optimised_by="refinement",
        is_optional=True,
    ),
    PAIR_FRACTIONS_GROUP,
    StatisticGroup(
        name="degree",
        meaning=f"neighbours within {GRAPH_RADIUS_UM:g} µm",
        label=f"cells within {GRAPH_RADIUS_UM:g} µm of {{}}",
        measure=point_statistics.measure_degree,
        optimised_by="refinement",
    ),
    StatisticGroup(
        name="g(r)",
        meaning=f"cell spacing, to {point_statistics.G_RING_COUNT * RING_WIDTH_UM:g} µm",
        label="g(r) around {} at {:g} µm",
        measure=point_statistics.measure_pair_correlation,
        optimised_by="refinement",
        levels=tuple(point_statistics.G_RADII_UM),
        is_high_resolution=True,
    ),
    CONTACT_GROUP,
    StatisticGroup(
        name="touching",
        meaning="contact by cell size",
        label="fraction of {} touching {}",
        measure=point_statistics.measure_touching,
        optimised_by="refinement",
        n_type_axes=2,
    ),
    StatisticGroup(
        name="kNN composition",
        meaning=f"types of the {KNN_NEIGHBOUR_COUNT} nearest cells",
        label="fraction of {1} among the cells nearest to {0}",
        measure=point_statistics.measure_knn_composition,
        optimised_by="refinement",
        n_type_axes=2,
    ),
    *(
        StatisticGroup(
            name=name,
            meaning=f"cross-type L at {radii[0]} to {radii[-1]} µm",
            label="L of {} and {} at {:g} µm",
            measure=partial(point_statistics.measure_l_function, radii=radii),
            optimised_by="refinement",
            n_type_axes=2,
            levels=radii,
            is_relative=True,
        )
        for name, radii in (("L near", NEAR_RADII_UM), ("L far", FAR_RADII_UM))
    ),
    StatisticGroup(
        name="type distances",
        meaning="distance between types",
        label="µm from {} to the nearest {}",
        measure=morphology.measure_type_distances,
        optimised_by="refinement",
        n_type_axes=2,
    ),
    StatisticGroup(
        name="clusters",
        meaning="same-type clusters",
        label="fraction of {} in clusters of {} or more",
        measure=point_statistics.measure_clusters,
        optimised_by="refinement",
        levels=point_statistics.CLUSTER_SIZES,
    ),
    StatisticGroup(
        name="aggregates",
        meaning="peak densities",
        label="cells in the densest aggregate of {}",
        measure=anatomy.measure_aggregates,
        optimised_by="refinement",
        precondition="same counts",
        is_optional=True,
    ),
    StatisticGroup(
        name="positions",
        meaning="type centroids",
        label="position of {} along {} (µm from the edge)",
        measure=anatomy.measure_centroids,
        optimised_by="refinement",
        levels=anatomy.AXIS_NAMES,
        precondition="same outline",
        is_optional=True,
    ),
    StatisticGroup(
        name="empty space",
        meaning="space far from any cell",
        label="fraction of the window over {:.0f} µm from any cell",
        measure=morphology.measure_empty_space,
        optimised_by="nothing",
        n_type_axes=0,
        levels=morphology.EMPTY_SPACE_RADII,
        has_levels_in_spacings=True,
    ),
    StatisticGroup(
        name="closed voids",
        meaning="closed lumens",
        label="fraction in small closed voids of the space over {:.0f} µm from any cell",
        measure=morphology.measure_closed_voids,
        optimised_by="nothing",
        n_type_axes=0,
        levels=morphology.CLOSED_VOID_RADII,
        has_levels_in_spacings=True,
    ),
    CLOSED_PROFILES_GROUP,
    StatisticGroup(
        name="linings",
        meaning="types lining voids",
        label="fraction of {} among the cells that line voids",
        measure=morphology.measure_linings,
        optimised_by="nothing",
    ),
    StatisticGroup(
        name="elongation",
        meaning="lines or clumps",
        label="elongation of the structures of {} (1 for a continuous line)",
        measure=morphology.measure_elongation,
        optimised_by="nothing",
        is_optional=True,
    ),
    StatisticGroup(
        name="coherence",
        meaning="straightness of layers",
        label="coherence of layers and walls at a scale of {:.0f} µm",
        measure=morphology.measure_coherence,
        optimised_by="nothing",
        n_type_axes=0,
        levels=morphology.COHERENCE_SCALES,
        has_levels_in_spacings=True,
    ),
)

VOLUME_GROUPS = (
    *(group for group in STATISTIC_GROUPS if group is not CLOSED_PROFILES_GROUP),
    replace(
        CLOSED_PROFILES_GROUP,
        meaning="closed walls, such as acini",
        label="closed walls per mm³ of {} and its associated types",
    ),
    StatisticGroup(
        name="hard core",
        meaning="very close cells",
        label="fraction of cells within {:.1f} µm of another",
        measure=point_statistics.measure_hard_core,
        optimised_by="refinement",
        n_type_axes=0,
        levels=point_statistics.HARD_CORE_RADII,
        has_levels_in_spacings=True,
        is_optional=True,
    ),
    StatisticGroup(
        name="connectivity",
        meaning="connected walls and tubes",
        label="fraction of {} and its associated types in connected structures of {} or more",
        measure=point_statistics.measure_connectivity,
        optimised_by="nothing",
        levels=point_statistics.STRUCTURE_SIZES,
        is_optional=True,
    ),
    StatisticGroup(
        name="direction",
        meaning="alignment with z",
        label="fraction of boundaries that face z at a scale of {:.0f} µm",
        measure=morphology.measure_direction,
        optimised_by="nothing",
        n_type_axes=0,
        levels=morphology.DIRECTION_SCALES,
        has_levels_in_spacings=True,
        is_optional=True,
    ),
)
