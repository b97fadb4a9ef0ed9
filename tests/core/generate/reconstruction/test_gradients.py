"""Analytic gradients against finite differences, and incremental updates against recomputation."""

from functools import cache

import numba
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from tissue_core.generate.reconstruction import planar_descriptors, spatial_descriptors
from tissue_core.generate.reconstruction.connected_components import LINK_DISTANCE
from tissue_core.generate.reconstruction.label_swap_kernels import (
    ResidualTable,
    SwapBuffers,
    SwapGroup,
    compute_distance_cost,
    run_swaps,
)
from tissue_core.generate.reconstruction.nearest_type_distances import NEAREST_RANK, RANK_COUNT
from tissue_core.generate.reconstruction.neighbourhood_features import (
    FeatureLayout,
    FeatureMatrix,
    sum_rows_by_group,
)
from tissue_core.generate.reconstruction.position_optimiser import PositionOptimiser
from tissue_core.generate.reconstruction.state import ReconstructionState
from tissue_core.geometry.balls import convert_radius
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.model import LayerCoordinate
from tissue_core.synthetic import nests
from tissue_core.window import Window
from tissue_core.work import Work

SPACING_UM = 12.0
TYPE_COUNT = 3
DESCRIPTOR_CLASSES = {2: planar_descriptors.PlanarDescriptors, 3: spatial_descriptors.SpatialDescriptors}
FEATURE_CASES = [(2, row) for row in range(planar_descriptors.FEATURE_COUNT)]
FEATURE_CASES += [(3, row) for row in range(spatial_descriptors.FEATURE_COUNT)]
in_both_dimensions = pytest.mark.parametrize("dimensions", [2, 3])


@cache
def make_exemplar(dimensions):
    cells = nests(0, 250.0) if dimensions == 2 else nests(0, 110.0, depth=70.0)
    corner = (250, 250) if dimensions == 2 else (110, 110, 70)
    return Exemplar.from_cells(cells, Window.from_corners(np.zeros(dimensions), corner), SPACING_UM)


def make_layout(dimensions):
    return FeatureLayout(SPACING_UM, TYPE_COUNT, anisotropy=np.diag(np.linspace(-0.1, 0.1, dimensions)))


def make_state(dimensions, offsets=0.0):
    exemplar = make_exemplar(dimensions)
    positions, types = (exemplar.cells.positions + offsets).clip(min=0), exemplar.cells.types.copy()
    return ReconstructionState(
        positions,
        types,
        exemplar.radius,
        exemplar.grid,
        SPACING_UM,
        Work(1),
        LayerCoordinate(),
        np.eye(TYPE_COUNT, dtype=bool),
    )


def estimate_gradient(measure, state, cells, step_um=0.003):
    """Return the central differences of `measure(state)` in the positions of `cells`, per cell spacing."""
    gradient = np.zeros((len(cells), state.positions.shape[1]))
    for row, axis in np.ndindex(gradient.shape):
        for sign in (1, -1):
            state.positions[cells[row], axis] += sign * step_um
            gradient[row, axis] += sign * measure(state) / (2 * step_um) * SPACING_UM
            state.positions[cells[row], axis] -= sign * step_um
    return gradient


@pytest.mark.parametrize(("dimensions", "feature"), FEATURE_CASES)
def test_displacements_are_parallel_to_the_feature_gradient(dimensions, feature):
    """Only directions are compared, because each bond's gradient is rescaled."""
    state, describe, chunk, cell = make_state(dimensions), DESCRIPTOR_CLASSES[dimensions], slice(68, 72), 2
    descriptors = describe(state, chunk)
    feature_changes = np.zeros_like(descriptors.features)
    feature_changes[feature, cell] = 1
    displacements = descriptors.compute_displacements(feature_changes)
    gradient = estimate_gradient(
        lambda state: float(describe(state, chunk).features[feature, cell]),
        state,
        descriptors.neighbours[:, cell],
    )

    lengths = np.linalg.norm(gradient, axis=1)
    is_large = lengths > 0.1 * lengths.max()
    assert is_large.any()
    moves = displacements[is_large, cell]
    cosines = (moves * gradient[is_large]).sum(axis=1) / (np.linalg.norm(moves, axis=1) * lengths[is_large])
    assert (cosines > np.cos(0.05)).all()
    assert not displacements[lengths == 0, cell].any()
    assert not np.delete(displacements, cell, axis=1).any()


@in_both_dimensions
def test_displacements_sum_to_zero(dimensions):
    optimiser = PositionOptimiser(make_state(dimensions), TYPE_COUNT)
    shape = make_exemplar(dimensions).cells.positions.shape
    state = make_state(dimensions, np.random.default_rng(0).normal(0, 1, shape))
    target_histograms = optimiser.compute_target_histograms(np.ones(len(state.types)))
    displacements = optimiser.compute_displacements(state, optimiser.classify_cells(state), target_histograms)
    assert np.abs(displacements).sum() > 1
    assert displacements.sum(axis=0) == pytest.approx(0, abs=1e-4)


