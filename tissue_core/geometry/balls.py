"""Discs and balls: their measures, and random directions."""

import numpy as np

from tissue_core.array_types import Floats

UNIT_BALL_MEASURES = {2: np.pi, 3: 4 / 3 * np.pi}  # by number of dimensions
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))  # a spiral with this increment covers a disc evenly


def convert_radius(planar_radius: float, dimensions: int) -> float:
    """Return the radius, in cell spacings, of a ball with as many cells as a disc of `planar_radius`."""
    return planar_radius if dimensions == 2 else float(np.cbrt(0.75 * planar_radius**2))


def sample_directions(shape: tuple[int, ...], dimensions: int, rng: np.random.Generator) -> Floats:
    """Return uniformly distributed unit vectors, with the shape (*`shape`, `dimensions`)."""
    vectors = rng.normal(size=(*shape, dimensions))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def make_fibonacci_directions(count: int) -> Floats:
    """Return `count` unit vectors that cover the sphere evenly, with the shape (count, 3)."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angles, ring_radii = GOLDEN_ANGLE * np.arange(count), np.sqrt(1 - z**2)
    return np.column_stack([ring_radii * np.cos(angles), ring_radii * np.sin(angles), z])
