"""Position optimisation through virtual sections.

Each step cuts the whole volume into parallel sections of a random direction, and lays them out in one plane.
The planar position optimiser moves the cells within their sections, and the hard core acts in 3D. Nothing
moves once sections of every direction have the source's statistics.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.generate.reconstruction.position_optimiser import MAX_DISPLACEMENT, PositionOptimiser
from tissue_core.generate.reconstruction.state import ReconstructionState
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.pattern import PointPattern
from tissue_core.work import Work

SECTION_GAP = 4.0  # cell spacings between sections in the plane, so that few neighbour lists cross it
PAIR_GAIN = 2.0  # only the pairs within one section act in a step


class _Montage(NamedTuple):
    """All parallel sections of a volume, side by side."""

    state: ReconstructionState
    cells: Ints  # (n_cells,): the cell of the volume that each row shows
    classes: Ints  # (n_cells,): for the position optimiser
    axes: Floats  # (2, 3): the plane's axes in the volume


class SectionFlow:
    """Moves the cells of volumes so that their sections resemble a source section. Thread-safe.

    Parameters
    ----------
    source : ReconstructionState
        The section.
    optimiser : PositionOptimiser
        Of `source`, without directional features.
    thickness : float
        Of a section, in µm.
    grid : Grid
        Of the volumes' window.
    z_elongation : float
        The further from 1, the nearer the sections stay to the xy plane, in which alone they match.
    """

    def __init__(
        self,
        source: ReconstructionState,
        optimiser: PositionOptimiser,
        thickness: float,
        grid: Grid,
        z_elongation: float,
    ) -> None:
        self._source, self._optimiser, self._thickness, self._grid = source, optimiser, thickness, grid
        self._max_tilt = min(z_elongation, 1 / z_elongation) ** 2

    def compute_displacements(
        self, pattern: PointPattern, histograms: Floats, rng: np.random.Generator, work: Work
    ) -> Floats:
        """Compute one step in a random direction of sectioning.

        Parameters
        ----------
        pattern : PointPattern
            A volume, with the radii that a section shows.
        histograms : ndarray
            The targets of the planar descriptors.
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        ndarray, shape (n_cells, 3)
            In µm.
        """
        state, cells, classes, axes = self._cut_montage(pattern, rng, work)
        moves = self._optimiser.compute_displacements(state, classes, histograms) * state.spacing
        moves += PAIR_GAIN * self._optimiser.compute_pair_displacements(state, classes, tolerance=0)

        displacements = np.empty_like(pattern.positions)
        max_move = MAX_DISPLACEMENT * state.spacing
        displacements[cells] = np.einsum("ci,ij->cj", moves.clip(-max_move, max_move), axes)
        return displacements

    def compute_error(
        self, pattern: PointPattern, histograms: Floats, rng: np.random.Generator, work: Work
    ) -> float:
        """Return `PositionOptimiser.compute_error` for the sections of `pattern` in a random direction."""
        montage = self._cut_montage(pattern, rng, work)
        return self._optimiser.compute_error(montage.state, montage.classes, histograms)

    def _cut_montage(self, pattern: PointPattern, rng: np.random.Generator, work: Work) -> _Montage:
        """Cut `pattern` into sections with a random normal and a random offset."""
        directions = rng.normal(size=(3, 3))
        directions[:2, 0] *= self._max_tilt
        basis = np.linalg.qr(directions)[0].T[::-1]  # the last row is the normal
        coordinates = np.einsum("cj,ij->ic", pattern.positions, basis)
        coordinates -= coordinates.min(axis=1, keepdims=True)
        sections = (coordinates[2] / self._thickness + rng.random()).astype(np.int32)
        cells = np.argsort(sections, kind="stable")

        pitch = coordinates[:2].max(axis=1) + SECTION_GAP * self._source.spacing
        tiles = np.column_stack(np.divmod(sections[cells], int(np.sqrt(sections.max())) + 1))
        xy = coordinates[:2].T[cells] + tiles * pitch
        state = replace(
            self._source, positions=xy, types=pattern.types[cells], radius=pattern.radius[cells], work=work
        )

        # The distance to the window's surface within a section grows as the two become parallel.
        distances, normals = self._grid.interpolate_signed_distance(pattern.positions)
        is_truncated = distances < self._thickness / 2  # the section itself may extend outside
        distances /= np.sqrt(1.001 - np.einsum("cj,j->c", normals, basis[2]) ** 2)
        distances[is_truncated] = 0
        return _Montage(state, cells, self._optimiser.classify_cells(state, distances[cells]), basis[:2])
