"""Coarse-to-fine patch synthesis (multiple-point simulation): a new arrangement of the exemplar's structures.

Each pyramid level covers the output window with overlapping patches of the exemplar, starting from the result
of the next coarser level. Three constraints make the result novel and representative: no patch stays near its
position in the exemplar, no coherent region is longer than a few patches, and each part of the exemplar is
used about as often as its bootstrap weight specifies. The first two are relaxed, in proportion to the
retention, for structures that occur only once; those stay in position.

References
----------
Kwatra, Essa, Bobick and Kwatra (2005). Texture optimization for example-based synthesis. ACM Transactions on
Graphics 24(3).
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.kernel_density import KernelDensityGrid
from tissue_core.geometry.vectors import pad_vectors, sample_axes
from tissue_core.model import LayerCoordinate
from tissue_core.statistics.summary.numerics import divide_or_fill
from tissue_core.work import Work

from .patch_index import (
    PatchIndex,
    UsageBins,
    allocate_key_buffers,
    build_patch_index,
    compute_strip_order_keys,
    locate_usage_bins,
)
from .patch_lattice import (
    RETAINED_THRESHOLD,
    SiteLattice,
    build_site_lattice,
    estimate_inside_fractions,
    make_staggered_points,
    split_into_bands,
)
from .patch_shapes import PATCH_SHAPES, PatchShape
from .patches import (
    CHANNEL_COUNT,
    CONTENT_CHANNELS,
    CONTENT_RMS,
    PatchTransforms,
    TrainingImage,
    VoteAccumulator,
    accumulate_votes,
    allocate_patch_buffers,
)
from .patchmatch import MatchState, UsageHistogram, compute_mismatch_weights, run_sweep
from .training_image import (
    KERNEL_MARGIN,
    OUTPUT_PADDING_VALUE,
    build_training_image,
    compute_guidance,
    compute_image_anisotropy,
    reflect_into_interval,
)

FINEST_PIXEL_SIZE = 0.8  # cell spacings, so that a patch contains a small gland
MAX_RADIUS_FRACTION = 0.3  # of the exemplar's width: the radius of the largest patch and coherent region
MAX_COHERENT_LENGTH = 6  # patch radii
MIN_DISPLACEMENT = 12.0  # cell spacings; with less, a layered region is reproduced gland for gland
# Vote weight of a level's initial image. The overlapping patches together have a weight of about 3.
PRIOR_WEIGHT, COPY_PRIOR_WEIGHT = 0.3, 8.0
RETAINED_PRIOR_WEIGHT = 3.0  # added at a retention of 1
RETENTION_SMOOTHING = 1.5  # pixels, so that a structure is retained only at the levels that resolve it
# In cell spacings, at the finest level: a retained structure is still rebuilt from other cells of its own.
RETAINED_MIN_DISPLACEMENT = 2.5
MIN_RETENTION_LENGTH = 4.0  # pixels, the distance between sites; it applies at coarse levels


class SearchSettings(NamedTuple):
    """The settings of PatchMatch that depend on the number of dimensions."""

    sweep_count: int  # per level
    usage_penalty: float  # for a bin that is used twice as often as expected
    seam_penalty: float  # for a patch that continues no neighbour, in the last sweep of the finest level


# Nearly every cell of a 3D tile is near a seam, so continuing a neighbour matters more. The seam penalty
# rises late, because early on it would leave structures cut open.
SEARCH_SETTINGS = {
    2: SearchSettings(sweep_count=8, usage_penalty=0.5 * CONTENT_RMS**2, seam_penalty=0.0),
    3: SearchSettings(sweep_count=6, usage_penalty=0.15 * CONTENT_RMS**2, seam_penalty=0.5 * CONTENT_RMS**2),
}


class PyramidLevel(NamedTuple):
    """What all replicates share at one scale. Lengths other than `pixel_size` are in pixels."""

    pixel_size: float  # µm
    shape: PatchShape
    is_finest: bool

    # The exemplar.
    image: TrainingImage
    site_content: KernelDensityGrid
    mean_content: Floats  # (CONTENT_CHANNEL_COUNT,)
    patch_index: PatchIndex
    usage_bins: UsageBins
    anisotropy: Floats  # (3, 3)
    bin_retention: Floats  # (n_usage_bins,)
    retention_length: float

    # The output window.
    sites: SiteLattice
    bands: list[Ints]
    inside_fractions: Floats  # (n_sites,): of each site's Voronoi cell
    guidance: Ints  # ([n_layers,] n_rows, n_columns, 2)
    prior_weights: Floats  # (n_output_pixels,)


class PatchSynthesiser:
    """Samples arrangements of an exemplar's patches over an output window. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
    layer_coordinate : LayerCoordinate
    type_embedding : ndarray, shape (n_types, n_axes)
        From `embed_types`.
    retention : ndarray, with the shape of the exemplar's grid
        From 0 to 1: how strongly each location keeps its position. It must be 0 if the window is resized.
    grid : Grid
        Of the output window.
    copies_layout : bool
        If true, there is one level, whose prior is the exemplar itself. Its patches have half the usual size,
        so that one contains only a segment of a lining, for which a match exists elsewhere.
    work : Work

    Attributes
    ----------
    levels : list of PyramidLevel
        From coarsest to finest.
    """

    def __init__(
        self,
        exemplar: Exemplar,
        layer_coordinate: LayerCoordinate,
        type_embedding: Floats,
        retention: Floats,
        grid: Grid,
        copies_layout: bool,
        work: Work,
    ) -> None:
        self._exemplar = exemplar
        self._layer_coordinate = layer_coordinate
        self._grid = grid
        self._copies_layout = copies_layout
        self._type_embedding = type_embedding
        self._retention = retention
        self._exemplar_width = exemplar.grid.window.width
        self._shape = PATCH_SHAPES[grid.dimensions]

        max_pixel_size = MAX_RADIUS_FRACTION * self._exemplar_width / self._shape.radius
        min_pixel_size = min(
            FINEST_PIXEL_SIZE * exemplar.spacing / (2 if copies_layout else 1), max_pixel_size
        )
        level_count = 1 if copies_layout else int(np.ceil(np.log2(max_pixel_size / min_pixel_size))) + 1
        pixel_sizes = np.geomspace(min_pixel_size, max_pixel_size, level_count).tolist()
        self._min_pixel_size = pixel_sizes[0]
        self.levels = work.map(partial(self._build_level, work), pixel_sizes)[::-1]
        self._parent_sites = [_find_parent_sites(coarse, fine) for coarse, fine in pairwise(self.levels)]

    @property
    def finest_level(self) -> PyramidLevel:
        """The level that the result of `sample` refers to."""
        return self.levels[-1]

    def _build_level(self, work: Work, pixel_size: float) -> PyramidLevel:
        """Prepare the training image, the patch index and the output sites for `pixel_size` µm."""
        exemplar, grid, layer_coordinate = self._exemplar, self._grid, self._layer_coordinate
        shape = self._shape
        image, site_content = build_training_image(
            exemplar, shape, self._type_embedding, layer_coordinate, pixel_size
        )
        bins = UsageBins.from_extent(pad_vectors(exemplar.grid.extent / pixel_size), shape)
        centres = make_staggered_points(exemplar.grid, pixel_size, shape.index_spacing)
        patch_index = build_patch_index(image, shape, centres, bins, work)
        entry_weights = estimate_inside_fractions(exemplar.grid, pixel_size, patch_index.centres)
        get_retention = self._smooth_retention(pixel_size)
        bin_count = int(np.prod(bins.counts))
        bin_retention = divide_or_fill(
            np.bincount(patch_index.usage_bins, get_retention(patch_index.centres), bin_count),
            np.bincount(patch_index.usage_bins, minlength=bin_count),
        )

        if self._copies_layout:
            min_displacement = float(shape.radius)
        else:
            displacement_um = max(MIN_DISPLACEMENT * exemplar.spacing, shape.radius * pixel_size)
            min_displacement = float(min(displacement_um, self._exemplar_width / 4) / pixel_size)
        coherent_length = min(
            MAX_COHERENT_LENGTH * shape.radius, 2 * MAX_RADIUS_FRACTION * self._exemplar_width / pixel_size
        )
        is_finest = pixel_size == self._min_pixel_size
        retained_displacement = (
            RETAINED_MIN_DISPLACEMENT * exemplar.spacing / pixel_size if is_finest else 0.0
        )
        sites = build_site_lattice(
            grid, shape, pixel_size, coherent_length, (min_displacement, retained_displacement), get_retention
        )
        pixel_axes = [
            np.arange(-shape.margin[0], side / pixel_size + shape.margin[0]) for side in grid.extent
        ]
        pixel_positions = np.stack(np.meshgrid(*pixel_axes[::-1], indexing="ij")[::-1], axis=-1)
        pixel_retention = get_retention(pixel_positions.reshape(-1, grid.dimensions))
        base_weight = COPY_PRIOR_WEIGHT if self._copies_layout else PRIOR_WEIGHT
        return PyramidLevel(
            pixel_size=pixel_size,
            shape=shape,
            is_finest=is_finest,
            image=image,
            site_content=site_content,
            mean_content=_compute_mean_content(site_content, bins, patch_index.centres, entry_weights),
            patch_index=patch_index,
            usage_bins=bins,
            anisotropy=compute_image_anisotropy(image, shape),
            bin_retention=bin_retention,
            retention_length=max(MIN_DISPLACEMENT * exemplar.spacing / pixel_size, MIN_RETENTION_LENGTH),
            sites=sites,
            bands=split_into_bands(sites.positions, shape, coherent_length),
            inside_fractions=estimate_inside_fractions(grid, pixel_size, sites.positions),
            guidance=compute_guidance(
                grid,
                shape,
                layer_coordinate,
                [axis * pixel_size for axis in pixel_axes],
                pixel_size,
                OUTPUT_PADDING_VALUE,
            ),
            prior_weights=base_weight + RETAINED_PRIOR_WEIGHT * pixel_retention**2,
        )

    def _smooth_retention(self, pixel_size: float) -> Callable[[Floats], Floats]:
        """Return a function of positions in pixels that gives the retention at the scale of one level."""
        if not self._retention.any():
            return lambda positions: np.zeros(len(positions), np.float32)
        grid, sigma = self._exemplar.grid, RETENTION_SMOOTHING * pixel_size / self._exemplar.grid.pixel_size
        # A box filter of the same variance as a Gaussian, since its cost does not grow with its width.
        smoothed = ndimage.uniform_filter(self._retention, int(12**0.5 * sigma) | 1).clip(0, 1)
        return lambda positions: smoothed[grid.locate(positions[:, : grid.dimensions] * pixel_size)]

    def sample(self, weight_map: Floats, rng: np.random.Generator, work: Work) -> PatchTransforms:
        """Sample one arrangement of patches.

        Parameters
        ----------
        weight_map : ndarray, with the shape of the exemplar's grid
            Relative frequency with which each part of the exemplar is to be used. A copied layout ignores it.
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        PatchTransforms
            One for each site of `finest_level`.
        """
        coarsest = self.levels[0]
        site_count = len(coarsest.sites.positions)
        if self._copies_layout:
            transforms = PatchTransforms(
                coarsest.sites.positions.copy(), np.tile(np.eye(3), (site_count, 1, 1))
            )
            entry_weights = np.ones(len(coarsest.patch_index.centres))
            _optimise_level(coarsest, transforms, entry_weights, rng, work)
            return transforms

        dimensions = self._shape.dimensions
        transforms = PatchTransforms(
            rng.choice(coarsest.patch_index.centres, site_count), sample_axes(site_count, dimensions, rng)
        )
        for level_index, level in enumerate(self.levels):
            if level_index > 0:
                coarse, parent_sites = self.levels[level_index - 1], self._parent_sites[level_index - 1]
                transforms = _upsample_transforms(coarse, transforms, level, parent_sites)
            is_retained = level.sites.retention > RETAINED_THRESHOLD
            transforms.centre[is_retained] = level.sites.positions[is_retained]
            transforms.axes[is_retained] = np.eye(3)
            entry_pixels = self._exemplar.grid.locate(
                level.patch_index.centres[:, :dimensions] * level.pixel_size
            )
            _optimise_level(level, transforms, weight_map[entry_pixels].astype(float), rng, work)
        return transforms


def _optimise_level(
    level: PyramidLevel,
    transforms: PatchTransforms,
    entry_weights: Floats,
    rng: np.random.Generator,
    work: Work,
) -> None:
    """Improve `transforms` in place by PatchMatch sweeps.

    `entry_weights`, shape (n_entries,), is the relative expected usage of each indexed patch.
    """
    index, bins, shape, site_count = (
        level.patch_index,
        level.usage_bins,
        level.shape,
        len(level.sites.positions),
    )
    settings, votes = SEARCH_SETTINGS[shape.dimensions], _make_prior_votes(level, transforms)
    is_matched = np.zeros(site_count, bool)
    initial_entries = np.searchsorted(
        compute_strip_order_keys(index.centres, shape), compute_strip_order_keys(transforms.centre, shape)
    )

    bin_count = len(level.bin_retention)
    expected_usage = np.bincount(
        index.usage_bins, entry_weights * site_count / entry_weights.sum(), bin_count
    )
    penalty_per_use = settings.usage_penalty / np.maximum(expected_usage, 1)
    anisotropy: Any = tuple(map(tuple, level.anisotropy.tolist()))
    mismatch_weights = compute_mismatch_weights(shape)

    def run_band_sweep(penalty: Floats, seam_penalty: float, task: tuple[Ints, np.random.Generator]) -> None:
        site_order, band_rng = task
        # The penalties are copied, because bands run concurrently.
        usage = UsageHistogram(penalty.copy(), penalty_per_use, bins, level.bin_retention)
        state = MatchState(
            level.sites,
            transforms,
            is_matched,
            initial_entries,
            usage,
            anisotropy,
            level.retention_length,
            mismatch_weights,
            seam_penalty,
        )
        buffers = allocate_patch_buffers(shape), allocate_key_buffers(shape)
        run_sweep(level.image, shape, index, votes, state, site_order, buffers, band_rng)

    for sweep_index in range(settings.sweep_count):
        # Integral feedback, which drives the output's mean content to the exemplar's.
        output_content = _compute_mean_content(
            level.site_content, bins, transforms.centre, level.inside_fractions
        )
        votes.channel_bias[CONTENT_CHANNELS] += level.mean_content - output_content

        seam_penalty = (
            settings.seam_penalty * level.is_finest * (sweep_index / (settings.sweep_count - 1)) ** 2
        )
        direction = 1 if sweep_index % 2 else -1
        even_bands, odd_bands = level.bands[::2], level.bands[1::2]
        for bands in filter(None, (even_bands, odd_bands)):
            usage_counts = np.bincount(locate_usage_bins(bins, transforms.centre), minlength=bin_count)
            penalty = penalty_per_use * (usage_counts - expected_usage)
            site_orders = [band[::direction].copy() for band in bands]
            work.map(
                partial(run_band_sweep, penalty, seam_penalty),
                zip(site_orders, rng.spawn(len(bands)), strict=True),
            )


def _make_prior_votes(level: PyramidLevel, transforms: PatchTransforms) -> VoteAccumulator:
    """Return an accumulator that holds the blend of `transforms`, at the level's prior weights."""
    shape, pixel_count = level.shape, len(level.prior_weights)
    strides = pad_vectors(
        np.cumprod((1.0, *level.guidance.shape[-2:0:-1]))
    )  # of x, y and z in the flat image
    weighted_sums, total_weights = (
        np.zeros((pixel_count, CHANNEL_COUNT), np.float32),
        np.zeros(pixel_count, np.float32),
    )
    votes = VoteAccumulator(
        weighted_sums,
        total_weights,
        level.guidance.reshape(pixel_count, -1),
        channel_bias=np.zeros(CHANNEL_COUNT, np.float32),
        site_pixels=((level.sites.positions + shape.margin) * strides).sum(axis=1).astype(np.int64),
        pixel_offsets=(shape.offsets.T * strides).sum(axis=1).astype(np.int64),
    )
    accumulate_votes(level.image, shape, transforms, votes, allocate_patch_buffers(shape))
    normalisation = level.prior_weights / (total_weights + 0.01)
    weighted_sums *= normalisation[..., None]
    total_weights *= normalisation
    return votes


