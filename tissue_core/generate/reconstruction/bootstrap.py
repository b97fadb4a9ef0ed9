"""A weighted spatial block bootstrap of the exemplar, which is the source of variation between replicates."""

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.geometry.blocks import assign_square_blocks
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.quantile_matching import compute_quantiles

BLOCK_COUNT = 25  # approximate; blocks are wide enough to contain a patch, and enough to estimate a variance
CONSTRAINED_TYPE_COUNT = 2  # commonest types whose counts the weights preserve; the others are rescaled later
MAX_WEIGHT_DEVIATION = 0.95  # from 1, so that weights are positive
LAYER_BAND_COUNT = 5  # of a layered tissue, whose cell counts the weights preserve too
PROJECTION_COUNT = 4  # the constraints and that bound each disturb the other, so they are applied in turn

# A block's weight varies fully at the start of each range, and not at all at its end.
RETENTION_RANGE = (0.0, 0.5)  # of its cells' mean retention; a block is often wider than a retained structure
TYPE_FRACTION_RANGE = (0.15, 0.65)  # of the largest fraction that it holds of any type's cells
MIN_STRUCTURE_CELL_COUNT = 50  # a rarer type counts as this many cells, as a few may share a block by chance


class BlockBootstrap:
    """A partition of the exemplar into squares or cubes, and random weights for those that contain cells.

    Parameters
    ----------
    exemplar : Exemplar
    retention : ndarray, with the shape of the exemplar's grid
        From 0 to 1.
    layer_values : ndarray, shape (n_cells,), optional
        The layer coordinate of a layered tissue. Its layers differ by design, which is no sampling error.

    Attributes
    ----------
    block_count : int
    cell_blocks : ndarray of int, shape (n_cells,)
    block_map : ndarray of int16, with the shape of the exemplar's grid
        The block of each pixel. A pixel of an empty block is assigned to the next block that has cells.
    type_counts : ndarray of int, shape (block_count, n_types)
    """

    def __init__(self, exemplar: Exemplar, retention: Floats, layer_values: Floats | None = None) -> None:
        cells, grid, n_types = exemplar.cells, exemplar.grid, len(exemplar.cells.names)
        block_size = int(np.ceil((grid.mask.sum() / BLOCK_COUNT) ** (1 / grid.dimensions)))  # in pixels
        label_map = assign_square_blocks(grid.mask.shape, block_size)
        occupied_labels, self.cell_blocks = np.unique(
            label_map[grid.locate(cells.positions)], return_inverse=True
        )
        self.block_count = len(occupied_labels)
        self.block_map = (
            np.searchsorted(occupied_labels, label_map).clip(max=self.block_count - 1).astype(np.int16)
        )

        flat_counts = np.bincount(
            self.cell_blocks * n_types + cells.types, minlength=self.block_count * n_types
        )
        self.type_counts = flat_counts.reshape(self.block_count, n_types)
        areas = np.bincount(label_map[grid.mask], minlength=label_map.max() + 1)[occupied_labels]
        commonest_types = np.argsort(-self.type_counts.sum(axis=0), kind="stable")[:CONSTRAINED_TYPE_COUNT]
        cell_counts = self.type_counts.sum(axis=1)

        # Reweighting would drop or double a structure that occurs once, so its blocks vary less.
        mean_retention = np.bincount(self.cell_blocks, retention[grid.locate(cells.positions)]) / cell_counts
        type_totals = np.maximum(self.type_counts.sum(axis=0), MIN_STRUCTURE_CELL_COUNT)
        largest_type_fraction = (self.type_counts / type_totals).max(axis=1)
        self._amplitudes = np.minimum(
            np.interp(mean_retention, RETENTION_RANGE, (1, 0)),
            np.interp(largest_type_fraction, TYPE_FRACTION_RANGE, (1, 0)),
        )
        totals = np.column_stack([areas, cell_counts, self.type_counts[:, commonest_types]])
        if layer_values is not None:
            band_counts = np.zeros((self.block_count, LAYER_BAND_COUNT))
            np.add.at(
                band_counts,
                (self.cell_blocks, (compute_quantiles(layer_values) * LAYER_BAND_COUNT).astype(int)),
                1,
            )
            totals = np.column_stack([totals, band_counts])
        self._constraints = totals * self._amplitudes[:, None]  # (block_count, n_constraints)

    def sample_weights(self, weight_sd: float, rng: np.random.Generator) -> Floats:
        """Sample block weights that nearly preserve the area, the cell count and the commonest type counts.

        Parameters
        ----------
        weight_sd : float
            Standard deviation of the weights, before they are clipped.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray, shape (block_count,)
            Positive weights around 1.
        """
        deviations = rng.choice((-1.0, 1.0), self.block_count)
        for _ in range(PROJECTION_COUNT):
            # A least-squares residual is orthogonal to the constraints, so it leaves their totals unchanged.
            coefficients, *_ = np.linalg.lstsq(self._constraints, deviations)
            deviations = deviations - self._constraints @ coefficients
            deviations = deviations * (weight_sd / (deviations.std() + 1e-9))
            deviations = np.clip(deviations, -MAX_WEIGHT_DEVIATION, MAX_WEIGHT_DEVIATION)
        return np.asarray(1 + self._amplitudes * deviations)
