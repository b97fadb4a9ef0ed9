"""Formatting of numbers in results."""

from collections.abc import Sequence


def round_bounds(bounds: Sequence[float] | None) -> list[float] | None:
    """Round coordinates in µm to nanometres. None, as the z bounds of a flat tissue, stays None."""
    return None if bounds is None else [round(edge, 3) for edge in bounds]


def round_significant(value: float) -> float:
    """Round `value` to four significant digits and at most nine decimals, which removes rounding noise.

    Further digits would only cost an agent tokens.
    """
    return round(float(f"{value:.4g}"), 9)
