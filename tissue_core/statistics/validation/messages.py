"""The verdict and the notes of a comparison, in words for a biologist."""

from collections.abc import Iterable, Iterator, Sequence

from tissue_core.names import format_names
from tissue_core.recipe import Recipe

from .acceptance import (
    DEGREE_RATIO_BOUNDS,
    MIN_JUDGED_CELLS,
    FailedReplicate,
    Failures,
    find_failed_contacts,
    is_contact_different,
)
from .accumulation import EnsembleAccumulator
from .expected_changes import ExpectedChanges
from .results import Comparison, Contact, Mismatch, Outlier, PopulationSummary, SectionDirection
from .statistic_groups import BYSTANDER_GROUP
from .views import Design
from .z_scores import MIN_TYPE_CELLS

MAX_LIST_LENGTH = 100  # characters, since a verdict can hold several lists of names
DESCRIBED_GROUP_COUNT = 2  # failed groups whose worst statistic a verdict quotes
MIN_NOTED_FRACTION_CHANGE = 0.2  # relative; smaller changes are usual between samples of one tissue
MIN_VARIETY = 0.02  # even replicates that are fitted to identical statistics vary more
MIN_RELIABLE_SAMPLE_SIZE = 2  # with less, the replicates' noise widens the limits by over a fifth

GOODNESS_OF_FIT_NOTE = (
    "Envelopes and z show goodness of fit, never significance: replicates are fitted to the source's "
    "colocalisation, so they cannot show whether it is due to chance."
)


def describe_outlier(replicate: FailedReplicate) -> Outlier:
    """Return the result entry of a replicate that fails individually."""
    if replicate.mismatch is None:
        return Outlier(replicate.name, "a copy of the source")
    return Outlier(replicate.name, _format_mismatch(replicate.mismatch))


def format_verdict(
    comparison: Comparison,
    failures: Failures,
    changes: ExpectedChanges,
    has_named_contacts: bool,
    design: Design,
) -> str:
    """Say whether the replicates match, what fails, and what was not judged.

    Parameters
    ----------
    comparison : Comparison
        Its `verdict` and `notes` are not read.
    failures : Failures
    changes : ExpectedChanges
    has_named_contacts : bool
        Whether the caller named the contacts.
    design : Design
        The views in which the tissues were compared.

    Returns
    -------
    str
    """
    sentences = [_format_outcome(comparison, failures, changes)]
    if comparison.sections and comparison.mean_z is not None:
        sentences.append(_describe_sections(comparison.sections, design.section_thickness))
    for contact in comparison.contacts:
        if contact.requested is not None and contact.verdict == "matches":
            sentences.append(
                f"As requested, {_format_contact(contact)} is {contact.replicates:.1%} "
                f"({_format_expected_contact(contact)})."
            )
    if comparison.mean_z is not None and (
        unjudged := [*design.unjudged, *_describe_unjudged(comparison, changes, has_named_contacts)]
    ):
        sentences.append(f"Not judged: {'; '.join(unjudged)}.")
    return " ".join(sentences)


def iter_notes(
    comparison: Comparison,
    failures: Failures,
    changes: ExpectedChanges,
    has_named_contacts: bool,
    ensemble: EnsembleAccumulator,
    recipe: Recipe | None,
) -> Iterator[str]:
    """Yield the caveats of a verdict, and the differences that it does not count.

    Parameters
    ----------
    comparison : Comparison
        Its `verdict` and `notes` are not read.
    failures : Failures
    changes : ExpectedChanges
    has_named_contacts : bool
        Whether the caller named the contacts.
    ensemble : EnsembleAccumulator
    recipe : Recipe or None
        The settings with which the replicates were generated, if they are known.

    Yields
    ------
    str
    """
    is_judged, degree = comparison.mean_z is not None, comparison.degree
    yield GOODNESS_OF_FIT_NOTE
    if is_judged and degree.passes is None and degree.ratio and not changes.has_new_counts:
        yield (
            f"Mean degree is {degree.ratio:.3f} of the source's: outside {_format_degree_bounds()}, but "
            "within sampling error."
        )
    yield from _describe_changed_fractions(comparison.source, comparison.replicates)
    if is_judged and ensemble.effective_sample_size < MIN_RELIABLE_SAMPLE_SIZE:
        yield "With so little tissue the limits are wide, and a poor match may pass. Compare more replicates."
    if ensemble.outline_count and not comparison.sections:
        yield (
            "Replicates that do not fill the source's window were measured in their own outline "
            f"({ensemble.outline_count:,})."
        )
    if comparison.variety is not None and comparison.variety < MIN_VARIETY:
        yield "The replicates hardly differ from one another. Check that they are not copies."
    failed_contacts = find_failed_contacts(comparison.contacts, changes, has_named_contacts)
    differing_pairs = [
        f"{contact.from_type} with {contact.to_type}"
        for contact in comparison.contacts
        if is_contact_different(contact) and contact not in failed_contacts
    ]
    if differing_pairs:
        yield f"Contact differs from the source's for {_format_list(differing_pairs)}."
    if recipe and recipe.thickness:
        yield "The slab was judged as seen from above. In 3D its cells have fewer neighbours and contacts."
    if recipe and not recipe.uses_refinement and failures:
        yield "These replicates are unrefined, and so often fail. The default layout and refine match better."


