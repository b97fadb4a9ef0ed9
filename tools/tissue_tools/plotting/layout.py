"""Manual layout, in pixels from an image's top left corner. It is faster than matplotlib's layout engines."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from .colours import MUTED_COLOUR, Colour, to_hex
from .text import SUBTITLE_GAP, TITLE_SIZE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PAGE_MARGIN = 18  # pixels
_X_LABEL_OFFSET = 24  # pixels below the axes, which clears the tick labels


class Box(NamedTuple):
    """A rectangle of an image, in pixels from its top left corner."""

    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height

    def split_columns(self, count: int, gap: int = PAGE_MARGIN) -> list[Box]:
        """Split into `count` boxes of equal width, with `gap` pixels between them."""
        width = (self.width - gap * (count - 1)) // count
        return [self._replace(left=self.left + index * (width + gap), width=width) for index in range(count)]

    def shrink(self, *, left: int = 0, top: int = 0, right: int = 0) -> Box:
        """Move each given edge inwards by that many pixels."""
        return Box(self.left + left, self.top + top, self.width - left - right, self.height - top)


def to_figure_coordinates(figure: Figure, x: float, y: float) -> tuple[float, float]:
    """Convert pixels from the top left corner to fractions of the figure from the bottom left corner."""
    return x / figure.bbox.width, 1 - y / figure.bbox.height


def add_axes(figure: Figure, box: Box, x_label: str = "", **properties: Any) -> Axes:
    """Add axes at a fixed position.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
    box : Box
        The plotting area. Labels lie outside it.
    x_label : str
    **properties
        Passed to `Figure.add_axes`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    corner = to_figure_coordinates(figure, box.left, box.bottom)
    size = box.width / figure.bbox.width, box.height / figure.bbox.height
    axes = figure.add_axes((*corner, *size), xlabel=x_label, **properties)
    # Without fixed positions for the labels and the title, matplotlib lays out every tick again for each.
    axes.xaxis.set_label_coords(0.5, -_X_LABEL_OFFSET / box.height)
    axes.yaxis.set_label_coords(0, 0)
    axes.set_title("", y=1)
    return axes


def add_heading(figure: Figure, x: float, y: float, title: str, subtitle: str = "", **style: Any) -> None:
    """Add a title, followed on the same line by a muted subtitle.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
    x, y : float
        The start of the baseline, in pixels.
    title, subtitle : str
    **style
        matplotlib text properties of the title.
    """
    title_text = figure.text(*to_figure_coordinates(figure, x, y), title, {"size": TITLE_SIZE} | style)
    if subtitle:
        subtitle_x = title_text.get_window_extent().x1 + SUBTITLE_GAP
        figure.text(*to_figure_coordinates(figure, subtitle_x, y), subtitle, color=to_hex(MUTED_COLOUR))


def add_legend(figure: Figure, x: float, y: float, entries: Iterable[tuple[str, Colour]]) -> None:
    """Add a legend of colours in one row.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
    x, y : float
        The top left corner, in pixels.
    entries : iterable of (label, colour)
    """
    from matplotlib.lines import Line2D

    labels, colours = zip(*entries, strict=True)
    handles = [
        Line2D([], [], color=to_hex(colour), linewidth=12, solid_capstyle="butt") for colour in colours
    ]
    figure.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=to_figure_coordinates(figure, x, y),
        ncols=len(labels),
        handlelength=1,
        handletextpad=0.5,
        borderpad=0,
        borderaxespad=0,
    )
