"""The contact fractions that a comparison reports."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.statistics.summary.numerics import divide_or_fill, to_finite_float

from .acceptance import REQUESTED_CONTACT_TOLERANCE, assess_contact, assess_requested_contact
from .accumulation import EnsembleAccumulator
from .reference import REQUESTED_CONTACT_KEY, ReferenceStatistics, TypePair
from .results import Contact
from .statistic_groups import BYSTANDER_GROUP, CONTACT_GROUP, COUNTS_GROUP
from .z_scores import GroupScores


def compare_contacts(
    reference: ReferenceStatistics,
    ensemble: EnsembleAccumulator,
    scores: GroupScores,
    pairs: Sequence[TypePair],
) -> tuple[Contact, ...]:
    """Compare contact fractions with the source's, and a scaled one with its requested value.

    Parameters
    ----------
    reference : ReferenceStatistics
    ensemble : EnsembleAccumulator
    scores : GroupScores
        The scores of the replicates' mean in CONTACT_GROUP.
    pairs : sequence of TypePair
        The contacts to report.

    Returns
    -------
    tuple of Contact
        One for each of `pairs`. A requested contact replaces the one with the same pair and rule, or is
        appended.
    """
    changes = reference.changes
    changed_types = {*changes.rearranged_types, *changes.recounted_types}
    contacts = {}
    for pair in pairs:
        contact = _summarise_contact(reference, ensemble, CONTACT_GROUP.name, reference.contact_rule, pair)
        if {contact.from_type, contact.to_type} & changed_types:
            contact = replace(contact, verdict="changed on purpose")
        elif pair_scores := scores.select_types(*pair):
            z = float(pair_scores.z[0])
            is_named = pair in reference.named_pairs
            verdict = assess_contact(z, contact.ratio, ensemble.effective_sample_size, len(pairs), is_named)
            contact = replace(contact, z=z, verdict=verdict)
        contacts[pair, contact.rule] = contact

    if changes.verifiable_pair:
        pair = reference.get_type_pair(changes.verifiable_pair)
        contact = _summarise_contact(reference, ensemble, REQUESTED_CONTACT_KEY, ContactRule(), pair)
        requested = changes.contact_scale * (contact.source or 0)
        verdict = assess_requested_contact(requested, contact.replicates or 0, contact.replicate_cells)
        contacts[pair, contact.rule] = replace(contact, requested=requested, verdict=verdict)
    return tuple(contacts.values())


def score_bystander_contacts(
    reference: ReferenceStatistics,
    ensemble: EnsembleAccumulator,
    pair_names: tuple[str, str],
    variation: float,
) -> GroupScores:
    """Score the contacts that `contact_scale` must leave unchanged.

    The replicates were fitted to these contacts, so the source's sampling error enters only as far as
    `variation` adds it to each replicate.

    Parameters
    ----------
    reference : ReferenceStatistics
    ensemble : EnsembleAccumulator
    pair_names : (str, str)
        The scaled contact's from type and to type.
    variation : float
        As in `Recipe`.

    Returns
    -------
    GroupScores
        For the contact of the from type with each type outside the pair.
    """
    key, pair = REQUESTED_CONTACT_KEY, reference.get_type_pair(pair_names)
    type_counts = reference.type_counts * ~reference.mask_types(reference.changes.recounted_types)
    scores = GroupScores.from_values(
        BYSTANDER_GROUP,
        reference.source.estimators[key],
        ensemble.values[key].mean,
        ensemble.numerators[key].mean,
        type_counts,
    ).select_types(pair[0])
    scores = scores.select(~np.isin(scores.indices[:, 1], pair))

    midpoints = (scores.source + scores.replicates) / 2
    counting_variance = midpoints * (1 - midpoints) / type_counts[pair[0]]
    ensemble_variance = (variation * scores.standard_errors) ** 2 / ensemble.effective_sample_size
    standard_errors = np.sqrt(counting_variance + ensemble_variance)
    return replace(
        scores, standard_errors=np.maximum(standard_errors, REQUESTED_CONTACT_TOLERANCE * midpoints)
    )


def _summarise_contact(
    reference: ReferenceStatistics, ensemble: EnsembleAccumulator, key: str, rule: ContactRule, pair: TypePair
) -> Contact:
    """Return the counts and fractions of `pair` in the estimator `key`, as an unjudged contact."""
    from_index, to_index = pair
    estimator, moments = reference.source.estimators[key], ensemble.values[key]
    source_fraction, mean_fraction = estimator.value[pair], moments.mean[pair]
    return Contact(
        from_type=reference.type_names[from_index],
        to_type=reference.type_names[to_index],
        rule=str(rule),
        source_cells=int(reference.type_counts[from_index]),
        source_in_contact=int(estimator.total_numerator[pair]),
        replicate_cells=float(ensemble.numerators[COUNTS_GROUP.name].mean[from_index]),
        replicate_in_contact=float(ensemble.numerators[key].mean[pair]),
        source=to_finite_float(source_fraction),
        replicates=to_finite_float(mean_fraction),
        low=to_finite_float(moments.minimum[pair]),
        high=to_finite_float(moments.maximum[pair]),
        ratio=to_finite_float(divide_or_fill(mean_fraction, source_fraction, np.nan)),
        z=None,
        verdict="too few to judge",
    )
