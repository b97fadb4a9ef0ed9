"""The acceptance rules: which differences from the source fail a comparison."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from tissue_core.significance import SIGNIFICANCE_LEVEL

from .accumulation import EnsembleAccumulator
from .block_statistics import BLOCK_COUNT
from .expected_changes import ExpectedChanges
from .ratio_estimator import MIN_EVENT_COUNT
from .reference import ReferenceStatistics, ReplicateScores
from .results import Contact, ContactVerdict, Group, Mismatch, PopulationSummary
from .statistic_groups import BYSTANDER_GROUP, STATISTIC_GROUPS, VOLUME_GROUPS
from .z_scores import (
    MIN_TYPE_CELLS,
    Discrepancy,
    GroupScores,
    compute_discrepancy,
    compute_expected_mean_z,
)

DEGREE_RATIO_BOUNDS = (0.95, 1.05)  # of the replicates' mean degree over the source's
MIN_JUDGED_CELLS = BLOCK_COUNT * MIN_EVENT_COUNT
# However uncertain the source's contact is, a simulation would behave differently beyond this fold change.
MAX_CONTACT_FOLD_CHANGE = 1.5
REQUESTED_CONTACT_TOLERANCE = 0.1  # relative; the request is exact, so sampling error does not apply
MAX_COPIED_FRACTION = 0.25  # of a replicate's cells; new tissue has under 0.1
MAX_TOLERANCE_FACTOR = 2  # without a bound, replicates that deviate in opposite directions would all pass
MAX_MISSING_FRACTION = 0.01  # of one tissue's cells, in types that the other lacks


class FailedReplicate(NamedTuple):
    """A replicate that fails individually, with its worst statistic, or None if it is a copy."""

    name: str
    mismatch: Mismatch | None


@dataclass(frozen=True)
class Failures:
    """The violations of the acceptance rules. It is false if there are none.

    Attributes
    ----------
    types_missing_in_replicates, types_missing_in_source : sequence of str
    replicates : sequence of FailedReplicate
    contacts : sequence of Contact
        Those that count towards the verdict, and are too low or too high.
    groups, types : mapping of str to Mismatch
        The worst statistic of each group, and of each type, whose mean over the replicates fails. The groups
        are in the order of `find_failed_groups`.
    has_wrong_degree : bool
    exceeds_overall_limit : bool
        Whether the mean |z| over all spatial groups fails.
    """

    types_missing_in_replicates: Sequence[str]
    types_missing_in_source: Sequence[str]
    replicates: Sequence[FailedReplicate]
    contacts: Sequence[Contact]
    groups: Mapping[str, Mismatch]
    types: Mapping[str, Mismatch]
    has_wrong_degree: bool
    exceeds_overall_limit: bool

    def __bool__(self) -> bool:
        return any(vars(self).values())


def has_enough_cells(source: PopulationSummary, replicates: PopulationSummary, n_replicates: int) -> bool:
    """Return whether the source, and the replicates together, have enough cells to be judged."""
    smaller_total = min(source.cells, replicates.cells * n_replicates)
    return smaller_total >= MIN_JUDGED_CELLS and max(source.type_counts.values()) >= MIN_TYPE_CELLS


def assess_group(discrepancy: Discrepancy, ensemble: EnsembleAccumulator) -> bool:
    """Return whether a group's mean |z| and its largest |z| are both within their limits.

    A source that is atypical in one statistic differs in it from all independent samples, so for those the
    limit of the largest |z| allows for the number of groups too. Replicates with the source's counts were
    derived from it, and share its peculiarities.
    """
    n_groups = 1 if ensemble.has_source_counts else len(STATISTIC_GROUPS)
    return discrepancy.compute_excess(ensemble.effective_sample_size, n_groups=n_groups) <= 1


def assess_degree(ratio: float, discrepancy: Discrepancy, n_samples: float) -> bool | None:
    """Apply the rule for mean degree.

    Parameters
    ----------
    ratio : float
        The replicates' mean degree over the source's.
    discrepancy : Discrepancy
        The same difference in standard errors.
    n_samples : float
        The effective number of replicates.

    Returns
    -------
    bool or None
        Whether `ratio` is within DEGREE_RATIO_BOUNDS. None if it is not, but sampling error explains that.
    """
    min_ratio, max_ratio = DEGREE_RATIO_BOUNDS
    if min_ratio <= ratio <= max_ratio:
        return True
    return None if discrepancy.mean_z <= discrepancy.compute_limit(n_samples) else False


def assess_contact(
    z: float, ratio: float | None, n_samples: float, n_contacts: int, is_named: bool
) -> ContactVerdict:
    """Decide whether a contact fraction matches the source's.

    The test is at SIGNIFICANCE_LEVEL and not at FALSE_ALARM_RATE, because a contact is the caller's main
    question rather than one check of many.

    Parameters
    ----------
    z : float
    ratio : float or None
        The replicates' mean fraction over the source's.
    n_samples : float
        The effective number of replicates.
    n_contacts : int
        The number of contacts that are assessed, for a Bonferroni correction.
    is_named : bool
        Whether the caller named the contact, in which case MAX_CONTACT_FOLD_CHANGE also bounds `ratio`.

    Returns
    -------
    {"matches", "too low", "too high"}
    """
    max_fold_change = MAX_CONTACT_FOLD_CHANGE ** ((1 + 1 / n_samples) ** 0.5)
    has_acceptable_ratio = not is_named or 1 / max_fold_change < (ratio or 0) < max_fold_change
    limit = Discrepancy.from_z(z).compute_limit(n_samples, n_contacts, SIGNIFICANCE_LEVEL)
    if has_acceptable_ratio and abs(z) <= limit:
        return "matches"
    return "too low" if z < 0 else "too high"


def assess_requested_contact(requested: float, observed: float, n_cells: float) -> ContactVerdict:
    """Decide whether a scaled contact is as requested.

    Parameters
    ----------
    requested, observed : float
        Contact fractions.
    n_cells : float
        Their denominator. A difference of one cell is always accepted.

    Returns
    -------
    {"matches", "too low", "too high"}
    """
    if abs(observed - requested) * n_cells <= max(REQUESTED_CONTACT_TOLERANCE * requested * n_cells, 1):
        return "matches"
    return "too low" if observed < requested else "too high"


def find_failed_contacts(
    contacts: Sequence[Contact], changes: ExpectedChanges, are_named: bool
) -> list[Contact]:
    """Return the contacts that differ and count towards the verdict.

    A requested contact always counts. The others count if the caller named them and counts are unchanged.
    """
    should_count_all = are_named and not changes.has_new_counts
    return [
        contact
        for contact in contacts
        if is_contact_different(contact) and (should_count_all or contact.requested is not None)
    ]


def is_contact_different(contact: Contact) -> bool:
    """Return whether `contact` was judged and does not match."""
    return contact.verdict in ("too low", "too high")


def find_failed_groups(
    groups: Sequence[Group], worst_by_group: Mapping[str, Mismatch]
) -> dict[str, Mismatch]:
    """Return the worst statistic of each group that fails, by group name.

    A wrong count, size or structure also disturbs the statistics of neighbours, so the groups that can name
    such a cause come first. The order is otherwise by decreasing |z|.
    """
    cause_names = {
        group.name
        for group in (*VOLUME_GROUPS, BYSTANDER_GROUP)
        if group.is_optional or group.optimised_by == "counts"
    }
    mismatches = {group.name: worst_by_group[group.name] for group in groups if group.passes is False}
    return dict(sorted(mismatches.items(), key=lambda item: (item[0] not in cause_names, -abs(item[1].z))))


def find_failed_replicates(
    replicate_scores: Sequence[ReplicateScores], labels: Sequence[str]
) -> list[FailedReplicate]:
    """Find the replicates that are copies, or deviate more than the worst of as many independent samples.

    An atypical source differs from all independent samples alike. The check of their mean covers that, so a
    replicate's limit is widened by the median replicate's discrepancy, up to MAX_TOLERANCE_FACTOR. Anatomical
    checks are not widened, since they do not apply to independent samples.

    Parameters
    ----------
    replicate_scores : sequence of ReplicateScores
    labels : sequence of str
        The replicates' names. If it is empty, they are numbered.

    Returns
    -------
    list of FailedReplicate
        A single replicate is listed only if it is a copy, since the checks of the mean already apply to it.
    """
    n_replicates = len(replicate_scores)
    relative_discrepancies = defaultdict(list)
    for scores in replicate_scores:
        expected_mean_z = compute_expected_mean_z(scores.relative_size)
        for key, check in scores.checks.items():
            relative_discrepancies[key].append(check.discrepancy.mean_z / expected_mean_z)
    tolerance_factors = {
        key: min(max(median_low(values), 1), MAX_TOLERANCE_FACTOR)
        for key, values in relative_discrepancies.items()
    }

    failed_replicates = []
    for index, scores in enumerate(replicate_scores):
        name = labels[index] if labels else f"replicate {index}"
        excess_ratios = {}
        for key, (discrepancy, _, is_anatomical) in scores.checks.items():
            if is_anatomical:
                excess_ratios[key] = discrepancy.compute_excess(scores.relative_size, n_replicates)
            else:
                limit = discrepancy.compute_limit(scores.relative_size, n_replicates)
                excess_ratios[key] = discrepancy.mean_z / limit / tolerance_factors[key]
        if scores.copied_fraction > MAX_COPIED_FRACTION:
            failed_replicates.append(FailedReplicate(name, None))
        elif n_replicates > 1 and max(excess_ratios.values(), default=0) > 1:
            worst_key = max(excess_ratios, key=excess_ratios.__getitem__)
            failed_replicates.append(FailedReplicate(name, scores.checks[worst_key].worst_mismatch))
    return failed_replicates


def find_failed_types(
    reference: ReferenceStatistics, group_scores: Sequence[GroupScores], n_samples: float
) -> dict[str, Mismatch]:
    """Find the types whose pairwise statistics fail, which a mean over all types could hide.

    Parameters
    ----------
    reference : ReferenceStatistics
    group_scores : sequence of GroupScores
        The scores of the replicates' mean.
    n_samples : float
        The effective number of replicates.

    Returns
    -------
    dict
        The worst statistic of each failing type, by type name.
    """
    n_judged_types = int((reference.type_counts >= MIN_TYPE_CELLS).sum())
    pairwise_scores = [scores for scores in group_scores if scores.group.n_type_axes == 2]
    mismatches = {}
    for index, name in enumerate(reference.type_names):
        # A type's statistics with itself weigh as much as its statistics with all types.
        subsets = [
            subset
            for scores in pairwise_scores
            for subset in (scores.select_types(index), scores.select_types(index, index))
            if subset
        ]
        if subsets:
            discrepancy = compute_discrepancy(*subsets)
            if discrepancy.mean_z > discrepancy.compute_limit(n_samples, n_judged_types):
                mismatches[name] = reference.find_worst_mismatch(*subsets)
    return mismatches


def find_missing_types(
    present: PopulationSummary, other: PopulationSummary, changes: ExpectedChanges
) -> list[str]:
    """Return the types of `present` that `other` lacks, by decreasing count, or none if they are negligible.

    They are negligible if they hold at most MAX_MISSING_FRACTION of the cells, and none is expected to have
    MIN_TYPE_CELLS in a tissue of the size of `other`. Types whose count `changes` requests are omitted.
    """
    counts = {
        name: count
        for name, count in present.type_counts.items()
        if count and not other.type_counts.get(name) and name not in changes.recounted_types
    }
    max_expected_count = max(counts.values(), default=0) * min(other.cells / present.cells, 1)
    if sum(counts.values()) > MAX_MISSING_FRACTION * present.cells or max_expected_count >= MIN_TYPE_CELLS:
        return sorted(counts, key=counts.__getitem__, reverse=True)
    return []
