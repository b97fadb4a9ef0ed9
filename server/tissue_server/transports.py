"""Serving over stdio, or over streamable HTTP."""

import hmac
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tissue_core.errors import TissueError

from .server import TissueServer
from .warmup import schedule_warmup

# An environment variable, because other users of the machine can see a process's arguments.
TOKEN_VARIABLE = "TISSUE_REPLICATES_TOKEN"

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_MIN_TOKEN_LENGTH = 16  # characters; a shorter token could be guessed


def serve_stdio(server: TissueServer) -> None:
    """Run `server` on stdin and stdout until stdin is closed."""
    # Python's SIGINT handler would wait for the SDK's blocking read of stdin to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with _run_lifecycle(server):
        server.run()


def serve_http(server: TissueServer, host: str, port: int, hostnames: list[str]) -> None:
    """Serve streamable HTTP at /mcp until the process is interrupted.

    Parameters
    ----------
    server : TissueServer
        The server to run.
    host : str
        The address to listen on. Any but loopback requires a bearer token in TOKEN_VARIABLE.
    port : int
        The TCP port, or 0 for a free one. The URL is printed to stderr.
    hostnames : list of str
        Further names to accept in the Host and Origin headers. Any requires a bearer token.
    """
    import uvicorn

    token = os.environ.get(TOKEN_VARIABLE, "")
    # A further hostname implies a proxy, through which other machines reach even a loopback address.
    if (token or hostnames or host not in _LOOPBACK_HOSTS) and len(token) < _MIN_TOKEN_LENGTH:
        raise TissueError(
            f"{TOKEN_VARIABLE} is {'too short' if token else 'not set'}. Set it to a bearer token of "
            f"{_MIN_TOKEN_LENGTH} characters or more to serve {', '.join([host, *hostnames])}. Without a "
            "token, only loopback can be served, with no --hostname."
        )
    if not 0 <= port < 2**16:
        raise TissueError(f"--port is {port}, which is not a port. Give one from 0 to 65535.")
    security = _build_security_settings(host, hostnames)
    app: ASGIApp = server.streamable_http_app(transport_security=security, host=host)
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=address_family)
    except OSError as error:
        raise TissueError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Try another --port."
        ) from error
    url = f"http://{_format_url_host(host)}:{listener.getsockname()[1]}/mcp"
    print(f"Serving {url}", file=sys.stderr, flush=True)
    config = uvicorn.Config(
        _require_bearer_token(app, token) if token else app, log_level="warning", timeout_graceful_shutdown=1
    )
    with _run_lifecycle(server):
        uvicorn.Server(config).run([listener])


def _build_security_settings(host: str, hostnames: list[str]) -> TransportSecuritySettings:
    """List the accepted Host and Origin headers. By default, the SDK checks them only on loopback."""
    names = [*(_LOOPBACK_HOSTS if host in _LOOPBACK_HOSTS else [host]), *hostnames]
    host_patterns = [pattern for name in map(_format_url_host, names) for pattern in (name, f"{name}:*")]
    origin_patterns = [f"{scheme}://{pattern}" for scheme in ("http", "https") for pattern in host_patterns]
    return TransportSecuritySettings(allowed_hosts=host_patterns, allowed_origins=origin_patterns)


def _format_url_host(name: str) -> str:
    """Enclose an IPv6 address in brackets, as a URL requires."""
    return f"[{name}]" if name.count(":") > 1 else name


def _require_bearer_token(app: ASGIApp, token: str) -> ASGIApp:
    """Wrap `app` in middleware that answers 401 to any request without this bearer `token`."""

    async def authenticate_request(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, credentials = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_authorised = scheme.lower() == b"bearer" and hmac.compare_digest(credentials, token.encode())
        if is_authorised or scope["type"] == "lifespan":
            await app(scope, receive, send)
        else:
            response = PlainTextResponse(
                "A valid bearer token is needed.", 401, {"WWW-Authenticate": "Bearer"}
            )
            await response(scope, receive, send)

    return authenticate_request


@contextmanager
def _run_lifecycle(server: TissueServer) -> Iterator[None]:
    """On entry, remove stale temporary files and schedule the warm-up. On exit, cancel all jobs."""
    server.workspace.remove_stale_temporaries()
    schedule_warmup(server.jobs)
    try:
        yield
    finally:
        server.jobs.stop()
