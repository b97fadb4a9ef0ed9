"""Plots of volumes: three orthogonal sections through the centre, and a cut-away view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning
from tissue_core.geometry.spacing import estimate_spacing
from tissue_core.window import Window

from .colours import BACKGROUND_COLOUR, MUTED_COLOUR, Colour, assign_type_colours
from .cutaway import fit_cutaway_scale, measure_cutaway_size, render_cutaway
from .layout import PAGE_MARGIN, Box
from .legend import Legend
from .maps import SCALE_BAR_HEIGHT, Viewport, draw_map, draw_scale_bar, render_cells, unify_scales
from .png import IMAGE_WIDTH
from .raster_canvas import RasterCanvas
from .text import TEXT_SIZE
from .text_raster import measure_text_width

type PlaneAxes = tuple[int, int]  # the indices of the tissue's axes that point right and up in a section

XY_PLANE, XZ_PLANE, ZY_PLANE = (0, 1), (0, 2), (2, 1)
_SECTION_GAP = 8  # pixels between the sections of a volume
_MAX_SECTIONS_HEIGHT, _MAX_CUTAWAY_HEIGHT = 560, 480  # pixels; with a legend, they fit the hosts' limit
_MIN_COLUMN_COUNT = 2  # a single volume at the full width would be too tall


def plot_volumes(
    tissues: Sequence[Cells],
    windows: Sequence[Window],
    titles: Sequence[str],
    sectioning: Sectioning | None = None,
    subtitles: Sequence[str] | None = None,
) -> bytes:
    """Plot tissues side by side, each as three orthogonal sections above a cut-away view.

    Parameters
    ----------
    tissues : sequence of Cells
        Up to about four, with radii. A flat one is drawn as one section. The first determines the colours.
    windows : sequence of Window
        One for each tissue.
    titles : sequence of str
        One for each tissue.
    sectioning : Sectioning, optional
        How volumes are cut. By default, as `choose_sectioning` does for the first tissue.
    subtitles : sequence of str, optional
        By default, the numbers of cells.

    Returns
    -------
    bytes
        A PNG image.
    """
    sectioning = sectioning or choose_sectioning(tissues[0])
    colours = assign_type_colours(*tissues)
    row = Box(PAGE_MARGIN, 40, IMAGE_WIDTH - 2 * PAGE_MARGIN, 0)
    columns = row.split_columns(max(len(tissues), _MIN_COLUMN_COUNT), gap=2 * PAGE_MARGIN)[: len(tissues)]
    width = columns[0].width

    # A flat tissue is shown in the box of the deepest volume, at the same scale.
    max_depth = max(np.ptp(window.z_bounds or 0) for window in windows)
    all_corners = [
        window.corners if window.z_bounds else np.column_stack([window.corners, (0, max_depth)])
        for window in windows
    ]
    section_scales = unify_scales(
        [fit_sections_scale(corners, width, _MAX_SECTIONS_HEIGHT) for corners in all_corners]
    )
    cutaway_scales = unify_scales(
        [fit_cutaway_scale(corners, width, _MAX_CUTAWAY_HEIGHT) for corners in all_corners]
    )
    sections_height = max(map(measure_sections_height, all_corners, section_scales, strict=True))
    cutaway_top = row.top + sections_height + SCALE_BAR_HEIGHT
    cutaway_height = PAGE_MARGIN + max(
        round(scale * measure_cutaway_size(corners)[1])
        for corners, scale in zip(all_corners, cutaway_scales, strict=True)
    )

    legend = Legend(tissues, colours, columns[-1].right - row.left)
    legend_top = cutaway_top + cutaway_height + PAGE_MARGIN // 2
    canvas = RasterCanvas(columns[-1].right + PAGE_MARGIN, legend_top + legend.height + PAGE_MARGIN)
    for index, (cells, window, box) in enumerate(zip(tissues, windows, columns, strict=True)):
        canvas.draw_heading(box, titles[index], subtitles[index] if subtitles else f"{len(cells):,} cells")
        if cells.is_volume:
            render = partial(render_section, cells, window, sectioning, colours)
            draw_sections(canvas, box, window.corners, section_scales[index], render)
        else:
            assert cells.radius is not None
            viewport = _layout_sections(box, all_corners[index], section_scales[index])[XY_PLANE]
            padded_box = viewport.box._replace(width=viewport.box.width + 2, height=viewport.box.height + 2)
            viewport = replace(viewport, box=padded_box)  # so that the outline is not clipped
            draw_map(canvas, viewport, render_cells(viewport, cells, cells.radius, colours), window)
        image = render_cutaway(
            cells, all_corners[index], colours, (width, cutaway_height), cutaway_scales[index]
        )
        canvas.image.paste(image, (box.left, cutaway_top))
    legend.draw(canvas, row.left, legend_top)
    return canvas.to_png()


def choose_sectioning(source: Cells) -> Sectioning:
    """Return how to cut volumes for display: like `source` if it is flat, and otherwise one cell thick."""
    if not source.is_volume:
        return Sectioning.from_cells(source)
    spacing = estimate_spacing(source.positions)
    return Sectioning(thickness=spacing, is_default=True, size_factor=1.0, large_radius=spacing / 2)


def cut_central_section(
    cells: Cells, window: Window, sectioning: Sectioning, axes: PlaneAxes = XY_PLANE
) -> Cells:
    """Cut a volume through the centre of its window.

    Parameters
    ----------
    cells : Cells
        A volume.
    window : Window
    sectioning : Sectioning
    axes : (int, int)
        The axes of the volume that become x and y.

    Returns
    -------
    Cells
        Flat, in the volume's coordinates, and without measurements.
    """
    basis = np.eye(3)[[*axes, 3 - sum(axes)]]
    origin = window.corners.mean(axis=0) * basis[2]
    return sectioning.cut(replace(cells, measurements=None), origin, basis)


def render_section(
    cells: Cells,
    window: Window,
    sectioning: Sectioning,
    colours: Mapping[str, Colour],
    viewport: Viewport,
    axes: PlaneAxes,
) -> Image.Image:
    """Draw the result of `cut_central_section` for `cells`, which must have radii."""
    section = cut_central_section(cells, window, sectioning, axes)
    assert section.radius is not None
    return render_cells(viewport, section, section.radius, colours)


def fit_sections_scale(corners: Floats, width: int, height: int) -> float:
    """Return the pixels per µm at which the sections of the box `corners`, shape (2, 3), fill this size."""
    x, y, z = corners[1] - corners[0]
    return float(min((width - _SECTION_GAP) / (x + z), (height - _SECTION_GAP) / (y + z)))


def measure_sections_height(corners: Floats, pixels_per_um: float) -> int:
    """Return the height in pixels of the sections of the box `corners`, shape (2, 3)."""
    return _layout_sections(Box(0, 0, 0, 0), corners, pixels_per_um)[XZ_PLANE].box.bottom


def draw_sections(
    canvas: RasterCanvas,
    box: Box,
    corners: Floats,
    pixels_per_um: float,
    render: Callable[[Viewport, PlaneAxes], Image.Image],
) -> None:
    """Draw three labelled sections and a scale bar: xy, with zy to its right and xz below it.

    Parameters
    ----------
    canvas : RasterCanvas
    box : Box
        Its top left corner is that of the xy section.
    corners : ndarray, shape (2, 3)
        The volume's bounding box in µm.
    pixels_per_um : float
    render : callable
        Returns the image of one section, of the size of its viewport.
    """
    viewports = _layout_sections(box, corners, pixels_per_um)
    for axes, viewport in viewports.items():
        image, (left, top, width, height) = render(viewport, axes), viewport.box
        ImageDraw.Draw(image).rectangle((0, 0, width - 1, height - 1), outline=MUTED_COLOUR)
        canvas.image.paste(image, (left, top))
        label = "".join("xyz"[axis] for axis in axes)
        canvas.fill_rectangle(
            left + 1, top + 1, measure_text_width(label, TEXT_SIZE) + 7, 17, BACKGROUND_COLOUR
        )
        canvas.draw_text(left + 4, top + 13, label)
    draw_scale_bar(canvas, viewports[XZ_PLANE])


def _layout_sections(box: Box, corners: Floats, pixels_per_um: float) -> dict[PlaneAxes, Viewport]:
    """Return the viewport of each section, starting from the top left corner of `box`."""
    x, y, z = (max(round(length * pixels_per_um), 1) for length in (corners[1] - corners[0]).tolist())
    centre = corners.mean(axis=0).tolist()
    boxes = {
        XY_PLANE: Box(box.left, box.top, x, y),
        ZY_PLANE: Box(box.left + x + _SECTION_GAP, box.top, z, y),
        XZ_PLANE: Box(box.left, box.top + y + _SECTION_GAP, x, z),
    }
    return {
        axes: Viewport(section_box, (centre[axes[0]], centre[axes[1]]), pixels_per_um)
        for axes, section_box in boxes.items()
    }
