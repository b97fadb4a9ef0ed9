"""The cells of one region."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .array_types import Bools, Floats, Ints
from .errors import TissueError
from .limits import MAX_CELLS, MAX_COORDINATE, MAX_RADIUS, MAX_TYPES, MIN_RADIUS
from .measurements import Measurements
from .names import format_names

Bounds = tuple[float, float, float, float]  # x0, y0, x1, y1


@dataclass(frozen=True, eq=False)
class Cells:
    """A marked point pattern: the position, type and optional properties of each cell.

    Construction validates everything that the numba kernels rely on, and makes the arrays C-contiguous.

    Parameters
    ----------
    xy : ndarray, shape (n_cells, 2)
        Cell centres in µm.
    types : ndarray of int, shape (n_cells,)
        Indices into `names`.
    names : tuple of str
        Unique type names. A type may have no cells.
    radius : ndarray, shape (n_cells,), optional
        Cell radii in µm.
    z : ndarray, shape (n_cells,), optional
        z coordinates in µm. In a flat tissue, no statistic uses them.
    measurements : Measurements, optional
        Marker or gene values, with one row for each cell.
    is_volume : bool
        Whether the tissue is three-dimensional, so that distances include `z`.

    Raises
    ------
    TissueError
        If the arrays are inconsistent, or a value is missing or past a limit.
    """

    xy: Floats
    types: Ints
    names: tuple[str, ...]
    radius: Floats | None = None
    z: Floats | None = None
    measurements: Measurements | None = None
    is_volume: bool = False

    def __post_init__(self) -> None:
        for field, dtype in (("xy", float), ("types", np.int32), ("radius", float), ("z", float)):
            if (values := getattr(self, field)) is not None:
                object.__setattr__(self, field, np.require(values, dtype, ["C", "W", "A"]))
        self._check_shapes()
        self._check_types()
        self._check_lengths()

    def _check_shapes(self) -> None:
        """Raise TissueError unless every array has one entry for each cell, within the limit on cells."""
        if self.is_volume and self.z is None:
            raise TissueError("is_volume is true, but z is None. Give each cell a z coordinate.")
        n_cells = self.types.size
        expected_shapes = {"types": (n_cells,), "xy": (n_cells, 2), "radius": (n_cells,), "z": (n_cells,)}
        for field, expected_shape in expected_shapes.items():
            if (values := getattr(self, field)) is not None and values.shape != expected_shape:
                raise TissueError(
                    f"{field} has shape {values.shape}, but {n_cells:,} cells need {expected_shape}. "
                    "Give one position, type and size per cell."
                )
        if self.measurements is not None and len(self.measurements) != n_cells:
            raise TissueError(
                f"measurements has {len(self.measurements):,} rows for {n_cells:,} cells. "
                "Give one row for each cell."
            )
        if n_cells > MAX_CELLS:
            raise TissueError(f"{n_cells:,} cells is past the limit of {MAX_CELLS:,}. Crop the region.")

    def _check_types(self) -> None:
        """Raise TissueError unless `names` are unique, within the limit on types, and cover `types`."""
        n_types = len(self.names)
        if n_types > MAX_TYPES:
            raise TissueError(
                f"{n_types:,} cell types is past the limit of {MAX_TYPES}. "
                "Check that the type column holds types, or merge some with a type map."
            )
        if duplicates := [name for name, count in Counter(self.names).items() if count > 1]:
            raise TissueError(f"names repeats {format_names(duplicates)}. Merge or rename these cell types.")
        if (is_invalid := (self.types < 0) | (self.types >= n_types)).any():
            raise TissueError(
                f"types contains {self.types[is_invalid][0]}, which is not an index into the {n_types} "
                "type names. Give every type a name."
            )

    def _check_lengths(self) -> None:
        """Raise TissueError if a position or radius is NaN or out of range."""
        for name, values in (("xy", self.xy), ("z", self.z if self.is_volume else None)):
            if values is not None and not (is_valid := np.abs(values) <= MAX_COORDINATE).all():
                raise TissueError(
                    f"A position is missing or beyond {MAX_COORDINATE:g} µm: {name} contains "
                    f"{values[~is_valid][0]:g}. Remove that cell, or check the unit."
                )
        if self.radius is None:
            return
        if not (is_valid := (self.radius >= MIN_RADIUS) & (self.radius <= MAX_RADIUS)).all():
            raise TissueError(
                f"A radius is {self.radius[~is_valid][0]:g}, but must be from {MIN_RADIUS:g} to "
                f"{MAX_RADIUS:,.0f} µm. Correct it or its unit, or give no sizes."
            )

    @classmethod
    def from_positions(
        cls, positions: Floats, types: Ints, names: tuple[str, ...], radius: Floats | None = None
    ) -> Self:
        """Create a flat tissue from `positions` of shape (n_cells, 2), or a volume from (n_cells, 3)."""
        if positions.shape[1:] == (3,):
            return cls(positions[:, :2], types, names, radius, positions[:, 2], is_volume=True)
        return cls(positions, types, names, radius)

    @classmethod
    def from_labels(
        cls, xy: ArrayLike, labels: Sequence[str] | ArrayLike, radius: ArrayLike | None = None
    ) -> Self:
        """Create cells from one type name for each cell.

        Parameters
        ----------
        xy : array_like, shape (n_cells, 2) or (n_cells, 3)
            Cell centres in µm. Three columns make a volume.
        labels : array_like, shape (n_cells,)
            Type names. Other values are converted to strings.
        radius : array_like, shape (n_cells,), optional
            Cell radii in µm.

        Returns
        -------
        Cells
            With `names` in sorted order.
        """
        names, types = np.unique(np.asarray(labels, str), return_inverse=True)
        radii = None if radius is None else np.asarray(radius, float)
        return cls.from_positions(np.asarray(xy, float), types, tuple(names.tolist()), radii)

    def __len__(self) -> int:
        return len(self.types)

    @property
    def dimensions(self) -> int:
        """3 for a volume, and 2 for a flat tissue."""
        return 3 if self.is_volume else 2

    @cached_property
    def positions(self) -> Floats:
        """The coordinates in which distances are measured, in µm; shape (n_cells, dimensions)."""
        return np.column_stack([self.xy, self.z]) if self.is_volume and self.z is not None else self.xy

    def with_positions(self, positions: Floats) -> Cells:
        """Return these cells at `positions`: flat for the shape (n_cells, 2), a volume for (n_cells, 3)."""
        is_volume = positions.shape[1] == 3
        return replace(
            self, xy=positions[:, :2], z=positions[:, 2] if is_volume else None, is_volume=is_volume
        )

    @property
    def counts(self) -> Ints:
        """The number of cells of each type, in the order of `names`; shape (n_types,)."""
        return np.bincount(self.types, minlength=len(self.names))

    @property
    def type_counts(self) -> dict[str, int]:
        """The number of cells of each type, by name."""
        return dict(zip(self.names, self.counts.tolist(), strict=True))

    @property
    def bounds(self) -> Bounds:
        """The bounding box (x0, y0, x1, y1) of the cell centres, in µm."""
        x, y = self.xy.T
        return float(x.min()), float(y.min()), float(x.max()), float(y.max())

    @property
    def z_bounds(self) -> tuple[float, float] | None:
        """The least and greatest z of a volume's cell centres in µm, or None for a flat tissue."""
        return (float(self.z.min()), float(self.z.max())) if self.is_volume and self.z is not None else None

    def select(self, selection: Bools | Ints) -> Cells:
        """Select or reorder cells.

        Parameters
        ----------
        selection : ndarray of bool or int
            A mask of shape (n_cells,), or cell indices.

        Returns
        -------
        Cells
            The selected cells, with the same `names`.
        """
        radius, z = (None if column is None else column[selection] for column in (self.radius, self.z))
        measurements = None if self.measurements is None else self.measurements.select(selection)
        xy, types = self.xy[selection], self.types[selection]
        return Cells(xy, types, self.names, radius, z, measurements, self.is_volume)