def _format_outcome(comparison: Comparison, failures: Failures, changes: ExpectedChanges) -> str:
    """Return the first sentence of the verdict."""
    n_replicates = comparison.n_replicates
    subject = "The replicate" if n_replicates == 1 else f"The {n_replicates:,} replicates"
    source = "the source as edited by type_counts" if changes.is_source_edited else "the source"
    if comparison.scope:
        source += f" {comparison.scope}"
    if failures:
        return f"{subject} failed to match {source}: {'; '.join(_describe_failures(comparison, failures))}."
    if comparison.mean_z is None:
        return (
            f"Too few cells to judge: the source and the replicates each need {MIN_JUDGED_CELLS} in all, and "
            f"a type needs {MIN_TYPE_CELLS} in the source."
        )
    scope = ", individually and on average," if n_replicates > 1 else ""
    n_judged_groups = sum(group.passes is not None for group in comparison.groups)
    return (
        f"{subject} matched {source}{scope} in all {n_judged_groups} groups of statistics judged. The mean "
        f"difference is {comparison.mean_z:.2f} times the source's sampling error "
        f"(limit {comparison.limit:.2f})."
    )


def _describe_sections(directions: Sequence[SectionDirection], thickness: float) -> str:
    """Say how many virtual sections of `thickness` µm were compared, and in which directions they match."""
    clauses = [
        f"{outcome}: {', '.join(names)}"
        for passes, outcome in ((True, "Matching"), (False, "Not matching"))
        if (names := [direction.name for direction in directions if direction.passes == passes])
    ]
    section_count = sum(direction.n_sections for direction in directions)
    return f"{section_count:,} virtual sections {thickness:.3g} µm thick were compared. {'. '.join(clauses)}."


def _describe_failures(comparison: Comparison, failures: Failures) -> Iterator[str]:
    """Yield a clause for the missing types, the copies, the outliers, and each failure of the mean."""
    if failures.types_missing_in_replicates:
        yield f"they lack {_format_list(failures.types_missing_in_replicates)}"
    if failures.types_missing_in_source:
        yield f"the source lacks {_format_list(failures.types_missing_in_source)}"

    copy_names = [name for name, mismatch in failures.replicates if mismatch is None]
    if len(copy_names) == comparison.n_replicates:
        yield f"{'each' if len(copy_names) > 1 else 'it'} is a copy of the source, and not new tissue"
    elif copy_names:
        yield f"{_format_list(copy_names)} {'are each' if len(copy_names) > 1 else 'is'} a copy of the source"

    mean_clauses = list(_describe_failures_of_mean(comparison, failures))
    outliers = [(name, mismatch) for name, mismatch in failures.replicates if mismatch is not None]
    # If the mean fails and most replicates do too, naming some of them would mislead.
    if outliers and (not mean_clauses or 2 * len(outliers) <= comparison.n_replicates):
        (first_name, first_mismatch), *others = outliers
        clause = f"{_format_list([first_name])} is an outlier ({_format_mismatch(first_mismatch)})"
        if others:
            clause += f", as {'are' if len(others) > 1 else 'is'} {_format_list(name for name, _ in others)}"
        yield clause
    yield from mean_clauses


