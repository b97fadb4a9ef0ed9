"""The colours of all plots, and a palette that gives a cell type the same colour in every map of a source."""

from colorsys import hls_to_rgb

from PIL.ImageColor import getrgb

from tissue_core.cells import Cells
from tissue_core.statistics.summary.summary_functions import sort_types_by_count

Colour = tuple[int, ...]  # red, green and blue, from 0 to 255

BACKGROUND_COLOUR = getrgb("#ffffff")
TEXT_COLOUR = getrgb("#1f2430")  # also of observed values
MUTED_COLOUR = getrgb("#626a78")
GRID_COLOUR = getrgb("#dbdde0")
SERIES_COLOUR = getrgb("#2a6fbb")
BAND_COLOUR = getrgb("#c3dbf3")
PASS_COLOUR = getrgb("#23815a")
FAIL_COLOUR = HIGHLIGHT_COLOUR = getrgb("#c8372d")

# In order of abundance. The first five are distinguishable under red-green colour blindness.
_PALETTE_HEX_CODES = (
    "#6aaee0 #e8930c #1a2f8a #c2185b #00926b #f2d600 #8e5bd0 #7a4a1d #8fd14f #ff8fc0 "
    "#111111 #ff3b1f #00d0d0 #9a9a9a #4d6b00 #e23bf0 #005f73 #d9b98a #7a0019 #2f5bff "
    "#c4b0f5 #a39200 #8ff0c0 #4b0a6b #ff9d80 #19c219 #55606e #b5657a #c9d98a #a84300"
)
_PALETTE_COLOURS = [getrgb(code) for code in _PALETTE_HEX_CODES.split()]
_HUE_STEP = 0.381966  # the golden angle as a fraction of the circle, which spreads any number of hues evenly


def assign_type_colours(source: Cells, *replicates: Cells) -> dict[str, Colour]:
    """Give each cell type a colour. The source's most abundant types get the most distinct colours.

    Parameters
    ----------
    source : Cells
    *replicates : Cells
        Their types that the source lacks come last.

    Returns
    -------
    dict
        Colours by type name, in order of abundance.
    """
    names = dict.fromkeys(name for cells in (source, *replicates) for name in sort_types_by_count(cells))
    return {name: get_palette_colour(index) for index, name in enumerate(names)}


def get_palette_colour(index: int) -> Colour:
    """Return the colour at a non-negative `index` of the palette, which is extended without limit."""
    if index < len(_PALETTE_COLOURS):
        return _PALETTE_COLOURS[index]
    hue, lightness, saturation = index * _HUE_STEP % 1, 0.3 + 0.17 * (index % 3), 0.55
    return tuple(round(255 * channel) for channel in hls_to_rgb(hue, lightness, saturation))


def interpolate_colour(start: Colour, end: Colour, fraction: float) -> Colour:
    """Interpolate linearly in RGB, from `start` at a `fraction` of 0 to `end` at 1."""
    return tuple(round(first + (last - first) * fraction) for first, last in zip(start, end, strict=True))


def to_hex(colour: Colour) -> str:
    """Format `colour` as "#rrggbb", which matplotlib accepts."""
    return "#" + bytes(colour).hex()
