"""Maps of a tissue: cells at true size, the window's outline and a scale bar. The y axis points up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Bounds, Cells
from tissue_core.compilation import compile_kernel
from tissue_core.outline import estimate_valid_spacing
from tissue_core.window import Window

from .colours import MUTED_COLOUR, TEXT_COLOUR, Colour
from .layout import Box
from .raster_canvas import RasterCanvas

type Point = tuple[float, float]

SCALE_BAR_HEIGHT = 30  # pixels below a map
_DEFAULT_RELATIVE_RADIUS = 0.4  # of the spacing, for cells without sizes; covers half the area, as is typical
_MIN_ANTIALIASED_RADIUS = 1.2  # pixels; antialiasing smaller cells would blend the colours of their types
_MIN_DRAWN_RADIUS = 0.85  # pixels; with less, gaps between cells hide the pattern of a large tissue
_MAX_OUTLIER_MARGIN = 0.1  # of the window's size: how far a map extends to show cells outside the window
_MAX_SHARED_SCALE_RATIO = 4  # windows that differ more than this in size are drawn at separate scales
_VIEW_PADDING = 8  # pixels, on both sides together, so that the outline is not clipped
_OUTLINE_TOLERANCE = 0.3  # pixels; a smaller simplification error is invisible


@dataclass(frozen=True)
class Viewport:
    """The mapping from tissue coordinates to a box of the canvas.

    Attributes
    ----------
    box : Box
    centre : (float, float)
        The tissue position at the centre of `box`, in µm.
    pixels_per_um : float
    """

    box: Box
    centre: Point
    pixels_per_um: float

    @classmethod
    def from_bounds(cls, box: Box, bounds: Bounds) -> Self:
        """Fit `bounds`, (x0, y0, x1, y1) in µm, into `box` at the largest scale."""
        x0, y0, x1, y1 = bounds
        scale = min((box.width - _VIEW_PADDING) / (x1 - x0), (box.height - _VIEW_PADDING) / (y1 - y0))
        return cls(box, ((x0 + x1) / 2, (y0 + y1) / 2), scale)

    def to_pixels(self, xy: Floats) -> Floats:
        """Convert positions in µm, shape (n, 2), to pixels from the top left corner of `box`."""
        scale = self.pixels_per_um, -self.pixels_per_um
        return (xy - self.centre) * scale + (self.box.width / 2, self.box.height / 2)

    @property
    def corners(self) -> Floats:
        """The visible extent in µm, as [[x0, y0], [x1, y1]]."""
        half_size = np.array([self.box.width, self.box.height]) / 2 / self.pixels_per_um
        return np.array([self.centre - half_size, self.centre + half_size])


def compute_map_bounds(cells: Cells, window: Window) -> Bounds:
    """Return the bounds of `window` in µm, extended by a limited margin to include `cells` outside it."""
    low, high = np.reshape(window.bounds, (2, 2))
    if len(cells):
        margin = _MAX_OUTLIER_MARGIN * (high - low)
        cells_low, cells_high = np.clip(np.reshape(cells.bounds, (2, 2)), low - margin, high + margin)
        low, high = np.minimum(low, cells_low), np.maximum(high, cells_high)
    x0, y0, x1, y1 = np.append(low, high).tolist()
    return x0, y0, x1, y1


def compute_map_height(width: int, bounds: Bounds, max_height: int) -> int:
    """Return the height that has the aspect ratio of `bounds`, from `width` / 4 to `max_height` pixels."""
    x0, y0, x1, y1 = bounds
    return int(np.clip(width * (y1 - y0) / (x1 - x0), width / 4, max_height))


def unify_scales(scales: Sequence[float]) -> list[float]:
    """Replace each of `scales`, in pixels per µm, by the smallest, unless it is several times larger."""
    return [min(scales) if scale < _MAX_SHARED_SCALE_RATIO * min(scales) else scale for scale in scales]


def get_display_radii(cells: Cells) -> Floats:
    """Return the cells' radii in µm, shape (n_cells,), or a default from their spacing if they have none."""
    if cells.radius is None:
        return np.full(len(cells), _DEFAULT_RELATIVE_RADIUS * estimate_valid_spacing(cells))
    return cells.radius


