"""Each tool's export of the reference tissue is read back as that tissue."""

import numpy as np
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
    read_table,
    read_um,
    to_source,
)
from tissue_core.errors import TissueError

PIXEL_SIZE_UM = 0.5
X_PIXELS, Y_PIXELS, PIXEL_AREA = X / PIXEL_SIZE_UM, Y / PIXEL_SIZE_UM, CELL_AREAS / PIXEL_SIZE_UM**2
CELL_VOLUMES = 4 / 3 * np.pi * CELL_RADII**3

PHYSICAL_UNIT_EXPORTS = [
    (
        "QuPath",
        {
            "Image": "a",
            "Object type": "Cell",
            "Name": "",
            "Classification": CELL_TYPES,
            "Centroid X µm": X,
            "Centroid Y µm": Y,
            "Nucleus: Area µm^2": CELL_AREAS / 2,
            "Cell: Area µm^2": CELL_AREAS,
        },
    ),
    (
        "QuPath",
        {
            "Name": "PathCellObject",
            "Class": CELL_TYPES,
            "ROI": ["Polygon", "Ellipse"] * 72,
            "Centroid X μm": X,
            "Centroid Y μm": Y,
            "Cell: Area": CELL_AREAS,
        },
    ),
    ("QuPath", {"Class": CELL_TYPES, "Centroid.X.µm": X, "Centroid.Y.µm": Y, "Area.µm.2": CELL_AREAS}),
    (
        "inForm",
        {
            "Phenotype": CELL_TYPES,
            "Cell X Position": X,
            "Cell Y Position": Y,
            "Entire Cell Area (square microns)": CELL_AREAS,
        },
    ),
    (
        "Xenium",
        {
            "cell_id": CELL_IDS,
            "x_centroid": X,
            "y_centroid": Y,
            "transcript_counts": 9,
            "control_probe_counts": 0,
            "cell_area": CELL_AREAS,
            "nucleus_area": CELL_AREAS / 2,
            "cluster": CELL_TYPES,
        },
    ),
    (
        "MERSCOPE",
        {
            "": CELL_IDS,
            "fov": 0,
            "volume": CELL_VOLUMES,
            "center_x": X,
            "center_y": Y,
            "min_x": X - 4,
            "leiden": CELL_TYPES,
        },
    ),
    (
        "CosMx",
        {
            "CenterX_global_px": X_PIXELS,
            "CenterY_global_px": Y_PIXELS,
            "x_slide_mm": X / 1e3,
            "y_slide_mm": Y / 1e3,
            "Area": PIXEL_AREA,
            "Area.um2": CELL_AREAS,
            "cell_type": CELL_TYPES,
        },
    ),
    ("PhysiCell", {"x": X, "y": Y, "z": 0.0, "type": CELL_TYPES, "volume": CELL_VOLUMES}),
    ("replicate", {"x": X, "y": Y, "z": 0.0, "radius": CELL_RADII, "cell_type": CELL_TYPES}),
    ("table", {"X": CELL_IDS, "x": X, "y": Y, "unit": "µm", "CellType": CELL_TYPES, "radius": CELL_RADII}),
    (
        "table",
        {"x": X_PIXELS, "y": Y_PIXELS, "x_um": X, "y_um": Y, "label": CELL_TYPES, "area_um2": CELL_AREAS},
    ),
    (
        "table",
        {
            "Pos Y [nm]": Y * 1e3,
            "Pos X [nm]": X * 1e3,
            "Phenotype": CELL_TYPES,
            "Radius (microns)": CELL_RADII,
        },
    ),
]
PIXEL_EXPORTS = [
    (
        "QuPath",
        {"Class": CELL_TYPES, "Centroid X px": X_PIXELS, "Centroid Y px": Y_PIXELS, "Area px^2": PIXEL_AREA},
    ),
    (
        "HALO",
        {
            "XMin": X_PIXELS - 7,
            "XMax": X_PIXELS + 7,
            "YMin": Y_PIXELS - 9,
            "YMax": Y_PIXELS + 9,
            "Phenotype": CELL_TYPES,
            "Region Area (μm²)": 9e4,
            "Cell Area (µm²)": CELL_AREAS,
        },
    ),
    (
        "HALO",
        {
            "XMin": X_PIXELS - 7,
            "XMax": X_PIXELS + 7,
            "YMin": Y_PIXELS - 9,
            "YMax": Y_PIXELS + 9,
            "Phenotype": CELL_TYPES,
            "Cell Area": CELL_AREAS,
        },
    ),
    (
        "inForm",
        {
            "Phenotype": CELL_TYPES,
            "Cell X Position": X_PIXELS,
            "Cell Y Position": Y_PIXELS,
            "Entire Cell Area (pixels)": PIXEL_AREA,
        },
    ),
    (
        "CosMx",
        {
            "CenterX_local_px": Y_PIXELS,
            "CenterY_local_px": X_PIXELS,
            "CenterX_global_px": X_PIXELS,
            "CenterY_global_px": Y_PIXELS,
            "Area": PIXEL_AREA,
            "cell_type": CELL_TYPES,
        },
    ),
    (
        "MCMICRO",
        {
            "CellID": CELL_IDS,
            "X_centroid": X_PIXELS,
            "Y_centroid": Y_PIXELS,
            "Area": PIXEL_AREA,
            "phenotype": CELL_TYPES,
        },
    ),
    (
        "steinbock",
        {
            "Object": CELL_IDS,
            "area": PIXEL_AREA,
            "centroid-0": Y_PIXELS,
            "centroid-1": X_PIXELS,
            "celltype": CELL_TYPES,
        },
    ),
    (
        "ark",
        {
            "cell_size": PIXEL_AREA,
            "label": CELL_IDS,
            "centroid-0": Y_PIXELS,
            "centroid-1": X_PIXELS,
            "fov": "fov1",
            "cell_meta_cluster": CELL_TYPES,
        },
    ),
    (
        "CellProfiler",
        {
            "AreaShape_Area": PIXEL_AREA,
            "Location_Center_X": X_PIXELS,
            "Location_Center_Y": Y_PIXELS,
            "class": CELL_TYPES,
        },
    ),
    (
        "CODEX",
        {
            "tile_nr:tile_nr": 1,
            "X:X": X_PIXELS,
            "Y:Y": Y_PIXELS,
            "radius": CELL_RADII / PIXEL_SIZE_UM,
            "cluster": CELL_TYPES,
        },
    ),
]