def _describe_failures_of_mean(comparison: Comparison, failures: Failures) -> Iterator[str]:
    """Yield clauses for the failures of the replicates' mean, omitting a general one for a specific one."""
    for contact in failures.contacts:
        yield (
            f"{_format_contact(contact)} is {contact.verdict} ({contact.replicates:.1%}, against "
            f"{_format_expected_contact(contact)})"
        )
    if failures.groups:
        examples = "; ".join(map(_format_mismatch, list(failures.groups.values())[:DESCRIBED_GROUP_COUNT]))
        yield f"their mean differs in {_format_list(failures.groups)} ({examples})"
    elif failures.types:
        worst = max(failures.types.values(), key=lambda mismatch: abs(mismatch.z))
        yield f"the neighbours differ around {_format_list(failures.types)} ({_format_mismatch(worst)})"
    if failures.has_wrong_degree:
        ratio = comparison.degree.ratio
        yield f"mean degree is {ratio:.3f} of the source's, outside {_format_degree_bounds()}"
    has_specific_failure = failures.contacts or failures.groups or failures.types or failures.has_wrong_degree
    if failures.exceeds_overall_limit and not has_specific_failure:
        yield f"no single group fails, but together they differ by {comparison.mean_z:.2f} sampling errors"


def _describe_unjudged(
    comparison: Comparison, changes: ExpectedChanges, has_named_contacts: bool
) -> Iterator[str]:
    """Yield a clause for each part of the comparison that the verdict omits, with the reason."""
    if changes.rearranged_types:
        names = " and ".join(map(repr, changes.rearranged_types))
        has_bystanders = any(group.name == BYSTANDER_GROUP.name for group in comparison.groups)
        exception = " (except the bystander contacts)" if has_bystanders else ""
        yield f"the other statistics of {names}{exception}, which the request changes"
    if changes.has_new_counts or changes.recounted_types:
        counts = (
            "type counts" if changes.has_new_counts else f"count of {_format_list(changes.recounted_types)}"
        )
        yield f"all that depends on the {counts}, for lack of the source as edited by type_counts"
    if changes.scaled_pair and not changes.verifiable_pair:
        condition = "in 3D" if changes.is_sectioned else "at those counts"
        yield f"the scaled contact, which the source does not show {condition}"
    if changes.new_types:
        yield f"the positions of {_format_list(changes.new_types)}, which the source lacks"
    if not changes.has_new_counts:
        for contact in comparison.contacts:
            if has_named_contacts and contact.verdict == "too few to judge":
                yield f"{_format_contact(contact)}, which is too rare"
        if group_names := [group.name for group in comparison.groups if group.passes is None]:
            yield f"{_format_list(group_names)}, for lack of data"
    type_counts = comparison.source.type_counts
    if rare_types := [name for name, count in type_counts.items() if 0 < count < MIN_TYPE_CELLS]:
        yield f"{_format_list(rare_types)}, with under {MIN_TYPE_CELLS} cells"


def _describe_changed_fractions(source: PopulationSummary, replicates: PopulationSummary) -> Iterator[str]:
    """Yield a note if type fractions changed. For a clustered type, even a doubling may pass."""
    descriptions = []
    for name, count in source.type_counts.items():
        if count >= MIN_TYPE_CELLS:
            source_fraction = count / source.cells
            replicate_fraction = replicates.type_counts.get(name, 0) / replicates.cells
            if abs(replicate_fraction / source_fraction - 1) > MIN_NOTED_FRACTION_CHANGE:
                descriptions.append(f"{name}: {replicate_fraction:.1%} against {source_fraction:.1%}")
    if descriptions:
        yield f"Type fractions differ from the source's: {_format_list(descriptions)}."


def _format_contact(contact: Contact) -> str:
    """Name a contact."""
    return f"contact of {contact.from_type!r} with {contact.to_type!r}"


def _format_expected_contact(contact: Contact) -> str:
    """Give the contact fraction that the replicates should have."""
    source_text = f"the source's {contact.source:.1%}"
    if contact.requested is None:
        return source_text
    return f"{contact.requested:.1%} asked for, from {source_text}"


def _format_mismatch(mismatch: Mismatch) -> str:
    """Name a statistic, with its value in the replicates and in the source."""
    return f"{mismatch.statistic}: {mismatch.replicates:.3g}, against the source's {mismatch.source:.3g}"


def _format_degree_bounds() -> str:
    """Give the accepted range of the degree ratio."""
    min_ratio, max_ratio = DEGREE_RATIO_BOUNDS
    return f"{min_ratio} to {max_ratio}"


def _format_list(names: Iterable[str]) -> str:
    """Call `format_names` with the length limit of a verdict."""
    return format_names(names, MAX_LIST_LENGTH)
