"""The sampler of volumes from a section."""

from dataclasses import replace

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.generate.reconstruction.position_optimiser import EDGE_WIDTHS, match_edge_distances
from tissue_core.generate.reconstruction.state import ReconstructionState
from tissue_core.generate.reconstruction.targets import TargetSampler
from tissue_core.generate.synthesis.training_image import embed_types, find_similar_types
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.pattern import PointPattern
from tissue_core.geometry.quantile_matching import match_ranks
from tissue_core.geometry.sections import Sectioning
from tissue_core.model import LayerCoordinate
from tissue_core.recipe import Recipe
from tissue_core.window import Window
from tissue_core.work import Work

from .cell_sampling import (
    Candidates,
    collect_candidates,
    compute_support,
    sample_uniform_candidates,
    select_candidates,
)
from .hard_core_estimation import estimate_volume_hard_core
from .label_correction import LabelCorrector
from .linings import estimate_lining_strengths, smooth_linings
from .middle_section import MiddleSection
from .position_flow import SectionFlow
from .texture import SolidTexture, TextureSynthesiser

STEP_COUNT = 48
STEP_SIZE_RANGE = (1.5, 0.2)  # decays linearly, which averages out the noise of each direction
LABEL_STEPS = (10, 20, 30, 40, 47)  # after which types are swapped
INITIAL_SWEEP_COUNT = 4  # against overlaps; one follows each step


