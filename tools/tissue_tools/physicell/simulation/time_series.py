"""Living and dead cells of each type over time, in the runs that are valid and comparable."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.framework.workspace import compute_digest

from .provenance import Provenance, read_provenance
from .runs import FinishedRun, Run, describe_runs, read_cells_in_domain

CELL_STATES = ("living", "dead")
DIMENSIONS_KEY = "number of dimensions"  # in a Configuration
Outcome = tuple[str, str]  # a cell definition and a state
Configuration = dict[str, str]  # what pooled runs must share, keyed by its name in messages


@dataclass(frozen=True)
class Arm:
    """The cell counts of one arm's runs in one region.

    Attributes
    ----------
    region : str
        Empty unless the export is a cohort.
    name : str
        The name of the arm.
    run_names : list of str
        The runs, in the order of the first axis of `counts`.
    counts : ndarray, shape (n_runs, n_times, n_outcomes)
        Cell counts.
    configuration : Configuration
        What all its runs were simulated with.
    """

    region: str
    name: str
    run_names: list[str]
    counts: Floats
    configuration: Configuration

    def compute_changes(self, time_index: int) -> Floats:
        """Return each run's counts at `time_index` minus its initial counts, shape (n_runs, n_outcomes)."""
        return self.counts[:, time_index] - self.counts[:, 0]


@dataclass(frozen=True)
class CountTimeSeries:
    """The cell counts of an export's valid and comparable runs.

    Attributes
    ----------
    times : list of float
        The simulated times at which every run has a snapshot, in increasing order.
    time_unit : str
        The unit of `times`.
    outcomes : list of Outcome
        The labels of the last axis of each arm's counts.
    arms : list of Arm
        One per region and arm.
    left_out : dict
        The reason for each excluded run, by name.
    is_outdated : bool
        Whether every run predates an edit of its inputs.
    notes : list of str
        Notes for the user.
    """

    times: list[float]
    time_unit: str
    outcomes: list[Outcome]
    arms: list[Arm]
    left_out: dict[str, str]
    is_outdated: bool
    notes: list[str]


@dataclass(frozen=True)
class _RunSeries:
    run: Run
    finished: FinishedRun
    provenance: Provenance
    configuration: Configuration
    counts: dict[float, Counter[Outcome]]  # by time
    removed_cell_count: int  # living in one snapshot and absent from the next


def read_time_series(runs: Sequence[Run], work: Work) -> CountTimeSeries:
    """Read the cell counts of runs, and group them by region and arm.

    A run is excluded if it is invalid or outdated, or differs from most others in duration or configuration.

    Parameters
    ----------
    runs : sequence of Run
        At least one run.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    CountTimeSeries

    Raises
    ------
    TissueError
        If no run is finished.
    """
    completed_count = count(1)

    def try_read_series(run: Run) -> _RunSeries | str:
        try:
            return _read_series(run, work)
        except TissueError as error:
            return str(error)
        finally:
            work.report("Reading the runs", next(completed_count) / len(runs))

    results = dict(zip((run.name for run in runs), work.map(try_read_series, runs), strict=True))
    left_out = {name: result for name, result in results.items() if isinstance(result, str)}
    if not (all_series := [result for result in results.values() if isinstance(result, _RunSeries)]):
        raise TissueError(
            f"No run is finished in {runs[0].export_directory} ({runs[0].name}: {left_out[runs[0].name]}). "
            "In a terminal, the user can run them all with: tissue-replicates simulate DIRECTORY "
            "--physicell PROGRAM"
        )
    is_outdated = all(series.provenance.edited_inputs for series in all_series)
    for find_exclusions in (_find_outdated_runs, _find_other_durations, _find_other_configurations):
        left_out |= dict(find_exclusions(all_series))
        all_series = [series for series in all_series if series.run.name not in left_out]

    times = sorted(set.intersection(*(set(series.counts) for series in all_series)))
    names = {name for series in all_series for counts in series.counts.values() for name, _ in counts}
    outcomes = [(name, state) for name in sorted(names) for state in CELL_STATES]
    arms = [_build_arm(members, times, outcomes) for members in _group_by_arm(all_series)]
    notes = list(_generate_notes(all_series, len(times)))
    time_unit = all_series[0].finished.final_snapshot.time_unit
    return CountTimeSeries(times, time_unit, outcomes, arms, left_out, is_outdated, notes)


