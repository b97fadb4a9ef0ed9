"""Packing of discs or balls by random sequential adsorption, with a prescribed number in each bin.

Balls that find no free position in the first pass are inserted in a second, where they overlap least.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.work import Work

from .blocks import assign_square_blocks
from .grid import Grid

MAX_ATTEMPTS = 24  # candidate positions per ball and pass; further attempts rarely find a free one
BATCH_SIZE = 50_000  # balls between checks for cancellation


class IntensityBins(NamedTuple):
    """The pixels with positive intensity, grouped by bin.

    Attributes
    ----------
    pixel_corners : ndarray, shape (n_pixels, d)
        Lower corner of each pixel in µm.
    cumulative_intensity : ndarray, shape (n_pixels + 1,)
        Sum of the intensities before each pixel.
    starts : ndarray of int, shape (n_bins + 1,)
        Bin b has the pixels from ``starts[b]`` to ``starts[b + 1]``.
    step : tuple of d floats
        Sides of a pixel in µm. The length is a constant in a kernel, so flat packings skip z.
    """

    pixel_corners: Floats
    cumulative_intensity: Floats
    starts: Ints
    step: tuple[float, ...]

    @property
    def mass(self) -> Floats:
        """The total intensity of each bin, shape (n_bins,)."""
        return np.diff(self.cumulative_intensity[self.starts])


class _Packing(NamedTuple):
    """The inserted balls, in one linked list for each bucket of a grid that is padded by one bucket."""

    positions: Floats  # (n_balls, d)
    core_radii: Floats  # (n_balls,)
    bucket_side: float
    list_heads: Ints  # (layers, rows, columns): the last ball inserted in each bucket, or -1; 1 layer if flat
    next_ball: Ints  # (n_balls,): the next ball in the same bucket, or -1


def make_bins(grid: Grid, intensity: Floats, side: int | None) -> IntensityBins:
    """Group the pixels with positive intensity into square or cubic bins.

    Parameters
    ----------
    grid : Grid
        The pixel grid.
    intensity : ndarray, with the shape of the grid's mask
        Relative probability of each pixel.
    side : int or None
        Side of a bin in pixels, or None for a single bin.

    Returns
    -------
    IntensityBins
        Without empty bins.
    """
    is_positive = intensity > 0
    pixels, pixel_intensity = np.argwhere(is_positive), intensity[is_positive]
    starts = np.array([0, len(pixels)])
    if side is not None:
        blocks = assign_square_blocks(grid.mask.shape, side)[is_positive]
        order = np.argsort(blocks, kind="stable")
        pixels, pixel_intensity = pixels[order], pixel_intensity[order]
        starts = np.flatnonzero(np.diff(blocks[order], prepend=-1, append=-1))
    cumulative_intensity = np.concatenate([[0], np.cumsum(pixel_intensity, dtype=float)])
    pixel_corners = np.ascontiguousarray(pixels[:, ::-1] * grid.step)
    return IntensityBins(pixel_corners, cumulative_intensity, starts, tuple(grid.step.tolist()))


def round_systematically(mass: Floats, total: int, rng: np.random.Generator) -> Ints:
    """Apportion a total by systematic sampling in a random order.

    Parameters
    ----------
    mass : ndarray, shape (n_bins,)
        Non-negative weights.
    total : int
        The sum of the result.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int, shape (n_bins,)
        ``total * mass / mass.sum()``, with each entry rounded up or down without bias.
    """
    order = rng.permutation(len(mass))
    cumulative_mass = np.cumsum(mass[order])
    shifted_counts = cumulative_mass / cumulative_mass[-1] * total + rng.random()
    counts = np.empty(len(mass), np.int64)
    counts[order] = np.diff(np.minimum(shifted_counts, total).astype(np.int64), prepend=0)
    return counts


def sample_sequential_adsorption(
    grid: Grid,
    bins: IntensityBins,
    bin_indices: Ints,
    core_radii: Floats,
    rng: np.random.Generator,
    work: Work,
) -> Floats:
    """Insert balls in order, each at a random free position in its bin.

    Every ball is inserted and keeps its radius. One that finds no free position takes the candidate with
    the largest clearance.

    Parameters
    ----------
    grid : Grid
        The pixel grid.
    bins : IntensityBins
        The distribution of candidate positions in each bin.
    bin_indices : ndarray of int, shape (n_balls,)
        Each ball's bin.
    core_radii : ndarray, shape (n_balls,)
        Hard-core radii in µm.
    rng : numpy.random.Generator
    work : Work
        Cancellation.

    Returns
    -------
    ndarray, shape (n_balls, d)
        Positions in µm in the grid's frame.
    """
    n_balls = len(core_radii)
    mean_spacing = float(grid.extent.prod() / n_balls) ** (1 / grid.dimensions)
    bucket_side = max(2 * float(np.quantile(core_radii, 0.98)), 0.7 * mean_spacing)
    bucket_counts = (grid.extent[::-1] / bucket_side).astype(int) + 3
    list_heads = np.full((1, *bucket_counts)[-3:], -1, np.int32)
    packing = _Packing(
        np.empty((n_balls, grid.dimensions)), core_radii, bucket_side, list_heads, np.empty(n_balls, np.int32)
    )
    pending = np.arange(n_balls)
    for allow_overlap in (False, True):
        is_inserted = np.zeros(len(pending), bool)
        for start in range(0, len(pending), BATCH_SIZE):
            work.check()
            batch = pending[start : start + BATCH_SIZE]
            _insert_balls(packing, bins, batch, bin_indices, allow_overlap, rng, is_inserted[start:])
        pending = pending[~is_inserted]
    return packing.positions


@compile_inline
def _compute_clearance(
    packing: _Packing, point: tuple[float, float, float], is_volume: bool, core_radius: float, cutoff: float
) -> float:
    """Return the minimum of (distance / sum of core radii)² over nearby balls, capped at 1.

    The search stops early once the result is known to be at most `cutoff`.
    """
    clearance, (x, y, z) = 1.0, point
    first_row, first_column = int(y / packing.bucket_side), int(x / packing.bucket_side)
    first_layer = int(z / packing.bucket_side)
    for row_index in range(9 if is_volume else 3):
        layer_offset = row_index // 3 if is_volume else 0
        layer, row = first_layer + layer_offset, first_row + row_index - 3 * layer_offset
        for column in range(first_column, first_column + 3):
            other = packing.list_heads[layer, row, column]
            while other >= 0:
                squared_distance = (packing.positions[other, 0] - x) ** 2
                squared_distance += (packing.positions[other, 1] - y) ** 2
                if is_volume:
                    squared_distance += (packing.positions[other, 2] - z) ** 2
                squared_core = (core_radius + packing.core_radii[other]) ** 2 + 1e-12
                clearance = min(clearance, squared_distance / squared_core)
                other = packing.next_ball[other]
        if clearance <= cutoff:
            break
    return clearance


@compile_inline
def _sample_pixel(cumulative: Floats, start: int, stop: int, uniform: float) -> int:
    """Invert the cumulative intensity of the pixels from `start` to `stop` at the quantile `uniform`."""
    target = cumulative[start] + uniform * (cumulative[stop] - cumulative[start])
    guess = start + int(uniform * (stop - start))  # exact if the intensity is constant
    if cumulative[guess] <= target < cumulative[guess + 1]:
        return guess
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if cumulative[middle] <= target else (start, middle)
    return start


@compile_kernel
def _insert_balls(
    packing: _Packing,
    bins: IntensityBins,
    balls: Ints,
    bin_indices: Ints,
    allow_overlap: bool,
    rng: np.random.Generator,
    is_inserted: Bools,
) -> None:
    """Try to add each of `balls` to `packing`, and set its entry of `is_inserted` on success."""
    is_volume = len(bins.step) == 3
    for batch_index in range(len(balls)):
        ball = balls[batch_index]
        best_clearance = -1.0 if allow_overlap else 0.999999
        start, stop = bins.starts[bin_indices[ball]], bins.starts[bin_indices[ball] + 1]
        for _ in range(MAX_ATTEMPTS):
            pixel = _sample_pixel(bins.cumulative_intensity, start, stop, rng.random())
            x = bins.pixel_corners[pixel, 0] + rng.random() * bins.step[0]
            y = bins.pixel_corners[pixel, 1] + rng.random() * bins.step[1]
            z = bins.pixel_corners[pixel, 2] + rng.random() * bins.step[-1] if is_volume else 0.0
            clearance = _compute_clearance(
                packing, (x, y, z), is_volume, packing.core_radii[ball], best_clearance
            )
            if clearance > best_clearance:
                best_clearance, packing.positions[ball, 0], packing.positions[ball, 1] = clearance, x, y
                if is_volume:
                    packing.positions[ball, 2] = z
                if best_clearance >= 1:
                    break
        if allow_overlap or best_clearance >= 1:
            layer = int(packing.positions[ball, 2] / packing.bucket_side) + 1 if is_volume else 0
            row = int(packing.positions[ball, 1] / packing.bucket_side) + 1
            column = int(packing.positions[ball, 0] / packing.bucket_side) + 1
            packing.next_ball[ball] = packing.list_heads[layer, row, column]
            packing.list_heads[layer, row, column] = ball
            is_inserted[batch_index] = True
