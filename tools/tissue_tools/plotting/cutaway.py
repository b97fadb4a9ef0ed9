"""The cut-away view of a volume: shaded spheres in a parallel projection, with the nearest corner removed."""

from collections.abc import Mapping, Sequence
from itertools import combinations, permutations, product

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.compilation import compile_kernel

from .colours import BACKGROUND_COLOUR, MUTED_COLOUR, Colour

_AZIMUTH, _ELEVATION = np.radians(36), np.radians(29)  # no face is seen edge-on, and no two look alike
_TO_CAMERA = np.array(
    [np.sin(_AZIMUTH) * np.cos(_ELEVATION), -np.cos(_AZIMUTH) * np.cos(_ELEVATION), np.sin(_ELEVATION)]
)
_TO_RIGHT = np.array([np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0])
# Rows: the directions in the tissue of the image's x (right), its y (down), and its depth (to the camera).
_VIEW_AXES = np.array([_TO_RIGHT, np.cross(_TO_RIGHT, _TO_CAMERA), _TO_CAMERA])
_TO_LIGHT = (-0.35, -0.6, 0.72)  # a unit vector in the image's axes: above and to the left of the camera

# Edges as pairs of points in a cube from -1 to 1, whose corner (1, 1, 1) is nearest to the camera.
_REAR_EDGES = [
    edge
    for edge in combinations(product((-1, 1), repeat=3), 2)
    if np.not_equal(*edge).sum() == 1 and (1, 1, 1) not in edge
]
_CUT_EDGES = [
    np.array(edge)[:, axes]
    for edge in (((0, 0, 0), (1, 0, 0)), ((1, 0, 0), (1, 1, 0)), ((1, 1, 0), (1, 1, -1)))
    for axes in permutations(range(3))
]

_SUPERSAMPLING = 2  # samples along each side of a pixel
_PADDING = 10  # pixels, on both sides together
_MIN_SPHERE_RADIUS = 1.2  # samples; with less, a large volume would look transparent
_AMBIENT_LIGHT = 0.68  # of a sphere's brightness; more shading would hide the colours of the types
_DIRECT_LIGHT = 0.45  # added where a sphere faces the light
_MIN_FACE_BRIGHTNESS = 0.78  # of a face of the volume that is turned away from the light
_MIN_CAVITY_BRIGHTNESS = 0.52  # of a cell that is seen through a deep gap
_CAVITY_DEPTH = 9.0  # cell radii below the surface, at which a cell has lost most of its light
_SURFACE_FILTER_SIZE = 14.0  # cell radii; the surface bridges narrower gaps


def measure_cutaway_size(corners: Floats) -> Floats:
    """Return the width and height in µm of the view of the box with these `corners`, shape (2, 3)."""
    return np.asarray(np.abs(_VIEW_AXES[:2]) @ (corners[1] - corners[0]))


def fit_cutaway_scale(corners: Floats, width: int, height: int) -> float:
    """Return the pixels per µm at which the box with these `corners` fills an image of this size."""
    return float(((np.array([width, height]) - _PADDING) / measure_cutaway_size(corners)).min())


