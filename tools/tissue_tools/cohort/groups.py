"""Compares a cohort's groups on one contact, with the patient as the sampling unit."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.group_tests import (
    GroupTests,
    PairTest,
    assess_groups,
    estimate_mean_interval,
)
from tissue_core.statistics.inference.variance_components import make_fraction_sample
from tissue_core.work import Work
from tissue_tools.framework.csv_escaping import format_csv_table
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.tool import Result
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.plotting.groups import plot_groups

from .contacts import (
    ContactQuery,
    PatientsByGroup,
    RegionSummary,
    measure_patients,
    sum_counts,
    summarise_regions,
)
from .metadata import normalise_label
from .schemas import Cohort

MAX_GROUP_COUNT = 12  # every pair of groups has a permutation test, and 12 groups have 66 pairs
# These bound the size of the result. The pairs with the smallest p-values are kept.
_MAX_LISTED_PAIR_COUNT = 10
_MAX_VERDICT_PAIR_COUNT = 3
_PATIENT_TABLE_COLUMNS = ("group", "patient", "n_regions", "cells", "in_contact", "share")


class GroupMean(BaseModel):
    group: str
    n_patients: int
    n_regions: int
    mean: float
    low: float = Field(description="`low` to `high` is the 95% interval of the mean.")
    high: float


class GroupPair(BaseModel):
    group: str
    against: str
    ratio: float | None = Field(description="The ratio of their means; `low` to `high` is its 95% interval.")
    low: float | None
    high: float | None
    p_value: float = Field(description="Corrected for the number of pairs.")
    differs: bool = Field(description="Whether their distributions differ.")
    means_differ: bool


class GroupComparisonResult(Result):
    verdict: str
    p_value: float = Field(description="From the joint test of all groups.")
    groups: list[GroupMean]
    pairs: list[GroupPair]
    table: str = Field(description="CSV file with each patient's contact.")


def compare_cohort_groups(
    workspace: Workspace, cohort: Cohort, contact: ContactOptions, work: Work
) -> GroupComparisonResult:
    """Test whether a cohort's groups differ in a contact fraction, jointly and then in pairs.

    Parameters
    ----------
    workspace : Workspace
        Holds the regions' models, and receives the table of patients and the plot.
    cohort : Cohort
        The record of all regions.
    contact : ContactOptions
        The two cell types, and the definition of contact.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    GroupComparisonResult
        The verdict, each group's mean, and the pairs in order of p-value.

    Raises
    ------
    TissueError
        If the contact is invalid, or the cohort lacks 2 to `MAX_GROUP_COUNT` groups of two or more patients.
    """
    regions = summarise_regions(cohort)
    if not any(region.labels.group for region in regions):
        raise TissueError(
            "The cohort has no groups. Repeat run_cohort with a sample_sheet or a group_column."
        )
    query = ContactQuery.from_options(contact, regions)
    notes = []
    if errors := cohort.errors:
        notes.append(
            f"Regions that could not be run are in no group: {format_names(errors, max_length=200)}."
        )
    groups = _select_comparable_groups(measure_patients(workspace, regions, query, notes, work), notes)

    samples = {
        name: make_fraction_sample(*sum_counts(patients.values())) for name, patients in groups.items()
    }
    tests = assess_groups(list(samples.values()), work=work)
    # Where the data give no bound, the interval is the whole range of a fraction.
    intervals = {name: estimate_mean_interval(sample) or (0.0, 1.0) for name, sample in samples.items()}
    means = [
        GroupMean(
            group=name,
            n_patients=len(patients),
            n_regions=sum(len(patient.cell_counts) for patient in patients.values()),
            mean=round_significant(samples[name].mean),
            low=round_significant(intervals[name][0]),
            high=round_significant(min(intervals[name][1], 1.0)),
        )
        for name, patients in groups.items()
    ]
    pair_tests = sorted(tests.pairs, key=lambda pair_test: pair_test.p_value)
    pairs = [_summarise_pair(pair_test, list(groups), tests.p_value) for pair_test in pair_tests]

    fractions = {name: sample.values for name, sample in samples.items()}
    picture = plot_groups(f"The {query}: p = {tests.p_value:.2g}", fractions, intervals)
    table_path = workspace.write_content_addressed("reports", "patients", ".csv", _format_patient_csv(groups))
    return GroupComparisonResult(
        verdict=_format_verdict(query, tests, pairs) + _format_absent_type_warning(query, regions),
        p_value=round_significant(tests.p_value),
        groups=means,
        pairs=pairs[:_MAX_LISTED_PAIR_COUNT],
        table=str(table_path),
        notes=[*notes, *_describe_tests(tests)],
        pictures=[workspace.save_picture("groups", picture)],
        next_step="Give the user the verdict. estimate_power says how many patients an effect requires.",
    )


def _select_comparable_groups(groups: PatientsByGroup, notes: list[str]) -> PatientsByGroup:
    """Return the named groups that have two or more patients, and append notes on the rest."""
    named_groups = {name: patients for name, patients in groups.items() if name}
    if ungrouped_patients := groups.get(""):
        patient_list = format_names(ungrouped_patients, max_length=200)
        notes.append(f"Patients in no group are left out: {patient_list}.")
    comparable_groups = {name: patients for name, patients in named_groups.items() if len(patients) >= 2}
    if excluded_names := [name for name in named_groups if name not in comparable_groups]:
        notes.append(f"Groups of one patient are left out: {format_names(excluded_names, max_length=200)}.")
    if not 2 <= len(comparable_groups) <= MAX_GROUP_COUNT:
        message = (
            f"A comparison requires 2 to {MAX_GROUP_COUNT} groups of two or more patients, and this cohort "
            f"has {len(comparable_groups)}. More regions or replicates of one patient cannot replace "
            "patients. Add patients, or give run_cohort another group_column."
        )
        raise TissueError(" ".join([message, *notes]))
    return comparable_groups


def _summarise_pair(test: PairTest, group_names: Sequence[str], joint_p_value: float) -> GroupPair:
    """Round a pair's statistics. The pair differs only if the joint test is significant too."""
    return GroupPair(
        group=group_names[test.second],
        against=group_names[test.first],
        ratio=test.ratio and round_significant(test.ratio),
        low=test.low and round_significant(test.low),
        high=test.high and round_significant(test.high),
        p_value=round_significant(test.p_value),
        differs=max(test.p_value, joint_p_value) <= SIGNIFICANCE_LEVEL,
        means_differ=max(test.p_value, test.mean_p_value, joint_p_value) <= SIGNIFICANCE_LEVEL,
    )


