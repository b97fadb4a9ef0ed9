"""The fields and notes of fit and generate describe the call that was made."""

import numpy as np
import pytest
from scipy.spatial import cKDTree

from tissue_core.cells import Cells
from tissue_core.synthetic import uniform
from tissue_tools import api
from tissue_tools.plotting.legend import format_legend_label


def write_source(path, xy, labels):
    rows = [f"{x:.3f},{y:.3f},{label}" for (x, y), label in zip(xy, labels, strict=True)]
    path.write_text("\n".join(["x_um,y_um,cell_type", *rows]))
    return path


@pytest.fixture(scope="module")
def positions():
    return uniform(0, side=400.0).xy


@pytest.fixture
def nest_source(positions, tmp_path):
    """One large nest in stroma, and a single Treg cell."""
    labels = np.where(np.hypot(*(positions - 190).T) < 115, "Tumor", "Stroma")
    labels[0] = "Treg"
    return write_source(tmp_path / "nest.csv", positions, labels)


def test_spacing_is_the_median_nearest_distance_in_inspect_and_fit(workspace, positions, nest_source):
    expected = np.median(cKDTree(positions).query(positions, 2)[0][:, 1])
    fit_result = api.fit_density_model(workspace, nest_source, seed=0, picture=False)
    assert fit_result.spacing_um == api.inspect_cells(workspace, nest_source).spacing_um
    assert fit_result.spacing_um == pytest.approx(expected, abs=0.01)


def test_a_minimum_p_value_is_reported_as_an_upper_bound(workspace, positions, nest_source, tmp_path):
    structured = api.fit_density_model(workspace, nest_source, seed=0, picture=False)
    assert (structured.p_value, structured.p_value_is_upper_bound) == (0.05, True)
    assert any("at most 0.05" in note for note in structured.notes)

    labels = np.random.default_rng(0).choice(["A", "B"], len(positions))
    even_source = write_source(tmp_path / "even.csv", positions, labels)
    even = api.fit_density_model(workspace, even_source, seed=0, picture=False)
    assert even.p_value > 0.05
    assert not even.p_value_is_upper_bound
    assert not any("at most" in note or "refine" in note for note in even.notes)


def test_only_unrefined_replicates_get_notes_on_that_method(workspace, nest_source):
    fit_result = api.fit_density_model(workspace, nest_source, seed=0, picture=False)
    refined, unrefined = (
        api.generate_replicates(workspace, fit_result.model_id, n=1, seed=0, options=options, picture=False)
        for options in (api.GenerateOptions(), api.GenerateOptions(refine=False))
    )
    assert not any("refine" in note for note in fit_result.notes + refined.notes)
    assert any("refine=false may break it up" in note for note in unrefined.notes)


def test_a_type_whose_count_rounds_to_zero_is_named(workspace, nest_source):
    model_id = api.fit_density_model(workspace, nest_source, seed=0, picture=False).model_id
    for settings, is_named in (({"width": 100, "height": 100}, True), ({"type_counts": {"Treg": 0}}, False)):
        options = api.GenerateOptions(refine=False, **settings)
        result = api.generate_replicates(workspace, model_id, n=1, seed=0, options=options, picture=False)
        assert result.type_counts["Treg"] == 0
        assert any("no cells of 'Treg'" in note for note in result.notes) == is_named


def test_a_legend_gives_each_tissues_count_where_they_differ():
    source = Cells.from_labels(np.zeros((3, 2)), ["A", "A", "B"])
    what_if = Cells.from_labels(np.zeros((5, 2)), ["A", "A", "B", "B", "C"])
    labels = [format_legend_label(name, [source, what_if]) for name in "ABC"]
    assert labels == ["A  (2)", "B  (1 | 2)", "C  (0 | 1)"]


def test_the_retained_fraction_is_reported_also_for_a_finished_ensemble(workspace):
    model_id = api.fit_density_model(workspace, "example", seed=0, picture=False).model_id
    first, repeated = (api.generate_replicates(workspace, model_id, n=1, seed=0, picture=False) for _ in "ab")
    assert 0.03 < first.retained_fraction < 0.4
    assert any(
        f"{first.retained_fraction:.0%} of the tissue stays in position" in note for note in first.notes
    )
    assert repeated == first
