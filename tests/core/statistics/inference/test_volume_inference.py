"""Colocalisation and field sampling measure contact in 3D."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import cKDTree

from tissue_core.statistics import ContactRule
from tissue_core.statistics.inference.colocalisation import assess_colocalisation
from tissue_core.statistics.inference.field_sampling import ContactPattern
from tissue_core.synthetic import uniform
from tissue_core.window import Window

CD8, STROMA, TUMOUR = range(3)
UNIFORM_VOLUME = uniform(0, 2000, 140, depth=140)


def measure_tumour_distances(cells):
    return cKDTree(cells.positions[cells.types == TUMOUR]).query(cells.positions)[0]


def assess_pair(cells, null, seed=0):
    return assess_colocalisation(cells, [("CD8", "Tumor")], null=null, n_null=39, seed=seed)


@pytest.mark.parametrize("null", ["shift", "region", "local"])
def test_null_models_match_independent_types_and_detect_planted_contact(null):
    result, distances = assess_pair(UNIFORM_VOLUME, null), measure_tumour_distances(UNIFORM_VOLUME)
    observed_curve = (distances[UNIFORM_VOLUME.types == CD8, None] < result.envelope.r).mean(axis=0)
    assert result.pairs[0].observed == pytest.approx((distances[UNIFORM_VOLUME.types == CD8] <= 10).mean())
    assert result.envelope.observed == pytest.approx(observed_curve)
    assert result.envelope.expected == pytest.approx(observed_curve, abs=0.05)
    assert result.pairs[0].p_value > 0.05

    is_converted = (
        (UNIFORM_VOLUME.types == STROMA) & (distances < 10) & (np.arange(len(UNIFORM_VOLUME)) % 2 == 0)
    )
    (pair,) = assess_pair(
        replace(UNIFORM_VOLUME, types=np.where(is_converted, CD8, UNIFORM_VOLUME.types)), null
    ).pairs
    assert pair.p_value <= 0.05
    assert pair.effect > 1


def test_fields_count_contacts_in_3d():
    window = Window.from_corners(np.zeros(3), np.full(3, 140.0))
    blocks = ContactPattern.from_cells(UNIFORM_VOLUME, window, "CD8", "Tumor", ContactRule()).count_blocks()
    assert (
        blocks.contact_counts.sum()
        == (measure_tumour_distances(UNIFORM_VOLUME)[UNIFORM_VOLUME.types == CD8] <= 10).sum()
    )
