"""`GenerateOptions` has the names, defaults and bounds of the core's `Recipe`."""

from dataclasses import asdict

import pytest
from pydantic import ValidationError

from tissue_core.errors import TissueError
from tissue_core.recipe import Recipe
from tissue_tools.api import GenerateOptions

CONTACT_PAIR = {"contact_from": "Tumor", "contact_to": "CD8"}


def test_names_and_defaults_are_those_of_the_recipe():
    assert GenerateOptions().model_dump() == asdict(Recipe())


@pytest.mark.parametrize(
    ("name", "valid_value", "invalid_value"),
    [
        ("variation", 0, -0.1),
        ("variation", 1, 1.1),
        ("thickness", 0, -1),
        ("composition_weight", 0, float("nan")),
        ("width", 0.1, 0),
        ("height", 0.1, 0),
        ("type_counts", {"CD8": 0}, {"CD8": -1}),
        ("contact_scale", 0, -1),
        ("contact_scale", 1e9, float("inf")),
    ],
    ids=str,
)
def test_both_classes_enforce_the_same_bounds(name, valid_value, invalid_value):
    recipe = GenerateOptions(**CONTACT_PAIR, **{name: valid_value}).to_recipe()
    assert getattr(recipe, name) == valid_value
    with pytest.raises(ValidationError, match=name):
        GenerateOptions(**CONTACT_PAIR, **{name: invalid_value})
    with pytest.raises(TissueError, match=name):
        Recipe(**CONTACT_PAIR, **{name: invalid_value})


@pytest.mark.parametrize("name", ["thickness", "composition_weight", "width", "height"])
def test_an_absurd_value_is_rejected_with_its_name_and_the_limit(name):
    with pytest.raises(TissueError, match=f"{name} is 2000000.*up to 1,000,000"):
        GenerateOptions(**{name: 2e6}).to_recipe()
