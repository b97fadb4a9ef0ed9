"""Construction of a region's window from the shapes of a mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from tissue_core.array_types import Floats
from tissue_core.cells import Bounds, Cells
from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.notes import Note
from tissue_core.outline import outline
from tissue_core.window import Window
from tissue_core.work import Work
from tissue_tools.options.reading import WILDCARD_PATTERN, ReadOptions

_MAX_OUT_OF_BOUNDS_FRACTION = 0.25  # of a window, beyond the cells' bounds; more dilutes densities noticeably
_IMAGE_SIZE_TOLERANCE = 0.02  # the fraction of an image's side by which cells may extend past it
_MAX_MISALIGNED_FRACTION = 0.1  # of cells outside the window and of window area off the tissue, together
_TISSUE_MARGIN_UM = 30.0  # a hand-drawn mask may extend this far beyond the tissue


@dataclass(frozen=True)
class Mask:
    """The shapes of a mask, before they are scaled to µm.

    Attributes
    ----------
    shapes : mapping of str to BaseGeometry
        The polygons of each class.
    unit : str or None
        "µm", "px", or None if the file does not determine it.
    image_size : tuple of int, optional
        The width and height in pixels, if the mask is an image.
    """

    shapes: Mapping[str, BaseGeometry]
    unit: str | None
    image_size: tuple[int, int] | None = None


def build_window(
    mask: Mask, positions: Floats, table_scale: float, options: ReadOptions, notes: list[Note], work: Work
) -> Window:
    """Build the union of `mask_classes` minus that of `mask_exclude`.

    With `mask_exclude` alone, those classes are subtracted from the outline of the tissue.

    Parameters
    ----------
    mask : Mask
        The shapes by class.
    positions : ndarray, shape (n_cells, 2) or (n_cells, 3)
        Of all cells, in µm.
    table_scale : float
        µm per unit of the table's positions, which is the default for a mask without a unit.
    options : ReadOptions
        Supplies the classes and the scale of the mask.
    notes : list of Note
        Receives notes on an assumed scale or a poor alignment.
    work : Work
        Checked for cancellation.

    Returns
    -------
    Window
        In µm. For a volume, the prism over the shapes through the cells' whole z range.
    """
    cells = Cells.from_positions(positions, np.zeros(len(positions), np.int32), ("",))
    scale = _choose_scale(mask, cells.bounds, table_scale, options, notes)

    if options.mask_classes or not options.mask_exclude:
        if len(mask.shapes) > 1 and not options.mask_classes:
            raise TissueError(
                f"The mask has {len(mask.shapes)} classes: {format_names(mask.shapes)}. Choose those to keep "
                f"with mask_classes (['{WILDCARD_PATTERN}'] keeps all), or those to cut out with "
                "mask_exclude."
            )
        shape = _merge_classes(mask, options.mask_classes or [WILDCARD_PATTERN], scale, "mask_classes")
        has_known_scale = mask.unit == "µm" or bool(options.mask_um_per_unit)
        _check_bounds(shape, cells.bounds, scale, has_known_scale, notes)
    else:
        shape = shapely.union_all([outline(cells, work).shape])
    if options.mask_exclude:
        excluded_shape = _merge_classes(mask, options.mask_exclude, scale, "mask_exclude")
        if not excluded_shape.intersects(shape):
            text = "What mask_exclude names lies outside the region, so nothing was cut out."
            notes.append(Note("exclusion_outside_region", text))
        shape = shape.difference(excluded_shape)
    if (shape := make_valid_polygons(shape)).is_empty:
        raise TissueError(
            f"The mask leaves no area with mask_classes={options.mask_classes!r} and "
            f"mask_exclude={options.mask_exclude!r}. Keep more classes, or exclude fewer."
        )

    # A flipped or shifted mask may stay within the cells' bounds, but omits cells and covers background.
    window = Window(shape, cells.z_bounds)
    if (outside_fraction := 1 - window.contains(positions).mean()) > _MAX_MISALIGNED_FRACTION:
        tissue_shape = shapely.buffer(outline(cells, work).shape, _TISSUE_MARGIN_UM)
        background_fraction = shape.difference(tissue_shape).area / shape.area
        if background_fraction > _MAX_MISALIGNED_FRACTION:
            text = (
                f"{background_fraction:.0%} of the mask is off the tissue, while {outside_fraction:.0%} of "
                "the cells lie outside it. Check that it is not flipped, shifted or inverted."
            )
            notes.append(Note("mask_offset", text))
    return window


def make_valid_polygons(shape: BaseGeometry) -> BaseGeometry:
    """Make `shape` valid, and drop the lines and points that overlays and hand-drawn outlines leave."""
    return shapely.make_valid(shape, method="structure", keep_collapsed=False).buffer(0)


def _merge_classes(mask: Mask, classes: Sequence[str], scale: float, option_name: str) -> BaseGeometry:
    """Return the union of `classes`, scaled to µm."""
    if absent := [name for name in classes if name != WILDCARD_PATTERN and name not in mask.shapes]:
        raise TissueError(
            f"{option_name}: the mask has no class {format_names(absent)}. "
            f"Choose from {format_names(mask.shapes)}."
        )
    shapes = [shape for name, shape in mask.shapes.items() if name in classes or WILDCARD_PATTERN in classes]
    return shapely.transform(shapely.union_all(shapes), lambda xy: xy * scale)


def _choose_scale(
    mask: Mask, cell_bounds: Bounds, table_scale: float, options: ReadOptions, notes: list[Note]
) -> float:
    """Return the µm per unit of `mask`."""
    if mask.unit == "µm":
        if options.mask_um_per_unit not in (None, 1):
            raise TissueError(
                f"mask_um_per_unit={options.mask_um_per_unit:g}, but a rectangle is in µm. Leave it out."
            )
        return 1.0
    if options.mask_um_per_unit:
        return options.mask_um_per_unit
    if mask.unit == "px" and options.um_per_unit is None:
        raise TissueError("The mask is in pixels of unknown size. Pass mask_um_per_unit, the µm per pixel.")
    scale = options.um_per_unit or table_scale
    if (
        mask.image_size
        and (np.divide(cell_bounds[2:], mask.image_size) > scale * (1 + _IMAGE_SIZE_TOLERANCE)).any()
    ):
        raise TissueError(
            f"At {scale:g} µm per pixel the cells extend past the mask image, so it may have been "
            "scaled down. Pass mask_um_per_unit, the µm per pixel of that image."
        )
    text = f"The mask was read at {scale:g} µm per unit, like the table. See mask_um_per_unit."
    notes.append(Note("mask_unit", text))
    return scale


def _check_bounds(
    shape: BaseGeometry, cell_bounds: Bounds, scale: float, has_known_scale: bool, notes: list[Note]
) -> None:
    """Report a `shape` that lies largely beyond the cells: by an error, unless its scale is known."""
    if not shape.area:
        raise TissueError(f"The mask has no area at {scale:g} µm per unit. Check mask_um_per_unit.")
    outside_fraction = 1 - shape.intersection(shapely.box(*cell_bounds)).area / shape.area
    if outside_fraction <= _MAX_OUT_OF_BOUNDS_FRACTION:
        return
    mask_extent, cell_extent = (
        f"x {x0:.0f} to {x1:.0f}, y {y0:.0f} to {y1:.0f}" for x0, y0, x1, y1 in (shape.bounds, cell_bounds)
    )
    finding = (
        f"{outside_fraction:.0%} of the mask lies beyond the cells: it spans {mask_extent} µm, and they span "
        f"{cell_extent} µm."
    )
    if outside_fraction == 1 or not has_known_scale:
        raise TissueError(
            f"{finding} Check that it belongs to this region and, for a file, pass mask_um_per_unit."
        )
    notes.append(Note("mask_beyond_tissue", f"{finding} Replicates fill the whole mask."))
