"""The scores and failures of an ensemble in one view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tissue_core.recipe import Recipe
from tissue_core.statistics.summary.numerics import divide_or_fill, to_finite_float
from tissue_core.statistics.summary.summary_functions import divergence

from . import acceptance, messages
from .accumulation import EnsembleAccumulator
from .block_statistics import RING_RADII_UM
from .contacts import compare_contacts, score_bystander_contacts
from .point_statistics import G_RADII_UM
from .reference import G_CURVE_KEY, L_CURVES_KEY, ReferenceStatistics, TypePair
from .results import Comparison, Curve, Degree, Group, Mismatch, Role
from .statistic_groups import (
    BYSTANDER_GROUP,
    CONTACT_GROUP,
    COUNTS_GROUP,
    MEAN_DEGREE_GROUP,
    PAIR_FRACTIONS_GROUP,
    StatisticGroup,
)
from .type_fractions import score_type_fractions
from .z_scores import MAX_MATCHING_Z, MIN_TYPE_CELLS, GroupScores, compute_discrepancy

# These limits keep a result and its plots readable.
SHOWN_PAIR_COUNT = 6
SHOWN_MISMATCH_COUNT = 5


def assess_ensemble(
    reference: ReferenceStatistics,
    ensemble: EnsembleAccumulator,
    measurement_groups: Sequence[tuple[Group, Mismatch]],
    recipe: Recipe | None,
    labels: Sequence[str],
) -> tuple[Comparison, acceptance.Failures]:
    """Score the replicates' mean, and apply the acceptance rules.

    Parameters
    ----------
    reference : ReferenceStatistics
    ensemble : EnsembleAccumulator
        The replicates, as measured with `reference`.
    measurement_groups : sequence of (Group, Mismatch)
        From `MeasurementValidator.evaluate_groups`.
    recipe : Recipe or None
    labels : sequence of str
        The replicates' names.

    Returns
    -------
    comparison : Comparison
        Without a verdict and notes.
    failures : Failures
    """
    changes = reference.changes
    source_population, replicate_population = reference.source.population, ensemble.population
    n_samples = ensemble.effective_sample_size

    # Score the replicates' mean.
    scores = _score_groups(reference, ensemble, recipe)
    degree_scores = scores.pop(MEAN_DEGREE_GROUP.name)
    has_enough_cells = acceptance.has_enough_cells(
        source_population, replicate_population, ensemble.n_replicates
    )
    judged_scores = {
        name: entry
        for name, entry in scores.items()
        if has_enough_cells and entry and changes.allows_group(entry.group)
    }
    # Counts and sizes are exact by design, so they would bias the overall mean towards passing. Optional
    # groups would make it incomparable between tissues.
    spatial_scores = [
        entry
        for entry in judged_scores.values()
        if entry.group.optimised_by != "counts" and not entry.group.is_optional
    ]
    is_judged = bool(spatial_scores)
    overall = compute_discrepancy(*spatial_scores) if is_judged else None

    # Summarise each group, mean degree and the contacts.
    groups = [
        _summarise_group(entry, ensemble, name in judged_scores, recipe) for name, entry in scores.items()
    ]
    worst_by_group = {name: reference.find_worst_mismatch(entry) for name, entry in judged_scores.items()}
    if is_judged:
        for measurement_group, mismatch in measurement_groups:
            groups.append(measurement_group)
            worst_by_group[measurement_group.name] = mismatch
    should_match_source = is_judged and not changes.has_new_counts
    degree = _summarise_degree(reference, ensemble, degree_scores, should_match_source)
    # However many statistics there are, and whatever a group's own rule, none may be this far off.
    groups = [
        replace(group, passes=False)
        if group.passes and abs(worst_by_group[group.name].z) > MAX_MATCHING_Z
        else group
        for group in groups
    ]
    common_pairs = _select_common_pairs(reference)
    reported_pairs = reference.named_pairs or common_pairs
    contacts = compare_contacts(reference, ensemble, scores[CONTACT_GROUP.name], reported_pairs)

    # Apply the acceptance rules. Missing types fail even where there are too few cells for the other rules.
    has_named_contacts = bool(reference.named_pairs)
    failed_contacts = acceptance.find_failed_contacts(contacts, changes, has_named_contacts)
    failures = acceptance.Failures(
        types_missing_in_replicates=acceptance.find_missing_types(
            source_population, replicate_population, changes
        ),
        types_missing_in_source=acceptance.find_missing_types(
            replicate_population, source_population, changes
        ),
        replicates=acceptance.find_failed_replicates(ensemble.replicate_scores, labels) if is_judged else [],
        contacts=failed_contacts if is_judged else [],
        groups=acceptance.find_failed_groups(groups, worst_by_group) if is_judged else {},
        types=acceptance.find_failed_types(reference, spatial_scores, n_samples),
        has_wrong_degree=degree.passes is False,
        exceeds_overall_limit=overall is not None and overall.mean_z > overall.compute_limit(n_samples),
    )

    mismatches = sorted(worst_by_group.values(), key=lambda mismatch: -abs(mismatch.z))
    comparison = Comparison(
        passes=is_judged and not failures,
        verdict="",
        notes=(),
        n_replicates=ensemble.n_replicates,
        scope=reference.view.scope,
        mean_z=overall.mean_z if overall else None,
        limit=overall.compute_limit(n_samples) if overall else None,
        groups=tuple(groups),
        degree=degree,
        contacts=contacts,
        worst=tuple(mismatches[:SHOWN_MISMATCH_COUNT]),
        outliers=tuple(map(messages.describe_outlier, failures.replicates)),
        variety=_compute_variety(spatial_scores, ensemble),
        divergence=_compute_divergence(reference, ensemble),
        source=source_population,
        replicates=replicate_population,
        curves=_collect_curves(reference, ensemble, reference.named_pairs + common_pairs),
    )
    return comparison, failures


def _score_groups(
    reference: ReferenceStatistics, ensemble: EnsembleAccumulator, recipe: Recipe | None
) -> dict[str, GroupScores]:
    """Score the replicates' mean in each group that applies to them, and in mean degree, by group name."""
    scores = {}
    for group in (*reference.groups, MEAN_DEGREE_GROUP):
        if group is COUNTS_GROUP:
            group_scores = score_type_fractions(reference, ensemble)
        else:
            means = ensemble.values[group.name].mean, ensemble.numerators[group.name].mean
            group_scores = reference.score_group(group, *means)
        if group_scores or not group.is_optional:
            scores[group.name] = group_scores

    changes = reference.changes
    if recipe and changes.verifiable_pair and changes.rearranged_types:
        bystander_scores = score_bystander_contacts(
            reference, ensemble, changes.verifiable_pair, recipe.variation
        )
        if bystander_scores:
            scores[BYSTANDER_GROUP.name] = bystander_scores
    return scores


