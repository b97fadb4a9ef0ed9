"""Vectors and 3 × 3 matrices for kernels, as tuples that stay in registers.

They have three components in either dimension. In a flat tissue, z is 0 and the z axis is fixed.
"""

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.compilation import compile_inline

Vector = tuple[float, float, float]
Axes = tuple[Vector, Vector, Vector]  # rows; those of a rotation are the images of the x, y and z axes
ZERO_VECTOR = (0.0, 0.0, 0.0)
ZERO_MATRIX = (ZERO_VECTOR, ZERO_VECTOR, ZERO_VECTOR)


def pad_vectors(vectors: Floats) -> Floats:
    """Return `vectors`, shape (..., d), with three components."""
    padded = np.zeros((*vectors.shape[:-1], 3))
    padded[..., : vectors.shape[-1]] = vectors
    return padded


def sample_axes(count: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """Sample uniformly distributed rotations and reflections in `dimensions`; shape (count, 3, 3)."""
    orthogonal, triangular = np.linalg.qr(rng.normal(size=(count, dimensions, dimensions)))
    axes = np.tile(np.eye(3), (count, 1, 1))
    axes[:, :dimensions, :dimensions] = orthogonal * np.sign(np.diagonal(triangular, 0, 1, 2))[:, None]
    return axes


@compile_inline
def get_vector(vectors: Floats, index: int) -> Vector:
    """Return row `index` of `vectors`, shape (n, 3)."""
    return np.float64(vectors[index, 0]), np.float64(vectors[index, 1]), np.float64(vectors[index, 2])


@compile_inline
def set_vector(vectors: Floats, index: int, vector: Vector) -> None:
    """Write row `index` of `vectors`, shape (n, 3)."""
    vectors[index, 0], vectors[index, 1], vectors[index, 2] = vector


@compile_inline
def get_axes(axes: Floats, index: int) -> Axes:
    """Return matrix `index` of `axes`, shape (n, 3, 3)."""
    matrix = axes[index]
    return get_vector(matrix, 0), get_vector(matrix, 1), get_vector(matrix, 2)


@compile_inline
def set_axes(axes: Floats, index: int, value: Axes) -> None:
    """Write matrix `index` of `axes`, shape (n, 3, 3)."""
    matrix = axes[index]
    for row in range(3):
        set_vector(matrix, row, value[row])


@compile_inline
def add_scaled(first: Vector, factor: float, second: Vector) -> Vector:
    """Return `first + factor * second`."""
    return first[0] + factor * second[0], first[1] + factor * second[1], first[2] + factor * second[2]


@compile_inline
def scale(factor: float, vector: Vector) -> Vector:
    """Return `factor * vector`."""
    return factor * vector[0], factor * vector[1], factor * vector[2]


@compile_inline
def dot(first: Vector, second: Vector) -> float:
    """Return the scalar product."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


@compile_inline
def cross(first: Vector, second: Vector) -> Vector:
    """Return the vector product."""
    (x1, y1, z1), (x2, y2, z2) = first, second
    return y1 * z2 - z1 * y2, z1 * x2 - x1 * z2, x1 * y2 - y1 * x2


@compile_inline
def normalise(vector: Vector) -> Vector:
    """Return `vector` with unit length, or 0 if it is 0."""
    return scale(1 / np.sqrt(dot(vector, vector) + 1e-300), vector)


@compile_inline
def combine(weights: Vector, axes: Axes) -> Vector:
    """Return `weights @ axes`."""
    return add_scaled(add_scaled(scale(weights[0], axes[0]), weights[1], axes[1]), weights[2], axes[2])


@compile_inline
def multiply(first: Axes, second: Axes) -> Axes:
    """Return the matrix product `first @ second`."""
    return combine(first[0], second), combine(first[1], second), combine(first[2], second)


@compile_inline
def transpose(axes: Axes) -> Axes:
    """Return the transposed matrix, which is the inverse of an orthonormal one."""
    x, y, z = axes
    return (x[0], y[0], z[0]), (x[1], y[1], z[1]), (x[2], y[2], z[2])


@compile_inline
def rotate(axes: Axes, angles: Vector) -> Axes:
    """Return `axes` after a small rotation, by about `angles` radians around x, y and z (a Cayley map)."""
    factor = 1 / (1 + dot(angles, angles) / 4)

    def rotate_axis(axis: Vector) -> Vector:
        tangent = cross(angles, axis)
        return add_scaled(axis, factor, add_scaled(tangent, 0.5, cross(angles, tangent)))

    return rotate_axis(axes[0]), rotate_axis(axes[1]), rotate_axis(axes[2])


@compile_inline
def find_eigenvector(matrix: Axes, is_largest: bool) -> Vector:
    """Return the unit eigenvector of the largest or the smallest eigenvalue of a symmetric `matrix`."""
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = matrix
    # The eigenvalues of the traceless part are 2 spread cos(angle + 2 pi k / 3).
    mean = (xx + yy + zz) / 3
    x, y, z = (xx - mean, xy, xz), (xy, yy - mean, yz), (xz, yz, zz - mean)
    spread = np.sqrt((dot(x, x) + dot(y, y) + dot(z, z)) / 6) + 1e-30
    angle = np.arccos(min(max(dot(x, cross(y, z)) / (2 * spread**3), -1.0), 1.0)) / 3
    value = 2 * spread * np.cos(angle if is_largest else angle + 2 * np.pi / 3)

    # The eigenvector is perpendicular to every row of the singular matrix.
    x, y, z = (x[0] - value, xy, xz), (xy, y[1] - value, yz), (xz, yz, z[2] - value)
    best = (1e-60, 0.0, 0.0)
    for candidate in (cross(x, y), cross(y, z), cross(z, x)):
        best = candidate if dot(candidate, candidate) > dot(best, best) else best
    return normalise(best)


@compile_inline
def add_outer_product(matrix: Axes, weight: float, vector: Vector) -> Axes:
    """Return `matrix + weight * outer(vector, vector)`."""
    return (
        add_scaled(matrix[0], weight * vector[0], vector),
        add_scaled(matrix[1], weight * vector[1], vector),
        add_scaled(matrix[2], weight * vector[2], vector),
    )
