"""The unit comes from the caller, the file or its dialect, and is otherwise required."""

import numpy as np
import polars as pl
import pytest

from support.cell_tables import (
    CELL_AREAS,
    CELL_IDS,
    CELL_RADII,
    CELL_TYPES,
    GRID_TISSUE,
    X,
    Y,
    assert_is_tissue,
    inspect_source,
    read_table,
)
from tissue_core.errors import TissueError


def scale_tissue(factor):
    return GRID_TISSUE.with_columns(pl.col("x", "y", "radius") * factor)


@pytest.mark.parametrize(
    ("header", "max_spacing"),
    [
        ("x,y,z,radius,cell_type", 20),
        ("x,y,z,type", 20),
    ],
)
def test_the_unit_of_a_dialect_applies_only_within_its_spacing_range(header, max_spacing):
    def make_table(spacing):
        grid = {"x": CELL_IDS % 12 * spacing, "y": CELL_IDS // 12 * spacing, "z": 0, "radius": spacing / 2}
        return {name: grid.get(name, CELL_TYPES) for name in header.split(",")}

    for spacing in (3.1, max_spacing - 0.1):
        assert read_table(make_table(spacing)).reading.um_per_unit == 1
    for spacing in (2.9, max_spacing + 0.1):
        with pytest.raises(TissueError, match="um_per_unit"):
            read_table(make_table(spacing))


def test_a_unit_may_follow_the_word_in():
    table = {"X Position in μm": X, "Y Position in μm": Y, "Area in μm²": CELL_AREAS}
    assert_is_tissue(read_table(table).cells, has_types=False)


@pytest.mark.parametrize(
    "table",
    [
        {"x": X, "y": Y},
        {"x": X, "y": Y, "cell_type": CELL_TYPES},
        {"x": X, "y": Y, "cell_type": CELL_TYPES, "radius": CELL_RADII},
        {"cell_type": CELL_TYPES, "radius": CELL_RADII, "z": 0, "y": Y, "x": X},
        {"pos_x": X, "pos_y": Y, "cell_type": CELL_TYPES},
        {"x": X, "y": Y, "cell_type": CELL_TYPES, "area": CELL_AREAS},
        {"x": X, "y": Y, "z": 0, "radius": CELL_RADII, "cell_type": CELL_TYPES, "CD3": 1},
        {"x": X, "y": Y, "z": 0, "type": CELL_TYPES, "CD3": 1},
        {
            "x_centroid": X,
            "y_centroid": Y,
            "total_counts": 9,
            "nucleus_area": CELL_AREAS,
            "transcript_counts": 9,
        },
        {"center_x": X, "center_y": Y, "min_x": X - 4, "max_x": X + 4},
    ],
)
def test_an_unstated_unit_requires_um_per_unit(table):
    with pytest.raises(TissueError, match=r"name no unit\. Pass um_per_unit"):
        read_table(table)
    np.testing.assert_allclose(read_table(table, um_per_unit=0.9).cells.xy[:, 0], 0.9 * X)


@pytest.mark.parametrize("factor", [1e-3, 0.1, 2, 8, 1e3])
@pytest.mark.parametrize("order", [GRID_TISSUE.columns, ["x", "y", "z", "radius", "cell_type"]])
def test_a_given_unit_scales_positions_and_sizes(factor, order):
    table = scale_tissue(factor).with_columns(z=0).select(order)
    assert_is_tissue(read_table(table, um_per_unit=1 / factor).cells)


def test_a_column_may_state_the_unit():
    table = {"Position X": X / 1e3, "Position Y": Y / 1e3, "Unit": "mm"}
    assert_is_tissue(read_table(table).cells, has_types=False, has_sizes=False)
    with pytest.raises(TissueError, match="in pixels"):
        read_table(table | {"Unit": "Pixel"})
    with pytest.raises(TissueError, match="several units"):
        read_table(table | {"Unit": ["mm", "um"] * 72})


@pytest.mark.parametrize(("y", "size"), [("y_px", 0.5), ("y", 0.5), ("y_mm", 1e3)])
def test_the_axes_may_have_different_units(y, size):
    table, options = {"x_um": X, y: Y / size}, {"x_column": "x_um", "y_column": y}
    if y != "y_mm":
        with pytest.raises(TissueError, match=rf"\('{y}'\).*um_per_unit"):
            read_table(table, **options)
        options["um_per_unit"] = size
    assert_is_tissue(read_table(table, **options).cells, has_types=False, has_sizes=False)


@pytest.mark.parametrize("radius", [[400.0, *CELL_RADII[1:]], CELL_RADII * 10, CELL_RADII / 100])
def test_an_implausible_size_is_rejected(radius):
    with pytest.raises(TissueError, match=r"'radius_um' gives a radius of.*size_column='none'"):
        read_table({"x_um": X, "y_um": Y, "radius_um": radius})


def test_a_pixel_size_never_rescales_columns_that_say_micrometres():
    with pytest.raises(TissueError, match="contradicts"):
        read_table({"x_um": X, "y_um": Y}, um_per_unit=0.5)
    mixed = {"x_um": X, "y_um": Y, "area_px": CELL_AREAS * 4}
    with pytest.raises(TissueError, match=r"Sizes .* in pixels"):
        read_table(mixed)
    assert_is_tissue(read_table(mixed, um_per_unit=0.5).cells, has_types=False)


@pytest.mark.parametrize(
    ("columns", "options", "kind"),
    [
        ({"x": X * 2, "y": Y * 2, "area": CELL_AREAS}, {"um_per_unit": 0.5}, "area_um"),
        ({"x": X / 1e3, "y": Y / 1e3, "radius": CELL_RADII}, {"um_per_unit": 1e3}, "radius_um"),
    ],
)
def test_unitless_sizes_that_contradict_the_spacing_require_size_kind(columns, options, kind):
    with pytest.raises(TissueError, match="differ in unit"):
        read_table(columns, **options)
    assert_is_tissue(read_table(columns, **options, size_kind=kind).cells, has_types=False)


def test_pixel_areas_beside_micrometre_positions_require_size_kind():
    with pytest.raises(TissueError, match="differ in unit"):
        read_table({"x_um": X, "y_um": Y, "area": CELL_AREAS / 0.39**2})


def test_a_tiny_spacing_is_rejected_and_a_large_one_noted():
    with pytest.raises(TissueError, match="no tissue"):
        read_table(GRID_TISSUE, um_per_unit=1e-3)
    assert "unlike tissue" in read_table(GRID_TISSUE, um_per_unit=20).reading.notes[0]


def test_a_missing_size_becomes_the_median_of_its_type():
    region = read_table(
        {"x_um": X, "y_um": Y, "cell_type": ["a", "b"] * 72, "radius": [None, -1.0] + [3.0, 5.0] * 71}
    )
    assert region.cells.radius[:2].tolist() == [3.0, 5.0]
    assert any("no usable size" in note for note in region.reading.notes)


def test_inspection_reports_counts_before_the_unit_is_known():
    inspection = inspect_source({"x_px": X, "y_px": Y, "type": CELL_TYPES, "CD3": 1.5})
    assert not inspection.ready and "um_per_unit" in inspection.needs[0]
    assert (inspection.n_cells, inspection.bounds, inspection.other_columns) == (144, None, ["CD3"])
    inspection = inspect_source({"x_px": X, "y_px": Y}, um_per_unit=2)
    assert inspection.ready and inspection.spacing_um == pytest.approx(17, abs=2)
    assert inspection.bounds == pytest.approx([2 * X.min(), 2 * Y.min(), 2 * X.max(), 2 * Y.max()])
