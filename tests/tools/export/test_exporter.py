"""Complete exports of generated ensembles."""

import json
from dataclasses import replace
from pathlib import Path

import anndata
import numpy as np
import polars as pl
import pytest

from support.physicell_runs import USER_SETTINGS_PATH, ExportedRun
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.recipe import Recipe
from tissue_core.synthetic import nests
from tissue_core.work import Work
from tissue_tools import api
from tissue_tools.export import ExportOptions, export_ensembles
from tissue_tools.export.tables import write_parquet
from tissue_tools.physicell.export.run_writer import RunWriter
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.model_store import store_model

TYPE_NAMES = ("1", "NA", "=Mono/Neu, γδ")  # a number, a missing-value marker, and a formula with a comma


@pytest.fixture(scope="module")
def model():
    cells = nests(1)
    source = Cells(cells.xy + 2000, cells.types, TYPE_NAMES, cells.radius)
    return fit(source, seed=1, n_null=0, patch_prior=(40.0, 1.0))


@pytest.fixture
def generate(workspace, model):
    def generate_ensemble(**recipe):
        stored_model = store_model(workspace, model, "nests.csv", {})
        return make_ensemble(
            workspace, stored_model, Recipe(refine=False, **recipe), n=2, seed=5, work=Work()
        )

    return generate_ensemble


def run_export(workspace, ensemble, work=Work(), **options):
    """Return the result, the directory and the manifest of an export of `ensemble`."""
    result = api.export_replicates(workspace, ensemble.id, options=ExportOptions(**options), work=work)
    return result, Path(result.directory), read_manifest(result)


def read_manifest(result):
    return json.loads(Path(result.manifest_path).read_bytes())


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def get_type_names(cells):
    return [cells.names[index] for index in cells.types]


def test_parquet_keeps_the_source_coordinates(workspace, generate):
    ensemble = generate(thickness=4)
    _, directory, _ = run_export(workspace, ensemble, format="parquet")
    table = pl.read_parquet(directory / "*.parquet").filter(replicate="replicate_001")
    cells = ensemble.cells(1)
    assert (table["x", "y", "z", "radius"].to_numpy() == np.c_[cells.xy, cells.z, cells.radius]).all()
    assert table["cell_type"].to_list() == [TYPE_NAMES[index] for index in cells.types]


@pytest.mark.parametrize(("thickness", "dimensions"), [(0, 2), (4, 3)])
def test_anndata_has_the_layout_that_squidpy_expects(workspace, generate, thickness, dimensions):
    ensemble = generate(thickness=thickness)
    _, directory, _ = run_export(workspace, ensemble, format="anndata")
    first, second = (anndata.read_h5ad(directory / f"replicate_00{index}.h5ad") for index in range(2))
    cells = ensemble.cells(1)
    assert np.array_equal(second.obsm["spatial"], np.c_[cells.xy, cells.z][:, :dimensions])
    assert second.obs["cell_type"].dtype == "category"
    assert second.obs["cell_type"].tolist() == [TYPE_NAMES[index] for index in cells.types]
    assert second.obs["radius"].tolist() == cells.radius.tolist()
    assert anndata.concat([first, second]).obs_names.is_unique


def test_the_source_and_uniform_arms_have_one_run_per_replicate(workspace, generate, model):
    result, directory, manifest = run_export(workspace, generate(), include_source=True, include_uniform=True)
    assert result.arms == {"replicate": 2, "uniform": 2, "source": 2}
    tissues = {tissue["name"]: tissue for tissue in manifest["tissues"]}
    assert len({tissue["seed"] for tissue in tissues.values()}) == 6
    for name, cells in {"source": model.cells, "uniform_001": generate(layout="uniform").cells(1)}.items():
        restored_xyz = ExportedRun(directory, name).xyz + tissues[name]["offset_um"]
        assert restored_xyz[:, :2] == pytest.approx(cells.xy, abs=1e-3)


