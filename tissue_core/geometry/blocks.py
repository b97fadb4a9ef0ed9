"""Partitions of a region into spatial blocks: squares or cubes, and blocks with equal numbers of cells."""

import numpy as np

from tissue_core.array_types import Floats, Ints

STRIP_COUNT = 4  # along each axis; 16 blocks are about the most that stay independent in a typical field


def assign_square_blocks(shape: tuple[int, ...], side: int) -> Ints:
    """Partition a map into square or cubic blocks, numbered in row-major order.

    Parameters
    ----------
    shape : tuple of int
        The map's (rows, columns), or (layers, rows, columns).
    side : int
        Side of a block in pixels. Blocks in the last row and column may be smaller.

    Returns
    -------
    ndarray of int, with the shape of the map
        The block index of each pixel.
    """
    axis_blocks = [np.arange(size) // side for size in shape]
    return np.asarray(np.ravel_multi_index(np.ix_(*axis_blocks), [blocks[-1] + 1 for blocks in axis_blocks]))


def assign_point_blocks(positions: Floats, side: float) -> Ints:
    """Return the row-major index of the square or cube of `side` that contains each non-negative position."""
    coordinates = (positions / side).astype(np.int32).T[::-1]
    return np.asarray(np.ravel_multi_index(tuple(coordinates), coordinates.max(axis=1) + 1))


def assign_strip_blocks(positions: Floats) -> Ints:
    """Partition cells into strips along x, and each strip along y, with equal numbers of cells.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, d)
        Cell positions.

    Returns
    -------
    ndarray of int, shape (n_cells,)
        The block index of each cell, below ``STRIP_COUNT ** 2``.
    """
    blocks = np.empty(len(positions), int)
    for strip_index, members in enumerate(np.array_split(np.argsort(positions[:, 0]), STRIP_COUNT)):
        block_in_strip = np.arange(len(members)) * STRIP_COUNT // len(members)
        blocks[members[np.argsort(positions[members, 1])]] = strip_index * STRIP_COUNT + block_in_strip
    return blocks


def assign_bisection_blocks(positions: Floats, query_positions: Floats, n_blocks: int) -> tuple[Ints, Ints]:
    """Partition the plane or space by repeated bisection at the cells' median.

    Each block is split along the axis with the larger spread, which keeps blocks compact.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, d)
        Positions of the cells that define the partition.
    query_positions : ndarray, shape (n_queries, d)
        Further points to assign to the same blocks.
    n_blocks : int
        Number of blocks. They have equal numbers of cells if this is a power of 2.

    Returns
    -------
    cell_blocks : ndarray of int, shape (n_cells,)
    query_blocks : ndarray of int, shape (n_queries,)
    """
    cell_blocks, query_blocks = np.zeros(len(positions), int), np.zeros(len(query_positions), int)
    for new_block in range(1, n_blocks):
        parent_block = new_block - 2 ** (new_block.bit_length() - 1)
        if len(members := positions[cell_blocks == parent_block]):
            axis = members.std(axis=0).argmax()
            median = np.median(members[:, axis])
            for blocks, points in ((cell_blocks, positions), (query_blocks, query_positions)):
                blocks[(blocks == parent_block) & (points[:, axis] > median)] = new_block
    return cell_blocks, query_blocks
