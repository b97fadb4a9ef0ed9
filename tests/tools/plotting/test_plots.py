"""Plots and the HTML report, checked by their pixels and their markup."""

from base64 import b64decode, b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html.parser import HTMLParser
from io import BytesIO
from typing import override

import numpy as np
import pytest
from PIL import Image

from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.homogeneity import assess_homogeneity
from tissue_core.scaffold.compartments import Compartments
from tissue_core.statistics import compare
from tissue_core.synthetic import nests
from tissue_core.window import Window
from tissue_tools import plotting
from tissue_tools.plotting import CohortRow, maps
from tissue_tools.plotting.cohort import OVER_LIMIT_COLOUR
from tissue_tools.plotting.colours import (
    FAIL_COLOUR,
    HIGHLIGHT_COLOUR,
    PASS_COLOUR,
    TEXT_COLOUR,
    assign_type_colours,
)
from tissue_tools.plotting.fit import MAX_DENSITY_COLOUR, MIN_DENSITY_COLOUR
from tissue_tools.plotting.layout import Box
from tissue_tools.plotting.png import encode_png

SOURCE_WINDOW = Window.from_bounds(0, 0, 400, 400)
UNUSUAL_NAMES = ("<script>alert(1)</script>", '$\\frac{0}$ {{ 7*7 }} & "γδ"\nT', "long " * 200)


@pytest.fixture(scope="module")
def source():
    return nests(0)


def decode_pixels(data):
    """Return a PNG's pixels, shape (height, width, 3), after checking it against the hosts' limits."""
    image = Image.open(BytesIO(data))
    assert image.format == "PNG"
    assert max(image.size) <= 1568
    assert len(b64encode(data)) < 750_000
    return np.asarray(image.convert("RGB"), int)


def match_colour(pixels, colour):
    return np.abs(pixels - colour).max(axis=-1) < 12


def sample_tissue(n_cells, n_types, width, height):
    rng = np.random.default_rng(0)
    names = tuple(f"a rather long name of type {index}" for index in range(n_types))
    cells = Cells(rng.uniform(0, (width, height), (n_cells, 2)), rng.integers(n_types, size=n_cells), names)
    return cells, Window.from_bounds(0, 0, width, height)


def test_cell_is_drawn_at_its_position_and_size_with_y_up():
    cells = Cells.from_labels([(25, 75)], ["a"], [10])
    viewport = maps.Viewport(Box(0, 0, 200, 200), (50, 50), pixels_per_um=2)
    opacity = 1 - np.asarray(maps.render_cells(viewport, cells, cells.radius, {"a": (0, 0, 0)}))[..., 0] / 255
    assert opacity.sum() == pytest.approx(np.pi * 20**2, rel=0.01)
    assert np.argwhere(opacity > 0.5).mean(axis=0) == pytest.approx((49.5, 49.5))


def test_type_colour_is_independent_of_the_type_code(source):
    reordered = Cells(source.xy, 2 - source.types, source.names[::-1], source.radius)
    assert plotting.plot_replicates(source, SOURCE_WINDOW, [reordered]) == plotting.plot_replicates(
        source, SOURCE_WINDOW, [source]
    )


def test_translated_replicate_is_drawn_in_its_coordinate_frame(source):
    moved = replace(source, xy=source.xy + 9000)
    left, right = np.array_split(
        decode_pixels(plotting.plot_replicates(source, SOURCE_WINDOW, [moved]))[:500], 2, axis=1
    )
    colour = assign_type_colours(source)["Tumor"]
    assert match_colour(right, colour).sum() == pytest.approx(match_colour(left, colour).sum(), rel=0.1)


def test_colours_are_unique_and_the_first_thirty_are_well_separated():
    colours = np.array(list(assign_type_colours(sample_tissue(1000, 200, 100, 100)[0]).values()))
    assert len(np.unique(colours, axis=0)) == 200
    distances = np.linalg.norm(colours[:30, None] - colours[:30], axis=-1)
    assert distances[np.triu_indices(30, 1)].min() > 35


@pytest.mark.parametrize("shape", [(80_000, 200, 1700, 2200), (10, 1, 40, 40), (500, 30, 20_000, 10)])
def test_maps_of_any_tissue_are_within_host_limits_and_show_its_types(shape):
    cells, window = sample_tissue(*shape)
    pixels = decode_pixels(plotting.plot_replicates(cells, window, [cells] * 3))
    assert all(
        match_colour(pixels, colour).sum() > 100 for colour in list(assign_type_colours(cells).values())[:3]
    )


def test_incompressible_image_is_downscaled():
    noise = np.random.default_rng(0).integers(256, size=(800, 1000, 3), dtype=np.uint8)
    assert 600 < decode_pixels(encode_png(Image.fromarray(noise))).shape[1] < 1000


def test_fit_shows_cells_and_compartments(source):
    model = fit(source, SOURCE_WINDOW, seed=0)
    fitted_compartments = Compartments.from_model(model)
    pixels = decode_pixels(plotting.plot_fit(model, fitted_compartments))
    cell_map, compartment_map = pixels[:600, :580], pixels[:600, 590:1160]
    assert all(match_colour(cell_map, colour).sum() > 1000 for colour in assign_type_colours(source).values())
    by_density = sorted(fitted_compartments.summarise(), key=lambda compartment: compartment.density)
    area_ratio = (
        match_colour(compartment_map, MAX_DENSITY_COLOUR).sum()
        / match_colour(compartment_map, MIN_DENSITY_COLOUR).sum()
    )
    assert area_ratio == pytest.approx(by_density[-1].area_fraction / by_density[0].area_fraction, rel=0.1)


