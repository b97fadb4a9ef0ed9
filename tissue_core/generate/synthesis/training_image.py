"""Rasterisation of the exemplar into the training image from which patches are read.

The content channels are the square root of the cell density, and five axes of type composition. The guidance
channels are the proximity of the window's edge, and the layer coordinate. The image is padded by reflection
at the bounding box, because a straight crop through the tissue is not a tissue boundary.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.kernel_density import KernelDensityGrid, blur_field, make_gaussian_taps
from tissue_core.geometry.structure_tensor import compute_structure_tensor
from tissue_core.model import LayerCoordinate

from .patch_shapes import PatchShape
from .patches import (
    CHANNEL_COUNT,
    COMPOSITION_CHANNELS,
    CONTENT_CHANNEL_COUNT,
    CONTENT_CHANNELS,
    CONTENT_RMS,
    DENSITY_CHANNEL,
    EDGE_GUIDANCE,
    GUIDANCE_CHANNELS,
    LAYER_GUIDANCE,
    MAX_CHANNEL_VALUE,
    TrainingImage,
)

# In pixels. At the finest level, a single layer of cells becomes a ridge and one cell is barely visible.
SMOOTHING_BANDWIDTH = 0.65
SITE_SMOOTHING_SIGMA = 1.5  # in grid nodes; averages the content over about the area of one site
KERNEL_MARGIN = 4  # pixels of mirror images, beyond which the smoothing kernels have no weight
# Samples per pixel and axis, by dimensions, so that a rotated patch needs no interpolation.
OVERSAMPLING_FACTORS = {2: 2.5, 3: 2.0}
MAX_SAMPLE_COUNT = 8_000_000  # per level, to bound memory; a whole slide is oversampled less

COMPOSITION_AXIS_COUNT = CONTENT_CHANNEL_COUNT - 1
COMPOSITION_WEIGHT = 0.6  # relative to density
# In the type embedding. Subtypes of one epithelium lie closer than this; epithelium and stroma do not.
MAX_SIMILAR_TYPE_DISTANCE = 0.55
DENSITY_OFFSET = 0.05  # cells per squared spacing; keeps the division by the root density finite

GUIDANCE_SCALE = 3 * CONTENT_RMS  # the step at a tissue boundary, and one SD of the layer coordinate
CROP_RAMP_HEIGHT = CONTENT_RMS / 2  # a weak ramp at the bounding box, so it crops shapes as in the exemplar
# Edge guidance beyond the bounding box. Mirror images would enlarge cropped structures, so the exemplar's
# padding mismatches the output's interior. The output's padding lies midway, and so accepts either.
EXEMPLAR_PADDING_VALUE = 120  # near the largest channel value; with half of it, nests came out 10% too small
OUTPUT_PADDING_VALUE = (CROP_RAMP_HEIGHT + EXEMPLAR_PADDING_VALUE) / 2


def embed_types(exemplar: Exemplar) -> Floats:
    """Embed the cell types by correspondence analysis of their nearest-neighbour counts.

    Types that intermix get similar coordinates, so patches match by the kind of tissue and not cell by cell.

    Parameters
    ----------
    exemplar : Exemplar

    Returns
    -------
    ndarray, shape (n_types, COMPOSITION_AXIS_COUNT)
        Coordinates on the leading axes, padded with zeros if there are fewer types than axes.
    """
    counts = exemplar.neighbour_type_counts  # (n_types, n_types)
    joint_frequency = (counts + counts.T) / (2 * counts.sum())
    root_marginal = np.sqrt(joint_frequency.sum(axis=1) + 1e-12)
    root_expected = np.outer(root_marginal, root_marginal)
    standardised_residuals = joint_frequency / root_expected - root_expected

    eigenvalues, eigenvectors = np.linalg.eigh(standardised_residuals)  # in ascending order
    coordinates = eigenvectors / root_marginal[:, None] * np.maximum(eigenvalues, 0)
    embedding = coordinates[:, ::-1][:, :COMPOSITION_AXIS_COUNT]
    # Limit the norm to 2, or a rare and tightly clustered type would dominate the matching cost.
    embedding /= np.sqrt(1 + (embedding**2).sum(axis=1, keepdims=True) / 4)
    return np.pad(embedding, ((0, 0), (0, COMPOSITION_AXIS_COUNT - embedding.shape[1])))


def find_similar_types(type_embedding: Floats) -> Bools:
    """Return whether each two types intermix, from `embed_types`; shape (n_types, n_types)."""
    return np.asarray(cdist(type_embedding, type_embedding) <= MAX_SIMILAR_TYPE_DISTANCE)


def build_training_image(
    exemplar: Exemplar,
    shape: PatchShape,
    type_embedding: Floats,
    layer_coordinate: LayerCoordinate,
    pixel_size: float,
) -> tuple[TrainingImage, KernelDensityGrid]:
    """Rasterise the exemplar at one pyramid level.

    Parameters
    ----------
    exemplar : Exemplar
    shape : PatchShape
    type_embedding : ndarray, shape (n_types, COMPOSITION_AXIS_COUNT)
        From `embed_types`.
    layer_coordinate : LayerCoordinate
    pixel_size : float
        In µm.

    Returns
    -------
    image : TrainingImage
    site_content : KernelDensityGrid
        The content that a site receives from a patch at each position. It has the image's gain, and its
        coordinates are pixels from the origin, plus `KERNEL_MARGIN`.
    """
    grid, margin, dimensions = exemplar.grid, shape.margin[0] * pixel_size, shape.dimensions
    min_sample_pitch = min(float(grid.extent.prod() / MAX_SAMPLE_COUNT) ** (1 / dimensions), pixel_size)
    sample_pitch = max(pixel_size / OVERSAMPLING_FACTORS[dimensions], min_sample_pitch)
    sample_axes = [
        np.arange(0.5, (side + 2 * margin) / sample_pitch + 1) * sample_pitch - margin for side in grid.extent
    ]
    density = _smooth_type_marks(exemplar, type_embedding, pixel_size)
    density_factor = (exemplar.spacing / density.pitch) ** dimensions  # converts to cells per spacing ** d

    # The last axis holds the content channels. The square root stabilises the variance of counts.
    content = density.interpolate_on_lattice(
        *(
            reflect_into_interval(axis, side) + KERNEL_MARGIN * pixel_size
            for axis, side in zip(sample_axes, grid.extent, strict=True)
        )
    )
    content *= np.float32(density_factor)
    root_density = np.sqrt(content[..., DENSITY_CHANNEL] + np.float32(DENSITY_OFFSET))
    content[..., DENSITY_CHANNEL] = root_density
    content[..., COMPOSITION_CHANNELS] /= root_density[..., None]

    # Standardise the content over a subsample of the pixels that are inside the tissue.
    guidance = compute_guidance(
        grid, shape, layer_coordinate, sample_axes, pixel_size, EXEMPLAR_PADDING_VALUE
    )
    subsample = (slice(None, None, 3),) * dimensions
    edge_sample = guidance[subsample][..., EDGE_GUIDANCE]
    tissue_sample = content[subsample][edge_sample <= edge_sample.min() + GUIDANCE_SCALE / 2]
    content -= tissue_sample.mean(axis=0)
    gain = CONTENT_RMS / (np.sqrt(tissue_sample.var(axis=0).sum()) + 1e-6)
    content *= gain

    channels = np.empty((*content.shape[:-1], CHANNEL_COUNT), np.int8)
    channels[..., CONTENT_CHANNELS] = np.rint(
        content.clip(-MAX_CHANNEL_VALUE, MAX_CHANNEL_VALUE, out=content)
    )
    channels[..., GUIDANCE_CHANNELS] = guidance
    image = TrainingImage(
        channels.view(np.uint64).reshape(-1, *content.shape[-3:-1]), pixel_size / sample_pitch
    )

    site_taps = make_gaussian_taps(SITE_SMOOTHING_SIGMA, 8)
    site_field = blur_field(density.field, site_taps) * np.float32(gain * density_factor)
    return image, KernelDensityGrid(site_field, density.pitch / pixel_size)


def _smooth_type_marks(exemplar: Exemplar, type_embedding: Floats, pixel_size: float) -> KernelDensityGrid:
    """Return the kernel sum of each content channel, in µm from `KERNEL_MARGIN` before the origin."""
    extent, margin = exemplar.grid.extent, KERNEL_MARGIN * pixel_size
    positions, cell_indices = reflect_pad_points(exemplar.cells.positions, extent, margin)
    type_marks = np.ones((len(type_embedding), CONTENT_CHANNEL_COUNT), np.float32)
    type_marks[:, COMPOSITION_CHANNELS] = COMPOSITION_WEIGHT * type_embedding
    marks = type_marks[exemplar.cells.types[cell_indices]]  # (n_points, CONTENT_CHANNEL_COUNT)

    # Each cell becomes one weighted point per channel.
    repeated_positions = (positions + margin).repeat(CONTENT_CHANNEL_COUNT, axis=0)
    channels = np.tile(np.arange(CONTENT_CHANNEL_COUNT, dtype=np.int32), len(positions))
    bandwidth = SMOOTHING_BANDWIDTH * pixel_size
    return KernelDensityGrid.from_points(
        repeated_positions, channels, CONTENT_CHANNEL_COUNT, extent + 2 * margin, bandwidth, marks.ravel()
    )


def compute_guidance(
    grid: Grid,
    shape: PatchShape,
    layer_coordinate: LayerCoordinate,
    sample_axes: Sequence[Floats],
    pixel_size: float,
    padding_value: float,
) -> Ints:
    """Evaluate the guidance channels of a window on a rectangular lattice.

    Parameters
    ----------
    grid : Grid
    shape : PatchShape
    layer_coordinate : LayerCoordinate
    sample_axes : list of d ndarrays
        x, y and z in µm in the grid's frame. Coordinates outside the bounding box are reflected into it.
    pixel_size : float
        Of the pyramid level, in µm.
    padding_value : float
        The least edge guidance outside the bounding box.

    Returns
    -------
    ndarray of int8, shape ([n_layers,] n_rows, n_columns, 2)
        The last axis is indexed by `EDGE_GUIDANCE` and `LAYER_GUIDANCE`.
    """
    # Each list has one array for each axis, shaped so that they broadcast to the lattice.
    samples = np.ix_(*sample_axes[::-1])[::-1]
    reflected = [reflect_into_interval(axis, side) for axis, side in zip(samples, grid.extent, strict=True)]
    guidance = np.zeros((*(len(axis) for axis in sample_axes[::-1]), 2), np.int8)
    if not grid.mask.all():
        filter_size = int(2 * pixel_size / grid.pixel_size) | 1  # odd
        background = ndimage.uniform_filter((~grid.mask).astype(np.float32), filter_size)
        for axis, (coordinates, step) in enumerate(zip(reflected[::-1], grid.step[::-1], strict=True)):
            background = background.take((coordinates.ravel() / step).astype(int), axis, mode="clip")
        guidance[..., EDGE_GUIDANCE] = GUIDANCE_SCALE * background

    for sample, coordinates, side in zip(samples, reflected, grid.extent, strict=True):
        box_distance = np.minimum(coordinates, side - coordinates)
        crop_ramp = CROP_RAMP_HEIGHT * (1 - box_distance / (shape.radius * pixel_size)).clip(min=0)
        crop_guidance = np.where((sample < 0) | (sample > side), padding_value, crop_ramp).astype(np.int8)
        guidance[..., EDGE_GUIDANCE] = np.maximum(guidance[..., EDGE_GUIDANCE], crop_guidance)

    scaled = [
        (2 * axis / side - 1).astype(np.float32) for axis, side in zip(reflected, grid.extent, strict=True)
    ]
    layer_value = GUIDANCE_SCALE * layer_coordinate.strength * layer_coordinate.evaluate(*scaled)
    guidance[..., LAYER_GUIDANCE] = np.clip(layer_value, -MAX_CHANNEL_VALUE, MAX_CHANNEL_VALUE)
    return guidance


def reflect_into_interval(coordinates: Floats, length: float | Floats) -> Floats:
    """Map `coordinates` into [0, `length`] by repeated reflection at both ends."""
    return np.asarray(length - np.abs(coordinates % (2 * length) - length))


def compute_image_anisotropy(image: TrainingImage, shape: PatchShape) -> Floats:
    """Measure the anisotropy of the content inside the tissue.

    Parameters
    ----------
    image : TrainingImage
    shape : PatchShape

    Returns
    -------
    ndarray, shape (3, 3)
        The traceless part of the normalised structure tensor. That of a flat image is 0 along z.
    """
    margin, dimensions = int(shape.margin[0] * image.oversampling), shape.dimensions
    samples = image.values if dimensions == 3 else image.values[0]
    channels = samples[(slice(margin, -margin, 2),) * dimensions][..., None].copy().view(np.int8)
    is_tissue = channels[..., GUIDANCE_CHANNELS][..., EDGE_GUIDANCE] <= CONTENT_RMS
    tensor = compute_structure_tensor(channels[..., CONTENT_CHANNELS].astype(np.float32), is_tissue)
    return np.pad(tensor - np.eye(dimensions) / dimensions, (0, 3 - dimensions))


def reflect_pad_points(positions: Floats, extent: Floats, margin: float) -> tuple[Floats, Ints]:
    """Pad a point pattern with its mirror images in the sides of its bounding box.

    Parameters
    ----------
    positions : ndarray, shape (n_points, d)
        Between the origin and `extent`, in µm.
    extent : ndarray, shape (d,)
    margin : float
        Width of the padding in µm. It may exceed `extent`.

    Returns
    -------
    padded_positions : ndarray, shape (n_padded, d)
        The points and their images.
    point_indices : ndarray of int, shape (n_padded,)
        For each of them, the row of `positions` that it is an image of.
    """
    point_indices = np.arange(len(positions))
    for axis, length in enumerate(extent):
        max_period = int(margin / length) + 1
        image_positions, image_indices = [], []
        for period in range(-max_period, max_period + 1):
            coordinates = period * length + (
                length - positions[:, axis] if period % 2 else positions[:, axis]
            )
            kept = np.flatnonzero((coordinates >= -margin) & (coordinates <= length + margin))
            reflected_positions = positions[kept]
            reflected_positions[:, axis] = coordinates[kept]
            image_positions.append(reflected_positions)
            image_indices.append(point_indices[kept])
        positions, point_indices = np.concatenate(image_positions), np.concatenate(image_indices)
    return positions, point_indices
