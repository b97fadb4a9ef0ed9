"""The rotation-invariant key of a patch: the mean of each channel in a few zones of its canonical frame.

The frame's x axis is the patch's dominant gradient. In a volume, its y axis is the perpendicular direction
of greatest curvature. The signs of y and z are ambiguous, so a search tries each. Lengths are in pixels.
"""

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.compilation import compile_inline
from tissue_core.geometry.vectors import (
    ZERO_MATRIX,
    ZERO_VECTOR,
    Axes,
    Vector,
    add_outer_product,
    add_scaled,
    combine,
    cross,
    dot,
    find_eigenvector,
    get_vector,
    normalise,
    scale,
)

from .patch_shapes import PatchShape
from .patches import CHANNEL_COUNT, MAX_CHANNEL_VALUE


@compile_inline
def _find_dominant_gradient(shape: PatchShape, patch: Floats) -> Vector:
    """Return the unit vector along which the channels of `patch` change most."""
    # Opposite gradients of two channels add up in the tensor, which gives an axis. The magnitude-weighted
    # sum of the gradients selects one of its two directions.
    tensor, gradient_sum = add_outer_product(ZERO_MATRIX, 1e-6, (1.0, 0.0, 0.0)), ZERO_VECTOR
    for channel in range(CHANNEL_COUNT):
        x = y = z = np.float32(0)
        for pixel in range(len(shape.vote_weights)):
            value = patch[pixel * CHANNEL_COUNT + channel] * shape.vote_weights[pixel]
            x += value * shape.offsets[0, pixel]
            y += value * shape.offsets[1, pixel]
            z += value * shape.offsets[2, pixel]
        gradient = np.float64(x), np.float64(y), np.float64(z)
        tensor = add_outer_product(tensor, 1.0, gradient)
        gradient_sum = add_scaled(gradient_sum, np.sqrt(dot(gradient, gradient)), gradient)
    axis = find_eigenvector(tensor, True)
    return axis if dot(axis, gradient_sum) >= 0 else scale(-1.0, axis)


@compile_inline
def _find_curvature_angle(shape: PatchShape, patch: Floats, u_axis: Vector, v_axis: Vector) -> float:
    """Return the angle from `u_axis` towards `v_axis` of the second harmonic of `patch` in their plane."""
    u_x, u_y, u_z = np.float32(u_axis[0]), np.float32(u_axis[1]), np.float32(u_axis[2])
    v_x, v_y, v_z = np.float32(v_axis[0]), np.float32(v_axis[1]), np.float32(v_axis[2])
    offsets, harmonic_sum = shape.offsets, 0j
    for channel in range(CHANNEL_COUNT):
        cosine_sum = sine_sum = np.float32(0)
        for pixel in range(len(shape.vote_weights)):
            u = offsets[0, pixel] * u_x + offsets[1, pixel] * u_y + offsets[2, pixel] * u_z
            v = offsets[0, pixel] * v_x + offsets[1, pixel] * v_y + offsets[2, pixel] * v_z
            value = patch[pixel * CHANNEL_COUNT + channel] * shape.vote_weights[pixel]
            cosine_sum += value * (u * u - v * v)
            sine_sum += value * (u * v)
        harmonic = complex(cosine_sum, 2 * sine_sum)
        harmonic_sum += harmonic * abs(harmonic)
    return float(np.arctan2(harmonic_sum.imag, harmonic_sum.real) / 2)


@compile_inline
def _find_canonical_frame(shape: PatchShape, patch: Floats) -> Axes:
    """Return the axes of the canonical frame of `patch`."""
    x_axis = _find_dominant_gradient(shape, patch)
    y_axis = normalise(cross((0.0, 0.0, 1.0) if abs(x_axis[2]) < 0.9 else (1.0, 0.0, 0.0), x_axis))
    if shape.dimensions == 3:
        z_axis = cross(x_axis, y_axis)
        angle = _find_curvature_angle(shape, patch, y_axis, z_axis)
        y_axis = add_scaled(scale(np.cos(angle), y_axis), np.sin(angle), z_axis)
    return x_axis, y_axis, cross(x_axis, y_axis)


@compile_inline
def compute_key(shape: PatchShape, patch: Floats, key: Floats) -> Axes:
    """Compute the key and the canonical frame of a patch.

    Parameters
    ----------
    shape : PatchShape
    patch : ndarray of float32, shape (n_patch_pixels * CHANNEL_COUNT,)
    key : ndarray of float32, shape (n_zones * CHANNEL_COUNT,)
        Output. Channel c of zone z has the index `z * CHANNEL_COUNT + c`.

    Returns
    -------
    tuple
        The axes of the frame.
    """
    frame, offsets = _find_canonical_frame(shape, patch), shape.offsets
    for zone in range(len(shape.zone_centres)):
        centre = combine(get_vector(shape.zone_centres, zone), frame)
        x, y, z = np.float32(centre[0]), np.float32(centre[1]), np.float32(centre[2])
        first_element, total_weight = np.uint32(zone * CHANNEL_COUNT), np.float32(0)
        for channel in range(np.uint32(CHANNEL_COUNT)):
            key[first_element + channel] = 0
        for pixel in range(len(shape.vote_weights)):
            squared_distance = (
                (offsets[0, pixel] - x) ** 2 + (offsets[1, pixel] - y) ** 2 + (offsets[2, pixel] - z) ** 2
            )
            weight = np.float32(shape.zone_radius**2) - squared_distance
            if weight > 0:
                total_weight += weight
                for channel in range(np.uint32(CHANNEL_COUNT)):
                    key[first_element + channel] += weight * patch[np.uint32(pixel * CHANNEL_COUNT) + channel]
        for channel in range(np.uint32(CHANNEL_COUNT)):
            zone_mean = key[first_element + channel] / total_weight
            key[first_element + channel] = min(max(zone_mean, -MAX_CHANNEL_VALUE), MAX_CHANNEL_VALUE)
    return frame
