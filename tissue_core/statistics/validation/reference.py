"""The statistics of a source, and the measurement and scoring of one replicate against them."""

from collections import deque
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.statistics.summary.summary_functions import packing_fraction, sort_types_by_count
from tissue_core.window import Window
from tissue_core.work import Work

from .anatomy import has_same_irregular_outline, has_source_counts
from .block_statistics import BLOCK_COUNT, RING_RADII_UM, BlockStatistics, WindowGeometry
from .copy_detection import CopyDetector
from .expected_changes import ExpectedChanges
from .point_statistics import (
    make_undefined_estimator,
    measure_contact,
    measure_l_function,
    measure_pair_correlation,
)
from .ratio_estimator import RatioEstimator
from .results import Mismatch, PopulationSummary
from .statistic_groups import (
    CONTACT_GROUP,
    MEAN_DEGREE_GROUP,
    STATISTIC_GROUPS,
    VOLUME_GROUPS,
    Precondition,
    StatisticGroup,
)
from .tissue_statistics import ReplicateStatistics, TissueStatistics
from .views import Observation, View
from .z_scores import Discrepancy, GroupScores, compute_discrepancy

MAX_SEPARATE_TYPES = 40  # tables grow as the square of this, so rarer types are pooled
MIN_SPACING_UM = 1.0  # coincident cells would give a spacing of 0
UM_PER_MM = 1e3
CACHED_GEOMETRY_COUNT = 4  # replicates usually share their window, and the windows of their sections

# The keys of `TissueStatistics.estimators` that are not names of groups.
G_CURVE_KEY = "g curve"
L_CURVES_KEY = "L curves"
REQUESTED_CONTACT_KEY = "requested contact"

type TypePair = tuple[int, int]  # (from type, to type), as indices into `ReferenceStatistics.type_names`


class ReplicateCheck(NamedTuple):
    """The outcome of one check of one replicate, before a limit is applied.

    Attributes
    ----------
    discrepancy : Discrepancy
    worst_mismatch : Mismatch
    is_anatomical : bool
        Whether each statistic describes a structure that occurs once, and so has its own limit. The extremes
        of the other statistics are too noisy in a single replicate.
    """

    discrepancy: Discrepancy
    worst_mismatch: Mismatch
    is_anatomical: bool


class ReplicateScores(NamedTuple):
    """What is retained of one replicate, to judge it individually once the number of replicates is known.

    Attributes
    ----------
    relative_size : float
        Its size over the source's, at most 1.
    copied_fraction : float
        The estimated fraction of its cells that are copied from the source.
    checks : dict
        Keys identify the same check across replicates.
    """

    relative_size: float
    copied_fraction: float
    checks: dict[Hashable, ReplicateCheck]


