"""The default sampler: patch synthesis, point transfer and reconstruction."""

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.pattern import PointPattern
from tissue_core.model import Model
from tissue_core.recipe import Recipe
from tissue_core.work import Work

from .reconstruction.schedule import reconstruct_pattern
from .reconstruction.state import ReconstructionState
from .reconstruction.targets import TargetSampler
from .retention import estimate_retention, summarise_retention
from .synthesis.point_transfer import PointTransfer
from .synthesis.pyramid import PatchSynthesiser
from .synthesis.training_image import embed_types, find_similar_types


class PatchSynthesisSampler:
    """Samples point patterns by rearranging patches of an exemplar and optimising the result. Thread-safe.

    Parameters
    ----------
    model : Model
    exemplar : Exemplar
        Of `model`.
    recipe : Recipe
    grid : Grid
        Of the output window.
    target_counts : ndarray of int, shape (n_types,)
    work : Work

    Attributes
    ----------
    retention : RetentionSummary or None
        None for a copied layout or a resized window.
    """

    def __init__(
        self, model: Model, exemplar: Exemplar, recipe: Recipe, grid: Grid, target_counts: Ints, work: Work
    ) -> None:
        self._spacing = exemplar.spacing
        self._layer_coordinate = layer_coordinate = model.parameters.layer_coordinate
        self._grid = grid
        self._variation = recipe.variation

        copies_layout = recipe.layout == "copy"
        retention = estimate_retention(exemplar)
        # A copied layout keeps every position anyway, and in another window no position can be kept.
        uses_retention = not copies_layout and grid is exemplar.grid
        self.retention = summarise_retention(exemplar, retention) if uses_retention else None
        type_embedding = embed_types(exemplar)
        self._is_similar_type = find_similar_types(type_embedding)

        self._synthesiser = PatchSynthesiser(
            exemplar, layer_coordinate, type_embedding, retention * uses_retention, grid, copies_layout, work
        )
        level = self._synthesiser.finest_level
        # Layered tissue is warped less, or its layers would become wavy.
        warp_strength = 0.0 if copies_layout else 1 - layer_coordinate.strength / 2
        self._point_transfer = PointTransfer(exemplar, level, grid, target_counts, warp_strength)
        exemplar_state = self._make_state(
            exemplar.cells.positions, exemplar.cells.types, exemplar.radius, exemplar.grid, work
        )
        self._target_sampler = TargetSampler(
            exemplar,
            exemplar_state,
            retention,
            level.anisotropy[: grid.dimensions, : grid.dimensions],
            grid,
            target_counts,
        )

    def _make_state(
        self, positions: Floats, types: Ints, radius: Floats, grid: Grid, work: Work
    ) -> ReconstructionState:
        """Return the state of a point pattern in the frame of `grid`, with the exemplar's parameters."""
        return ReconstructionState(
            positions, types, radius, grid, self._spacing, work, self._layer_coordinate, self._is_similar_type
        )

    def draw(self, rng: np.random.Generator, work: Work) -> tuple[PointPattern, dict[str, float]]:
        """Sample one point pattern.

        Parameters
        ----------
        rng : numpy.random.Generator
        work : Work

        Returns
        -------
        pattern : PointPattern
            In the frame of the output grid.
        errors : dict of str to float
            The `shape_error` and `mixing_error` of its `Record`.
        """
        target = self._target_sampler.sample(self._variation, rng)
        transforms = self._synthesiser.sample(target.weight_map, rng, work)
        positions, types, radius, origins = self._point_transfer.transfer(transforms, rng, work)
        state = self._make_state(positions, types, radius, self._grid, work)
        errors = reconstruct_pattern(state, self._target_sampler, target, origins, rng)
        return PointPattern(state.positions, state.types, state.radius, origins), errors
