"""Simulated lumens that are lined by one layer of epithelium: glands and tubes in stroma."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tissue_core.array_types import Bools, Floats
from tissue_core.cells import Cells
from tissue_core.geometry.balls import make_fibonacci_directions
from tissue_core.geometry.contacts import find_contact_pairs

from .packing import crop_points, make_extent, sample_jammed_balls

GLAND_TYPE_NAMES = ("Epithelium", "Immune", "Stroma")
GLAND_DENSITIES = {2: 50, 3: 830}  # per mm² and mm³, by dimensions; a section of the volume shows 50 per mm²
GLAND_RADIUS_BOUNDS_UM = (20.0, 40.0)
MIN_LUMEN_GAP_UM = 15.0
PADDING_UM = 40.0  # lumens are sampled this far outside the region, since they extend into it
LINING_PITCH_UM = 8.0  # distance between adjacent epithelial cells
LINING_JITTER_UM = 0.4
STROMA_CLEARANCE_UM = 8.5  # from the lining's centres to those of the stroma
INFLAMMATION_RADIUS_UM = 20.0  # from the lining's centres

TUBES_PER_MM2 = 90  # crossings of a section normal to z
TUBE_RADIUS_UM = 16.0
RING_PITCH_UM = LINING_PITCH_UM * np.sqrt(3) / 2  # staggered rings then form a hexagonal sheet
CURVATURE_SD_PER_UM = 1 / 130  # about each of two axes; sharper bends would crowd the cells on the inner side
CURVATURE_SMOOTHING_RINGS = 5
MIN_LINING_DISTANCE_UM = 5.5  # of two closer cells at a junction, one is removed


def glands(seed: int, side: float = 500.0, depth: float | None = None) -> Cells:
    """Simulate round lumens of radius 20-40 µm, each lined by one layer of epithelium, in stroma.

    Glands are placed at random without touching. One in three is inflamed: immune cells are concentrated
    within 20 µm of it.

    Parameters
    ----------
    seed : int
        Random seed.
    side : float
        Side of the square region in µm.
    depth : float, optional
        The z extent in µm, which makes the result a volume of closed acini.

    Returns
    -------
    Cells
        With radii, and the types Epithelium, Immune and Stroma.
    """
    rng = np.random.default_rng(seed)
    extent = make_extent(side, depth)
    centres, lumen_radii = _sample_lumens(extent, GLAND_DENSITIES[len(extent)], GLAND_RADIUS_BOUNDS_UM, rng)
    sample_directions = _sample_circle_directions if depth is None else _sample_sphere_directions
    lining = np.vstack(
        [
            centre + lumen_radius * sample_directions(lumen_radius, rng)
            for centre, lumen_radius in zip(centres, lumen_radii, strict=True)
        ]
    )
    lining = crop_points(lining + rng.normal(0, LINING_JITTER_UM, lining.shape), extent)

    positions, radius = sample_jammed_balls(extent, rng)
    centre_distances, nearest = cKDTree(centres).query(positions, list(range(1, min(len(centres), 4) + 1)))
    lumen_distances = centre_distances - lumen_radii[nearest]  # (n_cells, up to 4)
    is_gland_inflamed = rng.random(len(centres)) < 1 / 3
    is_inflamed = ((lumen_distances < INFLAMMATION_RADIUS_UM) & is_gland_inflamed[nearest]).any(axis=1)
    return _assemble_tissue(lining, positions, radius, lumen_distances.min(axis=1), is_inflamed, rng)


def tubes(seed: int, side: float = 400.0, depth: float = 200.0, aligned: bool = False) -> Cells:
    """Simulate a volume of tubes of radius 16 µm, each lined by one layer of epithelium, in stroma.

    Immune cells are concentrated within 20 µm of every tube. No tube ends inside the volume.

    Parameters
    ----------
    seed : int
        Random seed.
    side, depth : float
        The extent in µm along x and y, and along z.
    aligned : bool
        Whether the tubes are disjoint and parallel to z. Otherwise they wind in all directions, and their
        lumens join where they meet.

    Returns
    -------
    Cells
        A volume with radii, and the types Epithelium, Immune and Stroma.
    """
    rng = np.random.default_rng(seed)
    extent = make_extent(side, depth)
    centres, frames = _sample_parallel_axes(extent, rng) if aligned else _sample_winding_axis(extent, rng)
    axis_tree = cKDTree(centres)

    ring_size = round(2 * np.pi * TUBE_RADIUS_UM / LINING_PITCH_UM)
    angles = 2 * np.pi * (np.arange(ring_size) + np.arange(len(centres))[:, None] / 2) / ring_size
    directions = np.einsum("anc,nka->nck", np.array([np.cos(angles), np.sin(angles)]), frames[..., :2])
    lining = (centres[:, None] + TUBE_RADIUS_UM * directions).reshape(-1, 3)
    lining = crop_points(lining + rng.normal(0, LINING_JITTER_UM, lining.shape), extent)
    # Where tubes meet, the cells in another tube's lumen are removed, and then those that overlap.
    lining = lining[axis_tree.query(lining)[0] > TUBE_RADIUS_UM - LINING_PITCH_UM / 4]
    lining = np.delete(lining, find_contact_pairs(lining, MIN_LINING_DISTANCE_UM)[1], axis=0)

    positions, radius = sample_jammed_balls(extent, rng)
    lumen_distances = axis_tree.query(positions)[0] - TUBE_RADIUS_UM
    is_inflamed = lumen_distances < INFLAMMATION_RADIUS_UM
    return _assemble_tissue(lining, positions, radius, lumen_distances, is_inflamed, rng)


def _assemble_tissue(
    lining: Floats,
    positions: Floats,
    radius: Floats,
    lumen_distances: Floats,
    is_inflamed: Bools,
    rng: np.random.Generator,
) -> Cells:
    """Join the epithelium at `lining` with a thinned sample of the packed cells that lie outside lumens."""
    is_retained = (lumen_distances > STROMA_CLEARANCE_UM) & (
        rng.random(len(positions)) < np.where(is_inflamed, 0.9, 0.5)
    )
    stromal_types = np.where(rng.random(len(positions)) < np.where(is_inflamed, 0.7, 0.15), 1, 2)
    types = np.append(np.zeros(len(lining), int), stromal_types[is_retained])
    radius = np.append(rng.uniform(3.2, 3.8, len(lining)), radius[is_retained])
    return Cells.from_positions(np.vstack([lining, positions[is_retained]]), types, GLAND_TYPE_NAMES, radius)


def _sample_lumens(
    extent: Floats, density: float, radius_bounds: tuple[float, float], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the centres and radii of disjoint discs or balls, with `density` per mm² or mm³."""
    dimensions = len(extent)
    low = np.append(np.full(dimensions, -PADDING_UM), radius_bounds[0])
    high = np.append(extent + PADDING_UM, radius_bounds[1])
    lumens = np.empty((0, dimensions + 1))  # position and radius
    while len(lumens) < density * (extent + 2 * PADDING_UM).prod() / 1e3**dimensions:
        candidate = rng.uniform(low, high)
        distances = np.linalg.norm((lumens - candidate)[:, :-1], axis=1)
        if (distances > lumens[:, -1] + candidate[-1] + MIN_LUMEN_GAP_UM).all():
            lumens = np.vstack([lumens, candidate])
    return lumens[:, :-1], lumens[:, -1]


