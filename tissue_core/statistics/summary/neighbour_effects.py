"""The dependence of a measurement in one cell type on a measurement in nearby cells of other types.

A receiver cell's *exposure* summarises the *signal* measurement of the sender cells within a radius. Its
*baseline* is the same summary of the senders' positions alone. An effect is the correlation of the receivers'
*response* measurement with the part of the exposure that the baseline does not explain.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.cells import Cells
from tissue_core.compilation import compile_kernel

from .numerics import divide_or_fill
from .spatial_lag import standardise_columns

RING_TABLE_SIZE = 1024  # a lookup of rings by squared distance, several times faster than a binary search
MIN_RELATIVE_NORM = 1e-4  # of a regression's residuals; below this, they are float32 rounding error


class ExposureForm(NamedTuple):
    """How the senders' signals are combined into an exposure.

    Attributes
    ----------
    reduction : {"sum", "mean", "nearest"}
        The weighted sum or mean of `signal - level`, or the weight of the nearest sender whose signal
        exceeds `level`.
    level : float
        In the signal's units.
    is_tapered : bool
        Whether a sender at distance d has the weight (1 - d / radius)², instead of 1.
    """

    reduction: Literal["sum", "mean", "nearest"]
    level: float
    is_tapered: bool

    def transform_signal(self, signal: Floats) -> Floats:
        """Return what each sender adds to a ring sum, which is 0 for a missing `signal`."""
        excess = np.nan_to_num(signal - self.level, posinf=0, neginf=0)
        return np.asarray(excess > 0 if self.reduction == "nearest" else excess, float)

    def compute_regressors(
        self, signal_sums: Floats, sender_counts: Floats, ring_radii: Floats, radii: Floats
    ) -> tuple[Floats, Floats]:
        """Compute the exposure and its baseline at several radii.

        Parameters
        ----------
        signal_sums, sender_counts : ndarray, shape (n_receivers, n_rings)
            The ring sums of the transformed signal, and of 1.
        ring_radii : ndarray, shape (n_rings,)
            Outer radii in µm.
        radii : ndarray, shape (n_radii,)
            Some of `ring_radii`.

        Returns
        -------
        exposure, baseline : ndarray, shape (n_receivers, n_radii)
            Both are standardised, and `exposure` is the residual of a regression on `baseline`.
        """
        relative_distances = ring_radii[:, None] / radii
        weights = (relative_distances <= 1) * (1 - relative_distances) ** (2 if self.is_tapered else 0)
        exposure: Floats
        baseline: Floats
        if self.reduction == "nearest":
            exposure, baseline = (
                weights[(sums > 0).argmax(axis=1)] * sums.any(axis=1, keepdims=True)
                for sums in (signal_sums, sender_counts)
            )
        else:
            exposure, baseline = signal_sums @ weights, sender_counts @ weights
            if self.reduction == "mean":
                exposure, baseline = divide_or_fill(exposure, baseline), np.sign(baseline)
        baseline = normalise_columns(
            baseline - baseline.mean(axis=0), MIN_RELATIVE_NORM * _compute_norms(baseline)
        )
        residuals = exposure - exposure.mean(axis=0) - baseline * np.einsum("ij,ij->j", exposure, baseline)
        exposure = normalise_columns(residuals, MIN_RELATIVE_NORM * _compute_norms(exposure))
        return exposure * len(exposure) ** 0.5, baseline * len(baseline) ** 0.5


@dataclass(frozen=True, eq=False)
class NeighbourEffect:
    """The dependence of `response` in `receiver_type` on `signal` in nearby cells of `sender_types`.

    Attributes
    ----------
    receiver_type : str
    response, signal : str
        Measurement names.
    sender_types : tuple of str
    form : ExposureForm
    ring_radii : ndarray, shape (n_rings,)
        In µm. The last is the effect's radius.
    """

    receiver_type: str
    response: str
    sender_types: tuple[str, ...]
    signal: str
    form: ExposureForm
    ring_radii: Floats

    def compute_variables(self, cells: Cells) -> tuple[Floats, Floats]:
        """Evaluate the effect's variables in a tissue.

        Parameters
        ----------
        cells : Cells
            Must have cells of `receiver_type`, and the measurements `response` and `signal`.

        Returns
        -------
        response : ndarray, shape (n_receivers,)
            Standardised.
        regressors : ndarray, shape (n_receivers, 2)
            The exposure and its baseline, standardised and uncorrelated. A constant column is 0.
        """
        assert cells.measurements is not None
        receivers, senders = find_cells(cells, (self.receiver_type,)), find_cells(cells, self.sender_types)
        columns = np.array([cells.measurements.names.index(name) for name in (self.response, self.signal)])
        response, signal = cells.measurements.to_dense(columns).T
        sender_values = np.column_stack([self.form.transform_signal(signal), np.ones(len(cells))])
        sums = sum_by_ring(cells.positions, receivers, senders, sender_values, self.ring_radii)
        regressors = self.form.compute_regressors(
            sums[..., 0], sums[..., 1], self.ring_radii, self.ring_radii[-1:]
        )
        return standardise_columns(response[receivers, None])[:, 0], np.hstack(regressors)


def normalise_columns(values: Floats, min_norms: Floats | float = 0.0) -> Floats:
    """Scale each column to a Euclidean norm of 1, or to 0 if its norm is at most `min_norms`."""
    norms = _compute_norms(values)
    return np.asarray(values * divide_or_fill(norms > min_norms, norms).astype(values.dtype))


def _compute_norms(values: Floats) -> Floats:
    """Return the Euclidean norm of each column."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", values, values)))


