"""The encoding of measurements in a model file."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from tissue_core.measurements import Measurements
from tissue_tools.storage.array_codec import PackedMeasurements, encode_array


@pytest.mark.parametrize(
    "corruption", [{"columns": encode_array(np.array([0, 7]), "<i4")}, {"values": "AAAA"}]
)
def test_damaged_measurements_are_rejected(corruption):
    packed = PackedMeasurements.from_measurements(Measurements.from_matrix(["a", "b"], csr_matrix(np.eye(2))))
    assert packed.unpack().values.toarray().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match=r"indices|damaged|cut short|truncated"):
        packed.model_copy(update=corruption).unpack()
