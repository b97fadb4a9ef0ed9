"""Simulated tumour tissue: nests in stroma, and the same cell types without any structure."""

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats
from tissue_core.cells import Cells

from .packing import make_extent, sample_dense_lattice, sample_jammed_balls

NEST_TYPE_NAMES = ("CD8", "Stroma", "Tumor")
NEST_DENSITIES = {2: 31.25, 3: 500}  # per mm² and mm³, by dimensions; nests fill about a fifth of the tissue
MIN_NEST_RADIUS_UM, MAX_NEST_RADIUS_UM = 35.0, 55.0
NEST_MARGIN_UM = 12.0  # width of the CD8-rich band around a nest


def nests(seed: int, side: float = 400.0, lattice: bool = False, depth: float | None = None) -> Cells:
    """Simulate tumour nests of radius 35-55 µm with a CD8-rich margin, in sparse stroma.

    Parameters
    ----------
    seed : int
        Random seed.
    side : float
        Side of the square region in µm.
    lattice : bool
        Whether nests are a dense lattice (hexagonal, or face-centred cubic), rather than jammed cells.
    depth : float, optional
        The z extent in µm, which makes the result a volume.

    Returns
    -------
    Cells
        With radii, and the types CD8, Stroma and Tumor.
    """
    rng = np.random.default_rng(seed)
    extent = make_extent(side, depth)
    dimensions = len(extent)
    # A volume is thin beside a nest, so it includes the nests whose centres lie outside it.
    padding = 0.0 if depth is None else MAX_NEST_RADIUS_UM + NEST_MARGIN_UM
    n_nests = max(round(NEST_DENSITIES[dimensions] * (extent + 2 * padding).prod() / 1e3**dimensions), 1)
    nest_tree = cKDTree(rng.uniform(-padding, extent + padding, (n_nests, dimensions)))
    nest_radii = rng.uniform(MIN_NEST_RADIUS_UM, MAX_NEST_RADIUS_UM, n_nests)

    def compute_nest_distance(positions: Floats) -> Floats:
        """Return the signed distance to the nearest nest's boundary, which is negative inside."""
        distances, nest_indices = nest_tree.query(positions, list(range(1, min(n_nests, 4) + 1)))
        return np.asarray((distances - nest_radii[nest_indices]).min(axis=1))

    positions, radius = sample_jammed_balls(extent, rng)
    distance = compute_nest_distance(positions)
    nest_retention = np.where(distance > 4, 0.9, 0) if lattice else np.where(distance > 0, 0.7, 1)
    is_retained = rng.random(len(positions)) < np.where(distance > NEST_MARGIN_UM, 0.3, nest_retention)
    positions, radius = positions[is_retained], radius[is_retained]
    if lattice:
        lattice_positions = sample_dense_lattice(extent, rng)
        lattice_positions = lattice_positions[compute_nest_distance(lattice_positions) < 0]
        positions = np.vstack([positions, lattice_positions])
        radius = np.append(radius, rng.uniform(3.0, 3.6, len(lattice_positions)))
    distance = compute_nest_distance(positions)
    cd8_probability = np.select([distance < 0, distance < NEST_MARGIN_UM], [0.1, 0.7], 0.2)
    types = np.select([rng.random(len(positions)) < cd8_probability, distance < 0], [0, 2], 1)
    return Cells.from_positions(positions, types, NEST_TYPE_NAMES, radius)


def uniform(seed: int, n: int = 600, side: float = 400.0, depth: float | None = None) -> Cells:
    """Simulate homogeneous tissue: random sequential adsorption of discs or balls, with independent types.

    Parameters
    ----------
    seed : int
        Random seed.
    n : int
        Number of cells. The result has fewer if the region jams first.
    side : float
        Side of the square region in µm.
    depth : float, optional
        The z extent in µm, which makes the result a volume.

    Returns
    -------
    Cells
        With radii, and the types CD8, Stroma and Tumor.
    """
    rng = np.random.default_rng(seed)
    positions, radius = (values[:n] for values in sample_jammed_balls(make_extent(side, depth), rng))
    types = rng.choice(3, len(positions), p=(0.2, 0.5, 0.3))
    return Cells.from_positions(positions, types, NEST_TYPE_NAMES, radius)
