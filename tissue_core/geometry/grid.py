"""The pixel grid of all maps, and the window's signed distance field.

The generation stages work in the grid's frame, whose origin is the lower corner of the window's bounding box.
Maps are indexed [row, column], with row 0 at the lowest y. Those of a volume are indexed
[layer, row, column], and their pixels are voxels. In shapes, d is the number of dimensions.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.errors import TissueError
from tissue_core.window import Window

DEFAULT_PIXEL_SIZE_UM = 5.0  # about one cell radius
MIN_PIXEL_FRACTIONS = {2: 0.2, 3: 0.7}  # of the cell spacing, by dimensions: at most 25 or 3 pixels per cell
# Pixels are enlarged to satisfy these two limits, so that the maps of a whole slide stay near 200 MB.
MAX_PIXELS = 2_500_000
MAX_MAP_VALUES = 50_000_000
COORDINATE_DECIMALS = 3  # positions and radii are rounded to nanometres, so text files hold them exactly


def choose_pixel_size(
    window: Window, spacing: float, n_types: int, min_pixel_size: float = DEFAULT_PIXEL_SIZE_UM
) -> float:
    """Choose the resolution of a region's maps.

    Parameters
    ----------
    window : Window
        The area to cover.
    spacing : float
        Median cell spacing in µm.
    n_types : int
        Number of channels of the maps.
    min_pixel_size : float
        The preferred size in µm.

    Returns
    -------
    float
        Pixel size in µm: `min_pixel_size`, or more if the tissue is very sparse or very large.
    """
    max_pixel_count = min(MAX_PIXELS, MAX_MAP_VALUES / n_types)
    size_at_limit = (np.ptp(window.corners, axis=0).prod() / max_pixel_count) ** (1 / window.dimensions)
    return max(min_pixel_size, MIN_PIXEL_FRACTIONS[window.dimensions] * spacing, float(size_at_limit))


@dataclass(frozen=True, eq=False)
class Grid:
    """Pixels that tile a window's bounding box exactly.

    Attributes
    ----------
    window : Window
        The window, in its original frame.
    origin : ndarray, shape (d,)
        Lower corner of the bounding box in µm.
    step : ndarray, shape (d,)
        Sides of a pixel in µm, in the order x, y, z.
    mask : ndarray of bool, shape (rows, columns) or (layers, rows, columns)
        Whether each pixel's centre is in the window.
    """

    window: Window
    origin: Floats
    step: Floats
    mask: Bools

    @classmethod
    def from_window(cls, window: Window, pixel_size: float) -> Self:
        """Rasterise a window.

        Parameters
        ----------
        window : Window
            The area to cover.
        pixel_size : float
            Target size in µm, which is adjusted so that whole pixels fill the bounding box.

        Returns
        -------
        Grid

        Raises
        ------
        TissueError
            If the window contains fewer than four pixel centres.
        """
        low, high = window.corners
        pixel_counts = np.maximum(np.rint((high - low) / pixel_size), 2).astype(int)
        grid = cls(window, low, (high - low) / pixel_counts, np.ones(pixel_counts[::-1], bool))
        if window.is_box:
            return grid
        mask = window.contains(grid.get_pixel_centres(grid.mask) + low).reshape(grid.mask.shape)
        if mask.sum() < 4:
            raise TissueError(
                f"The window is thinner than the {pixel_size:.3g} µm map grid: it covers {mask.sum()} "
                "pixels. Check the unit, or give a wider mask."
            )
        return cls(window, low, grid.step, mask)

    @property
    def dimensions(self) -> int:
        """3 for a volume, and 2 for a flat window."""
        return len(self.step)

    @property
    def pixel_size(self) -> float:
        """The geometric mean of a pixel's sides, in µm."""
        return float(self.step.prod() ** (1 / self.dimensions))

    @property
    def extent(self) -> Floats:
        """The sides of the bounding box in µm, shape (d,)."""
        return np.asarray(self.step * self.mask.shape[::-1])

    @property
    def axes(self) -> list[Floats]:
        """The coordinates in µm of the pixel centres along x, y and, in a volume, z."""
        return [
            (np.arange(size) + 0.5) * step
            for size, step in zip(self.mask.shape[::-1], self.step, strict=True)
        ]

    def get_pixel_centres(self, selection: Bools) -> Floats:
        """Return the centres of selected pixels.

        Parameters
        ----------
        selection : ndarray of bool, with the shape of `mask`

        Returns
        -------
        ndarray, shape (n_selected, d)
            Positions in µm in the grid's frame, in the order of ``map[selection]``.
        """
        return np.asarray(np.ascontiguousarray(np.argwhere(selection)[:, ::-1] + 0.5) * self.step)

    def locate(self, positions: Floats) -> tuple[Ints, ...]:
        """Find each point's pixel. A point outside the bounding box gets the nearest one.

        Parameters
        ----------
        positions : ndarray, shape (n_points, d)
            Positions in µm in the grid's frame.

        Returns
        -------
        tuple of ndarray of int, shape (n_points,)
            A tuple that indexes a map.
        """
        coordinates = (positions / self.step).astype(np.int32).T[::-1]
        return tuple(
            np.clip(values, 0, size - 1) for values, size in zip(coordinates, self.mask.shape, strict=True)
        )

    @cached_property
    def signed_distance(self) -> Floats:
        """The map of each pixel's distance in µm to the window's boundary, negative outside."""
        distance = self._compute_polygon_distance()
        if self.dimensions == 3:
            z = self.axes[2][:, None, None]
            distance = np.minimum(distance, np.minimum(z, self.extent[2] - z))
        if self.window.body is not None:
            centres = self.get_pixel_centres(np.ones_like(self.mask)) + self.origin
            distance = np.minimum(
                distance, self.window.compute_body_distance(centres).reshape(self.mask.shape)
            )
        return np.asarray(distance, np.float32)

    def _compute_polygon_distance(self) -> Floats:
        """Return the signed distance in µm to the boundary of the window's polygon; (rows, columns)."""
        (x, y), (width, height) = self.axes[:2], self.extent[:2]
        box_distance = np.minimum(np.minimum(y, height - y)[:, None], np.minimum(x, width - x))
        if self.window.is_rectangle or self.mask.all():
            return np.asarray(box_distance)
        centres = np.stack(np.meshgrid(x, y), axis=-1)  # (rows, columns, 2)
        mask = self.window.contains(centres.reshape(-1, 2) + self.origin[:2]).reshape(box_distance.shape)
        inside, outside = (ndimage.distance_transform_edt(part) for part in (mask, ~mask))
        distance = (inside + outside - 0.5) * self.pixel_size

        # The raster distance is too coarse near the boundary, so those pixels are measured to the polygon.
        is_near = distance < 2 * self.pixel_size
        boundary = shapely.segmentize(shapely.boundary(self.window.shape), self.pixel_size / 8)
        vertices = shapely.get_coordinates(boundary) - self.origin[:2]
        distance[is_near] = cKDTree(vertices).query(centres[is_near])[0]
        return np.where(mask, np.minimum(box_distance, distance), -distance)

    def interpolate_signed_distance(self, positions: Floats) -> tuple[Floats, Floats]:
        """Interpolate `signed_distance` and its direction of increase.

        Parameters
        ----------
        positions : ndarray, shape (n_points, d)
            In µm in the grid's frame.

        Returns
        -------
        distances : ndarray, shape (n_points,)
            In µm.
        normals : ndarray, shape (n_points, d)
            Inward unit vectors.
        """
        distances, normals = np.empty(len(positions)), np.empty((len(positions), 3))
        layers = self.signed_distance.reshape(-1, *self.mask.shape[-2:])
        _interpolate_signed_distance(
            np.ascontiguousarray(positions), layers, self.step, self.window.is_box, distances, normals
        )
        return distances, normals[:, : self.dimensions]

    def reflect_into_window(self, positions: Floats) -> None:
        """Reflect the points outside the window at its boundary, to at most half a pixel inside.

        Parameters
        ----------
        positions : ndarray, shape (n_points, d)
            Positions in µm in the grid's frame. Modified in place.
        """
        distances, normals = self.interpolate_signed_distance(positions)
        outside = np.flatnonzero(distances < 0)
        distances, normals = distances[outside, None], normals[outside]
        positions[outside] += (np.minimum(-distances, self.step[0] / 2) - distances) * normals
        positions[outside] = positions[outside].clip(0, self.extent)

    def to_window_frame(self, positions: Floats) -> Floats:
        """Convert positions to the window's frame, and move any outside the window just inside it.

        Parameters
        ----------
        positions : ndarray, shape (n_points, d)
            Positions in µm in the grid's frame.

        Returns
        -------
        ndarray, shape (n_points, d)
            Positions in µm, rounded to `COORDINATE_DECIMALS`.
        """
        window_positions = np.round(positions + self.origin, COORDINATE_DECIMALS)
        near_boundary = np.flatnonzero(self.signed_distance[self.locate(positions)] < 2 * self.pixel_size)
        outside = near_boundary[~self.window.contains(window_positions[near_boundary])]
        if len(outside):
            window_positions[outside] = self._move_inside(window_positions[outside])
        return window_positions

    def _move_inside(self, positions: Floats) -> Floats:
        """Return rounded positions inside the window that are near `positions`, in the window's frame."""
        window, margin = self.window, 2 * 10.0**-COORDINATE_DECIMALS
        low, high = window.corners
        positions = positions.clip(low + margin, high - margin)
        is_outside = ~window.contains(positions[:, :2])
        interior = shapely.buffer(window.shape, -margin, join_style="mitre")
        segments = shapely.shortest_line(shapely.points(positions[is_outside, :2]), interior)
        positions[is_outside, :2] = shapely.get_coordinates(segments)[1::2]
        positions = np.round(positions, COORDINATE_DECIMALS)
        if window.body is None:
            return positions

        # Step towards the nearest voxel centre in the body, which the last step reaches.
        centres = (
            self.get_pixel_centres(self.mask & (self.signed_distance < 3 * self.pixel_size)) + self.origin
        )
        offsets = centres[cKDTree(centres).query(positions)[1]] - positions
        moved = positions.copy()
        for fraction in np.geomspace(1 / 128, 1, 8):
            is_outside = ~window.contains(moved)
            moved[is_outside] = np.round(positions + fraction * offsets, COORDINATE_DECIMALS)[is_outside]
        return moved


