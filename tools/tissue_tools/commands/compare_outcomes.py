"""The tool `compare_outcomes`, which compares the arms of an export after their PhysiCell runs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Annotated

from pydantic import Field

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.statistics.inference.simulation_outcomes import DEFAULT_MARGIN
from tissue_core.work import Work
from tissue_tools.export.manifest import Export, open_physicell_export
from tissue_tools.export.samples import REPLICATE_ARM, SOURCE_ARM
from tissue_tools.framework.progress import scale_progress
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.parameters import Location
from tissue_tools.physicell.simulation.arm_comparison import (
    Difference,
    ExperimentComparison,
    Spread,
    compare_arms,
)
from tissue_tools.physicell.simulation.messages import format_verdict
from tissue_tools.physicell.simulation.runs import Run, list_runs
from tissue_tools.physicell.simulation.tables import format_count_table, format_mean_table
from tissue_tools.physicell.simulation.time_series import CELL_STATES, CountTimeSeries, read_time_series
from tissue_tools.plotting.outcomes import plot_outcomes
from tissue_tools.plotting.templates import render_template

# These limits keep the result short. The report and the tables are complete.
_MAX_LISTED_OUTCOMES = 4  # per arm
_MAX_LISTED_EXCLUSIONS = 12
_MAX_PLOTTED_TYPES = 4


class OutcomesResult(Result):
    agrees: bool | None = Field(
        description="Whether the replicates change as the source does, within `margin`. Null if inconclusive."
    )
    verdict: str
    margin: float
    runs_needed: int | None = Field(description="Runs of each arm that would decide, if inconclusive.")
    time: float
    arms: dict[str, int] = Field(description="Runs read, by arm.")
    arm_meanings: dict[str, str]
    differences: list[Difference] = Field(description="The first few of each arm.")
    spread: list[Spread] = Field(description="For the outcomes that changed most.")
    n_left_out: int
    left_out: dict[str, str] = Field(description="The first few runs that were not read, with the reason.")
    table: str = Field(description="CSV file: means and 95% intervals by arm, time, type and state.")
    runs_table: str = Field(description="CSV file: every run's counts.")
    report: str = Field(description="Path of a self-contained HTML report.")


@define_tool("Compare the outcomes of simulations")
def compare_outcomes(
    workspace: Workspace,
    runs: Annotated[Location, Field(description="A PhysiCell export's directory, after its runs.")],
    *,
    time: Annotated[
        float | None, Field(ge=0, description="Simulated time to test; default: the end.")
    ] = None,
    region: Annotated[str | None, Field(description="One region of a cohort's export.")] = None,
    margin: Annotated[
        float, Field(gt=0, le=1, description="Equivalence margin, as a fraction of the source's change.")
    ] = DEFAULT_MARGIN,
    work: Work = Work(),
) -> OutcomesResult:
    """Reads finished PhysiCell runs: living and dead cells of each type over time, by arm. Tests whether the
    replicates change as the source does, how each arm differs, and how much variance is due to the tissue or
    the seed. It starts no runs.
    """
    export = open_physicell_export(workspace, runs)
    series = read_time_series(_select_runs(workspace, export, region), scale_progress(work, 0, 0.9))
    experiment = compare_arms(series, _select_time(series, time), margin)
    verdict = format_verdict(series, experiment)
    notes = [*series.notes, *_generate_notes(series)]
    run_counts = Counter(arm.name for arm in series.arms for _ in arm.run_names)
    arm_descriptions = export.manifest.arms

    picture = _plot_experiment(series, experiment, arm_descriptions)
    report = render_template(
        "outcomes.html",
        name=export.directory.resolve().name,
        picture=picture,
        verdict=verdict,
        series=series,
        experiment=experiment,
        runs=run_counts,
        arm_descriptions=arm_descriptions,
        notes=notes,
    )

    def save_report(stem: str, suffix: str, data: bytes) -> str:
        return str(workspace.write_content_addressed("reports", stem, suffix, data))

    return OutcomesResult(
        agrees=experiment.agrees,
        verdict=verdict,
        margin=margin,
        runs_needed=experiment.runs_needed,
        time=experiment.time,
        arms=run_counts,
        arm_meanings=arm_descriptions,
        differences=[
            difference
            for comparison in experiment.comparisons.values()
            for difference in comparison.differences[:_MAX_LISTED_OUTCOMES]
        ],
        spread=experiment.spreads[:_MAX_LISTED_OUTCOMES],
        n_left_out=len(series.left_out),
        left_out=dict(islice(series.left_out.items(), _MAX_LISTED_EXCLUSIONS)),
        table=save_report("outcomes", ".csv", format_mean_table(series)),
        runs_table=save_report("runs", ".csv", format_count_table(series)),
        report=save_report("outcomes", ".html", report.encode()),
        notes=notes,
        pictures=[workspace.save_picture("outcomes", picture)],
        next_step="Give the user the verdict, any runs that were left out, and the report's path.",
    )


def _select_runs(workspace: Workspace, export: Export, region: str | None) -> list[Run]:
    """Return the runs of `region`, or all runs if it is None."""
    if runs := [run for run in list_runs(workspace, export) if region in (None, run.tissue.region)]:
        return runs
    regions = dict.fromkeys(tissue.region for tissue in export.manifest.tissues if tissue.region)
    remedy = f"Choose from {format_names(regions)}." if regions else "It is not a cohort, so omit `region`."
    raise TissueError(f"region={format_names([region or ''])} is not in the export. {remedy}")


def _select_time(series: CountTimeSeries, time: float | None) -> float:
    """Return `time` if every run has a snapshot of it, or the last common time if it is None."""
    if time is None:
        return series.times[-1]
    if time not in series.times:
        choices = format_names((f"{choice:g}" for choice in series.times), max_length=200)
        raise TissueError(f"Not every run has a snapshot at time={time:g}. Choose a time from {choices}.")
    return time


def _generate_notes(series: CountTimeSeries) -> Iterator[str]:
    """Yield notes on what the comparison and its picture omit."""
    if series.left_out:
        yield (
            f"Runs left out: {len(series.left_out)} ({format_names(series.left_out, max_length=100)}). If "
            "their failure depended on their outcome, the remaining runs are a biased sample."
        )
    if any(arm.name == SOURCE_ARM and len(arm.run_names) == 1 for arm in series.arms):
        yield "With one run of the source, the variance due to the seed is unknown. See source_runs."
    if len({arm.region for arm in series.arms}) > 1:
        yield "The picture shows one region; `region` selects another. The tables have all regions."


def _plot_experiment(
    series: CountTimeSeries, experiment: ExperimentComparison, arm_descriptions: Mapping[str, str]
) -> bytes:
    """Return a PNG of the types that changed most, in the region that determines the verdict."""
    replicates = experiment.comparisons.get(REPLICATE_ARM)
    differences = replicates.differences if replicates else []
    region = next((row.region for row in differences if row.region), series.arms[0].region)
    arms = [arm for arm in series.arms if arm.region == region]

    time_varying_types = {
        cell_type
        for index, (cell_type, _) in enumerate(series.outcomes)
        if any(arm.counts[:, :, index].std(axis=1).any() for arm in arms)
    }
    cell_types = [
        name for name in experiment.cell_types if name in time_varying_types
    ] or experiment.cell_types
    panels = {
        f"{cell_type}, {state}": [arm.counts[:, :, series.outcomes.index((cell_type, state))] for arm in arms]
        for cell_type, state in product(cell_types[:_MAX_PLOTTED_TYPES], CELL_STATES)
    }
    # Only the names of additional arms (arm2, arm3, ...) need a description.
    legends = {
        arm.name: f"{arm.name}: {arm_descriptions.get(arm.name, '')}"
        if arm.name.startswith("arm")
        else arm.name
        for arm in arms
    }
    margin_text = f"±{100 * experiment.margin:g}%"
    title = {
        True: f"The replicates agree with the source within {margin_text}",
        False: f"The replicates do not agree with the source within {margin_text}",
        None: "Outcomes by arm",
    }[experiment.agrees]
    if region:
        title += f" (shown: {region})"
    return plot_outcomes(title, series.times, series.time_unit, experiment.time, legends, panels)
