"""The tool `simulate`, which runs an export in the user's PhysiCell. It is not exposed through MCP."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import Annotated, override

from filelock import FileLock, Timeout
from pydantic import Field

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.export.manifest import open_physicell_export
from tissue_tools.framework.shell_quoting import format_command_line
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.parameters import Location
from tissue_tools.physicell.simulation.process_runner import (
    execute_runs,
    find_program,
    get_log_path,
    read_log_tail,
    wait_for_orphan_processes,
)
from tissue_tools.physicell.simulation.provenance import compute_file_digest, read_provenance
from tissue_tools.physicell.simulation.runs import FinishedRun, Run, describe_runs, list_runs

_MAX_QUOTED_LOG_LENGTH = 200  # characters of a log's last line that a result quotes


class SimulationResult(Result):
    runs: str = Field(description="The export's directory.")
    n_runs: int
    n_finished: int
    n_resumed: int = Field(description="Runs that were finished already.")
    failed: dict[str, str] = Field(description="The cause of each failed run.")

    @property
    @override
    def complete(self) -> bool:
        return not self.failed


@define_tool("Run an export in PhysiCell")
def simulate(
    workspace: Workspace,
    export: Annotated[Location, Field(description="The directory of a PhysiCell export.")],
    *,
    physicell: Annotated[Location, Field(description="The program that your PhysiCell project builds.")],
    jobs: Annotated[
        int | None, Field(ge=1, description="Simultaneous runs; default: enough to use all cores.")
    ] = None,
    work: Work = Work(),
) -> SimulationResult:
    """Runs every tissue of an export in PhysiCell. Repeating the command runs only those that are unfinished,
    that failed, or whose inputs or program have changed.
    """
    physicell_export = open_physicell_export(workspace, export)
    program = find_program(physicell)
    runs, directory = list_runs(workspace, physicell_export), physicell_export.directory.resolve()
    _check_output_directories(runs, directory)

    with _lock_export(directory):
        wait_for_orphan_processes(runs, work)
        states = _read_states(runs, work)
        program_digest = compute_file_digest(program)
        pending_runs = [
            run for run in runs if isinstance(states[run.name], str) or not _is_current(run, program_digest)
        ]
        max_processes = jobs or max(1, work.workers // max(run.thread_count for run in runs))
        exit_codes = execute_runs(program, _order_round_robin(pending_runs), max_processes, work)
        states |= _read_states(pending_runs, work)

    failures = {
        run.name: _describe_failure(run, reason, exit_codes[run.name])
        for run in pending_runs
        if isinstance(reason := states[run.name], str)
    }
    finished_runs = {name: state for name, state in states.items() if isinstance(state, FinishedRun)}
    retry_hint = "Fix the cause and repeat the command: finished runs are kept. " if failures else ""
    outcomes_command = format_command_line(["outcomes", str(directory)])
    return SimulationResult(
        runs=str(directory),
        n_runs=len(runs),
        n_finished=len(runs) - len(failures),
        n_resumed=len(runs) - len(pending_runs),
        failed=failures,
        notes=describe_runs(finished_runs),
        next_step=f"{retry_hint}For the results: tissue-replicates {outcomes_command}",
    )


def _check_output_directories(runs: Sequence[Run], directory: Path) -> None:
    """Raise a TissueError if a run would write outside the export's `directory`."""
    for run in runs:
        if directory not in (output_directory := run.output_directory.resolve()).parents:
            raise TissueError(
                f"save/folder in {run.settings_name} is {output_directory}, which is not below the export. "
                f"Set it to output/{run.name}."
            )


@contextmanager
def _lock_export(directory: Path) -> Iterator[None]:
    """Hold the export's lock, or raise a TissueError if another process holds it."""
    try:
        with FileLock(directory / ".simulate-lock", blocking=False):
            yield
    except Timeout:
        raise TissueError(
            f"Another simulate command is running in export={directory}. Wait for it, or stop it."
        ) from None


def _read_states(runs: Sequence[Run], work: Work) -> dict[str, FinishedRun | str]:
    """Return, by run name, the validated output or the reason why the run is not finished."""

    def read_state(run: Run) -> FinishedRun | str:
        try:
            return run.validate_output()
        except TissueError as error:
            return str(error)

    return {run.name: state for run, state in zip(runs, work.map(read_state, runs), strict=True)}


def _is_current(run: Run, program_digest: str) -> bool:
    """Return whether this program produced the output of `run` from its current inputs."""
    provenance = read_provenance(run)
    return provenance.program_digest == program_digest and not provenance.edited_inputs


def _order_round_robin(runs: list[Run]) -> list[Run]:
    """Order the runs round-robin by arm, so that an interrupted experiment has runs of every arm."""
    arms = [list(arm_runs) for _, arm_runs in groupby(runs, lambda run: (run.tissue.region, run.tissue.arm))]
    return [run for run in chain(*zip_longest(*arms)) if run]


def _describe_failure(run: Run, reason: str, exit_code: int) -> str:
    """Add the log's path to `reason` and, if `exit_code` is nonzero, that code and the log's last line."""
    if not exit_code:
        return f"{reason}. See {get_log_path(run)}"
    termination = f"was terminated by signal {-exit_code}" if exit_code < 0 else f"exited with {exit_code}"
    log_lines = read_log_tail(run).strip().splitlines()
    last_line = log_lines[-1].strip()[:_MAX_QUOTED_LOG_LENGTH] if log_lines else ""
    return f"{reason}; the program {termination}, after {last_line!r}. See {get_log_path(run)}"
