"""Linear discriminant analysis of cell types, which restricts the types that a swap may assign to a cell."""

import numpy as np

from tissue_core.array_types import Bools, Floats
from tissue_core.cells import Cells

from .neighbourhood_features import FeatureLayout, FeatureMatrix, sum_rows_by_group

MAX_TRAINING_CELLS_PER_TYPE = 2000  # approximate; bounds the cost for a large exemplar
GOLDEN_RATIO_FRACTION = 0.618  # its multiples modulo 1 give an even subsample without a random generator
MAX_LOG_LIKELIHOOD_DEFICIT = 5.0  # of an allowed type, relative to the most likely type
# An infiltrating type is often the less likely one, so its limit rises to this quantile of its own deficits.
DEFICIT_QUANTILE = 0.98

# Added to the diagonal of the covariance. The absolute terms keep a constant feature from making it singular.
RELATIVE_RIDGE = 0.1  # of each feature's total variance
COUNT_RIDGE, TRAIT_RIDGE = 0.1, 1e-5


class TypeClassifier:
    """Predicts the plausible types of a cell from its neighbour counts and traits.

    Parameters
    ----------
    cells : Cells
        The exemplar's cells.
    features : FeatureMatrix
        Of `cells`.
    layout : FeatureLayout
    """

    def __init__(self, cells: Cells, features: FeatureMatrix, layout: FeatureLayout) -> None:
        quasi_random = np.arange(len(cells)) * GOLDEN_RATIO_FRACTION % 1
        training_cells = np.flatnonzero(
            quasi_random * cells.counts[cells.types] < MAX_TRAINING_CELLS_PER_TYPE
        )
        types = cells.types[training_cells]
        self._columns = np.r_[layout.graph_counts, layout.traits]
        values = features.compute_rows(training_cells)[:, self._columns]  # (n_training_cells, n_predictors)

        type_counts = np.maximum(np.bincount(types, minlength=layout.n_types), 1)
        means = sum_rows_by_group(values, types, layout.n_types) / type_counts[:, None]
        deviations = values - means[types]
        pooled_covariance = deviations.T @ deviations / len(deviations)
        absolute_ridge = np.where(self._columns < layout.traits.start, COUNT_RIDGE, TRAIT_RIDGE)
        pooled_covariance += np.diag(RELATIVE_RIDGE * values.var(axis=0) + absolute_ridge)

        self._coefficients = np.linalg.solve(pooled_covariance, means.T)  # (n_predictors, n_types)
        self._offsets = (means * self._coefficients.T).sum(axis=1) / 2  # (n_types,)

        deficits = self._compute_deficits(values)
        self._max_deficits = np.full(layout.n_types, MAX_LOG_LIKELIHOOD_DEFICIT)
        for type_index in np.unique(types):
            observed_deficit = np.quantile(deficits[types == type_index, type_index], DEFICIT_QUANTILE)
            self._max_deficits[type_index] = max(MAX_LOG_LIKELIHOOD_DEFICIT, observed_deficit)

    def _compute_deficits(self, values: Floats) -> Floats:
        """Return how far each type's log likelihood is below the highest; shape (n, n_types)."""
        log_likelihood = values @ self._coefficients - self._offsets
        return np.asarray(log_likelihood.max(axis=1, keepdims=True) - log_likelihood)

    def predict_allowed_types(self, rows: Floats) -> Bools:
        """Find the types whose log likelihood is near enough to the highest.

        Parameters
        ----------
        rows : ndarray, shape (n, layout.column_count)
            From `FeatureMatrix.compute_rows`.

        Returns
        -------
        ndarray of bool, shape (n, n_types)
        """
        return self._compute_deficits(rows[:, self._columns]) < self._max_deficits
