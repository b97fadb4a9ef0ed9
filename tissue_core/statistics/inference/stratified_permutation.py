"""Contact counts under permutation of a cell type within strata of similar local density and composition.

The target cells are fixed: permuting them too would blur every border between compartments, and the test
would report the blur as contact. The source type is reassigned among the other cells, within strata. Two
regressions on the local density and composition define the strata: one predicts whether a cell has the source
type, and one its contact with the target type. The test is then biased only by the product of their errors.
A cell is excluded from the estimate of its local composition, which would otherwise reveal its type.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.compilation import compile_kernel
from tissue_core.errors import TissueError
from tissue_core.geometry.kernel_density import BANDWIDTH_PER_PITCH, KernelDensityGrid
from tissue_core.work import Work

# In units of the length scale. With only the wider two, thin margins are reported as contact; a narrower one
# would explain contact itself as architecture.
RELATIVE_BANDWIDTHS = (0.8, 1.6, 3.2)
COVARIATE_TYPE_COUNT = 6  # the most abundant types describe the architecture, with the two that are tested
RIDGE_PENALTY = 1e-4  # per cell, on features of unit variance; needed only because the fractions sum to 1
MAX_REGRESSION_CELLS = 20_000  # enough for about 60 coefficients
MAX_MESH_NODES = 200_000_000  # of the finest kernel estimate, whose arrays take 12 bytes for each
_DRAWS_PER_TASK = 10_000_000  # the work between two cancellation checks


class Strata(NamedTuple):
    """The cells among which the source type is permuted.

    Attributes
    ----------
    cell_indices : ndarray, shape (n_eligible,)
    labels : ndarray, shape (n_eligible,)
        The stratum of each eligible cell.
    source_indices : ndarray, shape (n_source_cells,)
        Indices into `labels` of the cells that have the source type.
    """

    cell_indices: Ints
    labels: Ints
    source_indices: Ints


class LocalCovariates:
    """Each cell's number of contacts, local density and local type fractions.

    Parameters
    ----------
    cells : Cells
    degrees : ndarray, shape (n_cells,)
        Each cell's number of contacts.
    tested_types : iterable of int
        The type codes that will be passed to `assign_strata`.
    length_scale : float
        The unit of RELATIVE_BANDWIDTHS, in µm.
    work : Work

    Raises
    ------
    TissueError
        If the cells' bounding box needs a mesh of more than `MAX_MESH_NODES`.
    """

    def __init__(
        self, cells: Cells, degrees: Ints, tested_types: Iterable[int], length_scale: float, work: Work
    ) -> None:
        positions = cells.positions - cells.positions.min(axis=0)
        extent = positions.max(axis=0)
        pitch = min(RELATIVE_BANDWIDTHS) * length_scale / BANDWIDTH_PER_PITCH
        if np.prod(extent / pitch + 2) > MAX_MESH_NODES:
            raise TissueError(
                f"The cells span {' × '.join(f'{side:,.0f}' for side in extent)} µm, which is too large for "
                "null='local'. Crop the region with a mask, or use another null."
            )

        def estimate_density(is_counted: Bools) -> Floats:
            """Return leave-one-out kernel sums over the counted cells; shape (n_bandwidths, n_cells)."""
            channels = (~is_counted).astype(np.int32)  # the grid has only channel 0
            sums = np.empty((len(positions), len(RELATIVE_BANDWIDTHS)), np.float32)
            for column, bandwidth in enumerate(RELATIVE_BANDWIDTHS):
                grid = KernelDensityGrid.from_points(positions, channels, 1, extent, bandwidth * length_scale)
                grid.interpolate_leave_one_out(positions, channels, sums, column)
            return np.asarray(sums.clip(0).T, order="C")

        # The offset keeps the fractions of an isolated cell finite.
        total_density = estimate_density(np.ones(len(positions), bool)) + np.float32(1e-3)

        def compute_fraction_features(type_code: int) -> Floats:
            return _build_features(estimate_density(cells.types == type_code) / total_density)

        self._types = cells.types
        self._abundant_types = np.argsort(-cells.counts, kind="stable")[:COVARIATE_TYPE_COUNT].tolist()
        type_codes = sorted({*self._abundant_types, *tested_types})
        fraction_features = work.map(compute_fraction_features, type_codes)
        self._fraction_features = dict(zip(type_codes, fraction_features, strict=True))
        intercept = np.ones((1, len(positions)), np.float32)
        self._density_features = [_build_features(total_density), _build_features(degrees[None]), intercept]

    def assign_strata(self, source_type: int, target_type: int, outcomes: Ints) -> Strata:
        """Stratify the eligible cells by their predicted type and their predicted outcome.

        Parameters
        ----------
        source_type, target_type : int
            Type codes.
        outcomes : ndarray, shape (n_cells,)
            Each cell's contact with the target type, or the index of its distance from that type.

        Returns
        -------
        Strata
        """
        eligible = np.flatnonzero((self._types != target_type) | (source_type == target_type))
        type_codes = sorted({*self._abundant_types, source_type, target_type})
        blocks = [*self._density_features, *(self._fraction_features[code] for code in type_codes)]

        sample = eligible[:: 1 + len(eligible) // MAX_REGRESSION_CELLS]
        features = np.vstack([block[:, sample] for block in blocks], dtype=float)  # (n_features, n_sample)
        responses = np.column_stack([self._types[sample] == source_type, outcomes[sample]])  # (n_sample, 2)
        normal_matrix = features @ features.T + RIDGE_PENALTY * len(sample) * np.eye(len(features))
        coefficients = np.linalg.solve(normal_matrix, features @ responses).astype(np.float32)

        # Predicting block by block avoids a copy of the features of all cells.
        block_coefficients = np.split(coefficients, np.cumsum([len(block) for block in blocks])[:-1])
        terms = [weights.T @ block for weights, block in zip(block_coefficients, blocks, strict=True)]
        propensities, predicted_outcomes = np.sum(terms, axis=0)  # each (n_cells,)

        bin_count = round(len(self._types) ** (1 / 3)) + 1  # finer strata have less bias, but fewer cells
        propensity_bins = _bin_values(propensities[eligible], bin_count)
        outcome_bins = _bin_values(predicted_outcomes[eligible], bin_count)
        source_indices = np.flatnonzero(self._types[eligible] == source_type)
        return Strata(eligible, propensity_bins * bin_count + outcome_bins, source_indices)


def _build_features(values: Floats | Ints) -> Floats:
    """Standardise each row of `values` and its square root; shape (2 * n_rows, n_cells).

    The root lets a linear regression follow a curve, such as that of a fraction across a margin.
    """
    features = np.vstack([values, np.sqrt(values)], dtype=np.float32)
    features -= features.mean(axis=1, keepdims=True)
    return np.asarray(features / (features.std(axis=1, keepdims=True) + np.float32(1e-6)))


def _bin_values(values: Floats, bin_count: int) -> Ints:
    """Return each value's index among `bin_count` bins of equal width that span the values."""
    scaled = (values - values.min()) * (bin_count / max(float(np.ptp(values)), 1e-9))
    return np.asarray(np.minimum(scaled, bin_count - 1), np.int32)


