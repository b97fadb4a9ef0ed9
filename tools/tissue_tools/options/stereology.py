"""What a result says about a volume that was generated from one section."""

from pydantic import BaseModel, Field

from tissue_core.model import Model
from tissue_core.notes import Note
from tissue_core.recipe import Recipe
from tissue_tools.framework.formatting import round_significant


class Stereology(BaseModel):
    """How a volume's density and cell sizes follow from a section's."""

    section_thickness: float = Field(description="µm of tissue whose cell centres the section holds.")
    is_default: bool = Field(description="Whether section_thickness was derived from the cells.")
    size_factor: float = Field(description="A cell's radius in the volume over its radius in the section.")


def summarise_stereology(model: Model, recipe: Recipe) -> Stereology | None:
    """Return the stereology of the replicates of `recipe`, or None unless they are volumes from a section."""
    if recipe.depth is None or model.cells.is_volume:
        return None
    sectioning = model.sectioning
    return Stereology(
        section_thickness=sectioning.thickness,
        is_default=sectioning.is_default,
        size_factor=round_significant(sectioning.size_factor),
    )


def describe_section_assumptions(model: Model, recipe: Recipe, cells_per_mm3: float | None) -> list[Note]:
    """Describe the assumptions of volumes from one section.

    Parameters
    ----------
    model : Model
    recipe : Recipe
    cells_per_mm3 : float or None
        The density of the replicates; None if they are flat.

    Returns
    -------
    list of Note
        Empty unless the replicates are volumes from a section.
    """
    if (
        recipe.depth is None
        or cells_per_mm3 is None
        or not (stereology := summarise_stereology(model, recipe))
    ):
        return []
    notes = [_describe_density(stereology, cells_per_mm3), _describe_isotropy(recipe.z_elongation)]
    if recipe.layout == "copy":
        text = f"The real section is the volume's middle plane, at z = {recipe.depth / 2:g} µm."
        notes.append(Note("section_plane", text))
    return notes


def _describe_density(stereology: Stereology, cells_per_mm3: float) -> Note:
    """Return the note on the section's thickness, and on the density and sizes that follow from it."""
    origin = (
        "estimated from the cells; if it is known, give it when fitting"
        if stereology.is_default
        else "from the reading options"
    )
    sizes = (
        "Radii are not corrected."
        if stereology.size_factor == 1
        else f"Radii are {stereology.size_factor:.3g} times the section's, which cuts cells off centre."
    )
    text = (
        f"section_thickness is {stereology.section_thickness:g} µm ({origin}). The volume then has "
        f"{cells_per_mm3:,.0f} cells per mm³, and twice the thickness would give about half as many. {sizes}"
    )
    return Note("section_density", text)


def _describe_isotropy(z_elongation: float) -> Note:
    """Return the note on what one section cannot show."""
    exceptions = "any layers continue through the depth"
    if z_elongation != 1:
        exceptions += f" and structures are {z_elongation:g} times as long in z"
    text = (
        "One section cannot show the third dimension. The tissue is assumed to be alike in all directions, "
        f"except that {exceptions}. How structures connect is inferred, not measured: a ring may be a "
        "sphere or, with z_elongation, a tube."
    )
    return Note("section_isotropy", text)
