"""simulate, with a stub for PhysiCell that copies the recorded output."""

import os
import shutil
import subprocess

import psutil
import pytest

from support.serving import CLI_COMMAND, wait_until
from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_server.commands import run_command
from tissue_tools.api import compare_outcomes, simulate

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stub is a shell script")


@pytest.fixture
def write_stub(tmp_path, recorded_export, export):
    """A function that writes the stub, which logs its call and runs the shell command `prelude` first."""
    shutil.rmtree(export / "output")

    def write_stub(prelude=":"):
        path = tmp_path / "my project"
        path.write_text(
            f'#!/bin/sh\nname="${{1%.xml}}"\necho "$name" >> calls\n{prelude}\n'
            f'cp "{recorded_export}/output/$name/"* "output/$name" && cp "$1" "$name.csv" "output/$name"\n'
        )
        path.chmod(0o755)
        return path

    return write_stub


def pop_calls(export):
    """Return the names of the runs that the stub was called for, and clear its log."""
    run_names = (export / "calls").read_text().split()
    (export / "calls").unlink()
    return run_names


def test_every_run_is_executed_once_with_the_arms_interleaved(workspace, export, write_stub):
    progress = []
    work = Work(workers=1, report=lambda step, fraction: progress.append(fraction))
    result = simulate(workspace, export, physicell=write_stub(), work=work)
    assert (result.n_finished, result.n_resumed, result.failed) == (12, 0, {})
    assert pop_calls(export)[:4] == ["replicate_000", "arm2_000", "source", "replicate_001"]
    assert progress == sorted(progress) and progress[-1] == 1
    assert simulate(workspace, export, physicell=write_stub()).n_resumed == 12
    assert not (export / "calls").exists()


def test_a_run_with_edited_settings_is_repeated_and_its_old_output_kept(workspace, export, write_stub):
    simulate(workspace, export, physicell=write_stub(), jobs=12)
    pop_calls(export)
    (export / "source.xml").write_text((export / "source.xml").read_text().replace(">0.1</", ">0.2</"))
    assert simulate(workspace, export, physicell=write_stub()).n_resumed == 11
    assert pop_calls(export) == ["source"]
    assert (export / "output/source.earlier-1/final.xml").exists()


def test_another_program_repeats_every_run(workspace, export, write_stub):
    simulate(workspace, export, physicell=write_stub(), jobs=12)
    rebuilt = simulate(workspace, export, physicell=write_stub(": rebuilt"), jobs=12)
    assert (rebuilt.n_finished, rebuilt.n_resumed) == (12, 0)
    failing = simulate(workspace, export, physicell="false", jobs=12)
    assert (failing.n_finished, len(failing.failed)) == (0, 12)
    assert len(list(export.glob("output/*.earlier-*/final.xml"))) == 24


def test_runs_of_two_programs_are_not_pooled(workspace, export, write_stub):
    simulate(workspace, export, physicell=write_stub(), jobs=12)
    (export / "output/source").rename(export / "old source")
    simulate(workspace, export, physicell=write_stub(": rebuilt"), jobs=12)
    shutil.rmtree(export / "output/source")
    (export / "old source").rename(export / "output/source")
    left_out = compare_outcomes(workspace, export).left_out
    assert left_out == {"source": "differs from the rest of its arm in its program"}


@pytest.mark.parametrize(
    "element",
    [
        "<intracellular><bnd_filename>network.bnd</bnd_filename></intracellular>",
        '<user_parameters><network type="string">network.bnd</network></user_parameters>',
    ],
)
def test_an_input_that_physicell_does_not_copy_is_tracked(workspace, export, write_stub, element):
    settings, network = export / "source.xml", export / "network.bnd"
    settings.write_text(settings.read_text().replace("<overall>", f"{element}<overall>"))
    network.write_text("node A")
    simulate(workspace, export, physicell=write_stub(), jobs=12)
    pop_calls(export)
    network.write_text("node B")
    os.utime(network, (0, 0))
    assert simulate(workspace, export, physicell=write_stub()).n_resumed == 11
    assert pop_calls(export) == ["source"]


def test_failures_are_reported_and_retried(export, write_stub, capsys):
    with (export / "source.csv").open("a") as file:
        file.write("0,0,0,unknown,300\n")
    failing = write_stub(
        'if [ "$name" = arm2_001 ] && [ ! -e repaired ]; then echo "no such rule"; exit 3; fi'
    )
    assert run_command(["simulate", str(export), "--physicell", str(failing), "--jobs", "12"]) == 1
    stdout = capsys.readouterr().out
    assert "arm2_001: no output; the program exited with 3, after 'no such rule'" in stdout
    assert "source: loaded too few cells: 1 of 94" in stdout
    pop_calls(export)
    shutil.copy(export / "source_001.csv", export / "source.csv")
    (export / "repaired").touch()
    assert run_command(["simulate", str(export), "--physicell", str(failing)]) == 0
    assert sorted(pop_calls(export)) == ["arm2_001", "source"]


def test_extra_cells_that_the_project_creates_are_reported(workspace, export, write_stub):
    lines = (export / "source.csv").read_text().splitlines(keepends=True)
    (export / "source.csv").write_text("".join(lines[:-5]))
    [note] = simulate(workspace, export, physicell=write_stub(), jobs=12).notes
    assert "cells of its own, up to 5, in 'source'" in note


def test_an_orphan_process_is_awaited_and_its_run_not_repeated(workspace, export, write_stub):
    blocking_stub = write_stub(
        'while [ "$name" = source ] && [ ! -e go ]; do touch waiting; sleep 0.05; done'
    )
    process = subprocess.Popen(
        [*CLI_COMMAND, "simulate", export, "--physicell", blocking_stub, "--jobs", "1"]
    )
    try:
        wait_until((export / "waiting").exists)
        with pytest.raises(TissueError, match="Another simulate"):
            simulate(workspace, export, physicell=blocking_stub)
        process.kill()
        process.wait()
        unblocking_work = Work(
            report=lambda step, fraction: "Waiting for source" in step and (export / "go").touch()
        )
        assert simulate(workspace, export, physicell=blocking_stub, work=unblocking_work).n_resumed == 3
    finally:
        process.kill()
        (export / "go").touch()
    assert len(run_names := pop_calls(export)) == len(set(run_names)) == 12


def test_an_interrupted_call_leaves_no_process_running(workspace, export, write_stub):
    def raise_interrupt(step, fraction):
        if fraction:
            raise KeyboardInterrupt

    sleeping_stub = write_stub(
        'echo $$ > pid; echo "current simulated time: 90 min (max: 180 min)"; exec sleep 100'
    )
    with pytest.raises(KeyboardInterrupt):
        simulate(workspace, export, physicell=sleeping_stub, jobs=1, work=Work(report=raise_interrupt))
    assert not psutil.pid_exists(int((export / "pid").read_text()))


def test_nothing_starts_without_a_program_or_on_an_unsafe_export(workspace, export, write_stub):
    with pytest.raises(TissueError, match=r"source\.xml is not an executable file"):
        simulate(workspace, export, physicell=export / "source.xml")
    (export / "source.xml").write_text((export / "source.xml").read_text().replace("output/source", ".."))
    with pytest.raises(TissueError, match="not below the export"):
        simulate(workspace, export, physicell=write_stub())
    (export / "manifest.json").write_text(
        (export / "manifest.json").read_text().replace('"source_001"', '"a;b"')
    )
    with pytest.raises(TissueError, match="damaged"):
        simulate(workspace, export, physicell=write_stub())
    assert not (export / "calls").exists()
