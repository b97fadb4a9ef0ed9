"""`*` selects no column that encodes position or identity, and keeps markers with spatial structure."""

import numpy as np
import polars as pl
import pytest

from support.cell_tables import make_random_tissue, read_um
from tissue_tools.readers.screening import has_identifying_name

RANDOM_TISSUE = make_random_tissue(cell_count=600)
X, Y, CELL_RADII = (RANDOM_TISSUE[name].to_numpy() for name in ("x", "y", "radius"))
MODULE_RNG, CELL_COUNT = np.random.default_rng(0), len(RANDOM_TISSUE)

IDENTIFYING_COLUMNS = {
    "box edge": X - CELL_RADII * MODULE_RNG.uniform(0.5, 2, CELL_COUNT),
    "local": (X % 80) / 0.12,
    "local and rotated": (X % 80) + (Y % 80),
    "rotated and scaled": (0.6 * X - 0.8 * Y) / 1000 + 5,
    "binned": Y // 12,
    "polar angle": np.arctan2(Y - 100, X - 100),
    "distance": np.hypot(X - 50, Y - 70),
    "nucleus with gaps": np.where(
        MODULE_RNG.random(CELL_COUNT) < 0.2, np.nan, Y + MODULE_RNG.normal(0, 2, CELL_COUNT)
    ),
    "row number": np.arange(CELL_COUNT),
    "number within field": np.arange(CELL_COUNT) % 150,
    "filtered ids": np.cumsum(MODULE_RNG.integers(1, 500, CELL_COUNT)),
    "shuffled ids": 10 * MODULE_RNG.permutation(3 * CELL_COUNT)[:CELL_COUNT],
    "hash": MODULE_RNG.integers(10**11, 10**12, CELL_COUNT),
}
MARKER_COLUMNS = {
    "gradient": X / X.max() + MODULE_RNG.normal(0, 0.06, CELL_COUNT),
    "count gradient": MODULE_RNG.poisson(1 + X / 3),
    "step": (X > 120) + MODULE_RNG.normal(0, 0.05, CELL_COUNT),
    "call": (Y > 120).astype(int),
    "patches": np.sin(X / 25) * np.cos(Y / 25) + MODULE_RNG.normal(0, 0.2, CELL_COUNT),
    "mostly at a floor": np.maximum(MODULE_RNG.normal(-1.9, 0.8, CELL_COUNT), -0.82),
    "summed intensity": MODULE_RNG.lognormal(13, 1, CELL_COUNT).astype(int),
    "sorted counts": np.sort(MODULE_RNG.poisson(20, CELL_COUNT)),
}


def make_table(**columns):
    return RANDOM_TISSUE.with_columns(pl.Series(name, values) for name, values in columns.items())


@pytest.mark.parametrize("kind", IDENTIFYING_COLUMNS)
def test_identifying_values_are_left_out_under_any_name(kind):
    region = read_um(
        make_table(CD8=MARKER_COLUMNS["gradient"], CD99=IDENTIFYING_COLUMNS[kind]), measurements=["*"]
    )
    assert region.cells.measurements.names == ("CD8",)
    assert any(note.startswith("'*' leaves out 'CD99'") for note in region.reading.notes)


def test_markers_with_spatial_structure_are_kept():
    assert read_um(make_table(**MARKER_COLUMNS), measurements=["*"]).cells.measurements.names == tuple(
        MARKER_COLUMNS
    )


def test_a_named_column_is_carried_and_reported():
    region = read_um(
        make_table(a=IDENTIFYING_COLUMNS["local"], b=IDENTIFYING_COLUMNS["hash"]), measurements=["*", "a"]
    )
    assert region.cells.measurements.names == ("a",)
    assert any("disclose" in note and "'a'" in note for note in region.reading.notes)


def test_identifying_names_are_distinguished_from_markers():
    identifying = [
        "min_x",
        "XMax",
        "CenterY_local_px",
        "bbox-2",
        "array_row",
        "Parent ID",
        "nucleusID",
        "fov",
    ]
    markers = ["ID1", "BID", "MAX", "XIST", "H2A.X", "CD3_z", "COL1A1", "Lipid", "Max.CD45", "POSTN", "MAZ"]
    assert list(filter(has_identifying_name, identifying + markers)) == identifying
