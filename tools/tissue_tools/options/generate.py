"""The options of replicate generation, and notes on their effect."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, create_model

from tissue_core.limits import MAX_REPLICATES
from tissue_core.model import Model
from tissue_core.names import format_names
from tissue_core.notes import Note
from tissue_core.recipe import Recipe
from tissue_core.recipe_bounds import SETTING_BOUNDS

from .ignored_options import describe_ignored_options

ReplicateCount = Annotated[int, Field(ge=1, le=MAX_REPLICATES, description="Replicates to make.")]

_SETTING_DESCRIPTIONS = {
    "layout": "resample: the source's structures, rearranged. copy: its arrangement, with new cells. "
    "uniform: evenly spread, but with the source's neighbour pairs, so not a chance control. "
    "random: evenly spread with shuffled types, the control.",
    "refine": "Match contacts and cell packing too; false is less accurate.",
    "variation": "1: replicates differ as new samples would. 0: each matches the source's statistics.",
    "thickness": "Spreads the flat tissue over a few µm in z. For a volume, use depth.",
    "composition_weight": "For refine=false: weight of local composition against neighbour pairs.",
    "width": "What-if: width in µm of a new rectangle with the same densities.",
    "height": "What-if: height in µm of that rectangle.",
    "type_counts": 'What-if: new counts of some types, in the source\'s area: {"CD8": 400, "B": 0}.',
    "place_like": 'Where new types in type_counts go: {"CAR-T": "CD8"}, or "even".',
    "contact_from": "For contact_scale.",
    "contact_to": "For contact_scale.",
    "contact_scale": "What-if: multiplies the fraction of contact_from cells within 10 µm of a contact_to "
    "cell.",
    "depth": "Makes 3D volumes of this z extent in µm, from a section or a volume.",
    "z_elongation": "With depth, from a section: stretches structures along z, as for ducts cut across.",
}
_EVEN_LAYOUT_NOTES = {
    "uniform": "Cells are spread evenly, but their types reproduce the source's neighbour pairs, so "
    "contacts stay near the source's. To assign types at random, use layout='random'.",
    "random": "Cells are spread evenly and their types are assigned at random. This is a control, which a "
    "comparison with a structured source should fail.",
}


def _derive_recipe_fields() -> dict[str, Any]:
    """Return a pydantic field for each field of `Recipe`, with its name, type, default and bounds."""
    annotations: dict[str, Any] = get_type_hints(Recipe)
    definitions = {}
    for setting in fields(Recipe):
        annotation = annotations[setting.name]
        bounds = SETTING_BOUNDS.get(setting.name)
        constraints: dict[str, Any] = bounds.to_constraints() if bounds else {}
        if setting.name == "type_counts":  # its bounds apply to the values of the mapping
            annotation, constraints = dict[str, Annotated[int, Field(**constraints)]] | None, {}
        description = _SETTING_DESCRIPTIONS[setting.name]
        definitions[setting.name] = annotation, Field(setting.default, description=description, **constraints)
    return definitions


_RecipeFields: Any = create_model("_RecipeFields", **_derive_recipe_fields())


class GenerateOptions(_RecipeFields):  # type: ignore[misc]  # the base class is built at run time
    """The settings of `generate_replicates`: the fields of `tissue_core.recipe.Recipe`, with descriptions."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def to_recipe(self) -> Recipe:
        """Convert to a `Recipe`. The contact pair is omitted unless `contact_scale` is set."""
        unused_names = {"contact_from", "contact_to"} if self.contact_scale is None else set()
        return Recipe(**self.model_dump(exclude=unused_names))

    def make_notes(self, model: Model) -> list[Note]:
        """Return notes on the limits of the chosen method for `model`, and on options that had no effect."""

        def describe_ignored(*names: str, reason: str) -> list[Note]:
            return describe_ignored_options(self, *names, reason=reason)

        if self.layout in _EVEN_LAYOUT_NOTES:
            reason = f"layout={self.layout!r} is never refined, and has no local composition"
            notes = [Note("even_layout", _EVEN_LAYOUT_NOTES[self.layout])]
            notes += describe_ignored("refine", "variation", "composition_weight", reason=reason)
        elif self.refine:
            notes = describe_ignored("composition_weight", reason="it applies only with refine=false")
        else:
            notes = describe_ignored("variation", reason="it applies only to refined replicates")
            if self.layout == "resample":
                notes += _describe_scaffold_limits(model)
            if self.layout == "resample" and model.is_homogeneous:
                reason = "the cells of a homogeneous region are spread evenly"
                notes += describe_ignored("composition_weight", reason=reason)
        if (self.type_counts or {}).items() <= model.cells.type_counts.items():
            notes += describe_ignored("type_counts", reason="the counts equal the source's")
        if self.contact_scale is None:
            reason = "they name the pair for contact_scale"
            notes += describe_ignored("contact_from", "contact_to", reason=reason)
        if self.place_like and model.cells.measurements:
            text = "The types in place_like have no measurements, because the source has no such cells."
            notes.append(Note("new_types_unmeasured", text))
        return notes


def _describe_scaffold_limits(model: Model) -> list[Note]:
    """Return notes on what refine=false with layout="resample" does not reproduce of this source."""
    if model.is_homogeneous:
        text = "No departure from homogeneity was detected, so with refine=false cells are spread evenly."
        return [Note("scaffold_homogeneous", text)]
    remedy = "Use refine=true, or layout='copy'."
    notes = []
    if model.parameters.has_density_trend:
        text = f"Cell density changes across the region, which refine=false does not reproduce. {remedy}"
        notes.append(Note("scaffold_trend", text))
    if model.parameters.has_dominant_component:
        text = f"One structure spans most of the region, and refine=false may break it up. {remedy}"
        notes.append(Note("scaffold_dominant_structure", text))
    return notes


def describe_vanished_types(model: Model, recipe: Recipe, type_counts: Mapping[str, int]) -> list[Note]:
    """Describe the requested types whose count rounds to zero in a smaller window.

    Parameters
    ----------
    model : Model
        The source.
    recipe : Recipe
        The request, whose `type_counts` override the source's.
    type_counts : mapping of str to int
        Cells of each type in a replicate.

    Returns
    -------
    list of Note
        One note, or none if every requested type has cells.
    """
    requested_counts = model.cells.type_counts | dict(recipe.type_counts or {})
    vanished_names = [name for name, count in requested_counts.items() if count and not type_counts.get(name)]
    if not vanished_names:
        return []
    text = (
        f"At this size, replicates have no cells of {format_names(vanished_names)}: the count "
        "rounds to 0. Use a larger window, or raise type_counts."
    )
    return [Note("vanished_types", text)]


def describe_retention(fraction: float | None, type_names: Sequence[str]) -> list[Note]:
    """Return a note on the part of the source that replicates keep in position, if it is at least 1%.

    Parameters
    ----------
    fraction : float or None
        Of the source's cells. None if retention does not apply to the recipe.
    type_names : sequence of str
        The types that are most enriched in that part.
    """
    if fraction is None or fraction < 0.01:
        return []
    enrichment = f" That part is enriched in {format_names(type_names)}." if type_names else ""
    text = (
        f"{fraction:.0%} of the tissue stays in position in every replicate, because no distant part of the "
        f"source has a similar mix of cell types.{enrichment} Its cells are rearranged only locally."
    )
    return [Note("retained_tissue", text)]
