"""Execution of PhysiCell processes for an export's runs. No MCP call reaches this module."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from tissue_core.errors import TissueError
from tissue_core.work import Work

from .provenance import record_exit, record_launch
from .runs import FINAL_SNAPSHOT_NAME, INITIAL_SNAPSHOT_NAME, Run

_LOG_DIRECTORY_NAME = "logs"
_POLL_INTERVAL_SECONDS = 0.05
_LOG_TAIL_BYTES = 2_000  # enough to contain PhysiCell's last progress report
_PROGRESS_PATTERN = re.compile(r"simulated time: (\d+\.?\d*) \S+ \(max: (\d+\.?\d*) ")


@dataclass(frozen=True)
class _ActiveRun:
    run: Run
    process: subprocess.Popen[bytes]

    def read_progress(self) -> float:
        """Return the completed fraction of the simulated time, from the last report in the log."""
        if not (reports := _PROGRESS_PATTERN.findall(read_log_tail(self.run))):
            return 0
        current_time, end_time = map(float, reports[-1])
        return min(1, current_time / end_time) if end_time else 0


def find_program(name: str | Path) -> Path:
    """Locate the PhysiCell executable.

    Parameters
    ----------
    name : str or Path
        Its path, or its name on the PATH.

    Returns
    -------
    Path
        An absolute path, because a run's working directory is the export.
    """
    if not (path := shutil.which(os.path.expanduser(name))):  # noqa: PTH111 (Path's raises on an unknown ~user)
        raise TissueError(
            f"physicell={name} is not an executable file. Give the program that `make` built in your "
            "PhysiCell project, such as PhysiCell/project."
        )
    return Path(path).absolute()


def get_log_path(run: Run) -> Path:
    """Return the file that receives the standard output and standard error of `run`."""
    return run.export_directory / _LOG_DIRECTORY_NAME / f"{run.name}.log"


def read_log_tail(run: Run) -> str:
    """Return the last `_LOG_TAIL_BYTES` of the log of `run`."""
    with get_log_path(run).open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")


def wait_for_orphan_processes(runs: Sequence[Run], work: Work) -> None:
    """Wait for the processes that a killed `simulate` command left running.

    Each process holds a lock on its log until it exits. On Windows there is no lock, and so no wait.

    Parameters
    ----------
    runs : sequence of Run
        The runs of the export.
    work : Work
        Progress and cancellation.
    """
    for run in runs:
        if not get_log_path(run).exists():
            continue
        with get_log_path(run).open("ab") as log:
            while not _try_lock(log):
                work.report(f"Waiting for {run.name}, which an earlier command left running", 0)
                work.check()
                time.sleep(_POLL_INTERVAL_SECONDS)


def execute_runs(program: Path, runs: Sequence[Run], max_processes: int, work: Work) -> dict[str, int]:
    """Run PhysiCell once for each run. On any exception, the active processes are killed.

    Parameters
    ----------
    program : Path
        The absolute path of the executable.
    runs : sequence of Run
        In launch order.
    max_processes : int
        The maximum number of simultaneous processes.
    work : Work
        Progress and cancellation.

    Returns
    -------
    dict
        The exit code of each run, by name. A negative code is the number of the terminating signal.
    """
    queue = deque(runs)
    active_runs: list[_ActiveRun] = []
    exit_codes: dict[str, int] = {}
    try:
        while queue or active_runs:
            work.check()
            while queue and len(active_runs) < max_processes:
                active_runs.append(_start_run(program, queue.popleft()))
            time.sleep(_POLL_INTERVAL_SECONDS)
            for exited in [active for active in active_runs if active.process.poll() is not None]:
                exit_codes[exited.run.name] = exited.process.returncode
                active_runs.remove(exited)
                record_exit(exited.run)
            progress = len(exit_codes) + sum(active.read_progress() for active in active_runs)
            work.report(f"{len(exit_codes)} of {len(runs)} runs", progress / len(runs))
    finally:
        for active in active_runs:
            active.process.kill()
            active.process.wait()
            record_exit(active.run)
    return exit_codes


def _start_run(program: Path, run: Run) -> _ActiveRun:
    """Start the process of `run`, which inherits the lock on its log."""
    _move_earlier_output(run.output_directory)
    run.output_directory.mkdir(parents=True, exist_ok=True)
    record_launch(run, program)
    log_path = get_log_path(run)
    log_path.parent.mkdir(exist_ok=True)
    with log_path.open("wb") as log:
        _try_lock(log)
        process = subprocess.Popen(
            [program, run.settings_name],
            cwd=run.export_directory,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    return _ActiveRun(run, process)


def _move_earlier_output(directory: Path) -> None:
    """Rename `directory` to NAME.earlier-N if it contains results, which only the user may delete."""
    if any((directory / name).exists() for name in (INITIAL_SNAPSHOT_NAME, FINAL_SNAPSHOT_NAME)):
        candidates = (directory.with_name(f"{directory.name}.earlier-{number}") for number in count(1))
        directory.rename(next(path for path in candidates if not path.exists()))


def _try_lock(log: BinaryIO) -> bool:
    """Lock `log` exclusively without blocking. Return False if another process holds the lock."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