def find_cells(cells: Cells, type_names: tuple[str, ...]) -> Ints:
    """Return the ascending indices of the cells whose type is among `type_names`."""
    return np.flatnonzero(np.array([name in type_names for name in cells.names])[cells.types])


def sum_by_ring(
    positions: Floats, receivers: Ints, senders: Ints, values: Floats, ring_radii: Floats
) -> Floats:
    """Sum the senders' values in concentric rings around each receiver, excluding its own position.

    Parameters
    ----------
    positions : ndarray, shape (n_cells, d)
        Positions in µm.
    receivers, senders : ndarray of int
        Cell indices.
    values : ndarray, shape (n_cells, n_columns)
    ring_radii : ndarray, shape (n_rings,)
        Increasing outer radii in µm. The first ring is a disc.

    Returns
    -------
    ndarray of float32, shape (n_receivers, n_rings, n_columns)
    """
    # Cells are keyed by their strip along x and then by x, so a disc is covered by three ranges of keys,
    # and a ball by nine.
    radius = ring_radii[-1]
    keys, key_offsets = positions[:, 0].copy(), np.zeros(1)
    for coordinates in positions.T[1:]:
        stride = np.ptp(keys) + 2 * key_offsets.max() + 3 * radius
        keys += np.floor(coordinates / radius) * stride
        key_offsets = np.add.outer(stride * np.array([-1, 0, 1]), key_offsets).ravel()
    senders = senders[np.argsort(keys[senders], kind="stable")]
    centre_keys = keys[receivers, None] + key_offsets
    starts, stops = (np.searchsorted(keys[senders], centre_keys + offset) for offset in (-radius, radius))

    sums = np.zeros((len(receivers), len(ring_radii), values.shape[1]), np.float32)
    sorted_senders = _SortedSenders(senders, positions[senders], starts, stops)
    _fill_ring_sums(
        positions[receivers], sorted_senders, np.ascontiguousarray(values, np.float32), ring_radii**2, sums
    )
    return sums


class _SortedSenders(NamedTuple):
    cell_indices: Ints  # (n_senders,)
    positions: Floats  # (n_senders, d)
    starts: Ints  # (n_receivers, n_strips): the ranges of senders that may be near each receiver
    stops: Ints


@compile_kernel
def _fill_ring_sums(
    receiver_positions: Floats, senders: _SortedSenders, values: Floats, squared_radii: Floats, sums: Floats
) -> None:
    """Add each sender's row of `values` to its ring in `sums`."""
    cell_indices, sender_positions, starts, stops = senders
    max_squared_distance = squared_radii[-1]
    table_scale = RING_TABLE_SIZE / max_squared_distance
    first_rings = np.searchsorted(squared_radii[:-1], np.arange(RING_TABLE_SIZE + 1) / table_scale)
    is_volume = receiver_positions.shape[1] == 3
    for receiver in range(len(receiver_positions)):
        x, y = receiver_positions[receiver, 0], receiver_positions[receiver, 1]
        for strip in range(starts.shape[1]):
            for index in range(starts[receiver, strip], stops[receiver, strip]):
                squared_distance = (sender_positions[index, 0] - x) ** 2 + (
                    sender_positions[index, 1] - y
                ) ** 2
                if is_volume:
                    squared_distance += (sender_positions[index, 2] - receiver_positions[receiver, 2]) ** 2
                if 0 < squared_distance < max_squared_distance:
                    ring, sender = first_rings[int(squared_distance * table_scale)], cell_indices[index]
                    while squared_radii[ring] <= squared_distance:
                        ring += 1
                    for column in range(values.shape[1]):
                        sums[receiver, ring, column] += values[sender, column]
