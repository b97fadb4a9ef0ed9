"""The staggered lattice of sites on which patches are centred. Lengths are in pixels of a pyramid level."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.vectors import Vector, pad_vectors

from .patch_shapes import PatchShape

SITE_MARGIN = 2.4  # outside the window, within which sites are needed to cover it
SITE_WIDTH = 3.0  # about the least width of the Voronoi cell of a site
NO_SITE = -1
RETAINED_THRESHOLD = 0.5  # of the retention, from which a site starts from its own position in the exemplar
SITES_PER_BAND = 4_096  # one task; fixed, so that no result depends on the number of workers


class SiteLattice(NamedTuple):
    """The sites of one pyramid level. A missing site has the index `NO_SITE`.

    Attributes
    ----------
    positions : ndarray, shape (n_sites, 3)
        Whole numbers, sorted by y.
    adjacent_sites : ndarray of int32, shape (n_sites, n_adjacent)
    distant_sites : ndarray of int32, shape (n_sites, n_directions)
        The sites on a circle or sphere whose radius is the maximum length of a coherent region.
    min_displacement : ndarray, shape (n_sites,)
        Minimum distance between a site and the centre of its patch in the exemplar.
    retention : ndarray, shape (n_sites,)
        From 0 to 1: how strongly the site must take its patch from near its own position.
    """

    positions: Floats
    adjacent_sites: Ints
    distant_sites: Ints
    min_displacement: Floats
    retention: Floats


def make_staggered_points(grid: Grid, pixel_size: float, spacing: Vector) -> Floats:
    """Cover a window, and a narrow margin outside it, with points in staggered rows.

    Parameters
    ----------
    grid : Grid
    pixel_size : float
        Of the pyramid level, in µm.
    spacing : tuple of 3 floats
        In pixels. Points with an odd y index are shifted by half a spacing along the other axes.

    Returns
    -------
    ndarray, shape (n_points, 3)
        In pixels, sorted by y.
    """
    dimensions, steps = grid.dimensions, np.array(spacing)
    extent, shifts = pad_vectors(grid.extent / pixel_size), steps * (0.5, 0, 0.5 * (dimensions == 3))
    column_count, row_count, layer_count = (extent / steps + np.where(shifts, 2, 1.5)).astype(int)
    rows, layers, columns = np.mgrid[:row_count, :layer_count, :column_count].reshape(3, -1)
    points = np.column_stack([columns, rows, layers]) * steps - np.outer(rows % 2, shifts)

    edge_distance = grid.signed_distance[grid.locate(points[:, :dimensions] * pixel_size)]
    return np.asarray(
        points[(edge_distance > -SITE_MARGIN * pixel_size) & (points <= extent + steps / 2).all(axis=1)]
    )


def build_site_lattice(
    grid: Grid,
    shape: PatchShape,
    pixel_size: float,
    max_coherent_length: float,
    min_displacements: tuple[float, float],
    get_retention: Callable[[Floats], Floats],
) -> SiteLattice:
    """Build the lattice of sites over an output window.

    Parameters
    ----------
    grid : Grid
    shape : PatchShape
    pixel_size : float
        Of the pyramid level, in µm.
    max_coherent_length : float
        Maximum length of a region that is copied under one transform, in pixels.
    min_displacements : tuple of float
        In pixels, for a site without retention and for a retained site.
    get_retention : callable
        Gives the retention, from 0 to 1, at positions in pixels.

    Returns
    -------
    SiteLattice
    """
    positions = make_staggered_points(grid, pixel_size, shape.site_spacing)
    tree = cKDTree(positions)

    def find_sites(offsets: Floats, tolerance: float) -> Ints:
        _, indices = tree.query(positions[:, None] + offsets, distance_upper_bound=tolerance)
        return np.where(indices < len(positions), indices, NO_SITE).astype(np.int32)

    site_retention = get_retention(positions).astype(float)
    displacement = np.interp(site_retention, (0, RETAINED_THRESHOLD), min_displacements)
    return SiteLattice(
        positions=positions,
        adjacent_sites=find_sites(shape.adjacent_offsets, tolerance=0.5),
        distant_sites=find_sites(max_coherent_length * shape.directions, tolerance=SITE_WIDTH),
        min_displacement=displacement,
        retention=site_retention,
    )


def split_into_bands(positions: Floats, shape: PatchShape, max_coherent_length: float) -> list[Ints]:
    """Partition sites into horizontal bands, such that non-adjacent bands can be swept concurrently.

    Parameters
    ----------
    positions : ndarray, shape (n_sites, 3)
        In pixels, sorted by y.
    shape : PatchShape
    max_coherent_length : float
        The distance over which one site reads the state of another, in pixels.

    Returns
    -------
    list of ndarray of int
        The site indices of each band.
    """
    min_height = max_coherent_length + 4 * shape.radius
    height = max(min_height, SITES_PER_BAND * float(positions[:, 1].max()) / len(positions))
    band_starts = np.flatnonzero(np.diff(positions[:, 1] // height)) + 1
    return np.split(np.arange(len(positions)), band_starts)


def estimate_inside_fractions(grid: Grid, pixel_size: float, positions: Floats) -> Floats:
    """Estimate how much of the Voronoi cell around each position lies inside the window.

    Parameters
    ----------
    grid : Grid
    pixel_size : float
        Of the pyramid level, in µm.
    positions : ndarray, shape (n, 3)
        In pixels.

    Returns
    -------
    ndarray, shape (n,)
        Fractions from 0 to 1.
    """
    edge_distance, _ = grid.interpolate_signed_distance(positions[:, : grid.dimensions] * pixel_size)
    return np.asarray((0.5 + edge_distance / (SITE_WIDTH * pixel_size)).clip(0, 1))
