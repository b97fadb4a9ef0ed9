"""Label optimisation through virtual sections.

A section gives no 3D targets directly. Instead, each 3D statistic is asked to change by the factor that would
make its counterpart in the volume's xy sections equal the source's. Repeating this converges on a volume
whose sections match, and needs no model of how a statistic projects.
"""

from dataclasses import replace

import numpy as np

from tissue_core.array_types import Bools, Floats
from tissue_core.generate.reconstruction.label_optimiser import LabelObjective, run_swap_round
from tissue_core.generate.reconstruction.neighbourhood_features import (
    FeatureLayout,
    FeatureMatrix,
    sum_rows_by_group,
)
from tissue_core.generate.reconstruction.state import ReconstructionState
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.neighbours import split_into_chunks
from tissue_core.geometry.sections import Sectioning
from tissue_core.limits import MIN_CELLS
from tissue_core.statistics.summary.numerics import shrink_to_zero
from tissue_core.work import Work

MAX_SECTION_COUNT = 12  # so that their mean has far less sampling error than the source
MIN_SECTION_COUNT = 4  # if the sections are large
TARGET_CELL_COUNT = 40_000  # in all sections together
FACTOR_RANGE = (0.4, 2.5)  # of one round's correction
SWAPS_PER_CELL = 0.025  # per round; independent cells start further from their targets than copied patches


class LabelCorrector:
    """Swaps the types in volumes so that their xy sections resemble a source section. Thread-safe.

    Parameters
    ----------
    source : ReconstructionState
        The section.
    section_grid : Grid
        Of the volumes' outline in x and y.
    sectioning : Sectioning
    """

    def __init__(self, source: ReconstructionState, section_grid: Grid, sectioning: Sectioning) -> None:
        self._source, self._section_grid, self._sectioning = source, section_grid, sectioning

    def run_round(
        self,
        state: ReconstructionState,
        planar: LabelObjective,
        section_counts: Floats,
        is_type_allowed: Bools,
        rng: np.random.Generator,
    ) -> float:
        """Measure sections of a volume, and run one round of swaps.

        Parameters
        ----------
        state : ReconstructionState
            A volume, with the radii that a section shows. Its `types` are updated in place.
        planar : LabelObjective
            Has the target table of one section.
        section_counts : ndarray, shape (n_types,)
            The type counts that this table is for.
        is_type_allowed : ndarray of bool, shape (n_cells, n_types)
        rng : numpy.random.Generator

        Returns
        -------
        float
            The root-mean-square residual of the sections' pair counts before the swaps, in standard errors.
        """
        layout = planar.layout
        section_means = self._measure_sections(state, layout, rng)
        measured = section_means * section_counts[:, None]
        residual = np.where(section_means > 0, planar.target - measured, 0)
        # The source's sampling error is not worth reproducing. That of distances is implied by their weights.
        variances = np.maximum(planar.variances, 1 / np.where(planar.weights > 0, planar.weights, np.inf))
        factors = (1 + shrink_to_zero(residual, variances) / np.maximum(measured, 1e-9)).clip(*FACTOR_RANGE)

        def make_objective(table: Floats) -> LabelObjective:
            """Return the objective whose weights give equal relative errors the costs that `planar` does."""
            target = table * factors
            scales = (table + 1) / (measured + section_counts.sum() / len(state.types))
            weights = planar.weights / scales**2
            weights[:, layout.aligned_counts] = 0
            symmetric_target = (target + layout.transpose_pair_counts(target)) / 2
            return LabelObjective(volume_layout, symmetric_target, weights, planar.variances * scales**2)

        volume_layout = layout.to_volume(state.spacing)
        run_swap_round(state, volume_layout, make_objective, is_type_allowed, rng, SWAPS_PER_CELL)
        return planar.compute_error(residual)

    def _measure_sections(
        self, state: ReconstructionState, layout: FeatureLayout, rng: np.random.Generator
    ) -> Floats:
        """Return the mean features of each type in evenly spaced xy sections; shape (n_types, n_columns)."""
        thickness, depth, n_types = self._sectioning.thickness, state.grid.extent[2], layout.n_types
        affordable_count = TARGET_CELL_COUNT * depth / thickness / len(state.types)
        section_count = int(
            min(np.clip(affordable_count, MIN_SECTION_COUNT, MAX_SECTION_COUNT), depth / thickness + 1)
        )
        heights = thickness / 2 + (np.arange(section_count) + rng.random()) / section_count * (
            depth - thickness
        )
        half_depths = self._sectioning.compute_capture_depths(state.radius) / 2

        def measure_section(height: float) -> tuple[Floats, Floats]:
            cells = np.flatnonzero(np.abs(state.positions[:, 2] - height) < half_depths)
            table = np.zeros((n_types, layout.column_count))
            if len(cells) < MIN_CELLS:
                return table, np.zeros(n_types)
            section = replace(
                self._source,
                positions=state.positions[cells, :2],
                types=state.types[cells],
                radius=state.radius[cells],
                grid=self._section_grid,
                work=Work(1, state.work.check),
            )
            features = FeatureMatrix(section, layout)
            for chunk in split_into_chunks(len(cells)):
                table += sum_rows_by_group(
                    features.compute_rows(np.arange(chunk.start, chunk.stop)), section.types[chunk], n_types
                )
            return table, np.bincount(section.types, minlength=n_types).astype(float)

        tables, counts = zip(*state.work.map(measure_section, heights.tolist()), strict=True)
        return np.asarray(np.sum(tables, axis=0) / np.maximum(np.sum(counts, axis=0), 1)[:, None])
