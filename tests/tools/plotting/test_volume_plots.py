"""Pictures of volumes show the right cells in the right positions."""

import io

import numpy as np
import pytest
from PIL import Image

from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning
from tissue_core.window import Window
from tissue_tools.plotting import plot_replicates, plot_type_maps
from tissue_tools.plotting.cutaway import render_cutaway
from tissue_tools.plotting.png import MAX_PNG_BYTES
from tissue_tools.plotting.volumes import XY_PLANE, XZ_PLANE, ZY_PLANE, cut_central_section

BOX_CORNERS = np.array([[0.0, 0, 500], [100, 100, 600]])
BOX_CENTRE = BOX_CORNERS.mean(axis=0)
TYPE_COLOURS = {"red": (200, 0, 0), "blue": (0, 0, 200)}


def count_pixels(offsets, labels):
    """Count the red and the blue pixels in the cut-away view of cells at `offsets` from BOX_CENTRE."""
    cells = Cells.from_labels(BOX_CENTRE + offsets, labels, np.full(len(labels), 8))
    red, _, blue = np.asarray(render_cutaway(cells, BOX_CORNERS, TYPE_COLOURS, (200, 200), 1.0), int).T
    return (red > blue + 60).sum(), (blue > red + 60).sum()


def test_the_nearest_octant_is_removed_and_cells_have_their_true_size():
    red_count, blue_count = count_pixels([[30, -30, 30], [-30, -30, 30]], ["red", "blue"])
    assert red_count == 0
    assert blue_count == pytest.approx(np.pi * 8**2, rel=0.15)


@pytest.mark.parametrize("order", [1, -1])
def test_a_nearer_cell_hides_one_behind_it(order):
    offsets = np.array([[-20.0, 20, -20], [-20 - 10.3, 20 + 14.2, -20 - 9.7]])  # along the line of sight
    red_count, blue_count = count_pixels(offsets[::order], ["red", "blue"][::order])
    assert red_count > 150 and blue_count < 5


@pytest.mark.parametrize(
    ("axes", "expected_xy"), [(XY_PLANE, [10, 20]), (XZ_PLANE, [30, 510]), (ZY_PLANE, [590, 70])]
)
def test_each_section_holds_only_the_cells_in_its_plane(axes, expected_xy):
    cells = Cells.from_labels([[10, 20, 551], [30, 49, 510], [52, 70, 590]], ["a"] * 3, [4] * 3)
    section = cut_central_section(cells, Window.from_corners(*BOX_CORNERS), Sectioning(8, True, 1, 9), axes)
    assert section.xy.tolist() == [expected_xy]


@pytest.mark.parametrize("extent", [(200, 200, 200), (3000, 100, 25), (60, 60, 4000), (60, 4000, 60)])
@pytest.mark.parametrize("source_dimensions", [2, 3])
def test_volumes_of_any_shape_fit_the_limits_of_hosts(extent, source_dimensions):
    rng = np.random.default_rng(0)
    positions, labels = rng.uniform(0, extent, (300, 3)), rng.choice(["a", "b"], 300)
    source = Cells.from_labels(positions[:, :source_dimensions], labels)
    source_window = Window.from_corners(np.zeros(source_dimensions), extent[:source_dimensions])
    arguments = source, source_window, [Cells.from_labels(positions, labels)] * 2
    window = Window.from_corners(np.zeros(3), extent)
    png = plot_replicates(*arguments, window)
    assert len(png) <= MAX_PNG_BYTES
    assert max(Image.open(io.BytesIO(png)).size) <= 1568
    assert set(plot_type_maps(*arguments, window).layers) == {"a", "b"}
