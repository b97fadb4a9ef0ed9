"""Long calls: jobs, progress, cancellation and concurrency."""

import json
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from mcp.types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY

from support.serving import CLI_COMMAND, connect_client, read_replicate_files, wait_until
from tissue_core.limits import MAX_REPLICATES
from tissue_server.server import TissueServer
from tissue_tools.commands import generate_replicates
from tissue_tools.framework.workspace import compute_digest


def wait_for_unfinished_ensemble(root):
    """Wait until an unfinished ensemble has a replicate, and return its directory."""
    return wait_until(lambda: next(root.glob("ensembles/*.unfinished/replicate_*.csv"), None)).parent


def is_lock_released(root, directory):
    """Return whether the generation of an ensemble has ended, which releases its lock."""
    try:
        with FileLock(root / ".locks" / compute_digest(directory.stem), timeout=0):
            return True
    except Timeout:
        return False


def test_slow_work_becomes_a_job_that_returns_the_result_of_the_call(
    workspace, mode, model, ensemble, monkeypatch
):
    proceed, make_ensemble = threading.Event(), generate_replicates.make_ensemble
    monkeypatch.setattr(
        generate_replicates,
        "make_ensemble",
        lambda *args, **kwargs: proceed.wait() and make_ensemble(*args, **kwargs),
    )
    with connect_client(TissueServer(workspace, reply_timeout=0.01), mode) as host:
        first_reply = host.start("generate_replicates", model=model["model_path"], n=4, seed=1).result()
        job_argument = {"job_id": first_reply.structured_content["job_id"]}
        assert first_reply.structured_content["status"] == "running"
        assert host.start("get_job", **job_argument).result().structured_content["status"] == "running"
        proceed.set()
        final_reply = host.wait_for_reply("get_job", **job_argument)
        assert host.call("cancel_job", **job_argument) == final_reply.structured_content["result"]
    result = final_reply.structured_content["result"]
    assert result.keys() == ensemble.keys()
    assert read_replicate_files(result["directory"]) == read_replicate_files(ensemble["directory"])
    assert final_reply.content[1].type == "image"


def test_a_job_that_fails_is_a_tool_error(workspace, mode, monkeypatch):
    proceed, open_model = threading.Event(), generate_replicates.open_model
    monkeypatch.setattr(generate_replicates, "open_model", lambda *args: proceed.wait() and open_model(*args))
    with connect_client(TissueServer(workspace, reply_timeout=0.01), mode) as host:
        first_reply = host.start("generate_replicates", model="/no/such.json").result()
        proceed.set()
        assert "no file" in host.get_error_message("get_job", job_id=first_reply.structured_content["job_id"])


def test_a_cancelled_job_stops_and_keeps_its_finished_replicates(workspace, mode, model):
    with connect_client(TissueServer(workspace, reply_timeout=0.01), mode) as host:
        first_reply = host.start("generate_replicates", model=model["model_path"], n=MAX_REPLICATES).result()
        job_argument = {"job_id": first_reply.structured_content["job_id"]}
        directory = wait_for_unfinished_ensemble(workspace.root)
        assert host.call("cancel_job", **job_argument)["status"] == "cancelled"
        wait_until(lambda: is_lock_released(workspace.root, directory))
        assert "cancelled" in host.get_error_message("get_job", **job_argument)
        [entry] = host.call("list_workspace")["ensembles"]
    assert 0 < entry["n_finished"] == len(read_replicate_files(directory)) < 100


def test_the_server_reports_and_answers_while_it_computes_and_stops_when_cancelled(host, root, model):
    notifications = []

    async def record_progress(progress, total, message):
        notifications.append((progress / total, message))

    arguments = {"model": model["model_id"], "n": MAX_REPLICATES}
    call = host.portal.start_task_soon(
        partial(host.client.call_tool, "generate_replicates", arguments, progress_callback=record_progress)
    )
    directory = wait_for_unfinished_ensemble(root)
    wait_until(lambda: len(notifications) > 2)
    assert 0 <= notifications[0][0] < notifications[1][0] < notifications[2][0] < 1
    assert "of 10000 replicates" in notifications[2][1]
    assert host.call("inspect_cells", source="example")["n_cells"] == 1803
    assert not call.done() and not is_lock_released(root, directory)
    call.cancel()
    wait_until(lambda: is_lock_released(root, directory))
    assert len(read_replicate_files(directory)) < 500


