"""The legend of a map: each cell type's colour and count."""

from collections.abc import Mapping, Sequence
from math import ceil

from tissue_core.cells import Cells

from .colours import BACKGROUND_COLOUR, Colour
from .raster_canvas import RasterCanvas
from .text import TEXT_SIZE, truncate_label
from .text_raster import measure_text_width

MAX_LEGEND_TYPES = 36  # more would push the image past the height that hosts accept
_ROW_HEIGHT = 20  # pixels
_COLUMN_PADDING = 45  # pixels, for the swatch and the gap to the next column


def format_legend_label(name: str, tissues: Sequence[Cells]) -> str:
    """Return the type `name` with its count, or with its count in each of `tissues` if they differ."""
    counts = [f"{cells.type_counts.get(name, 0):,}" for cells in tissues]
    return f"{truncate_label(name)}  ({counts[0] if len(set(counts)) == 1 else ' | '.join(counts)})"


class Legend:
    """Cell types in columns.

    Parameters
    ----------
    tissues : sequence of Cells
        The tissues whose counts are shown.
    colours : mapping of type name to Colour
        In the order of display.
    width : int
        The available width in pixels.

    Attributes
    ----------
    height : int
        In pixels.
    """

    def __init__(self, tissues: Sequence[Cells], colours: Mapping[str, Colour], width: int) -> None:
        names = list(colours)[:MAX_LEGEND_TYPES]
        self._entries = [(format_legend_label(name, tissues), colours[name]) for name in names]
        if len(colours) > len(names):
            self._entries.append((f"and {len(colours) - len(names)} rarer types", BACKGROUND_COLOUR))
        max_label_width = max(measure_text_width(label, TEXT_SIZE) for label, _ in self._entries)
        self._column_width = max_label_width + _COLUMN_PADDING
        column_count = max(width // self._column_width, 1)
        self._row_count = ceil(len(self._entries) / column_count)
        self.height = self._row_count * _ROW_HEIGHT

    def draw(self, canvas: RasterCanvas, left: int, top: int) -> None:
        """Draw the legend with its top left corner at (`left`, `top`), in pixels."""
        for index, (label, colour) in enumerate(self._entries):
            column, row = divmod(index, self._row_count)
            x, y = left + column * self._column_width, top + row * _ROW_HEIGHT
            canvas.fill_rectangle(x, y + 3, 14, 12, colour)
            canvas.draw_text(x + 21, y + 14, label)
