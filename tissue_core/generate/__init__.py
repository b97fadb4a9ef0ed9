"""Generation of replicates from a fitted model.

`Generator` applies a recipe's `perturbation` to the model and draws a point pattern, by default through
`synthesis` and `reconstruction`, or through `solid` for a volume from a section. It then assigns the source's
measurements to the new cells.
"""

from dataclasses import dataclass, replace

import numpy as np

from tissue_core.array_types import Ints
from tissue_core.cells import Cells
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import COORDINATE_DECIMALS, Grid, choose_pixel_size
from tissue_core.geometry.pattern import PointPattern
from tissue_core.geometry.sections import Sectioning
from tissue_core.model import Model
from tissue_core.random_streams import Stream, make_rng
from tissue_core.recipe import Recipe
from tissue_core.scaffold.sampler import PlurigaussianSampler
from tissue_core.window import Window
from tissue_core.work import Work

from .measurement_assignment import MeasurementAssigner
from .perturbation.contact_scaling import ContactScaler
from .perturbation.type_counts import fit_with_counts, resolve_type_counts
from .perturbation.window_resizing import resize_window, scale_counts
from .perturbation.z_jitter import check_thickness
from .record import Record, Recorder
from .sampler import PatchSynthesisSampler
from .solid.densities import check_section_recipe, estimate_volume_densities
from .solid.sampler import SectionSampler

__all__ = ["Generator", "Record", "Replicate"]


@dataclass(frozen=True, eq=False)
class Replicate:
    """One generated tissue.

    Attributes
    ----------
    cells : Cells
    record : Record
    origins : ndarray of int, shape (n_cells,)
        For each cell, the index of a cell of the model that has a similar neighbourhood.
    """

    cells: Cells
    record: Record
    origins: Ints


def _count_cells_in_window(
    model: Model, recipe: Recipe, sectioning: Sectioning | None, type_counts: dict[str, int], window: Window
) -> Ints:
    """Convert `type_counts` in the model's window to the counts in `window`; shape (n_types,)."""
    counts = np.array(list(type_counts.values()))
    densities = counts / model.window.measure
    if sectioning:
        densities = estimate_volume_densities(
            model, sectioning, tuple(type_counts), densities, recipe.place_like or {}
        )
    # A copied section keeps its large cells, even in a volume that is thinner than they are.
    return np.maximum(scale_counts(densities, window), counts if recipe.layout == "copy" else 0)


