"""Small cell tables for the tests of the readers, derived from one reference tissue."""

import numpy as np
import polars as pl

from tissue_tools.commands.inspect_cells import inspect_table
from tissue_tools.readers import ReadOptions, open_cell_table, read_region

TYPE_NAMES = ["CD4+ T", "Mono/Neu", "NA", "1"]  # the last two resemble a missing value and a number


def make_grid_tissue(seed=0, cells_per_side=12, spacing=10.0):
    """Return a jittered grid in µm, with four types and radii of about 4 µm."""
    rng = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(np.arange(cells_per_side), np.arange(cells_per_side)), axis=-1).reshape(-1, 2)
    x, y = ((grid + 1 + rng.uniform(-0.2, 0.2, grid.shape)) * spacing).round(2).T
    radius = rng.uniform(3.5, 4.5, len(x)).round(2)
    return pl.DataFrame({"x": x, "y": y, "cell_type": rng.choice(TYPE_NAMES, len(x)), "radius": radius})


GRID_TISSUE = make_grid_tissue()
GRID_TISSUE_UM = GRID_TISSUE.rename({"x": "x_um", "y": "y_um"})  # the header states the unit
X, Y, CELL_TYPES, CELL_RADII = GRID_TISSUE.get_columns()
CELL_AREAS = np.pi * CELL_RADII**2
CELL_IDS = pl.Series(range(1, len(X) + 1))


def make_random_tissue(seed=0, cell_count=300, **constant_columns):
    """Return cells of about 4 µm radius at a tumour's density, by random sequential adsorption."""
    rng, xy = np.random.default_rng(seed), np.empty((0, 2))
    while len(xy) < cell_count:
        point = rng.uniform(0, 10.5 * cell_count**0.5, 2)
        xy = np.vstack([xy, point]) if (np.hypot(*(xy - point).T) > 6).all() else xy
    columns = {
        "cell_type": rng.choice(TYPE_NAMES, cell_count),
        "radius": rng.uniform(3.5, 4.5, cell_count).round(2),
    }
    cells = pl.DataFrame(dict(zip("xy", xy.round(2).T, strict=True)) | columns)
    return cells.with_columns(**{name: pl.lit(value) for name, value in constant_columns.items()})


def to_source(table, **csv_options):
    """Convert a frame or a dict of columns to CSV text. A path or text is returned as a string."""
    if isinstance(table, dict):
        table = pl.DataFrame({name: _broadcast_column(values) for name, values in table.items()})
    return table.write_csv(**csv_options) if isinstance(table, pl.DataFrame) else str(table)


def _broadcast_column(values):
    return [values] * len(X) if isinstance(values, str | int | float) else values


def read_table(table, **options):
    """Read a frame, a dict of columns, text or a path as one region."""
    return read_region(to_source(table), ReadOptions(**options))


def read_um(table, **options):
    """Read a table that is in µm but does not state it."""
    return read_table(table, um_per_unit=1, **options)


def inspect_source(table, **options):
    return inspect_table(open_cell_table(to_source(table), ReadOptions(**options)))


def get_type_labels(cells):
    return [cells.names[index] for index in cells.types]


def assert_is_tissue(cells, *, has_types=True, has_sizes=True, expected=GRID_TISSUE):
    """Assert that `cells` equal the rows of `expected`, in order."""
    np.testing.assert_allclose(cells.xy, expected.select("x", "y").to_numpy(), atol=1e-6)
    assert get_type_labels(cells) == (
        expected["cell_type"].to_list() if has_types else ["Cell"] * expected.height
    )
    if has_sizes:
        np.testing.assert_allclose(cells.radius, expected["radius"].to_numpy(), atol=1e-6)
    else:
        assert cells.radius is None
