"""Volumes pass through the tools, their files and their exports with all three coordinates."""

import io
import shutil
from pathlib import Path

import anndata
import numpy as np
import polars as pl
import pytest
from PIL import Image

from tissue_core import synthetic
from tissue_core.recipe import Recipe
from tissue_tools import api
from tissue_tools.options.stereology import describe_section_assumptions, summarise_stereology
from tissue_tools.readers import read_region
from tissue_tools.storage.ensemble_store import to_csv
from tissue_tools.storage.model_store import ModelFile

UNTESTED_FIT = api.FitOptions(n_null=0, patch_prior=[30, 2])


@pytest.fixture(scope="module")
def islet(tmp_path_factory):
    """The workspace, cells, fit and unrefined ensemble of a ball of tissue that is far from z=0."""
    workspace = api.Workspace(tmp_path_factory.mktemp("volumes"))
    cube = synthetic.uniform(0, n=3500, side=170, depth=170)
    cells = cube.select(np.linalg.norm(cube.positions - 85, axis=1) < 85)
    cells = cells.with_positions(np.round(cells.positions + np.array([0, 0, 500]), 3))
    path = workspace.write(workspace.resolve_path("islet.csv"), to_csv(cells))
    fit = api.fit_density_model(workspace, path, seed=0, options=UNTESTED_FIT)
    options = api.GenerateOptions(refine=False)
    generation = api.generate_replicates(workspace, fit.model_id, n=1, seed=0, options=options)
    return workspace, cells, fit, generation


def test_results_give_dimensions_and_densities_per_volume(islet):
    workspace, cells, fit, generation = islet
    inspection = api.inspect_cells(workspace, workspace.resolve_path("islet.csv"))
    for result in (inspection, fit, generation):
        assert result.dimensions == 3
        assert result.z_bounds == pytest.approx(cells.z_bounds)
    assert fit.volume_mm3 == pytest.approx(4 / 3 * np.pi * 0.085**3, rel=0.2)
    assert generation.cells_per_mm3 == pytest.approx(len(cells) / fit.volume_mm3, rel=1e-2)
    assert generation.stereology is None
    mean_density = sum(part.area_fraction * part.cells_per_mm3 for part in fit.compartments)
    assert mean_density == pytest.approx(generation.cells_per_mm3, rel=0.05)
    assert {part.cells_per_mm2 for part in fit.compartments} == {None}
    listing = api.list_workspace(workspace)
    assert listing.models[0].dimensions == listing.ensembles[0].dimensions == 3
    for path in fit.pictures + generation.pictures:
        assert max(Image.open(io.BytesIO(Path(path).read_bytes())).size) <= 1568


def test_a_solid_body_survives_in_the_files_of_its_model_and_ensemble(islet, tmp_path):
    workspace, cells, fit, generation = islet
    fitted_window = api.open_model(workspace, fit.model_id).model.window
    model = ModelFile.read(Path(fit.model_path)).unpack()
    np.testing.assert_allclose(model.cells.positions, cells.positions)
    copy = api.Workspace(shutil.copytree(workspace.root, tmp_path / "copy"))
    ensemble = api.open_ensemble(copy, generation.ensemble_id)
    for window in (model.window, ensemble.window):
        assert window.z_bounds == fitted_window.z_bounds
        assert window.body is not None
        np.testing.assert_array_equal(window.body, fitted_window.body)
    assert ensemble.cells(0).is_volume
    assert ensemble.window.contains(ensemble.cells(0).positions).mean() > 0.99


@pytest.mark.parametrize("export_format", ["parquet", "anndata", "physicell"])
def test_exports_of_the_source_and_a_replicate_are_read_back_as_volumes(islet, export_format):
    workspace, cells, _, generation = islet
    options = api.ExportOptions(format=export_format, include_source=True)
    result = api.export_replicates(workspace, generation.ensemble_id, options=options)
    replicate_path = Path(result.directory, result.first_files[0])
    replicate = api.open_ensemble(workspace, generation.ensemble_id).cells(0)
    for path, expected in ((replicate_path, replicate), (replicate_path.with_stem("source"), cells)):
        offsets = read_region(str(path)).cells.positions - expected.positions
        assert np.ptp(offsets, axis=0) == pytest.approx([0, 0, 0], abs=2e-3)
    if export_format == "anndata":
        np.testing.assert_array_equal(anndata.read_h5ad(replicate_path).obsm["spatial"], replicate.positions)


def test_a_slice_passes_its_thickness_to_the_model_and_to_the_notes_on_its_volumes(islet):
    workspace, _, volume_fit, _ = islet
    reading = api.ReadOptions(z_range="580,592")
    source = workspace.resolve_path("islet.csv")
    fit = api.fit_density_model(
        workspace, source, seed=0, reading=reading, options=UNTESTED_FIT, picture=False
    )
    assert (fit.dimensions, fit.z_bounds, fit.volume_mm3) == (2, None, None)
    model, recipe = ModelFile.read(Path(fit.model_path)).unpack(), Recipe("copy", depth=60, z_elongation=3)
    stereology = summarise_stereology(model, recipe)
    assert (stereology.section_thickness, stereology.is_default) == (12, False)
    text = " ".join(describe_section_assumptions(model, recipe, 650_000))
    for expected in ("is 12 µm", "650,000 cells per mm³", "3 times as long in z", "plane, at z = 30 µm"):
        assert expected in text
    assert describe_section_assumptions(api.open_model(workspace, volume_fit.model_id).model, recipe, 1) == []


def test_a_section_becomes_a_volume_that_is_judged_through_virtual_sections(tmp_path):
    workspace, section = api.Workspace(tmp_path), synthetic.nests(0, 400.0)
    path = workspace.write(workspace.resolve_path("section.csv"), to_csv(section))
    reading = api.ReadOptions(section_thickness=10)
    fit = api.fit_density_model(workspace, path, seed=0, reading=reading, options=UNTESTED_FIT, picture=False)
    options = api.GenerateOptions(depth=80)
    generation = api.generate_replicates(workspace, fit.model_id, n=1, seed=0, options=options)
    assert (generation.dimensions, generation.z_bounds) == (3, pytest.approx((0, 80)))
    assert generation.stereology.section_thickness == 10
    assert generation.cells_per_mm3 == pytest.approx(len(section) / fit.area_mm2 / 0.01, rel=0.01)
    assert any("alike in all directions" in note for note in generation.notes)

    comparison = api.compare_statistics(workspace, fit.model_id, generation.ensemble_id)
    assert comparison.passes, comparison.verdict
    assert len(comparison.sections) == 4


def test_a_measurement_that_encodes_z_is_left_out(islet):
    _, cells, _, _ = islet
    marker = np.random.default_rng(0).gamma(2, size=len(cells))
    table = pl.read_csv(to_csv(cells)).with_columns(CD3=marker, focus=pl.col("z") * 0.37)
    reading = api.ReadOptions(um_per_unit=1, measurements=["*"])
    assert read_region(table.write_csv(), reading).cells.measurements.names == ("CD3",)
