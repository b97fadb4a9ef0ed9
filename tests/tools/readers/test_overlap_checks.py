"""A region is one tissue of whole cells."""

import numpy as np
import polars as pl
import pytest

from support.cell_tables import GRID_TISSUE, assert_is_tissue, make_random_tissue, read_table, read_um
from tissue_core.errors import TissueError

MODULE_RNG = np.random.default_rng(0)
RANDOM_TISSUE = make_random_tissue()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cell_count", [80, 400])
def test_superimposed_tissues_are_detected_from_their_radii(seed, cell_count):
    superimposed = pl.concat([make_random_tissue(seed, cell_count), make_random_tissue(seed + 9, cell_count)])
    with pytest.raises(TissueError, match=r"on top of each other.*region_column"):
        read_um(superimposed)
    assert len(read_um(superimposed, region="*").cells) == 2 * cell_count


def test_one_tissue_is_read_however_its_discs_overlap():
    assert (
        len(
            read_table(
                {
                    "x_um": RANDOM_TISSUE["x"],
                    "y_um": RANDOM_TISSUE["y"],
                    "radius_um": RANDOM_TISSUE["radius"] * 2.5,
                }
            ).cells
        )
        == 300
    )


def test_cells_duplicated_on_a_tile_seam_are_accepted():
    left = RANDOM_TISSUE.filter(pl.col("x") < 110).with_columns(fov=1)
    right = RANDOM_TISSUE.filter(pl.col("x") > 80).with_columns(pl.col("x") + 0.4, fov=2)
    assert len(read_um(pl.concat([left, right])).cells) == left.height + right.height


def test_several_rows_at_each_position_are_rejected():
    with pytest.raises(TissueError, match="on top of each other"):
        read_um(pl.concat(GRID_TISSUE.select("x", "y", cell_type=pl.lit(name)) for name in "ab"))


@pytest.mark.parametrize("column", ["cell_id", "EntityID", "label", "TrackID"])
def test_rows_that_are_parts_of_cells_are_rejected(column):
    parts = pl.concat([RANDOM_TISSUE.with_row_index(column)] * 6).drop("radius")
    parts = parts.with_columns(pl.col(axis) + MODULE_RNG.uniform(-3, 3, 1800) for axis in "xy")
    with pytest.raises(TissueError, match=f"share their '{column}'.*one row for each cell"):
        read_um(parts)


def test_molecules_without_cell_ids_are_rejected_by_their_columns():
    with pytest.raises(TissueError, match="'gene' the rows are molecules"):
        read_um(RANDOM_TISSUE.select("x", "y", gene="cell_type"))


def test_ids_rounded_by_a_spreadsheet_do_not_indicate_cell_parts():
    assert len(read_um(RANDOM_TISSUE.with_columns(EntityID=pl.lit("2.31703E+18"))).cells) == 300


@pytest.mark.parametrize(
    ("x", "y", "z"),
    [
        ("x", "y", "z"),
        ("x", "y", "global_z"),
        ("Position X", "Position Y", "Position Z"),
        ("centroid-2", "centroid-1", "centroid-0"),
        ("Soma X at", "Soma Y at", "Soma Z at"),
    ],
)
@pytest.mark.parametrize("z_step", [1, 50])
def test_serial_sections_require_z_range(x, y, z, z_step):
    table = pl.concat(make_random_tissue(index, z=index * z_step) for index in range(3)).rename(
        {"x": x, "y": y, "z": z}
    )
    options = {"x_column": x, "y_column": y}
    with pytest.raises(TissueError, match=f"'{z}' runs from 0 to {2 * z_step} µm. Pass z_range") as error:
        read_um(table, **options)
    region = read_um(table, **options, z_range=str(error.value).split("'")[-2])
    assert_is_tissue(region.cells, expected=make_random_tissue(1))
    assert region.reading.left_out == {"outside z_range": 600}


