"""Simulated regions and volumes with known structure, for examples, tests and benchmarks."""

from .epithelia import GLAND_TYPE_NAMES, glands, tubes
from .tumours import NEST_TYPE_NAMES, nests, uniform

__all__ = ["GLAND_TYPE_NAMES", "NEST_TYPE_NAMES", "glands", "nests", "tubes", "uniform"]
