"""Detection of the source's cells in another tissue, despite translation, rotation, reflection or jitter.

As in image feature matching, a rotation-invariant descriptor retrieves a few candidate source cells for a
probe cell. Each candidate is verified by aligning its neighbours with the probe's, and the best must be
clearly better than the second (Lowe's ratio test). A lattice, in which all cells look alike, is therefore not
a copy of another lattice. Cell types are ignored.

The descriptor and the alignment have one version for the plane, and one for space.
"""

from functools import reduce
from itertools import permutations

import numpy as np
from scipy.spatial import KDTree

from tissue_core.array_types import ComplexPoints, Floats, Ints
from tissue_core.statistics.summary.pair_counts import split_indices

from .block_statistics import BlockStatistics

PROBE_COUNT = 32  # few suffice: almost none matches in new tissue, and most match in a copy
# Per probe, by dimensions, since jitter can make the true match not the nearest descriptor.
CANDIDATE_COUNTS = {2: 4, 3: 16}
HARMONIC_COUNT = 8  # angular frequencies in the descriptor: about the number of neighbours in one shell
# Of the best candidate's alignment error to the second best's. In space, chance alignments vary less.
MAX_ERROR_RATIOS = {2: 0.5, 3: 0.6}
DISTANCE_WEIGHT = 3  # of the sorted distances in a volume's descriptor; retrieves the most jittered cells


class CopyDetector:
    """An index of the neighbourhoods of all cells of a source.

    Parameters
    ----------
    source : BlockStatistics
    """

    def __init__(self, source: BlockStatistics) -> None:
        self._describe, self._align = (
            (_compute_spherical_descriptors, _compute_spatial_alignment_errors)
            if source.cells.is_volume
            else (_compute_circular_descriptors, _compute_planar_alignment_errors)
        )
        cell_indices = np.arange(len(source.cells))
        self._offsets = _compute_neighbour_offsets(source, cell_indices)
        descriptors = source.work.map(
            lambda chunk: self._describe(self._offsets[chunk]), split_indices(cell_indices)
        )
        self._tree = KDTree(np.concatenate(descriptors), balanced_tree=False, compact_nodes=False)

    def estimate_copied_fraction(self, tissue: BlockStatistics) -> float:
        """Estimate the fraction of a tissue's cells whose neighbourhood is that of one source cell.

        Parameters
        ----------
        tissue : BlockStatistics

        Returns
        -------
        float
            The fraction of PROBE_COUNT evenly spaced cell indices that pass the ratio test.
        """
        probe_indices = np.linspace(0, len(tissue.cells) - 1, PROBE_COUNT).astype(int)
        probes = _compute_neighbour_offsets(tissue, probe_indices)
        dimensions = tissue.cells.dimensions
        candidate_count = min(CANDIDATE_COUNTS[dimensions], len(self._offsets))
        _, candidate_indices = self._tree.query(self._describe(probes), candidate_count)
        errors = np.sort(self._align(probes, self._offsets[candidate_indices]), axis=1)
        return float((errors[:, 0] < MAX_ERROR_RATIOS[dimensions] * errors[:, 1]).mean())


def _compute_neighbour_offsets(tissue: BlockStatistics, cell_indices: Ints) -> Floats:
    """Return the offsets in µm from cells to their neighbours, nearest first; (n_cells, n_neighbours, d)."""
    positions = tissue.cells.positions
    offsets = positions[tissue.neighbours.indices[cell_indices]] - positions[cell_indices, None]
    return np.ascontiguousarray(offsets, np.float32)


def _view_as_complex(offsets: Floats) -> ComplexPoints:
    """Return planar offsets of float32, shape (..., 2), as x + iy with the shape (...)."""
    return offsets.view(np.complex64)[..., 0]


def _compute_shell_weights(distances: Floats) -> Floats:
    """Return each neighbour's weight in an inner and an outer shell, indexed [shell, cell, neighbour]."""
    max_distances = distances[:, -1:]
    relative_distances = distances / max_distances
    shell_weights = np.array([1 - relative_distances, 2 * relative_distances**2])
    # The weights taper to 0 at the last neighbour, which jitter may replace by another cell.
    return np.asarray(max_distances * (1 - relative_distances**2) * shell_weights)


def _compute_circular_descriptors(offsets: Floats) -> Floats:
    """Return the magnitudes of the circular harmonics of two shells, shape (n_cells, 2 * HARMONIC_COUNT)."""
    points = _view_as_complex(offsets)
    distances = np.abs(points) + np.float32(1e-6)
    terms, directions = _compute_shell_weights(distances).astype(np.complex64), points / distances
    magnitudes = []
    for _ in range(HARMONIC_COUNT):
        magnitudes.append(np.abs(terms.sum(axis=-1)))
        terms *= directions
    return np.concatenate(magnitudes).T