@pytest.mark.parametrize(("tool", "columns"), PHYSICAL_UNIT_EXPORTS)
def test_an_export_in_a_physical_unit_needs_no_options(tool, columns):
    region = read_table(columns)
    assert region.reading.format == tool
    assert_is_tissue(region.cells)


@pytest.mark.parametrize(("tool", "columns"), PIXEL_EXPORTS)
def test_an_export_in_pixels_requires_the_pixel_size(tool, columns):
    with pytest.raises(TissueError, match=r"in pixels.*um_per_unit"):
        read_table(columns)
    region = read_table(columns, um_per_unit=PIXEL_SIZE_UM)
    assert region.reading.format == tool
    assert_is_tissue(region.cells)


def test_naming_pixel_columns_does_not_make_them_micrometres():
    with pytest.raises(TissueError, match="in pixels"):
        read_table({"centroid-0": Y, "centroid-1": X}, x_column="centroid-1", y_column="centroid-0")


def test_any_column_can_be_named():
    columns = {"u": X, "v": Y, "what": CELL_TYPES, "big": CELL_AREAS, "x": Y, "y": X}
    options = {"x_column": "u", "y_column": "V", "type_column": "what", "size_column": "big"}
    with pytest.raises(TissueError, match="size_kind"):
        read_um(columns, **options)
    assert_is_tissue(read_um(columns, **options, size_kind="area_um").cells)
    assert_is_tissue(
        read_um(GRID_TISSUE, type_column="none", size_column="none").cells, has_types=False, has_sizes=False
    )


def test_errors_list_candidates_for_unrecognised_columns():
    with pytest.raises(TissueError, match=r"x_column and y_column, from: 'u', 'v'\."):
        read_table({"u": X, "v": Y, "what": CELL_TYPES})
    with pytest.raises(TissueError, match="Did you mean 'cell_type'"):
        read_table(GRID_TISSUE, type_column="cel_type")


def test_headerless_physicell_has_numbered_types():
    rows = "".join(
        f"{x:.18e},{y:.18e},{0:.18e},{index % 2:.18e}\n"
        for index, (x, y) in enumerate(zip(X, Y, strict=True))
    )
    cells = read_table(rows).cells
    assert cells.type_counts == {"0": 72, "1": 72}
    np.testing.assert_allclose(cells.xy[:, 1], Y)


def test_other_headerless_tables_are_not_detected_as_physicell():
    rows = to_source({"id": CELL_IDS, "x": X, "y": Y, "type": CELL_IDS % 2}, include_header=False)
    with pytest.raises(TissueError, match="'column 1', 'column 2'"):
        read_um(rows)
    axes = {"x_column": "column 2", "y_column": "column 3"}
    with pytest.raises(TissueError, match="these may: 'column 4'"):
        read_um(rows, **axes)
    assert_is_tissue(read_um(rows, **axes, type_column="none").cells, has_types=False, has_sizes=False)


def test_physicell_rows_may_be_shorter_than_the_header():
    rows = to_source({"x": X, "y": Y, "z": 0.0, "type": CELL_TYPES}, include_header=False)
    assert_is_tissue(read_table("x,y,z,type,volume,custom:GFP\n" + rows).cells, has_sizes=False)


def test_a_replicate_keeps_its_z():
    cells = read_table(
        {"x": X, "y": Y, "z": CELL_IDS / 10, "radius": CELL_RADII, "cell_type": CELL_TYPES}
    ).cells
    np.testing.assert_allclose(cells.z, CELL_IDS / 10)


@pytest.mark.parametrize(
    "object_columns",
    [
        {"Object type": ["Annotation", "Detection"] + ["Cell"] * 142},
        {"Object type": ["Annotation", "TMA core"] + ["Detection"] * 142},
        {"Name": ["Subcellular spot: Channel 2 object", "Subcellular cluster: DAB object"] + ["a"] * 142},
    ],
)
def test_qupath_annotations_and_spots_are_not_cells(object_columns):
    region = read_table(object_columns | {"Centroid X µm": X, "Centroid Y µm": Y})
    assert (len(region.cells), region.reading.left_out) == (142, {"annotations or spots, not cells": 2})


@pytest.mark.parametrize("mark", "._")
def test_the_suffixes_of_a_merge_are_not_codex(mark):
    table = {f"x{mark}x": X, f"y{mark}x": Y, f"x{mark}y": X / 9, f"y{mark}y": Y / 9}
    with pytest.raises(TissueError, match="x_column"):
        read_um(table)