def render_cells(
    viewport: Viewport, cells: Cells, radii: Floats, colours: Mapping[str, Colour]
) -> Image.Image:
    """Draw cells as discs on a white background.

    Parameters
    ----------
    viewport : Viewport
    cells : Cells
    radii : ndarray, shape (n_cells,)
        In µm.
    colours : mapping of type name to Colour

    Returns
    -------
    PIL.Image.Image
        Of the size of `viewport.box`.
    """
    width, height = viewport.box.width, viewport.box.height
    pixels = np.full((height, width, 3), 255, np.uint8)
    type_colours = np.array([colours[name] for name in cells.names], float)
    centres = viewport.to_pixels(cells.xy)
    pixel_radii = np.maximum(radii * viewport.pixels_per_um, _MIN_DRAWN_RADIUS)
    visible_indices = np.flatnonzero(np.abs(centres[:, 0] - width / 2) < width / 2 + pixel_radii)
    # In a file sorted by type, the last type would otherwise cover the others.
    drawing_order = np.random.default_rng(0).permutation(visible_indices)
    _draw_discs(pixels, centres, pixel_radii, cells.types, type_colours, drawing_order)
    return Image.fromarray(pixels)


def draw_map(canvas: RasterCanvas, viewport: Viewport, image: Image.Image, window: Window) -> None:
    """Paste a map on the canvas, with the window's outline and a scale bar.

    Parameters
    ----------
    canvas : RasterCanvas
    viewport : Viewport
    image : PIL.Image.Image
        Of the size of `viewport.box`. The outline is drawn on it in place.
    window : Window
    """
    polygons = shapely.get_parts(shapely.simplify(window.shape, _OUTLINE_TOLERANCE / viewport.pixels_per_um))
    drawing = ImageDraw.Draw(image)
    for ring in shapely.get_rings(polygons):
        # Pillow visits every pixel of a line, even far outside the image.
        clipped_ring = shapely.clip_by_rect(ring, *viewport.corners.ravel().tolist())
        for line in shapely.get_parts(clipped_ring):
            drawing.line(viewport.to_pixels(shapely.get_coordinates(line)).ravel().tolist(), MUTED_COLOUR)
    canvas.image.paste(image, (viewport.box.left, viewport.box.top))
    draw_scale_bar(canvas, viewport)


def draw_scale_bar(canvas: RasterCanvas, viewport: Viewport) -> None:
    """Draw the shortest bar of 1, 2 or 5 times a power of ten µm that spans an eighth of the map."""
    min_length = viewport.box.width / 8 / viewport.pixels_per_um
    candidates = 10 ** np.floor(np.log10(min_length)) * np.array([1, 2, 5, 10])
    length = candidates[candidates >= min_length].min()
    x, y, bar_width = viewport.box.left + 4, viewport.box.bottom + 10, length * viewport.pixels_per_um
    canvas.fill_rectangle(x, y, bar_width, 3, TEXT_COLOUR)
    canvas.draw_text(
        x + bar_width + 8, y + 6, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    )


@compile_kernel
def _draw_discs(
    pixels: NDArray[np.uint8], centres: Floats, radii: Floats, types: Ints, colours: Floats, order: Ints
) -> None:
    """Draw antialiased discs on `pixels` (height, width, 3). `centres` and `radii` are in pixels.

    Large discs get a darker rim, which separates touching cells of one type.
    """
    height, width, _ = pixels.shape
    for cell in order:
        x, y, radius = centres[cell, 0], centres[cell, 1], radii[cell]
        rim_darkness = min(max(0.12 * (radius - 1.5), 0.0), 0.3)
        for row in range(int(max(y - radius, 0)), int(min(y + radius + 1, height))):
            for column in range(int(max(x - radius, 0)), int(min(x + radius + 1, width))):
                edge_distance = radius - np.sqrt((column + 0.5 - x) ** 2 + (row + 0.5 - y) ** 2)
                if radius > _MIN_ANTIALIASED_RADIUS:
                    opacity = min(max(edge_distance + 0.5, 0.0), 1.0)
                else:
                    opacity = 1.0 * (edge_distance > 0)
                brightness = 1 - rim_darkness * min(max(1.5 - edge_distance, 0.0), 1.0)
                for channel in range(3):
                    background = pixels[row, column, channel]
                    foreground = brightness * colours[types[cell], channel]
                    pixels[row, column, channel] = background + opacity * (foreground - background)
