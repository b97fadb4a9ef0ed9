"""The observation window: the part of the plane or of space that a region covers and its replicates fill."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from scipy import ndimage

from .array_types import Bools, Floats
from .cells import Bounds
from .errors import TissueError
from .limits import MAX_COORDINATE, MAX_WINDOW_MM2


@dataclass(frozen=True, eq=False)
class Window:
    """An observation window: a polygon, a prism over a polygon, or a solid body within such a prism.

    Parameters
    ----------
    shape : shapely.Polygon or shapely.MultiPolygon
        A valid geometry in µm with a positive area. It may have holes.
    z_bounds : tuple of float, optional
        The least and greatest z of a volume, in µm.
    body : ndarray, shape (layers, rows, columns), optional
        For a volume that does not fill its prism, the signed distance in µm to its surface, positive inside.
        The values are at the centres of voxels that tile the bounding box, and are interpolated linearly.

    Raises
    ------
    TissueError
        If `shape` is invalid, or its bounding box is past a limit.
    """

    shape: shapely.Geometry
    z_bounds: tuple[float, float] | None = None
    body: Floats | None = None

    def __post_init__(self) -> None:
        if defect := self._describe_defect():
            raise TissueError(f"The window is not a valid polygon with an area ({defect}). Check the mask.")
        x0, y0, x1, y1 = self.bounds
        if (x1 - x0) * (y1 - y0) > MAX_WINDOW_MM2 * 1e6:
            raise TissueError(
                f"The window spans {(x1 - x0) / 1e3:,.4g} × {(y1 - y0) / 1e3:,.4g} mm, past the limit of "
                f"{MAX_WINDOW_MM2:,.0f} mm². Check the unit, or crop the region with a mask."
            )
        self._check_volume()
        if (max_coordinate := np.abs(self.corners).max()) > 2 * MAX_COORDINATE:
            raise TissueError(
                f"The window extends {max_coordinate:g} µm from the origin, past the limit of "
                f"{2 * MAX_COORDINATE:g} µm. Check the mask and its unit."
            )

    def _check_volume(self) -> None:
        """Raise TissueError unless `z_bounds` and `body` are absent, or enclose a volume."""
        if self.z_bounds is not None and not self.z_bounds[0] < self.z_bounds[1]:
            raise TissueError(f"z_bounds is {self.z_bounds}, which encloses no volume. Check the z column.")
        if self.body is None:
            return
        if self.z_bounds is None or self.body.ndim != 3 or not np.isfinite(self.body).all():
            raise TissueError("The window's body needs z_bounds, and finite values on three axes.")
        if not (self.body > 0).any():
            raise TissueError("The window's body has no positive value, so it encloses no volume.")

    def _describe_defect(self) -> str | None:
        """Return why `shape` is not a valid polygon with an area, or None if it is one."""
        if not isinstance(self.shape, shapely.Polygon | shapely.MultiPolygon):
            return f"its shape is a {type(self.shape).__name__}"
        if not shapely.is_valid(self.shape):
            return str(shapely.is_valid_reason(self.shape))
        return None if self.area > 0 else f"its area is {self.area:g} µm²"

    @classmethod
    def from_bounds(cls, x0: float, y0: float, x1: float, y1: float) -> Self:
        """Create a rectangular window.

        Parameters
        ----------
        x0, y0, x1, y1 : float
            The lower and upper corner in µm.

        Returns
        -------
        Window
        """
        return cls(shapely.box(x0, y0, x1, y1))

    @classmethod
    def from_corners(cls, low: Floats, high: Floats) -> Self:
        """Create a rectangle or a box from its corners in µm, each of shape (2,) or (3,)."""
        z_bounds = (float(low[2]), float(high[2])) if len(low) == 3 else None
        return cls(shapely.box(*low[:2], *high[:2]), z_bounds)

    @property
    def dimensions(self) -> int:
        """3 for a volume, and 2 for a polygon."""
        return 2 if self.z_bounds is None else 3

    @property
    def corners(self) -> Floats:
        """The lower and upper corner of the bounding box in µm; shape (2, dimensions)."""
        corners = np.reshape(self.bounds, (2, 2))
        return corners if self.z_bounds is None else np.column_stack([corners, self.z_bounds])

    @property
    def bounds(self) -> Bounds:
        """The bounding box (x0, y0, x1, y1) in µm."""
        x0, y0, x1, y1 = shapely.bounds(self.shape).tolist()
        return x0, y0, x1, y1

    @property
    def area(self) -> float:
        """The area of `shape` in µm²."""
        return float(shapely.area(self.shape))

    @cached_property
    def measure(self) -> float:
        """The area of a flat window in µm², or the volume of a three-dimensional one in µm³."""
        if self.z_bounds is None:
            return self.area
        if self.body is None:
            return self.area * (self.z_bounds[1] - self.z_bounds[0])
        low, high = self.corners
        voxel_centres = low + (np.argwhere(self.body > 0)[:, ::-1] + 0.5) / self.body.shape[::-1] * (
            high - low
        )
        return float(self.contains(voxel_centres[:, :2]).sum() / self.body.size * (high - low).prod())

    @property
    def width(self) -> float:
        """The side in µm of a square or cube with the window's measure."""
        return float(self.measure ** (1 / self.dimensions))

    @cached_property
    def is_box(self) -> bool:
        """Whether the window fills its bounding box in every dimension."""
        return self.is_rectangle and self.body is None

    @property
    def is_rectangle(self) -> bool:
        """Whether `shape` fills its bounding box, up to rounding error."""
        x0, y0, x1, y1 = self.bounds
        return self.area >= (1 - 1e-9) * (x1 - x0) * (y1 - y0)

    def contains(self, positions: Floats) -> Bools:
        """Test which points lie in the window or on its boundary.

        Parameters
        ----------
        positions : ndarray, shape (n_points, 2) or (n_points, 3)
            In µm. Two columns are tested against `shape` alone.

        Returns
        -------
        ndarray of bool, shape (n_points,)
        """
        # A prepared geometry builds its index lazily and is not thread-safe, so each call prepares a copy.
        shape = shapely.from_wkb(shapely.to_wkb(self.shape))
        shapely.prepare(shape)
        is_inside = np.asarray(shapely.intersects_xy(shape, positions[:, 0], positions[:, 1]))
        if self.z_bounds is not None and positions.shape[1] == 3:
            is_inside &= (self.z_bounds[0] <= positions[:, 2]) & (positions[:, 2] <= self.z_bounds[1])
            is_inside &= self.compute_body_distance(positions) >= 0
        return is_inside

    def compute_body_distance(self, positions: Floats) -> Floats:
        """Interpolate `body` at `positions`, shape (n_points, 3). Without a body, return infinities."""
        if self.body is None:
            return np.full(len(positions), np.inf)
        low, high = self.corners
        voxel_coordinates = ((positions - low) / (high - low) * self.body.shape[::-1] - 0.5).T[::-1]
        return np.asarray(
            ndimage.map_coordinates(self.body, voxel_coordinates, float, order=1, mode="nearest")
        )
