"""Calibration recovers the parameters of the Gaussian fields that a compartment map was drawn from."""

import numpy as np
import pytest

from tissue_core.scaffold.calibration import CompartmentMap
from tissue_core.scaffold.gaussian_fields import Matern, apply_correlation, threshold_fields
from tissue_core.work import Work

AREA_FRACTIONS = np.array([0.3, 0.2, 0.5])


def sample_labels(matern, correlation=0.0, seed=0, shape=(200, 200)):
    fields = matern.draw(shape, 5.0, np.random.default_rng(seed))
    return threshold_fields(apply_correlation(fields, correlation), AREA_FRACTIONS, np.ones(shape, bool))


@pytest.mark.parametrize("length", [25.0, 90.0])
def test_calibration_recovers_the_correlation_length(length):
    source = CompartmentMap(sample_labels(Matern(length, 2.0, 15.0)), 5.0, 15.0)
    labels = sample_labels(*source.calibrate(None, np.random.default_rng(1), Work()), seed=2)
    assert np.bincount(labels.ravel()).tolist() == [12_000, 8_000, 20_000]
    for lag in (4, 10, 25):
        expected, actual = ((image[lag:] == image[:-lag]).mean() for image in (source.labels, labels))
        assert actual == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("shape", "long_axis"),
    [((200, 200), (0.8, 0.6)), ((64, 64, 64), (0.48, 0.6, 0.64))],
    ids=["flat", "volume"],
)
def test_the_aspect_ratio_and_direction_of_compartments_are_recovered(shape, long_axis):
    def measure_elongation(anisotropy):
        labels = sample_labels(
            Matern(*((30.0, 2.0, 15.0) if len(shape) == 2 else (12.0, 2.0, 8.0)), anisotropy), shape=shape
        )
        eigenvalues, eigenvectors = np.linalg.eigh(CompartmentMap(labels, 5.0, 15.0).anisotropy)
        return np.sqrt(eigenvalues[-1] / eigenvalues[0]), eigenvectors[:, -1]

    anisotropy = np.eye(len(shape)) + (2.5**2 - 1) * np.outer(long_axis, long_axis)
    aspect_ratio, direction = measure_elongation(anisotropy / 2.5 ** (2 / len(shape)))
    assert aspect_ratio == pytest.approx(2.5, rel=0.2)
    assert abs(direction @ long_axis) > np.cos(0.1)
    assert measure_elongation(None)[0] < 1.15