def _find_parent_sites(coarse: PyramidLevel, fine: PyramidLevel) -> Ints:
    """Return the index of the nearest `coarse` site to each `fine` site; shape (n_fine_sites,)."""
    tree = cKDTree(coarse.sites.positions * coarse.pixel_size)
    _, parent_sites = tree.query(fine.sites.positions * fine.pixel_size)
    return np.asarray(parent_sites)


def _upsample_transforms(
    coarse: PyramidLevel, transforms: PatchTransforms, fine: PyramidLevel, parent_sites: Ints
) -> PatchTransforms:
    """Return transforms for the `fine` sites that continue the `transforms` of their `parent_sites`."""
    axes = transforms.axes[parent_sites]
    positions = fine.sites.positions * (fine.pixel_size / coarse.pixel_size)  # in coarse pixels
    offset = positions - coarse.sites.positions[parent_sites]
    centre = transforms.centre[parent_sites] + np.einsum("si,sij->sj", offset, axes)
    centre *= coarse.pixel_size / fine.pixel_size  # in fine pixels
    return PatchTransforms(centre.clip(0, fine.usage_bins.extent), axes)


def _compute_mean_content(
    site_content: KernelDensityGrid, bins: UsageBins, centres: Floats, weights: Floats
) -> Floats:
    """Return the weighted mean content of the patches at `centres`; shape (CONTENT_CHANNEL_COUNT,)."""
    positions = reflect_into_interval(centres, np.array(bins.extent))[:, : site_content.field.ndim - 1]
    return np.average(site_content.interpolate(positions + KERNEL_MARGIN), 0, weights)
