"""Conversion of cells to PhysiCell agents: centred positions, volumes, and the CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.contacts import find_contact_pairs
from tissue_tools.export.samples import stack_positions
from tissue_tools.options.export import VolumeMode

JITTER_UM = 0.05  # far below the resolution of any segmentation
_JITTER_GROWTH_FACTOR = 1.2  # per iteration, since thousands of coincident cells need a larger area
_COORDINATE_DECIMALS = 3  # of a µm, as in the replicates' CSV files
_CLEARANCE_FACTOR = 1 - 1e-6  # keeps shrunk cells apart when their volumes are rounded to single precision
_LARGE_RADIUS_QUANTILE = 0.99  # larger cells are queried separately, so that they do not widen every query


@dataclass(frozen=True)
class Agents:
    """The geometry of one tissue in PhysiCell's coordinates.

    Attributes
    ----------
    xyz : ndarray, shape (n_cells, 3)
        Distinct positions in µm, centred on the origin.
    radius : ndarray, shape (n_cells,)
        Radii in µm.
    offset : ndarray, shape (3,)
        Adding it to `xyz` restores the source's coordinates.
    jittered_count : int
        The number of cells that were moved because they coincided with another.
    """

    xyz: Floats
    radius: Floats
    offset: Floats
    jittered_count: int

    @property
    def volume(self) -> Floats:
        """The volume of each cell's sphere in µm³, shape (n_cells,)."""
        return 4 / 3 * np.pi * self.radius**3


def make_agents(cells: Cells, volume_mode: VolumeMode) -> Agents:
    """Centre a tissue on the origin and separate its coincident cells.

    Parameters
    ----------
    cells : Cells
        A tissue with radii.
    volume_mode : VolumeMode
        With "no_overlap", overlapping cells are shrunk until they only touch.

    Returns
    -------
    Agents
    """
    assert cells.radius is not None
    source_xyz = stack_positions(cells)
    offset = np.round((source_xyz.min(axis=0) + source_xyz.max(axis=0)) / 2, _COORDINATE_DECIMALS)
    centred_xyz = _round_coordinates(source_xyz - offset)
    xyz = _jitter_duplicates(centred_xyz)
    radius = _shrink_overlapping_cells(xyz, cells.radius) if volume_mode == "no_overlap" else cells.radius
    return Agents(xyz, radius, offset, jittered_count=int((xyz != centred_xyz).any(axis=1).sum()))


def encode_cell_table(
    agents: Agents,
    types: Ints,
    definition_names: Sequence[str],
    custom_columns: Sequence[pl.Series],
    *,
    with_volumes: bool,
) -> bytes:
    """Encode a tissue as PhysiCell's CSV file of initial positions.

    PhysiCell only splits lines at commas. A BOM, carriage return, quote or blank line makes it lose cells
    or hang, so the file has none.

    Parameters
    ----------
    agents : Agents
        The positions and volumes.
    types : ndarray, shape (n_cells,)
        Each cell's index into `definition_names`.
    definition_names : sequence of str
        Names of cell definitions, none of which needs quoting.
    custom_columns : sequence of polars.Series
        Values of custom variables. For a null, PhysiCell keeps the definition's default.
    with_volumes : bool
        Whether to write the volume column. Without it, each cell has the volume of its definition.

    Returns
    -------
    bytes
        The file's content in UTF-8.
    """
    x, y, z = agents.xyz.T
    columns = {"x": x, "y": y, "z": z, "type": pl.Series(definition_names).gather(types)}
    if with_volumes:
        columns["volume"] = agents.volume.astype(np.float32)
    columns |= {f"custom:{column.name}": column for column in custom_columns}
    text = pl.DataFrame(columns).write_csv(line_terminator="\n", quote_style="never", null_value="skip")
    return text.encode()


def _round_coordinates(coordinates: Floats) -> Floats:
    return np.round(coordinates, _COORDINATE_DECIMALS) + 0.0  # adding zero converts -0.0 to 0.0


def _jitter_duplicates(xyz: Floats) -> Floats:
    """Return distinct positions. Repulsion between coincident cells has no direction, so never parts them."""
    xyz, rng = xyz.copy(), np.random.default_rng(0)
    amplitude = JITTER_UM
    while len(indices := _find_duplicates(xyz)):
        displacements = rng.uniform(-amplitude, amplitude, (len(indices), 2))
        xyz[indices, :2] = _round_coordinates(xyz[indices, :2] + displacements)
        amplitude *= _JITTER_GROWTH_FACTOR
    return xyz


def _find_duplicates(xyz: Floats) -> Ints:
    """Return the indices of the rows that equal an earlier row."""
    is_first = pl.from_numpy(xyz, orient="row").to_struct().is_first_distinct()
    return np.flatnonzero(~is_first.to_numpy())


def _shrink_overlapping_cells(xyz: Floats, radius: Floats) -> Floats:
    """Return each radius scaled by the minimum of d / (r_i + r_j) over the cells that it overlaps."""
    first, second = _find_overlap_candidates(xyz, radius)
    distance = np.linalg.norm(xyz[first] - xyz[second], axis=1)
    pair_scale = _CLEARANCE_FACTOR * distance / (radius[first] + radius[second])
    cell_scale = np.ones(len(radius))
    np.minimum.at(cell_scale, first, pair_scale)
    np.minimum.at(cell_scale, second, pair_scale)
    return radius * cell_scale


def _find_overlap_candidates(xyz: Floats, radius: Floats) -> tuple[Ints, Ints]:
    """Return index pairs that include every overlap. Overlapping cells lie within twice the larger radius."""
    tree = KDTree(xyz, balanced_tree=False)
    radius_cutoff = np.quantile(radius, _LARGE_RADIUS_QUANTILE)
    first, second = find_contact_pairs(xyz, 2 * float(radius_cutoff))
    large_cells = np.flatnonzero(radius > radius_cutoff)
    neighbour_lists = tree.query_ball_point(xyz[large_cells], 2 * radius[large_cells])
    first = np.concatenate([first, np.repeat(large_cells, [len(indices) for indices in neighbour_lists])])
    second = np.concatenate([second, *neighbour_lists])
    is_distinct = first != second
    return first[is_distinct], second[is_distinct]
