"""The plot of a fitted model: the cells in their window, the compartments, and their compositions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from PIL import Image
from PIL.ImageColor import getrgb

from tissue_core.cells import Cells
from tissue_core.model import Model
from tissue_core.scaffold.compartments import Compartment, Compartments

from .colours import BACKGROUND_COLOUR, MUTED_COLOUR, Colour, assign_type_colours, interpolate_colour
from .cutaway import fit_cutaway_scale, render_cutaway
from .layout import PAGE_MARGIN, Box
from .legend import Legend
from .maps import (
    SCALE_BAR_HEIGHT,
    Viewport,
    compute_map_bounds,
    compute_map_height,
    draw_map,
    get_display_radii,
    render_cells,
)
from .png import IMAGE_WIDTH
from .raster_canvas import RasterCanvas
from .volumes import (
    XY_PLANE,
    PlaneAxes,
    choose_sectioning,
    draw_sections,
    fit_sections_scale,
    measure_sections_height,
    render_section,
)

# Greys, so that neither is mistaken for the colour of a cell type.
MIN_DENSITY_COLOUR, MAX_DENSITY_COLOUR = getrgb("#e2e2e2"), getrgb("#505050")
_MAP_WIDTH, _MAX_MAP_HEIGHT = 560, 720  # pixels
_VOLUME_MAP_WIDTH, _MIN_CUTAWAY_HEIGHT = 366, 300  # pixels; a volume has three maps
_ENTRY_HEIGHT, _BAR_HEIGHT = 64, 18  # pixels, for each compartment's composition
_MAX_FULL_HEIGHT_ENTRIES = 10  # more compartments are spaced more closely


def plot_fit(model: Model, compartments: Compartments) -> bytes:
    """Plot the source's cells and window beside the fitted compartments.

    Parameters
    ----------
    model : Model
    compartments : Compartments
        Those of `model`.

    Returns
    -------
    bytes
        A PNG image.
    """
    cells, colours, summaries = model.cells, assign_type_colours(model.cells), compartments.summarise()
    density_ranks = np.argsort([summary.density for summary in summaries]).argsort()
    max_rank = max(len(summaries) - 1, 1)
    greys = [
        interpolate_colour(MIN_DENSITY_COLOUR, MAX_DENSITY_COLOUR, rank / max_rank) for rank in density_ranks
    ]

    if cells.is_volume:
        scale = fit_sections_scale(model.window.corners, _VOLUME_MAP_WIDTH, _MAX_MAP_HEIGHT)
        map_height = max(measure_sections_height(model.window.corners, scale), _MIN_CUTAWAY_HEIGHT)
    else:
        map_height = compute_map_height(_MAP_WIDTH, compute_map_bounds(cells, model.window), _MAX_MAP_HEIGHT)
    maps_box = Box(PAGE_MARGIN, 40, 2 * _MAP_WIDTH + PAGE_MARGIN, map_height)
    compositions_box = Box(
        left=maps_box.right + PAGE_MARGIN,
        top=maps_box.top,
        width=IMAGE_WIDTH - maps_box.right - 2 * PAGE_MARGIN,
        height=max(
            map_height + SCALE_BAR_HEIGHT, min(len(summaries), _MAX_FULL_HEIGHT_ENTRIES) * _ENTRY_HEIGHT
        ),
    )
    legend = Legend([cells], colours, IMAGE_WIDTH - 2 * PAGE_MARGIN)
    canvas = RasterCanvas(IMAGE_WIDTH, compositions_box.bottom + legend.height + PAGE_MARGIN)

    draw_maps = _draw_volume_maps if cells.is_volume else _draw_flat_maps
    draw_maps(canvas, maps_box, model, compartments, greys, colours)
    canvas.draw_heading(compositions_box, "Their composition")
    _draw_compositions(canvas, compositions_box, cells, summaries, greys, colours)
    legend.draw(canvas, PAGE_MARGIN, compositions_box.bottom)
    return canvas.to_png()


def _draw_flat_maps(
    canvas: RasterCanvas,
    box: Box,
    model: Model,
    compartments: Compartments,
    greys: list[Colour],
    colours: Mapping[str, Colour],
) -> None:
    """Draw the cells beside the compartments."""
    cells, (cells_box, compartments_box) = model.cells, box.split_columns(2)
    bounds, area_mm2 = compute_map_bounds(cells, model.window), model.window.area / 1e6
    canvas.draw_heading(cells_box, "Cells and window", f"{len(cells):,} cells in {area_mm2:.3g} mm²")
    viewport = Viewport.from_bounds(cells_box, bounds)
    draw_map(canvas, viewport, render_cells(viewport, cells, get_display_radii(cells), colours), model.window)

    canvas.draw_heading(compartments_box, "Compartments", "darker is denser")
    viewport = Viewport.from_bounds(compartments_box, bounds)
    draw_map(canvas, viewport, _render_compartments(compartments, greys, viewport, XY_PLANE), model.window)


def _draw_volume_maps(
    canvas: RasterCanvas,
    box: Box,
    model: Model,
    compartments: Compartments,
    greys: list[Colour],
    colours: Mapping[str, Colour],
) -> None:
    """Draw a cut-away view, the central sections of the cells, and those of the compartments."""
    cutaway_box, cells_box, compartments_box = box.split_columns(3)
    cells, window = replace(model.cells, radius=get_display_radii(model.cells)), model.window
    canvas.draw_heading(cutaway_box, "Volume", f"{len(cells):,} cells in {window.measure / 1e9:.3g} mm³")
    size = cutaway_box.width, cutaway_box.height
    image = render_cutaway(cells, window.corners, colours, size, fit_cutaway_scale(window.corners, *size))
    canvas.image.paste(image, (cutaway_box.left, cutaway_box.top))

    scale = fit_sections_scale(window.corners, _VOLUME_MAP_WIDTH, _MAX_MAP_HEIGHT)
    canvas.draw_heading(cells_box, "Central sections")
    render_cell_section = partial(render_section, cells, window, choose_sectioning(cells), colours)
    draw_sections(canvas, cells_box, window.corners, scale, render_cell_section)
    canvas.draw_heading(compartments_box, "Compartments", "darker is denser")
    draw_sections(
        canvas, compartments_box, window.corners, scale, partial(_render_compartments, compartments, greys)
    )


def _render_compartments(
    compartments: Compartments, greys: list[Colour], viewport: Viewport, axes: PlaneAxes
) -> Image.Image:
    """Resample the compartment labels to the viewport, by nearest neighbour. Label -1 is the background.

    Of a volume, the central plane with these `axes` is shown.
    """
    labels = compartments.labels
    if labels.ndim == 3:
        planes = labels.T.transpose(3 - sum(axes), *axes[::-1])  # (planes, rows, columns)
        labels = planes[len(planes) // 2]
    row_count, column_count = labels.shape
    (x0, y0), (x1, y1) = compartments.source.grid.window.corners[:, axes]
    (left, bottom), (right, top) = viewport.corners
    x, y = np.linspace(left, right, viewport.box.width), np.linspace(top, bottom, viewport.box.height)
    rows = np.floor((y - y0) / (y1 - y0) * row_count).astype(int)
    columns = np.floor((x - x0) / (x1 - x0) * column_count).astype(int)
    pixel_labels = labels.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    pixel_labels[(rows < 0) | (rows >= row_count)] = -1
    pixel_labels[:, (columns < 0) | (columns >= column_count)] = -1
    return Image.fromarray(np.array([*greys, BACKGROUND_COLOUR], np.uint8).take(pixel_labels, axis=0))


def _draw_compositions(
    canvas: RasterCanvas,
    box: Box,
    cells: Cells,
    summaries: list[Compartment],
    greys: list[Colour],
    colours: Mapping[str, Colour],
) -> None:
    """Draw each compartment's swatch, area, density and a stacked bar of its types; the densest first."""
    entry_height = min(_ENTRY_HEIGHT, box.height // len(summaries))
    measure_name, unit = ("volume", "mm³") if cells.is_volume else ("area", "mm²")
    darkest_first = sorted(zip(summaries, greys, strict=True), key=lambda entry: entry[1])
    for index, (summary, grey) in enumerate(darkest_first):
        y = box.top + 4 + index * entry_height
        label = f"{summary.area_fraction:.0%} of {measure_name}, {summary.density:,.0f} cells/{unit}"
        canvas.fill_rectangle(box.left, y, _BAR_HEIGHT, _BAR_HEIGHT, grey)
        canvas.draw_text(box.left + _BAR_HEIGHT + 8, y + 14, label, MUTED_COLOUR)
        fractions = dict(zip(cells.names, summary.composition, strict=True))
        edges = box.left + box.width * np.cumsum([0, *(fractions[name] for name in colours)])
        for (start, end), colour in zip(pairwise(edges), colours.values(), strict=True):
            canvas.fill_rectangle(start, y + _BAR_HEIGHT + 4, end - start, _BAR_HEIGHT, colour)
