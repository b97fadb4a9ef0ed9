"""Separate images are pooled only on request, and tiles of one section by default."""

import pickle

import numpy as np
import polars as pl
import pytest

from support.cell_tables import (
    CELL_TYPES,
    GRID_TISSUE,
    X,
    Y,
    assert_is_tissue,
    inspect_source,
    make_grid_tissue,
    make_random_tissue,
    read_um,
    to_source,
)
from tissue_core.errors import TissueError
from tissue_tools.readers import ReadOptions, open_cell_table


def concatenate_tissues(column, names, shift=0.0, cells_per_side=12, **constant_columns):
    """Return one grid tissue for each of `names`, the first being GRID_TISSUE, offset in x by `shift`."""
    return pl.concat(
        make_grid_tissue(index, cells_per_side).with_columns(
            pl.col("x") + index * shift, pl.lit(name).alias(column), **constant_columns
        )
        for index, name in enumerate(names)
    )


@pytest.mark.parametrize(
    "column", ["Image", "sample_id", "ROI", "fov", "Patient", "replicate", "orig.ident", "Frame", "batch"]
)
def test_several_images_require_region(column):
    table = concatenate_tissues(column, ["1", "10"])
    with pytest.raises(TissueError, match=f"2 regions by '{column}': '1', '10'. Pass region"):
        read_um(table)
    assert_is_tissue(read_um(table, region="1").cells)
    with pytest.raises(TissueError, match="'1', '10'"):
        read_um(table, region="0")


def test_samples_side_by_side_are_pooled_only_on_request():
    table = concatenate_tissues("TMA core", ["A-1", "A-2"], shift=500)
    assert not inspect_source(table).ready
    assert len(read_um(table, region="*").cells) == 288


@pytest.mark.parametrize(
    ("column", "names"),
    [("fov", ["1", "2", "3"]), ("Sample Name", [f"s_[{index},5].im3" for index in (1, 2, 3)])],
)
def test_tiles_in_global_coordinates_are_one_region(column, names):
    table = concatenate_tissues(column, names, shift=115, slide=pl.lit("s")).rename(
        {"x": "x µm", "y": "y µm"}
    )
    assert len(read_um(table).cells) == 432
    assert_is_tissue(read_um(table, region=names[0]).cells)


def test_fields_in_local_pixels_are_images_even_without_overlap():
    fields = concatenate_tissues("fov", ["1", "2"], shift=500).rename({"x": "centroid-1", "y": "centroid-0"})
    assert inspect_source(fields).n_regions == 2
    assert (
        inspect_source(
            concatenate_tissues("Sample Name", ["s_[1,5].im3", "s_[2,5].im3"], shift=500)
        ).n_regions
        == 2
    )


def test_image_names_that_repeat_between_patients_stay_apart():
    table = pl.concat(concatenate_tissues("roi", ["a", "b"], patient=pl.lit(name)) for name in ("P1", "P2"))
    assert list(inspect_source(table).regions) == ["a / P1", "b / P1", "a / P2", "b / P2"]
    assert list(inspect_source(table, region_column="patient").regions) == [
        "P1 / a",
        "P1 / b",
        "P2 / a",
        "P2 / b",
    ]


def test_a_path_can_be_chosen_by_its_file_name():
    table = concatenate_tissues("Image Location", [r"C:\scans\one.tif", r"C:\scans\two.tif"])
    assert read_um(table, region="one.tif").reading.region == r"C:\scans\one.tif"


def test_concatenated_files_are_regions():
    assert inspect_source(to_source(GRID_TISSUE) + to_source(make_grid_tissue(1))).regions == {
        "1": 144,
        "2": 144,
    }


@pytest.mark.parametrize("column", ["run", "condition"])
def test_images_are_found_under_any_column_name_by_their_overlap(column):
    table = concatenate_tissues(column, ["a", "b"], shift=3, cells_per_side=40).with_columns(
        gate=pl.int_range(pl.len()) % 3
    )
    assert inspect_source(table).regions == {"a": 1600, "b": 1600}


@pytest.mark.parametrize("column", ["Label", "category", "mouse line"])
@pytest.mark.parametrize("cell_count", [60, 400])
def test_small_images_are_found_even_under_a_name_for_types(column, cell_count):
    table = pl.concat(
        make_random_tissue(index, cell_count, **{column: name}) for index, name in enumerate("ab")
    ).drop("cell_type")
    assert inspect_source(table.drop("radius")).regions == {"a": cell_count, "b": cell_count}


