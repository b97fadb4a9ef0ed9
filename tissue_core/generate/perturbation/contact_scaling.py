"""An effect of known size: scaling the fraction of cells of one type that are in contact with another type.

Cells swap labels, and the first type keeps its contact fractions with all other types. No cell moves and most
keep their type, so the tissue's architecture is preserved.
"""

import math

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.errors import TissueError
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.large_cells import compute_large_threshold
from tissue_core.geometry.pattern import PointPattern
from tissue_core.geometry.quantile_matching import match_ranks
from tissue_core.random_streams import Stream, make_rng
from tissue_core.recipe import Recipe
from tissue_core.work import Work

from .contact_optimiser import CONTACT_RULE, ContactOptimiser
from .type_counts import get_type_index

RELATIVE_TOLERANCE = 0.1  # of a replicate's contact count
# Of each bystander's contact count. It is below 10% because resolving overlaps changes a few more contacts.
BYSTANDER_TOLERANCE = 0.07
# The range is estimated with a tighter one, which leaves a reserve for replicates that are harder to scale.
RANGE_BYSTANDER_TOLERANCE = 0.03
# The fraction of the exemplar's attainable range that is accepted, because each replicate's range differs.
FEASIBLE_RANGE_FRACTION = 0.9
# In Poisson standard deviations. At the lower end counts are small, and vary by more than RELATIVE_TOLERANCE.
LOWER_END_MARGIN_SD = 1.5
TRIAL_CHANGE_FACTOR = 1.3  # times the requested change, so that the trial can exceed it despite the margins


class ContactScaler:
    """Relabels patterns so that they have `recipe.contact_scale` times the exemplar's contact fraction.

    The contact fraction is the fraction of `contact_from` cells that have a `contact_to` cell within 10 µm.
    A section shows only some of a cell's contacts. For a volume from a flat exemplar, the scale therefore
    applies to each pattern's fraction before relabelling.

    Parameters
    ----------
    exemplar : Exemplar
    recipe : Recipe
        With `contact_from`, `contact_to` and `contact_scale` set.
    work : Work

    Raises
    ------
    TissueError
        If a type is unknown, the exemplar has no such contact, or the scale is infeasible. For a volume
        from a flat exemplar, `apply_scaling` detects the last two.
    """

    def __init__(self, exemplar: Exemplar, recipe: Recipe, work: Work) -> None:
        assert recipe.contact_from and recipe.contact_to and recipe.contact_scale is not None
        cells = exemplar.cells
        self._scale = recipe.contact_scale
        self._large_threshold = exemplar.hard_core.large_cell_core.threshold
        self._from_type = get_type_index(cells, recipe.contact_from, "contact_from")
        to_type = get_type_index(cells, recipe.contact_to, "contact_to")
        self._optimiser = ContactOptimiser(exemplar, self._from_type, to_type)
        self._from_name = recipe.contact_from
        self._description = f"{recipe.contact_from!r} cells with a {recipe.contact_to!r} cell {CONTACT_RULE}"

        self._target_fraction: float | None = None
        if cells.is_volume or recipe.depth is None:
            exemplar_count = self._count_contacts(cells.positions, cells.types, "The source")
            self._check_feasibility(exemplar, exemplar_count, work)
            self._target_fraction = exemplar_count / int(cells.counts[self._from_type]) * self._scale

    def _count_contacts(self, positions: Floats, types: Ints, tissue_name: str) -> int:
        """Return the contact count of a tissue. If it is 0, raise a TissueError that names `tissue_name`."""
        if not (count := self._optimiser.count_contacts(positions, types)):
            raise TissueError(
                f"{tissue_name} has no {self._description}, so contact_scale={self._scale:g} has nothing "
                "to scale. Choose another contact_from or contact_to."
            )
        return count

    def _check_feasibility(self, exemplar: Exemplar, exemplar_count: int, work: Work) -> None:
        """Raise a TissueError with the feasible range, unless swaps in `exemplar` attain the scale."""
        cells = exemplar.cells
        from_count = int(cells.counts[self._from_type])

        def estimate_feasible_scale(target_count: float) -> float:
            """Return the scale that swaps towards `target_count` attain in the exemplar, less a margin."""
            rng = make_rng(0, Stream.WHAT_IF)
            bounded_count = round(min(max(target_count, 0), from_count))
            _, count = self._optimiser.swap_labels(
                cells.positions,
                cells.types,
                bounded_count,
                RANGE_BYSTANDER_TOLERANCE,
                rng,
                work,
                exemplar.is_large,
            )
            lower_end_margin = LOWER_END_MARGIN_SD * math.sqrt(count)
            safe_count = min(count + lower_end_margin, exemplar_count) if count < exemplar_count else count
            return 1 + FEASIBLE_RANGE_FRACTION * (safe_count / exemplar_count - 1)

        change = self._scale - 1
        if abs(change) <= RELATIVE_TOLERANCE:
            return
        # A trial somewhat past the request is quicker than finding the range, and accepts most requests.
        trial_count = exemplar_count * (1 + TRIAL_CHANGE_FACTOR * change) + math.copysign(1, change)
        if (estimate_feasible_scale(trial_count) - self._scale) * change >= 0:
            return
        min_scale = math.ceil(100 * estimate_feasible_scale(0)) / 100
        max_scale = math.floor(100 * estimate_feasible_scale(from_count)) / 100
        if not min_scale <= self._scale <= max_scale:
            raise TissueError(
                f"A contact_scale of {self._scale:g} is out of reach: the fraction of {self._description} "
                f"is {exemplar_count / from_count:.1%}. With the other contacts of {self._from_name!r} "
                f"unchanged, these counts allow {min_scale:g} to {max_scale:g} times that. "
                "Choose a value in that range, or change type_counts."
            )

    def apply_scaling(self, pattern: PointPattern, rng: np.random.Generator, work: Work) -> PointPattern:
        """Relabel a pattern to have the target contact fraction.

        Parameters
        ----------
        pattern : PointPattern
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        PointPattern
            With the same positions and type counts. Each type keeps its set of radii, which are assigned in
            the order of the cells' previous radii.

        Raises
        ------
        TissueError
            If the result is not within `RELATIVE_TOLERANCE`, or one cell, of the target.
        """
        if self._target_fraction is None:
            target_count = self._scale * self._count_contacts(pattern.positions, pattern.types, "The volume")
            large_threshold = compute_large_threshold(pattern.types, pattern.radius)
        else:
            target_count = self._target_fraction * int((pattern.types == self._from_type).sum())
            large_threshold = self._large_threshold
        is_large = pattern.radius > large_threshold  # a large cell fits only its own cavity
        types, count = self._optimiser.swap_labels(
            pattern.positions, pattern.types, round(target_count), BYSTANDER_TOLERANCE, rng, work, is_large
        )
        if abs(count - target_count) > max(RELATIVE_TOLERANCE * target_count, 1):
            raise TissueError(
                f"contact_scale is {self._scale:g}, but a replicate attains only "
                f"{count / target_count * self._scale:.2f}. Choose a value closer to 1."
            )
        radius = pattern.radius[match_ranks(types, pattern.radius, pattern.types, pattern.radius)]
        return pattern._replace(types=types, radius=radius)
