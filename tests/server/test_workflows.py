"""End-to-end workflows, through a client over stdio."""

import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from support.serving import read_replicate_files, save_cells
from tissue_core.cells import Cells
from tissue_core.synthetic import nests, uniform

pytestmark = pytest.mark.modes(1)


def read_replicate_tables(generation):
    return [pl.read_csv(data) for data in read_replicate_files(generation["directory"]).values()]


def count_types(table):
    return dict(table["cell_type"].value_counts().iter_rows())


@pytest.mark.modes(2)
def test_the_next_steps_lead_from_the_example_to_a_physicell_export(host):
    def parse_next_step(result, tool):
        call = result["next_step"].split(tool)[1].split(")")[0]
        return dict(re.findall(r'(\w+)="([^"]+)"', call))

    fit_result = host.call("fit_density_model", source="example", seed=0)
    generation = host.call(
        "generate_replicates", **parse_next_step(fit_result, "generate_replicates"), n=2, seed=0
    )
    export = host.call("export_replicates", **parse_next_step(generation, "export_replicates"))
    assert fit_result["n_cells"] == 1803
    directory = Path(export["directory"])
    assert len(list(directory.glob("replicate_*.xml"))) == 2
    assert [len(table) for table in read_replicate_tables(export)] == [1803, 1803]


def test_replicates_have_the_sources_counts_frame_and_a_record_each(model, ensemble, source):
    x0, y0, x1, y1 = model["bounds"]
    assert list(read_replicate_files(ensemble["directory"])) == [f"replicate_00{k}.csv" for k in range(4)]
    for table in read_replicate_tables(ensemble):
        assert table.columns == ["x", "y", "z", "radius", "cell_type"]
        assert count_types(table) == count_types(pl.read_csv(source)) == model["type_counts"]
        assert table["x"].is_between(x0, x1).all() and table["y"].is_between(y0, y1).all()
        assert (table["z"] == 0).all()
    records = [json.loads(path.read_text()) for path in Path(ensemble["directory"]).glob("records/*")]
    assert len(records) == 4
    assert ensemble["records"]
    for name, (minimum, _, maximum) in ensemble["records"].items():
        values = [record["figures"][name] for record in records]
        assert (minimum, maximum) == pytest.approx((min(values), max(values)), rel=1e-3)


def test_a_replicate_depends_on_its_seed_but_not_on_n(host, model, ensemble):
    def generate_first_replicate(**arguments):
        generation = host.call("generate_replicates", model=model["model_id"], n=1, **arguments)
        return generation["seed"], read_replicate_files(generation["directory"])["replicate_000.csv"]

    assert (
        generate_first_replicate(seed=1)[1]
        == read_replicate_files(ensemble["directory"])["replicate_000.csv"]
    )
    drawn_seed, data = generate_first_replicate()
    assert data != generate_first_replicate(seed=1)[1]
    assert data == generate_first_replicate(seed=drawn_seed)[1]


def test_what_if_settings_apply_to_the_files_and_the_manifest(host, model):
    def generate_table(**settings):
        generation = host.call("generate_replicates", model=model["model_id"], n=1, seed=1, **settings)
        recipe = json.loads(Path(generation["manifest"]).read_text())["recipe"]
        assert settings.items() <= recipe.items()
        return read_replicate_tables(generation)[0]

    changed_table = generate_table(type_counts={"CD8": 0}, thickness=4, variation=0)
    assert count_types(changed_table) == {
        name: n for name, n in model["type_counts"].items() if name != "CD8"
    }
    assert 3 < changed_table["z"].max() - changed_table["z"].min() <= 4
    wide_table = generate_table(width=800, height=200, refine=False)
    assert wide_table["x"].max() - wide_table["x"].min() == pytest.approx(800, abs=30)
    assert wide_table["y"].max() - wide_table["y"].min() == pytest.approx(200, abs=30)
    assert "CD9" in host.get_error_message(
        "generate_replicates", model=model["model_id"], type_counts={"CD9": 5}
    )


