"""The command line, and the configuration of MCP hosts."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from mcp import StdioServerParameters

from support.serving import connect_client, read_replicate_files
from tissue_server import cli
from tissue_server.commands import run_command
from tissue_tools.api import MCP_TOOLS
from tissue_tools.framework import shell_quoting

pytestmark = pytest.mark.modes(1)

PROJECT_DIRECTORY = Path(__file__).parents[2]


@pytest.fixture
def run_json_command(capsys):
    """A function that runs a command line, which must succeed, and returns its JSON result."""

    def run_and_parse(*arguments):
        assert run_command([*map(str, arguments), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run_and_parse


def test_replicate_writes_replicates_the_comparison_and_pictures(tmp_path, capsys):
    out = tmp_path / "out"
    assert run_command(["replicate", "example", "--out", str(out), "--n", "2", "--seed", "1"]) == 0
    assert {path.name for path in out.iterdir()} == {
        *("replicate_000.csv", "replicate_001.csv", "manifest.json", "records"),
        *("comparison.json", "report.html", "fit.png", "replicates.png", "comparison.png"),
    }
    assert json.loads((out / "comparison.json").read_text())["verdict"] in capsys.readouterr().out


def test_every_command_that_reads_a_table_counts_the_excluded_rows(run_json_command, source, tmp_path):
    lines = Path(source).read_text().splitlines()
    (untidy_path := tmp_path / "untidy.csv").write_text("\n".join([*lines, *lines[1:4], ",,Tumor,4"]))
    expected_counts = {"no usable coordinates": 1, "duplicate rows": 3}
    generation = run_json_command(
        "replicate", untidy_path, "--out", tmp_path / "out", "--n", 1, "--type-map", "Tumor=Cancer"
    )
    assert generation["left_out"] == expected_counts
    assert list(generation["mapped_types"]["Cancer"]) == ["Tumor"]
    inspection = run_json_command("inspect", untidy_path)
    assert inspection["reading"]["left_out"] == expected_counts
    for arguments in (
        ("homogeneity", untidy_path, "--n-null", 19),
        ("compare", untidy_path, source),
        ("compare", source, untidy_path),
        ("cohort", untidy_path, "--n", 1),
    ):
        assert "1 no usable coordinates, 3 duplicate rows" in " ".join(run_json_command(*arguments)["notes"])


def test_the_reported_ensemble_and_directory_can_be_exported(run_json_command, source, tmp_path):
    generation = run_json_command(
        "replicate", source, "--out", tmp_path / "one", "--n", 1, "--workspace", tmp_path / "my w"
    )
    suggested_command = generation["next_step"].partition(": tissue-replicates")[2]
    arguments = [
        tmp_path / "runs" if argument == "DIR" else argument for argument in shlex.split(suggested_command)
    ]
    assert run_json_command(*arguments)["arms"] == {"replicate": 1}
    cohort = run_json_command("cohort", source, "--out", tmp_path / "all", "--n", 2)
    assert run_json_command("export", cohort["directory"])["arms"] == {"replicate": 2}


def test_out_never_replaces_a_file(run_json_command, source, tmp_path, capsys):
    out = tmp_path / "out"
    arguments = ["replicate", source, "--out", str(out), "--n", "1"]
    first_result = run_json_command(*arguments, "--seed", 1)
    original_files = read_replicate_files(out)
    assert run_json_command(*arguments, "--seed", 1) == first_result
    for repeated_arguments in (arguments, [*arguments, "--seed", "2", "--n", "2"]):
        assert run_command(repeated_arguments) == 1
        assert "never replaced" in capsys.readouterr().err
    assert read_replicate_files(out) == original_files


def test_commands_and_the_server_give_equal_results(run_json_command, source, model, ensemble, tmp_path):
    fit_result = run_json_command("fit", source, "--seed", 1)
    generation = run_json_command(
        "generate_replicates", fit_result["model_id"], "--n", 4, "--seed", 1, "--out", tmp_path / "made"
    )
    assert (fit_result["model_id"], generation["ensemble_id"]) == (model["model_id"], ensemble["ensemble_id"])
    assert read_replicate_files(tmp_path / "made") == read_replicate_files(ensemble["directory"])
    export = run_json_command("export", generation["directory"], "--out", tmp_path / "run")
    assert export["directory"] == str(tmp_path / "run")
    assert (tmp_path / "run" / "output" / "replicate_003").is_dir()
    assert run_json_command("list")["totals"] == {"models": 1, "ensembles": 1, "cohorts": 0, "exports": 1}


@pytest.mark.parametrize("mapping", [["CD8 T=T", "*=Other"], ['{"CD8 T": "T", "*": "Other"}']])
def test_lists_and_mappings_are_given_as_separate_arguments(run_json_command, mapping):
    inspection = run_json_command(
        "inspect", "example", "--type-map", *mapping, "--drop-types", "Tumor", "Stroma"
    )
    assert set(inspection["type_counts"]) == {"T", "Other"}
    assert inspection["n_cells"] < 1803


@pytest.mark.parametrize("name", MCP_TOOLS)
def test_every_argument_of_a_tool_is_on_the_command_line(name, capsys):
    with pytest.raises(SystemExit):
        run_command([name, "--help"])
    help_tokens = set(re.findall(r"\w[\w-]*", capsys.readouterr().out.replace("_", "-")))
    assert {
        argument.replace("_", "-") for argument in MCP_TOOLS[name].input_schema["properties"]
    } <= help_tokens


def test_a_misspelled_flag_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit, match="2"):
        run_command(["fit", "example", "--sead", "1"])
    assert "Did you mean '--seed'?" in capsys.readouterr().err


def test_a_terminal_gets_a_progress_bar(source, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert run_command(["homogeneity", source, "--n-null", "19", "--json"]) == 0
    output = capsys.readouterr()
    assert "%" in output.err
    assert json.loads(output.out)["n_null"] == 19


def test_the_printed_config_starts_a_server_from_any_directory(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command(["config", "--workspace", "my results"])
    [config] = json.loads(capsys.readouterr().out)["mcpServers"].values()
    run_command(["config", "claude-code", "--workspace", "my results"])
    assert shlex.split(capsys.readouterr().out)[7:] == [config["command"], *config["args"]]
    with connect_client(StdioServerParameters(**config, cwd="/", env={"PATH": ""})) as host:
        assert host.call("list_workspace")["workspace"] == str(tmp_path / "my results")


def test_the_config_for_windows_is_quoted(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(shell_quoting, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(sys, "executable", r"C:\Users\O'Neil & Co\python.exe")
    run_command(["config", "claude-code", "--workspace", str(tmp_path)])
    assert r"""replicates "--" "C:\Users\O'Neil & Co\python.exe" -P -m""" in capsys.readouterr().out
    assert shell_quoting.format_command_line(["D:\\"]) == r'"D:\\"'


def test_the_bundle_includes_the_files_that_select_its_python():
    patterns = (PROJECT_DIRECTORY / ".mcpbignore").read_text().splitlines()
    assert {"!/.python-version", "!/pyproject.toml", "!/uv.lock"} <= set(patterns)


def test_the_bundles_command_starts_the_server(tmp_path):
    manifest = json.loads((PROJECT_DIRECTORY / "manifest.json").read_text())
    assert (
        manifest["version"]
        == tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]["version"]
    )
    assert (PROJECT_DIRECTORY / manifest["server"]["entry_point"]).is_file()
    text = json.dumps(manifest["server"]["mcp_config"])
    config = json.loads(
        text.replace("${__dirname}", str(PROJECT_DIRECTORY)).replace(
            "${user_config.workspace}", str(tmp_path)
        )
    )
    config["command"] = os.environ.get("UV", config["command"])
    config["env"] |= {"UV_NO_SYNC": "1", "UV_PROJECT_ENVIRONMENT": sys.prefix}  # the tests' own installation
    with connect_client(StdioServerParameters(**config)) as host:
        assert host.call("list_workspace")["workspace"] == str(tmp_path)


def test_the_examples_in_the_python_manual_run(tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```", (PROJECT_DIRECTORY / "docs" / "python.md").read_text(), re.DOTALL
    )
    path_variable = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(
        [sys.executable, "-c", "\n".join(blocks)],
        cwd=tmp_path,
        env=os.environ | path_variable,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert len(read_replicate_files(tmp_path / process.stdout.splitlines()[-1])) == 3


def test_kernels_get_a_cache_when_no_default_directory_is_writable(tmp_path, monkeypatch):
    (regular_file := tmp_path / "a file").touch()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(cli.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cli.tissue_core, "__file__", str(regular_file / "__init__.py"))
    monkeypatch.setattr(cli, "user_cache_path", lambda name: tmp_path / name)
    cli._ensure_kernel_cache_directory()
    assert not os.environ
    monkeypatch.setattr(cli, "user_cache_path", lambda name: regular_file / name)
    cli._ensure_kernel_cache_directory()
    assert Path(os.environ["NUMBA_CACHE_DIR"]).parent == tmp_path
