"""Patches of a training image, and the kernels that read them and blend them into the output.

A patch is a disc or ball of pixels. It is read from the training image under a rigid transform, and votes
on the output pixels around its site. Lengths are in pixels of the pyramid level. A flat image has one layer.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.vectors import Axes, Vector, add_scaled, combine, get_axes, get_vector, scale

from .patch_shapes import PatchShape

# A pixel has eight int8 channels, so that it is read as one uint64. Content channels are synthesised.
# Guidance channels are fixed by the output window, and constrain where a patch may be used.
CHANNEL_COUNT = 8
CONTENT_CHANNEL_COUNT = 6
CONTENT_CHANNELS = slice(0, CONTENT_CHANNEL_COUNT)
DENSITY_CHANNEL = 0
COMPOSITION_CHANNELS = slice(DENSITY_CHANNEL + 1, CONTENT_CHANNEL_COUNT)
GUIDANCE_CHANNELS = slice(CONTENT_CHANNEL_COUNT, CHANNEL_COUNT)
EDGE_GUIDANCE, LAYER_GUIDANCE = 0, 1  # indices within the guidance channels
MAX_CHANNEL_VALUE = 127
CONTENT_RMS = 32.0  # root mean square of a level's content, at which its extremes still fit in int8

GUIDANCE_WEIGHT = 6  # relative to a content channel, so that guidance dominates the matching cost
CHANNEL_WEIGHTS = np.ones(CHANNEL_COUNT, np.float32)
CHANNEL_WEIGHTS[GUIDANCE_CHANNELS] = GUIDANCE_WEIGHT


class TrainingImage(NamedTuple):
    """The rasterised exemplar at one pyramid level.

    Attributes
    ----------
    values : ndarray of uint64, shape (n_layers, n_rows, n_columns)
        Eight packed int8 channels per sample. The image is padded by `PatchShape.margin`.
    oversampling : float
        Samples per pixel, along each axis.
    """

    values: Ints
    oversampling: float


class PatchTransform(NamedTuple):
    """The rigid map from an offset d around a site to the exemplar position `centre + d @ axes`."""

    centre: Vector
    axes: Axes


class PatchTransforms(NamedTuple):
    """The `PatchTransform` of every site."""

    centre: Floats  # (n_sites, 3)
    axes: Floats  # (n_sites, 3, 3)


class VoteAccumulator(NamedTuple):
    """The output image, as a weighted mean of overlapping patches. It is padded, and flattened row by row.

    Attributes
    ----------
    weighted_sums : ndarray of float32, shape (n_output_pixels, CHANNEL_COUNT)
    total_weights : ndarray of float32, shape (n_output_pixels,)
    guidance : ndarray of int8, shape (n_output_pixels, 2)
        The guidance channels of the output window, which override the votes.
    channel_bias : ndarray of float32, shape (CHANNEL_COUNT,)
        Added to every target patch, to favour content that is under-represented in the output.
    site_pixels : ndarray of int, shape (n_sites,)
        The flat index of each site's pixel.
    pixel_offsets : ndarray of int, shape (n_patch_pixels,)
        From there to the flat index of each pixel of its patch.
    """

    weighted_sums: Floats
    total_weights: Floats
    guidance: Ints
    channel_bias: Floats
    site_pixels: Ints
    pixel_offsets: Ints


class PatchBuffers(NamedTuple):
    """Scratch arrays of one thread. Channel c of pixel p has the index `p * CHANNEL_COUNT + c`."""

    packed: Ints  # uint64 (n_patch_pixels,): the patch that was read last
    values: Ints  # an int8 view of `packed`
    sample_indices: Ints  # uint32 (n_patch_pixels,): its flat indices in the training image
    target: Floats  # float32, with the shape of `values`: the patch to be matched


def allocate_patch_buffers(shape: PatchShape) -> PatchBuffers:
    """Return uninitialised scratch arrays."""
    packed = np.empty(len(shape.vote_weights), np.uint64)
    target = np.empty(len(packed) * CHANNEL_COUNT, np.float32)
    return PatchBuffers(packed, packed.view(np.int8), np.empty(len(packed), np.uint32), target)


@compile_inline
def get_transform(transforms: PatchTransforms, site: int) -> PatchTransform:
    """Return the transform of the site with index `site`."""
    return PatchTransform(get_vector(transforms.centre, site), get_axes(transforms.axes, site))


@compile_inline
def apply_transform(transform: PatchTransform, offset: Vector) -> Vector:
    """Return the exemplar position that `transform` assigns to `offset` from its site."""
    return add_scaled(transform.centre, 1.0, combine(offset, transform.axes))


@compile_inline
def read_patch(
    image: TrainingImage, shape: PatchShape, transform: PatchTransform, buffers: PatchBuffers
) -> None:
    """Read the patch of `image` under `transform` into `buffers.values`, without interpolation."""
    centre = scale(image.oversampling, add_scaled(transform.centre, 1.0, shape.margin))
    offsets, sample_indices, (x_axis, y_axis, z_axis) = shape.offsets, buffers.sample_indices, transform.axes

    def locate_sample(pixel: int, axis: int, is_volume: bool) -> np.int32:
        position = (
            np.float32(centre[axis]) + np.float32(image.oversampling * x_axis[axis]) * offsets[0, pixel]
        )
        position += np.float32(image.oversampling * y_axis[axis]) * offsets[1, pixel]
        if is_volume:
            position += np.float32(image.oversampling * z_axis[axis]) * offsets[2, pixel]
        return np.int32(position)

    row_count, column_count = np.int32(image.values.shape[1]), np.int32(image.values.shape[2])
    if shape.dimensions == 2:
        for pixel in range(len(sample_indices)):
            row = locate_sample(pixel, 1, False)
            sample_indices[pixel] = np.int32(row * column_count) + locate_sample(pixel, 0, False)
    else:
        for pixel in range(len(sample_indices)):
            row = np.int32(locate_sample(pixel, 2, True) * row_count + locate_sample(pixel, 1, True))
            sample_indices[pixel] = np.int32(row * column_count) + locate_sample(pixel, 0, True)
    samples = image.values.reshape(-1)
    for pixel in range(len(sample_indices)):
        buffers.packed[pixel] = samples[sample_indices[pixel]]


@compile_inline
def read_target_patch(votes: VoteAccumulator, site: int, buffers: PatchBuffers) -> None:
    """Write the biased mean vote around `site`, and the guidance there, into `buffers.target`."""
    for pixel in range(len(votes.pixel_offsets)):
        index = np.uint32(votes.site_pixels[site] + votes.pixel_offsets[pixel])
        total_weight = max(votes.total_weights[index], np.float32(1e-3))
        for channel in range(CHANNEL_COUNT):
            mean_vote = votes.weighted_sums[index, channel] / total_weight
            buffers.target[pixel * CHANNEL_COUNT + channel] = mean_vote + votes.channel_bias[channel]
        for channel in range(CONTENT_CHANNEL_COUNT, CHANNEL_COUNT):
            guidance = votes.guidance[index, channel - CONTENT_CHANNEL_COUNT]
            buffers.target[pixel * CHANNEL_COUNT + channel] = guidance


@compile_inline
def add_vote(
    shape: PatchShape, votes: VoteAccumulator, site: int, buffers: PatchBuffers, sign: float
) -> None:
    """Add (`sign` = 1) or subtract (`sign` = -1) the vote of the patch in `buffers.values` at `site`."""
    for pixel in range(len(votes.pixel_offsets)):
        index = np.uint32(votes.site_pixels[site] + votes.pixel_offsets[pixel])
        weight = np.float32(sign) * shape.vote_weights[pixel]
        votes.total_weights[index] += weight
        for channel in range(CHANNEL_COUNT):
            votes.weighted_sums[index, channel] += weight * np.float32(
                buffers.values[pixel * CHANNEL_COUNT + channel]
            )


@compile_kernel
def accumulate_votes(
    image: TrainingImage,
    shape: PatchShape,
    transforms: PatchTransforms,
    votes: VoteAccumulator,
    buffers: PatchBuffers,
) -> None:
    """Add the vote of every site's patch to `votes`, in place."""
    for site in range(len(votes.site_pixels)):
        read_patch(image, shape, get_transform(transforms, site), buffers)
        add_vote(shape, votes, site, buffers, 1.0)
