"""Killed servers, full disks, shared workspaces and changed files."""

import errno
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.serving import (
    PROTOCOL_MODES,
    connect_client,
    make_stdio_parameters,
    read_replicate_files,
    wait_until,
)
from tissue_server.server import TissueServer
from tissue_tools.storage import ensemble_writer

pytestmark = pytest.mark.modes(1)


def get_file_identities(directory):
    """Return the inode and modification time of each replicate, which change if it is rewritten."""
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.glob("replicate_*.csv")
    }


def test_after_sigkill_the_ensemble_is_unfinished_and_the_same_call_resumes_it(
    local_host, host, workspace, mode, model, tmp_path
):
    request = {"model": model["model_path"], "n": 12, "seed": 3}
    pid_path = tmp_path / "pid"
    prelude = f"import os, pathlib; pathlib.Path({str(pid_path)!r}).write_text(str(os.getpid()))"
    with connect_client(make_stdio_parameters(workspace.root, prelude=prelude), mode) as killed_host:
        killed_host.start("generate_replicates", **request)
        directory = wait_until(lambda: next(workspace.root.glob("ensembles/*/replicate_*.csv"), None)).parent
        os.kill(int(pid_path.read_text()), signal.SIGKILL)

    initial_identities = get_file_identities(directory)
    [entry] = local_host.call("list_workspace")["ensembles"]
    assert (entry["seed"], entry["n_finished"]) == (3, len(initial_identities))
    assert len(initial_identities) < 12
    assert not local_host.call_method("list_resources").resources[1:]
    for name in (entry["ensemble_id"], str(directory)):
        assert "unfinished" in local_host.get_error_message("export_replicates", replicates=name)
        assert "unfinished" in local_host.get_error_message(
            "compare_statistics", source=entry["model_id"], replicates=name
        )

    final_directory = Path(local_host.call("generate_replicates", **request)["directory"])
    assert initial_identities.items() <= get_file_identities(final_directory).items()
    assert read_replicate_files(final_directory) == read_replicate_files(
        host.call("generate_replicates", **request)["directory"]
    )


def test_a_full_disk_is_reported_and_loses_nothing(local_host, workspace, model, ensemble, monkeypatch):
    def simulate_full_disk(descriptor):
        if any(workspace.root.glob("ensembles/*/replicate_*.csv")):
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    request = {"model": model["model_path"], "n": 4, "seed": 1}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", simulate_full_disk)
        assert "disk is full" in local_host.get_error_message("generate_replicates", **request)
    [directory] = workspace.root.glob("ensembles/*.unfinished")
    expected_files = read_replicate_files(ensemble["directory"])
    finished_files = read_replicate_files(directory)
    assert finished_files and finished_files.items() < expected_files.items()
    assert not list(workspace.root.glob(".drafts/*"))
    assert (
        read_replicate_files(local_host.call("generate_replicates", **request)["directory"]) == expected_files
    )


@pytest.mark.skipif(os.name != "posix", reason="other systems have no such limit")
def test_a_limit_on_file_size_is_reported_by_every_writer(workspace, host, model, ensemble, source):
    replicates = {"replicates": ensemble["directory"]}
    # This call caches the kernels, which the limited server could not write.
    host.call("compare_statistics", source=model["model_path"], **replicates)
    calls = [
        *(
            ("export_replicates", replicates | {"format": name})
            for name in ("anndata", "parquet", "physicell")
        ),
        ("fit_density_model", {"source": source, "n_null": 0}),
        ("generate_replicates", {"model": model["model_path"], "n": 1}),
        ("compare_statistics", replicates | {"source": model["model_path"]}),
    ]
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))"
    discard_stderr = "import os; os.dup2(os.open(os.devnull, os.O_WRONLY), 2)"  # pytest's log is a file too
    with connect_client(
        make_stdio_parameters(workspace.root, prelude=f"{limit_file_size}; {discard_stderr}")
    ) as limited_host:
        for tool, arguments in calls:
            assert "limit on file size" in limited_host.get_error_message(tool, **arguments)
        assert not any(limited_host.call("list_workspace")["totals"].values())
    assert not list(workspace.root.glob(".drafts/*"))


def test_replicates_that_exceed_the_free_disk_space_are_rejected_before_writing(
    local_host, workspace, model, monkeypatch
):
    usage = shutil.disk_usage(".")._replace(free=5_000_000)
    monkeypatch.setattr(ensemble_writer.shutil, "disk_usage", lambda path: usage)
    assert "5 MB free" in local_host.get_error_message(
        "generate_replicates", model=model["model_path"], n=1000
    )
    assert not list(workspace.root.glob("ensembles/*"))


