"""Array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
ComplexPoints = NDArray[np.complexfloating[Any, Any]]  # x + iy, so that a rotation is a multiplication
Bools = NDArray[np.bool_]
