"""Positions for cells that are added to an exemplar. They lie in gaps, but may still overlap other cells."""

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.geometry.balls import sample_directions
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.fillers import add_fillers
from tissue_core.geometry.neighbours import query_knn
from tissue_core.work import Work

TRIALS_PER_GAP = 8  # random positions, of which the one with the most clearance is the gap
GAPS_PER_INSERTED_CELL = 200
MAX_GAPS_PER_EXEMPLAR_CELL = 2  # more would mostly find the same gaps again
DESCRIPTOR_NEIGHBOUR_COUNT = 10  # nearest cells that describe the neighbourhood of a position
DESCRIPTOR_TYPE_COUNT = 6  # few enough dimensions for a k-d tree
DESCRIPTOR_NOISE_SD = 0.05  # breaks ties between equal descriptors
SIMILAR_GAP_COUNT = 6  # a cell takes one of this many most similar gaps, at random
POSITION_NOISE_SD = 0.1  # cell spacings; separates cells that took the same gap


def sample_uniform_positions(
    exemplar: Exemplar, count: int, occupied_positions: Floats, rng: np.random.Generator
) -> Floats:
    """Sample positions uniformly over the window, each moved to a gap within about one cell spacing.

    Parameters
    ----------
    exemplar : Exemplar
    count : int
    occupied_positions : ndarray, shape (n_occupied, d)
        The cells to avoid, in µm in the exemplar grid's frame.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray, shape (count, d)
    """
    grid = exemplar.grid
    centres = rng.choice(grid.get_pixel_centres(grid.mask), (count, 1))
    offsets = rng.uniform(-0.5, 0.5, (count, TRIALS_PER_GAP, grid.dimensions))
    offsets *= max(exemplar.spacing, grid.pixel_size)
    return _select_max_clearance(centres + offsets, occupied_positions)


def sample_similar_positions(
    exemplar: Exemplar, templates: Ints, occupied_positions: Floats, rng: np.random.Generator, work: Work
) -> Floats:
    """Sample, for each template cell, a gap elsewhere that has a similar neighbourhood.

    Parameters
    ----------
    exemplar : Exemplar
    templates : ndarray of int, shape (n,)
        Indices of exemplar cells.
    occupied_positions : ndarray, shape (n_occupied, d)
        The cells to avoid, in µm in the exemplar grid's frame.
    rng : numpy.random.Generator
    work : Work

    Returns
    -------
    ndarray, shape (n, d)
    """
    cells = exemplar.cells
    neighbours = query_knn(cells.positions, DESCRIPTOR_NEIGHBOUR_COUNT, exemplar.spacing, work)
    nearest_distance, cell_knn_radius = neighbours.distance[:, 0], neighbours.distance[:, -1]
    cell_composition = _compute_composition(cells, neighbours.indices)  # (n_cells, n_types)

    # Find a gap beside each of many anchor cells, at the anchor's nearest-neighbour distance.
    gap_count = min(GAPS_PER_INSERTED_CELL * len(templates), MAX_GAPS_PER_EXEMPLAR_CELL * len(cells))
    anchors = np.resize(rng.permutation(len(cells)), gap_count)
    directions = sample_directions((gap_count, TRIALS_PER_GAP), cells.dimensions, rng)
    offsets = directions * nearest_distance[anchors, None, None]
    gap_positions = _select_max_clearance(
        cells.positions[anchors, None] + offsets, np.vstack([occupied_positions, cells.positions[templates]])
    )
    gap_distances, gap_neighbours = cKDTree(cells.positions, balanced_tree=False).query(
        gap_positions, min(DESCRIPTOR_NEIGHBOUR_COUNT, len(cells))
    )
    gap_knn_radius = gap_distances[:, -1]
    gap_composition = _compute_composition(cells, gap_neighbours)  # (gap_count, n_types)

    positions = np.empty((len(templates), cells.dimensions))
    for cell_type in np.unique(cells.types[templates]):
        work.check()
        is_of_type = cells.types[templates] == cell_type
        type_templates = templates[is_of_type]
        descriptor_types = _select_descriptor_types(cell_composition, cells.types == cell_type)
        gap_descriptors = _make_descriptors(gap_composition[:, descriptor_types], gap_knn_radius, rng)
        template_descriptors = _make_descriptors(
            cell_composition[type_templates][:, descriptor_types], cell_knn_radius[type_templates], rng
        )
        _, indices = cKDTree(gap_descriptors).query(template_descriptors, SIMILAR_GAP_COUNT, eps=1)
        similar_gaps = np.asarray(indices)  # (n_type_templates, SIMILAR_GAP_COUNT)
        # A gap beside the template itself would create same-type pairs that the exemplar lacks.
        scores = rng.random(similar_gaps.shape) * (anchors[similar_gaps] != type_templates[:, None])
        positions[is_of_type] = gap_positions[
            similar_gaps[np.arange(len(type_templates)), scores.argmax(axis=1)]
        ]
    return positions + rng.normal(0, POSITION_NOISE_SD * exemplar.spacing, positions.shape)