def test_arms_have_the_same_domain_and_type_ids(workspace, generate):
    baseline, wider, depleted = generate(), generate(width=900, height=300), generate(type_counts={"1": 0})
    result, directory, manifest = run_export(
        workspace, baseline, arms=[wider.id, str(depleted.directory)], include_random=True, source_runs=3
    )
    assert result.arms == {"replicate": 2, "arm2": 2, "arm3": 2, "random": 2, "source": 3}
    assert result.arm_meanings["arm3"] == 'type_counts={"1": 0}'
    runs = {tissue["name"]: ExportedRun(directory, tissue["name"]) for tissue in manifest["tissues"]}
    assert len({(str(run.domain), str(run.definitions)) for run in runs.values()}) == 1
    assert np.ptp(runs["source"].domain[:, 0]) > 900
    assert "1" not in runs["arm3_001"].types
    assert runs["source"].data == runs["source_002"].data
    assert len({run.xml.findtext("options/random_seed") for run in runs.values()}) == 11
    ensemble_ids = {tissue["arm"]: tissue["ensemble_id"] for tissue in manifest["tissues"]}
    assert (ensemble_ids["arm2"], ensemble_ids["random"]) == (wider.id, generate(layout="random").id)


def test_a_repeated_arm_is_rejected(workspace, generate):
    ensemble = generate()
    with pytest.raises(TissueError, match=f"{ensemble.id}.*given twice"):
        run_export(workspace, ensemble, arms=[ensemble.id])


@pytest.fixture
def load_inputs(workspace, monkeypatch):
    """A function that returns the source and replicate inputs of compare_statistics, without comparing."""

    class ComparisonReachedError(Exception):
        pass

    def raise_with_inputs(source, replicates, *_):
        raise ComparisonReachedError(source, replicates)

    def load_inputs(*arguments, **options):
        with pytest.raises(ComparisonReachedError) as raised:
            api.compare_statistics(workspace, *arguments, work=Work(workers=1), **options)
        return raised.value.args

    monkeypatch.setattr("tissue_tools.commands.compare_statistics.compare_inputs", raise_with_inputs)
    return load_inputs


@pytest.mark.parametrize("export_format", ["physicell", "parquet"])
def test_an_export_is_compared_like_its_ensemble(workspace, generate, load_inputs, export_format):
    ensemble = generate()
    _, directory, _ = run_export(
        workspace, ensemble, format=export_format, include_source=True, include_random=True
    )
    _, replicates = load_inputs(ensemble.manifest.model_id, directory)
    assert (replicates.recipe, replicates.window.bounds) == (ensemble.manifest.recipe, ensemble.window.bounds)
    for actual, expected in zip(replicates, map(ensemble.cells, range(2)), strict=True):
        assert actual.xy == pytest.approx(expected.xy, abs=1e-3)
        assert get_type_names(actual) == [TYPE_NAMES[index] for index in expected.types]


def test_types_that_an_export_merged_are_merged_in_the_source(workspace, generate, load_inputs):
    ensemble = generate()
    _, directory, _ = run_export(
        workspace, ensemble, settings_xml=str(USER_SETTINGS_PATH), type_map={"1": "cancer", "*": "other"}
    )
    source, replicates = load_inputs(ensemble.manifest.model_id, directory / "replicate_001.csv")
    counts = ensemble.manifest.type_counts
    expected = {"1": counts["1"], "other": sum(counts.values()) - counts["1"]}
    assert (
        source.cells.type_counts
        == source.cells_with_radii.type_counts
        == replicates.preloaded[0].type_counts
        == expected
    )


def test_a_cohort_export_is_compared_by_region(workspace, generate, load_inputs, model):
    shifted_cells = replace(model.cells, xy=model.cells.xy + 0.5)
    model_b = store_model(workspace, replace(model, cells=shifted_cells), "b", {})
    ensembles = [
        generate(),
        make_ensemble(workspace, model_b, Recipe(refine=False), n=1, seed=5, work=Work()),
    ]
    options, labels = ExportOptions(), [{"region": "a"}, {"region": "b"}]
    write = RunWriter.from_options(workspace, options, seed=0).write
    directory = export_ensembles(workspace, ensembles, options, write, Work(), labels).directory
    assert load_inputs(model_b.id, directory)[1].file_names == ["b_replicate_000.csv"]
    assert len(load_inputs(model_b.id, directory, replicates_region="a")[1].file_names) == 2