def _format_patient_csv(groups: PatientsByGroup) -> bytes:
    """Return a CSV table with each patient's counts and contact fraction."""
    rows = [
        (
            group,
            name,
            len(patient.cell_counts),
            int(patient.cell_counts.sum()),
            int(patient.contact_counts.sum()),
            round_significant(patient.fraction),
        )
        for group, patients in groups.items()
        for name, patient in patients.items()
    ]
    return format_csv_table(_PATIENT_TABLE_COLUMNS, rows)


def _describe_tests(tests: GroupTests) -> list[str]:
    """Return notes on the pairs that are listed, and on the assumptions of `tests`."""
    notes = []
    if len(tests.pairs) > _MAX_LISTED_PAIR_COUNT:
        notes.append(
            f"Of {len(tests.pairs)} pairs, the {_MAX_LISTED_PAIR_COUNT} with the lowest p-values are listed."
        )
    if not all(pair.is_permuted for pair in tests.pairs):
        notes.append(
            "Where groups have too few patients for any permutation to be significant, p is from Welch's t "
            "test, which assumes that their means are about lognormal."
        )
    notes.append(
        "Each patient counts once, with their real regions pooled. Replicates are not counted. Contact also "
        "rises with the number of contact_to cells, so this is not a test of attraction."
    )
    return notes


def _format_verdict(query: ContactQuery, tests: GroupTests, pairs: Sequence[GroupPair]) -> str:
    """State the result of the joint test and, if it is significant, the first pairs that differ."""
    p_text = f"p = {tests.p_value:.2g}"
    if tests.p_value > SIGNIFICANCE_LEVEL:
        if not all(pair.is_permuted for pair in tests.pairs):
            return f"There are too few patients to decide whether the groups differ in the {query}: {p_text}."
        return (
            f"No difference between the groups was found in the {query}: {p_text}. That does not show that "
            "there is none; the intervals say what remains possible."
        )
    findings = [_format_pair(pair) for pair in pairs if pair.differs]
    detail = "; ".join(findings[:_MAX_VERDICT_PAIR_COUNT])
    if not findings:
        detail = "No single pair does, after correction for the number of pairs"
    elif len(findings) > _MAX_VERDICT_PAIR_COUNT:
        detail += f"; and {len(findings) - _MAX_VERDICT_PAIR_COUNT} more pairs differ"
    return f"The groups differ in the distribution of the {query}: {p_text}. {detail}."


def _format_pair(pair: GroupPair) -> str:
    """Describe a pair that differs. The ratio is stated only if the means differ significantly."""
    group, reference_group = format_names([pair.group]), format_names([pair.against])
    if pair.means_differ:
        return (
            f"{group} has {pair.ratio:.3g} times the mean of {reference_group} "
            f"(95% interval {pair.low:.3g} to {pair.high:.3g})"
        )
    return (
        f"{group} and {reference_group} differ in distribution (p = {pair.p_value:.2g}), but the data do not "
        "establish which has the higher average"
    )


def _format_absent_type_warning(query: ContactQuery, regions: Sequence[RegionSummary]) -> str:
    """Return a sentence on groups without any `query.to_type` cell, which may use a synonym, or ""."""
    keys_with_type = {
        normalise_label(region.labels.group) for region in regions if region.type_counts.get(query.to_type)
    }
    group_names = {region.labels.group for region in regions} - {""}
    groups_without_type = sorted(name for name in group_names if normalise_label(name) not in keys_with_type)
    if not groups_without_type:
        return ""
    return (
        f" No region of {format_names(groups_without_type, max_length=200)} has a cell named "
        f"{format_names([query.to_type])}: if the type has another name there, this result is invalid until "
        "type_map merges the names."
    )
