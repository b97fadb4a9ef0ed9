"""The simulated volumes have the structure that their docstrings state."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import cKDTree

from tissue_core.errors import TissueError
from tissue_core.synthetic import glands, nests, tubes, uniform
from tissue_core.synthetic.epithelia import TUBE_RADIUS_UM

SIDE_UM, DEPTH_UM = 180.0, 110.0
VOXEL_SIZE = 2.5


def label_lumens(cells):
    """Return the components of the space that the epithelium separates, and those that hold no stroma."""
    shape = (np.array([SIDE_UM, SIDE_UM, DEPTH_UM]) / VOXEL_SIZE).astype(int)
    voxels = (np.indices(shape).reshape(3, -1).T + 0.5) * VOXEL_SIZE
    distances = cKDTree(cells.positions[cells.types == 0]).query(voxels, distance_upper_bound=9)[0]
    labels, count = ndimage.label(np.isinf(distances).reshape(shape))
    stromal_labels = labels[tuple((cells.positions[cells.types > 0] / VOXEL_SIZE).astype(int).T)]
    return labels, np.setdiff1d(np.arange(1, count + 1), stromal_labels)


@pytest.mark.parametrize(
    ("simulate", "options"),
    [(nests, {}), (nests, {"lattice": True}), (glands, {}), (uniform, {}), (tubes, {})],
)
def test_volume_fills_its_box_without_coincident_cells(simulate, options):
    cells = simulate(0, side=SIDE_UM, depth=DEPTH_UM, **options)
    assert cells.is_volume and cells.counts.all()
    assert cells.positions.min(axis=0) == pytest.approx(0, abs=2)
    assert cells.positions.max(axis=0) == pytest.approx([SIDE_UM, SIDE_UM, DEPTH_UM], abs=2)
    assert cKDTree(cells.positions).query(cells.positions, 2)[0][:, 1].min() > 3.5


def test_acini_are_closed():
    labels, lumens = label_lumens(glands(1, SIDE_UM, DEPTH_UM))
    assert len(lumens) >= 3 and np.isin(labels, lumens).mean() > 0.02


@pytest.mark.parametrize("aligned", [False, True])
def test_tubes_have_long_lumens(aligned):
    labels, lumens = label_lumens(tubes(1, SIDE_UM, DEPTH_UM, aligned))
    boxes = ndimage.find_objects(labels)
    extents = VOXEL_SIZE * np.array(
        [[side.stop - side.start for side in boxes[label - 1]] for label in lumens]
    )
    assert extents.max() >= DEPTH_UM
    assert (extents[:, :2].max() < 2 * TUBE_RADIUS_UM) == aligned


def test_non_positive_depth_is_refused():
    with pytest.raises(TissueError, match="depth is 0"):
        nests(0, depth=0)
