"""Packings of cells in a rectangle or a box that extends from the origin to `extent`."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_core.geometry.contacts import find_contact_pairs

LATTICE_PITCH_UM = 7.5
MIN_RADIUS_UM, MAX_RADIUS_UM = 3.5, 5.0
MIN_GAP_UM = 0.3  # between the surfaces of two cells
MAX_CONTACT_DISTANCE_UM = 2 * MAX_RADIUS_UM + MIN_GAP_UM
CANDIDATE_COUNTS = (0.3, 0.5, 1, 1, 2, 2, 4, 4, 4, 4)  # per reference measure, in each round of adsorption
REFERENCE_MEASURES = {2: 100, 3: 2000}  # in µm² and µm³, by dimensions


def make_extent(side: float, depth: float | None) -> Floats:
    """Return the sides in µm of a square, or of a box if `depth` is given; raise unless they are positive."""
    for name, length in (("side", side), ("depth", depth)):
        if length is not None and not 0 < length < np.inf:
            raise TissueError(f"{name} is {length:g}. Give a positive length in µm.")
    return np.array([side, side] if depth is None else [side, side, depth], float)


def crop_points(positions: Floats, extent: Floats) -> Floats:
    """Return those of `positions`, shape (n_points, d), that lie between the origin and `extent`."""
    return np.asarray(positions[((positions > 0) & (positions < extent)).all(axis=1)])


def sample_jammed_balls(extent: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the centres and radii of disjoint discs or balls close to jamming, in order of addition."""
    dimensions = len(extent)
    balls = np.empty((0, dimensions + 1))  # position and radius
    low, high = np.append(np.zeros(dimensions), MIN_RADIUS_UM), np.append(extent, MAX_RADIUS_UM)
    for relative_count in CANDIDATE_COUNTS:
        candidate_count = int(relative_count * extent.prod() / REFERENCE_MEASURES[dimensions]) + 1
        candidates = rng.uniform(low, high, (candidate_count, dimensions + 1))
        if len(balls):
            tree = cKDTree(balls[:, :-1])
            distances, nearest = tree.query(candidates[:, :-1], distance_upper_bound=MAX_CONTACT_DISTANCE_UM)
            min_distances = candidates[:, -1] + np.append(balls[:, -1], 0)[nearest] + MIN_GAP_UM
            candidates = candidates[distances > min_distances]
        balls = np.vstack([balls, candidates])
        earlier, later = find_contact_pairs(balls[:, :-1], MAX_CONTACT_DISTANCE_UM)
        distances = np.linalg.norm(balls[earlier, :-1] - balls[later, :-1], axis=1)
        gaps = distances - balls[earlier, -1] - balls[later, -1]
        balls = np.delete(balls, later[gaps < MIN_GAP_UM], axis=0)
    return balls[:, :-1], balls[:, -1]


def sample_dense_lattice(extent: Floats, rng: np.random.Generator) -> Floats:
    """Return a randomly rotated hexagonal or face-centred cubic lattice, with 0.5 µm of jitter."""
    if len(extent) == 2:
        steps = np.arange(-int(extent[0] / LATTICE_PITCH_UM) - 1, int(extent[0] / LATTICE_PITCH_UM) + 2)
        points = LATTICE_PITCH_UM * np.add.outer(steps, steps * np.exp(1j * np.pi / 3)).ravel()
        offsets = (points * np.exp(2j * np.pi * rng.random()))[:, None].view(float)
    else:
        step = LATTICE_PITCH_UM / np.sqrt(2)  # of the cubic grid, of which the lattice is every other point
        max_index = int(np.linalg.norm(extent) / 2 / step) + 1
        indices = np.indices((2 * max_index + 1,) * 3).reshape(3, -1).T - max_index
        offsets = Rotation.random(rng=rng).apply(step * indices[indices.sum(axis=1) % 2 == 0])
    return crop_points(offsets + extent / 2 + rng.normal(0, 0.5, offsets.shape), extent)
