"""Binned Gaussian kernel density estimates of typed points, in time linear in the number of points.

Points are binned linearly onto a square mesh, which is convolved with a binomial filter and interpolated
linearly. A field has shape (rows, columns, channels), so that every inner loop runs over contiguous memory.
That of a volume has a leading axis of layers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel

from .grid import Grid

BINOMIAL_TAPS = np.array([1, 4, 6, 4, 1], np.float32) / 16
# The filter has a variance of 1 pitch², and binning and interpolation each add 1/6.
BANDWIDTH_PER_PITCH = float(np.sqrt(4 / 3))


@dataclass(frozen=True, eq=False)
class KernelDensityGrid:
    """Kernel density estimates on a square mesh, without edge correction.

    Attributes
    ----------
    field : ndarray of float32, shape ([layers,] rows, columns, n_types)
        Kernel-weighted count of each type per ``pitch ** d``. The first node is at the origin.
    pitch : float
        Distance between adjacent nodes, in the unit of the points.
    """

    field: Floats
    pitch: float

    @classmethod
    def from_points(
        cls,
        positions: Floats,
        types: Ints,
        n_types: int,
        extent: Floats,
        bandwidth: float,
        weight: Floats | None = None,
    ) -> Self:
        """Estimate the density of each type.

        Parameters
        ----------
        positions : ndarray, shape (n_points, d)
            Positions in µm, between the origin and `extent`.
        types : ndarray of int, shape (n_points,)
            Each point's channel. Points with a type of `n_types` or more are skipped.
        n_types : int
            Number of channels.
        extent : ndarray, shape (d,)
            Sides of the mesh in µm.
        bandwidth : float
            Standard deviation of the kernel in µm.
        weight : ndarray, shape (n_points,), optional
            Each point's weight; 1 by default.

        Returns
        -------
        KernelDensityGrid
        """
        pitch = bandwidth / BANDWIDTH_PER_PITCH
        field = np.zeros((*((extent[::-1] / pitch).astype(int) + 2), n_types), np.float32)
        weight = np.ones(len(positions), np.float32) if weight is None else weight
        _bin_points(positions, types, weight, pitch, _view_as_layers(field))
        return cls(blur_field(field, BINOMIAL_TAPS), pitch)

    def interpolate_on_lattice(self, *axes: Floats) -> Floats:
        """Interpolate the field at every combination of x, y and, in a volume, z.

        Parameters
        ----------
        *axes : ndarray, shapes (n_x,), (n_y,) and (n_z,)
            Non-negative coordinates, in the unit of `pitch`.

        Returns
        -------
        ndarray, shape ([n_z,] n_y, n_x, n_types)
        """
        field = self.field
        for axis, coordinates in zip(range(len(axes))[::-1], axes, strict=True):
            lower = np.minimum((coordinates / self.pitch).astype(int), field.shape[axis] - 2)
            fractions = (coordinates / self.pitch - lower).clip(max=1).astype(np.float32)
            increments = np.diff(field, axis=axis).take(lower, axis)
            increments *= fractions.reshape(-1, *[1] * (len(axes) - axis))
            field = field.take(lower, axis)
            field += increments
        return field

    def interpolate(self, positions: Floats) -> Floats:
        """Interpolate the field at `positions`, shape (n_points, d); shape (n_points, n_types)."""
        n_types = self.field.shape[-1]
        values = np.empty((len(positions), n_types), np.float32)
        self.interpolate_leave_one_out(positions, np.full(len(positions), n_types, np.int32), values, 0)
        return values

    def interpolate_leave_one_out(
        self, positions: Floats, point_types: Ints, out: Floats, first_column: int
    ) -> None:
        """Interpolate the field at points, without each point's contribution to it.

        Parameters
        ----------
        positions : ndarray, shape (n_points, d)
            Positions, in the unit of `pitch`.
        point_types : ndarray of int, shape (n_points,)
            The channel to which each point contributed with unit weight; `n_types` or more for none.
        out : ndarray, shape (n_points, n_columns)
            Receives the result in `n_types` consecutive columns.
        first_column : int
            Index of the first of those columns.
        """
        _interpolate_leave_one_out(
            _view_as_layers(self.field), self.pitch, positions, point_types, out, first_column
        )


def compute_edge_correction(grid: Grid, tissue: Bools, bandwidth: float) -> KernelDensityGrid:
    """Compute the kernel's mass inside the tissue, by which a density estimate is divided.

    Parameters
    ----------
    grid : Grid
        The pixel grid.
    tissue : ndarray of bool, with the shape of the grid's mask
        The pixels in which points can occur.
    bandwidth : float
        Standard deviation of the kernel in µm.

    Returns
    -------
    KernelDensityGrid
        The density of the tissue's pixel centres, in one channel.
    """
    centres = grid.get_pixel_centres(tissue)
    return KernelDensityGrid.from_points(centres, np.zeros(len(centres), np.int32), 1, grid.extent, bandwidth)


def make_gaussian_taps(sigma: float, max_radius: int) -> Floats:
    """Create a normalised Gaussian filter that is truncated at three standard deviations.

    Parameters
    ----------
    sigma : float
        Standard deviation in pixels.
    max_radius : int
        Upper bound on the radius in pixels, usually the longer side of the map.

    Returns
    -------
    ndarray of float32, shape (2 * radius + 1,)
    """
    radius = min(int(3 * sigma) + 1, max_radius)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


def blur_field(field: Floats, taps: Floats) -> Floats:
    """Convolve a field with a separable filter, with zero padding.

    Parameters
    ----------
    field : ndarray of float32, shape ([layers,] rows, columns, channels)
    taps : ndarray of float32
        A symmetric filter of odd length, which is applied along each spatial axis.

    Returns
    -------
    ndarray of float32, with the shape of `field`
    """
    blurred = _blur_planes(_view_as_layers(field), taps, taps)
    if field.ndim == 4:  # as one plane whose rows are the layers
        blurred = _blur_planes(blurred.reshape(1, len(field), 1, -1), taps, np.ones(1, np.float32))
    return blurred.reshape(field.shape)


def _view_as_layers(field: Floats) -> Floats:
    """Return `field` with the shape (layers, rows, columns, channels). A flat field is one layer."""
    return field.reshape(-1, *field.shape[-3:])


def _blur_planes(planes: Floats, vertical_taps: Floats, horizontal_taps: Floats) -> Floats:
    """Convolve each of `planes`, shape (n_planes, rows, columns, channels), along its rows and columns."""
    n_planes, n_rows, n_columns, channel_count = planes.shape
    out = np.zeros((n_planes, n_rows, n_columns * channel_count), np.float32)
    padded_row = np.zeros((n_columns + len(horizontal_taps) - 1) * channel_count, np.float32)
    for plane, plane_out in zip(planes.reshape(out.shape), out, strict=True):
        _convolve_separable(plane, vertical_taps, horizontal_taps, channel_count, padded_row, plane_out)
    return out


@compile_inline
def _add_scaled(total: Floats, values: Floats, weight: float | np.float32) -> None:
    """Add `weight` times the leading `values` to `total`, in place."""
    for k in range(len(total)):
        total[k] += weight * values[k]


@compile_kernel
def _convolve_separable(
    field: Floats,
    vertical_taps: Floats,
    horizontal_taps: Floats,
    channel_count: int,
    padded_row: Floats,
    out: Floats,
) -> None:
    """Convolve `field`, (rows, columns * channels), vertically into `padded_row`, then horizontally."""
    n_rows, row_length = field.shape
    radius, padding = len(vertical_taps) // 2, len(horizontal_taps) // 2 * channel_count
    row_interior = padded_row[padding : padding + row_length]
    for row in range(n_rows):
        for k in range(row_length):
            row_interior[k] = 0
        for input_row in range(max(row - radius, 0), min(row + radius + 1, n_rows)):
            _add_scaled(row_interior, field[input_row], vertical_taps[input_row - row + radius])
        for tap in range(len(horizontal_taps)):
            _add_scaled(out[row], padded_row[tap * channel_count :], horizontal_taps[tap])


@compile_inline
def _locate_node(position: float, node_count: int) -> tuple[int, np.float32]:
    """Return the node below `position`, which is in pitches, and the linear weight of the node above."""
    lower = min(max(int(position), 0), node_count - 2)
    return lower, np.float32(min(max(position - lower, 0.0), 1.0))


@compile_inline
def _locate_layer(positions: Floats, i: int, pitch: float, layer_count: int) -> tuple[int, np.float32]:
    """Return `_locate_node` for the z of point `i`. A flat pattern lies wholly in layer 0."""
    return _locate_node(positions[i, 2] / pitch, layer_count) if layer_count > 1 else (0, np.float32(0))


@compile_inline
def _compute_self_weight(fraction: np.float32) -> np.float32:
    """Return what a point at `fraction` between two nodes contributes to itself, along one axis."""
    falloff = 2 * (BINOMIAL_TAPS[2] - BINOMIAL_TAPS[1])
    return np.float32(BINOMIAL_TAPS[2] - falloff * fraction * (1 - fraction))


@compile_kernel
def _bin_points(positions: Floats, types: Ints, weight: Floats, pitch: float, field: Floats) -> None:
    """Distribute each point's weight multilinearly over the surrounding nodes of its type's channel."""
    n_layers, n_rows, n_columns, n_types = field.shape
    for i in range(len(positions)):
        if types[i] < n_types:
            column, u = _locate_node(positions[i, 0] / pitch, n_columns)
            row, v = _locate_node(positions[i, 1] / pitch, n_rows)
            first_layer, w = _locate_layer(positions, i, pitch, n_layers)
            for layer in range(first_layer, first_layer + min(n_layers, 2)):
                layer_weight = weight[i] * (1 - w if layer == first_layer else w)
                for row_offset, row_weight in ((0, layer_weight - layer_weight * v), (1, layer_weight * v)):
                    field[layer, row + row_offset, column, types[i]] += (1 - u) * row_weight
                    field[layer, row + row_offset, column + 1, types[i]] += u * row_weight


@compile_inline
def _interpolate_layer(
    field: Floats, layer: int, row: int, column: int, channel: int, u: np.float32, v: np.float32
) -> np.float32:
    """Interpolate one channel of one layer bilinearly, at the fractions `u` and `v` beyond a node."""
    lower_left, lower_right = field[layer, row, column, channel], field[layer, row, column + 1, channel]
    upper_left, upper_right = (
        field[layer, row + 1, column, channel],
        field[layer, row + 1, column + 1, channel],
    )
    lower = lower_left + u * (lower_right - lower_left)
    upper = upper_left + u * (upper_right - upper_left)
    return np.float32(lower + v * (upper - lower))


@compile_kernel
def _interpolate_leave_one_out(
    field: Floats, pitch: float, positions: Floats, point_types: Ints, out: Floats, first_column: int
) -> None:
    """Interpolate every channel multilinearly, and subtract the point's contribution from its channel."""
    field, positions = borrow_arrays((field, positions))
    n_layers, n_rows, n_columns, n_types = field.shape
    for i in range(len(positions)):
        column, u = _locate_node(positions[i, 0] / pitch, n_columns)
        row, v = _locate_node(positions[i, 1] / pitch, n_rows)
        layer, w = _locate_layer(positions, i, pitch, n_layers)
        sums, self_weight = out[i, first_column:], _compute_self_weight(u) * _compute_self_weight(v)
        for channel in range(n_types):
            sums[channel] = _interpolate_layer(field, layer, row, column, channel, u, v)
        if n_layers > 1:
            self_weight *= _compute_self_weight(w)
            for channel in range(n_types):
                sums[channel] += w * (
                    _interpolate_layer(field, layer + 1, row, column, channel, u, v) - sums[channel]
                )
        if point_types[i] < n_types:
            sums[point_types[i]] -= self_weight