def test_the_source_arm_keeps_a_type_that_the_replicates_lack(workspace, generate):
    _, directory, _ = run_export(workspace, generate(type_counts={"1": 0}), include_source=True)
    source, replicate = ExportedRun(directory, "source"), ExportedRun(directory, "replicate_000")
    assert set(source.types) - set(replicate.types) == {"1"}
    assert source.definitions == replicate.definitions


def test_a_distant_outlier_in_the_source_does_not_enlarge_the_domain(workspace, model):
    xy = model.cells.xy.copy()
    xy[0], xy[1] = (1e7, 2100), (1950, 2100)  # far outside the window, and just outside it
    stored_model = store_model(workspace, replace(model, cells=replace(model.cells, xy=xy)), "nests.csv", {})
    recipe = Recipe(refine=False, thickness=4)
    ensemble = make_ensemble(workspace, stored_model, recipe, n=1, seed=5, work=Work())
    result, directory, _ = run_export(workspace, ensemble, include_source=True)
    assert max(result.domain_um) < 500
    assert len(ExportedRun(directory, "source").rows) == len(xy) - 1
    assert all(phrase in " ".join(result.notes) for phrase in ("domain small: 1.", "source is flat"))
    _, directory, _ = run_export(workspace, ensemble, include_source=True, format="parquet")
    assert pl.read_parquet(directory / "source.parquet").height == len(xy)


def test_the_manifest_reproduces_the_ensemble(workspace, generate, model):
    ensemble = generate(layout="copy")
    _, _, manifest = run_export(workspace, ensemble, format="parquet")
    [entry] = manifest["ensembles"]
    stored_model = store_model(workspace, model, "nests.csv", {})
    reproduction = make_ensemble(
        workspace, stored_model, Recipe(**entry["recipe"]), n=entry["n"], seed=entry["seed"], work=Work()
    )
    assert (entry["model_id"], reproduction.id) == (stored_model.id, ensemble.id)


@pytest.mark.parametrize("export_format", ["physicell", "anndata", "parquet"])
def test_a_repeated_export_has_the_same_bytes_and_overwrites_nothing(workspace, generate, export_format):
    ensemble = generate()
    _, first_directory, _ = run_export(workspace, ensemble, format=export_format, work=Work(workers=1))
    expected_files = read_files(first_directory)
    (first_directory / "manifest.json").write_text("edited")
    _, second_directory, _ = run_export(workspace, ensemble, format=export_format, work=Work(workers=3))
    assert read_files(second_directory) == expected_files
    assert (first_directory / "manifest.json").read_text() == "edited"


def test_an_interrupted_export_leaves_no_directory(workspace, generate):
    def raise_interrupt(step, fraction):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_export(workspace, generate(), work=Work(workers=1, report=raise_interrupt))
    assert not workspace.resolve_path("exports").exists()


def test_region_names_become_distinct_shell_safe_file_names(workspace, generate):
    regions = ["../A 1; rm", "a_1_rm", "肝臓", "-é"]
    labels = [{"region": region, "patient": "007"} for region in regions]
    options = ExportOptions(format="parquet")
    result = export_ensembles(workspace, [generate()] * 4, options, write_parquet, Work(), labels)
    first_tissues = read_manifest(result)["tissues"][::2]
    prefixes = [tissue["name"].removesuffix("_replicate_000") for tissue in first_tissues]
    assert prefixes == ["A_1_rm", "a_1_rm-2", "region", "e"]
    tables = [pl.read_parquet(Path(result.directory, tissue["files"][0])) for tissue in first_tissues]
    assert [table["region", "patient"].row(0) for table in tables] == [(region, "007") for region in regions]


@pytest.mark.parametrize(
    ("name", "value"),
    [("type_map", {"1": "T"}), ("settings_xml", "a.xml"), ("source_runs", 2), ("volumes", "no_overlap")],
)
def test_physicell_options_are_rejected_for_other_formats(workspace, generate, name, value):
    with pytest.raises(TissueError, match=f"no meaning for parquet: {name}={value!r}"):
        run_export(workspace, generate(), format="parquet", **{name: value})
