"""The image of a section at one scale: the combinations of its types' densities that exceed sampling noise.

A kernel estimate of a sparse type is mostly noise. A solid map that reproduced that noise would turn it into
clumps, so each channel is weighted by its fraction of signal, as in a Wiener filter. What is too noisy at the
scale of a pixel may still have signal under a wider kernel, and then fills a further channel. Layers continue
through the depth, so their contribution is subtracted, and a patch carries its layer coordinate instead.
"""

from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.generate.synthesis.training_image import reflect_into_interval, reflect_pad_points
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.kernel_density import KernelDensityGrid, compute_edge_correction
from tissue_core.model import LayerCoordinate

from .planes import PATCH_RADIUS

CHANNEL_COUNT = 4
PIXEL_BANDWIDTH = 0.7  # pixels
WIDE_BANDWIDTH = 1.5  # cell spacings, for channels that are mostly noise at `PIXEL_BANDWIDTH`
MIN_SIGNAL_FRACTION = 0.25  # of a channel at `PIXEL_BANDWIDTH`, unless that is the wider kernel
KERNEL_MARGIN = 4  # bandwidths of mirror images, beyond which the kernel has no weight
IMAGE_MARGIN = PATCH_RADIUS + 1  # pixels
OVERSAMPLING_FACTOR = 3  # samples per pixel and axis, so that a rotated patch needs no interpolation
MAX_SAMPLE_COUNT = 8_000_000  # to bound memory; a whole slide is oversampled less
MAX_PROBE_COUNT = 20_000  # positions at which the covariance of the densities is estimated
BACKGROUND_FRACTION = 0.01  # of the total density, added to a type's noise so that no rare type dominates
CONTACT_QUANTILE = 0.25  # of the nearest-neighbour distances
MAX_AREA_FRACTION = 0.4  # at a higher one, the irregularity of real tissue exceeds that of hard discs
FULL_SIGNAL_FRACTION = 0.4  # an image whose best channel has less signal gets less than unit variance
LAYER_KNOT_COUNT = 12  # of the piecewise linear trend across layers
MIN_COVERAGE = 0.3  # of a kernel by the window; bounds the edge correction


class SectionImage(NamedTuple):
    """A section's channels at one pyramid level.

    Attributes
    ----------
    values : ndarray of float32, shape (n_rows, n_columns, CHANNEL_COUNT)
        With mean 0 and a total variance of at most 1 in the window. It is padded by `IMAGE_MARGIN`.
    pixel_size, sample_pitch : float
        In µm, of the solid map's voxels and of `values`.
    mixing : ndarray, shape (n_types, CHANNEL_COUNT)
        From the types' densities to the channels.
    channel_sd : ndarray, shape (CHANNEL_COUNT,)
    """

    values: Floats
    pixel_size: float
    sample_pitch: float
    mixing: Floats
    channel_sd: Floats

    def sample_lattice(self, xs: Floats, ys: Floats) -> Floats:
        """Return the samples nearest to the lattice of `xs` and `ys` in µm; (n_y, n_x, CHANNEL_COUNT)."""
        rows, columns = (
            ((axis + IMAGE_MARGIN * self.pixel_size) / self.sample_pitch).astype(int) for axis in (ys, xs)
        )
        return self.values.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def evaluate_layers(layer_coordinate: LayerCoordinate, xy: Floats, extent: Floats) -> Floats:
    """Return the layer coordinate, times its strength, at the positions `xy` in a window of size `extent`."""
    u, v = np.moveaxis(2 * reflect_into_interval(xy, extent) / extent - 1, -1, 0)
    return layer_coordinate.strength * layer_coordinate.evaluate(u, v)


def build_section_image(
    exemplar: Exemplar, layer_coordinate: LayerCoordinate, pixel_size: float
) -> SectionImage:
    """Rasterise a section.

    Parameters
    ----------
    exemplar : Exemplar
        Flat.
    layer_coordinate : LayerCoordinate
    pixel_size : float
        In µm.

    Returns
    -------
    SectionImage
    """
    grid, margin = exemplar.grid, IMAGE_MARGIN * pixel_size
    sample_pitch = max(
        pixel_size / OVERSAMPLING_FACTOR, float(np.sqrt(grid.extent.prod() / MAX_SAMPLE_COUNT))
    )
    axes = [
        reflect_into_interval(
            np.arange(0.5, (side + 2 * margin) / sample_pitch + 1) * sample_pitch - margin, side
        )
        for side in grid.extent
    ]
    sample_layers = evaluate_layers(layer_coordinate, np.stack(np.meshgrid(*axes), axis=-1), grid.extent)
    values = np.zeros((*sample_layers.shape, CHANNEL_COUNT), np.float32)
    mixing, channel_sd = np.zeros((len(exemplar.cells.names), CHANNEL_COUNT)), np.zeros(CHANNEL_COUNT)

    whitening = _compute_whitening(exemplar)
    basis = np.eye(len(whitening))  # of the whitened combinations of types that no channel has yet
    bandwidths = sorted(
        {PIXEL_BANDWIDTH * pixel_size, max(PIXEL_BANDWIDTH * pixel_size, WIDE_BANDWIDTH * exemplar.spacing)}
    )
    channel_count, best_signal_fraction = 0, 0.0
    for bandwidth in bandwidths:
        if channel_count == min(CHANNEL_COUNT, len(whitening)):
            break
        densities = _DetrendedDensities(exemplar, layer_coordinate, bandwidth)
        signal_fractions, components = _find_components(
            densities.residuals @ whitening @ basis, 4 * np.pi * bandwidth**2, grid.window.area
        )
        min_fraction = 0 if bandwidth == bandwidths[-1] else MIN_SIGNAL_FRACTION
        new_count = min(int((signal_fractions > min_fraction).sum()), CHANNEL_COUNT - channel_count)
        if new_count:
            new_channels = slice(channel_count, channel_count + new_count)
            mixing[:, new_channels] = whitening @ basis @ (components * signal_fractions)[:, :new_count]
            values[..., new_channels] = densities.rasterise(mixing[:, new_channels], axes, sample_layers)
            channel_sd[new_channels] = (densities.residuals @ mixing[:, new_channels]).std(axis=0)
            channel_count, basis = new_channels.stop, basis @ components[:, new_count:]
            best_signal_fraction = max(best_signal_fraction, signal_fractions[0])

    gain = min(best_signal_fraction / FULL_SIGNAL_FRACTION, 1) / max(float(np.linalg.norm(channel_sd)), 1e-30)
    return SectionImage(values * np.float32(gain), pixel_size, sample_pitch, mixing * gain, channel_sd * gain)


