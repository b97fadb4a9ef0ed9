import numpy as np
import pytest

from tissue_core.generate.synthesis.warp import apply_shear_warp


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_warp_preserves_area_and_volume(dimensions):
    step = 0.05
    points = np.random.default_rng(0).uniform(0, 50, (200, dimensions))
    corners = points + step * np.eye(dimensions + 1, dimensions, -1)[:, None]
    warped = apply_shear_warp(np.vstack(corners), 14, 1, np.random.default_rng(1)).reshape(corners.shape)
    assert np.linalg.norm(warped[0] - points, axis=1).mean() > 0.5
    assert np.linalg.det((warped[1:] - warped[0]).swapaxes(0, 1)) == pytest.approx(step**dimensions, rel=0.05)
