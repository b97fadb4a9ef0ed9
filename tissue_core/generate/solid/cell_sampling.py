"""From a solid texture to cells.

Each matched patch contributes the section's cells around its centre as candidates. Their density is the mean
over all matches, which is the expected intensity of each type. A stratified sample of them has exact counts.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.kernel_density import KernelDensityGrid, compute_edge_correction
from tissue_core.geometry.neighbours import split_into_chunks

from .texture import SolidTexture

PATCH_CORE_RADIUS = 2.5  # voxels; further from its centre, a patch agrees less with the map
MAX_CANDIDATES_PER_CELL = 8  # bounds the memory
SUPPORT_BANDWIDTH = 1.0  # cell spacings
FULL_SUPPORT_RATIO = 0.4  # of the enrichments; it allows for the noise of the one around the origin
CURVE_RESOLUTION = 0.25  # cell spacings: the resolution of the space-filling curve
POSITION_NOISE_SD = 0.02  # cell spacings; separates cells that took the same candidate


class Candidates(NamedTuple):
    """Possible cells of a volume."""

    positions: Floats  # (n_candidates, 3): in µm, in the output grid's frame
    origins: Ints  # (n_candidates,): indices of the exemplar's cells
    weights: Floats  # (n_candidates,): relative probabilities within a type


def collect_candidates(
    texture: SolidTexture, exemplar: Exemplar, grid: Grid, z_elongation: float, cell_count: int
) -> Candidates:
    """Copy the cells of the matched patches.

    Parameters
    ----------
    texture : SolidTexture
    exemplar : Exemplar
        The section.
    grid : Grid
        Of the output window.
    z_elongation : float
        Factor on the texture's z coordinates.
    cell_count : int
        The number of cells that will be selected.

    Returns
    -------
    Candidates
        Those inside the window.
    """
    dictionary = texture.dictionary
    core_radius = PATCH_CORE_RADIUS * dictionary.image.pixel_size
    pairs = cKDTree(dictionary.centres).sparse_distance_matrix(
        cKDTree(exemplar.cells.xy), core_radius, output_type="ndarray"
    )
    order = np.lexsort((pairs["j"], pairs["i"]))
    pair_entries, pair_cells = pairs["i"][order], pairs["j"][order]
    offsets = exemplar.cells.xy[pair_cells] - dictionary.centres[pair_entries]
    plane_offsets = np.einsum("pij,pj->pi", dictionary.axes[pair_entries], offsets)  # along a stencil's axes
    entry_sizes = np.bincount(pair_entries, minlength=len(dictionary.centres))
    entry_starts = np.cumsum(entry_sizes) - entry_sizes
    # Patches keep a distance from the section's edge, so they hold the cells there less often.
    cell_weights = np.minimum(
        len(pair_cells) / len(exemplar.cells) / np.bincount(pair_cells).clip(min=1), 1.5
    )

    available_count = sum(int(entry_sizes[plane.entries].sum()) for plane in texture.matches)
    used_fraction = MAX_CANDIDATES_PER_CELL * cell_count / max(available_count, 1)
    positions, origins = [], []
    for stencil, sites, entries in texture.matches:
        sizes = entry_sizes[entries[: int(used_fraction * len(entries)) + 1]]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        rows = entry_starts[entries[owners]] + np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
        plane_positions = sites[owners] * texture.voxel_size + np.einsum(
            "pi,ij->pj", plane_offsets[rows], stencil.axes
        )
        plane_positions = plane_positions % texture.period * (1, 1, z_elongation)
        is_inside = grid.interpolate_signed_distance(plane_positions)[0] > 0
        positions.append(plane_positions[is_inside])
        origins.append(pair_cells[rows[is_inside]])
    all_origins = np.concatenate(origins)
    return Candidates(np.vstack(positions), all_origins, cell_weights[all_origins])


def compute_support(candidates: Candidates, exemplar: Exemplar, grid: Grid, spacing: float) -> Floats:
    """Measure whether the other candidates support each one. A few patches are always matched badly.

    Parameters
    ----------
    candidates : Candidates
    exemplar : Exemplar
    grid : Grid
    spacing : float
        Typical distance between the cells of the volume, in µm.

    Returns
    -------
    ndarray, shape (n_candidates,)
        1 if a candidate's type is about as enriched around it as around its origin, and near 0 if far less.
    """
    cells, bandwidth = exemplar.cells, SUPPORT_BANDWIDTH * spacing
    source_enrichment = _compute_enrichment(cells.xy, cells.types, len(cells.names), exemplar.grid, bandwidth)
    enrichment = _compute_enrichment(
        candidates.positions, cells.types[candidates.origins], len(cells.names), grid, bandwidth
    )
    return np.asarray(
        np.minimum(
            (enrichment + 0.01) / (FULL_SUPPORT_RATIO * source_enrichment[candidates.origins] + 0.01), 1
        )
        ** 2
    )


def _compute_enrichment(positions: Floats, types: Ints, n_types: int, grid: Grid, bandwidth: float) -> Floats:
    """Return the density of each point's type around it, without itself, over that type's mean density."""
    density = KernelDensityGrid.from_points(positions, types, n_types, grid.extent, bandwidth)
    local_counts = np.empty(len(types))
    for chunk in split_into_chunks(len(types)):
        sums = np.empty((chunk.stop - chunk.start, n_types), np.float32)
        density.interpolate_leave_one_out(positions[chunk], types[chunk], sums, 0)
        local_counts[chunk] = sums[np.arange(len(sums)), types[chunk]].clip(min=0)
    mean_counts = np.bincount(types) * density.pitch**grid.dimensions / grid.window.measure
    coverage = compute_edge_correction(grid, grid.mask, bandwidth).interpolate(positions)[:, 0]
    full_coverage = coverage.max(initial=0)
    return np.asarray(
        local_counts / mean_counts[types] * full_coverage / coverage.clip(min=0.1 * full_coverage)
    )


def sample_uniform_candidates(origins: Ints, grid: Grid, rng: np.random.Generator) -> Candidates:
    """Return a candidate for each of the exemplar cells `origins`, anywhere in the window."""
    positions = rng.choice(grid.get_pixel_centres(grid.mask), len(origins))
    positions += rng.uniform(-0.5, 0.5, positions.shape) * grid.step
    return Candidates(positions, origins, np.ones(len(origins)))


def select_candidates(
    candidates: Candidates, groups: Ints, group_counts: Ints, spacing: float, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Draw a sample of each group of candidates that is stratified along a Z-order curve.

    Parameters
    ----------
    candidates : Candidates
    groups : ndarray of int, shape (n_candidates,)
    group_counts : ndarray of int, shape (n_groups,)
        The size of each group's sample. A group with a positive size must have a candidate.
    spacing : float
        Typical distance between cells in µm.
    rng : numpy.random.Generator

    Returns
    -------
    positions : ndarray, shape (n_cells, 3)
    origins : ndarray of int, shape (n_cells,)
    """
    curve_keys = _compute_z_order_keys((candidates.positions / (CURVE_RESOLUTION * spacing)).astype(np.int64))
    order = np.argsort(curve_keys, kind="stable")
    order = order[np.argsort(groups[order].astype(np.int16), kind="stable")]  # NumPy radix-sorts int16
    group_members = np.split(order, np.cumsum(np.bincount(groups, minlength=len(group_counts)))[:-1])
    samples = []
    for members, count in zip(group_members, group_counts, strict=True):
        if count:
            cumulative_weights = np.cumsum(candidates.weights[members])
            quantiles = (np.arange(count) + rng.random(count)) / count
            samples.append(members[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])])
    selected = np.concatenate(samples)
    selected = selected[np.argsort(curve_keys[selected], kind="stable")]
    noise = rng.normal(0, POSITION_NOISE_SD * spacing, (len(selected), 3))
    return candidates.positions[selected] + noise, candidates.origins[selected]


def _compute_z_order_keys(coordinates: Ints) -> Ints:
    """Interleave the bits of the non-negative `coordinates`, shape (n, 3); shape (n,)."""
    values = np.arange(coordinates.max() + 1)
    spread = np.zeros_like(values)
    for bit in range(len(values).bit_length()):
        spread |= (values >> bit & 1) << 3 * bit
    x, y, z = coordinates.T
    return np.asarray(spread[x] | spread[y] << 1 | spread[z] << 2)
