"""compare_outcomes, on recorded PhysiCell output."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.io import loadmat, savemat

from support.serving import connect_client
from tissue_core.errors import TissueError
from tissue_server.server import TissueServer
from tissue_tools.api import compare_outcomes

X_ROW, TYPE_ROW, DEAD_ROW = 1, 5, 26  # of PhysiCell 1.14.2's cell matrix
TUMOUR_ID, OTHER_ID = 1, 2  # of the cell definitions


@pytest.fixture
def compare(workspace, export, monkeypatch):
    """A function that calls compare_outcomes without plotting, which takes most of its time."""
    monkeypatch.setattr("tissue_tools.commands.compare_outcomes.plot_outcomes", lambda *_: b"")
    return lambda **options: compare_outcomes(workspace, export, **options)


def list_final_matrices(export, arm):
    return sorted(export.glob(f"output/{arm}*/final_cells.mat"))


def read_dead_counts(export, arm):
    return np.array([loadmat(path)["cells"][DEAD_ROW].sum() for path in list_final_matrices(export, arm)])


def set_dead_counts(export, arm, counts):
    """Rewrite the final snapshot of each run of `arm`, so that it has `counts` dead tumour cells."""
    for path, count in zip(list_final_matrices(export, arm), counts, strict=True):
        cells = loadmat(path)["cells"]
        is_tumour = cells[TYPE_ROW] == TUMOUR_ID
        cells[DEAD_ROW] = is_tumour & (np.cumsum(is_tumour) <= count)
        savemat(path, {"cells": cells}, format="4")


def replace_in_file(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text()))


def test_the_mcp_result_matches_scipy_and_has_tables_and_a_report(workspace, export):
    replace_in_file(export / "manifest.json", '"the real region"', '"<b>$x_{$"')
    with connect_client(TissueServer(workspace)) as host:
        assert "simulate" not in [tool.name for tool in host.call_method("list_tools").tools]
        result = host.call("compare_outcomes", runs=str(export))
    assert (result["agrees"], result["arms"]) == (None, {"replicate": 4, "arm2": 4, "source": 4})
    replicate_counts, source_counts = (
        read_dead_counts(export, "replicate"),
        read_dead_counts(export, "source"),
    )
    first = next(row for row in result["differences"] if row["state"] == "dead")
    welch = stats.ttest_ind(replicate_counts, source_counts, equal_var=False)
    assert (first["state"], first["mean"], first["reference"]) == (
        "dead",
        replicate_counts.mean(),
        source_counts.mean(),
    )
    assert (first["low"], first["high"]) == pytest.approx(welch.confidence_interval(), rel=1e-3)
    assert "Arm arm2 differs from replicate: dead 'tumour' cells changed by +0.0" in result["verdict"]

    means = pl.read_csv(result["table"]).filter(arm="source", cell_type="tumour", state="dead")
    assert means["time"].to_list() == [0, 90, 180]
    interval = stats.ttest_1samp(source_counts, 0).confidence_interval()
    assert means["mean", "low", "high"].row(-1) == pytest.approx((source_counts.mean(), *interval), abs=1e-3)
    run_counts = pl.read_csv(result["runs_table"]).filter(
        arm="replicate", time=180, state="dead", cell_type="tumour"
    )
    assert run_counts["cells"].to_list() == replicate_counts.tolist()
    report = Path(result["report"]).read_text()
    assert "&lt;b&gt;$x_{$" in report and "data:image/png;base64,iVBOR" in report


def test_replicates_with_a_different_outcome_do_not_agree(export, compare):
    set_dead_counts(export, "replicate", [25, 30, 35, 30])
    set_dead_counts(export, "source", [9, 10, 11, 10])
    result = compare()
    assert result.agrees is False
    assert "dead 'tumour' cells changed by +30.0 against +10.0 (+200%)" in result.verdict
    assert result.spread[0].tissue_share == pytest.approx(1 - 1 / 25)
    assert abs(compare(time=90).differences[0].mean) < 15


def test_runs_with_high_variance_are_inconclusive(export, compare):
    set_dead_counts(export, "replicate", [0, 40, 2, 30])
    result = compare()
    assert result.agrees is None and "too few to tell" in result.verdict
    assert f"About {result.runs_needed:,} runs" in result.verdict


@pytest.mark.parametrize(("margin", "expected"), [(0.3, True), (0.16, None), (0.05, False)])
def test_the_margin_decides_agreement(export, compare, margin, expected):
    set_dead_counts(export, "replicate", [45, 46, 47, 46])
    set_dead_counts(export, "source", [39, 40, 41, 40])
    result = compare(margin=margin)
    assert result.agrees is expected and f"±{margin:.0%}" in result.verdict
    assert (result.runs_needed is None) == (expected is not None)
    assert result.differences[0].margin_cells == pytest.approx(40 * margin)


def test_a_difference_in_initial_counts_is_not_an_outcome(compare):
    """arm2 starts with 0 CD8 cells against 12, and none of them dies."""
    result = compare()
    assert {row.cell_type for row in result.differences} == {"tumour"}
    assert "CD8" not in result.verdict


def test_agreement_is_not_tested_without_a_change_or_a_source(export, compare):
    assert compare(time=0).agrees is None
    for name in ("source_001", "source_002", "source_003"):
        shutil.rmtree(export / "output" / name)
    single_run_result = compare()
    assert single_run_result.spread == [] and single_run_result.differences[0].against == "source"
    shutil.rmtree(export / "output/source")
    result = compare()
    assert result.agrees is None and "include_source" in result.verdict
    assert result.differences[0].arm == "arm2"


def test_unfinished_and_damaged_runs_are_reported_and_excluded(export, compare):
    output = export / "output"
    shutil.rmtree(output / "arm2_000")
    (output / "arm2_001/final.xml").unlink()
    (output / "arm2_002/output00000001_cells.mat").write_bytes(b"\0" * 30)
    replace_in_file(output / "arm2_003/final.xml", r'"min">180\.\d+', '"min">100')
    replace_in_file(output / "replicate_000/initial.xml", "<created>2", "<created>3")  # an interrupted rerun
    replace_in_file(export / "replicate_001.xml", ">0.1</attack_rate>", ">0.2</attack_rate>")
    with (export / "source_001.csv").open("a") as file:
        file.write("0,0,0,Tumour,300\n")
    (output / "source_002/final.xml").write_text("<Multi")
    result = compare()
    assert result.left_out == {
        "arm2_000": "no output",
        "arm2_001": "unfinished",
        "arm2_002": "output00000001_cells.mat is damaged",
        "arm2_003": "stopped at 100 of 180 min",
        "replicate_000": "unfinished",
        "replicate_001": "ran before 'replicate_001.xml' was edited",
        "source_001": "loaded too few cells: 1 of 94 are missing ('Tumour')",
        "source_002": "final.xml is damaged, or its cells are missing",
    }
    assert result.arms == {"replicate": 2, "source": 2}
    assert result.differences[0].mean == read_dead_counts(export, "replicate")[2:].mean()


def test_output_is_read_from_the_directory_in_the_settings(export, compare):
    (export / "output").rename(export / "results")
    for path in [*export.glob("*.xml"), *export.glob("results/*/[ars]*.xml")]:
        replace_in_file(path, "<folder>output/", "<folder>results/")
    assert compare().n_left_out == 0
    replace_in_file(export / "source.xml", "results/source", "results/source_001")
    with pytest.raises(TissueError, match="share an output directory"):
        compare()


def test_each_region_is_compared_with_its_source(export, compare):
    manifest = json.loads((export / "manifest.json").read_text())
    for index, tissue in enumerate(manifest["tissues"]):
        tissue["region"] = "AABB"[index % 4]
    (export / "manifest.json").write_text(json.dumps(manifest))
    set_dead_counts(export, "replicate", [10, 11, 20, 21])
    set_dead_counts(export, "source", [11, 10, 50, 51])
    assert "dead 'tumour' cells in 'B' changed by +20.5 against +50.5" in compare().verdict
    assert compare(region="A", margin=0.5).agrees
    with pytest.raises(TissueError, match=r"region='C'.*Choose from 'A', 'B'"):
        compare(region="C")


def test_invalid_input_is_rejected(workspace, export, compare):
    with pytest.raises(TissueError, match=r"time=100.*'0', '90', '180'"):
        compare(time=100)
    with pytest.raises(TissueError, match="margin"):
        compare(margin=10)
    with pytest.raises(TissueError, match="not an export"):
        compare_outcomes(workspace, export / "output")
    shutil.rmtree(export / "output")
    with pytest.raises(TissueError, match=r"No run is finished.*simulate"):
        compare()


def replace_in_launch_settings(export, name, pattern, replacement):
    """Edit a run's settings and their copy in its output, as if it had been launched with the change."""
    for path in (export / f"{name}.xml", export / f"output/{name}/{name}.xml"):
        replace_in_file(path, pattern, replacement)


