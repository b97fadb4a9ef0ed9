"""matplotlib figures in the project's style. matplotlib is imported when the first one is created.

    with create_figure(400) as figure:
        figure.subplots().plot(x, y, color=to_hex(SERIES_COLOUR))
        return render_png(figure)

Text is never parsed as mathtext, because a cell type may be named `$x$`. A logarithmic axis therefore needs a
plain formatter, such as "{x:g}". Pass labels to `legend` explicitly: it skips artists' labels that start with
an underscore.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from PIL import Image

from .colours import GRID_COLOUR, MUTED_COLOUR, TEXT_COLOUR, to_hex
from .png import IMAGE_WIDTH, encode_png
from .text import TEXT_SIZE, TITLE_SIZE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 72  # so that a point is a pixel
_MATPLOTLIB_LOCK = threading.RLock()  # matplotlib's settings and caches are global to the process
_RC_PARAMS = {
    "text.parse_math": False,
    "font.family": "DejaVu Sans",  # as in `text_raster`
    "font.size": TEXT_SIZE,
    "text.color": to_hex(TEXT_COLOUR),
    "figure.titlesize": TITLE_SIZE + 3,
    "axes.titlesize": TITLE_SIZE,
    "axes.titlelocation": "left",
    "axes.labelcolor": to_hex(MUTED_COLOUR),
    "axes.edgecolor": to_hex(MUTED_COLOUR),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": to_hex(GRID_COLOUR),
    "xtick.color": to_hex(MUTED_COLOUR),
    "ytick.color": to_hex(MUTED_COLOUR),
    "xtick.labelsize": TEXT_SIZE - 2,
    "ytick.labelsize": TEXT_SIZE - 2,
    "lines.linewidth": 2,
    "legend.frameon": False,
}


@contextmanager
def create_figure(height: int, width: int = IMAGE_WIDTH, *, manual_layout: bool = False) -> Iterator[Figure]:
    """Create an empty figure. Draw on it and call `render_png` inside the block, which holds a lock.

    Parameters
    ----------
    height, width : int
        In pixels.
    manual_layout : bool
        Disable matplotlib's layout engine, for axes that are positioned with the `layout` module.

    Yields
    ------
    matplotlib.figure.Figure
    """
    with _MATPLOTLIB_LOCK:
        from matplotlib import style
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        # "default" overrides the user's matplotlibrc, which might enable LaTeX.
        with style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")  # it is drawn as a box
            size_inches = width / _DOTS_PER_INCH, height / _DOTS_PER_INCH
            figure = Figure(size_inches, _DOTS_PER_INCH, layout=None if manual_layout else "constrained")
            FigureCanvasAgg(figure)
            yield figure


def render_png(figure: Figure) -> bytes:
    """Draw a figure from `create_figure`, and return it as a PNG."""
    figure.canvas.draw()
    pixels = cast(Any, figure.canvas).buffer_rgba()
    return encode_png(Image.frombytes("RGBA", figure.canvas.get_width_height(), pixels).convert("RGB"))
