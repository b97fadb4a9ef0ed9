"""Quoting of command lines that a user pastes into a shell."""

import re
import shlex
import sys
from collections.abc import Iterable


def format_command_line(arguments: Iterable[str]) -> str:
    """Join a program and its `arguments` into one line, quoted for the shells of this platform."""
    return " ".join(map(_quote_for_windows if sys.platform == "win32" else shlex.quote, arguments))


def _quote_for_windows(argument: str) -> str:
    """Enclose `argument` in double quotes if necessary, which cmd, PowerShell and Git Bash all accept."""
    if re.fullmatch(r"[\w.-]+", argument) and argument != "--":  # PowerShell drops an unquoted `--`
        return argument
    # Trailing backslashes are doubled, or they would escape the closing quote.
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", argument) + '"'
