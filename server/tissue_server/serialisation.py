"""Conversion of tools and their results to MCP messages."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp import types
from mcp.server.mcpserver import Image

from tissue_tools.framework.schema import build_output_schema
from tissue_tools.framework.tool import Tool

from .job_tools import JobState

# Claude Desktop rejects a result over 1 MB, and base64 adds a third.
MAX_ATTACHED_BYTES = 700_000

RUNNING_FIELDS = {"status", "job_id", "progress", "step", "next_step"}  # of a call that returns a job id
_UNABBREVIATED_OPTIONS = {"um_per_unit", "type_map", "contact_from", "contact_to"}  # the most often needed
_KEYWORDS_OMITTED_IN_ABBREVIATIONS = {"minimum", "maximum", "exclusiveMinimum", "enum", "default"}


def describe_tools(tools: Sequence[Tool[..., Any]]) -> list[types.Tool]:
    """Build the reply to `tools/list`.

    An agent reads every schema in every request, so an option that several tools have is described in full
    only in the first. The others refer to that tool by the first word of its name.

    Parameters
    ----------
    tools : sequence of Tool
        In the order in which they are listed.

    Returns
    -------
    list of mcp.types.Tool
    """
    first_tool_names: dict[tuple[str, type], str] = {}  # by option name and option group
    descriptions = []
    for tool in tools:
        properties = dict(tool.input_schema["properties"])
        for name, group in tool.shared_options.items():
            first_tool_name = first_tool_names.setdefault((name, group), tool.name)
            if first_tool_name != tool.name and name not in _UNABBREVIATED_OPTIONS:
                properties[name] = _make_abbreviated_schema(properties[name], first_tool_name)
        descriptions.append(_describe_tool(tool, tool.input_schema | {"properties": properties}))
    return descriptions


def _make_abbreviated_schema(schema: dict[str, Any], tool_name: str) -> dict[str, Any]:
    """Reduce an option's schema to its type and a reference to the tool that describes it."""
    retained = {key: value for key, value in schema.items() if key not in _KEYWORDS_OMITTED_IN_ABBREVIATIONS}
    return retained | {"description": f"As for {tool_name.partition('_')[0]}"}


def _describe_tool(tool: Tool[..., Any], input_schema: dict[str, Any]) -> types.Tool:
    """Describe one tool. Any call may return a job id, so `status` is the only required output field."""
    output_schema = build_output_schema(tool.result_model)
    job_properties = build_output_schema(JobState)["properties"]
    running_properties = {name: schema for name, schema in job_properties.items() if name in RUNNING_FIELDS}
    output_schema |= {"properties": running_properties | output_schema["properties"], "required": ["status"]}
    return types.Tool(
        name=tool.name,
        title=tool.title,
        description=tool.description,
        input_schema=input_schema,
        output_schema=output_schema,
        annotations=types.ToolAnnotations(
            title=tool.title,
            read_only_hint=tool.read_only,
            destructive_hint=False,
            idempotent_hint=tool.read_only,
            open_world_hint=False,
        ),
    )


def make_result(result: dict[str, Any]) -> types.CallToolResult:
    """Build the reply to a successful call.

    Parameters
    ----------
    result : dict
        A tool's result or a job's state, as JSON values.

    Returns
    -------
    mcp.types.CallToolResult
        `result` as both text and structured content, since some hosts show only one of them, and the
        pictures that fit into MAX_ATTACHED_BYTES.
    """
    text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    remaining_bytes = MAX_ATTACHED_BYTES - 2 * len(text)
    for path in (result.get("result") or result).get("pictures", []):
        with suppress(OSError):  # a picture may have been deleted since its job ended
            if len(png := Path(path).read_bytes()) <= remaining_bytes:
                remaining_bytes -= len(png)
                content.append(Image(data=png, format="png").to_image_content())
    return types.CallToolResult(content=content, structured_content=result)


def make_error_result(message: str) -> types.CallToolResult:
    """Build the reply to a failed call: a tool error, whose `message` the agent can read."""
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
