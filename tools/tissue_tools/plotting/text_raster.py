"""Horizontal text for maps, rasterised by Pillow."""

from functools import cache, lru_cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont


@lru_cache(4096)
def rasterise_text(text: str, size: float) -> tuple[Image.Image, int, int]:
    """Rasterise one line of text.

    Parameters
    ----------
    text : str
    size : float
        The font size in pixels.

    Returns
    -------
    mask : PIL.Image.Image
        The opacity of each pixel. It is cached, so it must not be modified.
    left, top : int
        The offset of the mask's top left corner from the start of the baseline, in pixels.
    """
    font = _load_font(size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor="ls"))
    mask = Image.new("L", (max(right - left, 1), max(bottom - top, 1)))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor="ls")
    return mask, left, top


def measure_text_width(text: str, size: float) -> int:
    """Return the width of `text` at a font size of `size`, both in pixels."""
    mask, left, _ = rasterise_text(text, size)
    return left + mask.width


@cache
def _load_font(size: float) -> ImageFont.FreeTypeFont:
    """Load the font that matplotlib bundles, so that maps are the same on every machine."""
    from matplotlib import get_data_path

    path = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)
