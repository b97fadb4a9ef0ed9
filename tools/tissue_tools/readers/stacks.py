"""The decision whether cells with z are a flat section or a volume, and the reading of serial sections."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.sections import is_stack, measure_z_extent
from tissue_core.geometry.spacing import MAX_SAMPLE_SIZE, estimate_spacing
from tissue_core.model import PARAMETER_RANGES
from tissue_core.notes import Note
from tissue_core.outline import MIN_VOLUME_DEPTH

from .overlap_checks import Projection
from .z_coordinates import ZScale, parse_z_range

_MIN_SECTION_EXTENT_UM = 3.0  # the thinnest sections that are cut for histology
_MAX_SECTION_EXTENT_UM = 32.0  # two large cells; a thicker slab is never projected
_MAX_SECTION_STEP_UM = 25.0  # serial sections that are further apart omit most cells between them
_MAX_GAP_RATIO = 1.25  # of the 3D spacing; a wider gap in z omits at least a layer of cells
_MAX_GAP_FRACTION = 0.25  # of the z range in such gaps; this allows for a few lost sections
_MIN_PLANE_STEP_RATIO = 0.1  # of the spacing; closer planes are only the rounding of z
_MIN_CELLS_PER_PLANE = 5  # on average; with fewer, equal values of z are chance
_MIN_LATTICE_STEP_RATIO = 0.5  # of the spacing in a plane; closer copies of a position are one cell
_SUGGESTED_HALF_WIDTH_UM = 5.0  # of a slice; about the radius of a cell
_SEPARATION_QUANTILE = 0.02  # of the nearest-neighbour distances, which spreading should not undercut
_MAX_RESAMPLING_ROUNDS = 20  # each resolves about half of the pairs that are too close


class Planes(NamedTuple):
    """The few values of z that the cells of serial sections have.

    Attributes
    ----------
    levels : ndarray, shape (n_planes,)
        The distinct values of z in µm, ascending.
    indices : ndarray of int, shape (n_cells,)
        Each cell's index into `levels`.
    step : float
        The median distance between adjacent planes, in µm.
    """

    levels: Floats
    indices: Ints
    step: float


def find_planes(positions: Floats) -> Planes | None:
    """Return the planes of `positions`, shape (n_cells, 3) in µm, or None if z is continuous or constant."""
    levels, indices = np.unique(positions[:, 2], return_inverse=True)
    if not 1 < len(levels) <= len(positions) / _MIN_CELLS_PER_PLANE:
        return None
    step = float(np.median(np.diff(levels)))
    is_coarse = step >= _MIN_PLANE_STEP_RATIO * estimate_spacing(positions)
    return Planes(levels, indices, step) if is_coarse else None


def is_flat(
    cells: Cells, projection: Projection, scale: ZScale, is_simulated: bool, has_z_range: bool
) -> bool:
    """Decide whether cells whose z varies are one section.

    Parameters
    ----------
    cells : Cells
        A volume, in µm.
    projection : Projection
        How they appear from above.
    scale : ZScale
        How z was converted to µm.
    is_simulated : bool
        Whether they may be a replicate. A flat one, whose `thickness` had no limit in format 1, is a single
        layer, and one whose cells overlap from above is a volume however thin.
    has_z_range : bool
        Whether they are a slice that the caller selected.

    Returns
    -------
    bool

    Raises
    ------
    TissueError
        If the selected slice is too thick to be projected.
    """
    assert cells.z is not None
    if is_simulated and projection.is_single_layer:
        return True
    z_extent = measure_z_extent(cells.xy, cells.z)
    if not has_z_range:
        if z_extent >= _MAX_SECTION_EXTENT_UM or is_stack(cells):
            return False
        # Cells overlap in a thick section too, but a z in the wrong unit would hide a stack in this way.
        has_measured_depth = z_extent >= _MIN_SECTION_EXTENT_UM and not (
            is_simulated or scale.is_assumed or scale.may_count_planes or find_planes(cells.positions)
        )
        return not projection.has_overlaps or (has_measured_depth and not projection.is_mostly_coincident)
    if z_extent >= _MAX_SECTION_EXTENT_UM:
        raise TissueError(
            f"The cells in z_range span {z_extent:.3g} µm, and a slice must span less than "
            f"{_MAX_SECTION_EXTENT_UM:g}. Narrow it, as in '{_suggest_z_range(cells.z)}', or leave it out to "
            "read a volume."
        )
    return True


def resolve_volume_z(positions: Floats, projection: Projection, scale: ZScale, notes: list[Note]) -> Floats:
    """Check that a stack samples a volume without gaps, and return its z.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, 3)
        In µm.
    projection : Projection
        How the cells appear from above.
    scale : ZScale
        How z was converted to µm.
    notes : list of Note
        Receives notes on an assumed unit, and on serial sections.

    Returns
    -------
    ndarray, shape (n_cells,)
        In µm. The cells of serial sections are spread over their sections, since replicates would imitate
        exact planes.

    Raises
    ------
    TissueError
        If the unit of z is unknown, the sections are far apart, or the stack is less than one cell deep.
    """
    z, spacing, planes = positions[:, 2], estimate_spacing(positions), find_planes(positions)
    finding = f"'{scale.column_name}' runs from {z.min():g} to {z.max():g} µm"
    remedy = f"z_range for a slice, such as '{_suggest_z_range(z)}'."
    if scale.may_count_planes:
        raise TissueError(
            "The cells are a stack whose z may count planes or voxels. For a volume, pass z_um_per_unit, "
            f"the µm per unit of z. At the scale of x, {finding}. Pass {remedy}"
        )
    if gap := _measure_gap(z, spacing, planes):
        raise TissueError(
            f"The cells are sections {gap:.3g} µm apart, too far to form a volume: {finding}. Pass {remedy}"
        )
    is_lattice = planes is not None and projection.is_mostly_coincident
    repeats_cells = (
        planes is not None
        and is_lattice
        and planes.step < _MIN_LATTICE_STEP_RATIO * estimate_spacing(np.unique(positions[:, :2], axis=0))
    )
    if repeats_cells or np.ptp(z) < MIN_VOLUME_DEPTH * spacing:
        raise TissueError(
            f"The cells overlap as seen from above, but are too close in z for a volume: {finding}. Check "
            f"z_um_per_unit, or pass {remedy}"
        )
    if scale.is_assumed:
        text = f"z was read at {scale.um_per_unit:g} µm per unit, like x. If it differs, pass z_um_per_unit."
        notes.append(Note("z_unit", text))
    if planes is None or is_lattice:
        return z
    text = (
        f"The cells lie on {len(planes.levels)} planes {planes.step:.3g} µm apart, which were read as "
        "aligned serial sections. Each cell was given a z within its section."
    )
    notes.append(Note("serial_sections", text))
    return _spread_over_sections(positions, planes)


def measure_slice_thickness(positions: Floats, z_range: str, scale: ZScale) -> float | None:
    """Return the depth in µm of tissue that `z_range` selects from `positions`, or None if it is unknown.

    Sections that are far apart, or only numbered, do not show how thick each is.
    """
    (lower, upper), z, planes = parse_z_range(z_range), positions[:, 2], find_planes(positions)
    if scale.may_count_planes or _measure_gap(z, estimate_spacing(positions), planes):
        return None
    if planes:
        thickness = planes.step * int(((lower <= planes.levels) & (planes.levels <= upper)).sum())
    else:
        thickness = min(upper, float(z.max())) - max(lower, float(z.min()))
    min_thickness, max_thickness = PARAMETER_RANGES["section_thickness"]
    return round(thickness, 3) if min_thickness <= thickness <= max_thickness else None


def _measure_gap(z: Floats, spacing: float, planes: Planes | None) -> float:
    """Return the median width in µm of the wide gaps in `z`, or 0 if they are a small part of its range."""
    max_gap = min(_MAX_GAP_RATIO * spacing, _MAX_SECTION_STEP_UM if planes else np.inf)
    gaps = np.diff(np.unique(np.clip(z, *np.quantile(z, [0.01, 0.99], method="nearest"))))
    wide_gaps = gaps[gaps > max_gap]
    return float(np.median(wide_gaps)) if wide_gaps.sum() > _MAX_GAP_FRACTION * gaps.sum() else 0.0


def _suggest_z_range(z: Floats) -> str:
    """Return a `z_range` around the median of `z`, in µm. Of serial sections, it contains only one."""
    levels, median = np.unique(z), float(np.quantile(z, 0.5, method="lower"))
    half_width = _SUGGESTED_HALF_WIDTH_UM
    if len(levels) <= np.sqrt(len(z)) / 2:
        half_width = min(half_width, float(np.diff(levels).min()) / 2)
    return f"{median - half_width:g},{median + half_width:g}"


def _spread_over_sections(positions: Floats, planes: Planes) -> Floats:
    """Draw each z uniformly within its section, and redraw those that bring two cells too close together.

    A section extends halfway to its neighbours. The result does not depend on the order of the rows.
    """
    order = np.lexsort(positions.T)
    points, indices, levels = positions[order], planes.indices[order], planes.levels
    edges = np.concatenate(
        [levels[:1] - planes.step / 2, (levels[:-1] + levels[1:]) / 2, levels[-1:] + planes.step / 2]
    )
    sample = points[:: 1 + len(points) // MAX_SAMPLE_SIZE]
    nearest_distances = cKDTree(points, balanced_tree=False).query(sample, [2])[0]
    min_distance = float(np.quantile(nearest_distances, _SEPARATION_QUANTILE))
    # In the maximum norm of these coordinates, only cells of the same or adjacent sections are neighbours.
    search_points = np.column_stack([points[:, :2], 0.9 * min_distance * indices])
    first, second = (
        cKDTree(search_points, balanced_tree=False).query_pairs(min_distance, np.inf, output_type="ndarray").T
    )

    rng, pending = np.random.default_rng(0), np.arange(len(points))
    for _ in range(_MAX_RESAMPLING_ROUNDS):
        points[pending, 2] = rng.uniform(edges[indices[pending]], edges[indices[pending] + 1])
        is_too_close = np.linalg.norm(points[first] - points[second], axis=1) < min_distance
        pending = np.union1d(first[is_too_close], second[is_too_close])
    return np.asarray(np.round(points[np.argsort(order), 2], 3))
