"""A comparison judges replicates against the changes that their recipe requests."""

from dataclasses import replace

import numpy as np
import pytest

from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.generate.perturbation.type_counts import edit_source
from tissue_core.recipe import Recipe
from tissue_core.statistics import ContactRule, compare, contact_fractions
from tissue_core.synthetic import nests

TYPE_PAIR = ("Tumor", "CD8")
REDUCED_CONTACT = Recipe(contact_from="Tumor", contact_to="CD8", contact_scale=0.4)


@pytest.fixture(scope="module")
def model():
    return fit(nests(0, 600), seed=0)


def generate_replicates(model, recipe):
    generator = Generator(model, recipe)
    return [generator.replicate(0, k).cells for k in range(2)]


@pytest.fixture(scope="module")
def scaled_replicates(model):
    return generate_replicates(model, REDUCED_CONTACT)


def test_a_scaled_contact_passes_only_as_requested(model, scaled_replicates):
    assert not compare(model.cells, model.window, scaled_replicates, pairs=[TYPE_PAIR]).passes
    result = compare(model.cells, model.window, scaled_replicates, recipe=REDUCED_CONTACT, pairs=[TYPE_PAIR])
    assert result.passes
    [contact] = result.contacts
    source_fraction = contact_fractions(model.cells)[*map(model.cells.names.index, TYPE_PAIR)]
    assert (contact.requested, contact.verdict) == (pytest.approx(0.4 * source_fraction), "matches")
    assert "As requested, contact of 'Tumor' with 'CD8'" in result.verdict
    assert "other statistics of 'Tumor' and 'CD8'" in result.verdict


@pytest.mark.parametrize(("scale", "direction"), [(0, "high"), (0.33, "high"), (0.5, "low"), (1, "low")])
def test_an_unmet_request_fails_though_no_pair_is_named(model, scaled_replicates, scale, direction):
    result = compare(
        model.cells, model.window, scaled_replicates, recipe=replace(REDUCED_CONTACT, contact_scale=scale)
    )
    assert not result.passes
    assert f"contact of 'Tumor' with 'CD8' is too {direction}" in result.verdict
    assert "asked for" in result.verdict


def test_the_request_is_judged_by_the_default_rule_and_listed_after_named_pairs(model, scaled_replicates):
    rule = ContactRule(radius=25)
    result = compare(
        model.cells, model.window, scaled_replicates, recipe=REDUCED_CONTACT, pairs=[TYPE_PAIR], contact=rule
    )
    assert result.passes
    assert [(contact.rule, contact.verdict) for contact in result.contacts] == [
        ("within 25 µm", "changed on purpose"),
        ("within 10 µm", "matches"),
    ]


def test_types_outside_the_request_are_still_judged(model, scaled_replicates):
    def cluster_stroma(cells):
        is_stroma = cells.types == cells.names.index("Stroma")
        return replace(
            cells, xy=np.where(is_stroma[:, None], cells.xy // 40 * 40 + cells.xy % 40 / 3, cells.xy)
        )

    result = compare(
        model.cells, model.window, map(cluster_stroma, scaled_replicates), recipe=REDUCED_CONTACT
    )
    assert not result.passes
    assert next(group for group in result.groups if group.name == "L near").passes is False


def test_a_requested_new_type_passes_and_its_contact_can_be_named(model):
    recipe = Recipe(type_counts={"CAR-T": 150}, place_like={"CAR-T": "CD8"})
    replicates = generate_replicates(model, recipe)
    assert "the source lacks 'CAR-T'" in compare(model.cells, model.window, replicates).verdict
    result = compare(model.cells, model.window, replicates, recipe=recipe, pairs=[("Tumor", "CAR-T")])
    assert result.passes
    assert "the positions of 'CAR-T'" in result.verdict
    type_pair = tuple(map(replicates[0].names.index, ("Tumor", "CAR-T")))
    [contact] = result.contacts
    assert contact.replicates == pytest.approx(
        np.mean([contact_fractions(cells)[type_pair] for cells in replicates])
    )
    assert contact.verdict == "changed on purpose"


def test_a_contact_scaled_at_new_counts_is_reported_as_not_judged(model, scaled_replicates):
    result = compare(
        model.cells,
        model.window,
        scaled_replicates,
        recipe=replace(REDUCED_CONTACT, type_counts={"CD8": 100}),
    )
    assert "the scaled contact" in result.verdict.partition("Not judged")[2]
    assert all(contact.requested is None for contact in result.contacts)


def test_new_counts_and_a_scaled_contact_are_judged_against_the_edited_source(model):
    recipe = replace(REDUCED_CONTACT, type_counts={"CD8": 400, "NK": 100}, place_like={"NK": "Stroma"})
    edited = edit_source(model, recipe)
    replicates = generate_replicates(model, recipe)
    result = compare(model.cells, model.window, replicates, recipe=recipe, edited_source=edited)
    assert result.passes
    assert "as edited by type_counts" in result.verdict
    assert "As requested, contact" in result.verdict
    assert result.source.type_counts == result.replicates.type_counts
    assert all(group.passes for group in result.groups if group.n_statistics)

    without_nk = [cells.select(cells.types != cells.names.index("NK")) for cells in replicates]
    result = compare(model.cells, model.window, without_nk, recipe=recipe, edited_source=edited)
    assert "they lack 'NK'" in result.verdict


def test_one_more_cell_leaves_all_groups_judged_without_the_edited_source(model, scaled_replicates):
    recipe = Recipe(type_counts={"CD8": model.cells.type_counts["CD8"] + 1})
    plain, edited = (
        compare(model.cells, model.window, scaled_replicates, recipe=option) for option in (Recipe(), recipe)
    )
    assert edited == plain


def test_a_recipe_with_an_unknown_type_is_rejected(model, scaled_replicates):
    with pytest.raises(TissueError, match="no cell type 'NK'"):
        compare(
            model.cells, model.window, scaled_replicates, recipe=replace(REDUCED_CONTACT, contact_to="NK")
        )