def test_a_scaled_contact_and_a_new_type_appear_in_the_verdict_and_the_export(host, model):
    def generate_ensemble(**settings):
        generation = host.call("generate_replicates", model=model["model_id"], n=2, seed=1, **settings)
        return generation["ensemble_id"]

    pair = {"contact_from": "Tumor", "contact_to": "CD8"}
    scaled_contact_id = generate_ensemble(contact_scale=2, **pair)
    comparison = host.call(
        "compare_statistics", source=model["model_id"], replicates=scaled_contact_id, **pair
    )
    assert comparison["passes"]
    assert comparison["contacts"][0]["ratio"] == pytest.approx(2, rel=0.05)
    assert " to " in host.get_error_message(
        "generate_replicates", model=model["model_id"], contact_scale=40, **pair
    )

    new_type_id = generate_ensemble(type_counts={"CAR-T": 30}, place_like={"CAR-T": "CD8"})
    assert host.call("compare_statistics", source=model["model_id"], replicates=new_type_id)["passes"]
    export = host.call(
        "export_replicates", replicates=scaled_contact_id, arms=[new_type_id], format="parquet"
    )
    table = pl.read_parquet(Path(export["directory"]) / "*.parquet")
    assert len(table.filter(cell_type="CAR-T")) == 60


def test_the_homogeneity_test_distinguishes_nests_from_a_uniform_packing(host, source, tmp_path):
    nests_result = host.call("run_homogeneity_test", source=source, seed=1, n_null=39)
    uniform_result = host.call(
        "run_homogeneity_test", source=save_cells(uniform(1), tmp_path / "even.csv"), seed=1, n_null=39
    )
    assert (nests_result["homogeneous"], nests_result["p_value"]) == (False, 0.025)
    assert uniform_result["homogeneous"]
    assert "No departure detected" in uniform_result["verdict"]
    assert any("cannot tell clustering from heterogeneity" in note for note in uniform_result["notes"])


def test_a_comparison_passes_replicates_and_fails_the_uniform_layout(host, model, ensemble):
    pair = {"source": model["model_id"], "contact_from": "Tumor", "contact_to": "CD8", "contact_radius": 15}
    baseline = host.call("generate_replicates", model=model["model_id"], n=4, seed=1, layout="uniform")
    refined_comparison = host.call("compare_statistics", replicates=ensemble["ensemble_id"], **pair)
    baseline_comparison = host.call("compare_statistics", replicates=baseline["ensemble_id"], **pair)
    assert (refined_comparison["passes"], baseline_comparison["passes"]) == (True, False)
    [contact] = refined_comparison["contacts"]
    assert (contact["from_type"], contact["to_type"]) == ("Tumor", "CD8")
    assert "15" in contact["rule"]
    assert any("never significance" in note for note in refined_comparison["notes"])
    assert "<html" in Path(refined_comparison["report"]).read_text()


def test_a_comparison_takes_paths_and_external_files(host, source, ensemble, tmp_path):
    for path in Path(ensemble["directory"]).glob("*.csv"):
        shutil.copy(path, tmp_path)
    ensemble_comparison = host.call("compare_statistics", source=source, replicates=ensemble["directory"])
    copy_comparison = host.call("compare_statistics", source=source, replicates=str(tmp_path))
    assert copy_comparison["n_replicates"] == 4
    assert copy_comparison["degree"] == ensemble_comparison["degree"]
    assert "aimed at" in {group["role"] for group in ensemble_comparison["groups"]}
    assert "aimed at" not in {group["role"] for group in copy_comparison["groups"]}


def test_a_second_region_of_one_table_in_pixels_is_read_as_the_first_is(host, source, tmp_path):
    pixels = pl.read_csv(source).select("cell_type", x=pl.col("x_um") * 2, y=pl.col("y_um") * 2)
    two_region_path = tmp_path / "both.csv"
    pl.concat([pixels.with_columns(image=pl.lit(name)) for name in "AB"]).write_csv(two_region_path)
    regions = {"region": "A", "replicates_region": "B", "um_per_unit": 0.5}
    comparison = host.call(
        "compare_statistics", source=str(two_region_path), replicates=str(two_region_path), **regions
    )
    assert comparison["degree"]["ratio"] == pytest.approx(1)


