"""A dictionary of a section's patches in random orientations, organised for nearest-neighbour search.

A patch's key is its leading principal components and its layer coordinate. Repeated median splits group the
entries into leaves of equal size, so a search compares a key with each leaf's mean, and scans a few leaves.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_inline, compile_kernel
from tissue_core.geometry.blocks import assign_point_blocks
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.vectors import sample_axes
from tissue_core.model import LayerCoordinate

from .planes import PATCH_RADIUS, PLANE_STENCILS
from .section_image import CHANNEL_COUNT, IMAGE_MARGIN, SectionImage, evaluate_layers

LEAF_COUNT, LEAF_SIZE = 128, 128
KEY_LENGTH = 24  # a multiple of 4, by which the search is unrolled
LAYER_ELEMENT = KEY_LENGTH - 1
LAYER_WEIGHT = 3.0  # per standard deviation of the layer coordinate; two random patches are about 1.4 apart
MATCH_SIGMA = 0.7 * PATCH_RADIUS  # of the Gaussian that weights a patch's pixels in its key
TRAINING_ENTRY_COUNT = 2_000  # for the principal components
RIDGE_FRACTION = 0.012  # of the mean variance, in the regression of keys on a stencil's values
EDGE_CLEARANCE = 2.5  # pixels between a patch's centre and the window's edge, if the window is wide enough
USAGE_BIN_SIZE = 2.0  # pixels
MIN_BIN_ENTRY_COUNT = 8  # on average; a large section gets larger bins


class SearchIndex(NamedTuple):
    """What a search needs. A squared distance to a key k is, but for a constant, `norm + k @ coefficients`.

    Attributes
    ----------
    leaf_coefficients : ndarray of float32, shape (KEY_LENGTH, LEAF_COUNT)
    leaf_norms : ndarray of float32, shape (LEAF_COUNT,)
    entry_coefficients : ndarray of float32, shape (LEAF_COUNT, KEY_LENGTH, LEAF_SIZE)
    entry_norms : ndarray of float32, shape (LEAF_COUNT, LEAF_SIZE)
    usage_bins : ndarray of uint32, shape (LEAF_COUNT, LEAF_SIZE)
        The part of the section that each entry lies in.
    """

    leaf_coefficients: Floats
    leaf_norms: Floats
    entry_coefficients: Floats
    entry_norms: Floats
    usage_bins: Ints


class PatchDictionary(NamedTuple):
    """The patches of one pyramid level. Entry e is in leaf `e // LEAF_SIZE`.

    Attributes
    ----------
    image : SectionImage
    centres : ndarray, shape (n_entries, 2)
        In µm.
    axes : ndarray, shape (n_entries, 2, 2)
        The orthonormal images in the section of a stencil's two axes.
    samplers : ndarray of float32, shape (n_entries, 3, 2)
        The two axes and the centre, in samples of the image.
    projections : list of ndarray of float32, shape (KEY_LENGTH - 1, n_voxels * CHANNEL_COUNT)
        For each of `PLANE_STENCILS`, from its values to a key.
    search_index : SearchIndex
    bin_fractions : ndarray, shape (n_bins,)
        The fraction of the entries in each usage bin.
    """

    image: SectionImage
    centres: Floats
    axes: Floats
    samplers: Floats
    projections: list[Floats]
    search_index: SearchIndex
    bin_fractions: Floats


def build_patch_dictionary(
    exemplar: Exemplar, layer_coordinate: LayerCoordinate, image: SectionImage, rng: np.random.Generator
) -> PatchDictionary:
    """Sample and index the patches of `image`, the raster of `exemplar`."""
    grid, entry_count = exemplar.grid, LEAF_COUNT * LEAF_SIZE
    clearance = min(EDGE_CLEARANCE * image.pixel_size, float(np.median(grid.signed_distance[grid.mask])) / 2)
    pixels = grid.get_pixel_centres(grid.mask & (grid.signed_distance >= clearance))
    centres = pixels[
        ((np.arange(entry_count) + rng.random(entry_count)) * (len(pixels) / entry_count)).astype(int)
    ]
    centres = rng.permutation(centres + rng.uniform(-0.5, 0.5, centres.shape) * grid.step)
    axes = sample_axes(entry_count, 2, rng)[:, :2, :2]
    samplers = np.hstack([axes * image.pixel_size, centres[:, None] + IMAGE_MARGIN * image.pixel_size])
    samplers = (samplers / image.sample_pitch).astype(np.float32)

    keys, projections = _fit_keys(image, samplers)
    keys = np.column_stack([keys, LAYER_WEIGHT * evaluate_layers(layer_coordinate, centres, grid.extent)])
    order = _split_into_leaves(keys)
    leaf_keys, centres = keys[order].astype(np.float32), centres[order.ravel()]
    leaf_means = leaf_keys.mean(axis=1)
    bin_size = max(
        USAGE_BIN_SIZE * image.pixel_size, grid.window.width * (MIN_BIN_ENTRY_COUNT / entry_count) ** 0.5
    )
    usage_bins = np.unique_inverse(assign_point_blocks(centres, bin_size)).inverse_indices
    index = SearchIndex(
        leaf_coefficients=np.ascontiguousarray(-2 * leaf_means.T),
        leaf_norms=(leaf_means**2).sum(axis=1),
        entry_coefficients=np.ascontiguousarray(-2 * leaf_keys.transpose(0, 2, 1)),
        entry_norms=(leaf_keys**2).sum(axis=2),
        usage_bins=usage_bins.reshape(order.shape).astype(np.uint32),
    )
    bin_fractions = np.bincount(usage_bins) / entry_count
    return PatchDictionary(
        image, centres, axes[order.ravel()], samplers[order.ravel()], projections, index, bin_fractions
    )


def _fit_keys(image: SectionImage, samplers: Floats) -> tuple[Floats, list[Floats]]:
    """Return each entry's principal components, and the projection that estimates them from each stencil."""
    coordinates = PLANE_STENCILS[0].coordinates
    weights = np.exp(-(coordinates**2).sum(axis=1) / (2 * MATCH_SIGMA**2))
    scales = np.sqrt(weights / weights.sum()).repeat(CHANNEL_COUNT)
    is_used = np.tile(image.channel_sd > 0, len(coordinates))  # a channel without signal is 0 throughout
    patches = _read_patches(image.values, samplers, coordinates)
    keys = np.zeros((len(samplers), KEY_LENGTH - 1), np.float32)
    if is_used.any():
        training = patches[:TRAINING_ENTRY_COUNT, is_used] * scales[is_used]
        components = np.linalg.eigh(training.T @ training)[1][:, :-KEY_LENGTH:-1]
        keys = patches[:, is_used] @ (components * scales[is_used, None])

    projection_by_size = {}  # stencils of equal size have equal coordinates
    for stencil in PLANE_STENCILS:
        if len(stencil.offsets) not in projection_by_size:
            values = _read_patches(image.values, samplers[:TRAINING_ENTRY_COUNT], stencil.coordinates)
            gram = values.T @ values
            gram += (RIDGE_FRACTION * np.trace(gram) / len(gram) + 1e-6) * np.eye(len(gram), dtype=np.float32)
            projection = np.linalg.solve(gram, values.T @ keys[:TRAINING_ENTRY_COUNT])
            projection_by_size[len(stencil.offsets)] = np.ascontiguousarray(projection.T, np.float32)
    return keys, [projection_by_size[len(stencil.offsets)] for stencil in PLANE_STENCILS]


