"""Conversion of a file's units to µm. The caller, the file or its dialect must state the unit."""

from typing import NamedTuple

from tissue_core.errors import TissueError
from tissue_core.notes import Note
from tissue_tools.options.reading import ReadOptions

from .dialects import PIXEL_SIZE_HINTS, PLAUSIBLE_SPACING_UM
from .positions import PositionColumns

UM_PER_PHYSICAL_UNIT = {"µm": 1.0, "mm": 1e3, "nm": 1e-3}
_UNIT_REMEDY = "Pass um_per_unit: 1 if they are µm, else the pixel size, or 1000 for mm."


class PositionScale(NamedTuple):
    """The factors that convert positions to µm."""

    x: float
    y: float
    description: str  # the unit and how it is known, for the report
    is_from_dialect: bool = False  # neither the file nor the caller states it


def get_unit_scale(unit: str | None, subject: str, options: ReadOptions, pixel_hint: str = "") -> float:
    """Return the µm per unit.

    Parameters
    ----------
    unit : str or None
        A physical unit, "px", or None if the file states none.
    subject : str
        The values in this unit, as the subject of an error message.
    options : ReadOptions
        `um_per_unit` is required unless `unit` is physical.
    pixel_hint : str
        Appended to the error for an unknown pixel size.

    Returns
    -------
    float
    """
    if scale := UM_PER_PHYSICAL_UNIT.get(unit or "", options.um_per_unit):
        return scale
    if unit:
        raise TissueError(
            f"{subject} are in pixels of unknown size. Pass um_per_unit, the µm per pixel. {pixel_hint}"
        )
    raise TissueError(f"{subject} name no unit. {_UNIT_REMEDY}")


def resolve_position_scale(
    positions: PositionColumns, has_other_pixel_values: bool, options: ReadOptions, notes: list[Note]
) -> PositionScale:
    """Determine the scale of x and y: from the file, or else from `um_per_unit`, or else from the dialect.

    Parameters
    ----------
    positions : PositionColumns
        Supplies the stated units and the dialect.
    has_other_pixel_values : bool
        Whether sizes, z or a mask may need `um_per_unit`, so that it need not agree with the positions.
    options : ReadOptions
        Supplies `um_per_unit`.
    notes : list of Note
        Receives a note if `um_per_unit` overrides the dialect, or does not apply to the positions.

    Returns
    -------
    PositionScale
    """
    dialect, units, um_per_unit = positions.dialect, positions.units, options.um_per_unit
    if dialect.unit == "µm" and not any(units):
        if um_per_unit is None:
            return PositionScale(1.0, 1.0, "µm, as this format is defined", is_from_dialect=True)
        if um_per_unit != 1:
            text = f"{dialect.name} files are in µm already, but um_per_unit was applied as given."
            notes.append(Note("unit_overridden", text))

    names = [
        positions.formatted_names if units[0] == units[1] else repr(axis[0].name)
        for axis in (positions.x, positions.y)
    ]
    default_unit = "px" if dialect.unit == "px" else None
    hint = PIXEL_SIZE_HINTS.get(dialect.name, "Look it up in the image's metadata.")
    x_scale, y_scale = (
        get_unit_scale(unit or default_unit, f"Positions ({name})", options, hint)
        for unit, name in zip(units, names, strict=True)
    )
    if not set(units) <= set(UM_PER_PHYSICAL_UNIT):
        return PositionScale(x_scale, y_scale, f"{um_per_unit:g} µm per unit, as given")

    stated_units = " and ".join(dict.fromkeys(map(str, units)))
    if um_per_unit not in (None, x_scale):
        finding = f"The file states that positions ({positions.formatted_names}) are in {stated_units}"
        if not has_other_pixel_values:
            raise TissueError(
                f"{finding}, which um_per_unit={um_per_unit:g} contradicts. Leave it out, or fix the file."
            )
        notes.append(
            Note("unit_stated", f"{finding}, so um_per_unit applies only to sizes, z or a mask in pixels.")
        )
    return PositionScale(x_scale, y_scale, f"{stated_units}, as the file says")


def check_spacing(
    spacing: float, scale: PositionScale, positions: PositionColumns, notes: list[Note]
) -> None:
    """Check that the scale gives a spacing that tissue can have.

    Parameters
    ----------
    spacing : float
        The median nearest-neighbour distance, in µm.
    scale : PositionScale
        A unit that only the dialect implies is accepted only within the dialect's range of spacings.
    positions : PositionColumns
        Supplies the dialect.
    notes : list of Note
        Receives a note on a large spacing. A small one is an error.
    """
    lower, upper = positions.dialect.spacing_range_um if scale.is_from_dialect else PLAUSIBLE_SPACING_UM
    if scale.is_from_dialect and not lower <= spacing <= upper:
        raise TissueError(
            f"Positions ({positions.formatted_names}) name no unit, and cells are {spacing:.3g} apart, not "
            f"{lower:g} to {upper:g}. {_UNIT_REMEDY}"
        )
    if 0 < spacing < lower:
        raise TissueError(
            f"At {scale.x:g} µm per unit, cells would be {spacing:.2g} µm apart, which no tissue is. Check "
            f"um_per_unit, that each row is a cell, and that {positions.formatted_names} have no thousands "
            "separators."
        )
    if spacing > upper:
        text = f"Cells are {spacing:.3g} µm apart, which is unlike tissue. Check the unit."
        notes.append(Note("implausible_spacing", text))
