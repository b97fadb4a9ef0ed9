"""Fillers: copies of nearby small cells that fill the cavity of a large cell when it is absent."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints

from .balls import GOLDEN_ANGLE, UNIT_BALL_MEASURES
from .exemplar import Exemplar

SURROUNDING_CELL_COUNT = 8  # small cells around a large one that set the spacing of its fillers
SPACING_NEIGHBOUR_RANK = 2  # at the boundary of a cavity, the third neighbour is about one spacing away
HEIGHT_INCREMENT = np.sqrt(2) - 1  # independent of GOLDEN_ANGLE, so that the spiral covers a ball


class FilledPoints(NamedTuple):
    """The exemplar's cells, followed by the fillers of its large cells.

    Attributes
    ----------
    positions : ndarray, shape (n_points, d)
        In µm, in the exemplar grid's frame.
    origins : ndarray of int, shape (n_points,)
        The exemplar cell that each point copies.
    hosts : ndarray of int, shape (n_points,)
        The large cell that each point is or fills, or -1 for a small cell.
    cavity_radii : ndarray, shape (n_points,)
        That cell's radius in µm, less half the point's distance from its centre, or 0 for a small cell. It
        bounds the clearance of a large cell at the point, so that centres are preferred, and lumens are not.
    """

    positions: Floats
    origins: Ints
    hosts: Ints
    cavity_radii: Floats


def add_fillers(exemplar: Exemplar) -> FilledPoints:
    """Fill each large cell with points at the density of the small cells around it.

    Parameters
    ----------
    exemplar : Exemplar

    Returns
    -------
    FilledPoints
    """
    positions, radius, is_large = exemplar.cells.positions, exemplar.radius, exemplar.is_large
    indices = np.arange(len(positions))
    cells = FilledPoints(positions, indices, np.where(is_large, indices, -1), radius * is_large)
    if not is_large.any():
        return cells

    large, small = np.flatnonzero(is_large), np.flatnonzero(~is_large)
    small_tree = cKDTree(positions[small], balanced_tree=False)
    _, surrounding = small_tree.query(
        positions[large], np.arange(min(SURROUNDING_CELL_COUNT, len(small))) + 1
    )
    local_spacing = np.median(
        exemplar.neighbours.distance[small[surrounding], SPACING_NEIGHBOUR_RANK], axis=1
    )
    local_spacing = np.maximum(local_spacing, exemplar.spacing / 2)  # duplicated cells have a distance of 0
    dimensions = positions.shape[1]
    counts = np.round(UNIT_BALL_MEASURES[dimensions] * (radius[large] / local_spacing) ** dimensions).astype(
        int
    )

    # Shape (n_fillers,).
    hosts = large.repeat(counts)
    ranks = np.arange(len(hosts)) - np.repeat(np.cumsum(counts) - counts, counts)
    centre_distance = radius[hosts] * ((ranks + 0.5) / counts.repeat(counts)) ** (1 / dimensions)
    angles = GOLDEN_ANGLE * (ranks + hosts)
    heights = (2 * (HEIGHT_INCREMENT * ranks % 1) - 1) * (dimensions == 3)
    directions = np.column_stack([np.cos(angles), np.sin(angles), heights])
    directions[:, :2] *= np.sqrt(1 - heights**2)[:, None]
    filler_positions = positions[hosts] + centre_distance[:, None] * directions[:, :dimensions]
    fillers = FilledPoints(
        filler_positions,
        small[small_tree.query(filler_positions)[1]],
        hosts,
        radius[hosts] - centre_distance / 2,
    )
    is_inside = exemplar.grid.interpolate_signed_distance(filler_positions)[0] > 0
    return FilledPoints._make(
        (np.concatenate([first, second[is_inside]]) for first, second in zip(cells, fillers, strict=True))
    )
