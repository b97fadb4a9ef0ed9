"""The layer coordinate is not detected in tissue without layers, and is validated."""

import numpy as np
import pytest

from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.model import LayerCoordinate
from tissue_core.synthetic import nests, uniform


def fit_layer_strength(cells):
    return fit(cells, seed=0, n_null=0).parameters.layer_coordinate.strength


def test_scattered_nests_are_seldom_classified_as_layers_or_a_gradient():
    assert sum(fit_layer_strength(nests(seed)) > 0.1 for seed in range(20)) <= 2


def test_the_edge_of_a_homogeneous_disc_is_not_a_layer():
    for seed in range(4):
        cells = uniform(seed, 3_000, 800.0)
        assert fit_layer_strength(cells.select(np.hypot(*(cells.xy - 400).T) < 400)) == 0


@pytest.mark.parametrize("fields", [{"strength": 2.0}, {"coefficients": (np.nan,) * 6}])
def test_an_invalid_layer_coordinate_is_rejected(fields):
    with pytest.raises(TissueError, match=r"Fit .*again"):
        LayerCoordinate(**fields)