@pytest.mark.parametrize("names", [["a.tif", "b.tif"], ["a", "b"]])
def test_tiny_images_are_separated_by_file_names_or_restarting_ids(names):
    table = pl.concat(
        make_random_tissue(index, 12, origin=name).with_row_index("cell_id")
        for index, name in enumerate(names)
    )
    table = table.rename({"origin": "Label"}).drop("cell_id") if "." in names[0] else table
    assert list(inspect_source(table).regions) == names


def test_cells_without_a_tile_or_a_capture_spot_do_not_split_a_section():
    tile_id = (pl.col("x") // 60 * 10 + pl.col("y") // 60).cast(int).cast(str)
    incomplete_tile_id = pl.when(pl.int_range(pl.len()) % 3 > 0).then(tile_id).otherwise(pl.lit("NA"))
    for column in ("fov", "spot_id"):
        table = make_random_tissue(image="a").with_columns(incomplete_tile_id.alias(column))
        assert len(read_um(table).cells) == len(read_um(table, region_column="image").cells) == 300
    assert inspect_source(concatenate_tissues("spot", ["A1", "A2"], shift=500)).n_regions == 2


def test_random_points_require_confirmation_and_are_not_split_by_labels():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 800, (2, 3000))
    table = pl.DataFrame({"x": x, "y": y, "gate": np.arange(3000) // 1000})
    inspection = inspect_source(table, um_per_unit=1, type_column="none")
    assert (inspection.n_cells, inspection.regions) == (3000, {})
    assert "region='*'" in inspection.needs[0]
    assert len(read_um(table, type_column="none", region="*").cells) == 3000


def test_two_tiny_concatenated_tissues_are_separated():
    table = pl.concat(make_random_tissue(seed, 15, Pt=seed).drop("radius") for seed in (1, 2))
    with pytest.raises(TissueError, match="2 regions by 'Pt'"):
        read_um(table)


def test_a_small_table_sorted_by_lineage_is_one_region():
    table = GRID_TISSUE.with_columns(kin=pl.col("cell_type").is_in(["NA", "1"])).sort("kin")
    assert len(read_um(table).cells) == 144


def test_region_is_rejected_for_a_table_without_region_names():
    with pytest.raises(TissueError, match="Leave region out"):
        read_um(GRID_TISSUE, region="a")


def test_inspection_counts_the_whole_table_until_a_region_is_chosen():
    inspection = inspect_source(concatenate_tissues("image", ["a", "b"]))
    assert (inspection.n_cells, inspection.n_regions, inspection.bounds, inspection.reading.region) == (
        288,
        2,
        None,
        None,
    )


def test_regions_of_one_table_are_read_independently():
    table = concatenate_tissues(
        "image", ["a", "b"], patient=pl.lit("P1"), group=pl.lit("treated"), site=pl.lit("lung")
    )
    valid, too_small = pickle.loads(
        pickle.dumps(
            open_cell_table(
                to_source(table.head(150)), ReadOptions(um_per_unit=1), metadata_columns=["site"]
            ).selected_regions
        )
    )
    assert (valid.name, valid.metadata) == ("a", {"patient": "P1", "group": "treated", "site": "lung"})
    assert_is_tissue(valid.read().cells)
    with pytest.raises(TissueError, match="Too few cells: 6"):
        too_small.read()


def test_inform_tissue_categories_are_parts_of_one_field():
    inside = np.hypot(X - X.mean(), Y - Y.mean()) < 30
    table = {"Cell X Position": X, "Cell Y Position": Y, "Phenotype": CELL_TYPES}
    table["Tissue Category"] = np.where(inside, "Tumor", "Stroma")
    assert len(read_um(pl.DataFrame(table).sort("Tissue Category")).cells) == len(X)


@pytest.mark.parametrize("options", [{}, {"measurements": ["T"]}, {"measurements": ["*"]}])
def test_a_gene_called_t_is_not_time(options):
    counts = np.random.default_rng(0).poisson(1, GRID_TISSUE.height)
    cells = read_um(GRID_TISSUE.with_columns(T=counts), **options).cells
    assert_is_tissue(cells)
    if options:
        assert list(cells.measurements.names) == ["T"]


def test_a_flag_called_t_is_not_time():
    table = GRID_TISSUE.select("x", "y", t=pl.row_index() % 2, B=pl.row_index() % 3 == 0)
    assert read_um(table, type_column="t,B").cells.type_counts["t+"] == 48


@pytest.mark.parametrize("column", ["T", "t"])
def test_time_points_called_t_are_regions(column):
    table = pl.concat(make_random_tissue(seed, **{column: seed}) for seed in range(3))
    assert inspect_source(table).regions == {"0": 300, "1": 300, "2": 300}
