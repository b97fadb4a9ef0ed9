"""Maps of the source beside its replicates."""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning
from tissue_core.statistics.validation.window_selection import select_window
from tissue_core.window import Window

from .colours import BACKGROUND_COLOUR, GRID_COLOUR, HIGHLIGHT_COLOUR, TEXT_COLOUR, assign_type_colours
from .layout import PAGE_MARGIN, Box
from .legend import Legend
from .maps import (
    SCALE_BAR_HEIGHT,
    Point,
    Viewport,
    compute_map_bounds,
    compute_map_height,
    draw_map,
    get_display_radii,
    render_cells,
    unify_scales,
)
from .png import IMAGE_WIDTH
from .raster_canvas import RasterCanvas
from .volumes import choose_sectioning, cut_central_section, plot_volumes

SHOWN_REPLICATE_COUNT = 2  # three maps fill the width of an image
_MIN_LEGIBLE_RADIUS = 1.6  # pixels; with smaller cells, a row of close-ups is added
_CLOSE_UP_RADIUS = 4.0  # pixels, of a cell of median size
_CLOSE_UP_HEIGHT = 260  # pixels
_MAX_MAP_HEIGHT = 620  # pixels; with close-ups and a legend, the image stays within the hosts' limit
_MARKER_RADIUS_BOUNDS = (1.0, 3.2)  # pixels, of a cell in the map of one type


class TypeMaps(NamedTuple):
    """PNG images of equal size, for showing one cell type at a time.

    Attributes
    ----------
    background : bytes
        All cells in grey.
    layers : dict
        For each type name, a transparent overlay of its cells.
    """

    background: bytes
    layers: dict[str, bytes]


def plot_replicates(
    source: Cells,
    window: Window,
    replicates: Sequence[Cells],
    replicate_window: Window | None = None,
    sectioning: Sectioning | None = None,
) -> bytes:
    """Plot the source beside its replicates, with cells at true size. Volumes are shown by `plot_volumes`.

    Parameters
    ----------
    source : Cells
    window : Window
        The source's window.
    replicates : sequence of Cells
        The first SHOWN_REPLICATE_COUNT are drawn.
    replicate_window : Window, optional
        By default it is selected for each replicate from the positions of its cells.
    sectioning : Sectioning, optional
        How a flat source samples the tissue, so that volumes are cut alike. By default, from its cells.

    Returns
    -------
    bytes
        A PNG image.
    """
    tissues = [source, *replicates[:SHOWN_REPLICATE_COUNT]]
    windows = _select_windows(tissues, window, replicate_window)
    median_radius = float(np.median(get_display_radii(source)))
    subtitles = []
    for index, cells in enumerate(tissues):
        # If either tissue has no sizes, both are drawn at the source's median size, to be comparable.
        has_radii = source.radius is not None and cells.radius is not None
        tissues[index] = cells if has_radii else replace(cells, radius=np.full(len(cells), median_radius))
        subtitles.append(f"{len(cells):,} cells" + ("" if has_radii else ", drawn at one size"))
    if any(cells.is_volume for cells in tissues):
        titles = list(map(_format_title, range(len(tissues))))
        return plot_volumes(tissues, windows, titles, sectioning or choose_sectioning(source), subtitles)

    row, viewports = _build_map_row(tissues, windows)
    colours = assign_type_colours(*tissues)

    min_scale = min(viewport.pixels_per_um for viewport in viewports)
    has_close_ups = median_radius * min_scale < _MIN_LEGIBLE_RADIUS
    close_up_top = row.bottom + SCALE_BAR_HEIGHT
    legend_top = close_up_top + (_CLOSE_UP_HEIGHT + SCALE_BAR_HEIGHT if has_close_ups else 0)
    legend = Legend(tissues, colours, row.width)
    canvas = RasterCanvas(row.right + PAGE_MARGIN, legend_top + legend.height + PAGE_MARGIN)
    for index, (cells, viewport, tissue_window) in enumerate(zip(tissues, viewports, windows, strict=True)):
        radii = get_display_radii(cells)
        canvas.draw_heading(viewport.box, _format_title(index), subtitles[index])
        overview = render_cells(viewport, cells, radii, colours)
        if has_close_ups:
            close_up = Viewport(
                viewport.box._replace(top=close_up_top, height=_CLOSE_UP_HEIGHT),
                _find_nearest_position(cells, viewport.centre),  # the centre itself may lie in a lumen
                _CLOSE_UP_RADIUS / median_radius,
            )
            draw_map(canvas, close_up, render_cells(close_up, cells, radii, colours), tissue_window)
            corners = np.clip(viewport.to_pixels(close_up.corners), 0, overview.size)
            (left, bottom), (right, top) = corners.tolist()
            ImageDraw.Draw(overview).rectangle((left, top, right, bottom), outline=TEXT_COLOUR, width=2)
        draw_map(canvas, viewport, overview, tissue_window)
    legend.draw(canvas, row.left, legend_top)
    return canvas.to_png()