def test_runs_of_one_arm_with_other_settings_or_versions_are_not_pooled(export, compare):
    replace_in_launch_settings(export, "replicate_000", ">0.1</attack_rate>", ">0.2</attack_rate>")
    replace_in_launch_settings(export, "replicate_001", "<overall>", "<overall> <!-- only a comment -->")
    replace_in_file(export / "output/source/final.xml", "<version>[^<]*", "<version>9.9.9")
    assert compare().left_out == {
        "replicate_000": "differs from the rest of its arm in its settings or input files",
        "source": "differs from the rest of its arm in its PhysiCell version",
    }


def test_replicates_are_not_tested_against_a_source_with_other_settings(export, compare):
    assert compare(margin=1).agrees
    for path in export.glob("source*.xml"):
        replace_in_launch_settings(export, path.stem, ">0.1</attack_rate>", ">0.2</attack_rate>")
    result = compare(margin=1)
    assert (result.agrees, result.spread, result.n_left_out) == (None, [], 0)
    assert "differ in settings" in result.verdict


@pytest.mark.parametrize("has_copies", [True, False])
def test_results_that_predate_an_edit_are_outdated(export, compare, has_copies):
    if not has_copies:
        for path in export.glob("output/*/rules.csv"):
            path.unlink()
    assert compare(margin=1).agrees
    replace_in_file(export / "rules.csv", "0.1", "0.2")
    os.utime(export / "rules.csv", (2**32, 2**32))
    result = compare(margin=1)
    assert result.agrees is None and "outdated" in result.verdict


