"""The cell densities of a volume from one section, and the recipes that such a volume allows."""

from collections.abc import Mapping

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.sections import Sectioning
from tissue_core.model import Model
from tissue_core.recipe import Recipe

MAX_VOLUME_FRACTION = 1.0  # of the cells' summed volumes in the tissue
# In a true section, area fractions equal volume fractions (Delesse). This much more is still plausible.
MAX_DELESSE_RATIO = 1.25


def check_section_recipe(recipe: Recipe, sectioning: Sectioning | None) -> None:
    """Raise TissueError if `recipe` does not suit its source. Only a lifted section has `sectioning`."""
    if sectioning is None:
        if recipe.z_elongation != 1:
            raise TissueError(
                f"z_elongation is {recipe.z_elongation:g}, but the source is a volume, which shows its own "
                "shapes along z. Leave z_elongation out."
            )
        return
    if not recipe.refine and recipe.layout in ("resample", "copy"):
        raise TissueError(
            "refine=false cannot make a volume from a flat source, because only refinement matches virtual "
            "sections. Use refine=true with depth, or fit a volume."
        )
    assert recipe.depth is not None
    if recipe.depth < 2 * sectioning.thickness:
        raise TissueError(
            f"depth is {recipe.depth:g} µm, less than two sections of {sectioning.thickness:g} µm. Give a "
            "greater depth, or thickness for a flat tissue with random z."
        )


def estimate_volume_densities(
    model: Model,
    sectioning: Sectioning,
    names: tuple[str, ...],
    section_densities: Floats,
    place_like: Mapping[str, str],
) -> Floats:
    """Convert a section's cells per area to cells per volume.

    Parameters
    ----------
    model : Model
        Flat.
    sectioning : Sectioning
        Of `model`.
    names : tuple of str
        The types, which may include new ones.
    section_densities : ndarray, shape (n_types,)
        In cells per µm².
    place_like : mapping of str to str
        For each new type, the type whose sizes it has.

    Returns
    -------
    ndarray, shape (n_types,)
        In cells per µm³.

    Raises
    ------
    TissueError
        If the section is so thin that its cells would not fit into the volume.
    """
    cells = model.cells_with_radii
    assert cells.radius is not None
    inverse_depths = 1 / sectioning.compute_capture_depths(cells.radius)
    area_fraction = np.pi * float((cells.radius**2).sum()) / model.window.area
    volumes = UNIT_BALL_MEASURES[3] * (sectioning.size_factor * cells.radius) ** 3
    volume_fraction = (volumes * inverse_depths).sum() / model.window.area
    if not sectioning.is_default and volume_fraction > max(
        MAX_VOLUME_FRACTION, MAX_DELESSE_RATIO * area_fraction
    ):
        raise TissueError(
            f"With section_thickness={sectioning.thickness:g}, the cells would fill {volume_fraction:.0%} of "
            "the volume. It is the depth over which cells are seen: about one cell diameter more than the "
            "cut thickness. Fit again with a greater value, or with the default of "
            f"{Sectioning.from_cells(model.cells).thickness:g} µm."
        )

    sums = np.bincount(cells.types, inverse_depths, len(cells.names))
    mean_by_name = {
        name: total / count
        for name, total, count in zip(cells.names, sums, cells.counts, strict=True)
        if count
    }
    factors = [mean_by_name.get(place_like.get(name, name), 1 / sectioning.thickness) for name in names]
    return np.asarray(section_densities * factors)
