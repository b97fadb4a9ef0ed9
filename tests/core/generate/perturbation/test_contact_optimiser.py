"""Label swaps change the named contact count, and conserve the other contacts and the nests."""

from dataclasses import replace

import numpy as np
import pytest

from support.tissues import (
    NEST_CENTRES,
    compute_nearest_distances,
    count_neighbours,
    get_positions,
    make_jammed_cells,
    relabel_cells,
)
from tissue_core.cells import Cells
from tissue_core.generate.perturbation.contact_optimiser import ContactOptimiser
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.window import Window
from tissue_core.work import Work

TYPE_NAMES = ("Tumor", "CD8", "CD4", "Macrophage", "Stroma")
NEST_RADIUS = 60  # µm
BYSTANDER_TOLERANCE = 0.07


@pytest.fixture(scope="module")
def exemplar():
    """Return four infiltrated nests in a mixed stroma, compressed so that most neighbours are in contact."""
    cells, rng = make_jammed_cells(), np.random.default_rng(0)
    nest_types = rng.choice(5, len(cells), p=[0.92, 0.02, 0.02, 0.04, 0])
    stroma_types = rng.choice(5, len(cells), p=[0, 0.2, 0.2, 0.25, 0.35])
    is_in_nest = compute_nearest_distances(cells.xy, NEST_CENTRES) < NEST_RADIUS
    cells = relabel_cells(cells, np.where(is_in_nest, nest_types, stroma_types), TYPE_NAMES)
    cells = replace(cells, xy=0.8 * cells.xy, radius=0.8 * cells.radius)
    return Exemplar.from_cells(cells, Window.from_bounds(*cells.bounds), 7.0)


def count_contacts(cells, from_name):
    return np.array([(count_neighbours(cells, from_name, name, 10) > 0).sum() for name in TYPE_NAMES])


def swap_labels(exemplar, from_name, to_name, target_count):
    cells = exemplar.cells
    optimiser = ContactOptimiser(exemplar, TYPE_NAMES.index(from_name), TYPE_NAMES.index(to_name))
    types, count = optimiser.swap_labels(
        cells.xy, cells.types, target_count, BYSTANDER_TOLERANCE, np.random.default_rng(1), Work(1)
    )
    return replace(cells, types=types), count


@pytest.mark.parametrize(
    ("from_name", "to_name", "scale"),
    [
        ("Tumor", "CD8", 3),
        ("Tumor", "CD8", 0.4),
        ("CD8", "Tumor", 2),
        ("CD8", "Tumor", 0.4),
        ("CD4", "CD8", 1.5),
        ("CD8", "CD8", 0.5),
    ],
)
def test_only_the_named_contact_changes_and_nests_stay_whole(exemplar, from_name, to_name, scale):
    to_type, initial_counts = TYPE_NAMES.index(to_name), count_contacts(exemplar.cells, from_name)
    target_count = round(scale * initial_counts[to_type])
    scaled, count = swap_labels(exemplar, from_name, to_name, target_count)
    counts = count_contacts(scaled, from_name)
    assert count == counts[to_type] == target_count
    assert np.delete(counts, to_type) == pytest.approx(
        np.delete(initial_counts, to_type), rel=BYSTANDER_TOLERANCE, abs=2
    )
    assert scaled.type_counts == exemplar.cells.type_counts
    distances = compute_nearest_distances(
        get_positions(scaled, "Tumor"), get_positions(exemplar.cells, "Tumor")
    )
    assert distances.max() < 20


@pytest.mark.parametrize("target_count", [0, 10_000])
def test_bystanders_stay_within_tolerance_at_an_extreme_target(exemplar, target_count):
    initial_counts = count_contacts(exemplar.cells, "Tumor")
    scaled, count = swap_labels(exemplar, "Tumor", "CD8", target_count)
    counts = count_contacts(scaled, "Tumor")
    assert count == counts[1]
    assert not 0.2 < count / initial_counts[1] < 3
    assert np.delete(counts, 1) == pytest.approx(np.delete(initial_counts, 1), rel=BYSTANDER_TOLERANCE, abs=2)


def test_large_cells_do_not_move_among_small_cells(exemplar):
    cells = exemplar.cells
    centres = np.array([(40, 150), (150, 150), (280, 170), (150, 30)])  # in the stroma
    small_cells = cells.select(compute_nearest_distances(cells.xy, centres) > 25)
    xy, types = np.vstack([centres, small_cells.xy]), np.r_[[5] * len(centres), small_cells.types]
    source = Cells(xy, types, (*TYPE_NAMES, "Adipocyte"))
    optimiser = ContactOptimiser(Exemplar.from_cells(source, Window.from_bounds(*source.bounds), 7.0), 0, 0)
    new_types, _ = optimiser.swap_labels(source.xy, types, 0, 1.0, np.random.default_rng(1), Work(1))
    assert (new_types != types).any()
    assert (new_types[: len(centres)] == 5).all()


@pytest.mark.parametrize("absent_name", ["Tumor", "CD8"])
def test_a_pattern_without_a_named_type_is_unchanged(exemplar, absent_name):
    types = np.where(exemplar.cells.types == TYPE_NAMES.index(absent_name), 4, exemplar.cells.types)
    new_types, count = ContactOptimiser(exemplar, 0, 1).swap_labels(
        exemplar.cells.xy, types, 5, BYSTANDER_TOLERANCE, np.random.default_rng(1), Work(1)
    )
    assert count == 0
    assert np.array_equal(new_types, types)
