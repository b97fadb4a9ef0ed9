"""Checks that a region is one tissue of whole cells, without superimposed tissues or parts of cells."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.spatial import cKDTree
from scipy.special import bdtr, bdtrc

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.errors import TissueError
from tissue_core.notes import Note
from tissue_tools.options.reading import WILDCARD_PATTERN, ReadOptions

from .column_names import get_label_aliases
from .column_roles import ColumnRoles
from .dialects import PLAUSIBLE_SPACING_UM

_MAX_STRIP_CELLS = 20_000  # a strip of so many cells is many cells wide, even on a whole slide
# Of the spacing. 16% of random points are this close, 13% of two superimposed tissues, and 1% of one tissue.
_CLOSE_DISTANCE_RATIO = 0.5
# Only several tissues have more close cells. In a volume, 8% of random points are close. By dimensions.
_MAX_CLOSE_FRACTIONS = {2: 0.1, 3: 0.05}
# Of the sum of two radii. Segmented cells overlap as discs, but their centres are further apart than this.
_MIN_SEPARATION_RATIO = 0.35
_MAX_OVERLAPPING_FRACTION = 0.05  # of cells below that ratio; one tissue has up to 0.02, and two 0.08 or more
_PROJECTED_CLOSE_FRACTION = 0.16  # a projected volume has as many close cells as random points
_SINGLE_LAYER_ALPHA = 1e-3  # probability that a projected volume has as few as a single layer
_MAX_CELL_WIDTH_UM = 60.0  # across the molecules or the outline of one cell
_SPLIT_CELLS_ALPHA = 1e-4  # strict, because a false positive reads two tissues as one
_SEVERAL_TISSUES_REMEDY = (
    "Pick one with region_column and region, or name the z_column of a stack. If it is one tissue, pass "
    f"region='{WILDCARD_PATTERN}'."
)


class NearestNeighbours(NamedTuple):
    """The nearest neighbour of each cell, or of a central strip or column of a large region.

    Attributes
    ----------
    indices, neighbour_indices : ndarray of int, shape (n,)
        The row indices of the cells and of their neighbours.
    distances : ndarray, shape (n,)
        In the unit of the positions.
    """

    indices: Ints
    neighbour_indices: Ints
    distances: Floats

    @classmethod
    def from_positions(cls, positions: Floats) -> Self:
        """Search `positions`, shape (n_cells, 2) or (n_cells, 3), which must be finite."""
        indices = np.arange(len(positions))
        if len(positions) > _MAX_STRIP_CELLS:
            long_axes = positions[:, np.argsort(-np.ptp(positions, axis=0), stable=True)[:-1]]
            offsets = np.abs(long_axes - np.median(long_axes, axis=0)).max(axis=1)
            indices = np.sort(np.argpartition(offsets, _MAX_STRIP_CELLS)[:_MAX_STRIP_CELLS])
        strip = positions[indices]
        distances, nearest = cKDTree(strip, balanced_tree=False).query(strip, k=[1, 2])  # (n, 2)
        # Among coincident cells, the first result need not be the cell itself.
        neighbours = np.where(nearest[:, 0] == np.arange(len(indices)), nearest[:, 1], nearest[:, 0])
        return cls(indices, indices[neighbours % len(indices)], distances[:, 1])

    @property
    def spacing(self) -> float:
        """The median of the positive distances, or 0 if there are none."""
        return float(np.median(self.distances[self.distances > 0])) if self.distances.any() else 0.0

    @property
    def is_close(self) -> Bools:
        """Whether each distance is positive and less than half the spacing, shape (n,)."""
        return (self.distances > 0) & (self.distances < _CLOSE_DISTANCE_RATIO * self.spacing)


def check_whole_cells(frame: pl.DataFrame, roles: ColumnRoles) -> None:
    """Reject a table whose rows are parts of cells, such as molecules or outline vertices.

    Such rows have the same id and lie close together. Rows whose ids only restart lie far apart.

    Parameters
    ----------
    frame : polars.DataFrame
        The rows of one region, with `x` and `y` in µm.
    roles : ColumnRoles
        Supplies the id and tile columns.
    """
    width = pl.max_horizontal(pl.col("x", "y").max() - pl.col("x", "y").min())
    for column in roles.ids:
        if frame[column.label_alias].n_unique() == frame.height:
            continue
        groups = frame.group_by(*get_label_aliases({column, *roles.tiles})).agg(
            row_count=pl.len(), width=width
        )
        row_counts = groups.filter(pl.col("row_count") > 1, pl.col("width") < _MAX_CELL_WIDTH_UM)["row_count"]
        if len(row_counts) > 2 and row_counts.sum() > frame.height / 4:
            raise TissueError(
                f"{row_counts.sum():,} rows share their '{column.name}' with a nearby row, as molecules, "
                "vertices or time points of one cell do. Give a table with one row for each cell."
            )


class Projection(NamedTuple):
    """How cells appear from above."""

    is_single_layer: bool  # they keep their distance as those of one layer do
    has_overlaps: bool  # more of them overlap than in one section
    is_mostly_coincident: bool


def assess_projection(frame: pl.DataFrame, roles: ColumnRoles) -> Projection:
    """Search for close cells in x and y. The parameters are those of `check_single_tissue`."""
    neighbours = NearestNeighbours.from_positions(frame.select("x", "y").to_numpy())
    is_close = _find_close_cells(frame, neighbours, roles)
    is_mostly_coincident = bool(np.mean(neighbours.distances == 0) > 0.5)
    is_overlapping = is_close & (neighbours.distances < _compute_min_distances(frame, neighbours))
    # The cells of a close pair are usually mutual neighbours, so the counts are halved.
    p_value = bdtr(int(is_close.sum()) // 2, len(is_close) // 2, _PROJECTED_CLOSE_FRACTION)
    has_few_close_cells = is_close.mean() < _MAX_CLOSE_FRACTIONS[2] / 2 and p_value < _SINGLE_LAYER_ALPHA
    return Projection(
        is_single_layer=bool(has_few_close_cells) and not is_mostly_coincident,
        has_overlaps=is_mostly_coincident
        or int(is_overlapping.sum()) > _get_max_count(frame, neighbours, roles, 2),
        is_mostly_coincident=is_mostly_coincident,
    )


def _find_close_cells(frame: pl.DataFrame, neighbours: NearestNeighbours, roles: ColumnRoles) -> Bools:
    """Return `neighbours.is_close` within tiles. Two tiles may both contain a cell on their seam."""
    tile_hashes = frame.select(roles.tile_aliases).hash_rows().to_numpy()
    is_same_tile: Bools = tile_hashes[neighbours.indices] == tile_hashes[neighbours.neighbour_indices]
    return neighbours.is_close & is_same_tile


def _compute_min_distances(frame: pl.DataFrame, neighbours: NearestNeighbours) -> Floats | float:
    """Return the distance in µm below which each pair overlaps, or infinity if there are no radii."""
    if "radius" not in frame:
        return np.inf
    radii: Floats = frame["radius"].to_numpy()
    return _MIN_SEPARATION_RATIO * (radii[neighbours.indices] + radii[neighbours.neighbour_indices])


def _get_max_count(
    frame: pl.DataFrame, neighbours: NearestNeighbours, roles: ColumnRoles, dimensions: int
) -> float:
    """Return how many close or overlapping cells one tissue may have."""
    has_measured_radii = "radius" in frame and not roles.positions.dialect.is_simulated
    max_fraction = _MAX_OVERLAPPING_FRACTION if has_measured_radii else _MAX_CLOSE_FRACTIONS[dimensions]
    return max(2, max_fraction * len(neighbours.indices))


def check_single_tissue(
    frame: pl.DataFrame,
    neighbours: NearestNeighbours,
    roles: ColumnRoles,
    options: ReadOptions,
    notes: list[Note],
    *,
    is_volume: bool,
    allows_close_cells: bool,
) -> None:
    """Reject several tissues or time points that are superimposed.

    Parameters
    ----------
    frame : polars.DataFrame
        The rows of one region, with `source_type`, and `x`, `y`, `z` and optionally `radius` in µm.
    neighbours : NearestNeighbours
        Of `frame`: in three dimensions for a volume, and otherwise in x and y.
    roles : ColumnRoles
        Supplies the dialect and the tile columns.
    options : ReadOptions
        `region="*"` waives the tests.
    notes : list of Note
        Receives a note on split cells.
    is_volume : bool
        Whether the region is read as a volume.
    allows_close_cells : bool
        Whether cells without sizes may be as close as those of two superimposed tissues.
    """
    dialect, is_pooled = roles.positions.dialect, options.region == WILDCARD_PATTERN
    is_close, has_radii = _find_close_cells(frame, neighbours, roles), "radius" in frame
    max_count = _get_max_count(frame, neighbours, roles, 3 if is_volume else 2)
    is_mostly_coincident = np.mean(neighbours.distances == 0) > 0.5

    positions = frame.select("x", "y", "z").to_numpy()
    distances = np.linalg.norm(
        positions[neighbours.indices] - positions[neighbours.neighbour_indices], axis=1
    )
    is_overlapping = is_close & (distances < _compute_min_distances(frame, neighbours))
    has_overlaps = has_radii and is_overlapping.sum() > max_count
    # PhysiCell's initial cells are often positioned at random, and separate during the simulation.
    if (has_overlaps or is_mostly_coincident) and not is_pooled and dialect.name != "PhysiCell":
        raise TissueError(
            "Many cells lie on top of each other, as if the table held several tissues or time points. "
            + _SEVERAL_TISSUES_REMEDY
        )

    is_projected = not is_volume and np.ptp(positions[:, 2]) > 0
    is_exempt = allows_close_cells or has_radii or is_pooled or dialect.is_simulated or is_projected
    # With an implausible spacing, `check_spacing` reports the likelier cause.
    if not is_exempt and neighbours.spacing >= PLAUSIBLE_SPACING_UM[0] and is_close.sum() > max_count:
        finding = f"{is_close.mean():.0%} of the cells are within half the median spacing of another"
        if not _has_split_cells(frame["source_type"], neighbours, is_close):
            raise TissueError(
                f"{finding}, as if several tissues or time points lay on top of each other. "
                + _SEVERAL_TISSUES_REMEDY
            )
        text = f"{finding}, unusually often of the same type. Segmentation may have split cells."
        notes.append(Note("split_cells", text))


def _has_split_cells(types: pl.Series, neighbours: NearestNeighbours, is_close: Bools) -> bool:
    """Test whether close pairs have the same type more often than other nearest neighbours do.

    The fragments of a split cell do. In superimposed tissues a close pair has one cell of each tissue, so it
    has the same type at most as often.
    """
    is_same_type = (types.gather(neighbours.indices) == types.gather(neighbours.neighbour_indices)).to_numpy()
    # The cells of a close pair are usually mutual neighbours, so the counts are halved.
    same_count, pair_count = int(is_same_type[is_close].sum()) // 2, int(is_close.sum()) // 2
    return bool(bdtrc(same_count - 1, pair_count, is_same_type[~is_close].mean()) < _SPLIT_CELLS_ALPHA)
