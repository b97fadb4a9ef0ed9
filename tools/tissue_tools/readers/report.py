"""The results of reading: a region, and the report on how it was read."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, Field

from tissue_core.cells import Cells
from tissue_core.notes import Note
from tissue_core.window import Window


class ReadReport(BaseModel):
    """How a file was read."""

    model_config = ConfigDict(frozen=True)

    format: str
    columns: dict[str, str] = Field(description="The column read for x, y, z, type, size and so on.")
    unit: str = Field(description="The unit of the positions, and how it is known.")
    um_per_unit: float | None
    size: str = Field(description="What the radii come from.")
    region: str | None
    rows: int = Field(description="Rows of the region, before any were left out.")
    left_out: dict[str, int] = Field(description="Rows left out, by reason.")
    mapped_types: dict[str, dict[str, int]] = Field(
        description="For each type that options merged or renamed, the file's types in it and their cells."
    )
    notes: list[str]
    options: dict[str, str | float | list[str] | dict[str, str]] = Field(
        description="The reading options that were given."
    )


@dataclass(frozen=True)
class Region:
    """One region of a cell table.

    Attributes
    ----------
    cells : Cells
        With lengths in µm. A stack is a volume.
    window : Window or None
        The window of the mask, which contains all cells and is a prism for a volume; None without a mask.
    reading : ReadReport
        How the file was read.
    spacing : float
        The median nearest-neighbour distance, in µm.
    notes : list of Note
        Those of `reading`, and one on the excluded rows.
    section_thickness : float or None
        In µm: the option of that name, or else the thickness of the slice that `z_range` selects.
    """

    cells: Cells
    window: Window | None
    reading: ReadReport
    spacing: float
    notes: list[Note]
    section_thickness: float | None = None
