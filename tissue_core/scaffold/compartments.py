"""Compartments: k-means clusters of the per-type intensities, and bands by distance to their borders."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.cluster.vq import ClusterError, kmeans2, vq

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.model import Model

from .intensity import estimate_intensity_maps

BAND_LIMITS_UM = (10.0, 20.0, 40.0)  # the first band is about one cell wide, to resolve a single-cell margin
N_BANDS = len(BAND_LIMITS_UM) + 1
KMEANS_SAMPLE_SIZE = 3_000  # pixels; adjacent ones are strongly correlated, so more add little
KMEANS_RESTARTS = 4
KMEANS_ITERATIONS = 15


@dataclass(frozen=True)
class Compartment:
    """The summary of one compartment, counted from the cells inside it.

    Attributes
    ----------
    area_fraction : float
        Its fraction of the window's area or volume.
    density : float
        Cells per mm², or per mm³ in a volume.
    composition : tuple of float
        The fraction of each type, in the order of the type names.
    """

    area_fraction: float
    density: float
    composition: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Compartments:
    """A model's maps, on the grid of its exemplar.

    Attributes
    ----------
    source : Exemplar
        The prepared source region.
    intensity : ndarray, shape ([layers,] rows, columns, n_types)
        Cells of each type per pixel.
    labels : ndarray of int8, shape ([layers,] rows, columns)
        Each pixel's compartment; -1 outside the window.
    """

    source: Exemplar
    intensity: Floats
    labels: Ints

    @classmethod
    def from_model(cls, model: Model, source: Exemplar | None = None) -> Self:
        """Compute a model's maps from its cells, bandwidth and centroids.

        Parameters
        ----------
        model : Model
            The fitted model.
        source : Exemplar, optional
            The model's exemplar, if the caller has already built it.

        Returns
        -------
        Compartments
        """
        parameters = model.parameters
        source = source or Exemplar.from_cells(model.cells, model.window, parameters.spacing)
        intensity = estimate_intensity_maps(source.cells, source.grid, parameters.bandwidth)
        labels = assign_compartments(intensity, np.array(parameters.compartment_centroids), source.grid.mask)
        return cls(source, intensity, labels)

    def summarise(self) -> list[Compartment]:
        """Return the area fraction, density and composition of each compartment, in label order."""
        cells, grid = self.source.cells, self.source.grid
        cell_labels = self.labels[grid.locate(cells.positions)]
        area_fractions = np.bincount(self.labels[grid.mask]) / grid.mask.sum()
        summaries = []
        for label, area_fraction in enumerate(area_fractions.tolist()):
            counts = np.bincount(cells.types[cell_labels == label], minlength=len(cells.names))
            measure = area_fraction * grid.window.measure / 1e3**grid.dimensions  # in mm² or mm³
            density = float(counts.sum() / measure) if area_fraction else 0.0
            composition = counts / np.maximum(counts.sum(), 1)
            summaries.append(Compartment(area_fraction, density, tuple(composition.tolist())))
        return summaries


def find_centroids(intensities: Floats, max_count: int, rng: np.random.Generator) -> Floats:
    """Cluster intensity vectors by k-means, with k-means++ initialisation and restarts.

    Parameters
    ----------
    intensities : ndarray, shape (n_pixels, n_types)
        The intensities at the window's pixels.
    max_count : int
        Maximum number of clusters.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray, shape (n_compartments, n_types)
        The centroids with the least squared error; the overall mean if every restart fails.
    """
    sample_indices = rng.choice(len(intensities), min(KMEANS_SAMPLE_SIZE, len(intensities)), replace=False)
    sample = intensities[sample_indices].astype(float)
    k = min(max_count, len(np.unique(sample.sum(axis=1))))

    solutions = [sample.mean(axis=0, keepdims=True)]
    for _ in range(KMEANS_RESTARTS):
        with suppress(ClusterError):  # a restart that produces an empty cluster is discarded
            solutions.append(kmeans2(sample, k, KMEANS_ITERATIONS, minit="++", missing="raise", rng=rng)[0])
    return np.asarray(min(solutions, key=lambda centroids: float((vq(sample, centroids)[1] ** 2).sum())))


def assign_compartments(intensity: Floats, centroids: Floats, mask: Bools) -> Ints:
    """Assign each pixel to its nearest centroid.

    Parameters
    ----------
    intensity : ndarray, shape ([layers,] rows, columns, n_types)
    centroids : ndarray, shape (n_compartments, n_types)
    mask : ndarray of bool, shape ([layers,] rows, columns)
        The pixels in the window.

    Returns
    -------
    ndarray of int8, shape ([layers,] rows, columns)
        Labels; -1 outside `mask`.
    """
    # |x - c|² is least where 2 x·c - |c|² is greatest.
    products = np.einsum("...t,kt->...k", intensity, 2 * centroids.astype(np.float32))
    scores = products - (centroids**2).sum(axis=1)
    return np.where(mask, scores.argmax(axis=-1), -1).astype(np.int8)


def slice_lagged_pairs(values: NDArray[Any], axis: int, lag: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return two views of a map, in which equal indices are pixels that are `lag` apart along `axis`."""
    leading_axes = (slice(None),) * axis
    return values[*leading_axes, lag:], values[*leading_axes, :-lag]


