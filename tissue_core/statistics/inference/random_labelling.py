"""Contact counts under random labelling: the cell types are permuted, and the positions are fixed.

Permutations are evaluated in batches. A batch stores the types in a circular buffer in random order, and
gives each cell a random offset into it. Every cyclic shift of the buffer is then a uniform permutation, and
two shifts are nearly independent: their counts correlate by about the number of neighbours over the number of
cells. A cell's types in a batch are contiguous in memory, so the kernels vectorise over the shifts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import ceil
from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.borrowing import borrow_arrays
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.errors import TissueError
from tissue_core.statistics.summary.contact import TOUCHING_FACTOR, ContactRule
from tissue_core.statistics.summary.pair_counts import CellArrays, PairCounter, compute_offset, split_indices
from tissue_core.work import Work

MAX_CONTACT_COUNT = 100_000_000  # ordered pairs of cells, of 8 bytes each
_TABLE_BATCH_SIZE = 256  # shifts; a batch holds n_types² counters for each
_DISTANCE_BATCH_SIZE = 1024  # shifts; larger, because each batch repeats the neighbour search
_MIN_CELLS_PER_SHIFT = 8  # a batch uses at most an eighth of all shifts, which keeps them nearly independent
# Maps a byte to a 64-bit word with each bit in a separate byte, so that one addition counts eight types.
_BITS_TO_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)
_UINT8_MAX = 255


class Contacts(NamedTuple):
    """Every ordered pair of cells in contact, as two index arrays of shape (n_contacts,); `cells` ascends."""

    cells: Ints
    neighbours: Ints


class _CyclicPermutations(NamedTuple):
    """A batch of permutations. Under shift s, cell i has the type `types[offsets[i] + s]`."""

    types: Ints  # shape (n_cells + shift_count,); the first entries are repeated at the end
    offsets: Ints  # shape (n_cells,)
    shift_count: int


class RandomLabellingCounter(PairCounter):
    """The counts of `PairCounter`, for many random labellings. Cell indices refer to `self.cells`."""

    def list_contacts(self, rule: ContactRule, work: Work) -> Contacts:
        """List every ordered pair of cells in contact.

        Parameters
        ----------
        rule : ContactRule
        work : Work

        Returns
        -------
        Contacts

        Raises
        ------
        TissueError
            If `rule` needs radii that the cells lack, or there are over MAX_CONTACT_COUNT pairs.
        """
        rule.count_contacts(self, np.arange(0))  # validates the rule against these cells
        distance, radius_factor = (0.0, TOUCHING_FACTOR) if rule.touching else (float(rule.radius), 0.0)
        chunks, total_count = [], 0
        for focal in split_indices(np.arange(len(self.cells))):
            work.check()
            search_radius = distance + 2 * radius_factor * float(self._max_radius)
            ranges = self._query_index_ranges(focal, search_radius, symmetric=False)
            candidate_count = (ranges[1] - ranges[0]).sum()
            pairs = np.empty((2, candidate_count + 1), np.int32)
            count = _write_contacts(self._arrays, focal, ranges, distance, radius_factor, pairs)
            total_count += count
            if total_count > MAX_CONTACT_COUNT:
                raise TissueError(
                    f"Over {MAX_CONTACT_COUNT:,} pairs of the {len(self.cells):,} cells are in contact "
                    f"({rule}). Use a smaller contact_radius, or crop the region with a mask."
                )
            chunks.append(pairs[:, :count].copy())
        return Contacts(*np.hstack(chunks))

    def simulate_contact_tables(
        self, contacts: Contacts, n_null: int, rng: np.random.Generator, work: Work
    ) -> Ints:
        """Count the cells of each source type in contact with each target type, in random labellings.

        Parameters
        ----------
        contacts : Contacts
            From `list_contacts`.
        n_null : int
            Number of labellings.
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        ndarray, shape (n_null, n_types, n_types)
            By labelling, source type and target type.
        """
        type_count = len(self.cells.names)
        contact_starts = np.searchsorted(contacts.cells, np.arange(len(self.cells) + 1))

        def count_chunk(batch: _CyclicPermutations, focal: Ints) -> Ints:
            counts = np.zeros((ceil(type_count / 8), batch.shift_count, type_count, 8), np.int32)
            _add_contact_counts(contact_starts, contacts.neighbours, focal, batch, counts)
            padded_tables = counts.transpose(1, 2, 0, 3).reshape(batch.shift_count, type_count, -1)
            return padded_tables[..., :type_count]

        return self._simulate_batches(count_chunk, n_null, _TABLE_BATCH_SIZE, rng, work)

    def simulate_nearest_distances(
        self,
        source_type: int,
        target_type: int,
        radii: Floats,
        n_null: int,
        rng: np.random.Generator,
        work: Work,
    ) -> Ints:
        """Count the source cells by the ring that holds their nearest target cell, in random labellings.

        Parameters
        ----------
        source_type, target_type : int
            Type codes.
        radii : ndarray, shape (n_radii,)
            The outer radii of rings of equal width, in µm.
        n_null : int
            Number of labellings.
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        ndarray, shape (n_null, n_radii)
        """
        type_pair = np.uint8(source_type), np.uint8(target_type)

        def count_chunk(batch: _CyclicPermutations, focal: Ints) -> Ints:
            counts = np.zeros((len(radii), batch.shift_count), np.int32)
            ranges = self._query_index_ranges(focal, radii[-1], symmetric=False)
            _add_nearest_counts(self._arrays, focal, ranges, float(radii[0]), batch, *type_pair, counts)
            return counts.T

        return self._simulate_batches(count_chunk, n_null, _DISTANCE_BATCH_SIZE, rng, work)

    def count_neighbours(self, radii: Floats, is_counted: Bools, work: Work) -> Ints:
        """Count each cell's neighbours within several radii.

        Parameters
        ----------
        radii : ndarray, shape (n_radii,)
            The outer radii of rings of equal width, in µm.
        is_counted : ndarray of bool, shape (n_cells,)
            The cells that count as neighbours.
        work : Work

        Returns
        -------
        ndarray, shape (n_radii, n_cells)
        """

        def count_chunk(focal: Ints) -> Ints:
            counts = np.zeros((len(focal), len(radii)), np.int32)
            ranges = self._query_index_ranges(focal, radii[-1], symmetric=False)
            _add_ring_counts(self._arrays, focal, ranges, float(radii[0]), is_counted, counts)
            return counts.cumsum(axis=1, dtype=np.int32)

        return np.concatenate(work.map(count_chunk, split_indices(np.arange(len(self.cells))))).T

    def _simulate_batches(
        self,
        count_chunk: Callable[[_CyclicPermutations, Ints], Ints],
        n_null: int,
        max_batch_size: int,
        rng: np.random.Generator,
        work: Work,
    ) -> Ints:
        """Sum `count_chunk`, shape (shift_count, ...), over all cells; the result is (n_null, ...)."""
        cell_count = len(self.cells)
        shift_count = min(max_batch_size, max(cell_count // _MIN_CELLS_PER_SHIFT, 1), n_null)
        serial_work = replace(work, workers=1)  # the batches already run in parallel

        def simulate_batch(batch_rng: np.random.Generator) -> Ints:
            types = batch_rng.permutation(self.cells.types).astype(np.uint8)
            offsets = batch_rng.permutation(cell_count)
            batch = _CyclicPermutations(np.append(types, types[:shift_count]), offsets, shift_count)
            chunk_counts = serial_work.map(partial(count_chunk, batch), split_indices(np.arange(cell_count)))
            return np.asarray(reduce(np.add, chunk_counts))

        return np.concatenate(work.map(simulate_batch, rng.spawn(ceil(n_null / shift_count))))[:n_null]


# In the kernels, `ranges` has shape (2, n_focal, n_bucket_rows): the start and the stop of the indices of
# each focal cell's candidate neighbours in each row of buckets.


@compile_inline
def _compute_squared_distance(coordinates: tuple[Floats, ...], i: int, j: int) -> float:
    """Return the squared distance in µm² between the cells `i` and `j`."""
    dx, dy, dz = compute_offset(coordinates, i, j)
    return dx * dx + dy * dy + dz * dz


@compile_kernel
def _write_contacts(
    cells: CellArrays,
    focal: Ints,
    ranges: Ints,
    distance: float,
    radius_factor: float,
    pairs: Ints,
) -> int:
    """Write the pairs in contact to the first columns of `pairs`, and return their number.

    Every candidate is written, and kept only if it is in contact, which avoids a branch. So `pairs` has shape
    (2, n_candidates + 1).
    """
    coordinates, _, radii = borrow_arrays(cells)
    count = 0
    for focal_index in range(len(focal)):
        i = focal[focal_index]
        for row in range(ranges.shape[2]):
            for j in range(ranges[0, focal_index, row], ranges[1, focal_index, row]):
                cutoff = distance + radius_factor * (radii[i] + radii[j])
                pairs[0, count], pairs[1, count] = i, j
                count += (_compute_squared_distance(coordinates, i, j) <= cutoff**2) & (j != i)
    return count


@compile_kernel
def _add_ring_counts(
    cells: CellArrays,
    focal: Ints,
    ranges: Ints,
    ring_width: float,
    is_counted: Bools,
    counts: Ints,
) -> None:
    """Add the counted neighbours of each focal cell to `counts`, shape (n_focal, n_rings)."""
    coordinates = borrow_arrays(cells).coordinates
    for focal_index in range(len(focal)):
        i = focal[focal_index]
        for row in range(ranges.shape[2]):
            for j in range(ranges[0, focal_index, row], ranges[1, focal_index, row]):
                ring = int(np.sqrt(_compute_squared_distance(coordinates, i, j)) / ring_width)
                if ring < counts.shape[1] and j != i:
                    counts[focal_index, ring] += is_counted[j]


@compile_kernel
def _add_contact_counts(
    contact_starts: Ints, neighbours: Ints, focal: Ints, batch: _CyclicPermutations, counts: Ints
) -> None:
    """Add the focal cells in contact to `counts`, indexed [target // 8, shift, source, target % 8].

    The neighbours of cell i are `neighbours[contact_starts[i] : contact_starts[i + 1]]`. Target types are
    processed in groups of eight, with one bit for each.
    """
    types, offsets, shift_count = batch
    type_bits = np.empty(len(types), np.uint8)
    contact_bits = np.empty(shift_count, np.uint8)  # the group's types that the current cell contacts
    packed_counts = np.zeros((shift_count, counts.shape[2]), np.uint64)  # eight one-byte counters in each
    byte_counts = packed_counts.reshape(-1).view(np.uint8)
    for group in range(len(counts)):
        group_counts = counts[group].reshape(-1)
        for index in range(len(types)):
            type_bits[index] = (types[index] // 8 == group) << types[index] % 8
        for start in range(0, len(focal), _UINT8_MAX):  # flush before a one-byte counter can overflow
            for i in focal[start : start + _UINT8_MAX]:
                if contact_starts[i] == contact_starts[i + 1]:
                    continue
                contact_bits[:] = 0
                for contact in range(contact_starts[i], contact_starts[i + 1]):
                    neighbour_bits = type_bits[offsets[neighbours[contact]] :]
                    for shift in range(shift_count):
                        contact_bits[shift] |= neighbour_bits[shift]
                focal_types = types[offsets[i] :]
                for shift in range(shift_count):
                    packed_counts[shift, focal_types[shift]] += _BITS_TO_BYTES[contact_bits[shift]]
            for index in range(len(group_counts)):
                group_counts[index] += byte_counts[index]
            packed_counts[:] = 0


@compile_kernel
def _add_nearest_counts(
    cells: CellArrays,
    focal: Ints,
    ranges: Ints,
    ring_width: float,
    batch: _CyclicPermutations,
    source_type: np.uint8,
    target_type: np.uint8,
    counts: Ints,
) -> None:
    """Add each focal source cell to `counts` (n_rings, shift_count), at its nearest target cell's ring."""
    coordinates = borrow_arrays(cells).coordinates
    types, offsets, shift_count = batch
    ring_count = np.uint8(len(counts))  # also the ring index of a cell that is not counted
    nearest_rings = np.empty(shift_count, np.uint8)
    byte_counts = np.zeros(counts.shape, np.uint8)
    # A bitwise OR with this mask moves every other type beyond the last ring, without a branch.
    non_target_mask = np.where(types == target_type, np.uint8(0), np.uint8(_UINT8_MAX))
    for focal_index in range(len(focal)):
        i = focal[focal_index]
        nearest_rings[:] = ring_count
        for row in range(ranges.shape[2]):
            for j in range(ranges[0, focal_index, row], ranges[1, focal_index, row]):
                relative_distance = np.sqrt(_compute_squared_distance(coordinates, i, j)) / ring_width
                if relative_distance < ring_count and j != i:
                    ring, neighbour_mask = np.uint8(relative_distance), non_target_mask[offsets[j] :]
                    for shift in range(shift_count):
                        masked_ring = np.uint8(ring | neighbour_mask[shift])
                        nearest_rings[shift] = min(nearest_rings[shift], masked_ring)
        focal_types = types[offsets[i] :]
        for shift in range(shift_count):
            nearest_rings[shift] = nearest_rings[shift] if focal_types[shift] == source_type else ring_count
        for ring_index in range(len(counts)):
            ring_counts, ring = byte_counts[ring_index], np.uint8(ring_index)
            for shift in range(shift_count):
                ring_counts[shift] += nearest_rings[shift] == ring
        # Flush before a one-byte counter can overflow, and after the last cell.
        if (len(focal) - focal_index) % _UINT8_MAX == 1:
            for ring_index in range(len(counts)):
                for shift in range(shift_count):
                    counts[ring_index, shift] += byte_counts[ring_index, shift]
            byte_counts[:] = 0