def test_a_resumed_run_is_measured_from_time_0(export, compare):
    expected = compare()
    output = export / "output/source"
    shutil.copy(output / "output00000001.xml", output / "initial.xml")
    for name in ("initial.xml", "output00000002.xml", "final.xml"):
        replace_in_file(output / name, "<created>2", "<created>3")
    result = compare()
    assert Path(result.runs_table).read_text() == Path(expected.runs_table).read_text()
    (output / "output00000000.xml").unlink()
    assert compare().left_out == {"source": "resumed at 90 min, and has no snapshot of time 0"}


def test_frozen_and_deleted_cells_outside_the_domain_give_the_same_counts(export, compare):
    path, results = export / "output/source/final_cells.mat", []
    cells = loadmat(path)["cells"]
    outside_indices = np.flatnonzero(cells[TYPE_ROW] == OTHER_ID)[:3]
    cells[X_ROW, outside_indices] = 1e4
    for matrix in (cells, np.delete(cells, outside_indices, axis=1)):
        savemat(path, {"cells": matrix}, format="4")
        results.append(compare())
    frozen, deleted = results
    assert (frozen.differences, frozen.notes) == (deleted.differences, deleted.notes)
    assert any("Up to 3 living cells" in note and "left the domain" in note for note in deleted.notes)


def test_a_run_whose_cells_start_outside_the_domain_is_excluded(export, compare):
    replace_in_launch_settings(export, "source", "<x_max>[^<]*", "<x_max>0")
    assert "cells start outside the domain" in compare().left_out["source"]


def test_a_custom_variable_called_dead_changes_no_count(export, compare):
    expected = compare().differences
    for path in export.glob("output/*/final_cells.mat"):
        cells = loadmat(path)["cells"]
        savemat(path, {"cells": np.vstack([cells, np.ones(cells.shape[1])])}, format="4")
        label = f'<label index="{len(cells)}" size="1" units="none">dead</label>'
        replace_in_file(path.with_name("final.xml"), "</labels>", f"{label}</labels>")
    assert compare().differences == expected


def test_dt_diffusion_is_optional_and_threads_and_a_3d_domain_are_reported(export, compare):
    assert compare().notes == []
    for path in export.glob("*.xml"):
        replace_in_launch_settings(export, path.stem, "<dt_diffusion.*</dt_diffusion>", "")
        replace_in_launch_settings(export, path.stem, "threads>1", "threads>4")
        replace_in_launch_settings(export, path.stem, "<use_2D>true", "<use_2D>false")
    result = compare()
    threads_note, domain_note = result.notes
    assert result.n_left_out == 0
    assert "omp_num_threads is 4" in threads_note and "flat, but the domain is 3D" in domain_note
