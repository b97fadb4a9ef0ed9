"""run_colocalisation_test: test whether contact between cell types differs from chance."""

from typing import Annotated, Self

from pydantic import BaseModel, Field

from tissue_core.limits import MAX_NULLS
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics import ContactRule
from tissue_core.statistics.inference.colocalisation import (
    MIN_NULL_COUNT,
    ColocalisationResult,
    PairTest,
    assess_colocalisation,
)
from tissue_core.statistics.inference.null_models import NullModelName
from tissue_core.work import Work
from tissue_tools.framework.csv_escaping import format_csv_table
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.ignored_options import describe_ignored_options
from tissue_tools.options.parameters import Picture, Seed, Source, resolve_seed
from tissue_tools.plotting.colocalisation import plot_colocalisation
from tissue_tools.readers import ReadOptions, read_region

_MAX_LISTED_PAIRS = 12  # keeps the result short; the CSV table lists all
_QUESTION_ENDINGS = {
    "shift": "than if the two types were independent, each clustered as it is? "
    "Neither clustering alone nor cell density counts as contact or avoidance.",
    "region": "than if types were shuffled over the whole region? Sharing a compartment counts as contact, "
    "and lying in different ones as avoidance.",
    "local": "than if types were shuffled only among cells of similar local density and composition? "
    "Only contact beyond the architecture of the tissue counts.",
}


class PairSummary(BaseModel):
    contact_from: str
    contact_to: str
    observed: float = Field(description="Fraction of contact_from cells in contact with a contact_to cell.")
    expected: float
    effect: float | None = Field(description="Observed over expected.")
    effect_low: float | None = Field(description="Lower end of the effect's 95% interval, corrected as p is.")
    effect_high: float | None
    p_value: float = Field(description="Two-sided, and corrected for the number of pairs tested.")

    @classmethod
    def from_pair_test(cls, test: PairTest) -> Self:
        low, high = (
            (_round_unless_threshold(bound, 1) for bound in test.interval) if test.interval else (None, None)
        )
        return cls(
            contact_from=test.source,
            contact_to=test.target,
            observed=round_significant(test.observed),
            expected=round_significant(test.expected),
            effect=None if test.effect is None else round_significant(test.effect),
            effect_low=low,
            effect_high=high,
            p_value=_round_unless_threshold(test.p_value, SIGNIFICANCE_LEVEL),
        )


class ColocalisationTestResult(Result, PairSummary):
    """The values are the named pair's, or else those of the most significant pair."""

    question: str
    verdict: str
    null: NullModelName
    envelope_p_value: float = Field(description="Of this pair over all distances.")
    n_pairs: int
    n_significant: int
    pairs: list[PairSummary] = Field(description="With no pair named: the strongest of those with p ≤ 0.05.")
    table: str | None = Field(description="With no pair named: path of a CSV of all.")
    n_null: int
    seed: int
    n_cells: int