def _split_into_leaves(keys: Floats) -> Ints:
    """Return each leaf's entries, (LEAF_COUNT, LEAF_SIZE), by median splits along principal axes."""
    order = np.arange(len(keys))[None]
    while len(order) < LEAF_COUNT:
        deviations = keys[order] - keys[order].mean(axis=1, keepdims=True)
        principal_axes = np.linalg.eigh(deviations.transpose(0, 2, 1) @ deviations)[1][:, :, -1:]
        ranks = np.argsort((deviations @ principal_axes)[..., 0], axis=1, kind="stable")
        order = np.take_along_axis(order, ranks, axis=1).reshape(2 * len(order), -1)
    return order


@compile_inline
def locate_sample(
    samplers: Floats, entry: int, coordinates: Floats, voxel: int
) -> tuple[np.uint32, np.uint32]:
    """Return the row and column of the image that the patch `entry` has at a stencil's `voxel`."""
    u, v = coordinates[voxel, 0], coordinates[voxel, 1]
    column = samplers[entry, 2, 0] + u * samplers[entry, 0, 0] + v * samplers[entry, 1, 0]
    row = samplers[entry, 2, 1] + u * samplers[entry, 0, 1] + v * samplers[entry, 1, 1]
    return np.uint32(np.int32(row)), np.uint32(np.int32(column))


@compile_kernel
def _read_patches(values: Floats, samplers: Floats, coordinates: Floats) -> Floats:
    """Return the image `values` at the `coordinates` of each patch; (n_entries, n_voxels * CHANNEL_COUNT)."""
    patches = np.empty((len(samplers), len(coordinates) * CHANNEL_COUNT), np.float32)
    for entry in range(len(samplers)):
        for voxel in range(len(coordinates)):
            row, column = locate_sample(samplers, entry, coordinates, voxel)
            for channel in range(CHANNEL_COUNT):
                patches[entry, voxel * CHANNEL_COUNT + channel] = values[row, column, channel]
    return patches
