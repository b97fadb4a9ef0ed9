"""Streamable HTTP. 127.0.0.2 stands in for an external address, since the server treats it as one."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

from support.serving import CLI_COMMAND, PROTOCOL_MODES, connect_client
from tissue_server.commands import run_command
from tissue_server.transports import TOKEN_VARIABLE

TEST_TOKEN = "a-token-for-these-tests"
OTHER_ADDRESS = "127.0.0.2"
PING_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "ping"}

each_mode = pytest.mark.parametrize(
    "protocol_mode", PROTOCOL_MODES
)  # not `mode`, which would start these servers twice
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="others have one loopback address")


@contextmanager
def run_http_server(root, *options, token=""):
    """Start a server process on a free port, and yield its URL."""
    command = [*CLI_COMMAND, "serve", "--http", "--port", "0", "--workspace", root, *options]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {TOKEN_VARIABLE: token}
    ) as server:
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.kill()


@pytest.fixture(scope="module")
def allowed_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("allowed")


@pytest.fixture(scope="module")
def loopback_url(tmp_path_factory, allowed_directory):
    with run_http_server(tmp_path_factory.mktemp("http"), "--allow", allowed_directory) as url:
        yield url


@pytest.fixture(scope="module")
def authenticated_url(tmp_path_factory):
    with run_http_server(tmp_path_factory.mktemp("http"), "--host", OTHER_ADDRESS, token=TEST_TOKEN) as url:
        yield url


def get_status_code(url, **headers):
    return httpx2.post(url, json=PING_REQUEST, headers=headers, trust_env=False).status_code


def connect_http_client(url, mode, **headers):
    http_client = httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
    return connect_client(streamable_http_client(url, http_client=http_client), mode)


def test_the_default_is_loopback_with_host_and_origin_checked(loopback_url):
    assert loopback_url.startswith("http://127.0.0.1:")
    assert get_status_code(loopback_url, Host="elsewhere.invalid") == 421
    assert get_status_code(loopback_url, Origin="http://elsewhere.invalid") == 403


@each_mode
def test_reading_is_confined_to_the_allowed_directories(
    loopback_url, allowed_directory, source, protocol_mode, tmp_path
):
    allowed_path = shutil.copy(source, allowed_directory / f"{protocol_mode}.csv")
    (link_directory := allowed_directory / f"links-{protocol_mode}").mkdir()
    (link_directory / "link.csv").symlink_to(source)
    with connect_http_client(loopback_url, protocol_mode) as host:
        fit_result = host.call("fit_density_model", source=str(allowed_path), n_null=0, picture=False)
        generation = host.call("generate_replicates", model=fit_result["model_path"], n=1, picture=False)
        assert host.call("inspect_cells", source="example")["ready"]
        calls = [
            ("inspect_cells", {"source": source}),
            ("inspect_cells", {"source": str(tmp_path / "absent.csv")}),
            ("inspect_cells", {"source": str(link_directory / "link.csv")}),
            (
                "inspect_cells",
                {"source": str(allowed_directory / os.path.relpath(source, allowed_directory))},
            ),
            ("inspect_cells", {"source": "example", "mask": source}),
            ("inspect_cells", {"source": "example", "types_table": source}),
            ("generate_replicates", {"model": source}),
            ("compare_statistics", {"source": fit_result["model_id"], "replicates": str(link_directory)}),
            ("export_replicates", {"replicates": str(tmp_path)}),
            ("export_replicates", {"replicates": generation["ensemble_id"], "settings_xml": source}),
            ("run_cohort", {"source": str(link_directory)}),
        ]
        for tool, arguments in calls:
            assert "outside the directories" in host.get_error_message(tool, **arguments)


@only_on_linux
@each_mode
def test_another_address_needs_the_token_and_checks_headers_too(authenticated_url, source, protocol_mode):
    bearer_header = {"Authorization": f"Bearer {TEST_TOKEN}"}
    assert (
        get_status_code(authenticated_url)
        == get_status_code(authenticated_url, Authorization=f"Bearer {TEST_TOKEN}x")
        == 401
    )
    assert get_status_code(authenticated_url, **bearer_header, Host="elsewhere.invalid") == 421
    assert get_status_code(authenticated_url, **bearer_header, Origin="http://elsewhere.invalid") == 403
    with connect_http_client(authenticated_url, protocol_mode, **bearer_header) as host:
        assert host.call("inspect_cells", source="example")["n_cells"] == 1803
        assert "outside the directories" in host.get_error_message("inspect_cells", source=source)


@pytest.mark.parametrize("token", ["", "short"])
def test_another_address_is_not_served_without_a_long_token(token, monkeypatch, capsys):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    assert run_command(["serve", "--http", "--host", OTHER_ADDRESS, "--port", "0"]) == 1
    assert TOKEN_VARIABLE in capsys.readouterr().err