def test_a_sparse_stack_is_a_volume_by_its_z_extent_after_unit_conversion():
    table = RANDOM_TISSUE.with_columns(z_mm=MODULE_RNG.uniform(0, 0.04, 300))
    assert read_um(table).cells.z_bounds == pytest.approx((0, 40), abs=1)
    with pytest.raises(TissueError, match="a slice must span less than 32"):
        read_um(table, z_range="0,40")
    assert len(read_um(table, z_range="10,20").cells) == table["z_mm"].is_between(0.01, 0.02).sum()


@pytest.mark.parametrize(
    "z", [MODULE_RNG.uniform(10, 20, 300), RANDOM_TISSUE["x"] / 4], ids=["thin", "tilted"]
)
def test_a_thin_section_is_projected_with_a_note(z):
    region = read_um(RANDOM_TISSUE.with_columns(z=z))
    assert_is_tissue(region.cells, expected=RANDOM_TISSUE)
    assert "seen from above" in region.reading.notes[0]


@pytest.mark.parametrize("header", ["x,y,z,cell_type", "x,y,z,type"])
def test_equal_positions_in_each_plane_are_a_stack(header):
    planes = pl.concat(GRID_TISSUE.select("x", "y", z=z, type="cell_type") for z in range(3))
    planes.columns = header.split(",")
    with pytest.raises(TissueError, match="z_range"):
        read_um(planes)
    assert_is_tissue(read_um(planes, z_range="1,1").cells, has_sizes=False)


def test_a_replicate_with_z_jitter_is_flat_and_one_with_several_layers_is_a_volume():
    def to_replicate_table(cells):
        return cells.select(
            "x", "y", z=MODULE_RNG.uniform(-50, 50, len(cells)), radius="radius", cell_type="cell_type"
        )

    slab = read_table(to_replicate_table(RANDOM_TISSUE))
    assert np.ptp(slab.cells.z) > 90
    assert not slab.cells.is_volume
    assert slab.reading.notes[0].endswith("seen from above.")
    layers = pl.concat(make_random_tissue(index) for index in range(3))
    assert read_table(to_replicate_table(layers)).cells.is_volume


@pytest.mark.parametrize(
    ("table", "z_range", "message"),
    [
        (RANDOM_TISSUE, "0,10", "no column of z"),
        (RANDOM_TISSUE.with_columns(z=5), "top", "two numbers"),
        (RANDOM_TISSUE.with_columns(z=5), "10,20", "from 5 to 5"),
    ],
)
def test_an_invalid_z_range_is_rejected(table, z_range, message):
    with pytest.raises(TissueError, match=message):
        read_um(table, z_range=z_range)


def test_molecules_are_rejected_though_each_has_its_cells_type():
    table = GRID_TISSUE.with_columns(gene=pl.lit("Actb"))
    with pytest.raises(TissueError, match="molecules"):
        read_um(table)
    assert_is_tissue(read_um(table, type_column="cell_type").cells)


def test_superimposed_tissues_are_detected_without_radii():
    first, second = (make_random_tissue(seed).drop("radius") for seed in (1, 2))
    assert read_um(first).reading.notes == []
    with pytest.raises(TissueError, match=r"on top of each other.*region_column.*region='\*'"):
        read_um(pl.concat([first, second]))
    assert len(read_um(pl.concat([first, second]), region="*").cells) == 600


def test_a_cell_without_z_is_in_no_slice():
    region = read_um(GRID_TISSUE.with_columns(section_z=pl.Series([None, 0, 40, 80] * 36)), z_range="35,45")
    assert_is_tissue(region.cells, expected=GRID_TISSUE[2::4])


def test_split_cells_are_accepted_with_a_note():
    cells = RANDOM_TISSUE.drop("radius")
    region = read_um(pl.concat([cells, cells.head(30).with_columns(pl.col("x") + 1.5)]))
    assert len(region.cells) == 330
    assert "split cells" in region.reading.notes[0]
