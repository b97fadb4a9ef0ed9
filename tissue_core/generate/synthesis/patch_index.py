"""An index of the exemplar's patches by their `patch_keys`, and the bins that count their usage.

Lengths are in pixels.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.neighbours import split_into_chunks
from tissue_core.geometry.vectors import Vector, get_vector, set_axes
from tissue_core.work import Work

from .patch_keys import compute_key
from .patch_shapes import PatchShape
from .patches import (
    CHANNEL_COUNT,
    CHANNEL_WEIGHTS,
    PatchBuffers,
    PatchTransform,
    TrainingImage,
    allocate_patch_buffers,
    read_patch,
)

SCAN_LENGTH = 192  # consecutive index entries that one search compares with a key
IDENTITY_AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


class UsageBins(NamedTuple):
    """Equal bins that tile the exemplar's bounding box."""

    extent: Vector
    counts: tuple[int, int, int]  # along x, y and z

    @staticmethod
    def from_extent(extent: Floats, shape: PatchShape) -> UsageBins:
        """Tile a box with the sides `extent`, shape (3,)."""
        width, height, depth = np.maximum(extent, 1e-9).tolist()
        columns, rows, layers = (int(side / shape.usage_bin_size) + 1 for side in extent)
        return UsageBins((width, height, depth), (columns, rows, layers))


class PatchIndex(NamedTuple):
    """Patches that cover the exemplar, sorted by `compute_strip_order_keys`.

    Attributes
    ----------
    centres : ndarray, shape (n_entries, 3)
    frames : ndarray of float32, shape (n_entries, 3, 3)
        The axes of each patch's canonical frame.
    keys : ndarray of int8, shape (n_zones * CHANNEL_COUNT, n_entries)
    squared_norms : ndarray of float32, shape (n_entries,)
        Sum of each key's squares, weighted by `CHANNEL_WEIGHTS`.
    usage_bins : ndarray of int, shape (n_entries,)
        The bin of the usage histogram that contains each centre.
    """

    centres: Floats
    frames: Floats
    keys: Ints
    squared_norms: Floats
    usage_bins: Ints


class KeyBuffers(NamedTuple):
    """Scratch arrays of one thread, all float32."""

    key: Floats  # (n_zones * CHANNEL_COUNT,): of the target patch
    similarities: (
        Floats  # (n_mirrors, SCAN_LENGTH): weighted dot products of the mirrored key and the entries
    )
    best_similarities: Floats  # (SCAN_LENGTH,): their maximum over the mirrors


def allocate_key_buffers(shape: PatchShape) -> KeyBuffers:
    """Return uninitialised scratch arrays."""
    key = np.empty(len(shape.zone_centres) * CHANNEL_COUNT, np.float32)
    similarities = np.empty((len(shape.mirror_signs), SCAN_LENGTH), np.float32)
    return KeyBuffers(key, similarities, np.empty(SCAN_LENGTH, np.float32))


def build_patch_index(
    image: TrainingImage, shape: PatchShape, centres: Floats, bins: UsageBins, work: Work
) -> PatchIndex:
    """Index the patches of a training image.

    Parameters
    ----------
    image : TrainingImage
    shape : PatchShape
    centres : ndarray, shape (n_entries, 3)
        Patch centres in pixels, in any order.
    bins : UsageBins
    work : Work

    Returns
    -------
    PatchIndex
    """
    centres = centres[np.argsort(compute_strip_order_keys(centres, shape), kind="stable")]
    index = PatchIndex(
        centres=centres,
        frames=np.empty((len(centres), 3, 3), np.float32),
        keys=np.empty((len(shape.zone_centres) * CHANNEL_COUNT, len(centres)), np.int8),
        squared_norms=np.zeros(len(centres), np.float32),
        usage_bins=locate_usage_bins(bins, centres),
    )

    def fill_chunk(chunk: slice) -> None:
        buffers, key = allocate_patch_buffers(shape), allocate_key_buffers(shape).key
        _fill_entries(image, shape, index, chunk.start, chunk.stop, buffers, key)

    work.map(fill_chunk, split_into_chunks(len(centres)))
    return index


