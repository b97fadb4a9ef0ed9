"""Path confinement, atomic writes, locks and permissions of a workspace."""

import os
import pickle
import subprocess
import sys

import pytest

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.commands.generate_replicates import generate_replicates
from tissue_tools.framework.jobs import Job, JobCancelledError
from tissue_tools.framework.workspace import TEMPORARY_DIRECTORY_NAME, Workspace
from tissue_tools.storage.copy_results import copy_results, list_contents


@pytest.mark.parametrize("part", ["..", "../beside", "/", "models/../../beside"])
def test_a_path_outside_the_root_is_rejected(workspace, part):
    with pytest.raises(TissueError, match="leads outside"):
        workspace.write(workspace.root / part / "file", b"data")


def test_a_write_replaces_neither_a_file_nor_a_link(workspace, tmp_path):
    path = workspace.write(workspace.root / "file", b"existing")
    workspace.write(path, b"existing")
    (link := workspace.root / "link").symlink_to(tmp_path / "absent")
    for existing_path in (path, link):
        with pytest.raises(TissueError, match="never replaced"):
            workspace.write(existing_path, b"new")
    assert path.read_bytes() == b"existing"
    assert not (tmp_path / "absent").exists()


def test_a_directory_is_created_atomically_under_an_unused_name(workspace):
    with pytest.raises(ZeroDivisionError), workspace.create_directory("exports", "run") as staged:
        (staged.path / "partial").write_text(str(1 / 0))
    for expected in ("run", "run-2"):
        with workspace.create_directory("exports", "run") as staged:
            assert not workspace.resolve_path("exports", expected).exists()
        assert staged.path == workspace.resolve_path("exports", expected)
    assert not list(workspace.resolve_path(TEMPORARY_DIRECTORY_NAME).iterdir())


def test_only_unlocked_temporaries_are_removed(workspace):
    workspace.write(workspace.resolve_path(TEMPORARY_DIRECTORY_NAME, "left.draft", "file"), b"")
    with workspace.create_directory("exports", "run") as staged:
        (staged.path / "partial").touch()
        workspace.remove_stale_temporaries()
    assert (staged.path / "partial").exists()
    assert not list(workspace.resolve_path(TEMPORARY_DIRECTORY_NAME).iterdir())


@pytest.mark.skipif(os.name != "posix", reason="kills with a signal")
def test_a_copy_removes_the_temporary_file_of_a_killed_process(workspace, tmp_path):
    source_directory, output_directory = (
        workspace.write(workspace.resolve_path("results", "a"), b"new").parent,
        tmp_path / "out",
    )
    kill_during_write = (
        "import os, pathlib, sys; from tissue_tools.framework.workspace import Workspace;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "Workspace(sys.argv[1]).write(pathlib.Path(sys.argv[1], 'a'), b'new')"
    )
    subprocess.run([sys.executable, "-c", kill_during_write, output_directory], check=False)
    assert list(output_directory.glob(f"{TEMPORARY_DIRECTORY_NAME}/*.draft"))
    copy_results(list_contents(source_directory), output_directory)
    assert [path.name for path in output_directory.iterdir()] == ["a"]


@pytest.mark.skipif(os.name != "posix", reason="other systems have other permissions")
@pytest.mark.parametrize("first_operation", ["write", "lock", "directory"])
def test_the_default_workspace_is_private_however_it_is_named(tmp_path, monkeypatch, first_operation):
    monkeypatch.setenv("HOME", str(tmp_path))
    (reference_directory := tmp_path / "plain").mkdir()
    expected_modes = {
        None: 0o700,
        "~/tissue-replicates-workspace": 0o700,
        "~/lab": reference_directory.stat().st_mode & 0o777,
    }
    for root, mode in expected_modes.items():
        workspace = Workspace(root)
        if first_operation == "write":
            workspace.write_content_addressed("models", "a", ".json", b"")
        else:
            with (
                workspace.lock("a", Work())
                if first_operation == "lock"
                else workspace.create_directory("exports", "a")
            ):
                pass
        assert workspace.root.stat().st_mode & 0o777 == mode


def test_a_wait_for_a_lock_can_be_cancelled(workspace):
    def acquire_lock(work):
        with workspace.lock("name", work):
            pass

    with workspace.lock("name", Work()):
        job = Job(acquire_lock)
        job.cancel()
        assert isinstance(job.future.exception(), JobCancelledError)


def test_relative_paths_start_at_the_base_even_after_pickling(tmp_path):
    (tmp_path / "cells.csv").touch()
    workspace = pickle.loads(pickle.dumps(Workspace(tmp_path / "workspace", base=tmp_path)))
    assert workspace.resolve_input_path("cells.csv") == tmp_path / "cells.csv"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe_is_rejected_since_reading_it_would_hang(workspace, tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(TissueError, match="not a regular file"):
        workspace.resolve_input_path(tmp_path / "pipe.csv")


def test_a_copy_that_would_replace_one_file_copies_none(workspace, tmp_path):
    for name in "ab":
        workspace.write(workspace.resolve_path("results", name), b"new")
    (output_directory := tmp_path / "out").mkdir()
    (output_directory / "b").write_bytes(b"existing")
    with pytest.raises(TissueError, match="never replaced"):
        copy_results(list_contents(workspace.resolve_path("results")), output_directory)
    assert [path.read_bytes() for path in output_directory.iterdir()] == [b"existing"]


def test_a_call_from_python_is_validated(workspace):
    with pytest.raises(TissueError, match="n: Input should be greater than or equal to 1"):
        generate_replicates(workspace, "any", n=0)


def test_a_chat_attachment_is_explained_where_reading_is_confined(tmp_path):
    with pytest.raises(TissueError, match="attached to a chat"):
        Workspace(tmp_path, allowed=[]).resolve_input_path("/mnt/user-data/uploads/cells.csv")
