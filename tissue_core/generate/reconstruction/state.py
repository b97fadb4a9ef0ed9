"""The mutable point pattern that the optimisers work on."""

from dataclasses import dataclass, field

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.neighbours import Neighbours, query_knn
from tissue_core.model import LayerCoordinate
from tissue_core.work import Work

# By dimensions. These extend to about 2.2 and 1.8 cell spacings; kernel sums cover longer distances.
NEIGHBOUR_COUNTS = {2: 16, 3: 24}


@dataclass(eq=False)
class ReconstructionState:
    """A marked point pattern with its nearest-neighbour lists.

    Attributes
    ----------
    positions : ndarray, shape (n_cells, d)
        In µm, in the frame of `grid`.
    types : ndarray of int, shape (n_cells,)
    radius : ndarray, shape (n_cells,)
        In µm.
    grid : Grid
    spacing : float
        Typical distance between the exemplar's cells, in µm.
    work : Work
    layer_coordinate : LayerCoordinate
    is_similar_type : ndarray of bool, shape (n_types, n_types)
        Whether two types intermix, as the subtypes of one epithelium do. The diagonal is true.
    neighbours : Neighbours
        Arrays of shape (n_cells, n_neighbours), as of the last call of `update_neighbours`.
    """

    positions: Floats
    types: Ints
    radius: Floats
    grid: Grid
    spacing: float
    work: Work
    layer_coordinate: LayerCoordinate
    is_similar_type: Bools
    neighbours: Neighbours = field(init=False)

    def __post_init__(self) -> None:
        self.update_neighbours()

    @property
    def layer_values(self) -> Floats:
        """The layer coordinate of each cell; shape (n_cells,)."""
        return self.layer_coordinate.evaluate(*(2 * self.positions / self.grid.extent - 1).T)

    def update_neighbours(self) -> None:
        """Recompute `neighbours` from the current positions."""
        self.neighbours = query_knn(
            self.positions, NEIGHBOUR_COUNTS[self.grid.dimensions], self.spacing, self.work
        )