def test_observed_value_is_drawn_on_the_correct_side_of_the_null_distribution(source):
    test = assess_homogeneity(source, SOURCE_WINDOW, seed=0, n_null=19)
    low = replace(test, density=replace(test.density, observed=min(test.density.null) / 2))
    high_x, low_x = (
        match_colour(decode_pixels(plotting.plot_homogeneity(result))[150, :550], TEXT_COLOUR).argmax()
        for result in (test, low)
    )
    assert 0 < low_x < 150 < 450 < high_x


def test_comparison_is_red_only_if_it_fails(source):
    mixed = replace(source, types=np.random.default_rng(0).permutation(source.types))
    passing, failing = (
        decode_pixels(plotting.plot_comparison(compare(source, SOURCE_WINDOW, [cells])))
        for cells in (nests(1), mixed)
    )
    assert match_colour(passing, PASS_COLOUR).any()
    assert match_colour(passing, FAIL_COLOUR).sum() == 0
    assert match_colour(failing, FAIL_COLOUR).sum() > 5000


def test_large_cohort_shows_its_failures():
    rows = [
        CohortRow(f"region {index}", True, {"contact": 0.3, "sizes": None}, {"contact": 1.3}, 1.0, "a")
        for index in range(500)
    ]
    assert not match_colour(decode_pixels(plotting.plot_cohort(rows))[:-40], OVER_LIMIT_COLOUR).any()
    rows += [
        CohortRow("bad", False, {"contact": 4.0}, {"contact": 1.3}, 1.0),
        CohortRow(UNUSUAL_NAMES[2], None),
    ]
    assert match_colour(decode_pixels(plotting.plot_cohort(rows))[:-40], OVER_LIMIT_COLOUR).sum() > 1000
    assert decode_pixels(plotting.plot_cohort(rows[-1:])).shape[0] < 200


@pytest.mark.parametrize("name", UNUSUAL_NAMES)
def test_legend_with_unusual_names_fits_in_the_image(name):
    cells, window = sample_tissue(2000, 40, 400, 400)
    cells = replace(cells, names=tuple(f"{index} {name.upper()}" for index in range(40)))
    pixels = decode_pixels(plotting.plot_replicates(cells, window, [cells] * 2))
    assert min(pixels[-4:].min(), pixels[:, -4:].min()) > 240
    assert match_colour(pixels[-60:], TEXT_COLOUR).any()


def test_threads_draw_the_same_bytes(source):
    def plot_source(_):
        return plotting.plot_replicates(source, SOURCE_WINDOW, [source])

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(plot_source, range(8))) == {plot_source(0)}


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    @override
    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    @override
    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("n_cells", [10, 600])
def test_report_embeds_its_images_and_escapes_names(source, n_cells):
    cells = replace(source, names=UNUSUAL_NAMES).select(np.arange(len(source))[:n_cells])
    comparison = compare(cells, SOURCE_WINDOW, [cells], replicate_window=SOURCE_WINDOW)
    tissues, charts = (
        plotting.plot_replicates(cells, SOURCE_WINDOW, [cells]),
        plotting.plot_comparison(comparison),
    )
    maps_by_type = plotting.plot_type_maps(cells, SOURCE_WINDOW, [cells])
    page = ParsedPage(
        plotting.render_comparison_report(
            comparison,
            source_name="<b>.csv",
            replicates_name="r",
            tissues_png=tissues,
            comparison_png=charts,
            maps_by_type=maps_by_type,
            notes=["<b> rows were dropped"],
        )
    )
    assert not page.tags & {"script", "b", "link"}
    assert all(
        text in page.text
        for text in (*UNUSUAL_NAMES, "<b>.csv", "<b> rows", comparison.verdict, "never significance")
    )
    assert [b64decode(link.removeprefix("data:image/png;base64,")) for link in page.links] == [
        tissues,
        maps_by_type.background,
        *maps_by_type.layers.values(),
        charts,
    ]


def test_type_layer_marks_the_positions_in_each_tissue():
    cells, window = sample_tissue(2000, 17, 400, 400)
    high, low = (
        Cells(np.vstack([cells.xy, (200, y)]), np.append(cells.types, 17), (*cells.names, "rare"))
        for y in (390, 10)
    )
    layers = plotting.plot_type_maps(high, window, [low]).layers
    assert len(layers) == 18
    left, right = map(
        np.argwhere, np.array_split(match_colour(decode_pixels(layers["rare"]), HIGHLIGHT_COLOUR), 2, axis=1)
    )
    assert 20 < len(left) == len(right) < 50
    assert left[:, 0].max() < 70 < 450 < right[:, 0].min()


def test_curve_title_keeps_the_prefix_of_each_long_name(source):
    comparison = compare(source, SOURCE_WINDOW, [source])

    def plot_with_second_type(second):
        curve = replace(comparison.curves[0], types=("a long name " * 5, second + " a long name" * 5))
        return plotting.plot_comparison(replace(comparison, curves=(curve,)))

    assert plot_with_second_type("CD8") != plot_with_second_type("CD18")
