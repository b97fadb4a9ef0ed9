"""Command-line arguments of a tool, derived from its input schema."""

import argparse
import shlex
from typing import Any

from tissue_core.errors import TissueError
from tissue_tools.framework.tool import Tool


def add_tool_arguments(parser: argparse.ArgumentParser, tool: Tool[..., Any]) -> None:
    """Add a tool's arguments, `--json` and, if its result has a directory, `--out` to a parser.

    Parameters
    ----------
    parser : ArgumentParser
        The parser of the tool's subcommand.
    tool : Tool
        Its required positional parameters become positional arguments, and all others become flags.
    """
    required_names = tool.input_schema.get("required", [])
    for name, schema in tool.input_schema["properties"].items():
        default_text = f" Default: {schema['default']}." if schema.get("default") not in (None, {}) else ""
        help_text = f"{schema['description'].rstrip('.')}.{default_text}".replace("%", "%%")
        if name in required_names and name in tool.positional_names:
            parser.add_argument(name, help=help_text)
        else:
            settings = _derive_flag_settings(schema)
            parser.add_argument(
                _format_flag(name), required=name in required_names, help=help_text, **settings
            )
    if "directory" in tool.result_model.model_fields and "out" not in required_names:
        parser.add_argument("--out", dest="copy_to", metavar="DIR", help="Copy the result's directory here.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")


def collect_arguments(options: argparse.Namespace, tool: Tool[..., Any]) -> dict[str, Any]:
    """Extract a tool's arguments from a parsed command line.

    Parameters
    ----------
    options : Namespace
        From a parser that `add_tool_arguments` configured.
    tool : Tool
        The tool of the subcommand.

    Returns
    -------
    dict
        The arguments that were given. Values are still text, which `Tool.parse` converts and validates.
    """
    arguments = {}
    for name, schema in tool.input_schema["properties"].items():
        if (value := getattr(options, name)) is not None:
            arguments[name] = _parse_mapping(name, value) if schema["type"] == "object" else value
    return arguments


def _format_flag(name: str) -> str:
    """Return the flag of the parameter `name`."""
    return "--" + name.replace("_", "-")


def _derive_flag_settings(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of `add_argument` for a flag with this JSON schema."""
    match schema["type"]:
        case "boolean":
            return {"action": argparse.BooleanOptionalAction}
        case "array":
            return {"action": "extend", "nargs": "+", "metavar": "VALUE"}
        case "object":
            return {"action": "extend", "nargs": "+", "metavar": "KEY=VALUE"}
        case json_type:
            return {"choices": schema["enum"]} if "enum" in schema else {"metavar": json_type.upper()}


def _parse_mapping(name: str, tokens: list[str]) -> str | dict[str, str]:
    """Parse the KEY=VALUE tokens of parameter `name`. A single JSON object is returned as text."""
    if len(tokens) == 1 and tokens[0].startswith("{"):
        return tokens[0]
    if not all("=" in token for token in tokens):
        raise TissueError(
            f"{_format_flag(name)} {shlex.join(tokens)} is not a mapping. Write KEY=VALUE for each entry."
        )
    return dict(token.rsplit("=", 1) for token in tokens)