def test_the_sources_pixel_size_is_not_applied_to_an_export(host, source, ensemble, tmp_path):
    pl.read_csv(source).select("cell_type", x=pl.col("x_um") * 2, y=pl.col("y_um") * 2).write_csv(
        pixels := tmp_path / "px.csv"
    )
    directory = host.call("export_replicates", replicates=ensemble["ensemble_id"])["directory"]
    for export_path in (directory, f"{directory}/replicate_000.csv"):
        comparison = host.call(
            "compare_statistics", source=str(pixels), um_per_unit=0.5, replicates=export_path
        )
        assert comparison["degree"]["ratio"] == pytest.approx(1, abs=0.2)


def test_a_table_that_lacks_the_models_type_map_gets_a_note(host, source, tmp_path):
    second_path = save_cells(nests(5), tmp_path / "second.csv")
    type_map_argument = {"type_map": {"Tumor": "Tumor", "*": "Other"}}
    model = host.call("fit_density_model", source=source, **type_map_argument, n_null=0, picture=False)[
        "model_id"
    ]
    for options, passes in (({}, False), (type_map_argument, True)):
        comparison = host.call("compare_statistics", source=model, replicates=second_path, **options)
        assert comparison["passes"] == passes
        assert any("fitted with type_map" in note for note in comparison["notes"]) != passes


def test_inspection_and_a_type_map_work_on_a_table_passed_as_text(host, source):
    arguments = {"source": Path(source).read_text(), "type_map": {"Tumor": "Tumor", "*": "Other"}}
    inspection = host.call("inspect_cells", **arguments)
    fit_result = host.call("fit_density_model", **arguments, n_null=0, picture=False)
    assert inspection["type_counts"] == fit_result["type_counts"]
    assert set(inspection["type_counts"]) == {"Tumor", "Other"}
    assert (
        json.loads(Path(fit_result["model_path"]).read_text())["reading"]["type_map"] == arguments["type_map"]
    )
    assert (fit_result["pictures"], fit_result["homogeneous"]) == ([], None)


def test_a_cohort_is_run_listed_and_exported_by_its_id(host, tmp_path):
    for seed in (1, 2):
        save_cells(nests(seed, side=250.0), tmp_path / f"region{seed}.csv")
    cohort = host.call("run_cohort", source=str(tmp_path), n=1, seed=1)
    assert (cohort["n_regions"], cohort["n_errors"]) == (2, 0)
    assert cohort["cohort_id"] in host.call("list_workspace")["cohorts"]
    assert host.call("export_replicates", replicates=cohort["cohort_id"])["arms"] == {"replicate": 2}


@pytest.mark.modes(2)
def test_results_fit_a_hosts_limits_at_thirty_types(host, tmp_path):
    cells = nests(2)
    names = np.array([f"CD{k} memory cell" for k in range(30)])
    source_path = save_cells(
        Cells.from_labels(cells.xy, names[np.arange(len(cells)) % 30], cells.radius), tmp_path / "30.csv"
    )

    def call_and_check_limits(tool, **arguments):
        reply = host.wait_for_reply(tool, **arguments)
        text, *images = reply.content
        result = reply.structured_content
        assert json.loads(text.text) == result
        assert result["next_step"]
        assert len(text.text) < 6_000, tool  # about 2,000 tokens
        assert len(reply.model_dump_json()) < 1_000_000
        assert [base64.b64decode(image.data) for image in images] == [
            Path(path).read_bytes() for path in result["pictures"]
        ]
        assert all(max(Image.open(io.BytesIO(base64.b64decode(image.data))).size) <= 1568 for image in images)
        return result

    fit_result = call_and_check_limits("fit_density_model", source=source_path, seed=1)
    generation = call_and_check_limits("generate_replicates", model=fit_result["model_id"], n=2, seed=1)
    comparison = call_and_check_limits(
        "compare_statistics", source=fit_result["model_id"], replicates=generation["ensemble_id"]
    )
    homogeneity = call_and_check_limits("run_homogeneity_test", source=source_path, n_null=19)
    assert all(result["pictures"] for result in (fit_result, generation, comparison, homogeneity))
    call_and_check_limits("export_replicates", replicates=generation["ensemble_id"])
    call_and_check_limits("inspect_cells", source=source_path)
    call_and_check_limits("list_workspace")
