import numpy as np
import pytest
import shapely

from tissue_core.geometry.grid import Grid
from tissue_core.window import Window


def test_the_inward_normal_is_the_normalised_gradient_of_the_signed_distance():
    grid = Grid.from_window(Window(shapely.Point(100, 100).buffer(100)), 5)

    def interpolate_distance(xy):
        distance, _ = grid.interpolate_signed_distance(xy)
        return distance

    xy = np.random.default_rng(0).uniform(20, 70, (50, 2))
    gradient = np.array(
        [interpolate_distance(xy + step) - interpolate_distance(xy - step) for step in 1e-4 * np.eye(2)]
    )
    normal = grid.interpolate_signed_distance(xy)[1].T
    assert np.array(normal) == pytest.approx(gradient / np.hypot(*gradient), abs=0.01)