def _read_series(run: Run, work: Work) -> _RunSeries:
    """Validate `run`, count the cells of each snapshot, and identify its configuration."""
    finished = run.validate_output()
    counts, removed_cell_count = {}, 0
    living_ids = pl.Series(dtype=pl.Int64)
    for time, snapshot in run.read_snapshots(finished).items():
        work.check()
        cells = read_cells_in_domain(snapshot, finished.settings)
        rows = cells.group_by("type", "dead").len().rows()
        counts[time] = Counter({(name, CELL_STATES[dead]): cell_count for name, dead, cell_count in rows})
        removed_cell_count += int((~living_ids.is_in(cells["id"].implode())).sum())
        living_ids = cells.filter(~pl.col("dead"))["id"]

    provenance = read_provenance(run)
    shared_digests = [provenance.input_digests.get(name) for name in finished.settings.find_input_files()]
    shared_digests += [provenance.input_digests.get(name) for name in run.parameter_files]
    configuration = {
        DIMENSIONS_KEY: "2" if finished.settings.is_2d else "3",
        "PhysiCell version": run.read_version(),
        "settings or input files": compute_digest(finished.settings.serialise_model(), shared_digests),
    }
    if provenance.program_digest:
        configuration["program"] = provenance.program_digest
    return _RunSeries(run, finished, provenance, configuration, counts, removed_cell_count)


def _group_by_arm(all_series: Sequence[_RunSeries]) -> list[list[_RunSeries]]:
    groups = defaultdict(list)
    for series in all_series:
        groups[series.run.tissue.region, series.run.tissue.arm].append(series)
    return list(groups.values())


def _build_arm(members: Sequence[_RunSeries], times: list[float], outcomes: list[Outcome]) -> Arm:
    """Stack the counts of one arm's runs at `times`."""
    tissue = members[0].run.tissue
    counts = [
        [[series.counts[time][outcome] for outcome in outcomes] for time in times] for series in members
    ]
    configuration = {key: value for series in members for key, value in series.configuration.items()}
    run_names = [series.run.name for series in members]
    return Arm(tissue.region, tissue.arm, run_names, np.array(counts, float), configuration)


def _find_outdated_runs(all_series: Sequence[_RunSeries]) -> Iterator[tuple[str, str]]:
    """Yield the name and reason of each run whose inputs were edited, unless that applies to all runs."""
    outdated = [series for series in all_series if series.provenance.edited_inputs]
    if len(outdated) < len(all_series):
        for series in outdated:
            edited_inputs = format_names(series.provenance.edited_inputs, max_length=80)
            yield series.run.name, f"ran before {edited_inputs} was edited"


def _find_other_durations(all_series: Sequence[_RunSeries]) -> Iterator[tuple[str, str]]:
    """Yield the name and reason of each run whose end time is not the most frequent."""
    [(end_time, _)] = Counter(series.finished.end_time for series in all_series).most_common(1)
    for series in all_series:
        if series.finished.end_time != end_time:
            yield series.run.name, f"ends at {series.finished.end_time:g}, and most runs at {end_time:g}"


def _find_other_configurations(all_series: Sequence[_RunSeries]) -> Iterator[tuple[str, str]]:
    """Yield the name and reason of each run whose configuration is not the most frequent in its arm.

    Ties are broken by the frequency in the whole export.
    """
    export_counts = Counter(item for series in all_series for item in series.configuration.items())
    for members in _group_by_arm(all_series):
        for key in dict.fromkeys(key for key, _ in export_counts):
            values = {
                series.run.name: series.configuration[key]
                for series in members
                if key in series.configuration
            }
            if not values:
                continue
            *_, modal_value = max(
                (arm_count, export_counts[key, value], value)
                for value, arm_count in Counter(values.values()).items()
            )
            excluded_names = [name for name, value in values.items() if value != modal_value]
            yield from ((name, f"differs from the rest of its arm in its {key}") for name in excluded_names)
            members = [series for series in members if series.run.name not in excluded_names]


def _generate_notes(all_series: Sequence[_RunSeries], time_count: int) -> Iterator[str]:
    """Yield notes on the settings, on omitted times, on disappearing cells and on unverified inputs."""
    yield from describe_runs({series.run.name: series.finished for series in all_series})
    if any(len(series.counts) > time_count for series in all_series):
        yield "Some runs lack snapshots that others have. Only the times that all have are shown."
    if removed_cell_count := max(series.removed_cell_count for series in all_series):
        yield (
            f"Up to {removed_cell_count:,} living cells of a run disappeared between snapshots: they left "
            "the domain, were ingested or fused, or died and were removed in between. A fall in a living "
            "count is therefore not a count of deaths."
        )
    if names := sorted({name for series in all_series for name in series.provenance.unverified_inputs}):
        yield (
            f"No digest or copy shows which version of {format_names(names, max_length=100)} the runs read, "
            "so only modification times were compared. `tissue-replicates simulate` records digests."
        )
