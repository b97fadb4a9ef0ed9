"""Every import, attribute and keyword that the docs of version 0.2.0 show is still there."""

import inspect
from dataclasses import fields
from pkgutil import resolve_name

import pytest

from tissue_core import statistics, synthetic
from tissue_core.cells import Cells
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.homogeneity import assess_homogeneity
from tissue_core.outline import outline
from tissue_core.recipe import Recipe
from tissue_core.work import Work
from tissue_tools import api

RELEASED_NAMES = {
    "tissue_core.errors": "TissueError",
    "tissue_core.window": "Window",
    "tissue_core.synthetic": "uniform nests glands",
    "tissue_core.statistics": """compare cross_l pair_correlation mean_degree pair_fractions divergence
        knn_composition contact_fractions packing_fraction""",
    "tissue_tools.api": """Workspace ReadOptions FitOptions GenerateOptions ContactOptions ExportOptions
        CohortOptions open_ensemble open_model fit_density_model generate_replicates compare_statistics
        export_replicates compare_outcomes run_cohort compare_groups estimate_power inspect_cells
        run_homogeneity_test run_colocalisation_test list_workspace replicate simulate""",
}
GENERATION_SETTINGS = """layout refine variation thickness composition_weight width height type_counts
    place_like contact_from contact_to contact_scale"""


@pytest.mark.parametrize("module", RELEASED_NAMES)
def test_released_names_are_importable(module):
    assert all(callable(resolve_name(f"{module}:{name}")) for name in RELEASED_NAMES[module].split())


def test_released_fields_and_keywords_are_kept():
    assert {field.name for field in fields(Cells)} >= {"xy", "types", "names", "radius", "z", "measurements"}
    assert {field.name for field in fields(Recipe)} >= set(GENERATION_SETTINGS.split())
    assert api.GenerateOptions.model_fields.keys() >= set(GENERATION_SETTINGS.split())
    assert "physicell" in inspect.signature(api.simulate).parameters


def test_the_documented_core_calls_work():
    progress = []
    work = Work(workers=1, report=lambda step, fraction: progress.append(fraction), check=lambda: None)
    source = synthetic.nests(seed=0)
    cells = Cells.from_labels(source.xy, [source.names[index] for index in source.types])
    window = outline(cells)
    assert 0 < assess_homogeneity(cells, window, seed=1).p_value <= 1

    model = fit(cells, window, seed=1, work=work)
    assert (model.cells, model.window, model.parameters.seed) == (cells, window, 1)
    assert all(isinstance(note, str) for note in model.flags)
    assert progress

    generator = Generator(model, Recipe(variation=0.5))
    replicate = generator.replicate(seed=1, k=0)
    assert replicate.record.degree_ratio == pytest.approx(1, abs=0.2)
    assert len(replicate.origins) == len(replicate.cells) == len(cells)

    pairs = [("Tumor", "CD8")]
    comparison = statistics.compare(cells, window, [replicate.cells], recipe=generator.recipe, pairs=pairs)
    assert "replicate" in comparison.verdict
    assert comparison.contacts[0].ratio > 0
    radii, values = statistics.cross_l(cells, window)
    assert values.shape == (len(cells.names), len(cells.names), len(radii))


def test_the_documented_stores_open(workspace):
    reading = api.ReadOptions(type_map={"Tumor": "Tumor", "*": "Other"})
    fit_result = api.fit_density_model(workspace, "example", seed=1, reading=reading, picture=False)
    generation = api.generate_replicates(workspace, fit_result.model_id, n=1, seed=1, picture=False)
    replicate = api.open_ensemble(workspace, generation.ensemble_id).cells(0)
    assert replicate.type_counts == api.open_model(workspace, fit_result.model_id).model.cells.type_counts
