"""Fitting of volumes, and their replicates and what-ifs without refinement."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial import cKDTree

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.generate.perturbation.type_counts import edit_source, fit_with_counts
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.recipe import Recipe
from tissue_core.scaffold.compartments import Compartments
from tissue_core.synthetic import nests, uniform
from tissue_core.work import Work

CD8, STROMA, TUMOUR = range(3)


@cache
def fit_volume(shape="box"):
    cells = nests(0, 200, depth=160)
    if shape == "ball":
        cells = cells.select(np.linalg.norm(cells.positions - (100, 100, 80), axis=1) < 80)
    return fit(cells, seed=0, n_null=0, patch_prior=None if shape == "box" else (40, 2))


def generate_cells(model, **recipe):
    return Generator(model, Recipe(refine=False, **recipe)).replicate(0).cells


def count_neighbours(cells, from_type, to_type, radius):
    """Return the number of `to_type` cells within `radius` µm of each `from_type` cell."""
    tree = cKDTree(cells.positions[cells.types == to_type])
    counts = tree.query_ball_point(cells.positions[cells.types == from_type], radius, return_length=True)
    return counts - (from_type == to_type)


def compute_overlap_fraction(cells, kappa):
    distances, nearest = cKDTree(cells.positions).query(cells.positions, [2])
    return (distances[:, 0] < kappa * (cells.radius + cells.radius[nearest[:, 0]])).mean()


def test_compartments_and_a_density_trend_along_z_are_recovered():
    rng = np.random.default_rng(0)
    lower, upper = (
        rng.uniform(0, (150, 150, 100), (2250, 3)),
        rng.uniform((0, 0, 100), (150, 150, 200), (750, 3)),
    )
    cells = Cells.from_labels(np.vstack([lower, upper]), ["A"] * 2250 + ["B"] * 750)
    model = fit(cells, seed=0, n_compartments=2, patch_prior=(40, 2))
    sparse, dense = sorted(Compartments.from_model(model).summarise(), key=lambda summary: summary.density)
    assert (dense.density, sparse.density) == pytest.approx((1e6, 1e6 / 3), rel=0.12)  # per mm³
    assert min(dense.composition[0], sparse.composition[1]) > 0.85
    assert model.parameters.has_density_trend
    assert not model.is_homogeneous


@pytest.mark.parametrize("shape", ["box", "ball"])
@pytest.mark.parametrize("layout", ["resample", "copy", "uniform", "random"])
def test_every_layout_fills_the_window_with_exact_counts_and_the_hard_core(layout, shape):
    model = fit_volume(shape)
    cells = generate_cells(model, layout=layout)
    assert cells.is_volume
    assert cells.type_counts == model.cells.type_counts
    assert model.window.contains(cells.positions).all()
    assert np.ptp(cells.z) > 0.9 * np.ptp(model.cells.z)
    assert compute_overlap_fraction(cells, model.parameters.kappa) <= 0.021


def test_resample_keeps_clustering_and_copy_also_keeps_positions():
    model = fit_volume()
    source = model.cells
    resampled, copied, shuffled = (
        generate_cells(model, layout=name) for name in ("resample", "copy", "random")
    )
    expected = count_neighbours(source, TUMOUR, TUMOUR, 30).mean()
    generator = Generator(model, Recipe(refine=False))
    counts = [count_neighbours(generator.replicate(0, k).cells, TUMOUR, TUMOUR, 30) for k in range(6)]
    assert np.mean(counts) == pytest.approx(expected, rel=0.2)
    assert count_neighbours(shuffled, TUMOUR, TUMOUR, 30).mean() < 0.6 * expected
    nest_tree = cKDTree(source.positions[source.types == TUMOUR])
    copied_fraction, resampled_fraction = (
        (nest_tree.query(cells.positions[cells.types == TUMOUR])[0] < 12).mean()
        for cells in (copied, resampled)
    )
    assert copied_fraction > 0.9 > 0.7 > resampled_fraction


def test_another_depth_keeps_the_density_but_cannot_copy_the_layout():
    model = fit_volume()
    cells = generate_cells(model, depth=60)
    assert np.ptp(cells.z) == pytest.approx(60, abs=1)
    assert len(cells) == pytest.approx(len(model.cells) * 60 / 160, rel=0.01)
    with pytest.raises(TissueError, match="depth is 60, but layout='copy'"):
        generate_cells(model, depth=60, layout="copy")


def test_added_cells_take_their_templates_neighbourhoods_in_3d():
    model = fit_volume()
    counts, place_like = {"CAR T": 120, "Even": 120, "Stroma": 500}, {"CAR T": "Tumor", "Even": "even"}
    cells = edit_source(model, Recipe(type_counts=counts, place_like=place_like))
    assert cells.type_counts == model.cells.type_counts | counts
    assert model.window.contains(cells.positions).all()
    assert compute_overlap_fraction(cells, model.parameters.kappa) <= 0.021
    similar, even = (
        count_neighbours(cells, cells.names.index(name), TUMOUR, 20).mean() for name in place_like
    )
    assert similar == pytest.approx(count_neighbours(cells, TUMOUR, TUMOUR, 20).mean(), rel=0.2)
    assert even < 0.5 * similar


def test_counts_beyond_the_densest_packing_of_balls_are_refused():
    with pytest.raises(TissueError, match="at most 74% can be filled"):
        edit_source(fit_volume(), Recipe(type_counts={"Stroma": 16_000}))


@pytest.mark.parametrize("section_thickness", [None, 20.0])
def test_other_counts_keep_the_section_thickness(section_thickness):
    cells = uniform(0, 300, 250)
    cells = replace(cells, radius=np.where(cells.types == TUMOUR, 5.0, 3.0))
    model = fit(cells, seed=0, n_null=0, patch_prior=(40, 2), section_thickness=section_thickness)
    exemplar = Exemplar.from_cells(cells, model.window, model.parameters.spacing)
    edited_model, _ = fit_with_counts(model, exemplar, cells.type_counts | {"Tumor": 10}, {}, Work(1))
    assert edited_model.sectioning.thickness == model.sectioning.thickness


def test_contact_scale_from_a_section_multiplies_the_volumes_fraction():
    model = fit(nests(0, 250), seed=0, n_null=0, patch_prior=(40, 2))
    recipe = Recipe(depth=60, contact_from="Tumor", contact_to="CD8")
    unscaled, scaled = (
        Generator(model, replace(recipe, contact_scale=scale)).replicate(0).cells for scale in (None, 1.5)
    )
    section_fraction, fraction, scaled_fraction = (
        (count_neighbours(cells, TUMOUR, CD8, 10) > 0).mean() for cells in (model.cells, unscaled, scaled)
    )
    assert fraction > 1.2 * section_fraction
    assert scaled_fraction == pytest.approx(1.5 * fraction, rel=0.05)


@pytest.mark.parametrize("scale", [0.6, 1.4])
def test_contact_scale_applies_to_contacts_in_3d(scale):
    model = fit_volume()
    cells = generate_cells(model, contact_from="Tumor", contact_to="CD8", contact_scale=scale)
    fraction, source_fraction = (
        (count_neighbours(tissue, TUMOUR, CD8, 10) > 0).mean() for tissue in (cells, model.cells)
    )
    assert fraction / source_fraction == pytest.approx(scale, rel=0.1)