def _select_common_pairs(reference: ReferenceStatistics) -> list[TypePair]:
    """Return the first pairs of types in order of abundance, which pair the most common type with each."""
    type_indices = range(np.count_nonzero(reference.type_counts[:-1]))
    pairs = [(first, second) for first in type_indices for second in type_indices if first <= second]
    return pairs[:SHOWN_PAIR_COUNT]


def _summarise_group(
    scores: GroupScores, ensemble: EnsembleAccumulator, is_judged: bool, recipe: Recipe | None
) -> Group:
    """Return the result entry of one group."""
    mean_z, limit, passes = None, None, None
    if scores:
        discrepancy = compute_discrepancy(scores)
        mean_z, limit = discrepancy.mean_z, discrepancy.compute_limit(ensemble.effective_sample_size)
        passes = acceptance.assess_group(discrepancy, ensemble) if is_judged else None
    group = scores.group
    return Group(group.name, group.meaning, mean_z, limit, len(scores), passes, _get_role(group, recipe))


def _get_role(group: StatisticGroup, recipe: Recipe | None) -> Role:
    """Return whether generation with `recipe` fits the statistics of `group` to the source."""
    if recipe is None:
        return "unknown"
    is_fitted = {
        "counts": True,
        "labels": recipe.layout != "random",
        "refinement": recipe.uses_refinement,
        "nothing": recipe.layout == "copy",  # a copied layout reproduces the source's architecture
    }
    return "aimed at" if is_fitted[group.optimised_by] else "independent"


def _summarise_degree(
    reference: ReferenceStatistics, ensemble: EnsembleAccumulator, scores: GroupScores, is_judged: bool
) -> Degree:
    """Return the mean degrees, their edge-corrected ratio, and whether that passes."""
    key = MEAN_DEGREE_GROUP.name
    ratios = divide_or_fill(ensemble.values[key].mean, reference.source.estimators[key].value, np.nan)
    ratio, passes = to_finite_float(ratios[0]), None
    if is_judged and scores and ratio is not None:
        passes = acceptance.assess_degree(ratio, compute_discrepancy(scores), ensemble.effective_sample_size)
    return Degree(reference.source.mean_degree, float(ensemble.mean_degree.mean), ratio, passes)


def _compute_variety(group_scores: Sequence[GroupScores], ensemble: EnsembleAccumulator) -> float | None:
    """Return the median over statistics of the SD between replicates over the source's standard error."""
    ratios_by_group = [
        ensemble.values[scores.group.name].sd[*scores.indices.T] / scores.standard_errors
        for scores in group_scores
    ]
    ratios = np.concatenate([[], *ratios_by_group])
    ratios = ratios[np.isfinite(ratios)]
    return float(np.median(ratios)) if len(ratios) else None


def _compute_divergence(reference: ReferenceStatistics, ensemble: EnsembleAccumulator) -> float | None:
    """Return the divergence of the replicates' mean pair fractions, over the types with enough cells."""
    type_indices = np.flatnonzero(reference.type_counts[:-1] >= MIN_TYPE_CELLS)
    if not len(type_indices):
        return None
    key, selection = PAIR_FRACTIONS_GROUP.name, np.ix_(type_indices, type_indices)
    mean_fractions = np.nan_to_num(ensemble.values[key].mean[selection])
    return divergence(mean_fractions, reference.source.estimators[key].value[selection])


def _collect_curves(
    reference: ReferenceStatistics, ensemble: EnsembleAccumulator, pairs: Sequence[TypePair]
) -> tuple[Curve, ...]:
    """Return L(r) for the first few of `pairs` for which it is defined, and then g(r) of all cells."""

    def make_curve(key: str, type_indices: tuple[int, ...], radii: Sequence[float]) -> Curve:
        moments = ensemble.values[key]
        tables = (reference.source.estimators[key].value, moments.mean, moments.minimum, moments.maximum)
        type_names = tuple(reference.type_names[index] for index in type_indices)
        return Curve(type_names, tuple(radii), *(tuple(table[type_indices].tolist()) for table in tables))

    unordered_pairs = dict.fromkeys((min(pair), max(pair)) for pair in pairs)
    l_curves = [make_curve(L_CURVES_KEY, pair, RING_RADII_UM.tolist()) for pair in unordered_pairs]
    defined_curves = [curve for curve in l_curves if np.isfinite([curve.source, curve.mean]).all()]
    return (*defined_curves[:SHOWN_PAIR_COUNT], make_curve(G_CURVE_KEY, (), G_RADII_UM.tolist()))