def plot_type_maps(
    source: Cells,
    window: Window,
    replicates: Sequence[Cells],
    replicate_window: Window | None = None,
    sectioning: Sectioning | None = None,
) -> TypeMaps:
    """Plot the tissues of `plot_replicates`, with a separate layer for each cell type.

    A volume is shown by its central section in x and y.

    Parameters
    ----------
    source, window, replicates, replicate_window, sectioning
        As in `plot_replicates`.

    Returns
    -------
    TypeMaps
    """
    tissues = [source, *replicates[:SHOWN_REPLICATE_COUNT]]
    windows = _select_windows(tissues, window, replicate_window)
    type_names = list(assign_type_colours(*tissues))
    subtitles = ["central xy section" if cells.is_volume else "" for cells in tissues]
    for index, cells in enumerate(tissues):
        if cells.is_volume:
            sectioning = sectioning or choose_sectioning(source)
            tissues[index] = cut_central_section(cells, windows[index], sectioning)
            windows[index] = Window(windows[index].shape)
    row, viewports = _build_map_row(tissues, windows)
    width, height = row.right + PAGE_MARGIN, row.bottom + SCALE_BAR_HEIGHT
    pixel_positions = [
        viewport.to_pixels(cells.xy) for viewport, cells in zip(viewports, tissues, strict=True)
    ]

    def render_markers(type_name: str | None) -> Image.Image:
        """Return a palette image that is 1 on the cells of a type, or of all. Rare types are enlarged."""
        cell_count = tissues[0].type_counts.get(type_name or "", len(tissues[0]))
        pixel_spacing = viewports[0].pixels_per_um * np.sqrt(window.area / max(cell_count, 1))
        radius = np.clip(pixel_spacing / 4, *_MARKER_RADIUS_BOUNDS)
        disc_offsets = np.argwhere(np.hypot(*np.indices((9, 9)) - 4) <= radius) - 4
        mask = np.zeros((height, width), bool)
        for viewport, cells, positions in zip(viewports, tissues, pixel_positions, strict=True):
            box = viewport.box
            is_shown = ((positions >= 0) & (positions < (box.width, box.height))).all(axis=1)
            if type_name is not None:
                is_shown &= cells.types == (cells.names.index(type_name) if type_name in cells.names else -1)
            x, y = np.add(positions[is_shown], (box.left, box.top)).astype(int).T
            for dy, dx in disc_offsets:
                mask[y + dy, x + dx] = True
        return Image.frombytes("P", (width, height), mask.tobytes())

    all_cells = render_markers(None)
    all_cells.putpalette(BACKGROUND_COLOUR + GRID_COLOUR)
    canvas = RasterCanvas(width, height)
    for index, viewport in enumerate(viewports):
        box = viewport.box
        canvas.draw_heading(box, _format_title(index), subtitles[index])
        image = all_cells.crop((box.left, box.top, box.right, box.bottom)).convert("RGB")
        draw_map(canvas, viewport, image, windows[index])

    layers = {}
    for name in type_names:
        layer, buffer = render_markers(name), BytesIO()
        layer.putpalette(BACKGROUND_COLOUR + HIGHLIGHT_COLOUR)
        layer.save(buffer, "PNG", transparency=0, compress_level=1)
        layers[name] = buffer.getvalue()
    return TypeMaps(canvas.to_png(), layers)


def _select_windows(
    tissues: Sequence[Cells], window: Window, replicate_window: Window | None
) -> list[Window]:
    """Return the window of each tissue. `tissues[0]` is the source, and has `window`."""
    source, *replicates = tissues
    return [window, *(replicate_window or select_window(cells, source, window) for cells in replicates)]


def _build_map_row(tissues: Sequence[Cells], windows: Sequence[Window]) -> tuple[Box, list[Viewport]]:
    """Return the box of a row of maps, and each tissue's viewport."""
    map_bounds = list(map(compute_map_bounds, tissues, windows, strict=True))

    column_count = max(len(tissues), 2)
    row_width = (IMAGE_WIDTH - PAGE_MARGIN) * column_count // (SHOWN_REPLICATE_COUNT + 1) - PAGE_MARGIN
    row = Box(PAGE_MARGIN, 40, row_width, 0)
    map_width = row.split_columns(column_count)[0].width
    row = row._replace(
        height=max(compute_map_height(map_width, bounds, _MAX_MAP_HEIGHT) for bounds in map_bounds)
    )

    viewports = list(map(Viewport.from_bounds, row.split_columns(column_count), map_bounds, strict=False))
    scales = unify_scales([viewport.pixels_per_um for viewport in viewports])
    return row, [
        replace(viewport, pixels_per_um=scale) for viewport, scale in zip(viewports, scales, strict=True)
    ]


def _format_title(column: int) -> str:
    return f"Replicate {column - 1}" if column else "Source"


def _find_nearest_position(cells: Cells, point: Point) -> Point:
    """Return the position of the cell nearest to `point`, or `point` if there are no cells."""
    if not len(cells):
        return point
    x, y = cells.xy[np.hypot(*(cells.xy - point).T).argmin()].tolist()
    return x, y
