"""The global envelope of the distribution of distances from one cell type to the nearest cell of another."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats

from .max_t import assess_counts
from .null_models import NullModel

RING_COUNT = 20  # five for each length scale, which draws a smooth curve
MAX_RELATIVE_RADIUS = 4.0  # in units of `NullModel.length_scale`: a few layers of cells beyond contact


@dataclass(frozen=True, eq=False)
class Envelope:
    """The fraction of source cells that have a target cell within each radius.

    Attributes
    ----------
    r : ndarray, shape (RING_COUNT,)
        Radii in µm.
    observed, expected : ndarray, shape (RING_COUNT,)
        The fractions in the tissue, and their means under the null model.
    low, high : ndarray, shape (RING_COUNT,)
        The band that contains 95% of the null samples at all radii simultaneously.
    p_value : float
        Of the whole curve.
    """

    r: Floats
    observed: Floats
    expected: Floats
    low: Floats
    high: Floats
    p_value: float


def compute_envelope(model: NullModel, source_type: int, target_type: int, min_p_value: float) -> Envelope:
    """Test one pair of types at all radii simultaneously.

    Parameters
    ----------
    model : NullModel
        Its `simulate_contacts` has already been called for this pair.
    source_type, target_type : int
        Type codes.
    min_p_value : float
        A lower bound on the returned p-value.

    Returns
    -------
    Envelope
    """
    model.work.report("Drawing the envelope", 0.7)
    cells = model.cells
    radii = MAX_RELATIVE_RADIUS * model.length_scale / RING_COUNT * np.arange(1, RING_COUNT + 1, dtype=float)
    is_source, is_target = cells.types == source_type, cells.types == target_type

    tree = cKDTree(cells.positions[is_target], balanced_tree=False)
    nearest, second_nearest = tree.query(cells.positions, [1, 2], distance_upper_bound=radii[-1])[0].T
    distances = np.where(is_target, second_nearest, nearest)  # a target cell's nearest is itself
    ring_indices = np.searchsorted(radii, distances, side="right")  # RING_COUNT beyond the last radius
    observed = np.bincount(ring_indices[is_source], minlength=RING_COUNT)[:RING_COUNT].cumsum().astype(float)

    tests = assess_counts(observed, model.simulate_curves(source_type, target_type, radii, ring_indices))
    low, high = (tests.means - tests.margins).min(axis=0), (tests.means + tests.margins).max(axis=0)
    fractions = np.clip(np.array([observed, tests.means.mean(axis=0), low, high]) / is_source.sum(), 0, 1)
    return Envelope(
        r=radii,
        observed=fractions[0],
        expected=fractions[1],
        low=fractions[2],
        high=fractions[3],
        p_value=max(float(tests.p_values.min()), min_p_value),
    )