def test_three_servers_use_one_workspace_concurrently(workspace, source):
    with ExitStack() as stack:
        targets = (
            TissueServer(workspace),
            make_stdio_parameters(workspace.root),
            make_stdio_parameters(workspace.root),
        )
        hosts = [
            stack.enter_context(connect_client(*pair))
            for pair in zip(targets, ["auto", *PROTOCOL_MODES], strict=True)
        ]

        def call_concurrently(tool, field, **arguments):
            with ThreadPoolExecutor(len(hosts)) as pool:
                return set(pool.map(lambda host: host.call(tool, **arguments)[field], hosts))

        [model_id] = call_concurrently("fit_density_model", "model_id", source=source, seed=21)
        [directory] = call_concurrently("generate_replicates", "directory", model=model_id, n=4, seed=21)
        assert len(call_concurrently("export_replicates", "directory", replicates=directory)) == 3
        single_generation = hosts[1].call("generate_replicates", model=model_id, n=5, seed=21)
    assert len(read_replicate_files(directory)) == 4
    assert (
        read_replicate_files(directory).items() < read_replicate_files(single_generation["directory"]).items()
    )


def test_a_model_file_gives_the_same_bytes_in_another_process_without_its_source(
    host, local_host, source, tmp_path
):
    source_copy = Path(shutil.copy(source, tmp_path / "deleted.csv"))
    fit_result = local_host.call("fit_density_model", source=str(source_copy), seed=5)
    source_copy.unlink()
    local_generation, remote_generation = (
        client.call("generate_replicates", model=fit_result["model_path"], n=2, seed=5)
        for client in (local_host, host)
    )
    assert read_replicate_files(local_generation["directory"]) == read_replicate_files(
        remote_generation["directory"]
    )
    assert host.call(
        "compare_statistics",
        source=remote_generation["model_id"],
        replicates=remote_generation["ensemble_id"],
    )["groups"]


def test_an_edited_replicate_is_neither_replaced_nor_accepted(local_host, model):
    request = {"model": model["model_path"], "n": 2, "seed": 1}
    generation = local_host.call("generate_replicates", **request)
    path = Path(generation["directory"], "replicate_001.csv")
    original = path.read_bytes()
    path.write_bytes(edited := original.replace(b"CD8", b"Tumor"))
    assert "was changed" in local_host.get_error_message("generate_replicates", **request)
    assert "was changed" in local_host.get_error_message(
        "export_replicates", replicates=generation["ensemble_id"]
    )
    assert path.read_bytes() == edited
    path.unlink()
    local_host.call("generate_replicates", **request)
    assert path.read_bytes() == original


@pytest.mark.parametrize("linked_name", ["models", "pictures", ".drafts"])
def test_a_link_cannot_redirect_writes_out_of_the_workspace(
    local_host, workspace, source, tmp_path, linked_name
):
    (outside_directory := tmp_path / "outside").mkdir()
    workspace.root.mkdir()
    (workspace.root / linked_name).symlink_to(outside_directory)
    assert local_host.call_method("list_resources").resources == []
    assert "leads outside" in local_host.get_error_message("fit_density_model", source=source, n_null=0)
    assert not list(outside_directory.iterdir())


def test_type_names_are_neither_formulas_nor_paths(local_host, workspace, source, tmp_path):
    names = {"CD8": "../../../path-traversal", "Tumor": '=SUM(1,"2")', "Stroma": "NA"}
    fit_result = local_host.call("fit_density_model", source=source, type_map=names, n_null=0)
    generation = local_host.call("generate_replicates", model=fit_result["model_id"], n=1)
    local_host.call("export_replicates", replicates=generation["ensemble_id"])
    [data] = read_replicate_files(generation["directory"]).values()
    assert b',"\'=SUM(1,""2"")"\n' in data
    for path in (generation["directory"], f"{generation['directory']}/replicate_000.csv"):
        comparison = local_host.call("compare_statistics", source=fit_result["model_id"], replicates=path)
        assert comparison["groups"][0]["mean_z"] == 0
    assert list(tmp_path.iterdir()) == [workspace.root]
    assert not list(tmp_path.parent.rglob("*path-traversal*"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.txt", "hunter2 is the word\nhunter2\n"),
        ("a.json", '{"hunter2": "hunter2"}'),
        ("a.csv", "hunter2,b\nhunter2,c\n"),
    ],
)
def test_an_error_does_not_quote_a_file_that_is_not_a_cell_table(host, model, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    path = str(tmp_path / name)
    messages = [
        host.get_error_message("inspect_cells", source=path),
        host.get_error_message("fit_density_model", source=path),
        host.get_error_message("fit_density_model", source="example", mask=path),
        host.get_error_message("generate_replicates", model=path),
        host.get_error_message("compare_statistics", source=path, replicates=path),
        host.get_error_message("compare_statistics", source=model["model_id"], replicates=str(tmp_path)),
        host.get_error_message("export_replicates", replicates=path),
    ]
    assert not [message for message in messages if "hunter2" in message]