def measure_border_lengths(labels: Ints, n_compartments: int) -> Floats:
    """Measure the border between each pair of compartments.

    Parameters
    ----------
    labels : ndarray of int, shape ([layers,] rows, columns)
        Each pixel's compartment; -1 outside the window.
    n_compartments : int

    Returns
    -------
    ndarray, shape (n_compartments, n_compartments)
        Lengths in pixel edges, or areas in voxel faces; symmetric, with a zero diagonal.
    """
    n_codes = n_compartments + 1
    codes = labels + np.int16(1)  # 0 is outside
    pair_counts = np.zeros(n_codes**2)
    for axis in range(codes.ndim):
        first, second = slice_lagged_pairs(codes, axis, 1)
        pair_counts += np.bincount((first * n_codes + second).ravel(), minlength=len(pair_counts))
    adjacency = pair_counts.reshape(n_codes, n_codes)[1:, 1:]
    return np.asarray((adjacency + adjacency.T) * (1 - np.eye(n_compartments)))


def compute_spectral_order(labels: Ints, n_compartments: int) -> Ints:
    """Order the compartments so that adjacent ones are consecutive, by the Fiedler vector of their borders.

    Parameters
    ----------
    labels : ndarray of int, shape ([layers,] rows, columns)
        Each pixel's compartment; -1 outside the window.
    n_compartments : int

    Returns
    -------
    ndarray of int, shape (n_compartments,)
        A permutation of the labels. The first compartment has no more area than the last.
    """
    adjacency = measure_border_lengths(labels, n_compartments) + 1e-6
    order = np.arange(n_compartments)
    if n_compartments > 2:
        laplacian = np.diag(adjacency.sum(axis=1)) - adjacency
        order = np.argsort(np.linalg.eigh(laplacian)[1][:, 1], kind="stable")
    return order if (labels == order[0]).sum() <= (labels == order[-1]).sum() else order[::-1]


def assign_edge_bands(labels: Ints, pixel_size: float) -> Ints:
    """Classify pixels by their distance to another compartment. The window's boundary does not count.

    Parameters
    ----------
    labels : ndarray of int, shape ([layers,] rows, columns)
        Each pixel's compartment; -1 outside the window.
    pixel_size : float
        In µm.

    Returns
    -------
    ndarray of int, shape ([layers,] rows, columns)
        The band index by `BAND_LIMITS_UM`, from 0 at a border to ``N_BANDS - 1``.
    """
    is_border = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        first, second = slice_lagged_pairs(labels, axis, 1)
        is_transition = (first != second) & (first >= 0) & (second >= 0)
        for border_view in slice_lagged_pairs(is_border, axis, 1):
            border_view |= is_transition
    if not is_border.any():
        return np.full(labels.shape, N_BANDS - 1)
    return np.digitize((ndimage.distance_transform_edt(~is_border) + 0.5) * pixel_size, BAND_LIMITS_UM)
