"""A stack is read as a volume, unless it is one section or its z is in doubt."""

import anndata
import numpy as np
import polars as pl
import pytest
from scipy.spatial import cKDTree

from support.cell_tables import make_random_tissue, read_table, read_um
from tissue_core import synthetic
from tissue_core.errors import TissueError

UNIFORM_VOLUME = synthetic.uniform(0, n=1500, side=130, depth=100)
X, Y, Z = UNIFORM_VOLUME.positions.T
STACK_TABLE = pl.DataFrame(
    {
        "x": X,
        "y": Y,
        "z": Z,
        "cell_type": np.take(UNIFORM_VOLUME.names, UNIFORM_VOLUME.types),
        "radius": UNIFORM_VOLUME.radius,
    }
)
CELL_VOLUMES = 4 / 3 * np.pi * UNIFORM_VOLUME.radius**3


def assert_is_volume(cells):
    assert cells.is_volume
    np.testing.assert_allclose(cells.positions, UNIFORM_VOLUME.positions, atol=1e-6)
    np.testing.assert_allclose(cells.radius, UNIFORM_VOLUME.radius, atol=1e-6)


def cut_serial_sections(step):
    """Return the volume with each z moved to the middle of its section."""
    return STACK_TABLE.with_columns(z=(pl.col("z") // step + 0.5) * step)


def test_text_parquet_and_anndata_give_the_same_volume(tmp_path):
    STACK_TABLE.write_parquet(tmp_path / "cells.parquet")
    obs = {name: STACK_TABLE[name].to_list() for name in ("cell_type", "radius")}
    anndata.AnnData(obs=obs, obsm={"spatial": UNIFORM_VOLUME.positions}).write_h5ad(tmp_path / "cells.h5ad")
    for source in (STACK_TABLE, tmp_path / "cells.parquet", tmp_path / "cells.h5ad"):
        region = read_um(source)
        assert_is_volume(region.cells)
        assert region.notes == []
        assert region.spacing == pytest.approx(np.median(measure_nearest_distances(UNIFORM_VOLUME.positions)))


def measure_nearest_distances(positions):
    return cKDTree(positions).query(positions, [2])[0]


def test_replicates_and_physicell_cells_are_volumes_without_options():
    assert_is_volume(read_table(STACK_TABLE.select("x", "y", "z", "radius", "cell_type")).cells)
    assert_is_volume(
        read_table(STACK_TABLE.select("x", "y", "z", type="cell_type", volume=CELL_VOLUMES)).cells
    )


def test_overlapping_cells_within_two_spacings_are_a_thick_section_unless_simulated():
    slab = synthetic.uniform(0, n=10_000, side=150, depth=18)
    table = pl.DataFrame(slab.positions, ["x", "y", "z"])
    assert [note.code for note in read_um(table, type_column="none").notes] == ["single_type", "z_ignored"]
    assert read_table(table.with_columns(type=pl.lit("a"))).cells.is_volume


def test_a_stack_whose_z_has_a_larger_unit_is_not_flattened():
    with pytest.raises(TissueError, match=r"too close in z.*z_um_per_unit"):
        read_um(STACK_TABLE.with_columns(pl.col("z") / 1000))


@pytest.mark.parametrize(
    ("axes", "sizes"),
    [
        ("xyz", {"area": np.pi * UNIFORM_VOLUME.radius**2}),
        ("xyz", {"area": 4 * np.pi * UNIFORM_VOLUME.radius**2, "volume": CELL_VOLUMES}),
        (["Position X", "Position Y", "Position Z"], {"Area": 4 * np.pi * UNIFORM_VOLUME.radius**2}),
    ],
    ids=["cross-section", "volume before area", "Imaris surface"],
)
def test_sizes_give_the_true_radii(axes, sizes):
    assert_is_volume(read_um(dict(zip(axes, (X, Y, Z), strict=True)) | sizes).cells)


def test_voxels_need_their_height_which_also_scales_their_count():
    table = {"centroid-0": Z / 2, "centroid-1": Y / 0.5, "centroid-2": X / 0.5, "area": CELL_VOLUMES / 0.5}
    with pytest.raises(TissueError, match=r"planes or voxels.*z_um_per_unit"):
        read_table(table, um_per_unit=0.5)
    assert_is_volume(read_table(table, um_per_unit=0.5, z_um_per_unit=2).cells)


def test_z_um_per_unit_may_not_contradict_the_file():
    with pytest.raises(TissueError, match="z_um_per_unit=2 contradicts"):
        read_um(STACK_TABLE.rename({"z": "z_um"}), z_um_per_unit=2)


def test_z_column_names_an_unrecognised_column_or_none():
    headerless = STACK_TABLE.select("x", "y", "z").write_csv(include_header=False)
    axes = {f"{axis}_column": f"column {index}" for index, axis in enumerate("xyz", 1)}
    np.testing.assert_allclose(read_um(headerless, **axes).cells.positions, UNIFORM_VOLUME.positions)
    scores = make_random_tissue().with_columns(z=np.random.default_rng(0).normal(0, 30, 300))
    assert not read_um(scores, z_column="none").cells.is_volume
    with pytest.raises(TissueError, match="z_column='x' is also"):
        read_um(STACK_TABLE, z_column="x")


def test_a_mask_becomes_a_prism():
    region = read_um(STACK_TABLE, mask="0,0,60,130")
    assert len(region.cells) == (X <= 60).sum()
    assert region.window.measure == pytest.approx(60 * 130 * np.ptp(Z))


def test_a_slice_is_flat_and_its_width_is_the_section_thickness():
    region = read_um(STACK_TABLE, z_range="40,52")
    assert (region.cells.dimensions, region.section_thickness) == (2, 12)
    assert read_um(STACK_TABLE, z_range="-10,8").section_thickness == pytest.approx(8 - Z.min(), abs=1e-3)
    assert read_um(STACK_TABLE, z_range="40,52", section_thickness=9).section_thickness == 9
    assert read_um(cut_serial_sections(10), z_range="45,45").section_thickness == 10
    with pytest.raises(TissueError, match=r"section_thickness=9 .* volume"):
        read_um(STACK_TABLE, section_thickness=9)


def test_serial_sections_are_spread_evenly_whatever_the_row_order():
    table = cut_serial_sections(10)
    region = read_um(table)
    assert [note.code for note in region.notes] == ["serial_sections"]
    offsets = region.cells.z - table["z"].to_numpy()
    assert np.histogram(offsets, 4, (-5, 5))[0] == pytest.approx([len(table) / 4] * 4, rel=0.2)
    min_distance = measure_nearest_distances(table.select("x", "y", "z").to_numpy()).min()
    assert measure_nearest_distances(region.cells.positions).min() >= min_distance
    np.testing.assert_array_equal(read_um(table.reverse()).cells.z[::-1], region.cells.z)


def test_numbered_sections_are_a_volume_once_their_step_is_given():
    table = STACK_TABLE.with_columns(pl.col("z") // 10)
    with pytest.raises(TissueError, match="z_um_per_unit"):
        read_um(table)
    assert read_um(table, z_range="3,3").section_thickness is None
    assert read_um(table, z_um_per_unit=10).cells.z_bounds == pytest.approx((-5, 95), abs=0.5)


@pytest.mark.parametrize("z_jitter", [0, 3])
def test_distant_sections_are_no_volume(z_jitter):
    table = pl.concat(make_random_tissue(index, z=40.0 * index) for index in range(4))
    table = table.with_columns(pl.col("z") + np.random.default_rng(0).uniform(0, z_jitter, len(table)))
    with pytest.raises(TissueError, match=r"too far to form a volume.*z_range"):
        read_um(table)


def test_a_lattice_keeps_its_planes():
    lattice = np.indices((6, 6, 6)).reshape(3, -1) * 15.0
    region = read_um(dict(zip("xyz", lattice, strict=True)))
    np.testing.assert_array_equal(region.cells.positions, lattice.T)


@pytest.mark.parametrize("columns", [["x", "y", "z"], ["x", "y", "z", "radius"]])
def test_superimposed_volumes_are_rejected(columns):
    dense_volumes = [synthetic.uniform(seed, n=10_000, side=90, depth=90) for seed in range(3)]
    values = np.vstack([np.column_stack([cells.positions, cells.radius]) for cells in dense_volumes])
    table = pl.DataFrame(values, ["x", "y", "z", "radius"]).select(columns)
    with pytest.raises(TissueError, match="on top of each other"):
        read_um(table)


def test_cells_without_z_are_left_out_of_a_volume():
    def remove_z(row_count):
        return STACK_TABLE.with_columns(z=pl.when(pl.row_index() >= row_count).then("z"))

    assert read_um(remove_z(5)).reading.left_out == {"no usable coordinates": 5}
    with pytest.raises(TissueError, match=r"200 of 1,500 rows .* position in 'z'"):
        read_um(remove_z(200))
