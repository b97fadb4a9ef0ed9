"""Estimation of the window from cell positions."""

from dataclasses import replace

import numpy as np
import pytest

from support.tissues import generate_replicates, make_jammed_cells, thin_cells
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.outline import outline
from tissue_core.synthetic import nests


def make_disc_region():
    """Return a disc of radius 290 µm, like a core of a tissue microarray."""
    cells = make_jammed_cells(600.0)
    return cells.select(np.hypot(*(cells.xy - 300).T) < 290)


def append_cell(cells, xy):
    return Cells(np.vstack([cells.xy, xy]), np.r_[cells.types, 0], cells.names, np.r_[cells.radius, 4])


@pytest.mark.parametrize(
    "cells", [make_jammed_cells(), thin_cells(make_jammed_cells(), 0.1), nests(1), nests(2, lattice=True)]
)
def test_a_fully_covered_field_gets_its_bounding_box(cells):
    window = outline(cells)
    assert window.is_rectangle
    assert window.bounds == cells.bounds


def test_a_disc_gets_a_round_window():
    assert outline(make_disc_region()).area == pytest.approx(np.pi * 290**2, rel=0.03)
    (replicate,) = generate_replicates(make_disc_region(), 1)
    assert 285 < np.hypot(*(replicate.xy - 300).T).max() < 296


def test_a_concave_region_is_not_filled_in():
    cells = make_jammed_cells(600.0)
    l_shape = cells.select(cells.xy.min(axis=1) < 150)
    window = outline(l_shape)
    assert window.area == pytest.approx(600**2 - 450**2, rel=0.04)
    assert window.contains(l_shape.xy).all()
    assert not window.contains(np.array([[220.0, 220.0]])).any()


@pytest.mark.parametrize("outlier_xy", [(680, 300), (580, 580), (3e4, -2e4)])
def test_an_outlier_does_not_enlarge_the_window_but_is_counted(outlier_xy):
    cells = append_cell(make_disc_region(), outlier_xy)
    assert outline(cells).area == pytest.approx(outline(make_disc_region()).area, rel=0.005)
    (replicate,) = generate_replicates(cells, 1, refine=False)
    assert replicate.type_counts == cells.type_counts


@pytest.mark.parametrize("offset", [-5_000.0, 1e9])
def test_the_window_is_translated_with_the_cells(offset):
    cells = make_disc_region()
    translated = replace(cells, xy=cells.xy + offset)
    window = outline(translated)
    assert window.area == pytest.approx(outline(cells).area, rel=1e-3)
    (replicate,) = generate_replicates(translated, 1)
    assert window.contains(replicate.xy).all()
    assert np.abs(replicate.xy.mean(axis=0) - translated.xy.mean(axis=0)).max() < 10


@pytest.mark.parametrize(
    ("xy", "expected_message"),
    [
        (np.c_[np.arange(9.0), np.arange(9.0) ** 2], "at least 10"),
        (np.c_[np.arange(50.0), np.zeros(50)], "one line"),
        (np.c_[np.arange(50.0), 3 * np.arange(50.0)], "one line"),
        (np.ones((50, 2)), "on top of one another"),
        (np.vstack([make_jammed_cells().xy, make_jammed_cells().xy + 20_000]), "fragments"),
    ],
)
def test_cells_that_cover_no_usable_area_are_rejected(xy, expected_message):
    with pytest.raises(TissueError, match=expected_message):
        outline(Cells.from_labels(xy, ["a"] * len(xy)))
