"""Detection of measurements that encode a cell's position or identity, by name and by value.

A replicate's cell has the whole row of a source cell, so such a column would disclose the source's layout.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.limits import MIN_CELLS
from tissue_core.measurements import Measurements
from tissue_core.work import Work

from .column_names import parse_column_name

_POSITION_QUALIFIER = (
    "min|max|start|end|global|local|slide|stage|fov|field|tile|image|cell|nucleus|nuclei|nuclear|spatial|"
    "center|centre|position|pos|coordinate|coord|location|loc|offset|origin|box|array|grid|pxl|areashape"
)
_POSITION_KEY = re.compile(
    rf"({_POSITION_QUALIFIER})*([xyz]|row|col|column)({_POSITION_QUALIFIER})*(infullres)?|xx|yy|zz|({_POSITION_QUALIFIER})+[xyz][012]"
    r"|.*(bbox|boundingbox|centroid|cent(er|re)ofmass|location(center|maxintensity)).*"
    r"|(fov|tile)(nr|num|number)?"
)
_IDENTITY_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|barcode)|.*(object|cell|row)[\W_]?(id|number|index|label)|unnamed\W+\d+|index)"
    r"|.*[a-z]I[Dd]|Parent_.+"
)

_SAMPLE_SIZE = 128  # neighbourhoods; a fraction of them then has a standard error below 0.05
_MIN_DISTINCT_VALUES = 8  # in that many cells; fewer levels, as in marker calls, cannot locate a cell
_CHUNK_VALUES = 4_000_000  # densified at once
_GLOBAL_R_SQUARED = 0.995  # of one plane over the region; reached by a coordinate binned to 15 levels
_MIN_INCREASING_FRACTION = 0.9  # of consecutive rows; a counter may restart in each field
_MIN_EXPECTED_TIES = 20  # independent values then have no tie with a probability of about exp(-20)
_MIN_HASH_VALUE = 1e8  # above the summed 16-bit intensity of a cell


class _PlaneTest(NamedTuple):
    """Positive if a linear fit explains `min_r_squared` in `min_fraction` of the neighbourhoods."""

    neighbour_count: int
    min_r_squared: float
    min_fraction: float


_PLANE_TESTS = (
    _PlaneTest(8, 0.99, 0.25),  # exact functions of position, even if they restart in small fields
    _PlaneTest(30, 0.85, 0.4),  # positions with an error below 0.65 cell spacings, such as box edges
)


def has_identifying_name(name: str) -> bool:
    """Return whether `name` is that of a coordinate, a bounding box or an id."""
    return bool(_POSITION_KEY.fullmatch(parse_column_name(name).key) or _IDENTITY_NAME.fullmatch(name))


def find_identifying_columns(
    measurements: Measurements, regions: Iterable[tuple[Ints, Floats]], work: Work
) -> list[str]:
    """Find the measurements that encode position or identity.

    Parameters
    ----------
    measurements : Measurements
        Values of all cells, in the row order of the file.
    regions : iterable of (ndarray, ndarray)
        For each coordinate frame, the indices of its cells, shape (n,), and their positions, shape (n, 2)
        or (n, 3), in any unit.
    work : Work
        Checked for cancellation.

    Returns
    -------
    list of str
        Names, in column order, that are identifying themselves or whose values are so in any region.
    """
    is_identifying = np.array([has_identifying_name(name) for name in measurements.names])
    for indices, positions in regions:
        distinct = np.flatnonzero(
            pl.from_numpy(positions, orient="row").to_struct().is_first_distinct().to_numpy()
        )
        if len(distinct) >= MIN_CELLS:
            is_identifying |= _test_values(measurements.select(indices[distinct]), positions[distinct], work)
    return [measurements.names[column] for column in np.flatnonzero(is_identifying)]


def _test_values(measurements: Measurements, positions: Floats, work: Work) -> Bools:
    """Return, for each column, whether it is a function of `positions` or numbers the cells."""
    sample = np.random.default_rng(0).permutation(len(positions))[:_SAMPLE_SIZE]
    is_identifying = np.zeros(len(measurements.names), bool)
    sampled_values = measurements.select(sample).to_dense(np.arange(len(is_identifying)))
    distinct_counts = 1 + (np.diff(np.sort(sampled_values, axis=0), axis=0) > 0).sum(axis=0)
    is_mostly_zero = (sampled_values == 0).mean(axis=0) > 0.5  # as are most genes, which saves their test
    candidates = np.flatnonzero((distinct_counts >= _MIN_DISTINCT_VALUES) & ~is_mostly_zero)
    if not len(candidates):
        return is_identifying

    neighbour_count = min(len(positions), max(test.neighbour_count for test in _PLANE_TESTS))
    neighbours = np.asarray(KDTree(positions).query(positions[sample], neighbour_count)[1])
    chunk_size = max(1, _CHUNK_VALUES // max(len(positions), neighbours.size))
    for start in range(0, len(candidates), chunk_size):
        work.check()
        columns = candidates[start : start + chunk_size]
        values = measurements.to_dense(columns)
        is_positive = _compute_r_squared(positions[sample][None], values[sample][None])[0] > _GLOBAL_R_SQUARED
        for test in _PLANE_TESTS:
            if (
                len(positions) >= 2 * test.neighbour_count
            ):  # otherwise a neighbourhood spans a marker's gradient
                nearest = neighbours[:, : test.neighbour_count]
                r_squared = _compute_r_squared(positions[nearest], values[nearest])
                is_positive |= (r_squared > test.min_r_squared).mean(axis=0) >= test.min_fraction
        is_identifying[columns] = is_positive | [_is_identifier(column) for column in values.T]
    return is_identifying


def _compute_r_squared(positions: Floats, values: Floats) -> Floats:
    """Regress `values` (groups, cells, columns) on `positions` (groups, cells, d), ignoring NaN.

    The result has shape (groups, columns). It is 0 where values are constant or mostly missing.
    """
    is_present = np.isfinite(values)
    counts = is_present.sum(axis=1)
    values = np.where(is_present, values, 0)
    means = values.sum(axis=1) / np.maximum(counts, 1)
    deviations = (values - means[:, None]) * is_present
    offsets = positions - positions.mean(axis=1, keepdims=True)
    design = np.dstack(
        [np.ones(positions.shape[:2]), offsets / np.abs(offsets).max(axis=(1, 2), keepdims=True)]
    )
    term_count = design.shape[2]
    products = (design[..., :, None] * design[..., None, :]).reshape(*positions.shape[:2], term_count**2)
    gram = (is_present.mT.astype(float) @ products).reshape(*counts.shape, term_count, term_count)
    moments = deviations.mT @ design
    ridge = 1e-9 * np.eye(term_count)  # collinear cells make `gram` singular
    explained = (moments * np.linalg.solve(gram + ridge, moments[..., None])[..., 0]).sum(axis=-1)
    total = np.square(deviations).sum(axis=1)
    is_valid = (counts > 0.6 * positions.shape[1]) & (total > np.square(1e-12 * means))  # not rounding error
    return np.where(is_valid, explained / np.where(is_valid, total, 1), 0)


def _is_identifier(column: Floats) -> bool:
    """Return whether `column` holds integers that count rows, or that are unique beyond chance."""
    values = column[np.isfinite(column)]
    if len(values) < MIN_CELLS or (values != np.floor(values)).any():
        return False
    if (np.diff(values) > 0).mean() >= _MIN_INCREASING_FRACTION:
        return True
    if not (gaps := np.diff(np.sort(values))).all():
        return False
    expected_ties = len(values) * gaps.min() / np.median(gaps) * np.log(2) / 2
    is_consecutive = gaps.min() == gaps.max()
    return bool(is_consecutive or expected_ties > _MIN_EXPECTED_TIES or np.median(values) > _MIN_HASH_VALUE)
