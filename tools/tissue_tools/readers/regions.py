"""Splitting a table into its images, while keeping the tiles of one section together.

Frames here have the columns `x` and `y`, and label columns under their aliases. Keys are such aliases.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
import shapely

from tissue_core.errors import TissueError
from tissue_tools.options.reading import WILDCARD_PATTERN, ReadOptions

from .column_names import get_label_aliases
from .column_roles import ColumnRoles
from .dialects import MISSING_VALUES, TILE_SUFFIX_PATTERN
from .limits import MAX_REGIONS

_MAX_TESTED_TILES = 500  # the overlap test is quadratic if tiles do overlap
_MAX_CAPTURE_SPOT_CELLS = 100  # a capture spot has fewer cells, and a spot of a tissue microarray more


def drop_unlocated_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `frame` that have a position."""
    return frame.drop_nulls("x") if frame["x"].has_nulls() else frame


def count_groups(frame: pl.DataFrame, keys: Sequence[str]) -> int:
    """Return the number of distinct combinations of the columns `keys`; 1 if there are no keys."""
    return frame.select(*dict.fromkeys(keys)).hash_rows().n_unique() if keys else 1


def has_tile_names(values: pl.Series) -> bool:
    """Return whether the image names `values` differ only in a stage position."""
    names = values.unique()
    has_suffixes = bool(names.str.contains(TILE_SUFFIX_PATTERN).all())
    return has_suffixes and names.str.replace(TILE_SUFFIX_PATTERN, "").n_unique() == 1


def choose_region_keys(frame: pl.DataFrame, roles: ColumnRoles, options: ReadOptions) -> list[str]:
    """Choose a minimal set of columns that separates the images.

    Image columns always separate regions. Tile columns do so only if their tiles overlap, and so do image
    columns beside an explicit `region_column`.

    Parameters
    ----------
    frame : polars.DataFrame
        All rows of the table.
    roles : ColumnRoles
        Supplies the candidate columns.
    options : ReadOptions
        `region="*"` pools all rows.

    Returns
    -------
    list of str
        Aliases of columns in `frame`; empty for one region without a name.
    """
    if options.region == WILDCARD_PATTERN:
        return []
    frame = drop_unlocated_rows(frame)
    image_keys, tile_keys = get_label_aliases(roles.images), roles.tile_aliases
    explicit_keys = get_label_aliases(roles.explicit_region)
    value_counts = {key: frame[key].n_unique() for key in (*image_keys, *tile_keys)}
    varying_keys = sorted(
        (key for key in value_counts if value_counts[key] > 1), key=lambda key: -value_counts[key]
    )
    capture_spot_keys = [
        key
        for key in varying_keys
        if "spot" in key.lower() and frame.height / value_counts[key] < _MAX_CAPTURE_SPOT_CELLS
    ]
    possible_tile_keys = [
        key for key in varying_keys if explicit_keys or key in tile_keys or key in capture_spot_keys
    ]

    keys = list(explicit_keys)
    for key in varying_keys:
        if key not in possible_tile_keys and count_groups(frame, [*keys, key]) > count_groups(frame, keys):
            keys.append(key)
    for key in possible_tile_keys:
        if key not in keys and _has_overlapping_tiles(frame, keys, key):
            keys.append(key)
    if not keys:  # the only region may still have a name
        return [key for key in image_keys if value_counts[key] == 1 and frame[key][0]][:1]

    for key in keys[len(explicit_keys) :]:  # remove the keys that later ones made redundant
        other_keys = [other for other in keys if other != key]
        if other_keys and count_groups(frame, other_keys) == count_groups(frame, keys):
            keys.remove(key)
    return keys


def split_regions(frame: pl.DataFrame, keys: Sequence[str]) -> dict[str, pl.DataFrame]:
    """Partition the rows by region.

    Parameters
    ----------
    frame : polars.DataFrame
        The rows of a table.
    keys : sequence of str
        From `choose_region_keys`.

    Returns
    -------
    dict of str to polars.DataFrame
        Rows by region name, in the order of the table. Without keys, the only name is "".
    """
    if not keys:
        return {"": frame}
    if (region_count := count_groups(frame, keys)) > MAX_REGIONS:
        raise TissueError(
            f"The table has {region_count:,} regions, past the limit of {MAX_REGIONS:,} regions. "
            f"Check region_column, or pass region='{WILDCARD_PATTERN}' if it is one image."
        )
    groups = (
        frame.partition_by(keys, as_dict=True) if region_count > 1 else {frame.select(keys).row(0): frame}
    )
    # A group of one or two rows without a position is a footer, and is counted with the first region.
    footers = [
        groups.pop(values)
        for values, rows in list(groups.items())
        if rows.height < 3 and not rows["x"].count()
    ]
    regions = {
        " / ".join(str(value) or "(blank)" for value in values): rows for values, rows in groups.items()
    }
    first_name = next(iter(regions))
    return regions | {first_name: pl.concat([regions[first_name], *footers])}


def match_region(names: Iterable[str], requested: str) -> str | None:
    """Find the region that a user named.

    Parameters
    ----------
    names : iterable of str
        The names of the regions. It is iterated twice.
    requested : str
        A name, or a part of one such as the file name in a path.

    Returns
    -------
    str or None
        The equal name, or else the only name that contains `requested` as whole words, in any case.
    """
    if requested in names:
        return requested
    pattern = re.compile(rf"(?<![^\W_]){re.escape(requested.strip())}(?![^\W_])", re.IGNORECASE)
    matches = [name for name in names if pattern.search(name)]
    return matches[0] if len(matches) == 1 else None


def _has_overlapping_tiles(frame: pl.DataFrame, region_keys: Sequence[str], tile_key: str) -> bool:
    """Return whether the tiles of any region overlap, as they do if each has a separate origin."""
    x, y = pl.col("x"), pl.col("y")
    frame = frame.filter(~pl.col(tile_key).cast(pl.String).is_in(MISSING_VALUES))  # these may lie anywhere
    groups = frame.group_by([*region_keys, tile_key], maintain_order=True)
    bounds = groups.agg(x0=x.min(), y0=y.min(), x1=x.max(), y1=y.max())
    for region_bounds in bounds.partition_by(region_keys) if region_keys else [bounds]:
        x0, y0, x1, y1 = region_bounds.head(_MAX_TESTED_TILES).select("x0", "y0", "x1", "y1").to_numpy().T
        centres = shapely.points((x0 + x1) / 2, (y0 + y1) / 2)
        centre_indices, box_indices = shapely.STRtree(np.asarray(shapely.box(x0, y0, x1, y1))).query(centres)
        covered_count = len(np.unique(centre_indices[centre_indices != box_indices]))
        # A few tiles may have only one or two cells, all in the strip that overlaps the next tile.
        if covered_count > len(centres) / 5:
            return True
    return False