def simulate_stratified_counts(
    strata: Strata,
    outcomes: Ints,
    outcome_count: int,
    is_same_type: bool,
    n_null: int,
    rng: np.random.Generator,
    work: Work,
) -> Floats:
    """Count the source cells with each outcome, after permuting the source type within strata.

    Parameters
    ----------
    strata : Strata
    outcomes : ndarray, shape (n_cells,)
        Each cell's outcome, from 0 to `outcome_count` - 1.
    outcome_count : int
        At most 256.
    is_same_type : bool
        Whether the source type is the target type. Each contact then counts for two cells, which doubles the
        variance. A permutation reproduces that by doubling the deviation in a random half of the strata, and
        leaving the other strata at their means.
    n_null : int
        Number of permutations.
    rng : numpy.random.Generator
    work : Work

    Returns
    -------
    ndarray, shape (n_null, outcome_count)
    """
    unique_labels, labels = np.unique(strata.labels, return_inverse=True)
    stratum_count = len(unique_labels)
    outcomes = outcomes[strata.cell_indices].astype(np.uint8)
    sizes = np.bincount(labels)  # (stratum_count,)
    source_counts = np.bincount(labels[strata.source_indices], minlength=stratum_count)
    flat_counts = np.bincount(labels * outcome_count + outcomes, minlength=stratum_count * outcome_count)
    frequencies = flat_counts.reshape(stratum_count, outcome_count)
    expected_counts = frequencies * (source_counts / sizes)[:, None]

    is_variable = (source_counts > 0) & (source_counts < sizes) & (frequencies.max(axis=1) < sizes)
    variable_strata = _VariableStrata(
        outcomes=outcomes[np.argsort(labels, kind="stable")],
        stops=sizes.cumsum()[is_variable],
        sizes=sizes[is_variable],
        source_counts=source_counts[is_variable],
        outcome_fractions=frequencies[is_variable] / sizes[is_variable, None],
    )
    counts = np.tile(expected_counts.sum(axis=0), (n_null, 1))
    for chunk in np.array_split(counts, 1 + n_null * int(source_counts.sum()) // _DRAWS_PER_TASK):
        work.check()
        _add_deviations(variable_strata, is_same_type, rng, chunk)
    return counts


class _VariableStrata(NamedTuple):
    """The strata whose counts a permutation can change."""

    outcomes: Ints  # of all eligible cells, sorted by stratum; shape (n_eligible,)
    stops: Ints  # each stratum's end in `outcomes`; shape (n_strata,), as are the next two
    sizes: Ints
    source_counts: Ints
    outcome_fractions: Floats  # shape (n_strata, outcome_count)


@compile_kernel
def _add_deviations(
    strata: _VariableStrata, is_same_type: bool, rng: np.random.Generator, counts: Floats
) -> None:
    """Add to each row of `counts` (n_rows, outcome_count) the deviations of one sample of each stratum."""
    for stratum in range(len(strata.stops)):
        size, source_count = strata.sizes[stratum], strata.source_counts[stratum]
        outcomes = strata.outcomes[strata.stops[stratum] - size : strata.stops[stratum]]
        # The complement of a sample has the opposite deviation, so the smaller of the two is drawn.
        draw_count = min(source_count, size - source_count)
        weight = (1.0 + is_same_type) * (1 if 2 * source_count <= size else -1)
        for row in range(len(counts)):
            if is_same_type and rng.random() < 0.5:
                continue
            for i in range(draw_count):  # a partial Fisher-Yates shuffle
                j = np.uint32(i + rng.random() * (size - i))
                outcomes[i], outcomes[j] = outcomes[j], outcomes[i]
                counts[row, outcomes[i]] += weight
            for outcome in range(counts.shape[1]):
                counts[row, outcome] -= weight * draw_count * strata.outcome_fractions[stratum, outcome]