class ReferenceStatistics:
    """The source's statistics, and the types, spacing and window with which every tissue is measured.

    Parameters
    ----------
    view : View
        The source, and the way to observe a replicate.
    contact_rule : ContactRule
    pairs : sequence of (str, str)
        The contacts that the caller named.
    changes : ExpectedChanges
        The spatial statistics of its rearranged types are measured, but not scored.
    work : Work
        Threads and cancellation.

    Attributes
    ----------
    type_names : tuple of str
        The source's types by decreasing count, and then any new types that a contact names.
    type_counts : ndarray, shape (len(type_names) + 1,)
        The source's cell counts. The last is that of all other types.
    named_pairs : list of TypePair
    groups : tuple of StatisticGroup
        Those that apply in the source's dimensions.
    geometry : WindowGeometry
    source : TissueStatistics
    """

    def __init__(
        self,
        view: View,
        contact_rule: ContactRule,
        pairs: Sequence[tuple[str, str]],
        changes: ExpectedChanges,
        work: Work,
    ) -> None:
        source, window = view.source.cells, view.source.window
        self.view = view
        self.groups = VOLUME_GROUPS if source.is_volume else STATISTIC_GROUPS
        self.contact_rule = contact_rule
        self.changes = changes
        self._source_cells = source

        named_types = set(chain(*pairs, changes.scaled_pair or ()))
        source_types = [
            name
            for rank, name in enumerate(sort_types_by_count(source))
            if rank < MAX_SEPARATE_TYPES or name in named_types
        ]
        self.type_names = (*source_types, *(name for name in changes.new_types if name in named_types))
        self.named_pairs = [self.get_type_pair(pair) for pair in dict.fromkeys(pairs)]

        self.geometry = WindowGeometry(window, max(estimate_spacing(source.positions), MIN_SPACING_UM))
        self._cached_geometries: deque[WindowGeometry] = deque(maxlen=CACHED_GEOMETRY_COUNT)
        blocks = self._partition_tissue(source, self.geometry, BLOCK_COUNT, work)
        self._type_compartments = blocks.type_compartments
        self.type_counts = blocks.type_counts.sum(axis=0)
        self._copy_detector = CopyDetector(blocks)
        self.source = self._measure_tissue(source, blocks)

    def get_type_pair(self, names: tuple[str, str]) -> TypePair:
        """Return the indices of a pair of type names."""
        return self.type_names.index(names[0]), self.type_names.index(names[1])

    def mask_types(self, names: Sequence[str]) -> Bools:
        """Return a mask with the shape of `type_counts`, which is true for the types in `names`."""
        return np.array([*(name in names for name in self.type_names), False])

    def measure_replicate(
        self, replicate: Observation, work: Work
    ) -> tuple[ReplicateStatistics, ReplicateScores]:
        """Measure one replicate as `view` observes it, and score it against the source.

        Parameters
        ----------
        replicate : Observation
            The whole replicate, in its window.
        work : Work
            Threads and cancellation.

        Returns
        -------
        statistics : ReplicateStatistics
        scores : ReplicateScores
        """
        observations = self.view.observe(replicate)
        statistics_by_observation, copied_fractions, sizes = [], [], []
        for cells, window, _ in observations:
            geometry = self._get_geometry(window)
            blocks = self._partition_tissue(cells, geometry, 1, work, self._type_compartments)
            statistics_by_observation.append(self._measure_tissue(cells, blocks))
            copied_fractions.append(self._copy_detector.estimate_copied_fraction(blocks))
            # It counts as smaller only if both ratios are below 1, or a wrong density would widen its limit.
            count_ratio = len(cells) / len(self._source_cells)
            sizes.append(max(count_ratio, window.measure / self.geometry.window.measure))

        part_count = sum(observation.part_count for observation in observations)
        statistics = ReplicateStatistics.from_observations(statistics_by_observation, part_count)
        return statistics, ReplicateScores(
            # The sections of one volume are not independent, so together they count as one sample at most.
            relative_size=min(float(np.mean(sizes)), 1),
            copied_fraction=float(np.mean(copied_fractions)),
            checks=self._run_checks(statistics),
        )

    def score_group(self, group: StatisticGroup, values: Floats, numerators: Floats) -> GroupScores:
        """Score a group's `values` and total `numerators`, of a replicate or a mean, against the source."""
        changed_types = () if group.is_relative else self.changes.recounted_types
        if group.optimised_by != "counts":
            changed_types += self.changes.rearranged_types
        type_counts = self.type_counts * ~self.mask_types(changed_types)  # a count of 0 excludes a type
        estimator = self.source.estimators[group.name]
        return GroupScores.from_values(group, estimator, values, numerators, type_counts)

    def find_worst_mismatch(self, *group_scores: GroupScores) -> Mismatch:
        """Describe the statistic with the largest |z| in any of `group_scores`, none of which is empty."""
        worst_scores = max(group_scores, key=lambda scores: np.abs(scores.z).max())
        return worst_scores.find_worst_mismatch(self.type_names, self.geometry.spacing)

    def _get_geometry(self, window: Window) -> WindowGeometry:
        """Return the geometry of `window`, from the cache if an equal window was used recently."""
        for geometry in (self.geometry, *self._cached_geometries.copy()):
            cached = geometry.window
            if (
                cached.body is window.body
                and cached.z_bounds == window.z_bounds
                and cached.shape == window.shape
            ):
                return geometry
        geometry = WindowGeometry(window, self.geometry.spacing)
        self._cached_geometries.append(geometry)
        return geometry

    def _run_checks(self, replicate: ReplicateStatistics) -> dict[Hashable, ReplicateCheck]:
        """Check each judged group, each named contact, and the same-type pairs, which groups would dilute."""
        scores_by_group = {}
        for group in filter(self.changes.allows_group, (*self.groups, MEAN_DEGREE_GROUP)):
            values, numerators = replicate.values[group.name], replicate.numerators[group.name]
            scores_by_group[group.name] = self.score_group(group, values, numerators)

        scores_by_check: dict[Hashable, list[GroupScores]] = {
            name: [scores] for name, scores in scores_by_group.items()
        }
        scores_by_check["same-type pairs"] = [
            scores.select_same_type_pairs()
            for scores in scores_by_group.values()
            if scores.group.n_type_axes == 2
        ]
        if CONTACT_GROUP.name in scores_by_group:
            for pair in self.named_pairs:
                scores_by_check[pair] = [scores_by_group[CONTACT_GROUP.name].select_types(*pair)]

        checks = {}
        for key, group_scores in scores_by_check.items():
            if non_empty := [scores for scores in group_scores if scores]:
                discrepancy = compute_discrepancy(*non_empty)
                is_anatomical = non_empty[0].group.precondition is not None
                checks[key] = ReplicateCheck(discrepancy, self.find_worst_mismatch(*non_empty), is_anatomical)
        return checks

    def _partition_tissue(
        self,
        cells: Cells,
        geometry: WindowGeometry,
        n_blocks: int,
        work: Work,
        type_compartments: Ints | None = None,
    ) -> BlockStatistics:
        """Recode the types of `cells` as indices into `type_names`, and partition the cells into blocks."""
        type_indices = {name: index for index, name in enumerate(self.type_names)}
        pooled_index = len(type_indices)
        types = np.array([type_indices.get(name, pooled_index) for name in cells.names])[cells.types]
        placeholder_names = tuple(map(str, range(pooled_index + 1)))
        recoded = Cells.from_positions(cells.positions, types, placeholder_names, cells.radius)
        return BlockStatistics(recoded, geometry, self.contact_rule, n_blocks, work, type_compartments)

    def _measure_tissue(self, cells: Cells, blocks: BlockStatistics) -> TissueStatistics:
        """Measure the curves and every group in `blocks`, which partitions `cells`."""
        estimators = {
            G_CURVE_KEY: measure_pair_correlation(blocks, pooled=True),
            L_CURVES_KEY: measure_l_function(blocks, tuple(RING_RADII_UM)),
        }
        preconditions: set[Precondition] = set()
        if has_source_counts(cells, self._source_cells):
            preconditions.add("same counts")
        if has_same_irregular_outline(blocks.geometry.window, self.geometry.window):
            preconditions.add("same outline")
        preconditions &= self.view.preconditions

        def measure_group(group: StatisticGroup) -> tuple[str, RatioEstimator]:
            estimator = group.measure(blocks)
            if group.precondition and group.precondition not in preconditions:
                return group.name, make_undefined_estimator(estimator.numerator)
            return group.name, estimator

        blocks.populate_caches()
        # Reversed, so that the slow raster statistics start first.
        groups = (*self.groups[::-1], MEAN_DEGREE_GROUP)
        estimators |= blocks.work.map(measure_group, groups)
        if self.changes.verifiable_pair:  # by the generator's rule, whatever the comparison's rule is
            estimators[REQUESTED_CONTACT_KEY] = measure_contact(blocks, ContactRule())

        window = blocks.geometry.window
        density = UM_PER_MM**window.dimensions * len(cells) / window.measure
        population = PopulationSummary(
            cells=len(cells),
            density_per_mm2=None if cells.is_volume else density,
            density_per_mm3=density if cells.is_volume else None,
            packing_fraction=packing_fraction(cells, window),
            type_counts={**cells.type_counts},
        )
        mean_degree = float(blocks.pair_counts.sum() / len(cells))
        return TissueStatistics(estimators, population, mean_degree, frozenset(preconditions))
