"""A canvas for maps and their captions. Maps need no axes, and matplotlib would triple their drawing time."""

from PIL import Image

from .colours import BACKGROUND_COLOUR, MUTED_COLOUR, TEXT_COLOUR, Colour
from .layout import Box
from .png import encode_png
from .text import SUBTITLE_GAP, TEXT_SIZE, TITLE_SIZE
from .text_raster import measure_text_width, rasterise_text


class RasterCanvas:
    """An RGB image to draw on. All coordinates are in pixels from its top left corner.

    Parameters
    ----------
    width, height : int
        In pixels.
    """

    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), BACKGROUND_COLOUR)

    def draw_text(
        self, x: float, y: float, text: str, colour: Colour = TEXT_COLOUR, size: int = TEXT_SIZE
    ) -> None:
        """Draw one line of `text`, whose baseline starts at (`x`, `y`)."""
        mask, left, top = rasterise_text(text, size)
        self.image.paste(colour, (round(x) + left, round(y) + top), mask)

    def draw_heading(self, box: Box, title: str, subtitle: str = "") -> None:
        """Draw `title` above `box`, followed on the same line by a muted `subtitle`."""
        baseline = box.top - 8
        self.draw_text(box.left, baseline, title, size=TITLE_SIZE)
        subtitle_x = box.left + measure_text_width(title, TITLE_SIZE) + SUBTITLE_GAP
        self.draw_text(subtitle_x, baseline, subtitle, MUTED_COLOUR)

    def fill_rectangle(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        """Fill the rectangle whose top left corner is (`x`, `y`)."""
        self.image.paste(colour, (round(x), round(y), round(x + width), round(y + height)))

    def to_png(self) -> bytes:
        """Encode the image within the hosts' size limit."""
        return encode_png(self.image)
