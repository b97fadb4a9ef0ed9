"""The verdict of `compare_outcomes`: the comparison of the arms as text."""

from collections.abc import Sequence

from tissue_core.names import format_names
from tissue_core.statistics.inference.simulation_outcomes import MAX_PLANNED_RUNS
from tissue_tools.export.samples import REPLICATE_ARM

from .arm_comparison import ArmComparison, Difference, ExperimentComparison, OutcomeKey, Spread
from .time_series import DIMENSIONS_KEY, CountTimeSeries

_MAX_QUOTED_DIFFERENCES = 2  # per arm, to keep the verdict short
_ROUNDING_TOLERANCE_FACTOR = 1.01  # `margin_cells` and `reference` are rounded


def format_verdict(series: CountTimeSeries, experiment: ExperimentComparison) -> str:
    """Describe the equivalence test, each further arm, and the variance components.

    Parameters
    ----------
    series : CountTimeSeries
        The counts of all runs.
    experiment : ExperimentComparison
        The result of `compare_arms` for `series`.

    Returns
    -------
    str
        A few sentences for the user.
    """
    comparisons = dict(experiment.comparisons)
    replicates = comparisons.pop(REPLICATE_ARM, None)
    if series.is_outdated:
        agreement = "the results are outdated: the inputs were edited after these runs. Simulate again."
    else:
        agreement = _format_agreement(replicates, experiment.margin)
    sentences = [f"At {experiment.time:g} {series.time_unit}, {agreement}"]
    regions = dict.fromkeys(arm.region for arm in series.arms)
    if replicates and (skipped_regions := [name for name in regions if name not in replicates.regions]):
        sentences.append(
            f"Regions not tested, for lack of runs: {format_names(skipped_regions, max_length=100)}."
        )
    sentences += [_format_arm(name, comparison) for name, comparison in comparisons.items()]
    sentences += map(_format_spread, experiment.spreads[:1])
    return " ".join(sentences)


def _format_agreement(comparison: ArmComparison | None, margin: float) -> str:
    """Describe the test of the replicates against the source, or say why there is none."""
    if comparison is None:
        return (
            "the replicates cannot be tested against the source: that needs two finished runs of the "
            "replicates and one of the source. Export with include_source=true."
        )
    if DIMENSIONS_KEY in comparison.confounders:
        return (
            "the replicates cannot be tested against the source: one ran in 3D and the other in 2D. To see "
            "what the third dimension changes, compare fractions of the initial counts in the tables."
        )
    if comparison.confounders:
        return (
            "the replicates cannot be tested against the source: their runs differ in "
            f"{' and '.join(comparison.confounders)}. Simulate both arms alike."
        )
    if not comparison.differences:
        return (
            "no cell count of the replicates or the source has changed, so there is no outcome to test. "
            "Choose a later time, or export with your own model as settings_xml."
        )
    margin_text, first = f"the margin of ±{100 * margin:g}%", comparison.differences[0]
    evidence = (
        f"{_format_difference(first)}. {_format_interval(first)}, and the margin ±{first.margin_cells:,.3g}."
    )
    if comparison.equivalent:
        has_floor = any(
            row.margin_cells > _ROUNDING_TOLERANCE_FACTOR * margin * abs(row.reference)
            for row in comparison.differences
        )
        floor_text = " (or one cell, for small changes)" if has_floor else ""
        return f"the replicates agree with the source within {margin_text}{floor_text}: {evidence}"
    if comparison.equivalent is False:
        return f"the replicates do not agree with the source within {margin_text}: {evidence}"
    remedy = (
        f"About {comparison.runs_needed:,} runs of each would decide, if the means and variances hold."
        if comparison.runs_needed
        else f"At these means even {MAX_PLANNED_RUNS:,} runs of each would not decide; reconsider `margin`."
    )
    return (
        f"the test is inconclusive: the runs are too few to tell whether the replicates agree with the "
        f"source within {margin_text}: {evidence} {remedy}"
    )


def _format_arm(name: str, comparison: ArmComparison) -> str:
    """Describe the significant differences of arm `name`, or else its first difference."""
    if not comparison.differences:
        return f"No cell count changed in arm {name} or its reference."
    first = comparison.differences[0]
    if significant := [row for row in comparison.differences if row.differs]:
        text = f"Arm {name} differs from {first.against}: {_format_differences(significant)}."
    else:
        text = (
            f"No difference of arm {name} from {first.against} was detected: {_format_difference(first)}. "
            f"{_format_interval(first)}."
        )
    if comparison.confounders:
        text += f" Their runs also differ in {' and '.join(comparison.confounders)}."
    return text


def _format_spread(spread: Spread) -> str:
    """Describe the fraction of an outcome's variance that is due to the tissue."""
    subject = f"the variance of {_format_outcome(spread)} between replicates"
    if spread.low == 0:
        return (
            f"Of {subject}, between 0% and {spread.high:.0%} is due to the tissue, and the rest to the "
            "simulator's seed."
        )
    if spread.low > 0.99:
        return f"Over 99% of {subject} is due to the tissue."
    return (
        f"Of {subject}, {spread.tissue_share:.0%} ({spread.low:.0%} to {spread.high:.0%}) is due to the "
        "tissue, and the rest to the simulator's seed."
    )


def _format_outcome(outcome: OutcomeKey) -> str:
    region_text = f" in {format_names([outcome.region])}" if outcome.region else ""
    return f"{outcome.state} {format_names([outcome.cell_type])} cells{region_text}"


def _format_difference(row: Difference) -> str:
    """Describe both mean changes, with the initial counts if they differ and else the relative difference."""
    text = f"{_format_outcome(row)} changed by {row.mean:+,.1f} against {row.reference:+,.1f}"
    if row.start != row.reference_start:
        return f"{text}, from {row.start:,g} and {row.reference_start:,g} at the start"
    if row.reference and row.mean * row.reference >= 0:
        return f"{text} ({row.mean / row.reference - 1:+.0%})"
    return text


def _format_differences(rows: Sequence[Difference]) -> str:
    omitted_count = len(rows) - _MAX_QUOTED_DIFFERENCES
    text = "; ".join(map(_format_difference, rows[:_MAX_QUOTED_DIFFERENCES]))
    return f"{text}; and {omitted_count} more" if omitted_count > 0 else text


def _format_interval(row: Difference) -> str:
    return f"The 95% interval of the difference is {row.low:+,.1f} to {row.high:+,.1f} cells"
