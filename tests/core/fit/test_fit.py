"""Fitting recovers known intensities, compartments, hard cores and trends."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from support.tissues import compute_separations, make_jammed_cells, relabel_cells, thin_cells
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.geometry.grid import Grid
from tissue_core.scaffold.compartments import Compartments, assign_edge_bands
from tissue_core.scaffold.intensity import estimate_intensity_maps
from tissue_core.synthetic import nests, uniform
from tissue_core.window import Window


def test_intensity_is_the_edge_corrected_gaussian_kernel_estimate():
    cells, grid = nests(0), Grid.from_window(Window.from_bounds(0, 0, 400, 400), 5)
    intensity = estimate_intensity_maps(cells, grid, 30)
    query_xy = grid.get_pixel_centres(grid.mask)[::37]
    kernel_sums = norm.pdf(query_xy[:, None], cells.xy[cells.types == 2], 30).prod(axis=-1).sum(axis=1)
    edge_correction = (norm.cdf(400, query_xy, 30) - norm.cdf(0, query_xy, 30)).prod(axis=1)
    expected = kernel_sums / edge_correction
    assert intensity.shape == (80, 80, 3)
    assert intensity[..., 2].ravel()[::37] / 25 == pytest.approx(expected, abs=0.02 * expected.max())


def test_the_cross_validated_bandwidth_follows_the_scale_of_the_structure():
    assert fit(nests(0), seed=0).parameters.bandwidth <= 26
    assert fit(uniform(0), seed=0).parameters.bandwidth >= 60


def test_compartments_recover_known_density_and_composition():
    cells = make_jammed_cells(600.0)
    is_in_nest = np.hypot(*(cells.xy - 300).T) < 170
    source = thin_cells(relabel_cells(cells, is_in_nest), np.where(is_in_nest, 1, 0.3))
    summaries = Compartments.from_model(fit(source, seed=0, n_compartments=2)).summarise()
    stroma, nest = sorted(summaries, key=lambda summary: summary.density)
    assert nest.area_fraction == pytest.approx(np.pi * 170**2 / 600**2, abs=0.02)
    assert nest.density / stroma.density == pytest.approx(1 / 0.3, rel=0.12)
    assert min(nest.composition[1], stroma.composition[0]) > 0.93


def test_edge_bands_end_at_10_20_and_40_um():
    labels = np.repeat([[0] * 12 + [1] * 12], 4, axis=0)
    assert assign_edge_bands(labels, 5.0)[0, 12:].tolist() == [0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3]


def test_a_patch_prior_is_used_unchanged():
    parameters = fit(nests(0), seed=0, patch_prior=(33.0, 1.5), n_null=0).parameters
    assert (parameters.patch_length, parameters.patch_smoothness, parameters.homogeneity) == (33, 1.5, None)


def test_kappa_is_the_second_percentile_of_separation_ratios():
    cells = nests(0)
    overlapping = replace(cells, radius=cells.radius * 1.6)
    expected = np.quantile(compute_separations(overlapping), 0.02)
    assert fit(overlapping, seed=0).parameters.kappa == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("scale", [0.4, 2.0])
def test_a_source_without_sizes_gets_radii_proportional_to_its_spacing(scale):
    cells = make_jammed_cells()
    model = fit(Cells(cells.xy * scale, cells.types, cells.names), seed=0)
    assert np.median(compute_separations(model.cells_with_radii)) == pytest.approx(1, abs=0.01)
    assert "no cell sizes" in model.flags[0]


def test_density_trends_and_dominant_components_are_detected():
    cells = make_jammed_cells(600.0)
    gradient_model = fit(thin_cells(cells, 0.25 + 0.75 * cells.xy[:, 0] / 600), seed=0)
    disc_model = fit(relabel_cells(cells, np.hypot(*(cells.xy - 280).T) < 170), seed=0)
    assert gradient_model.parameters.has_density_trend
    assert "gradient" in gradient_model.flags[0]
    assert not disc_model.parameters.has_density_trend
    assert disc_model.parameters.has_dominant_component


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"n_null": 5}, "n_null is 5"),
        ({"n_compartments": 0}, "n_compartments is 0"),
        ({"bandwidth": float("nan")}, "bandwidth is nan"),
        ({"patch_prior": (-1.0, 2.0)}, "patch_length is -1"),
        ({"seed": -1}, "seed is -1"),
        ({"window": Window.from_bounds(1000, 1000, 1400, 1400)}, "0 cells lie in the window"),
    ],
)
def test_an_invalid_argument_is_reported_with_its_value(arguments, expected_message):
    with pytest.raises(TissueError, match=expected_message):
        fit(nests(0), **{"seed": 0} | arguments)
