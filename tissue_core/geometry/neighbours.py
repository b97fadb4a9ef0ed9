"""Nearest-neighbour and fixed-radius search on a uniform grid of buckets (a cell list).

Reconstruction repeats the search dozens of times per replicate, and a k-d tree is several times slower.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.work import Work

from .balls import UNIT_BALL_MEASURES

CHUNK_SIZE = 16_384  # points per task; fixed, so that no result depends on the number of workers
MAX_RANKED_CANDIDATES = 64  # ranking takes quadratic time; a power of 2, because it is used as a bit mask
MAX_BUCKETS_PER_POINT = 8  # bounds the memory for sparse patterns


class Neighbours(NamedTuple):
    """The k nearest neighbours of each point, nearest first.

    If there are fewer than k other points, the farthest is repeated.

    Attributes
    ----------
    indices : ndarray of int32, shape (n_points, k)
    distance : ndarray of float32, shape (n_points, k)
        In µm.
    """

    indices: Ints
    distance: Floats


class BucketGrid(NamedTuple):
    """Points sorted into square or cubic buckets, row by row. A slot is an index into the sorted arrays.

    Attributes
    ----------
    side : float
        Side of a bucket in µm.
    columns, rows, layers : int
        Number of buckets along x, y and z.
    starts : ndarray of int32, shape (layers * rows * columns + 2,)
        Bucket b has the slots from ``starts[b]`` to ``starts[b + 1]``.
    order : ndarray of int32, shape (n_points,)
        The original index of the point in each slot.
    coordinates : tuple of d ndarrays of float32, shape (n_points,)
        The position in µm of the point in each slot. The length of a tuple is a constant in a kernel, so
        the code for z is removed from that for flat patterns.
    """

    side: float
    columns: int
    rows: int
    layers: int
    starts: Ints
    order: Ints
    coordinates: tuple[Floats, ...]


def split_into_chunks(n: int) -> list[slice]:
    """Split a range into tasks for the workers.

    Parameters
    ----------
    n : int
        Number of items.

    Returns
    -------
    list of slice
        Consecutive slices of nearly equal length, at most `CHUNK_SIZE`.
    """
    chunk_count = -(-n // CHUNK_SIZE)
    boundaries = np.linspace(0, n, chunk_count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def clip_outliers(positions: Floats) -> Floats:
    """Translate points to non-negative coordinates, and clip distant outliers that would enlarge the buckets.

    Parameters
    ----------
    positions : ndarray, shape (n_points, d)
        Positions in µm.

    Returns
    -------
    ndarray, shape (n_points, d)
        Positions at most one tissue width outside the 1st to 99th percentiles. No distance increases.
    """
    if not len(positions):
        return positions
    sample = np.sort(positions[:: 1 + len(positions) // 500], axis=0)
    lows, highs = sample[len(sample) // 100], sample[-1 - len(sample) // 100]
    margin = (highs - lows).max()
    return np.column_stack(
        [
            np.clip(coordinates, low - margin, high + margin) - max(low - margin, coordinates.min())
            for coordinates, low, high in zip(positions.T, lows, highs, strict=True)
        ]
    )


def build_bucket_grid(positions: Floats, spacing: float) -> BucketGrid:
    """Sort points into buckets.

    Parameters
    ----------
    positions : ndarray, shape (n_points, d)
        Non-negative positions in µm.
    spacing : float
        Typical distance between points in µm, which is the minimum side of a bucket.

    Returns
    -------
    BucketGrid
    """
    n_points, dimensions = positions.shape
    extent = np.array([values.max(initial=0) for values in positions.T])
    max_bucket_count = MAX_BUCKETS_PER_POINT * max(n_points, 1)
    side = max(spacing, float(np.maximum(extent, spacing).prod() / max_bucket_count) ** (1 / dimensions))
    columns, rows, layers = (*((extent / side).astype(int) + 1).tolist(), 1)[:3]
    starts, order = np.zeros(columns * rows * layers + 2, np.int32), np.empty(n_points, np.int32)
    coordinates = tuple(np.empty((dimensions, n_points), np.float32))
    buckets = BucketGrid(side, columns, rows, layers, starts, order, coordinates)
    _fill_buckets(np.ascontiguousarray(positions), buckets)
    return buckets


def query_knn(positions: Floats, k: int, spacing: float, work: Work) -> Neighbours:
    """Find the k nearest other points of each point.

    Parameters
    ----------
    positions : ndarray, shape (n_points, d)
        Non-negative positions in µm.
    k : int
        Number of neighbours, at most `MAX_RANKED_CANDIDATES`.
    spacing : float
        Typical distance between points in µm.
    work : Work
        Threads and cancellation.

    Returns
    -------
    Neighbours
    """
    n_points, buckets = len(positions), build_bucket_grid(positions, spacing)
    neighbours = Neighbours(np.empty((n_points, k), np.int32), np.empty((n_points, k), np.float32))
    dimensions = positions.shape[1]
    radius = buckets.side * (k / UNIT_BALL_MEASURES[dimensions]) ** (1 / dimensions)  # holds about k points
    work.map(
        lambda chunk: _search_knn(buckets, chunk.start, chunk.stop, radius, neighbours),
        split_into_chunks(n_points),
    )
    return neighbours


def query_index_ranges(buckets: BucketGrid, slots: Ints, radius: float) -> Ints:
    """Find ranges of slots that contain every point within a radius of each query point.

    Parameters
    ----------
    buckets : BucketGrid
        The sorted points.
    slots : ndarray of int, shape (n_queries,)
        The slots of the query points.
    radius : float
        Search radius in µm.

    Returns
    -------
    ndarray of uint32, shape (2, n_queries, n_bucket_rows)
        Start and stop slot in each row of buckets that the ball intersects; unused rows are empty.
        The ranges also contain some points beyond `radius`.
    """
    radius += 1e-6 * buckets.side * (buckets.layers + buckets.rows + buckets.columns)  # float32 rounding
    span = int(2 * radius / buckets.side) + 2  # buckets along one axis
    ranges = np.zeros((2, len(slots), min(span, buckets.rows) * min(span, buckets.layers)), np.uint32)
    _fill_index_ranges(buckets, slots, radius / buckets.side, ranges)
    return ranges


@compile_inline
def _get_z(coordinates: tuple[Floats, ...], slot: int | np.uint32) -> np.float32:
    """Return the z coordinate of `slot`, which is 0 in a flat pattern."""
    return np.float32(coordinates[-1][slot] if len(coordinates) == 3 else np.float32(0))


@compile_inline
def _find_bucket_range(centre: float | np.float32, radius: float, bucket_count: int) -> tuple[int, int]:
    """Return the start and stop of the buckets within `radius` of `centre` on one axis, in bucket sides."""
    return max(int(centre - radius), 0), min(int(centre + radius) + 1, bucket_count)


@compile_kernel
def _fill_index_ranges(buckets: BucketGrid, slots: Ints, radius: float, ranges: Ints) -> None:
    """Write the result of `query_index_ranges` into `ranges`. `radius` is in bucket sides."""
    side, columns, rows, layers, starts, _, coordinates = borrow_arrays(buckets)
    for query in range(len(slots)):
        slot, range_index = slots[query], 0
        x, y, z = coordinates[0][slot] / side, coordinates[1][slot] / side, _get_z(coordinates, slot) / side
        for layer in range(*_find_bucket_range(z, radius, layers)):
            squared_disc_radius = radius**2 - max(float(abs(layer + 0.5 - z)) - 0.5, 0) ** 2
            for row in range(*_find_bucket_range(y, radius, rows)):
                squared_half_chord = squared_disc_radius - max(abs(row + 0.5 - y) - 0.5, 0) ** 2
                if squared_half_chord >= 0:
                    left, right = _find_bucket_range(x, np.sqrt(squared_half_chord), columns)
                    row_start = (layer * rows + row) * columns
                    ranges[0, query, range_index] = starts[row_start + left]
                    ranges[1, query, range_index] = starts[row_start + right]
                    range_index += 1


@compile_kernel
def _fill_buckets(positions: Floats, buckets: BucketGrid) -> None:
    """Fill `buckets` by a counting sort. Buckets are assigned from float32 positions, as in the search."""
    side, columns, rows, layers, starts, order, coordinates = borrow_arrays(buckets)
    for is_scatter_pass in (False, True):
        for i in range(len(positions)):
            x, y = np.float32(positions[i, 0]), np.float32(positions[i, 1])
            z = np.float32(positions[i, 2] if len(coordinates) == 3 else 0.0)
            row = min(int(z / side), layers - 1) * rows + min(int(y / side), rows - 1)
            bucket = row * columns + min(int(x / side), columns - 1)
            if is_scatter_pass:
                slot = starts[bucket + 1]
                order[slot] = i
                for axis in range(len(coordinates)):
                    coordinates[axis][slot] = positions[i, axis]
                starts[bucket + 1] += 1
            else:
                starts[bucket + 2] += 1
        if not is_scatter_pass:
            for bucket in range(2, len(starts)):
                starts[bucket] += starts[bucket - 1]


@compile_kernel
def _search_knn(buckets: BucketGrid, start: int, stop: int, radius: float, neighbours: Neighbours) -> None:
    """Write the nearest neighbours of the points in the slots from `start` to `stop` into `neighbours`.

    The search for the first point starts at `radius` µm.
    """
    side, columns, rows, layers, starts, order, coordinates = borrow_arrays(buckets)
    xs, ys, is_volume = coordinates[0], coordinates[1], len(coordinates) == 3
    indices, distance = neighbours
    k = indices.shape[1]
    target_count = min(k, len(xs) - 1)
    candidate_slots = np.empty(len(xs) + 1, np.int32)
    squared_distances = np.empty(len(xs) + 1, np.float32)
    distance_bits = squared_distances.view(np.int32)  # non-negative floats have the order of their bits
    sort_keys = np.empty(MAX_RANKED_CANDIDATES, np.int32)
    for query_slot in range(start, stop):
        x, y, z = xs[query_slot], ys[query_slot], _get_z(coordinates, query_slot)

        # Collect the candidates within `radius`, enlarging it until there are enough.
        while True:
            count, squared_radius = 0, np.float32(radius * radius)
            left, right = _find_bucket_range(x / side, radius / side, columns)
            first_row, stop_row = _find_bucket_range(y / side, radius / side, rows)
            first_layer, stop_layer = (
                _find_bucket_range(z / side, radius / side, layers) if is_volume else (0, 1)
            )
            for layer in range(first_layer, stop_layer):
                for row in range(layer * rows + first_row, layer * rows + stop_row):
                    for slot in range(starts[row * columns + left], starts[row * columns + right]):
                        unsigned_slot = np.uint32(slot)  # skips numba's check for a negative index
                        squared_distance = (xs[unsigned_slot] - x) ** 2 + (ys[unsigned_slot] - y) ** 2
                        if is_volume:
                            squared_distance += (_get_z(coordinates, unsigned_slot) - z) ** 2
                        # Branch-free append: the entry is overwritten unless `count` advances.
                        candidate_slots[np.uint32(count)] = slot
                        squared_distances[np.uint32(count)] = squared_distance
                        count += (squared_distance <= squared_radius) & (slot != query_slot)
            if count >= target_count:
                break
            missing_ratio = 1.2 * (target_count + 1) / (count + 1)
            radius *= min(np.cbrt(missing_ratio) if is_volume else np.sqrt(missing_ratio), 2.0)

        if count > MAX_RANKED_CANDIDATES:  # rare, so a partial selection sort is fast enough
            for m in range(target_count):
                best = m + squared_distances[m:count].argmin()
                candidate_slots[m], candidate_slots[best] = candidate_slots[best], candidate_slots[m]
                squared_distances[m], squared_distances[best] = squared_distances[best], squared_distances[m]
            count = target_count

        # Rank by counting smaller keys, which has no branches to mispredict. A key's low bits break ties.
        padded_count = (count + 7) // 8 * 8
        for m in range(padded_count):
            sort_keys[m] = (distance_bits[m] & -MAX_RANKED_CANDIDATES) | m if m < count else 2**31 - 1
        i = order[query_slot]
        for m in range(count):
            rank = np.int32(0)
            for other in range(padded_count):
                rank = np.int32(rank + np.int32(sort_keys[other] < sort_keys[m]))
            if rank < target_count:
                indices[i, rank], distance[i, rank] = order[candidate_slots[m]], np.sqrt(squared_distances[m])
        for extra in range(target_count, k):
            indices[i, extra], distance[i, extra] = (
                indices[i, target_count - 1],
                distance[i, target_count - 1],
            )
        # The next slot is nearby, at a similar density.
        radius = (1.1 if is_volume else 1.15) * distance[i, k - 1] + 0.01 * side
