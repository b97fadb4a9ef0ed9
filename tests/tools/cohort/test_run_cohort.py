"""run_cohort on local threads: its table, summary, error handling and checkpoints."""

import json
import shutil
from pathlib import Path
from statistics import geometric_mean, median

import polars as pl
import pytest

from support.physicell_runs import ExportedRun
from support.studies import (
    FAST_OPTIONS,
    TUMOR_CD8_CONTACT,
    make_region_table,
    read_region_rows,
    read_workspace_files,
    run_small_cohort,
    write_tables,
)
from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.api import (
    FitOptions,
    GenerateOptions,
    ReadOptions,
    Workspace,
    compare_statistics,
    export_replicates,
    fit_density_model,
    generate_replicates,
    list_workspace,
    open_model,
)
from tissue_tools.cohort import open_cohort, region_task


@pytest.fixture
def study_directory(tmp_path):
    """Regions a and b, of which b has no CD8 cells."""
    return write_tables(
        tmp_path / "study",
        a=make_region_table(1, patient="007", group="=hot"),
        b=make_region_table(2, patient="8", group="cold").filter(pl.col("cell_type") != "CD8"),
    )


@pytest.fixture
def fitted_sources(monkeypatch):
    """A list that receives the file name of each region that is fitted."""
    sources, fit_region = [], region_task.fit_region

    def record_fit(workspace, region, source, *args, **kwargs):
        sources.append(source)
        return fit_region(workspace, region, source, *args, **kwargs)

    monkeypatch.setattr(region_task, "fit_region", record_fit)
    return sources


def test_row_equals_the_single_region_tools_with_its_seed(workspace, study_directory):
    result = run_small_cohort(workspace, study_directory, contact=TUMOR_CD8_CONTACT)
    row_a, row_b = read_region_rows(result).values()
    seed = int(row_a["seed"])
    model_id = fit_density_model(
        workspace, study_directory / "a.csv", seed=seed, options=FAST_OPTIONS["fit"], picture=False
    ).model_id
    generation = generate_replicates(workspace, model_id, n=2, seed=seed, options=FAST_OPTIONS["generate"])
    comparison = compare_statistics(workspace, model_id, generation.ensemble_id, contact=TUMOR_CD8_CONTACT)
    assert (row_a["model_id"], row_a["ensemble_id"]) == (model_id, generation.ensemble_id)
    assert row_a["verdict"] == comparison.verdict
    assert float(row_a["mean_z"]) == comparison.mean_z
    assert float(row_a["degree_ratio"]) == comparison.degree.ratio
    assert float(row_a["contact_replicates"]) == comparison.contacts[0].replicates
    assert (row_a["patient"], row_a["group"]) == ("007", "'=hot")
    assert (row_b["contact_replicates"], row_b["cells: CD8"]) == (None, "0")
    assert row_a["seed"] != row_b["seed"]
    assert Path(result.pictures[0]).read_bytes().startswith(b"\x89PNG")


def test_region_with_mismatched_replicates_fails(workspace, tmp_path):
    directory = write_tables(tmp_path / "study", a=make_region_table(1))
    result = run_small_cohort(workspace, directory, generate=GenerateOptions(layout="uniform"))
    assert (result.n_passed, result.n_failed, read_region_rows(result)["a"]["status"]) == (0, 1, "fails")
    assert result.failed.keys() == {"a"}


def test_regions_have_the_same_type_map_and_physicell_ids(workspace, study_directory):
    reading = ReadOptions(type_map={"CD8": "Immune", "Stroma": "Other"})
    result = run_small_cohort(workspace, study_directory, reading=reading)
    assert list(result.type_counts) == ["Immune", "Other", "Tumor"]
    export = export_replicates(workspace, result.cohort_id)
    run_a, run_b = (ExportedRun(Path(export.directory), f"{name}_replicate_001") for name in "ab")
    assert run_a.definitions == run_b.definitions == {"Immune": 0, "Other": 1, "Tumor": 2}
    assert set(run_b.types) == {"Other", "Tumor"}
    tissues = json.loads(Path(export.manifest_path).read_bytes())["tissues"]
    labels = [(tissue["region"], tissue["patient"], tissue["group"]) for tissue in tissues[::2]]
    assert labels == [("a", "007", "=hot"), ("b", "8", "cold")]
    assert len({tissue["seed"] for tissue in tissues}) == 4


