import re

import numpy as np
import pytest

from support.tissues import (
    compute_contact_fraction,
    compute_mean_ratio,
    compute_ratios,
    count_neighbours,
    generate_pairs,
    generate_replicates,
    relabel_cells,
)
from tissue_core.errors import TissueError
from tissue_core.synthetic import nests

NEST_SOURCES = [nests(seed, 500.0) for seed in (1, 2)]
CONTACT_PAIR = {"contact_from": "Tumor", "contact_to": "CD8"}


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("settings", [{}, {"refine": False}, {"width": 700}])
def test_each_replicate_has_the_requested_contact_fraction(scale, settings):
    pairs = generate_pairs(NEST_SOURCES, contact_scale=scale, **CONTACT_PAIR, **settings)
    assert compute_ratios(compute_contact_fraction, pairs) == pytest.approx(scale, rel=0.05)


@pytest.mark.parametrize(("focal", "other"), [("CD8", "Tumor"), ("CD8", "CD8"), ("Stroma", "Tumor")])
def test_any_type_pair_can_be_scaled(focal, other):
    def compute_fraction(cells):
        return (count_neighbours(cells, focal, other, 10) > 0).mean()

    for source, scale in zip(NEST_SOURCES, (1.5, 0.6), strict=True):
        replicates = generate_replicates(source, 1, contact_from=focal, contact_to=other, contact_scale=scale)
        assert compute_mean_ratio(compute_fraction, replicates, source) == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("source", NEST_SOURCES)
def test_scaling_changes_few_cells_of_the_replicate_with_the_same_seed(source):
    def compute_tumour_degree(cells):
        return count_neighbours(cells, "Tumor", "Tumor", 40).mean()

    (baseline,) = generate_replicates(source, 1)
    (scaled,) = generate_replicates(source, 1, contact_scale=2, **CONTACT_PAIR)
    assert scaled.type_counts == source.type_counts
    assert np.quantile(np.hypot(*(scaled.xy - baseline.xy).T), 0.9) < 0.5
    assert (scaled.types != baseline.types).mean() < 0.12
    assert compute_tumour_degree(scaled) / compute_tumour_degree(baseline) > 0.85


@pytest.mark.parametrize("source", NEST_SOURCES)
def test_both_ends_of_the_reported_range_are_attainable(source):
    with pytest.raises(TissueError, match="contact_scale of 9 is out of reach") as error:
        generate_replicates(source, 1, contact_scale=9, **CONTACT_PAIR)
    min_scale, max_scale = map(
        float, re.search(r"allow ([\d.]+) to ([\d.]+) times", str(error.value)).groups()
    )
    assert min_scale < 0.5
    assert 2 < max_scale < 1 / compute_contact_fraction(source)
    source_contact_count = compute_contact_fraction(source) * source.type_counts["Tumor"]
    for scale in (min_scale, max_scale):
        replicates = generate_replicates(source, 1, contact_scale=scale, **CONTACT_PAIR)
        ratio = compute_mean_ratio(compute_contact_fraction, replicates, source)
        assert ratio == pytest.approx(scale, rel=0.1, abs=1 / source_contact_count)  # at best to one cell


@pytest.mark.parametrize("scale", [0.8, 1.2, 1.5, 3])
def test_a_scale_within_the_range_is_accepted_with_few_contacts(scale):
    def count_contacts(cells):
        return (count_neighbours(cells, "Stroma", "Tumor", 10) > 0).sum()

    source = nests(0)
    assert count_contacts(source) == 1
    (replicate,) = generate_replicates(
        source, 1, contact_from="Stroma", contact_to="Tumor", contact_scale=scale
    )
    assert count_contacts(replicate) == round(scale)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contact_scale": 2}, "contact_from and contact_to"),
        (CONTACT_PAIR | {"contact_scale": -1}, "contact_scale is -1"),
        (CONTACT_PAIR | {"contact_scale": 1e308}, "out of reach"),
        (CONTACT_PAIR | {"contact_scale": 1e19}, "out of reach"),
        (CONTACT_PAIR | {"contact_scale": 2, "contact_to": "cd8"}, "no 'cd8' cells.*contact_to.*'CD8'"),
    ],
)
def test_invalid_settings_are_rejected_with_the_cause(settings, message):
    with pytest.raises(TissueError, match=message):
        generate_replicates(NEST_SOURCES[0], 1, **settings)


def test_a_contact_that_the_source_lacks_cannot_be_scaled():
    cells = NEST_SOURCES[0]
    x, _ = cells.xy.T
    source = relabel_cells(cells, np.digitize(x, (200, 300)))
    with pytest.raises(TissueError, match="contact_scale=2 has nothing to scale"):
        generate_replicates(source, 1, contact_from="A", contact_to="C", contact_scale=2)
