"""The scores of type fractions, which are the same whichever of two tissues is the source."""

import numpy as np

from .accumulation import EnsembleAccumulator
from .ratio_estimator import MIN_RELATIVE_ERROR
from .reference import ReferenceStatistics
from .statistic_groups import COUNTS_GROUP
from .z_scores import MIN_TYPE_CELLS, GroupScores


def score_type_fractions(reference: ReferenceStatistics, ensemble: EnsembleAccumulator) -> GroupScores:
    """Score the replicates' mean type fractions by a two-sample test with a pooled dispersion.

    Clustering makes the counts of independent samples overdispersed. It does not affect replicates whose
    counts were taken from the source, so these are allowed only the counting noise.

    Parameters
    ----------
    reference : ReferenceStatistics
    ensemble : EnsembleAccumulator

    Returns
    -------
    GroupScores
        For the types with MIN_TYPE_CELLS on either side.
    """
    source, n_replicates = reference.source.estimators[COUNTS_GROUP.name], ensemble.n_replicates
    # Shape (n_types,), except for the two sizes.
    fractions = ensemble.values[COUNTS_GROUP.name].mean
    counts = ensemble.numerators[COUNTS_GROUP.name].mean
    source_size, replicate_size = reference.type_counts.sum(), counts.sum()
    midpoints = (source.value + fractions) / 2
    dispersion = (
        1.0 if ensemble.has_source_counts else (source.dispersion + ensemble.count_dispersion.mean) / 2
    )
    counting_variance = midpoints * (1 - midpoints) * (1 / source_size + 1 / (n_replicates * replicate_size))
    min_variance = (MIN_RELATIVE_ERROR * midpoints) ** 2 * (1 + 1 / n_replicates)
    difference_variance = np.maximum(dispersion * counting_variance, min_variance)
    # Limits multiply the source's standard error by this factor again.
    standard_errors = np.sqrt(difference_variance / (1 + 1 / ensemble.effective_sample_size))

    is_common = np.maximum(reference.type_counts, counts) >= MIN_TYPE_CELLS
    is_judged = is_common & ~reference.mask_types(reference.changes.recounted_types)
    type_indices = np.flatnonzero(is_judged[:-1])  # the last type pools all others
    return GroupScores(
        group=COUNTS_GROUP,
        indices=type_indices[:, None],
        source=source.value[type_indices],
        replicates=fractions[type_indices],
        standard_errors=standard_errors[type_indices],
        weights=np.sqrt(midpoints[type_indices]),
        residuals=np.ones((len(type_indices), 1)),  # fractions sum to 1, so they count as fully correlated
    )