def _compute_spherical_descriptors(offsets: Floats) -> Floats:
    """Return for each cell the norms of the spherical harmonics of two shells, and the sorted distances.

    By the addition theorem, a squared norm is a sum of Legendre polynomials of the angles between neighbours.
    """
    distances = np.linalg.norm(offsets, axis=-1) + np.float32(1e-6)
    weights = _compute_shell_weights(distances).transpose(1, 0, 2).copy()  # [cell, shell, neighbour]
    directions = offsets / distances[..., None]
    cosines = (directions @ directions.mT.copy()).clip(-1, 1)
    previous, legendre, powers = np.zeros_like(cosines), np.ones_like(cosines), []
    for degree in range(HARMONIC_COUNT):
        powers.append(np.einsum("nsk,nsk->ns", weights @ legendre, weights))
        previous *= -degree / (degree + 1)
        previous += (2 * degree + 1) / (degree + 1) * cosines * legendre
        previous, legendre = legendre, previous
    return np.hstack([np.sqrt(np.maximum(np.hstack(powers), 0)), DISTANCE_WEIGHT * distances])


def _compute_planar_alignment_errors(probe_offsets: Floats, candidate_offsets: Floats) -> Floats:
    """Return the mean distance from a probe's inner neighbours to a candidate's, at the best alignment.

    The arguments have the shapes (n_probes, n_neighbours, d) and (n_probes, n_candidates, n_neighbours, d),
    and the result has (n_probes, n_candidates). The inner neighbours are the nearer half.
    """
    probes, candidates = _view_as_complex(probe_offsets), _view_as_complex(candidate_offsets)
    inner = probes.T[: probes.shape[1] // 2, None, None, None]  # [inner neighbour, 1, 1, 1, probe]
    # Indexed [neighbour, reflection, candidate, probe].
    targets = np.stack([candidates.T, candidates.T.conj()], axis=1)
    # Each rotation points the probe's last inner neighbour at one of the candidate's neighbours.
    # Indexed [inner neighbour, rotation, reflection, candidate, probe].
    rotated = inner * np.exp(1j * (np.angle(targets) - np.angle(inner[-1])))
    x, y = rotated.real.copy(), rotated.imag.copy()
    squared_distances = ((x - target.real) ** 2 + (y - target.imag) ** 2 for target in targets)
    nearest_distances = np.sqrt(reduce(np.minimum, squared_distances))
    return np.asarray(nearest_distances.mean(axis=0).min(axis=(0, 1)).T)


def _compute_spatial_alignment_errors(probe_offsets: Floats, candidate_offsets: Floats) -> Floats:
    """Return the same in a volume, where a pair of neighbours determines a frame up to a reflection."""
    inner_count = probe_offsets.shape[1] // 2
    first, second = np.transpose(list(permutations(range(inner_count + 2), 2)))  # jitter reorders neighbours
    errors = []
    for probe, candidates in zip(probe_offsets, candidate_offsets, strict=True):
        inner = probe[:inner_count]
        # The pair that spans the largest area gives the frame that jitter disturbs least.
        areas = np.linalg.norm(np.cross(inner[:, None], inner), axis=-1)
        aligned = inner @ _make_frames(*inner[list(divmod(int(areas.argmax()), inner_count))]).T
        reflections = np.array([aligned, aligned * np.array([1, 1, -1], np.float32)])
        # Indexed [candidate, frame, neighbour, axis].
        targets = candidates[:, None] @ _make_frames(candidates[:, first], candidates[:, second]).mT
        # Indexed [candidate, frame, neighbour, reflection, inner neighbour].
        products = (targets @ reflections.reshape(-1, 3).T).reshape(*targets.shape[:3], 2, inner_count)
        squared_norms = np.square(candidates).sum(axis=-1)[:, None, :, None, None]
        squared_distances = (squared_norms - 2 * products).min(axis=2) + np.square(inner).sum(axis=-1)
        errors.append(np.sqrt(np.maximum(squared_distances, 0)).mean(axis=-1).min(axis=(1, 2)))
    return np.array(errors)


def _make_frames(first: Floats, second: Floats) -> Floats:
    """Return orthonormal rows, (..., 3, 3), along `first` and normal to it and `second`, each (..., 3)."""
    normal = np.cross(first, second)
    axes = np.stack([first, np.cross(normal, first), normal], axis=-2)
    return np.asarray(axes / (np.linalg.norm(axes, axis=-1, keepdims=True) + np.float32(1e-12)))