def _sample_circle_directions(radius: float, rng: np.random.Generator) -> Floats:
    """Return evenly spaced unit vectors, one for each cell that lines a circle of `radius` µm."""
    count = round(2 * np.pi * radius / LINING_PITCH_UM)
    angles = 2 * np.pi * (np.arange(count) + rng.random()) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _sample_sphere_directions(radius: float, rng: np.random.Generator) -> Floats:
    """Return a randomly rotated Fibonacci lattice of unit vectors, to line a sphere of `radius` µm."""
    count = round(4 * np.pi * radius**2 / LINING_PITCH_UM**2)
    return np.asarray(Rotation.random(rng=rng).apply(make_fibonacci_directions(count)))


def _sample_parallel_axes(extent: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the centres (n_rings, 3) and frames (n_rings, 3, 3) of the rings of tubes along z.

    A frame's last column is the tube's tangent.
    """
    xy, _ = _sample_lumens(extent[:2], TUBES_PER_MM2, (TUBE_RADIUS_UM, TUBE_RADIUS_UM), rng)
    heights = np.arange(-RING_PITCH_UM, extent[2] + RING_PITCH_UM, RING_PITCH_UM)
    z = (heights + rng.uniform(0, RING_PITCH_UM, (len(xy), 1))).ravel()
    frames = Rotation.from_rotvec(np.outer(rng.uniform(0, 2 * np.pi, len(xy)), (0, 0, 1))).as_matrix()
    return np.column_stack([xy.repeat(len(heights), axis=0), z]), frames.repeat(len(heights), axis=0)


def _sample_winding_axis(extent: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return ring centres and frames, as `_sample_parallel_axes` does, of one tube with random curvature.

    The padded box is periodic, so the tube crosses the volume many times. It starts and ends in the padding.
    """
    period = extent + 2 * PADDING_UM
    # Isotropic curves have twice as much length per volume as crossings per area.
    ring_count = int(2 * TUBES_PER_MM2 / 1e6 * period.prod() / RING_PITCH_UM) + 2
    curvatures = gaussian_filter1d(rng.normal(size=(ring_count, 2)), CURVATURE_SMOOTHING_RINGS, axis=0)
    curvatures *= CURVATURE_SD_PER_UM * np.sqrt(2 * np.sqrt(np.pi) * CURVATURE_SMOOTHING_RINGS)
    bends = Rotation.from_rotvec(np.pad(RING_PITCH_UM * curvatures, ((0, 0), (0, 1)))).as_matrix()
    frames = np.empty((ring_count, 3, 3))
    frame = Rotation.random(rng=rng).as_matrix()
    for ring_index, bend in enumerate(bends):
        frames[ring_index] = frame = frame @ bend
    start = rng.uniform(0, period) * (1, 1, 0)
    centres = (start + RING_PITCH_UM * frames[..., 2].cumsum(axis=0)) % period - PADDING_UM
    is_outside = (np.abs(centres - extent / 2) > extent / 2 + TUBE_RADIUS_UM).any(axis=1)
    stop = np.flatnonzero(is_outside)[-1] + 1
    return centres[:stop], frames[:stop]
