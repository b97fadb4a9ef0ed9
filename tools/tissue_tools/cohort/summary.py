"""The result of run_cohort: a summary whose size does not grow with the number of regions."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.tool import Result
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.readers.cell_types import normalise_spelling

from .contacts import describe_ignored_radius
from .discovery import DiscoveryResult
from .groups import GroupComparisonResult, compare_cohort_groups
from .schemas import Cohort
from .store import PICTURE_FILENAME, TABLE_FILENAME

# These bound the size of the result. The table has every message in full.
_MAX_MESSAGE_COUNT = 4  # each of failures, errors and notes from regions
_MAX_MESSAGE_LENGTH = 300  # characters


class CohortRunResult(Result):
    cohort_id: str
    directory: str
    table: str = Field(description="CSV file with each region's statistics, verdict and ids.")
    seed: int
    n_regions: int
    n_passed: int
    n_failed: int = Field(description="Regions whose replicates do not match them.")
    n_errors: int = Field(description="Regions that could not be run.")
    n_resumed: int = Field(description="Regions that an earlier call had finished.")
    n_skipped: int = Field(description="Files and subdirectories that were not read.")
    left_out: dict[str, int] = Field(description="Rows left out, by reason, over all regions that were run.")
    failed: dict[str, str] = Field(description="The first few failed regions, with their verdicts.")
    errors: dict[str, str] = Field(description="The first few regions with errors, and the causes.")
    type_counts: dict[str, int] = Field(description="Cells of each type, over all regions that were run.")
    comparison: GroupComparisonResult | None = Field(
        default=None, description="The comparison of the groups on the named contact."
    )
    patch_prior: list[float] | None = Field(
        description="Typical compartment length in µm and smoothness, for later fits."
    )


def summarise_cohort(
    cohort: Cohort, directory: Path, resumed_count: int, discovery: DiscoveryResult, contact: ContactOptions
) -> CohortRunResult:
    """Summarise a stored cohort.

    Parameters
    ----------
    cohort : Cohort
        The record of all regions.
    directory : Path
        The cohort's directory, whose name is its id.
    resumed_count : int
        The number of regions that were read from checkpoints.
    discovery : DiscoveryResult
        Supplies the skipped files, and the notes on the source and the sample sheet.
    contact : ContactOptions
        The contact options of the call.

    Returns
    -------
    CohortRunResult
        The summary, without a comparison of groups (see `add_group_comparison`).
    """
    errors = cohort.errors
    failure_verdicts = {
        entry.labels.region: entry.outcome.verdict
        for entry in cohort.entries
        if entry.outcome and not entry.outcome.passes
    }
    type_counts: Counter[str] = Counter()
    dropped_row_counts: Counter[str] = Counter()
    for result in cohort.region_results:
        type_counts.update(result.type_counts)
        dropped_row_counts.update(result.left_out)
    patch_prior = cohort.patch_prior
    return CohortRunResult(
        cohort_id=directory.name,
        directory=str(directory),
        table=str(directory / TABLE_FILENAME),
        seed=cohort.seed,
        n_regions=len(cohort.entries),
        n_passed=len(cohort.region_results) - len(failure_verdicts),
        n_failed=len(failure_verdicts),
        n_errors=len(errors),
        n_resumed=resumed_count,
        n_skipped=len(discovery.skipped_names),
        left_out=dict(dropped_row_counts),
        failed=_truncate_messages(failure_verdicts),
        errors=_truncate_messages(errors),
        type_counts=dict(sorted(type_counts.items())),
        patch_prior=[round_significant(value) for value in patch_prior] if patch_prior else None,
        notes=[
            *discovery.notes,
            *describe_ignored_radius(contact),
            *_describe_unmeasured_contact(cohort, contact),
            *_describe_spelling_variants(type_counts),
            *_summarise_region_notes(cohort),
            "Verdicts say how well replicates match their region, and are not significance tests. The "
            "study's sample size is its number of patients, not of replicates.",
        ],
        pictures=[str(directory / PICTURE_FILENAME)],
        next_step=_format_next_step(directory.name, has_errors=bool(errors)),
    )


def add_group_comparison(
    summary: CohortRunResult, workspace: Workspace, cohort: Cohort, contact: ContactOptions, work: Work
) -> None:
    """Add the comparison of a cohort's groups to its summary, if it has groups and a contact was named.

    If the groups cannot be compared, the reason becomes a note, so the caller still gets the summary.

    Parameters
    ----------
    summary : CohortRunResult
        Modified in place.
    workspace : Workspace
        Holds the regions' models, and receives the comparison's table and plot.
    cohort : Cohort
        The record of all regions.
    contact : ContactOptions
        The contact to compare.
    work : Work
        The thread count and cancellation check. No progress is reported.
    """
    if not any(entry.labels.group for entry in cohort.entries):
        return
    if not contact.get_pairs():
        summary.next_step += " compare_groups tests whether the groups differ in a contact."
        return
    try:
        comparison = compare_cohort_groups(workspace, cohort, contact, replace(work, report=Work().report))
    except TissueError as error:
        summary.notes.append(f"The groups were not compared. {error}")
        return
    summary.comparison = comparison.model_copy(update={"notes": [], "pictures": [], "next_step": ""})
    summary.notes += comparison.notes
    summary.pictures += comparison.pictures
    summary.next_step += f" {comparison.next_step}"


def _format_next_step(cohort_id: str, *, has_errors: bool) -> str:
    retry = "Fix the regions in `errors` and repeat the call: the others are not run again. "
    return (
        f'{retry if has_errors else ""}export_replicates(replicates="{cohort_id}") exports all regions with '
        f'the same PhysiCell ids. list_workspace(cohort="{cohort_id}") gives every region\'s statistics, and '
        "the ids for its compare_statistics report."
    )


def _describe_unmeasured_contact(cohort: Cohort, contact: ContactOptions) -> list[str]:
    """Return a note if a contact was named and no region has both of its types."""
    pairs = contact.get_pairs()
    if not pairs or any(result.contact for result in cohort.region_results):
        return []
    return [f"No region has both of {format_names(pairs[0])}, so their contact is not in the table."]


def _describe_spelling_variants(type_names: Collection[str]) -> list[str]:
    """Return a note on types that differ only in spelling, which the reader merges only within a region."""
    spelling_counts = Counter(map(normalise_spelling, type_names))
    variants = [name for name in type_names if spelling_counts[normalise_spelling(name)] > 1]
    if not variants:
        return []
    variant_list = format_names(sorted(variants, key=normalise_spelling), max_length=200)
    return [
        f"Some types differ only in spelling: {variant_list}. They were kept as different types. "
        "To merge them, give a type_map that names each spelling."
    ]


def _summarise_region_notes(cohort: Cohort) -> list[str]:
    """Return one line for each of the most frequent note codes, quoting the first region that has it."""
    notes_by_code: dict[str, dict[str, str]] = {}
    for entry in cohort.entries:
        if result := entry.outcome:
            # Before format 3, notes had no codes, so only identical ones are grouped.
            for code, note in zip(result.note_codes or result.notes, result.notes, strict=True):
                notes_by_code.setdefault(code, {})[entry.labels.region] = note
    lines = []
    for notes_by_region in sorted(notes_by_code.values(), key=len, reverse=True)[:_MAX_MESSAGE_COUNT]:
        region, note = next(iter(notes_by_region.items()))
        other_count = len(notes_by_region) - 1
        if not other_count:
            lines.append(f"{region}: {note}")
        elif len(set(notes_by_region.values())) == 1:
            lines.append(f"{region} and {other_count} more: {note}")
        else:  # the numbers in one region's note do not apply to the others
            lines.append(f"{region}: {note} The table has a similar note for {other_count} more.")
    return lines


def _truncate_messages(messages_by_region: dict[str, str]) -> dict[str, str]:
    """Limit the number of messages, and the length of each."""
    return {
        region: message if len(message) <= _MAX_MESSAGE_LENGTH else f"{message[:_MAX_MESSAGE_LENGTH]}…"
        for region, message in list(messages_by_region.items())[:_MAX_MESSAGE_COUNT]
    }
