"""The rule that decides whether two cells are in contact."""

from dataclasses import dataclass

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.errors import TissueError

from .pair_counts import PairCounter

TOUCHING_FACTOR = 1.25  # times r_i + r_j: PhysiCell's adhesion distance, within which its cells interact
MAX_CONTACT_RADIUS_UM = 200.0  # bounds the number of pairs that a search visits


@dataclass(frozen=True)
class ContactRule:
    """A criterion for contact between two cells, by the distance between their centres.

    Attributes
    ----------
    radius : float
        The maximum distance in µm. It is ignored if `touching` is true.
    touching : bool
        Whether the maximum distance is instead ``TOUCHING_FACTOR * (r_i + r_j)``, from the cells' radii.
    """

    radius: float = 10.0
    touching: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.radius <= MAX_CONTACT_RADIUS_UM:
            raise TissueError(
                f"The contact radius is {self.radius:g} µm. Give a value above 0 and at most "
                f"{MAX_CONTACT_RADIUS_UM:g} µm."
            )

    def __str__(self) -> str:
        return "touching" if self.touching else f"within {self.radius:g} µm"

    @staticmethod
    def can_touch(cells: Cells) -> bool:
        """Return whether `cells` has radii, and all are small enough for the touching rule."""
        if cells.radius is None:
            return False
        return bool(2 * TOUCHING_FACTOR * cells.radius.max(initial=0) <= MAX_CONTACT_RADIUS_UM)

    def count_contacts(self, counter: PairCounter, focal_indices: Ints) -> Floats:
        """Count the focal cells that are in contact with each type.

        Parameters
        ----------
        counter : PairCounter
            The spatial index of the tissue.
        focal_indices : ndarray, shape (n_focal,)
            Indices into `counter.cells`.

        Returns
        -------
        ndarray, shape (n_types, n_types)
            Element [a, b] is the number of focal cells of type a in contact with at least one cell of type b.

        Raises
        ------
        TissueError
            If `touching` is true and the radii are missing or too large.
        """
        if not self.touching:
            return counter.count_cells_in_contact(focal_indices, self.radius)
        if not self.can_touch(counter.cells):
            radii = counter.cells.radius
            problem = "missing" if radii is None else f"too large for cells (radii up to {radii.max():g} µm)"
            raise TissueError(
                f"touching=true needs cell sizes in the source and every replicate, but they are {problem}. "
                "Check the size column, or use a contact radius instead."
            )
        return counter.count_cells_in_contact(focal_indices, 0, TOUCHING_FACTOR)