@in_both_dimensions
def test_swaps_update_the_residual_and_the_tiles_as_recomputation_would(dimensions):
    state, layout = make_state(dimensions), make_layout(dimensions)
    features = FeatureMatrix(state, layout)
    rows, tiles = features.compute_rows(np.arange(len(state.types))), features.tiles
    sums = sum_rows_by_group(rows, state.types, TYPE_COUNT)
    table = ResidualTable.from_layout(layout, residual=sums, weights=np.ones_like(sums))
    group = SwapGroup(
        cells=np.arange(len(state.types)),
        features=rows,
        is_type_allowed=np.ones((len(rows), TYPE_COUNT), bool),
        proposal_rows=np.arange(len(state.types)),
        types=state.types,
        cell_rows=np.arange(len(state.types)).astype(np.int32),
        first_row=0,
    )
    run_swaps(
        group, features.graph, tiles, table, SwapBuffers.from_tiles(tiles), 200, 0.2, np.random.default_rng(0)
    )
    assert (state.types != make_exemplar(dimensions).cells.types).sum() > 20

    recomputed = FeatureMatrix(state, layout)
    expected = sum_rows_by_group(
        recomputed.compute_rows(np.arange(len(state.types))), state.types, TYPE_COUNT
    )
    exact_columns = np.r_[layout.graph_counts, layout.presences, layout.traits]
    assert table.residual[:, exact_columns] == pytest.approx(expected[:, exact_columns], abs=0.01)
    assert np.array_equal(tiles.type_counts, recomputed.tiles.type_counts)
    expected_nearest = recomputed.tiles.squared_distances[:, NEAREST_RANK]
    assert np.isclose(tiles.squared_distances[:, NEAREST_RANK], expected_nearest, rtol=1e-4).mean() > 0.97


@in_both_dimensions
def test_tiles_store_the_nearest_cells_of_each_type(dimensions):
    state = make_state(dimensions)
    tiles = FeatureMatrix(state, make_layout(dimensions)).tiles
    centroids = np.array(tiles.centroids)
    for cell_type in range(TYPE_COUNT):
        squared_distances = ((tiles.cell_positions[state.types == cell_type, :, None] - centroids) ** 2).sum(
            axis=1
        )
        expected = np.sort(squared_distances, axis=0)[:RANK_COUNT]
        assert tiles.squared_distances[cell_type] == pytest.approx(expected, rel=1e-5)


@in_both_dimensions
def test_moving_a_label_changes_the_distances_to_its_type_as_a_new_search_would(dimensions):
    state, layout, rng = make_state(dimensions), make_layout(dimensions), np.random.default_rng(0)
    moved_type, other_type = map(make_exemplar(dimensions).cells.names.index, ("Tumor", "Stroma"))
    old_cell = rng.choice(np.flatnonzero(state.types == moved_type))
    new_cell = rng.choice(np.flatnonzero(state.types == other_type))
    tiles = FeatureMatrix(state, layout).tiles
    initial_sums = tiles.type_counts.T @ tiles.compute_moments()

    zeros = np.zeros((TYPE_COUNT, layout.column_count))
    table = ResidualTable.from_layout(layout, residual=zeros, weights=zeros + 1)
    cost = numba.njit(compute_distance_cost.py_func)(
        tiles, table, moved_type, old_cell, new_cell, SwapBuffers.from_tiles(tiles), True
    )

    state.types[[old_cell, new_cell]] = other_type, moved_type
    recomputed_sums = tiles.type_counts.T @ FeatureMatrix(state, layout).tiles.compute_moments()
    moved_type_columns = slice(moved_type, None, TYPE_COUNT)
    expected = (recomputed_sums - initial_sums)[:, moved_type_columns]
    assert np.abs(expected).max() > 1
    assert table.residual[:, layout.distances][:, moved_type_columns] == pytest.approx(expected, abs=0.05)
    assert cost == pytest.approx((expected**2).sum(), rel=1e-3)


def test_component_size_gains_equal_the_effect_of_relabelling(dimensions=2):
    state = make_state(dimensions)
    cells, ranks = np.nonzero(
        state.neighbours.distance <= convert_radius(LINK_DISTANCE, dimensions) * SPACING_UM
    )
    adjacency = csr_array(
        (np.ones(len(cells)), (cells, state.neighbours.indices[cells, ranks])),
        (len(state.types), len(state.types)),
    )

    def sum_squared_sizes(types, cell_type):
        members = np.flatnonzero(types == cell_type)
        _, components = connected_components(adjacency[members][:, members])
        return (np.bincount(components) ** 2).sum()

    gains = FeatureMatrix(state, make_layout(dimensions)).compute_rows(np.arange(len(state.types)))[
        :, make_layout(dimensions).component_sizes
    ]
    for cell_type in range(TYPE_COUNT):
        assert gains[state.types == cell_type, cell_type].sum() == sum_squared_sizes(state.types, cell_type)

    # In a dense area the neighbour lists are truncated, so some links are listed in one direction only.
    symmetric_cells = np.flatnonzero(abs(adjacency - adjacency.T).sum(axis=1) == 0)
    assert len(symmetric_cells) > len(state.types) / 2
    for cell in symmetric_cells[::2]:
        new_types = state.types.copy()
        new_types[cell] = new_type = (state.types[cell] + 1 + cell % 2) % TYPE_COUNT
        expected = sum_squared_sizes(new_types, new_type) - sum_squared_sizes(state.types, new_type)
        assert gains[cell, new_type] == expected
