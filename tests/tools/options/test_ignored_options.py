"""A result's notes name exactly the options that had no effect."""

import pytest

from tissue_core.fit import fit
from tissue_core.synthetic import nests
from tissue_tools import api
from tissue_tools.storage.ensemble_store import to_csv
from tissue_tools.storage.model_store import store_model


@pytest.fixture(scope="module")
def model():
    return fit(nests(0, side=250.0), seed=0)


@pytest.fixture
def table(model, tmp_path):
    (tmp_path / "cells.csv").write_bytes(to_csv(model.cells))
    return tmp_path / "cells.csv"


def list_ignored_options(result):
    notes = (note.split(":")[0] for note in result.notes if note.startswith("No effect from "))
    return {name for note in notes for name in note.removeprefix("No effect from ").split(" or ")}


@pytest.mark.parametrize(
    ("settings", "option", "has_effect"),
    [
        ({}, {"variation": 0}, True),
        ({}, {"composition_weight": 40}, False),
        ({"refine": False}, {"variation": 0}, False),
        ({"refine": False}, {"composition_weight": 40}, True),
        ({"layout": "uniform"}, {"refine": False}, False),
        ({"layout": "random"}, {"composition_weight": 40}, False),
        ({}, {"type_counts": {}}, False),
    ],
    ids=str,
)
def test_generating_names_only_the_options_that_change_nothing(
    workspace, model, settings, option, has_effect
):
    stored = store_model(workspace, model, "nests.csv", {})
    default_result, result_with_option = (
        api.generate_replicates(workspace, stored.id, n=1, seed=0, options=options, picture=False)
        for options in (api.GenerateOptions(**settings), api.GenerateOptions(**settings, **option))
    )
    files = {
        api.open_ensemble(workspace, generation.ensemble_id).read_csv_bytes(0)
        for generation in (default_result, result_with_option)
    }
    assert len(files) == 1 + has_effect
    assert (list_ignored_options(default_result), list_ignored_options(result_with_option)) == (
        set(),
        set() if has_effect else set(option),
    )


def test_fitting_names_what_default_replicates_do_not_use(workspace, table):
    options = api.FitOptions(n_null=0, bandwidth=20, patch_prior=None)
    assert list_ignored_options(api.fit_density_model(workspace, table, options=options, picture=False)) == {
        "bandwidth"
    }
