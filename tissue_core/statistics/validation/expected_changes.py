"""The differences from the source that a recipe requests, which a comparison must not count as failures."""

from dataclasses import dataclass
from typing import Self

from tissue_core.cells import Cells
from tissue_core.recipe import Recipe

from .ratio_estimator import MIN_RELATIVE_ERROR
from .statistic_groups import StatisticGroup

MAX_NEGLIGIBLE_FRACTION = 0.01  # of all cells; adding or removing so few leaves the other types' statistics


@dataclass(frozen=True)
class ExpectedChanges:
    """The requested differences between replicates and the tissue that they are compared with.

    Attributes
    ----------
    is_source_edited : bool
        Whether that tissue is the source after the edit that `type_counts` requests.
    recounted_types : tuple of str
        The types whose requested count differs from that tissue's by more than MIN_RELATIVE_ERROR.
    has_new_counts : bool
        Whether so many cells are added or removed that the statistics of the other types change too.
    new_types : tuple of str
        The requested types that the tissue lacks.
    scaled_pair : tuple of str, or None
        The (from type, to type) whose contact fraction was scaled.
    contact_scale : float
        The factor by which it was scaled.
    is_sectioned : bool
        Whether that tissue is flat and the replicates are volumes, whose contact was scaled in 3D.
    """

    is_source_edited: bool = False
    recounted_types: tuple[str, ...] = ()
    has_new_counts: bool = False
    new_types: tuple[str, ...] = ()
    scaled_pair: tuple[str, str] | None = None
    contact_scale: float = 1.0
    is_sectioned: bool = False

    @classmethod
    def from_recipe(cls, recipe: Recipe | None, source: Cells, is_source_edited: bool) -> Self:
        """Return the changes to `source` that `recipe` requests. Without a recipe there are none."""
        if recipe is None:
            return cls(is_source_edited)
        requested_counts = {} if is_source_edited else recipe.type_counts or {}
        source_counts = source.type_counts
        differences = {
            name: abs(count - source_counts.get(name, 0)) for name, count in requested_counts.items()
        }
        scaled_pair, contact_scale = None, 1.0
        if recipe.contact_from and recipe.contact_to and recipe.contact_scale is not None:
            scaled_pair, contact_scale = (recipe.contact_from, recipe.contact_to), recipe.contact_scale
        return cls(
            is_source_edited=is_source_edited,
            recounted_types=tuple(
                name
                for name, difference in differences.items()
                if difference > MIN_RELATIVE_ERROR * source_counts.get(name, 0)
            ),
            has_new_counts=sum(differences.values()) > MAX_NEGLIGIBLE_FRACTION * len(source),
            new_types=tuple(name for name in requested_counts if name not in source.names),
            scaled_pair=scaled_pair,
            contact_scale=contact_scale,
            is_sectioned=recipe.depth is not None and not source.is_volume,
        )

    def allows_group(self, group: StatisticGroup) -> bool:
        """Return whether the statistics of `group` can be judged despite the requested counts."""
        return group.is_relative or not self.has_new_counts

    @property
    def verifiable_pair(self) -> tuple[str, str] | None:
        """The scaled pair, or None if the tissue gives no baseline: it is a section, or has other counts."""
        if (
            self.is_sectioned
            or self.has_new_counts
            or set(self.scaled_pair or ()) & set(self.recounted_types)
        ):
            return None
        return self.scaled_pair

    @property
    def rearranged_types(self) -> tuple[str, ...]:
        """The types whose cells were rearranged to scale the contact."""
        if self.scaled_pair is None or self.contact_scale == 1:
            return ()
        return tuple(dict.fromkeys(self.scaled_pair))
