"""Progress bars and human-readable results for the command line."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tissue_core.work import Work
from tissue_tools.framework.jobs import CLEANUP_TIMEOUT_SECONDS, Job
from tissue_tools.framework.tool import Result

_REFRESH_INTERVAL_SECONDS = 0.1  # of the progress bar
_PIPE_WIDTH = 200  # characters, so that a table in a file or a pipe is not truncated


def run_with_progress(task: Callable[[Work], Result]) -> Result:
    """Run a task as a job, with a progress bar on stderr if that is a terminal.

    Parameters
    ----------
    task : callable
        Takes a `Work`. Ctrl-C cancels it.

    Returns
    -------
    Result
        The task's result. Its exception, or KeyboardInterrupt, is re-raised.
    """
    console = Console(stderr=True)
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    job = Job(task)
    try:
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task_id = bar.add_task(job.step, total=1)
            while wait([job.future], _REFRESH_INTERVAL_SECONDS).not_done:
                bar.update(task_id, description=job.step, completed=job.progress)
    except KeyboardInterrupt:
        job.cancel()
        wait([job.future], CLEANUP_TIMEOUT_SECONDS)
        raise
    return job.future.result()


def print_result(result: Mapping[str, Any]) -> None:
    """Print the non-empty fields of a JSON `result`. Lines are not wrapped, so that paths can be copied."""
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    for name, value in result.items():
        label = Text(f"{name}:", "bold")
        if value in (None, "", [], {}):
            continue
        if name in ("notes", "pictures", "regions") and isinstance(value, list):
            # One item on each line. A table of regions would be far too wide.
            lines = [Text(f"  {_format_value(item)}") for item in value]
            console.print(label, *lines, sep="\n", soft_wrap=True)
        elif isinstance(value, list) and isinstance(value[0], dict):
            console.print(label, _build_table(value))
        elif name == "comparison":  # a nested result
            print_result(value)
        elif name in ("failed", "errors"):
            lines = [Text(_format_value(f"  {key}: {message}")) for key, message in value.items()]
            console.print(label, *lines, sep="\n", soft_wrap=True)
        else:
            console.print(label, Text(_format_value(value)), soft_wrap=True)


def _build_table(rows: list[dict[str, Any]]) -> Table:
    """Tabulate `rows`, without the columns in which every value is None."""
    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*(Text(_format_value(row[key])) for key in columns))
    return table


def _format_value(value: Any) -> str:
    """Format a JSON value as one line of printable text."""
    if isinstance(value, dict):
        entries = ((key, item) for key, item in value.items() if item not in (None, [], {}))
        return ", ".join(
            f"{_format_value(key)} ({_format_value(item)})"
            if isinstance(item, dict | list)
            else f"{_format_value(key)} {_format_value(item)}"
            for key, item in entries
        )
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    if value is None:
        return "-"
    # A type name could contain terminal escape sequences.
    return "".join(character if character.isprintable() else " " for character in str(value))