class Generator:
    """Generates the replicates of one model and recipe. Thread-safe.

    Parameters
    ----------
    model : Model
    recipe : Recipe
    work : Work
        Threads and cancellation for the preparation that all replicates share.

    Attributes
    ----------
    recipe : Recipe
    window : Window
        Of every replicate.
    names : tuple of str
        The type names of every replicate.
    counts : ndarray of int, shape (n_types,)
        The number of cells of each type in every replicate.
    retention : RetentionSummary or None
        How much of the source keeps its position because it occurs only once. None if that does not apply:
        without refinement, for a copied layout, and in another window.

    Raises
    ------
    TissueError
        If the recipe's thickness, depth, window, type counts or contact scale is infeasible for this model.
    """

    def __init__(self, model: Model, recipe: Recipe = Recipe(), work: Work = Work()) -> None:
        type_counts = resolve_type_counts(model.cells, recipe)
        self.recipe = recipe
        self.window = model.window
        self.names = tuple(type_counts)
        self.counts = np.array(list(type_counts.values()))
        sectioning = None if recipe.depth is None or model.cells.is_volume else model.sectioning
        check_section_recipe(recipe, sectioning)
        has_new_window = recipe.is_resized or recipe.depth is not None
        if has_new_window:
            self.window = resize_window(model, recipe)
            self.counts = _count_cells_in_window(model, recipe, sectioning, type_counts, self.window)
        self._measurement_assigner = (
            MeasurementAssigner(model.cells, work, model.parameters.section_thickness)
            if model.cells.measurements
            else None
        )

        exemplar = Exemplar.from_cells(model.cells, model.window, model.parameters.spacing)
        self._source_indices = exemplar.source_indices  # of each exemplar cell, in the caller's model
        check_thickness(exemplar, recipe.thickness)
        if type_counts != model.cells.type_counts:
            model, source_indices = fit_with_counts(
                model, exemplar, type_counts, recipe.place_like or {}, work
            )
            exemplar = Exemplar.from_cells(model.cells, model.window, model.parameters.spacing)
            self._source_indices = source_indices[exemplar.source_indices]
        self._spacing = sectioning.convert_spacing(exemplar.spacing) if sectioning else exemplar.spacing
        self._grid = exemplar.grid
        if has_new_window:
            pixel_size = choose_pixel_size(self.window, self._spacing, 1, exemplar.grid.pixel_size)
            self._grid = Grid.from_window(self.window, pixel_size)

        work.check()
        self._contact_scaler = None if recipe.contact_scale is None else ContactScaler(exemplar, recipe, work)
        self._recorder = Recorder(exemplar, self.window, self.counts, sectioning, work)

        work.check()
        self._sampler: SectionSampler | PatchSynthesisSampler | PlurigaussianSampler
        self._hard_core, self._constrain_positions = exemplar.hard_core, self._grid.reflect_into_window
        self.retention = None
        if sectioning:
            layer_coordinate = model.parameters.layer_coordinate
            self._sampler = SectionSampler(
                exemplar, layer_coordinate, sectioning, recipe, self._grid, self.counts, work
            )
            self._hard_core, self._constrain_positions = (
                self._sampler.hard_core,
                self._sampler.constrain_positions,
            )
        elif recipe.uses_refinement:
            self._sampler = PatchSynthesisSampler(model, exemplar, recipe, self._grid, self.counts, work)
            self.retention = self._sampler.retention
        else:
            pair_counts = self._recorder.target_pair_counts
            self._sampler = PlurigaussianSampler(
                model, exemplar, recipe, self._grid, self.counts, pair_counts, work
            )

    def replicate(self, seed: int, k: int = 0, work: Work = Work()) -> Replicate:
        """Generate one replicate.

        Parameters
        ----------
        seed : int
        k : int
            Index of the replicate. Each pair of `seed` and `k` has an independent random stream.
        work : Work
            Threads, progress and cancellation. It does not affect the result.

        Returns
        -------
        Replicate

        Raises
        ------
        TissueError
            If this replicate cannot reach the recipe's `contact_scale`.
        """
        rng = make_rng(seed, Stream.REPLICATE_GENERATION, k)
        work.check()
        pattern, stage_errors = self._sampler.draw(rng, work)
        overlap_fraction = self._resolve_overlaps(pattern, work)
        if self._contact_scaler:
            pattern = self._contact_scaler.apply_scaling(pattern, rng, work)
            overlap_fraction = self._resolve_overlaps(pattern, work)
        positions = self._grid.to_window_frame(pattern.positions)
        cells = Cells.from_positions(positions, pattern.types, self.names, pattern.radius)
        if not cells.is_volume:
            z = np.round(rng.uniform(0, self.recipe.thickness, len(cells)), COORDINATE_DECIMALS)
            cells = replace(cells, z=z)
        work.check()
        record = self._recorder.make_record(cells, overlap_fraction, stage_errors, work)
        origins = self._source_indices[pattern.origins]
        if self._measurement_assigner:
            at_random = self.recipe.layout == "random"
            measurements = self._measurement_assigner.assign(cells, origins, at_random, rng, work)
            cells = replace(cells, measurements=measurements)
        return Replicate(cells, record, origins)

    def _resolve_overlaps(self, pattern: PointPattern, work: Work) -> float:
        """Round radii and enforce the hard core, in place. Return the fraction of cells still inside it."""
        min_radius = 10.0**-COORDINATE_DECIMALS
        pattern.radius[:] = np.maximum(np.round(pattern.radius, COORDINATE_DECIMALS), min_radius)
        return self._hard_core.relax(
            pattern.positions,
            pattern.types,
            pattern.radius,
            self._grid,
            self._spacing,
            work,
            self._constrain_positions,
        )