def test_invalid_regions_are_reported_and_only_corrected_ones_rerun(
    workspace, study_directory, fitted_sources
):
    write_tables(study_directory, sparse=make_region_table(3).head(4))
    (study_directory / "corrupt.csv.gz").write_bytes(b"\x1f\x8b not gzip")
    first_result = run_small_cohort(workspace, study_directory)
    first_rows = read_region_rows(first_result)
    assert (first_result.n_regions, first_result.n_errors) == (4, 2)
    assert first_result.errors.keys() == {"corrupt", "sparse"}
    assert first_rows["sparse"]["status"] == "error"
    assert first_rows["sparse"]["verdict"].startswith("Too few cells")
    export = export_replicates(workspace, first_result.directory)
    assert (export.arms, export.n_regions_left_out) == ({"replicate": 4}, 2)
    assert "'corrupt', 'sparse'" in export.notes[-1]

    write_tables(study_directory, sparse=make_region_table(3))
    second_result = run_small_cohort(workspace, study_directory)
    assert (second_result.n_errors, second_result.n_resumed, fitted_sources[2:]) == (1, 2, ["sparse.csv"])
    assert read_region_rows(second_result)["a"] == first_rows["a"]


def test_unexpected_exception_in_one_region_does_not_stop_the_others(workspace, study_directory, monkeypatch):
    fit_region = region_task.fit_region

    def fit_or_raise(workspace, region, source, *args, **kwargs):
        if source == "a.csv":
            raise ZeroDivisionError
        return fit_region(workspace, region, source, *args, **kwargs)

    monkeypatch.setattr(region_task, "fit_region", fit_or_raise)
    result = run_small_cohort(workspace, study_directory)
    assert "ZeroDivisionError" in result.errors["a"]
    assert read_region_rows(result)["b"]["ensemble_id"]


def test_changed_table_or_deleted_ensemble_invalidates_the_checkpoint(workspace, study_directory):
    first_rows = read_region_rows(run_small_cohort(workspace, study_directory))
    ensemble_directory = workspace.resolve_path("ensembles", first_rows["b"]["ensemble_id"])
    write_tables(study_directory, a=make_region_table(1).slice(1))
    shutil.rmtree(ensemble_directory)
    result = run_small_cohort(workspace, study_directory)
    assert result.n_resumed == 0
    assert int(read_region_rows(result)["a"]["n_cells"]) == int(first_rows["a"]["n_cells"]) - 1
    assert (ensemble_directory / "replicate_001.csv").exists()


def test_interrupted_run_without_a_seed_resumes_to_the_same_bytes(workspace, study_directory, tmp_path):
    def raise_at_half(step, progress):
        if progress >= 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_small_cohort(workspace, study_directory, seed=None, work=Work(workers=1, report=raise_at_half))
    assert not workspace.resolve_path("cohorts").exists()
    result = run_small_cohort(workspace, study_directory, seed=None, work=Work(workers=1))
    assert result.n_resumed >= 1

    new_workspace = Workspace(tmp_path / "new")
    expected = run_small_cohort(new_workspace, study_directory, seed=result.seed, work=Work(workers=4))
    assert result.cohort_id == expected.cohort_id
    assert read_workspace_files(new_workspace).items() <= read_workspace_files(workspace).items()


def test_rerun_does_not_overwrite_an_edited_table(workspace, study_directory):
    table_path = Path(run_small_cohort(workspace, study_directory).table)
    table_path.write_text("my notes")
    assert run_small_cohort(workspace, study_directory).n_resumed == 2
    assert table_path.read_text() == "my notes"