def compute_strip_order_keys(positions: Floats, shape: PatchShape) -> Floats:
    """Return sort keys, shape (n,), that order `positions` by strips along x, and then by x."""
    x, y, z = positions.T
    return np.asarray((z // shape.strip_height * 1e5 + y // shape.strip_height) * 1e6 + x)


@compile_inline
def locate_usage_bin(bins: UsageBins, position: Vector) -> int:
    """Return the row-major index of the bin nearest to `position`."""
    index = 0
    for axis in (2, 1, 0):
        count = bins.counts[axis]
        index = index * count + min(max(int(position[axis] * (count / bins.extent[axis])), 0), count - 1)
    return index


@compile_kernel
def locate_usage_bins(bins: UsageBins, positions: Floats) -> Ints:
    """Return `locate_usage_bin` for each of `positions`; shape (n,)."""
    indices = np.empty(len(positions), np.int64)
    for row in range(len(positions)):
        indices[row] = locate_usage_bin(bins, get_vector(positions, row))
    return indices


@compile_inline
def _get_weighted_zone(key: Floats, zone: int) -> tuple[np.float32, ...]:
    """Return the weighted channels of one zone of `key` as a tuple, which no store to an array can change."""

    def get(channel: int) -> np.float32:
        return np.float32(CHANNEL_WEIGHTS[channel] * key[zone * CHANNEL_COUNT + channel])

    return get(0), get(1), get(2), get(3), get(4), get(5), get(6), get(7)


@compile_inline
def compute_similarities(
    shape: PatchShape, index: PatchIndex, start: np.uint32, entry_count: int, buffers: KeyBuffers
) -> None:
    """Fill the similarities in `buffers` for `entry_count` (at most `SCAN_LENGTH`) entries from `start`."""
    key, similarities, best_similarities = buffers
    for offset in range(SCAN_LENGTH):
        best_similarities[offset] = -np.inf
    for mirror in range(0, len(similarities), 2):  # two share each conversion of the entries' keys
        first_row, second_row = similarities[mirror], similarities[mirror + 1]
        for offset in range(SCAN_LENGTH):
            first_row[offset] = second_row[offset] = 0
        for zone in range(len(shape.zone_centres)):
            zone_start = np.uint32(zone * CHANNEL_COUNT)
            first_key = _get_weighted_zone(key, shape.mirror_zones[mirror, zone])
            second_key = _get_weighted_zone(key, shape.mirror_zones[mirror + 1, zone])
            for offset in range(np.uint32(entry_count)):
                first, second = first_row[offset], second_row[offset]
                for channel in range(CHANNEL_COUNT):
                    value = np.float32(index.keys[zone_start + np.uint32(channel), start + offset])
                    first += value * first_key[channel]
                    second += value * second_key[channel]
                first_row[offset], second_row[offset] = first, second
        for offset in range(SCAN_LENGTH):
            best_similarities[offset] = max(best_similarities[offset], first_row[offset], second_row[offset])


@compile_kernel
def _fill_entries(
    image: TrainingImage,
    shape: PatchShape,
    index: PatchIndex,
    start: int,
    stop: int,
    buffers: PatchBuffers,
    key: Floats,
) -> None:
    """Compute the frame, key and squared norm of the entries from `start` to `stop`, in place."""
    image, shape, index, buffers, key = borrow_arrays((image, shape, index, buffers, key))
    for entry in range(start, stop):
        read_patch(image, shape, PatchTransform(get_vector(index.centres, entry), IDENTITY_AXES), buffers)
        for element in range(len(buffers.target)):
            buffers.target[element] = buffers.values[element]
        set_axes(index.frames, entry, compute_key(shape, buffers.target, key))
        for element in range(len(key)):
            index.keys[element, entry] = key[element]
            index.squared_norms[entry] += (
                CHANNEL_WEIGHTS[element % CHANNEL_COUNT] * np.float32(index.keys[element, entry]) ** 2
            )