@compile_inline
def _locate_pixel(position: float, pixel_count: int) -> tuple[int, float]:
    """Return the pixel centre below `position`, which is in pixels, and the offset from it."""
    lower = min(max(int(position - 0.5), 0), pixel_count - 2)
    return lower, position - 0.5 - lower


@compile_inline
def _interpolate_map(distance_map: Floats, step: Floats, positions: Floats, i: int, normals: Floats) -> float:
    """Return the multilinear interpolant of `distance_map` at point `i`, and write its unit gradient."""
    is_volume = len(step) == 3
    column, u = _locate_pixel(positions[i, 0] / step[0], distance_map.shape[2])
    row, v = _locate_pixel(positions[i, 1] / step[1], distance_map.shape[1])
    first_layer, w = _locate_pixel(positions[i, 2] / step[2], len(distance_map)) if is_volume else (0, 0.0)
    distance = slope_x = slope_y = slope_z = 0.0
    for layer in range(first_layer, first_layer + 1 + is_volume):
        base = distance_map[layer, row, column]
        x_step = distance_map[layer, row, column + 1] - base
        y_step = distance_map[layer, row + 1, column] - base
        cross_term = distance_map[layer, row + 1, column + 1] - base - x_step - y_step
        layer_distance = base + u * x_step + v * y_step + u * v * cross_term
        weight = 1 - w if layer == first_layer else w
        distance += weight * layer_distance
        slope_x += weight * (x_step + v * cross_term)
        slope_y += weight * (y_step + u * cross_term)
        slope_z = layer_distance - slope_z if is_volume else 0.0
    norm = np.sqrt(slope_x**2 + slope_y**2 + slope_z**2) + 1e-9
    normals[i, 0], normals[i, 1], normals[i, 2] = slope_x / norm, slope_y / norm, slope_z / norm
    return distance


@compile_kernel
def _interpolate_signed_distance(
    positions: Floats, distance_map: Floats, step: Floats, is_box: bool, distances: Floats, normals: Floats
) -> None:
    """Write each point's signed distance and normal. `distance_map` has the shape (layers, rows, columns).

    The interpolant is capped by the distance to the bounding box, because it rises past a corner.
    """
    positions, distance_map, step, normals = borrow_arrays((positions, distance_map, step, normals))
    for i in range(len(positions)):
        distance = np.inf if is_box else _interpolate_map(distance_map, step, positions, i, normals)
        for axis in range(len(step)):
            to_low = positions[i, axis]
            to_high = distance_map.shape[2 - axis] * step[axis] - to_low
            if min(to_low, to_high) < distance:
                distance = min(to_low, to_high)
                normals[i, 0] = normals[i, 1] = normals[i, 2] = 0
                normals[i, axis] = 1 if to_low <= to_high else -1
        distances[i] = distance
