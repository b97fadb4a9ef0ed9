"""A synchronous wrapper of a real MCP client, server commands, and polling for concurrent work."""

import os
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

CLI_COMMAND = [sys.executable, "-m", "tissue_server"]
PROTOCOL_MODES = ["auto", "legacy"]  # the stateless protocol, and the one with a handshake
TIMEOUT_SECONDS = 120  # only stops a test that hangs


class Host:
    """Calls an asynchronous MCP `client` through the blocking `portal` of its event loop."""

    def __init__(self, client, portal):
        self.client, self.portal = client, portal

    def call_method(self, method, *args, **kwargs):
        """Call the method of the SDK's client that has this name."""
        return self.portal.call(partial(getattr(self.client, method), *args, **kwargs))

    def start(self, tool, **arguments):
        """Start a call, and return a future of its first reply. Cancelling the future cancels the call."""
        return self.portal.start_task_soon(self.client.call_tool, tool, arguments)

    def wait_for_reply(self, tool, **arguments):
        """Call a tool and return its final reply, polling get_job if the call returns a job id."""
        reply = self.start(tool, **arguments).result()
        while not reply.is_error and reply.structured_content["status"] == "running":
            reply = self.start("get_job", job_id=reply.structured_content["job_id"]).result()
        return reply

    def call(self, tool, **arguments):
        """Call a tool that must succeed, and return its result."""
        reply = self.wait_for_reply(tool, **arguments)
        assert not reply.is_error, reply.content[0].text
        return reply.structured_content.get("result") or reply.structured_content

    def get_error_message(self, tool, **arguments):
        """Call a tool that must reject its input without crashing, and return the message."""
        reply = self.wait_for_reply(tool, **arguments)
        assert reply.is_error, reply.structured_content
        assert "which is a bug" not in reply.content[0].text
        return reply.content[0].text


@contextmanager
def connect_client(target, mode="auto"):
    """Yield a `Host` that is connected to a server object, a command, a URL or a transport."""
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(target, mode=mode)) as client,
    ):
        yield Host(client, portal)


def make_stdio_parameters(root, *options, prelude=None):
    """Return the command of a server for the workspace `root`. It first runs the Python code `prelude`."""
    prelude_command = [sys.executable, "-c", f"{prelude}\nfrom tissue_server.cli import main\nmain()"]
    executable, *arguments = prelude_command if prelude else CLI_COMMAND
    environment = {name: value for name, value in os.environ.items() if name.startswith("NUMBA_")}
    # This threading layer aborts the process if two threads enter a parallel kernel, which exposes that bug.
    environment["NUMBA_THREADING_LAYER"] = "workqueue"
    return StdioServerParameters(
        command=executable, args=[*arguments, "serve", "--workspace", str(root), *options], env=environment
    )


def save_cells(cells, path):
    """Write `cells` as a CSV file whose header states µm, and return its path as a string."""
    x, y = cells.xy.T
    columns = {"x_um": x, "y_um": y, "cell_type": [cells.names[index] for index in cells.types]}
    pl.DataFrame(columns | ({} if cells.radius is None else {"radius": cells.radius})).write_csv(path)
    return str(path)


def read_replicate_files(directory):
    """Return the content of each replicate's CSV file in `directory`, by file name."""
    return {path.name: path.read_bytes() for path in sorted(Path(directory).glob("replicate_*.csv"))}


def wait_until(condition):
    """Poll `condition` until another thread or process makes it true, and return its value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
    return value