def fill_cavities(exemplar: Exemplar, retained: Ints, rng: np.random.Generator) -> Floats:
    """Move randomly chosen small cells into the cavities of removed large cells.

    A cavity gets the types that surround it, and about the density that they have afterwards.

    Parameters
    ----------
    exemplar : Exemplar
    retained : ndarray of int, shape (n,)
        Indices of the exemplar cells that are not removed.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray, shape (n, d)
        The positions of `retained`, in µm in the exemplar grid's frame.
    """
    points, types, positions = add_fillers(exemplar), exemplar.cells.types, exemplar.cells.positions[retained]
    is_filler = np.arange(len(points.positions)) >= len(types)
    vacancies = np.flatnonzero(is_filler & ~np.isin(points.hosts, retained))
    vacancy_types = types[points.origins[vacancies]]
    for cell_type in np.unique(vacancy_types):
        type_vacancies = vacancies[vacancy_types == cell_type]
        movable = np.flatnonzero((types[retained] == cell_type) & ~exemplar.is_large[retained])
        # The type's original positions and its vacancies end up equally occupied.
        occupancy = len(movable) / (exemplar.cells.counts[cell_type] + len(type_vacancies))
        moved_count = int(occupancy * len(type_vacancies))
        positions[rng.permutation(movable)[:moved_count]] = points.positions[
            rng.permutation(type_vacancies)[:moved_count]
        ]
    return positions


def _select_max_clearance(trial_positions: Floats, occupied_positions: Floats) -> Floats:
    """Return the point of each row of `trial_positions`, (n, n_trials, d), with the most clearance."""
    clearance, _ = cKDTree(occupied_positions, balanced_tree=False).query(trial_positions)
    return np.asarray(trial_positions[np.arange(len(trial_positions)), np.argmax(clearance, axis=1)])


def _compute_composition(cells: Cells, neighbours: Ints) -> Floats:
    """Count the types of `neighbours`, shape (n, k), with weights 1 / sqrt(rank); shape (n, n_types)."""
    composition = np.zeros((len(neighbours), len(cells.names)), np.float32)
    for rank, rank_neighbours in enumerate(neighbours.T, 1):
        composition[np.arange(len(neighbours)), cells.types[rank_neighbours]] += rank**-0.5
    return composition


def _select_descriptor_types(composition: Floats, is_member: Bools) -> Ints:
    """Return the columns of `composition` that best distinguish the rows `is_member` from all rows."""
    mean_difference = np.abs(composition[is_member].mean(axis=0) - composition.mean(axis=0))
    effect_size = mean_difference / (composition.std(axis=0) + 0.1)
    return np.argsort(-effect_size, kind="stable")[:DESCRIPTOR_TYPE_COUNT]


def _make_descriptors(composition: Floats, knn_radius: Floats, rng: np.random.Generator) -> Floats:
    """Return `composition` with a further column for the local density, plus noise."""
    descriptors = np.column_stack([composition, np.log(knn_radius + 0.1)])
    return np.asarray(descriptors + rng.normal(0, DESCRIPTOR_NOISE_SD, descriptors.shape))
