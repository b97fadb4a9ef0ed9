"""A tissue partitioned into spatial blocks, with the intermediate results that several statistics use."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from operator import call

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.blocks import assign_bisection_blocks
from tissue_core.geometry.grid import MIN_PIXEL_FRACTIONS, Grid, choose_pixel_size
from tissue_core.geometry.kernel_density import compute_edge_correction
from tissue_core.geometry.neighbours import Neighbours
from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.statistics.summary.edge_correction import compute_observed_fraction, compute_set_covariance
from tissue_core.statistics.summary.numerics import divide_or_fill
from tissue_core.statistics.summary.pair_counts import PairCounter, split_indices
from tissue_core.statistics.summary.summary_functions import (
    GRAPH_RADIUS_UM,
    MAX_L_RADIUS_UM,
    RING_WIDTH_UM,
    find_nearest_cells,
)
from tissue_core.window import Window
from tissue_core.work import Work

BLOCK_COUNT = 16  # a power of 2; fewer make the standard error noisy, more are too small to be independent
RING_RADII_UM = np.arange(RING_WIDTH_UM, MAX_L_RADIUS_UM + RING_WIDTH_UM, RING_WIDTH_UM)  # outer radii
NEIGHBOUR_COUNT = 16  # the first two shells of neighbours, enough to identify a cell in copy detection
MAX_EMPTY_SPACE_DISTANCE = 3.5  # spacings; no statistic has a larger threshold


class WindowGeometry:
    """A window with its edge corrections and its raster grid, which tissues in that window can share.

    Parameters
    ----------
    window : Window
    spacing : float
        The source's cell spacing in µm, whichever tissue the window belongs to.

    Attributes
    ----------
    set_covariance : SetCovariance
        For shifts up to MAX_L_RADIUS_UM.
    observed_fraction : float
        The mean fraction of a disc or ball of GRAPH_RADIUS_UM that lies inside the window.
    grid : Grid
        A raster with at most two pixels per spacing.
    pixel_size_in_spacings : float
    resolved_spacing : float
        In µm: about `spacing`, or more if the window is so large that its pixels were enlarged.
    pixel_centres : ndarray, shape (n_window_pixels, d)
        In µm from the grid's origin.
    get_edge_correction : callable
        Maps a bandwidth in µm to the kernel mass inside the window. Results are cached.
    """

    def __init__(self, window: Window, spacing: float) -> None:
        self.window = window
        self.spacing = spacing
        self.set_covariance = compute_set_covariance(window, MAX_L_RADIUS_UM)
        self.observed_fraction = compute_observed_fraction(self.set_covariance, GRAPH_RADIUS_UM)
        target_pixel_size = choose_pixel_size(window, spacing, 1, min_pixel_size=spacing / 2)
        self.grid = Grid.from_window(window, target_pixel_size)
        # A volume has so few layers that their rounding would make its statistics depend on its depth.
        self.resolved_spacing = (
            2 * self.grid.pixel_size if window.dimensions == 2 else target_pixel_size / MIN_PIXEL_FRACTIONS[3]
        )
        self.pixel_size_in_spacings = self.grid.pixel_size / spacing
        self.pixel_centres = self.grid.get_pixel_centres(self.grid.mask)
        self.get_edge_correction = cache(partial(compute_edge_correction, self.grid, self.grid.mask))


class BlockStatistics:
    """Sums over the spatial blocks of one tissue, computed on first use.

    Parameters
    ----------
    cells : Cells
    geometry : WindowGeometry
    contact_rule : ContactRule
        The rule of the "contact" group.
    n_blocks : int
        BLOCK_COUNT for a source, whose standard errors are needed, and 1 for a replicate.
    work : Work
        Threads and cancellation.
    type_compartments : ndarray, shape (n_types,), optional
        The source's `type_compartments`, if this tissue is a replicate.

    Attributes
    ----------
    cells : Cells
        The cells in the order of `counter`, which every array over cells follows.
    counter : PairCounter
    grid_positions : ndarray, shape (n_cells, d)
        Positions in µm from the grid's origin, clipped to the grid.
    pixel_indices : tuple of d ndarrays, shape (n_cells,)
        The index of each cell's pixel in a raster.
    block_type_indices : ndarray, shape (n_cells,)
        Each cell's flat index into an array of shape (n_blocks, n_types).
    """

    def __init__(
        self,
        cells: Cells,
        geometry: WindowGeometry,
        contact_rule: ContactRule,
        n_blocks: int,
        work: Work,
        type_compartments: Ints | None = None,
    ) -> None:
        self.geometry = geometry
        self.contact_rule = contact_rule
        self.n_blocks = n_blocks
        self.work = work
        self._type_compartments = type_compartments
        self.counter = PairCounter(cells)
        self.cells = self.counter.cells
        self.grid_positions = np.clip(self.cells.positions - geometry.grid.origin, 0, geometry.grid.extent)
        self.pixel_indices = geometry.grid.locate(self.grid_positions)
        self._cell_blocks, self._pixel_blocks = assign_bisection_blocks(
            self.grid_positions, geometry.pixel_centres, n_blocks
        )
        self.block_type_indices = self._cell_blocks * len(cells.names) + self.cells.types

    def populate_caches(self) -> None:
        """Compute the results that several statistics use, so that concurrent ones do not each do so."""
        self.work.map(
            call, (lambda: self.empty_space_distance, lambda: self.pair_counts, lambda: self.neighbours)
        )

    def sum_by_type(self, *values: Floats | Bools) -> Floats:
        """Sum `values`, each of shape (n_cells,), to (n_blocks, n_types). Several values add a last axis."""
        size = self.n_blocks * len(self.cells.names)
        sums = [
            np.bincount(self.block_type_indices, weights, size).reshape(self.n_blocks, -1)
            for weights in values
        ]
        return np.stack(sums, axis=-1) if len(sums) > 1 else sums[0]

    def count_neighbour_types(self, neighbour_types: Ints) -> Floats:
        """Tabulate `neighbour_types`, shape (n_cells, k), as [block, focal type, neighbour type]."""
        n_types = len(self.cells.names)
        flat_indices = self.block_type_indices[:, None] * n_types + neighbour_types
        counts = np.bincount(flat_indices.ravel(), minlength=self.n_blocks * n_types * n_types)
        return counts.reshape(-1, n_types, n_types).astype(float)

    def count_pixels(self, mask: Bools | Floats) -> Floats:
        """Sum the raster `mask` over the window's pixels in each block, giving shape (n_blocks,)."""
        return np.bincount(self._pixel_blocks, mask[self.geometry.grid.mask], self.n_blocks)

    def sum_by_block(self, count_around: Callable[[Ints], Floats]) -> Floats:
        """Sum ``count_around(focal_indices)`` over chunks of each block's cells, giving (n_blocks, ...)."""
        chunks_by_block = [
            split_indices(np.flatnonzero(self._cell_blocks == block)) for block in range(self.n_blocks)
        ]
        chunk_counts = self.work.map(count_around, [chunk for chunks in chunks_by_block for chunk in chunks])
        block_starts = np.cumsum([0, *map(len, chunks_by_block[:-1])])
        return np.add.reduceat(chunk_counts, block_starts)

    def compute_distance_map(self, selection: Bools | slice, max_distance: float) -> Floats:
        """Return a raster of the distance in spacings to the nearest of the cells in `selection`.

        Distances above `max_distance` may be infinite. Those in a plane are between pixels. Voxels are too
        coarse for that, so a volume's are measured to the cells themselves.
        """
        mask = self.geometry.grid.mask
        if not self.cells.is_volume:
            is_occupied = np.zeros_like(mask)
            is_occupied[*(indices[selection] for indices in self.pixel_indices)] = True
            return self._compute_distance_transform(is_occupied)
        distances = np.full(mask.shape, np.inf)
        distances[mask] = self.query_distances(
            self.grid_positions[selection], self.geometry.pixel_centres, max_distance
        )
        return distances

    def compute_cell_distances(self, raster: Bools, max_distance: float) -> Floats:
        """Return each cell's distance in spacings to the nearest true pixel of `raster`."""
        if not self.cells.is_volume:
            return np.asarray(self._compute_distance_transform(raster)[self.pixel_indices])
        pixel_centres = self.geometry.grid.get_pixel_centres(raster)
        return self.query_distances(pixel_centres, self.grid_positions, max_distance)

    def query_distances(self, targets: Floats, queries: Floats, max_distance: float) -> Floats:
        """Return the spacings from each of `queries` to the nearest of `targets`, or infinity if far."""
        spacing = self.geometry.spacing
        tree = cKDTree(targets, balanced_tree=False, compact_nodes=False)
        distances = self.work.map(
            lambda chunk: tree.query(queries[chunk], distance_upper_bound=max_distance * spacing)[0],
            split_indices(np.arange(len(queries))),
        )
        return np.asarray(np.concatenate(distances) / spacing)

    def _compute_distance_transform(self, raster: Bools) -> Floats:
        """Return each pixel's distance in spacings to the nearest true pixel of `raster`, or infinity."""
        if not raster.any():
            return np.full(raster.shape, np.inf)
        return np.asarray(ndimage.distance_transform_edt(~raster) * self.geometry.pixel_size_in_spacings)

    @cached_property
    def type_counts(self) -> Floats:
        """The number of cells, shape (n_blocks, n_types)."""
        return self.sum_by_type(np.ones(len(self.cells)))

    @cached_property
    def pixel_counts(self) -> Floats:
        """The size of each block in pixels, shape (n_blocks,)."""
        return self.count_pixels(self.geometry.grid.mask)

    @cached_property
    def pair_counts(self) -> Floats:
        """The number of pairs within GRAPH_RADIUS_UM, shape (n_blocks, n_types, n_types)."""
        return self.sum_by_block(
            partial(self.counter.count_pairs, distance=GRAPH_RADIUS_UM, symmetric=self.n_blocks == 1)
        )

    @cached_property
    def type_compartments(self) -> Ints:
        """For each type, the most common type of its compartment, shape (n_types,).

        The types are split into the two compartments that mix least, such as epithelium and stroma, by the
        sign of the leading eigenvector of their normalised modularity matrix (Newman 2006).
        """
        if self._type_compartments is not None:
            return self._type_compartments
        pair_counts = self.pair_counts.sum(axis=0)
        degrees = pair_counts.sum(axis=1)
        expected_products = np.outer(degrees, degrees)
        modularity = pair_counts - divide_or_fill(expected_products, degrees.sum())
        _, eigenvectors = np.linalg.eigh(divide_or_fill(modularity, np.sqrt(expected_products)))
        sides = eigenvectors[:, -1] > 0
        return np.asarray(((sides[:, None] == sides) * self.cells.counts).argmax(axis=1))

    @cached_property
    def ring_counts(self) -> Floats:
        """The edge-corrected number of pairs in each ring, shape (n_blocks, n_types, n_types, n_rings)."""
        return self.sum_by_block(
            partial(
                self.counter.count_pairs_by_ring,
                covariance=self.geometry.set_covariance,
                ring_width=RING_WIDTH_UM,
                n_rings=len(RING_RADII_UM),
                symmetric=self.n_blocks == 1,
            )
        )

    @cached_property
    def neighbours(self) -> Neighbours:
        """The NEIGHBOUR_COUNT nearest neighbours of each cell."""
        return find_nearest_cells(self.cells, NEIGHBOUR_COUNT, self.geometry.spacing, self.work)

    @cached_property
    def empty_space_distance(self) -> Floats:
        """A raster of the distance to the nearest cell, in spacings."""
        return self.compute_distance_map(slice(None), MAX_EMPTY_SPACE_DISTANCE)
