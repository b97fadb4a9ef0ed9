"""Replicates in a window of another size, at the source's densities."""

from collections.abc import Iterable

import numpy as np

from tissue_core.array_types import Floats, Ints
from tissue_core.errors import TissueError
from tissue_core.model import Model
from tissue_core.recipe import Recipe
from tissue_core.window import Window

from .type_counts import check_cell_count

MIN_SIDE_LENGTH = 2  # cell spacings; a shorter side suggests that it was not given in µm


def resize_window(model: Model, recipe: Recipe) -> Window:
    """Make the window of `recipe.width`, `recipe.height` and `recipe.depth`.

    A width or a height gives a rectangle. A depth alone gives the prism over the model's outline.

    Parameters
    ----------
    model : Model
        Its window's bounding box gives the lower corner, and any side that `recipe` leaves unset.
    recipe : Recipe

    Returns
    -------
    Window

    Raises
    ------
    TissueError
        If a side is shorter than `MIN_SIDE_LENGTH` cell spacings, or a volume's layout is to be copied.
    """
    if recipe.layout == "copy" and model.cells.is_volume:
        raise TissueError(
            f"depth is {recipe.depth:g}, but layout='copy' fits only the source's volume. "
            "Use layout='resample'."
        )
    x_min, y_min, x_max, y_max = model.window.bounds
    z_min, z_max = model.window.z_bounds or (0.0, 0.0)
    sides = {"width": recipe.width or x_max - x_min, "height": recipe.height or y_max - y_min}
    if depth := recipe.depth or z_max - z_min:
        sides["depth"] = depth
    min_side_um = MIN_SIDE_LENGTH * model.parameters.spacing
    if min(sides.values() if recipe.is_resized else [depth]) < min_side_um:
        raise TissueError(
            f"A window with {_format_sides(sides.values())} is less than two cells across "
            f"({min_side_um:.3g} µm). Give the size in µm."
        )
    rectangle = Window.from_bounds(x_min, y_min, x_min + sides["width"], y_min + sides["height"])
    return Window(
        (rectangle if recipe.is_resized else model.window).shape, (z_min, z_min + depth) if depth else None
    )


def _format_sides(sides: Iterable[float]) -> str:
    """Return two or three `sides` in µm with the names of their settings, for an error message."""
    *first, last = (
        f"{name}={side:g}" for name, side in zip(("width", "height", "depth"), sides, strict=False)
    )
    return f"{', '.join(first)} and {last}"


def scale_counts(densities: Floats, window: Window) -> Ints:
    """Compute the type counts of a window.

    Parameters
    ----------
    densities : ndarray, shape (n_types,)
        In cells per µm², or per µm³ for a volume.
    window : Window

    Returns
    -------
    ndarray of int, shape (n_types,)
        Counts in `window`. The cumulative sums are rounded, so rounding errors do not accumulate.

    Raises
    ------
    TissueError
        If the total is outside the limits for a replicate.
    """
    check_cell_count(float(densities.sum()) * window.measure, _format_sides(np.ptp(window.corners, axis=0)))
    cumulative_counts = np.rint(np.cumsum(densities) * window.measure).astype(int)
    return np.asarray(np.diff(cumulative_counts, prepend=0))
