"""Summary statistics agree with spatstat, and with brute-force counts over all pairs."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import shapely
from scipy.spatial.distance import cdist

from tissue_core import statistics
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry import neighbours
from tissue_core.statistics import ContactRule
from tissue_core.window import Window
from tissue_core.work import Work

SPATSTAT_DIRECTORY = Path(__file__).parent / "spatstat"
POLYGON_WITH_HOLE = shapely.Polygon(
    [(0, 0), (400, 30), (420, 200), (220, 170), (180, 380), (-20, 340)],
    [[(60, 80), (70, 170), (150, 150), (140, 70)]],
)
SQUARE_WINDOW = Window.from_bounds(0, 0, 300, 300)


@pytest.fixture(params=[2, 3], ids=["flat", "volume"])
def cells(request):
    """Three types and a type without cells, with one coincident pair."""
    rng = np.random.default_rng(0)
    positions = rng.uniform(0, (300, 300, 30)[: request.param], (700, request.param))
    positions[1] = positions[0]
    types = rng.choice(3, 700, p=[0.6, 0.3, 0.1])
    types[1] = types[0]
    return Cells.from_positions(positions, types, ("a", "b", "c", "none"), rng.uniform(2, 7, 700))


def compute_distances(cells):
    """Return the distances between all cells, with infinity on the diagonal."""
    return cdist(cells.positions, cells.positions) + np.diag(np.full(len(cells), np.inf))


def sum_by_type(cells, table):
    """Sum a table of shape (n_cells, n_cells) to shape (n_types, n_types)."""
    one_hot = np.eye(len(cells.names))[cells.types]
    return one_hot.T @ table @ one_hot


@pytest.mark.parametrize(
    ("name", "window", "tolerance"),
    [("rectangle", Window.from_bounds(-100, 50, 300, 300), 1e-8), ("holed", Window(POLYGON_WITH_HOLE), 1e-3)],
)
def test_l_equals_spatstat(name, window, tolerance):
    table, expected = (
        pl.read_csv(SPATSTAT_DIRECTORY / f"{name}_cells.csv"),
        pl.read_csv(SPATSTAT_DIRECTORY / f"{name}_l.csv"),
    )
    cells = Cells.from_labels(table["x", "y"].to_numpy(), table["type"].to_list())
    r, values = statistics.cross_l(cells, window)
    np.testing.assert_allclose(r, expected["r"])
    for pair in expected.columns[1:]:
        np.testing.assert_allclose(values[*map(cells.names.index, pair)], expected[pair], rtol=tolerance)


def test_g_is_one_for_poisson_points_in_an_annulus():
    annulus = Window(shapely.Point(0, 0).buffer(300) - shapely.Point(0, 0).buffer(200))
    xy = np.random.default_rng(1).uniform(-300, 300, (8000, 2))
    xy = xy[annulus.contains(xy)]
    r, g = statistics.pair_correlation(Cells.from_labels(xy, ["a"] * len(xy)), annulus, step=10)
    assert r.tolist() == [5, 15, 25, 35, 45, 55, 65, 75]
    np.testing.assert_allclose(g[0, 0], 1, atol=0.04)


def make_ball_window(radius):
    distances = np.linalg.norm((np.indices((40, 40, 40)) + 0.5) / 20 - 1, axis=0)
    return Window(shapely.box(0, 0, 2 * radius, 2 * radius), (0, 2 * radius), radius * (1 - distances))


@pytest.mark.parametrize(
    "window",
    [
        Window(shapely.box(0, 0, 200, 150), (0, 100)),
        Window(shapely.box(0, 0, 300, 300), (0, 30)),
        Window(POLYGON_WITH_HOLE, (-50, 50)),
        make_ball_window(90),
    ],
    ids=["box", "slab thinner than r", "prism", "ball"],
)
def test_poisson_points_in_a_volume_have_g_of_one_and_l_of_r(window):
    positions = np.random.default_rng(1).uniform(*window.corners, (20_000, 3))
    positions = positions[window.contains(positions)][:4000]
    points = Cells.from_labels(positions, ["a"] * 4000)
    np.testing.assert_allclose(statistics.pair_correlation(points, window, step=20)[1][0, 0], 1, atol=0.03)
    radii, values = statistics.cross_l(points, window, step=20)
    np.testing.assert_allclose(values[0, 0], radii, rtol=0.01)


def test_l_in_a_box_equals_the_sum_of_translation_weights():
    sides = np.array([200, 150, 100])
    positions = np.random.default_rng(2).uniform(0, sides, (300, 3))
    points = Cells.from_labels(positions, ["a"] * 300)
    radii, values = statistics.cross_l(points, Window.from_corners(np.zeros(3), sides), r_max=60)
    weights = 1 / (1 - np.abs(positions[:, None] - positions) / sides).prod(axis=2)
    k = np.array([weights[compute_distances(points) < r].sum() for r in radii]) * sides.prod() / (300 * 299)
    np.testing.assert_allclose(values[0, 0], np.cbrt(3 * k / (4 * np.pi)))


def test_packing_fraction_of_a_volume_needs_a_window_with_depth():
    balls = Cells.from_labels([(10, 10, 10), (50, 50, 10)], ["a", "a"], [3, 4])
    box = Window(SQUARE_WINDOW.shape, (0, 20))
    assert statistics.packing_fraction(balls, box) == pytest.approx(4 / 3 * np.pi * 91 / (20 * 300**2))
    for measure in (statistics.packing_fraction, statistics.cross_l):
        with pytest.raises(TissueError, match="z_bounds"):
            measure(balls, SQUARE_WINDOW)


def test_degree_and_pair_fractions_equal_brute_force_counts(cells):
    edges = compute_distances(cells) <= 27
    assert statistics.mean_degree(cells, 27) == pytest.approx(edges.sum() / len(cells))
    possible_pairs = sum_by_type(cells, 1 - np.eye(len(cells)))
    np.testing.assert_allclose(
        statistics.pair_fractions(cells, 27), sum_by_type(cells, edges) / possible_pairs.clip(1)
    )


@pytest.mark.parametrize("rule", [ContactRule(), ContactRule(45), ContactRule(touching=True)], ids=str)
def test_contact_fractions_equal_brute_force_counts(cells, rule):
    is_in_contact = compute_distances(cells) <= (
        1.25 * np.add.outer(cells.radius, cells.radius) if rule.touching else rule.radius
    )
    fractions = statistics.contact_fractions(cells, rule)
    for a, b in np.ndindex(3, 4):
        assert fractions[a, b] == pytest.approx(
            is_in_contact[cells.types == a][:, cells.types == b].any(axis=1).mean()
        )
    assert not fractions[3].any()


def test_knn_composition_equals_a_full_sort(cells):
    counts = sum_by_type(cells, compute_distances(cells).argsort(axis=1).argsort(axis=1) < 5)
    np.testing.assert_allclose(
        statistics.knn_composition(cells, 5), counts / (5 * cells.counts[:, None]).clip(1)
    )


def test_packing_fraction_needs_sizes():
    xy = [(10, 10), (50, 50)]
    assert statistics.packing_fraction(
        Cells.from_labels(xy, ["a", "a"], [3, 4]), SQUARE_WINDOW
    ) == pytest.approx(25 * np.pi / 300**2)
    assert statistics.packing_fraction(Cells.from_labels(xy, ["a", "a"]), SQUARE_WINDOW) is None


def test_divergence_counts_each_pair_once_and_caps_its_error():
    target = np.array([[0.2, 0.1], [0.1, 0.0]])
    assert statistics.divergence(target, target) == 0
    assert statistics.divergence(np.array([[0.1, 0.9], [0.9, 0.1]]), target) == pytest.approx(
        (0.5 + 2 + 2) / 3
    )


def test_l_is_invariant_to_chunk_size_threads_and_translation(cells, monkeypatch):
    corners = np.array([(0, 0, 0), (300, 300, 30)], float)[:, : cells.dimensions]
    _, expected = statistics.cross_l(cells, Window.from_corners(*corners))
    monkeypatch.setattr(neighbours, "CHUNK_SIZE", 100)
    translated = cells.with_positions(cells.positions - 1e9)
    _, chunked = statistics.cross_l(translated, Window.from_corners(*(corners - 1e9)), work=Work(workers=3))
    np.testing.assert_allclose(chunked, expected, rtol=1e-6)


def test_an_extremely_distant_cell_changes_no_pair_fraction(cells):
    positions = np.vstack([cells.positions, np.full(cells.dimensions, 9e10)])
    with_outlier = Cells.from_positions(positions, np.append(cells.types, 3), cells.names)
    np.testing.assert_allclose(statistics.pair_fractions(with_outlier), statistics.pair_fractions(cells))


def test_errors_name_their_cause(cells):
    with pytest.raises(TissueError, match="unit"):
        statistics.mean_degree(cells.with_positions(cells.positions / 1000))
    with pytest.raises(TissueError, match="sizes"):
        statistics.contact_fractions(Cells(cells.xy, cells.types, cells.names), ContactRule(touching=True))
    with pytest.raises(TissueError, match="step"):
        statistics.cross_l(cells, Window(SQUARE_WINDOW.shape, cells.z_bounds), step=0)
    for radius in (0, float("nan"), 1e6):
        with pytest.raises(TissueError, match="contact radius"):
            ContactRule(radius)


def test_a_tissue_without_cells_has_no_pairs():
    empty = Cells(np.empty((0, 2)), np.empty(0, np.int32), ("A", "B"))
    assert statistics.mean_degree(empty) == 0
    assert statistics.pair_fractions(empty).tolist() == [[0, 0], [0, 0]]
    assert statistics.contact_fractions(empty).tolist() == [[0, 0], [0, 0]]