def test_patch_prior_is_the_geometric_mean_length_and_median_smoothness(workspace, tmp_path):
    tables = {name: make_region_table(seed) for seed, name in enumerate("abc", start=1)}
    directory = write_tables(tmp_path / "study", **tables)
    result = run_small_cohort(workspace, directory, n=1, fit=FitOptions(n_null=0))
    models = [open_model(workspace, row["model_id"]).model for row in read_region_rows(result).values()]
    lengths = [model.parameters.patch_length for model in models]
    assert len(set(lengths)) > 1
    expected = [geometric_mean(lengths), median(model.parameters.patch_smoothness for model in models)]
    assert result.patch_prior == pytest.approx(expected, rel=5e-3)


def test_cohort_without_a_valid_region_raises_with_the_cause(workspace, tmp_path):
    pixel_table = make_region_table(1).rename({"x_um": "x_px", "y_um": "y_px"})
    with pytest.raises(TissueError, match=r"No region could be run.*um_per_unit"):
        run_small_cohort(workspace, write_tables(tmp_path / "study", a=pixel_table))


def test_grouped_note_does_not_attribute_one_regions_numbers_to_another(workspace, tmp_path):
    tables = {
        name: make_region_table(1).with_columns(z_um=pl.row_index() % 2 * z_extent)
        for name, z_extent in (("a", 1), ("b", 2))
    }
    result = run_small_cohort(workspace, write_tables(tmp_path / "study", **tables))
    cohort = open_cohort(workspace, result.cohort_id)
    note_a, note_b = (
        dict(zip(region.note_codes, region.notes, strict=True))["z_ignored"]
        for region in cohort.region_results
    )
    assert note_a != note_b
    assert note_b in read_region_rows(result)["b"]["notes"]
    assert [note for note in result.notes if note_a in note or note_b in note] == [
        f"a: {note_a} The table has a similar note for 1 more."
    ]


def test_types_that_regions_spell_differently_are_reported(workspace, tmp_path):
    respelt_table = make_region_table(2).with_columns(pl.col("cell_type").replace("Tumor", "tumor"))
    directory = write_tables(tmp_path / "study", a=make_region_table(1), b=respelt_table)
    assert "spelling: 'Tumor', 'tumor'." in run_small_cohort(workspace, directory).notes[0]
    reading = ReadOptions(type_map={"Tumor": "Tumor", "tumor": "Tumor"})
    merged_result = run_small_cohort(workspace, directory, reading=reading)
    assert "tumor" not in merged_result.type_counts
    assert not any("spelling" in note for note in merged_result.notes)


def test_skipped_files_and_dropped_rows_are_counted(workspace, tmp_path):
    table_a, table_b = make_region_table(1), make_region_table(2)
    directory = write_tables(
        tmp_path / "study", a=pl.concat([table_a, table_a.head(1)]), b=pl.concat([table_b, table_b.head(2)])
    )
    (directory / "c.rds").touch()
    (directory / "nested").mkdir()
    result = run_small_cohort(workspace, directory, n=1)
    assert (result.n_skipped, result.left_out) == (2, {"duplicate rows": 3})
    assert "'c.rds', 'nested'" in result.notes[0]
    assert [row["rows_left_out"] for row in read_region_rows(result).values()] == ["1", "2"]


def test_list_workspace_paginates_the_region_table(workspace, study_directory):
    write_tables(study_directory, **{f"sparse {index}": make_region_table(3).head(4) for index in range(12)})
    result = run_small_cohort(workspace, study_directory, n=1)
    page_count = list_workspace(workspace, cohort=result.cohort_id).totals["pages"]
    pages = [
        list_workspace(workspace, cohort=result.cohort_id, page=index + 1) for index in range(page_count)
    ]
    assert page_count > 1
    assert all(len(page.model_dump_json()) < 6000 for page in pages)
    listed_rows = {
        row["region"]: {column: str(value) for column, value in row.items()}
        for page in pages
        for row in page.regions
    }
    expected_rows = {
        region: {column: value for column, value in row.items() if value}
        for region, row in read_region_rows(result).items()
    }
    expected_rows["a"]["group"] = "=hot"  # only the CSV file escapes formulas
    assert listed_rows == expected_rows
    with pytest.raises(TissueError, match=f"pages 1 to {page_count}"):
        list_workspace(workspace, cohort=result.cohort_id, page=page_count + 1)
