"""The MCP server. Every call runs as a job, and returns its result or, after a timeout, its job id."""

import asyncio
from functools import partial
from typing import Any, override

from anyio import move_on_after
from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer

from tissue_core.errors import TissueError
from tissue_core.names import format_suggestion
from tissue_tools import PACKAGE_VERSION
from tissue_tools.api import MCP_TOOLS
from tissue_tools.framework.jobs import Job, JobRegistry
from tissue_tools.framework.tool import Tool
from tissue_tools.framework.workspace import Workspace

from . import resources
from .instructions import (
    DEFAULT_REPLY_TIMEOUT_SECONDS,
    SERVER_INSTRUCTIONS,
    SERVER_NAME,
    format_replicate_prompt,
)
from .job_tools import cancel_job, describe_running_job, get_job, get_job_result
from .serialisation import RUNNING_FIELDS, describe_tools, make_error_result, make_result

_PROGRESS_INTERVAL_SECONDS = 0.25  # frequent enough for a progress bar


class TissueServer(MCPServer[None]):
    """Serves the tools, the prompt and the resources of one workspace.

    It lists and dispatches tools itself, because the SDK would silently drop a misspelled argument.

    Parameters
    ----------
    workspace : Workspace
        Passed to every tool.
    reply_timeout : float
        Seconds after which an unfinished call returns a job id.
    """

    def __init__(self, workspace: Workspace, reply_timeout: float = DEFAULT_REPLY_TIMEOUT_SECONDS) -> None:
        super().__init__(
            SERVER_NAME,
            version=PACKAGE_VERSION,
            instructions=SERVER_INSTRUCTIONS,
            log_level=None,
            subscriptions=False,  # the server sends no change notifications, so it must not advertise them
        )
        self.workspace, self.reply_timeout, self.jobs = workspace, reply_timeout, JobRegistry()
        tools: list[Tool[..., Any]] = [*MCP_TOOLS.values(), get_job, cancel_job]
        self._tools = {tool.name: tool for tool in tools}
        self._tool_descriptions = describe_tools(tools)
        self.prompt(name="replicate_tissue", title="Replicate a tissue region")(format_replicate_prompt)
        resources.add_resources(self, workspace)

    @override
    async def list_tools(self) -> list[types.Tool]:
        return self._tool_descriptions

    @override
    async def list_resources(self) -> list[types.Resource]:
        return await asyncio.to_thread(resources.list_resources, self.workspace)

    @override
    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> types.CallToolResult:
        if name not in self._tools:
            raise MCPError(
                types.INVALID_PARAMS, f"There is no tool {name!r}. {format_suggestion(name, self._tools)}"
            )
        tool = self._tools[name]
        try:
            return make_result(await self._dispatch_call(tool, tool.parse(arguments), context))
        except TissueError as error:
            return make_error_result(str(error))

    async def _dispatch_call(
        self, tool: Tool[..., Any], keywords: dict[str, Any], context: Context[None, Any] | None
    ) -> dict[str, Any]:
        """Run a tool, and return its result, or the state of its job if the reply timeout expires first."""
        if tool is get_job:
            await self._wait_for_job(self.jobs.find(**keywords), context)
            return get_job(self.jobs, **keywords).to_json_dict()
        if tool is cancel_job:
            return cancel_job(self.jobs, **keywords).to_json_dict()
        job = self.jobs.start(partial(tool.run, self.workspace, keywords))
        try:
            await self._wait_for_job(job, context)
        except BaseException:  # the client cancelled the call, or disconnected
            job.cancel()
            raise
        if job.future.done():
            return get_job_result(job)
        return describe_running_job(job).model_dump(include=RUNNING_FIELDS)

    async def _wait_for_job(self, job: Job, context: Context[None, Any] | None) -> None:
        """Send progress notifications until `job` ends or is cancelled, or the reply timeout expires."""
        loop, finished = asyncio.get_running_loop(), asyncio.Event()
        job.future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finished.set))
        deadline, reported_progress = loop.time() + self.reply_timeout, -1.0
        while not (finished.is_set() or job.is_cancelled) and (remaining := deadline - loop.time()) > 0:
            with move_on_after(min(remaining, _PROGRESS_INTERVAL_SECONDS)):
                await finished.wait()
            progress, step = (1.0, "done") if finished.is_set() else (job.progress, job.step)
            if context and progress > reported_progress:  # the protocol requires progress to increase
                reported_progress = progress
                await context.report_progress(progress, 1, step)