@define_tool("Test cell types for colocalisation")
def run_colocalisation_test(
    workspace: Workspace,
    source: Source,
    *,
    contact: ContactOptions = ContactOptions(),
    null: Annotated[
        NullModelName,
        Field(
            description="shift: keep each type's clustering. Or shuffle types over the region, or locally."
        ),
    ] = "shift",
    n_null: Annotated[int, Field(ge=MIN_NULL_COUNT, le=MAX_NULLS, description="Null samples.")] = 999,
    seed: Seed = None,
    reading: ReadOptions = ReadOptions(),
    picture: Picture = True,
    work: Work = Work(),
) -> ColocalisationTestResult:
    """Tests whether one type is in contact with another more or less than by chance, in one region. With no
    pair named it tests all, corrected for their number.
    """
    named_pairs, rule = contact.get_pairs(), ContactRule(contact.contact_radius, contact.touching)
    region, seed = read_region(str(source), reading, workspace.resolve_input_path, work), resolve_seed(seed)
    test = assess_colocalisation(
        region.cells, named_pairs, null=null, contact=rule, n_null=n_null, seed=seed, work=work
    )
    pairs = [PairSummary.from_pair_test(pair) for pair in test.pairs]
    significant_pairs = [pair for pair in pairs if pair.p_value <= SIGNIFICANCE_LEVEL]
    table_path = None
    if not named_pairs:
        table = format_csv_table(PairSummary.model_fields, (dict(pair).values() for pair in pairs))
        table_path = str(workspace.write_content_addressed("tables", "colocalisation", ".csv", table))
    notes = [*region.notes, "This is one region. To generalise, compare patients with run_cohort."]
    if test.null != null:
        notes.append(
            "Shifts preserve a type's contact with itself, so this pair was tested with null='region'."
        )
    if contact.touching:
        notes += describe_ignored_options(
            contact, "contact_radius", reason="with touching, sizes decide contact"
        )
    return ColocalisationTestResult(
        **dict(pairs[0]),
        question=_format_question(test, is_pair_named=bool(named_pairs)),
        verdict=_format_verdict(test, len(significant_pairs)),
        null=test.null,
        envelope_p_value=_round_unless_threshold(test.envelope.p_value, SIGNIFICANCE_LEVEL),
        n_pairs=len(pairs),
        n_significant=len(significant_pairs),
        pairs=[] if named_pairs else significant_pairs[:_MAX_LISTED_PAIRS],
        table=table_path,
        n_null=n_null,
        seed=seed,
        n_cells=len(region.cells),
        notes=notes,
        pictures=[workspace.save_picture("colocalisation", plot_colocalisation(test))] if picture else [],
        next_step="Tell the user the question with the verdict. Each `null` asks another question.",
    )


def _round_unless_threshold(value: float, threshold: float) -> float:
    """Round `value`, unless that would make it equal to the `threshold` that decides the verdict."""
    return value if round_significant(value) == threshold else round_significant(value)


def _explain_untested(test: ColocalisationResult) -> str | None:
    """Return the cause and the remedy if the data allow no test."""
    remedy = "Use contact_radius instead of touching" if test.contact.touching else "Raise contact_radius"
    if not test.has_contacts:
        return f"no two cells are in contact ({test.contact}). {remedy}, or check the unit of the positions."
    if not test.is_identifiable:
        return (
            "with only two cell types, clustering of one cannot be told from avoidance of the other. "
            "Include the other cells of the tissue, or use null='region' to test whether the two segregate."
        )
    if not any(pair.observed or pair.expected_range[1] for pair in test.pairs):
        return f"no contact ({test.contact}) is observed or expected for these types. {remedy}."
    return None


def _format_question(test: ColocalisationResult, is_pair_named: bool) -> str:
    """State the question that the test's null model answers."""
    subject = "Is any type in contact with another"
    if is_pair_named:
        subject = f"Are {test.pairs[0].source!r} cells in contact with {test.pairs[0].target!r} cells"
    return f"{subject} ({test.contact}) more or less often {_QUESTION_ENDINGS[test.null]}"


def _format_verdict(test: ColocalisationResult, significant_count: int) -> str:
    """State the result, with the values of the most significant pair."""
    if reason := _explain_untested(test):
        return f"Nothing was tested: {reason}"
    pair, pair_count = test.pairs[0], len(test.pairs)
    low, high = (f"{fraction:.1%}" for fraction in pair.expected_range)
    expected = low if low == high else f"{low} to {high}"
    details = (
        f"{pair.observed:.1%} of {pair.source!r} cells are in contact with {pair.target!r}, "
        f"against {expected} expected (p = {pair.p_value:.3g})."
    )
    if not significant_count:
        prefix = "The pair closest to significance: " if pair_count > 1 else ""
        return f"No departure from chance detected, which is not proof of none. {prefix}{details}"
    prefix = ""
    if pair_count > 1:
        prefix = f"{significant_count} of {pair_count} pairs depart from chance. The most significant: "
    return f"{prefix}{'More' if pair.z > 0 else 'Less'} contact than chance. {details}"
