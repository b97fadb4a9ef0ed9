"""Point transfer: from an arrangement of patches to a point pattern with exact type counts.

Each site owns a tile, its Voronoi cell in the lattice, and a seam is the border between two tiles.
The steps are:

1. Collect candidates: the cells of each site's patch that fall in its tile or just beyond a seam.
2. Give each a priority, which is low for duplicates along the seams.
3. Warp the pattern smoothly, so that neighbourhoods are not exact copies of the exemplar's.
4. Insert the large cells, if any, and discard the candidates that they cover.
5. Select the required number of small cells by priority.
6. Relabel a few of them, so that every type has exactly its target count.

A large cell spans several tiles, so the patches reproduce its cavity only approximately. Each large cell
of the exemplar is therefore filled with *fillers*: copies of the small cells around it. They are candidates
like any other, and remain wherever no large cell is inserted, so that no cavity is left empty.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.exemplar import Exemplar, sort_spatially
from tissue_core.geometry.fillers import add_fillers
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.hard_core import compute_separation_ratios
from tissue_core.geometry.large_cell_insertion import LargeCellInserter
from tissue_core.geometry.neighbours import query_knn
from tissue_core.geometry.pattern import PointPattern
from tissue_core.geometry.quantile_matching import compute_group_quantiles, sort_within_groups
from tissue_core.work import Work

from .patches import PatchTransforms
from .pyramid import PyramidLevel
from .training_image import reflect_pad_points
from .warp import apply_shear_warp

# A candidate's priority is its seam distance in cell spacings, plus its clearance from 0 to 1. So a cell
# from beyond a seam that fills a gap outranks a cell inside its tile that crowds another.
MAX_SEAM_OVERLAP = 0.5  # cell spacings beyond a seam within which cells are candidates
MAX_TYPE_BONUS = MAX_SEAM_OVERLAP  # the most that a type's deficit or surplus adds to or subtracts from it
MAX_TILE_RADIUS = 2.24  # pixels, from a site to the farthest corner of its tile in either lattice
WINDOW_EDGE_FACTOR = 4  # the window's edge is a seam too, with proportionally less overlap
COMPETITOR_COUNT = 4  # nearest candidates that determine the clearance
MAX_COMPETITOR_OVERLAP = 0.2  # cell spacings; a candidate further beyond a seam is unlikely to be selected
DUPLICATE_THRESHOLD = 0.2  # a candidate with less clearance is a duplicate of its competitor
DUPLICATE_PENALTY = 10  # exceeds the range of priorities, so duplicates are selected last

# In cell spacings. With these values, few neighbourhoods remain copies and linings remain smooth.
WARP_WAVELENGTH = 24.0
WARP_AMPLITUDES = {2: 0.75, 3: 0.5}  # by dimensions; the many seams of a volume already change most cells
# Loosely packed cells of a volume would still be copies after that warp, so they are also jittered. This is
# the standard deviation along each axis, as a fraction of the gap between a cell's hard core and the next.
JITTER_FRACTION = 0.45
WARP_TAPER_WIDTH = 3  # the amplitude falls to 0 at the window's edge, so that cells stay inside

FALLBACK_TRIALS_PER_CELL = 4  # random positions for a large cell, in case the patches have too few cavities


class _Candidates(NamedTuple):
    """Cells that may become part of the pattern."""

    positions: Floats  # (n_candidates, d): in µm, in the output grid's frame
    origins: Ints  # (n_candidates,): indices of the exemplar's cells
    points: Ints  # (n_candidates,): indices of the exemplar's cells and fillers
    seam_distance: Floats  # (n_candidates,): in µm, positive inside the site's tile


class PointTransfer:
    """Copies the cells of an exemplar's patches into an output window. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
    level : PyramidLevel
        The finest pyramid level, which the patch transforms refer to.
    grid : Grid
        Of the output window.
    target_counts : ndarray of int, shape (n_types,)
    warp_strength : float
        Fraction of the full amplitude to apply, from 0 to 1.
    """

    def __init__(
        self, exemplar: Exemplar, level: PyramidLevel, grid: Grid, target_counts: Ints, warp_strength: float
    ) -> None:
        self._exemplar = exemplar
        self._level = level
        self._grid = grid
        self._large_cells = LargeCellInserter(exemplar, target_counts)
        self._small_counts = self._large_cells.small_counts
        self._points = add_fillers(exemplar)
        self._warp_amplitude = WARP_AMPLITUDES[grid.dimensions] * exemplar.spacing * warp_strength
        # The cells are padded like the training image, since a patch may extend beyond the bounding box.
        padded_positions, self._padded_points = reflect_pad_points(
            self._points.positions, exemplar.grid.extent, level.shape.margin[0] * level.pixel_size
        )
        self._padded_tree = cKDTree(padded_positions / level.pixel_size, balanced_tree=False)

    def transfer(self, transforms: PatchTransforms, rng: np.random.Generator, work: Work) -> PointPattern:
        """Build the point pattern of an arrangement of patches.

        Parameters
        ----------
        transforms : PatchTransforms
            One for each site of the level.
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        PointPattern
            In the output grid's frame, spatially sorted, with exactly `target_counts` cells of each type.
        """
        candidates = self._collect_candidates(transforms)
        priority = self._compute_priorities(candidates, rng, work)
        candidates = candidates._replace(positions=self._warp_positions(candidates, rng))
        large_positions, is_available = self._insert_large_cells(candidates, rng)

        available = np.flatnonzero(is_available)
        available_types = self._exemplar.cells.types[candidates.origins[available]]
        selected = available[self._select_candidates(available_types, priority[available])]
        positions = np.vstack([candidates.positions[selected], large_positions])
        origins = np.r_[candidates.origins[selected], self._large_cells.origins]
        types = np.r_[self._assign_exact_types(candidates.origins[selected], rng), self._large_cells.types]
        order = sort_spatially(positions, self._exemplar.spacing)
        return PointPattern(
            positions[order], types[order], self._exemplar.radius[origins[order]], origins[order]
        )

    def _insert_large_cells(self, candidates: _Candidates, rng: np.random.Generator) -> tuple[Floats, Bools]:
        """Return the large cells' positions, and whether each candidate is small and not covered by them."""
        exemplar, large_cells = self._exemplar, self._large_cells
        is_small = ~exemplar.is_large[candidates.origins]
        if not len(large_cells.origins):
            return np.empty((0, self._grid.dimensions)), is_small

        # Shape (n_candidates,).
        hosts = self._points.hosts[candidates.points]
        cavity_types = np.where(hosts < 0, -1, exemplar.cells.types[hosts])
        cavity_radii = self._points.cavity_radii[candidates.points]
        is_obstacle = (cavity_types < 0) & (candidates.seam_distance > 0)
        obstacle_tree = cKDTree(candidates.positions[is_obstacle], balanced_tree=False)

        def get_trials(cell_type: int, count: int) -> tuple[Floats, Floats]:
            fallbacks = rng.choice(len(candidates.positions), FALLBACK_TRIALS_PER_CELL * count)
            trials = np.r_[np.flatnonzero(cavity_types == cell_type), fallbacks]
            obstacle_distance, _ = obstacle_tree.query(candidates.positions[trials])
            return candidates.positions[trials], np.minimum(obstacle_distance, cavity_radii[trials])

        large_positions = large_cells.insert(get_trials, self._grid)
        origins = np.r_[candidates.origins[is_small], large_cells.origins]
        is_covered = exemplar.hard_core.large_cell_core.find_covered(
            np.vstack([candidates.positions[is_small], large_positions]),
            exemplar.cells.types[origins],
            exemplar.radius[origins],
        )
        is_available = is_small.copy()
        is_available[is_small] = ~is_covered[: is_small.sum()]
        # If all are covered, relaxation has to move them out instead.
        return large_positions, is_available if is_available.any() else is_small

    def _collect_candidates(self, transforms: PatchTransforms) -> _Candidates:
        """Return the cells of every patch that are at most `MAX_SEAM_OVERLAP` outside its site's tile."""
        pixel_size, max_overlap_um = self._level.pixel_size, MAX_SEAM_OVERLAP * self._exemplar.spacing

        # Find the (site, cell) pairs within a ball around each patch centre. The arrays below have one
        # element per pair. At a tile's corner, the overlap extends up to 1.3 times as far.
        dimensions = self._grid.dimensions
        search_radius = MAX_TILE_RADIUS + 1.3 * max_overlap_um / pixel_size
        centres, axes = transforms.centre[:, :dimensions], transforms.axes[:, :dimensions, :dimensions]
        pairs = cKDTree(centres).sparse_distance_matrix(
            self._padded_tree, search_radius, output_type="ndarray"
        )
        sites, padded_cells = pairs["i"], pairs["j"]

        # Invert each patch's transform, to get the cell's offset from the site in pixels.
        offset = np.einsum("pij,pj->pi", axes[sites], self._padded_tree.data[padded_cells] - centres[sites])
        positions = (self._level.sites.positions[sites, :dimensions] + offset) * pixel_size

        # By symmetry, the nearest seam is the bisector to an adjacent site in the positive orthant.
        adjacent_offsets = self._level.shape.adjacent_offsets[:, :dimensions]
        absolute_offset, tile_distance = np.abs(offset), np.full(len(offset), np.inf)
        for adjacent in adjacent_offsets[(adjacent_offsets >= 0).all(axis=1)]:
            length = np.linalg.norm(adjacent)
            tile_distance = np.minimum(
                tile_distance, length / 2 - np.einsum("pi,i->p", absolute_offset, adjacent / length)
            )
        edge_distance, _ = self._grid.interpolate_signed_distance(positions)
        seam_distance = np.minimum(tile_distance * pixel_size, WINDOW_EDGE_FACTOR * edge_distance)

        kept = np.flatnonzero(seam_distance > -max_overlap_um)
        points = self._padded_points[padded_cells[kept]]
        return _Candidates(
            positions=positions[kept].clip(0, self._grid.extent),
            origins=self._points.origins[points],
            points=points,
            seam_distance=seam_distance[kept],
        )

    def _compute_priorities(self, candidates: _Candidates, rng: np.random.Generator, work: Work) -> Floats:
        """Return the priority of each candidate; shape (n_candidates,).

        A candidate's competitors are its neighbours with a greater seam distance. Its clearance is the
        distance to the nearest competitor, relative to their nearest-neighbour distances in the exemplar.
        """
        exemplar = self._exemplar
        tie_breaker = 1e-6 * rng.random(len(candidates.positions))
        seam_distance = candidates.seam_distance / exemplar.spacing + tie_breaker
        nearest_distance = exemplar.neighbours.distance[candidates.origins, 0] + 1e-3

        # Shape (n_candidates, COMPETITOR_COUNT).
        neighbours = query_knn(candidates.positions, COMPETITOR_COUNT, exemplar.spacing, work)
        expected_distance = np.minimum(nearest_distance[:, None], nearest_distance[neighbours.indices])
        relative_distance = neighbours.distance / expected_distance
        neighbour_seam_distance = seam_distance[neighbours.indices]
        has_precedence = neighbour_seam_distance > seam_distance[:, None]
        is_competitor = has_precedence & (neighbour_seam_distance > -MAX_COMPETITOR_OVERLAP)

        clearance = np.where(is_competitor, relative_distance, 1).min(axis=1).clip(max=1)
        is_duplicate = clearance < DUPLICATE_THRESHOLD
        return np.asarray(seam_distance + clearance - DUPLICATE_PENALTY * is_duplicate)

    def _select_candidates(self, types: Ints, priority: Floats) -> Ints:
        """Return the indices of one candidate for each small cell, repeating some if there are too few.

        Each type's priorities are shifted by a bounded bonus, which brings its count close to the target.
        """
        total_count = int(self._small_counts.sum())
        overall_cutoff = np.sort(priority)[-min(total_count, len(priority))]

        # Shape (n_types,). A type's cutoff is the priority of the last candidate that its target includes.
        candidate_counts = np.bincount(types, minlength=len(self._small_counts))
        surplus_counts = (candidate_counts - self._small_counts).clip(min=0)
        cutoff_ranks = np.cumsum(candidate_counts) - 1 - surplus_counts
        type_cutoffs = priority[sort_within_groups(types, -priority)[cutoff_ranks]]
        type_bonus = (overall_cutoff - type_cutoffs).clip(-MAX_TYPE_BONUS, MAX_TYPE_BONUS)

        return np.resize(np.argsort(-priority - type_bonus[types]), total_count)

    def _warp_positions(self, candidates: _Candidates, rng: np.random.Generator) -> Floats:
        """Return the positions of `candidates` after a smooth random deformation within the window."""
        exemplar, positions, spacing = self._exemplar, candidates.positions, self._exemplar.spacing
        edge_distance, _ = self._grid.interpolate_signed_distance(positions)
        amplitude = self._warp_amplitude * (edge_distance / (WARP_TAPER_WIDTH * spacing)).clip(0, 1)
        warped_positions = apply_shear_warp(positions, WARP_WAVELENGTH * spacing, amplitude, rng)
        if self._grid.dimensions == 3:
            separations = compute_separation_ratios(exemplar.radius, exemplar.neighbours)[candidates.origins]
            nearest_distances = exemplar.neighbours.distance[candidates.origins, 0]
            gaps = nearest_distances * (1 - exemplar.hard_core.kappa / (separations + 1e-9))
            warped_positions += (
                JITTER_FRACTION * gaps.clip(0, spacing / 3)[:, None] * rng.normal(size=positions.shape)
            )
        self._grid.reflect_into_window(warped_positions)
        return warped_positions

    def _assign_exact_types(self, origins: Ints, rng: np.random.Generator) -> Ints:
        """Return the types of the cells `origins`, relabelled so that they have the target counts.

        A type with a deficit takes cells from types with a surplus. It prefers cells that have many
        neighbours of the deficient type in the exemplar.
        """
        exemplar_types = self._exemplar.cells.types
        types = exemplar_types[origins]  # (n_cells,)
        neighbour_types = exemplar_types[self._exemplar.neighbours.indices[origins]]  # (n_cells, k)
        surplus = np.bincount(types, minlength=len(self._small_counts)) - self._small_counts

        for deficient_type in np.flatnonzero(surplus < 0):
            eligible = np.flatnonzero(surplus[types] > 0)
            eligible_types = types[eligible]
            affinity = (neighbour_types[eligible] == deficient_type).sum(axis=1) + rng.random(len(eligible))

            # No type gives up more cells than its surplus.
            type_sizes = np.bincount(eligible_types)[eligible_types]
            rank_in_type = compute_group_quantiles(eligible_types, -affinity) * type_sizes
            is_available = rank_in_type < surplus[eligible_types]

            deficit = -surplus[deficient_type]
            relabelled = eligible[is_available][np.argsort(-affinity[is_available])[:deficit]]
            surplus -= np.bincount(types[relabelled], minlength=len(surplus))
            types[relabelled] = deficient_type
            surplus[deficient_type] = 0
        return types