def render_cutaway(
    cells: Cells,
    corners: Floats,
    colours: Mapping[str, Colour],
    size: tuple[int, int],
    pixels_per_um: float,
) -> Image.Image:
    """Draw cells as spheres within the edges of a box. The z axis points up.

    Parameters
    ----------
    cells : Cells
        With radii. A volume loses the octant nearest to the camera. A flat tissue is drawn whole, in the
        box's middle plane.
    corners : ndarray, shape (2, 3)
        The lower and upper corner of the box in µm.
    colours : mapping of type name to Colour
    size : (int, int)
        The image's width and height in pixels.
    pixels_per_um : float

    Returns
    -------
    PIL.Image.Image
    """
    assert cells.radius is not None
    width, height = (_SUPERSAMPLING * length for length in size)
    centre, scale = corners.mean(axis=0), _SUPERSAMPLING * pixels_per_um

    def project(offsets: Floats) -> Floats:
        """Convert offsets from `centre` in µm, shape (n, 3), to column, row and depth in samples."""
        return np.asarray(scale * np.einsum("nk,ak->na", offsets, _VIEW_AXES) + (width / 2, height / 2, 0))

    offsets = np.zeros((len(cells), 3))
    offsets[:, : cells.dimensions] = cells.positions - centre[: cells.dimensions]
    is_kept = ~(offsets * _TO_CAMERA > 0).all(axis=1)
    radii = np.maximum(scale * cells.radius[is_kept], _MIN_SPHERE_RADIUS)

    depths = np.full((height, width), -np.inf, np.float32)
    brightness, types = np.zeros((height, width), np.float32), np.zeros((height, width), np.int32)
    _draw_spheres(depths, brightness, types, project(offsets[is_kept]), radii, cells.types[is_kept])
    is_covered = np.isfinite(depths)
    if cells.is_volume and is_covered.any():
        brightness *= _shade_surface(depths, is_covered, float(np.median(radii)))
    type_colours = np.array([colours[name] for name in cells.names], np.float32)
    pixels = np.minimum(type_colours[types] * brightness[..., None], 255).astype(np.uint8)

    half_extent = np.sign(_TO_CAMERA) * (corners[1] - centre)

    def draw_edges(image: Image.Image, edges: Sequence[ArrayLike], colour: Colour, line_width: int) -> None:
        for edge in edges:
            points = project(half_extent * np.asarray(edge))[:, :2]
            ImageDraw.Draw(image).line(points.ravel().tolist(), colour, line_width)

    image, spheres = Image.new("RGB", (width, height), BACKGROUND_COLOUR), Image.fromarray(pixels)
    draw_edges(image, _REAR_EDGES, MUTED_COLOUR, 1)
    if cells.is_volume:
        draw_edges(image, _CUT_EDGES, MUTED_COLOUR, 1)
        draw_edges(spheres, _CUT_EDGES, BACKGROUND_COLOUR, _SUPERSAMPLING)
    image.paste(spheres, mask=Image.fromarray(is_covered))
    return image.reduce(_SUPERSAMPLING)


def _shade_surface(depths: NDArray[np.float32], is_covered: NDArray[np.bool_], radius: float) -> Floats:
    """Return a brightness factor for each sample, which shows the volume's faces and darkens its cavities.

    The surface is the morphological closing of the depth buffer. `radius` is a typical cell's, in samples.
    """
    filter_size = round(_SURFACE_FILTER_SIZE * radius)
    filled_depths = np.where(is_covered, depths, depths[is_covered].min())
    surface = ndimage.grey_closing(filled_depths, filter_size)
    cavity_light = np.exp((filled_depths - surface) / (_CAVITY_DEPTH * radius))

    # Weights keep the background out of the mean slopes near the silhouette.
    weights = ndimage.minimum_filter(ndimage.grey_closing(is_covered, filter_size), 5).astype(np.float32)
    slope_y, slope_x = (
        ndimage.uniform_filter(weights * np.clip(slope, -4, 4), filter_size)
        / np.maximum(ndimage.uniform_filter(weights, filter_size), 1e-3)
        for slope in np.gradient(surface)
    )
    light_x, light_y, light_z = _TO_LIGHT
    face_light = (light_z - light_x * slope_x - light_y * slope_y) / np.sqrt(1 + slope_x**2 + slope_y**2)
    face_factor = np.interp(face_light, (0.1, 0.85), (_MIN_FACE_BRIGHTNESS, 1.08))
    return np.asarray(face_factor * np.interp(cavity_light, (0, 0.85), (_MIN_CAVITY_BRIGHTNESS, 1)))


@compile_kernel
def _draw_spheres(
    depths: NDArray[np.float32],
    brightness: NDArray[np.float32],
    pixel_types: Ints,
    centres: Floats,
    radii: Floats,
    types: Ints,
) -> None:
    """Write the depth, Lambertian brightness and type of the nearest sphere to each sample of three images.

    `centres`, shape (n_cells, 3), and `radii` are in samples. A greater depth is nearer to the camera.
    """
    height, width = depths.shape
    for cell in range(len(radii)):
        x, y, z, radius = centres[cell, 0], centres[cell, 1], centres[cell, 2], radii[cell]
        for row in range(int(max(y - radius, 0)), int(min(y + radius + 1, height))):
            for column in range(int(max(x - radius, 0)), int(min(x + radius + 1, width))):
                dx, dy = column + 0.5 - x, row + 0.5 - y
                squared_dz = radius**2 - dx**2 - dy**2
                if squared_dz <= 0 or z + radius <= depths[row, column]:
                    continue
                dz = np.sqrt(squared_dz)
                if z + dz > depths[row, column]:
                    cosine = (_TO_LIGHT[0] * dx + _TO_LIGHT[1] * dy + _TO_LIGHT[2] * dz) / radius
                    depths[row, column], pixel_types[row, column] = z + dz, types[cell]
                    brightness[row, column] = _AMBIENT_LIGHT + _DIRECT_LIGHT * max(cosine, -0.2)
