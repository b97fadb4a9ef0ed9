"""Solid texture synthesis: a 3D map whose planes, in nine directions, consist of a section's patches.

From coarse to fine, discs of the map are matched to patches, and the map is replaced by the mean of the
matches. Penalties make every part of the section be used equally, which keeps the volume fractions.

References
----------
Kopf, Fu, Cohen-Or, Deussen, Lischinski and Wong (2007). Solid texture synthesis from 2D exemplars. ACM
Transactions on Graphics 26(3).
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.model import LayerCoordinate
from tissue_core.random_streams import Stream, make_rng
from tissue_core.work import Work

from .matching_kernels import PeriodicMap, UsagePenalties, add_votes, match_discs
from .patch_dictionary import KEY_LENGTH, LAYER_WEIGHT, LEAF_COUNT, PatchDictionary, build_patch_dictionary
from .planes import PATCH_RADIUS, PLANE_STENCILS, PlaneStencil
from .section_image import CHANNEL_COUNT, build_section_image, evaluate_layers

FINEST_VOXEL_SIZE = 0.48  # cell spacings, so that a single layer of cells is a ridge
MAX_VOXEL_COUNT = 50_000_000  # about 2 GB; a box that the tissue hardly fills gets larger voxels
MAX_RADIUS_FRACTION = 0.15  # of the section's width: the radius of the largest patch
LEVEL_RATIO = 1.4  # approximate, between the voxel sizes of consecutive levels
SWEEP_COUNTS = (5, 12, 16)  # from the finest level up; coarser levels repeat the last
PLANES_PER_UPDATE = 3  # directions whose matches are averaged at once
DISCS_PER_VOXEL = 2.5  # in each direction
MATCH_WEIGHT = 0.75  # the weight of the matches against the current map
USAGE_RATE = 0.3  # what one direction's pass adds to the penalty of a bin that is used twice as much as due
MIN_EXPECTED_USAGE = 4.0  # bounds the penalty per use, where there are few discs
KEY_NOISE_SD = 0.06  # makes the choice between nearly equal patches random, so that noise forms no clumps
KEY_NOISE_ROW_COUNT = 1021
# Finest voxels by which the map's period exceeds the window. Layers are not periodic, so x and y have more.
PERIOD_MARGINS = np.array([6.0, 6.0, 2.0])
MIN_PERIOD = 2 * PATCH_RADIUS + 2  # voxels, so that a disc does not meet itself
SITES_PER_TASK = 8_192  # fixed, so that no result depends on the number of workers
RUN_LENGTH = 8  # consecutive sites that stay together in a shuffle, for the processor's cache


class PlaneMatches(NamedTuple):
    """The matches of the discs in one direction."""

    stencil: PlaneStencil
    sites: Ints  # (n_sites, 3): voxels as x, y and z
    entries: Ints  # (n_sites,)


class SolidTexture(NamedTuple):
    """The last matches at the finest level."""

    dictionary: PatchDictionary
    matches: list[PlaneMatches]
    voxel_size: Floats  # (3,): in µm. Voxel 0 is at the origin.
    period: Floats  # (3,): in µm


class TextureSynthesiser:
    """Samples solid textures of one section over one box. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
        Flat.
    layer_coordinate : LayerCoordinate
    extent : ndarray, shape (3,)
        The sides of the box in µm.
    spacing : float
        The mean distance between cells in the box, in µm. Voxels are not much finer than this.
    copies_layout : bool
        Whether the box's middle plane is the section itself.
    work : Work
    """

    def __init__(
        self,
        exemplar: Exemplar,
        layer_coordinate: LayerCoordinate,
        extent: Floats,
        spacing: float,
        copies_layout: bool,
        work: Work,
    ) -> None:
        self._layer_coordinate, self._extent, self._copies_layout = layer_coordinate, extent, copies_layout
        size_at_limit = float(np.cbrt(extent.prod() / MAX_VOXEL_COUNT))
        finest_size = max(FINEST_VOXEL_SIZE * max(exemplar.spacing, spacing), size_at_limit)
        coarsest_size = max(MAX_RADIUS_FRACTION * exemplar.grid.window.width / PATCH_RADIUS, finest_size)
        level_count = round(np.log(coarsest_size / finest_size) / np.log(LEVEL_RATIO)) + 1
        self._period = extent + PERIOD_MARGINS * finest_size

        def build_level(level: tuple[int, float]) -> tuple[PatchDictionary, int] | None:
            rank, voxel_size = level
            image = build_section_image(exemplar, layer_coordinate, voxel_size)
            has_signal = image.channel_sd.any()
            if rank > 0 and not has_signal:
                return None
            dictionary = build_patch_dictionary(
                exemplar, layer_coordinate, image, make_rng(0, Stream.MODEL_FIT, rank)
            )
            return dictionary, SWEEP_COUNTS[min(rank, len(SWEEP_COUNTS) - 1)] if has_signal else 1

        levels = work.map(
            build_level, enumerate(np.geomspace(finest_size, coarsest_size, level_count).tolist())
        )
        self._levels = [level for level in levels[::-1] if level]

    def sample(self, rng: np.random.Generator, work: Work) -> SolidTexture:
        """Sample one texture.

        Parameters
        ----------
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        SolidTexture
        """
        coarser: _LevelState | None = None
        for level_index, (dictionary, sweep_count) in enumerate(self._levels):
            work.report("synthesising a solid texture", 0.5 * (level_index / len(self._levels)) ** 2)
            state = _LevelState(dictionary, self._period, self._extent, self._layer_coordinate)
            if coarser:
                state.upsample_from(coarser)
            else:
                state.fill_with_noise(rng)
            for _ in range(sweep_count):
                matches = []
                for planes in rng.permutation(len(PLANE_STENCILS)).reshape(-1, PLANES_PER_UPDATE):
                    if self._copies_layout:
                        state.insert_section(self._extent[2] / 2)
                    new_matches = [state.match_plane(plane, rng, work) for plane in planes]
                    state.blend_matches(new_matches, work)
                    matches += new_matches
            coarser = state
        return SolidTexture(dictionary, matches, state.voxel_size, state.voxel_size * state.voxel_counts)


class _LevelState:
    """The solid map and the usage penalties of one pyramid level."""

    def __init__(
        self, dictionary: PatchDictionary, period: Floats, extent: Floats, layer_coordinate: LayerCoordinate
    ) -> None:
        self._dictionary = dictionary
        period = np.maximum(period, MIN_PERIOD * dictionary.image.pixel_size)
        self.voxel_counts = counts = np.rint(period / dictionary.image.pixel_size).astype(int)  # x, y and z
        self.voxel_size = period / counts
        self._axes = [np.arange(count) * size for count, size in zip(counts, self.voxel_size, strict=True)]
        self.values = np.zeros((*counts[::-1], CHANNEL_COUNT), np.float32)

        x_offsets, y_offsets, z_offsets = (
            (np.arange(-PATCH_RADIUS, count + PATCH_RADIUS) % count * stride).astype(np.int32)
            for count, stride in zip(counts, np.cumprod((1, *counts[:2])), strict=True)
        )
        xy = np.stack(np.meshgrid(*self._axes[:2]), axis=-1)
        xy -= period[:2] * (xy > (extent + period)[:2] / 2)  # the far half of the margin precedes the origin
        layers = evaluate_layers(layer_coordinate, xy, extent[:2])
        self._solid = PeriodicMap(
            self.values.reshape(-1, CHANNEL_COUNT),
            (x_offsets, y_offsets, z_offsets),
            (LAYER_WEIGHT * layers).astype(np.float32),
        )
        self._bin_penalties = np.zeros(len(dictionary.bin_fractions), np.float32)
        self._leaf_penalties = np.zeros(LEAF_COUNT, np.float32)

    def fill_with_noise(self, rng: np.random.Generator) -> None:
        """Initialise the map with smooth noise that has the variances of the section's channels."""
        noise = ndimage.gaussian_filter(
            rng.standard_normal(self.values.shape, np.float32), (1, 1, 1, 0), mode="wrap"
        )
        self.values[:] = noise * (self._dictionary.image.channel_sd / noise.std())

    def upsample_from(self, coarser: _LevelState) -> None:
        """Initialise the map by interpolating that of the next coarser level."""
        image = self._dictionary.image
        conversion = np.linalg.lstsq(coarser._dictionary.image.mixing, image.mixing)[0]
        values = np.einsum("zyxa,ab->zyxb", coarser.values, conversion.astype(np.float32))
        for axis in range(3):
            coordinates = self._axes[2 - axis] / coarser.voxel_size[2 - axis]
            lower = coordinates.astype(int)
            fractions = (coordinates - lower).astype(np.float32).reshape(-1, *[1] * (3 - axis))
            values = (
                values.take(lower, axis, mode="wrap") * (1 - fractions)
                + values.take(lower + 1, axis, mode="wrap") * fractions
            )
        # Averaging has lowered the contrast, and matches to a faint map would erase its structures.
        sample = values.reshape(-1, CHANNEL_COUNT)[:: 1 + values.size // 200_000 | 1]
        self.values[:] = values * np.float32(
            np.linalg.norm(image.channel_sd) / (np.linalg.norm(sample.std(axis=0)) + 1e-6)
        )

    def insert_section(self, z: float) -> None:
        """Set the voxel layer nearest to `z` µm, and blend the next nearest, to the section's image."""
        section = self._dictionary.image.sample_lattice(*self._axes[:2])
        lower, fraction = divmod(z / self.voxel_size[2], 1)
        for layer, weight in ((int(lower), 1 - fraction), (int(lower) + 1, fraction)):
            self.values[layer] += np.float32(min(2 * weight, 1)) * (section - self.values[layer])

    def match_plane(self, plane: int, rng: np.random.Generator, work: Work) -> PlaneMatches:
        """Match discs at random sites in the direction `PLANE_STENCILS[plane]`, and update the penalties."""
        dictionary, stencil, voxel_count = self._dictionary, PLANE_STENCILS[plane], len(self._solid.values)
        run_count = int(voxel_count * DISCS_PER_VOXEL / len(stencil.offsets) / RUN_LENGTH)
        site_count = run_count * RUN_LENGTH
        strata = (rng.permutation(run_count)[:, None] * RUN_LENGTH + np.arange(RUN_LENGTH)).ravel()
        voxels = ((strata + rng.random(site_count)) * (voxel_count / site_count)).astype(int)
        sites = np.column_stack(np.unravel_index(voxels, self.values.shape[:3])[::-1]).astype(np.int32)
        key_noise = np.float32(KEY_NOISE_SD) * rng.standard_normal(
            (KEY_NOISE_ROW_COUNT, KEY_LENGTH), np.float32
        )

        # Each task is a uniform sample of the map, and adapts a copy of the penalties.
        tasks = np.array_split(sites, -(-site_count // SITES_PER_TASK))
        expected_usage = len(tasks[0]) * dictionary.bin_fractions
        bin_increments = (USAGE_RATE / np.maximum(expected_usage, MIN_EXPECTED_USAGE)).astype(np.float32)
        leaf_increment = USAGE_RATE / max(len(tasks[0]) / LEAF_COUNT, MIN_EXPECTED_USAGE)

        def match_sites(task_sites: Ints) -> tuple[Ints, Floats, Floats]:
            usage = UsagePenalties(
                self._bin_penalties.copy(), self._leaf_penalties.copy(), bin_increments, leaf_increment
            )
            projection = dictionary.projections[plane]
            entries = match_discs(
                self._solid,
                task_sites,
                stencil.offsets,
                projection,
                key_noise,
                dictionary.search_index,
                usage,
            )
            return entries, usage.bin_penalties, usage.leaf_penalties

        entries, bin_penalties, leaf_penalties = zip(*work.map(match_sites, tasks), strict=True)
        self._bin_penalties[:] = np.mean(bin_penalties, axis=0) - bin_increments * expected_usage
        self._leaf_penalties[:] = np.mean(leaf_penalties, axis=0) - np.mean(leaf_penalties)
        return PlaneMatches(stencil, sites, np.concatenate(entries))

    def blend_matches(self, matches: list[PlaneMatches], work: Work) -> None:
        """Move the map towards the weighted mean of the patches of `matches`."""
        dictionary, values = self._dictionary, self._solid.values
        mean_weight = sum(len(plane.sites) * plane.stencil.vote_weights.sum() for plane in matches) / len(
            values
        )
        prior_weight = np.float32(mean_weight * (1 - MATCH_WEIGHT) / MATCH_WEIGHT)
        weighted_sums, total_weights = values * prior_weight, np.full(len(values), prior_weight)
        for stencil, sites, entries in matches:
            work.check()
            add_votes(
                self._solid,
                sites,
                entries,
                stencil,
                dictionary.samplers,
                dictionary.image.values,
                weighted_sums,
                total_weights,
            )
        np.divide(weighted_sums, total_weights[:, None], out=values)
