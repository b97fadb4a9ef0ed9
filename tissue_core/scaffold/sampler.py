"""The sampler of unrefined replicates (density-aware scaffolds): draw a layout, pack cells, assign types."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.exemplar import Exemplar, sort_spatially
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.large_cell_insertion import LargeCellInserter
from tissue_core.geometry.pattern import PointPattern
from tissue_core.geometry.quantile_matching import match_ranks
from tissue_core.geometry.sequential_adsorption import (
    make_bins,
    round_systematically,
    sample_sequential_adsorption,
)
from tissue_core.model import Model
from tissue_core.recipe import Recipe
from tissue_core.work import Work

from .compartments import Compartments
from .label_annealing import anneal_labels, draw_types
from .layouts import Layout, LayoutResampler, make_copied_layout, make_uniform_layout

COUNT_BIN_SIDE = 1.8  # cell spacings: about three cells per square, or six per cube
TRIALS_PER_LARGE_CELL = 8  # random positions; enough that most large cells find a free one
FREE_FRACTION_BANDWIDTH = 3  # radii of a large cell; less would gather small cells around an isolated one
MIN_FREE_FRACTION = 0.1  # bounds the factor on the density of small cells between large ones


class PlurigaussianSampler:
    """Draws point patterns for recipes without refinement.

    Parameters
    ----------
    model : Model
        The fitted model.
    source : Exemplar
        The model's exemplar.
    recipe : Recipe
        Gives the layout and the composition weight.
    grid : Grid
        The replicates' pixel grid.
    counts : ndarray of int, shape (n_types,)
        Number of cells of each type.
    pairs : ndarray, shape (n_types, n_types)
        Target number of ordered pairs within 20 µm.
    work : Work
        Cancellation.
    """

    def __init__(
        self,
        model: Model,
        source: Exemplar,
        recipe: Recipe,
        grid: Grid,
        counts: Ints,
        pairs: Floats,
        work: Work,
    ) -> None:
        self._source, self._recipe, self._pair_target = source, recipe, pairs
        self._large_cells = LargeCellInserter(source, counts)
        self._counts = self._large_cells.small_counts
        self._small_cells = np.flatnonzero(~source.is_large)  # indices of the source's cells
        self._kappa = model.parameters.kappa
        compartments = Compartments.from_model(model, source)
        small_pixels = source.grid.locate(source.cells.positions[self._small_cells])
        self._source_density = compartments.intensity.sum(axis=-1)[small_pixels]
        self._is_uniform = recipe.layout in ("uniform", "random") or (
            recipe.layout == "resample" and model.is_homogeneous
        )
        self._layout: Layout | LayoutResampler
        if self._is_uniform:
            self._layout = make_uniform_layout(grid, counts)
            return
        donor_positions = source.grid.get_pixel_centres(source.grid.mask)
        self._nearest_cell_by_donor = np.asarray(cKDTree(source.cells.positions).query(donor_positions)[1])
        if recipe.layout == "copy":
            self._layout = make_copied_layout(compartments)
        else:
            self._layout = LayoutResampler(compartments, model.parameters, grid, work)

    def draw(self, rng: np.random.Generator, work: Work) -> tuple[PointPattern, dict[str, float]]:
        """Draw one pattern.

        Parameters
        ----------
        rng : numpy.random.Generator
        work : Work
            Cancellation.

        Returns
        -------
        pattern : PointPattern
            In the grid's frame. Some cells may still overlap.
        errors : dict of str to float
            Has the key "composition_error", unless the layout is "random" or all cells are large.
        """
        source, errors = self._source, {}
        layout = self._layout.draw(rng, work) if isinstance(self._layout, LayoutResampler) else self._layout
        large_positions, density = self._insert_large_cells(layout, rng)
        small_cells, large_cells = self._small_cells, self._large_cells
        if not self._counts.any():
            return PointPattern(
                large_positions, large_cells.types, large_cells.radius.copy(), large_cells.origins
            ), {}
        positions, types, radius = self._sample_cells(layout, density, rng, work)
        if self._recipe.layout != "random":
            weight = 0.0 if self._is_uniform else self._recipe.composition_weight
            errors["composition_error"] = anneal_labels(
                positions, types, layout, self._pair_target, weight, rng, work
            )
        ranks = match_ranks(types, radius, source.cells.types[small_cells], source.radius[small_cells])
        radius_donors = np.r_[small_cells[ranks], large_cells.origins]
        if self._is_uniform:
            origins = radius_donors
        else:
            origins = np.r_[
                self._nearest_cell_by_donor[layout.donor_map[layout.grid.locate(positions)]],
                large_cells.origins,
            ]
        positions, types = np.vstack([positions, large_positions]), np.r_[types, large_cells.types]
        return PointPattern(positions, types, source.radius[radius_donors], origins), errors

    def _insert_large_cells(self, layout: Layout, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the large cells' positions, and the map of the small cells' density, which is 0 in them."""
        grid, large_cells = layout.grid, self._large_cells
        if not len(large_cells.origins):
            return np.empty((0, grid.dimensions)), layout.density
        pixel_positions = grid.get_pixel_centres(grid.mask)

        def get_trials(cell_type: int, count: int) -> tuple[Floats, Floats]:
            intensity = layout.intensities[layout.donor_map[grid.mask], cell_type].astype(float) + 1e-30
            trial_positions = rng.choice(
                pixel_positions, TRIALS_PER_LARGE_CELL * count, p=intensity / intensity.sum()
            )
            trial_positions += rng.uniform(-0.5, 0.5, trial_positions.shape) * grid.step
            grid.reflect_into_window(trial_positions)
            return trial_positions, np.full(
                len(trial_positions), large_cells.radius[large_cells.types == cell_type].max()
            )

        large_positions = large_cells.insert(get_trials, grid)
        # A pixel is free if a small cell of the mean radius fits at its centre. That cell's type is ignored.
        is_covered = self._source.hard_core.large_cell_core.find_covered(
            np.vstack([pixel_positions, large_positions]),
            np.r_[np.zeros(len(pixel_positions), int), large_cells.types],
            np.r_[
                np.full(len(pixel_positions), self._source.radius[self._small_cells].mean()),
                large_cells.radius,
            ],
        )
        free_map = np.ones(grid.mask.shape)
        free_map[grid.mask] = ~is_covered[: len(pixel_positions)]

        # Dividing by the local free fraction keeps the number of small cells in each area.
        bandwidth = FREE_FRACTION_BANDWIDTH * large_cells.radius.mean()
        free_fraction = gaussian_filter(free_map, bandwidth / grid.pixel_size)
        density = layout.density * free_map / np.maximum(free_fraction, MIN_FREE_FRACTION)
        return large_positions, density if density.any() else layout.density

    def _sample_cells(
        self, layout: Layout, density: Floats, rng: np.random.Generator, work: Work
    ) -> tuple[Floats, Ints, Floats]:
        """Return the small cells' sorted positions, initial types with exact counts, and radii."""
        grid, spacing, counts = layout.grid, self._source.spacing, self._counts
        # A uniform layout is a single bin, since fixed counts in small bins would make it too regular.
        bin_side = None if self._is_uniform else max(round(COUNT_BIN_SIDE * spacing / grid.pixel_size), 1)
        bins = make_bins(grid, density, bin_side)
        bin_counts = round_systematically(bins.mass, int(counts.sum()), rng)
        bin_indices = rng.permutation(np.repeat(np.arange(len(bin_counts)), bin_counts))
        bin_density = bins.mass / np.diff(bins.starts)
        radius = self._sample_radii(bin_density[bin_indices], rng)

        positions = sample_sequential_adsorption(grid, bins, bin_indices, self._kappa * radius, rng, work)
        types = draw_types(layout, layout.donor_map[grid.locate(positions)], counts, rng)
        grid.reflect_into_window(positions)
        work.check()
        order = sort_spatially(positions, spacing)
        return positions[order], types[order], radius[order]

    def _sample_radii(self, density: Floats, rng: np.random.Generator) -> Floats:
        """Give each cell the radius of the source cell at the same quantile of local `density`."""
        jittered_density = density * rng.uniform(0.99, 1.01, len(density))  # breaks ties within a bin
        group, source_group = np.zeros(len(density), int), np.zeros(len(self._source_density), int)
        ranks = match_ranks(group, jittered_density, source_group, self._source_density)
        return self._source.radius[self._small_cells[ranks]]