class _DetrendedDensities:
    """Kernel estimates of each type's cells per µm², less their means at each value of the layer coordinate.

    Attributes
    ----------
    residuals : ndarray, shape (n_probes, n_types)
        Their values at positions that cover the window.
    """

    def __init__(self, exemplar: Exemplar, layer_coordinate: LayerCoordinate, bandwidth: float) -> None:
        cells, grid = exemplar.cells, exemplar.grid
        self._margin = margin = KERNEL_MARGIN * bandwidth
        xy, cell_indices = reflect_pad_points(cells.xy, grid.extent, margin)
        counts = KernelDensityGrid.from_points(
            xy + margin, cells.types[cell_indices], len(cells.names), grid.extent + 2 * margin, bandwidth
        )
        coverage = 1 if grid.mask.all() else _estimate_coverage(exemplar, counts, bandwidth, margin)
        self._density = KernelDensityGrid(
            counts.field / (np.float32(counts.pitch**2) * coverage), counts.pitch
        )

        probes = grid.get_pixel_centres(grid.mask)
        probes = probes[:: 1 + len(probes) // MAX_PROBE_COUNT]
        densities = self._density.interpolate(probes + margin).astype(float)
        layers = evaluate_layers(layer_coordinate, probes, grid.extent)
        self._knots = np.linspace(layers.min(), layers.max() + 1e-9, LAYER_KNOT_COUNT)
        knot_basis = np.column_stack(
            [np.interp(layers, self._knots, row) for row in np.eye(LAYER_KNOT_COUNT)]
        )
        self._knot_means = knot_basis.T @ densities / (knot_basis.sum(axis=0)[:, None] + 1e-9)
        self.residuals = densities - knot_basis @ self._knot_means

    def rasterise(self, mixing: Floats, axes: list[Floats], layers: Floats) -> Floats:
        """Return the channels `mixing` on the lattice `axes`, where the layer coordinate is `layers`."""
        field = np.einsum("yxt,tc->yxc", self._density.field, mixing.astype(np.float32))
        values = KernelDensityGrid(field, self._density.pitch).interpolate_on_lattice(
            *(axis + self._margin for axis in axes)
        )
        for channel, trend in enumerate((self._knot_means @ mixing).T):
            values[..., channel] -= np.interp(layers, self._knots, trend)
        return values


def _estimate_coverage(
    exemplar: Exemplar, density: KernelDensityGrid, bandwidth: float, margin: float
) -> Floats:
    """Return the kernel's mass in the window over that in its bounding box, at each node of `density`."""
    grid = exemplar.grid
    axes = [
        reflect_into_interval(np.arange(count) * density.pitch - margin, side)
        for count, side in zip(density.field.shape[1::-1], grid.extent, strict=True)
    ]
    inside, box = (
        compute_edge_correction(grid, mask, max(bandwidth, grid.pixel_size)).interpolate_on_lattice(*axes)
        for mask in (grid.mask, np.ones_like(grid.mask))
    )
    return np.asarray(np.maximum(inside / box, MIN_COVERAGE))


def _estimate_fano_factor(exemplar: Exemplar) -> float:
    """Return the variance over the mean of a count in uniform tissue, which packed cells keep well below 1.

    It is that of hard discs in scaled particle theory, with the distance of closely packed cells as diameter.
    """
    diameter = np.quantile(exemplar.neighbours.distance[:, 0], CONTACT_QUANTILE)
    area_fraction = min(np.pi / 4 * float(diameter / exemplar.spacing) ** 2, MAX_AREA_FRACTION)
    return (1 - area_fraction) ** 3 / (1 + area_fraction)


def _compute_whitening(exemplar: Exemplar) -> Floats:
    """Return the map, (n_types, n_types), under which kernel estimates have the noise 1 / kernel area."""
    densities = exemplar.cells.counts / exemplar.grid.window.area
    noise_sd = np.sqrt(densities + BACKGROUND_FRACTION * densities.sum())
    # Types are independent given the positions, but their total is more regular than they are.
    total_direction = noise_sd / np.linalg.norm(noise_sd)
    total_gain = _estimate_fano_factor(exemplar) ** -0.5
    return np.asarray(
        (np.eye(len(densities)) + (total_gain - 1) * np.outer(total_direction, total_direction))
        / noise_sd[:, None]
    )


def _find_components(whitened: Floats, kernel_area: float, window_area: float) -> tuple[Floats, Floats]:
    """Return the signal fraction of each principal component of `whitened`, and the components."""
    variances, components = np.linalg.eigh(kernel_area * whitened.T @ whitened / len(whitened))
    # The largest variance that pure noise gives: the upper edge of the Marchenko-Pastur distribution.
    noise_variance = (1 + np.sqrt(len(variances) * kernel_area / window_area)) ** 2
    return 1 - noise_variance / np.maximum(variances[::-1], noise_variance), components[:, ::-1]
