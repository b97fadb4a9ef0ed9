"""Smoothing of single layers of cells, such as the lining of a gland or a vessel.

A section cuts most of a lining obliquely, which hides its roughness, so matching sections leaves it rough.
Types that form lines in the section are therefore also smoothed in 3D.
"""

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.generate.reconstruction.state import ReconstructionState
from tissue_core.geometry.neighbours import query_knn
from tissue_core.geometry.vectors import (
    ZERO_MATRIX,
    ZERO_VECTOR,
    add_outer_product,
    add_scaled,
    dot,
    find_eigenvector,
    get_vector,
    set_vector,
)
from tissue_core.work import Work

SECTION_NEIGHBOUR_COUNT = 6  # nearest cells, among which those of a similar type must lie on one line
MIN_SECTION_SIMILAR_COUNT = 4
MIN_ALIGNMENT = 0.7  # the nematic order of the directions to them, which is 1 on a straight line
# The fraction of a type's cells that lie on a line, at smoothing strengths of 0 and 1. Bulk tissue has less,
# and a narrow tube, which smoothing would widen, lies in between.
LINE_FRACTION_RANGE = (0.08, 0.5)
VOLUME_NEIGHBOUR_COUNT = 9  # the cells around one in a layer
MIN_VOLUME_SIMILAR_COUNT = 5  # fewer do not define a plane
SMOOTHING_GAIN = 0.2  # the fraction of a cell's distance from the plane of its neighbours that a step removes


def estimate_lining_strengths(section: ReconstructionState) -> Floats:
    """Return how far each type forms single layers in a flat `section`, from 0 to 1; shape (n_types,)."""
    neighbours, n_types = (
        section.neighbours.indices[:, :SECTION_NEIGHBOUR_COUNT],
        len(section.is_similar_type),
    )
    points = section.positions[:, 0] + 1j * section.positions[:, 1]
    is_similar = section.is_similar_type[section.types[:, None], section.types[neighbours]]
    similar_counts = is_similar.sum(axis=1)
    # Doubling the angles makes opposite directions add up.
    resultants = (np.exp(2j * np.angle(points[neighbours] - points[:, None])) * is_similar).sum(axis=1)
    is_on_line = (similar_counts >= MIN_SECTION_SIMILAR_COUNT) & (
        np.abs(resultants) > MIN_ALIGNMENT * similar_counts
    )
    type_counts = np.bincount(section.types, minlength=n_types)
    # The additional cells keep a rare type from counting as a lining by chance.
    fractions = np.bincount(section.types, is_on_line, n_types) / (type_counts + 20)
    return np.interp(fractions, LINE_FRACTION_RANGE, (0, 1))


def smooth_linings(
    positions: Floats, types: Ints, is_similar_type: Bools, strengths: Floats, spacing: float, work: Work
) -> None:
    """Move each cell of a lining towards the plane of its similar neighbours.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, 3)
        Non-negative, in µm. Modified in place.
    types : ndarray of int, shape (n_cells,)
    is_similar_type : ndarray of bool, shape (n_types, n_types)
    strengths : ndarray, shape (n_types,)
        From `estimate_lining_strengths`.
    spacing : float
        Typical distance between cells in µm.
    work : Work
    """
    if strengths.any():
        neighbours = query_knn(positions, VOLUME_NEIGHBOUR_COUNT, spacing, work).indices
        _project_onto_planes(positions, types, neighbours, is_similar_type, SMOOTHING_GAIN * strengths)


@compile_kernel
def _project_onto_planes(
    positions: Floats, types: Ints, neighbours: Ints, is_similar_type: Bools, gains: Floats
) -> None:
    """Move each cell towards its neighbours' plane, and them the opposite way, so that no gland shrinks."""
    similar_cells = np.empty(neighbours.shape[1], np.int32)
    for cell in range(len(types)):
        count = 0
        for other in neighbours[cell]:
            similar_cells[count] = other
            count += is_similar_type[types[cell], types[other]]
        if count < MIN_VOLUME_SIMILAR_COUNT or gains[types[cell]] == 0:
            continue

        centroid, scatter = ZERO_VECTOR, ZERO_MATRIX
        for index in range(count):
            centroid = add_scaled(centroid, 1 / count, get_vector(positions, similar_cells[index]))
        for index in range(count):
            scatter = add_outer_product(
                scatter, 1.0, add_scaled(get_vector(positions, similar_cells[index]), -1.0, centroid)
            )
        normal, position = find_eigenvector(scatter, False), get_vector(positions, cell)
        step = gains[types[cell]] * dot(add_scaled(centroid, -1.0, position), normal)
        set_vector(positions, cell, add_scaled(position, step, normal))
        for index in range(count):
            other = similar_cells[index]
            set_vector(positions, other, add_scaled(get_vector(positions, other), -step / count, normal))