class SectionSampler:
    """Samples volumes whose sections resemble a flat exemplar. Thread-safe.

    Parameters
    ----------
    exemplar : Exemplar
        The section.
    layer_coordinate : LayerCoordinate
    sectioning : Sectioning
    recipe : Recipe
    grid : Grid
        Of the output window, a prism.
    target_counts : ndarray of int, shape (n_types,)
    work : Work

    Attributes
    ----------
    spacing : float
        Typical distance between the cells of a volume, in µm.
    hard_core : HardCore
        Of a volume.
    """

    def __init__(
        self,
        exemplar: Exemplar,
        layer_coordinate: LayerCoordinate,
        sectioning: Sectioning,
        recipe: Recipe,
        grid: Grid,
        target_counts: Ints,
        work: Work,
    ) -> None:
        self._exemplar, self._sectioning, self._recipe, self._grid = exemplar, sectioning, recipe, grid
        cells = exemplar.cells
        self.spacing = sectioning.convert_spacing(exemplar.spacing)
        self.hard_core = estimate_volume_hard_core(exemplar, sectioning)
        self._middle = MiddleSection(exemplar, sectioning, grid) if recipe.layout == "copy" else None
        self._sampled_counts = target_counts - cells.counts if self._middle else target_counts
        # A section holds large cells more often than their share of the volume's cells.
        self._origin_weights = 1 / sectioning.compute_capture_depths(exemplar.radius)
        self._radius_donors = _sample_radius_donors(cells, self._origin_weights, self._sampled_counts)

        is_similar_type = find_similar_types(embed_types(exemplar))
        self._source = source = ReconstructionState(
            cells.xy,
            cells.types,
            exemplar.radius,
            exemplar.grid,
            exemplar.spacing,
            work,
            layer_coordinate,
            is_similar_type,
        )
        self._lining_strengths = estimate_lining_strengths(source)
        section_grid = exemplar.grid
        if recipe.is_resized:
            section_grid = Grid.from_window(
                Window(grid.window.shape), max(exemplar.grid.pixel_size, grid.pixel_size)
            )
        self._section_counts = cells.counts * (section_grid.window.area / exemplar.grid.window.area)
        no_retention = np.zeros(exemplar.grid.mask.shape, np.float32)
        self._targets = TargetSampler(
            exemplar, source, no_retention, np.zeros((2, 2)), section_grid, self._section_counts
        )
        self._targets.position_optimiser.ignore_directions()
        self._flow = SectionFlow(
            source, self._targets.position_optimiser, sectioning.thickness, grid, recipe.z_elongation
        )
        self._labels = LabelCorrector(source, section_grid, sectioning)

        self._synthesiser = None
        if recipe.uses_refinement:
            extent = grid.extent / (1, 1, recipe.z_elongation)
            mean_spacing = float(np.cbrt(grid.window.measure / target_counts.sum()))
            self._synthesiser = TextureSynthesiser(
                exemplar, layer_coordinate, extent, mean_spacing, bool(self._middle), work
            )

    def draw(self, rng: np.random.Generator, work: Work) -> tuple[PointPattern, dict[str, float]]:
        """Sample one volume.

        Parameters
        ----------
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        pattern : PointPattern
            In the frame of the output grid, with true radii. Some cells may still overlap.
        errors : dict of str to float
            The `shape_error` and `mixing_error` of its `Record`, for the stages that ran.
        """
        pattern, errors = self._sample_cells(rng, work), {}
        # A volume averages over many sections' worth of tissue, so its statistics vary less than a section's.
        variation = self._recipe.variation * min(self._sectioning.thickness / self._grid.extent[2], 1) ** 0.5
        target = self._targets.sample(variation, rng)
        is_type_allowed = self._targets.is_type_allowed[pattern.origins]
        if self._middle:
            is_type_allowed[: self._middle.cell_count] = False

        # The sampled cells are unbiased near the surface, so they keep their distribution of distances to it.
        edge_width = EDGE_WIDTHS[3] * self.spacing
        edge_distances = np.sort(self._grid.interpolate_signed_distance(pattern.positions)[0])
        edge_distances = edge_distances[edge_distances < edge_width]
        self._separate_cells(pattern, INITIAL_SWEEP_COUNT, work)
        for step, step_size in enumerate(np.linspace(*STEP_SIZE_RANGE, STEP_COUNT)):
            work.report("matching virtual sections", 0.5 + step / STEP_COUNT / 2)
            if self._recipe.uses_refinement:
                pattern.positions[:] += step_size * self._flow.compute_displacements(
                    pattern, target.histograms, rng, work
                )
                self.constrain_positions(pattern.positions)
                smooth_linings(
                    pattern.positions,
                    pattern.types,
                    self._source.is_similar_type,
                    self._lining_strengths,
                    self.spacing,
                    work,
                )
                match_edge_distances(pattern.positions, self._grid, edge_width, edge_distances)
                self._separate_cells(pattern, 1, work)
            if step in LABEL_STEPS and self._recipe.layout != "random":
                state = replace(
                    self._source,
                    positions=pattern.positions,
                    types=pattern.types,
                    radius=pattern.radius,
                    grid=self._grid,
                    spacing=self.spacing,
                    work=work,
                )
                errors["mixing_error"] = self._labels.run_round(
                    state, target.label_objective, self._section_counts, is_type_allowed, rng
                )
                self._match_radii(pattern)
        if self._recipe.uses_refinement:
            errors["shape_error"] = self._flow.compute_error(pattern, target.histograms, rng, work)
        return pattern._replace(radius=pattern.radius * self._sectioning.size_factor), errors

    def constrain_positions(self, positions: Floats) -> None:
        """Move `positions`, shape (n_cells, 3), into the window, and restore a copied section."""
        self._grid.reflect_into_window(positions)
        if self._middle:
            self._middle.constrain_positions(positions)

    def _sample_cells(self, rng: np.random.Generator, work: Work) -> PointPattern:
        """Return cells with exact counts and a section's radii. Those of a copied section come first."""
        exemplar = self._exemplar
        if self._synthesiser:
            candidates = self._make_candidates(self._synthesiser.sample(rng, work), rng)
            work.check()
            types = exemplar.cells.types[candidates.origins]
            positions, origins = select_candidates(candidates, types, self._sampled_counts, self.spacing, rng)
        else:
            positions, origins, _ = sample_uniform_candidates(self._radius_donors, self._grid, rng)
        if self._middle:
            positions = np.vstack([self._middle.sample_positions(rng), positions])
            origins = np.r_[np.arange(len(exemplar.cells)), origins]
        self.constrain_positions(positions)
        pattern = PointPattern(positions, exemplar.cells.types[origins], exemplar.radius[origins], origins)
        self._match_radii(pattern)
        return pattern

    def _make_candidates(self, texture: SolidTexture, rng: np.random.Generator) -> Candidates:
        """Return the weighted candidates of `texture`, with at least one of each of the exemplar's types."""
        exemplar, grid = self._exemplar, self._grid
        candidates = collect_candidates(
            texture, exemplar, grid, self._recipe.z_elongation, len(self._radius_donors)
        )
        weights = candidates.weights * self._origin_weights[candidates.origins] / self._origin_weights.max()
        weights *= compute_support(candidates, exemplar, grid, self.spacing)
        if self._middle:
            weights[self._middle.contains(candidates.positions)] = 0

        # A rare type may have no candidate in a small window.
        donor_types = exemplar.cells.types[self._radius_donors]
        is_missing = (
            np.bincount(exemplar.cells.types[candidates.origins], weights, len(self._sampled_counts)) == 0
        )
        fallbacks = sample_uniform_candidates(self._radius_donors[is_missing[donor_types]], grid, rng)
        return Candidates._make(
            map(np.concatenate, zip(candidates._replace(weights=weights), fallbacks, strict=True))
        )

    def _match_radii(self, pattern: PointPattern) -> None:
        """Give each type of `pattern` its distribution of radii, in place. A real section keeps its own."""
        sampled = slice(self._middle.cell_count if self._middle else 0, None)
        donor_types, donor_radii = (
            self._exemplar.cells.types[self._radius_donors],
            self._exemplar.radius[self._radius_donors],
        )
        pattern.radius[sampled] = donor_radii[
            match_ranks(pattern.types[sampled], pattern.radius[sampled], donor_types, donor_radii)
        ]

    def _separate_cells(self, pattern: PointPattern, sweep_count: int, work: Work) -> None:
        """Push the overlapping cells of `pattern` apart, in place."""
        positions, radius = pattern.positions, pattern.radius * self._sectioning.size_factor
        self.constrain_positions(positions)
        self.hard_core.push_apart(
            positions, pattern.types, radius, self._grid, self.spacing, sweep_count, work
        )
        self.constrain_positions(positions)


def _sample_radius_donors(cells: Cells, weights: Floats, counts: Ints) -> Ints:
    """Return `counts` cells of each type, at evenly spaced quantiles of the radii under `weights`."""
    assert cells.radius is not None
    donors = []
    for cell_type in np.flatnonzero(counts):
        members = np.flatnonzero(cells.types == cell_type)
        members = members[np.argsort(cells.radius[members], kind="stable")]
        cumulative_weights = np.cumsum(weights[members])
        quantiles = (np.arange(counts[cell_type]) + 0.5) / counts[cell_type]
        donors.append(members[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])])
    return np.concatenate(donors)