def test_a_closed_stdin_ends_the_work_and_leaves_only_protocol_on_stdout(workspace, mode, model):
    call = {"name": "generate_replicates", "arguments": {"model": model["model_path"], "n": MAX_REPLICATES}}
    messages = [{"id": 2, "method": "tools/call", "params": call}]
    if mode == "legacy":
        handshake = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        messages[:0] = (
            {"id": 1, "method": "initialize", "params": handshake},
            {"method": "notifications/initialized"},
        )
    else:
        call["_meta"] = {PROTOCOL_VERSION_META_KEY: "2026-07-28", CLIENT_CAPABILITIES_META_KEY: {}}
    command = [*CLI_COMMAND, "serve", "--workspace", workspace.root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(
                *(json.dumps({"jsonrpc": "2.0"} | message) for message in messages),
                sep="\n",
                file=server.stdin,
                flush=True,
            )
            directory = wait_for_unfinished_ensemble(workspace.root)
            output, _ = server.communicate(timeout=60)
        finally:
            server.kill()
    assert server.returncode == 0
    assert len(read_replicate_files(directory)) < 100
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in output.splitlines())


@pytest.fixture
def mixed_calls(source, model, ensemble):
    generation_request = {"model": model["model_path"], "n": 2}
    comparison_request = {"source": model["model_path"], "replicates": ensemble["directory"]}
    return [
        *[("fit_density_model", {"source": source, "seed": seed}) for seed in (11, 11, 12, 13)],
        *[("generate_replicates", generation_request | {"seed": seed}) for seed in (11, 11, 12, 13)],
        *[
            ("generate_replicates", generation_request | {"seed": 11, "layout": layout})
            for layout in ("copy", "uniform")
        ],
        *[("run_homogeneity_test", {"source": source, "seed": seed, "n_null": 19}) for seed in (11, 12, 13)],
        *[("compare_statistics", comparison_request | {"contact_radius": radius}) for radius in (10, 12, 14)],
        *[("inspect_cells", {"source": name}) for name in (source, "example")],
        *[
            ("export_replicates", {"replicates": ensemble["directory"], "format": format})
            for format in ("physicell", "parquet")
        ],
    ]


@pytest.mark.modes(1)
def test_twenty_concurrent_calls_give_the_bytes_of_sequential_calls(
    host, root, local_host, workspace, model, mixed_calls
):
    def read_output_files(result, root):
        reported_paths = [
            *result["pictures"],
            *(result[key] for key in ("model_path", "report") if key in result),
        ]
        files = [
            *map(Path, reported_paths),
            *(sorted(Path(result["directory"]).rglob("*")) if "directory" in result else []),
        ]
        return {path.relative_to(root): path.read_bytes() for path in files if path.is_file()}

    assert len(mixed_calls) == 20
    futures = [host.start(tool, **arguments) for tool, arguments in mixed_calls]
    for future, (tool, arguments) in zip(futures, mixed_calls, strict=True):
        reply = future.result()
        assert not reply.is_error, reply.content[0].text
        concurrent_result = reply.structured_content
        if concurrent_result["status"] == "running":
            concurrent_result = host.call("get_job", job_id=concurrent_result["job_id"])
        sequential_result = local_host.call(tool, **arguments)
        concurrent_json = json.dumps(concurrent_result).replace(str(root), str(workspace.root))
        assert concurrent_json == json.dumps(sequential_result)
        expected_files = read_output_files(sequential_result, workspace.root)
        assert read_output_files(concurrent_result, root) == expected_files
