"""Masks as GeoJSON, images and rectangles."""

import json

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from support.cell_tables import (
    GRID_TISSUE_UM,
    X,
    Y,
    read_table,
    read_um,
)
from tissue_core.errors import TissueError

TUMOUR_SHAPE = shapely.box(15, 15, 95, 75).difference(shapely.box(35, 35, 55, 55))  # 48 - 4 cells
NECROSIS_SHAPE = shapely.box(75, 55, 115, 115)  # 24 cells, 4 of them in the tumour


def make_feature(shape, name, pixel_size=0.5):
    geometry = shapely.geometry.mapping(shapely.transform(shape, lambda xy: xy / pixel_size))
    properties = {"objectType": "annotation", "classification": {"name": name}}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_geojson(tmp_path, document):
    (path := tmp_path / "mask.geojson").write_text(json.dumps(document))
    return str(path)


@pytest.fixture
def annotations(tmp_path):
    shapes = {"Tumor": TUMOUR_SHAPE, "Necrosis": NECROSIS_SHAPE, "Landmark": shapely.Point(1, 1)}
    return write_geojson(tmp_path, [make_feature(shape, name) for name, shape in shapes.items()])


def test_a_rectangle_is_in_micrometres_for_any_table_unit():
    region = read_table({"x": X * 2, "y": Y * 2}, um_per_unit=0.5, mask="15, 15, 65, 55")
    assert (len(region.cells), region.window.bounds) == (20, (15, 15, 65, 55))
    assert region.reading.left_out == {"outside the mask": 124}


def test_classes_are_included_or_excluded(annotations):
    options = {"mask": annotations, "mask_um_per_unit": 0.5}
    region = read_table(GRID_TISSUE_UM, **options, mask_classes=["Tumor"])
    assert len(region.cells) == 44 and region.window.shape.equals(TUMOUR_SHAPE)
    assert (
        len(read_table(GRID_TISSUE_UM, **options, mask_classes=["Tumor"], mask_exclude=["Necrosis"]).cells)
        == 40
    )
    assert len(read_table(GRID_TISSUE_UM, **options, mask_classes=["*"]).cells) == 64
    with pytest.raises(TissueError, match="2 classes: 'Tumor', 'Necrosis'"):
        read_table(GRID_TISSUE_UM, **options)
    with pytest.raises(TissueError, match="no class 'Stroma'"):
        read_table(GRID_TISSUE_UM, **options, mask_classes=["Stroma"])


def test_mask_exclude_alone_subtracts_from_the_tissue_outline(annotations):
    region = read_table(GRID_TISSUE_UM, mask=annotations, mask_um_per_unit=0.5, mask_exclude=["Necrosis"])
    assert len(region.cells) == 120
    assert not region.window.contains(np.array([[90.0, 90.0]])).any()


def test_qupath_annotations_are_in_pixels(annotations):
    table = {"Centroid X µm": X, "Centroid Y µm": Y}
    with pytest.raises(TissueError, match="mask_um_per_unit"):
        read_table(table, mask=annotations, mask_classes=["Tumor"])
    assert len(read_table(table, mask=annotations, mask_classes=["Tumor"], um_per_unit=0.5).cells) == 44


def test_plain_geojson_has_the_table_unit_if_it_overlaps_the_cells(tmp_path):
    assert (
        len(
            read_table(
                GRID_TISSUE_UM, mask=write_geojson(tmp_path, shapely.geometry.mapping(TUMOUR_SHAPE))
            ).cells
        )
        == 44
    )
    with pytest.raises(TissueError, match="beyond the cells"):
        read_table(
            GRID_TISSUE_UM, mask=write_geojson(tmp_path, make_feature(TUMOUR_SHAPE, "Tumor")["geometry"])
        )


def test_a_self_intersecting_polygon_is_repaired(tmp_path):
    bow_tie = {"type": "Polygon", "coordinates": [[[10, 10], [110, 110], [110, 10], [10, 110], [10, 10]]]}
    assert read_table(GRID_TISSUE_UM, mask=write_geojson(tmp_path, bow_tie)).window.area == pytest.approx(
        5000
    )


@pytest.mark.parametrize(
    ("mode", "name"), [("1", "m.png"), ("L", "m.jpg"), ("RGB", "m.png"), ("I;16", "m.tif")]
)
def test_an_image_is_inside_where_it_is_not_zero(mode, name, tmp_path):
    rows, columns = np.mgrid[:260, :300]
    inside = shapely.contains_xy(TUMOUR_SHAPE, (columns + 0.5) / 2, (rows + 0.5) / 2)
    Image.fromarray(inside.astype(np.uint8) * 255).convert(mode).save(tmp_path / name)
    region = read_table(GRID_TISSUE_UM, mask=str(tmp_path / name), mask_um_per_unit=0.5)
    assert len(region.cells) == 44
    assert region.window.shape.symmetric_difference(TUMOUR_SHAPE).area < 1
    with pytest.raises(TissueError, match="scaled down"):
        read_table({"x": X * 4, "y": Y * 4}, um_per_unit=0.25, mask=str(tmp_path / name))


