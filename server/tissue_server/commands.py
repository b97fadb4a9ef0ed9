"""The subcommands: one for each tool, `serve` and `config`."""

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tissue_core.errors import TissueError
from tissue_core.names import format_suggestion
from tissue_tools import PACKAGE_VERSION
from tissue_tools.api import LOCAL_TOOLS, MCP_TOOLS, simulate
from tissue_tools.framework.errors import translate_os_errors
from tissue_tools.framework.shell_quoting import format_command_line
from tissue_tools.framework.tool import Result, Tool
from tissue_tools.framework.workspace import Workspace, get_default_root
from tissue_tools.storage.copy_results import copy_results, list_contents

from .cli_arguments import add_tool_arguments, collect_arguments
from .instructions import DEFAULT_REPLY_TIMEOUT_SECONDS, SERVER_NAME

_INTERRUPTED_STATUS = 130  # the shell's convention for Ctrl-C: 128 + SIGINT


def run_command(arguments: list[str]) -> int:
    """Run one command line.

    Parameters
    ----------
    arguments : list of str
        The command line, without the program name.

    Returns
    -------
    int
        The exit status: 0, 1 after an error or incomplete work, or 130 after Ctrl-C. A usage error raises
        SystemExit with status 2.
    """
    options, unknown_arguments = _build_parser().parse_known_args(arguments)
    if unknown_arguments:
        unknown = unknown_arguments[0]
        flags = re.findall(r"--[\w-]+", options.parser.format_usage())
        suggestion = format_suggestion(unknown.split("=")[0], flags) if unknown.startswith("-") else ""
        options.parser.exit(2, f"error: unknown argument {unknown}. {suggestion}\n")
    try:
        with translate_os_errors():
            exit_status: int = options.handler(options) or 0
            sys.stdout.flush()
    except TissueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: repeat the command, with any seed it had.", file=sys.stderr)
        return _INTERRUPTED_STATUS
    return exit_status


def _build_parser() -> argparse.ArgumentParser:
    """Build the parser. Each subcommand sets `handler`, the function that runs it."""
    parser = argparse.ArgumentParser(
        prog=SERVER_NAME,
        description="Turns one segmented tissue region into new tissues with the same statistics.",
    )
    parser.add_argument("--version", action="version", version=PACKAGE_VERSION)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_subcommand(
        name: str, summary: str, handler: Callable[[argparse.Namespace], int | None], **settings: Any
    ) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, allow_abbrev=False, **settings)
        subparser.set_defaults(handler=handler, parser=subparser, scheduler=None, copy_to=None)
        subparser.add_argument(
            "--workspace", metavar="DIR", help=f"Where results are stored (default: {get_default_root()})."
        )
        return subparser

    for name, tool in (LOCAL_TOOLS | MCP_TOOLS).items():
        aliases = sorted({tool.name, tool.name.replace("_", "-")} - {name})
        tool_parser = add_subcommand(
            name, tool.title, partial(_run_tool, tool), aliases=aliases, description=tool.description
        )
        add_tool_arguments(tool_parser, tool)
        if name == "cohort":
            _add_scheduler_argument(tool_parser)
    _add_serve_arguments(add_subcommand("serve", "Serve MCP, over stdio or HTTP", _run_server))
    config_parser = add_subcommand("config", "Print the configuration for an MCP host", _print_config)
    config_parser.add_argument(
        "host", nargs="?", choices=["claude-desktop", "claude-code"], default="claude-desktop"
    )
    return parser


def _add_scheduler_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="Run cohorts on this Dask cluster.")


def _add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow",
        metavar="DIR",
        type=Path,
        action="append",
        help="Read only the workspace and these directories.",
    )
    parser.add_argument(
        "--patience",
        dest="reply_timeout",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_REPLY_TIMEOUT_SECONDS,
        help="The timeout after which a call returns a job id instead of its result.",
    )
    parser.add_argument(
        "--http", action="store_true", help="Serve streamable HTTP at /mcp, with reading confined."
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="Any address but loopback requires TISSUE_REPLICATES_TOKEN."
    )
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free port.")
    parser.add_argument(
        "--hostname", metavar="NAME", action="append", default=[], help="A name that clients use for --host."
    )
    _add_scheduler_argument(parser)


def _run_tool(tool: Tool[..., Result], options: argparse.Namespace) -> int:
    """Run a tool, copy its directory if `--out` is given, print its result and return the exit status."""
    from .terminal import print_result, run_with_progress

    workspace = Workspace(options.workspace, scheduler=options.scheduler)
    keywords = tool.parse(collect_arguments(options, tool))
    workspace.remove_stale_temporaries()
    if tool is simulate:  # SIGTERM is handled like Ctrl-C, which terminates the child processes
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    result = run_with_progress(partial(tool.run, workspace, keywords))
    values = result.to_json_dict()
    if options.copy_to:
        directory = values["directory"]
        output_directory = str(copy_results(list_contents(Path(directory)), Path(options.copy_to)))
        values = {
            key: value.replace(directory, output_directory) if isinstance(value, str) else value
            for key, value in values.items()
        }
    if options.json:
        print(json.dumps(values, indent=1))
    else:
        print_result(values)
    return 0 if result.complete else 1


def _run_server(options: argparse.Namespace) -> None:
    """Serve MCP until the transport closes. Over HTTP, reading is confined even without `--allow`."""
    from .server import TissueServer
    from .transports import serve_http, serve_stdio

    root = Workspace(options.workspace).root
    if options.http:
        workspace = Workspace(root, allowed=options.allow or [], base=root, scheduler=options.scheduler)
        serve_http(
            TissueServer(workspace, options.reply_timeout), options.host, options.port, options.hostname
        )
    else:
        project_directory = os.environ.get("CLAUDE_PROJECT_DIR")
        base = Path(project_directory) if project_directory else None
        workspace = Workspace(root, allowed=options.allow, base=base, scheduler=options.scheduler)
        serve_stdio(TissueServer(workspace, options.reply_timeout))


def _print_config(options: argparse.Namespace) -> None:
    """Print a host's configuration. Paths are absolute, since hosts use any directory and a minimal PATH."""
    root = Workspace(options.workspace).root
    arguments = ["-P", "-m", "tissue_server", "serve", "--workspace", str(root)]
    if options.host == "claude-code":
        registration = ["claude", "mcp", "add", "--scope", "user", SERVER_NAME]
        print(format_command_line([*registration, "--", sys.executable, *arguments]))
    else:
        config = {"mcpServers": {SERVER_NAME: {"command": sys.executable, "args": arguments}}}
        print(json.dumps(config, indent=2))
