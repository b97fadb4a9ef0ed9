"""Relaxation to the hard core of each type and size."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from support.tissues import make_jammed_cells, relabel_cells
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.outline import outline
from tissue_core.work import Work

SPACING_UM = 10.0


def make_exemplar(cells):
    return Exemplar.from_cells(cells, outline(cells, Work(1)), SPACING_UM)


def test_a_rare_type_cannot_use_the_allowance_of_the_other_types():
    cells = make_jammed_cells()
    exemplar = make_exemplar(relabel_cells(cells, np.arange(len(cells)) < 12, ("Common", "Rare")))
    # With smaller radii, the only overlaps are those of the rare type, which total less than 2%.
    xy, radius = exemplar.cells.xy.copy(), 0.8 * exemplar.radius
    rare = np.flatnonzero(exemplar.cells.types == 1)
    xy[rare[::2]] = xy[rare[1::2]] + 1

    exemplar.hard_core.relax(xy, exemplar.cells.types, radius, exemplar.grid, SPACING_UM, Work(1))
    distances, neighbours = cKDTree(xy).query(xy[rare], 2)
    separations = distances[:, 1] / (radius[rare] + radius[neighbours[:, 1]])
    assert (separations < exemplar.hard_core.kappa).sum() <= 2


def test_a_large_cell_in_a_corner_is_emptied_without_moving():
    cells = make_jammed_cells()
    distances = np.linalg.norm(cells.xy - 200, axis=1)
    cells = replace(cells, radius=np.where(distances == distances.min(), 40, cells.radius))
    centre = cells.xy[distances.argmin()]
    exemplar = make_exemplar(
        cells.select((np.linalg.norm(cells.xy - centre, axis=1) > 43) | (cells.radius == 40))
    )
    xy = exemplar.cells.xy.copy()
    xy[exemplar.is_large] = 25  # cells cannot be pushed out on the side of the corner

    exemplar.hard_core.relax(xy, exemplar.cells.types, exemplar.radius, exemplar.grid, SPACING_UM, Work(1))
    assert xy[exemplar.is_large].tolist() == [[25, 25]]
    assert np.linalg.norm(xy[~exemplar.is_large] - 25, axis=1).min() > 40