def rasterise_tumour():
    rows, columns = np.mgrid[:140, :140]
    return shapely.contains_xy(TUMOUR_SHAPE, columns + 0.5, rows + 0.5)


@pytest.mark.parametrize("inside", [0, 1])
def test_a_palette_is_read_by_its_colours(inside, tmp_path):
    image = Image.fromarray((rasterise_tumour() == inside).astype(np.uint8))
    image.putpalette([0, 0, 0, 255, 255, 255] if inside else [255, 255, 255, 0, 0, 0])
    image.save(path := tmp_path / "m.png")
    for classes in (None, [str(inside)]):
        assert (
            len(read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1, mask_classes=classes).cells)
            == 44
        )


@pytest.mark.parametrize("dtype", [bool, "u1", "u2", "i4", "i8", "u8", "f8"])
@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
def test_a_tiff_is_inside_where_its_stored_value_is_not_zero(dtype, photometric, tmp_path):
    tifffile.imwrite(path := tmp_path / "m.tif", rasterise_tumour().astype(dtype), photometric=photometric)
    assert len(read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1).cells) == 44


def test_large_labels_stay_distinct_and_cell_segmentations_are_rejected(tmp_path):
    tifffile.imwrite(path := tmp_path / "m.tif", rasterise_tumour() + np.int64(2**60))
    assert (
        len(
            read_table(
                GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1, mask_classes=[str(2**60 + 1)]
            ).cells
        )
        == 44
    )
    sparse = np.zeros((140, 140), np.int64)
    sparse[::4, ::4] = np.arange(35 * 35).reshape(35, 35)
    tifffile.imwrite(path, sparse)
    with pytest.raises(TissueError, match="single cells"):
        read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1)


def test_the_values_of_a_large_image_are_its_classes(tmp_path):
    values = np.ones((3300, 3300), np.uint8)
    values[:, 1625:] = 2
    Image.fromarray(values).save(path := tmp_path / "classes.png")
    region = read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=0.04, mask_classes=["1"])
    assert region.window.bounds == pytest.approx((0, 0, 65, 132), abs=0.1)


def make_split_image(left, right):
    colours = np.zeros((140, 140, 3), np.uint8)
    colours[:, :65], colours[:, 65:] = left, right
    return Image.fromarray(colours)


def test_colours_of_equal_luminance_are_separate_classes(tmp_path):
    make_split_image((200, 0, 0), (0, 102, 0)).save(path := tmp_path / "m.png")
    with pytest.raises(TissueError, match="2 classes: '#006600', '#c80000'"):
        read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1)
    region = read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1, mask_classes=["#c80000"])
    assert region.window.bounds == (0, 0, 65, 140)


def test_blue_beside_white_is_inside_a_noisy_image(tmp_path):
    noise = np.random.default_rng(0).integers(20, size=(140, 140, 3), dtype=np.uint8)
    Image.fromarray(np.asarray(make_split_image(235, (0, 0, 235))) + noise).save(path := tmp_path / "m.png")
    assert len(read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1).cells) == len(X)


def test_pages_are_rejected_but_a_pyramid_is_read(tmp_path):
    first, path = make_split_image(255, 0), tmp_path / "m.tif"
    first.save(path, save_all=True, append_images=[make_split_image(0, 255)])
    with pytest.raises(TissueError, match="several pages"):
        read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1)
    first.save(path, save_all=True, append_images=[first.reduce(2)])
    assert read_table(GRID_TISSUE_UM, mask=str(path), mask_um_per_unit=1).window.bounds == (0, 0, 65, 140)


def test_a_flipped_mask_is_flagged(tmp_path):
    x, y = np.indices((40, 40)).reshape(2, -1) * 10.0 + 5
    table = {"x": x[x >= y], "y": y[x >= y]}

    def has_flip_note(*corners):
        mask = write_geojson(tmp_path, shapely.geometry.mapping(shapely.Polygon(corners)))
        return any("flipped" in note for note in read_um(table, mask=mask).reading.notes)

    assert has_flip_note((0, 400), (400, 400), (400, 0))
    assert not has_flip_note((0, 0), (400, 0), (400, 401))
    assert not has_flip_note((0, 0), (400, 0), (400, 200))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": "50,50,10,90"}, "x0 < x1"),
        ({"mask": "500,500,900,900"}, "100% of the mask"),
        ({"mask": "15,15,35,35"}, "140 outside the mask"),
        ({"mask_classes": ["Tumor"]}, "Pass mask too"),
    ],
)
def test_an_invalid_mask_is_rejected(options, message):
    with pytest.raises(TissueError, match=message):
        read_table(GRID_TISSUE_UM, **options)
