"""Which measurement a PhysiCell custom variable receives."""

import numpy as np

from tissue_core.measurements import Measurements
from tissue_tools.physicell.export.custom_data import build_custom_columns


def test_punctuation_is_ignored_except_between_numbers():
    measurements = Measurements.from_matrix(["CD3.1", "PD-L1"], np.array([[1.0, 2.0]]))
    columns = build_custom_columns(measurements, ["CD31", "cd3_1", "PDL1"])
    assert {name: column[0] for name, column in columns.items()} == {"cd3_1": 1.0, "PDL1": 2.0}
