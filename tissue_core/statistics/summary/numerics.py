"""Arithmetic for statistics that may be undefined."""

import numpy as np
from numpy.typing import ArrayLike

from tissue_core.array_types import Floats


def divide_or_fill(numerator: ArrayLike, denominator: ArrayLike, fill_value: float = 0.0) -> Floats:
    """Divide elementwise, without a warning for division by zero.

    Parameters
    ----------
    numerator, denominator : array_like
        Operands, which are broadcast against each other.
    fill_value : float
        The result wherever `denominator` is 0.

    Returns
    -------
    ndarray
        The quotients, with the broadcast shape.
    """
    quotients = np.full(np.broadcast(numerator, denominator).shape, fill_value)
    np.divide(numerator, denominator, out=quotients, where=np.not_equal(denominator, 0))
    return quotients


def to_finite_float(value: Floats | float) -> float | None:
    """Return a scalar as a Python float, or None if it is NaN or infinite, which JSON cannot represent."""
    return float(value) if np.isfinite(value) else None


def shrink_to_zero(differences: Floats, variances: Floats) -> Floats:
    """Return the part of `differences` that noise of the positive `variances` does not explain."""
    return np.asarray(differences * (1 - variances / np.maximum(differences**2, variances)))
