"""The valid ranges of a recipe's numeric settings. `Recipe` and the tools' schemas both use this table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import TissueError

_MAX_MAGNITUDE = 1e6  # as a length in µm, a metre: far above any tissue, and far below overflow


@dataclass(frozen=True)
class Bounds:
    """A range of finite values.

    Attributes
    ----------
    minimum : float
        The lower bound.
    excludes_minimum : bool
        Whether a value must be strictly above `minimum`.
    maximum : float or None
        The upper bound, if the setting's meaning implies one.
    limit : float
        Without a `maximum`, an upper bound that only rejects absurd input. Schemas omit it.
    is_integer : bool
        Whether a value must be a whole number.
    """

    minimum: float = 0
    excludes_minimum: bool = False
    maximum: float | None = None
    limit: float = math.inf
    is_integer: bool = False

    def check(self, name: str, value: float) -> None:
        """Raise TissueError, naming the setting `name`, unless `value` is within the bounds."""
        upper_bound = self.limit if self.maximum is None else self.maximum
        meets_minimum = value > self.minimum if self.excludes_minimum else value >= self.minimum
        is_in_range = meets_minimum and value <= upper_bound and value != math.inf
        if is_in_range and (not self.is_integer or value == int(value)):
            return
        kind = "whole numbers" if self.is_integer else "finite numbers"
        lower_text = f"{'above' if self.excludes_minimum else 'from'} {self.minimum:g}"
        upper_text = f"up to {upper_bound:,.0f}" if upper_bound < math.inf else "up"
        raise TissueError(f"{name} is {value}. Valid values are {kind} {lower_text} {upper_text}.")

    def to_constraints(self) -> dict[str, float]:
        """Return `minimum` and `maximum` under the names of their comparisons: "gt" or "ge", and "le"."""
        constraints = {"gt" if self.excludes_minimum else "ge": self.minimum}
        return constraints if self.maximum is None else constraints | {"le": self.maximum}


SETTING_BOUNDS = {
    "variation": Bounds(maximum=1),
    "thickness": Bounds(limit=_MAX_MAGNITUDE),
    "composition_weight": Bounds(limit=_MAX_MAGNITUDE),
    "width": Bounds(excludes_minimum=True, limit=_MAX_MAGNITUDE),
    "height": Bounds(excludes_minimum=True, limit=_MAX_MAGNITUDE),
    "type_counts": Bounds(is_integer=True),  # of each count
    "contact_scale": Bounds(),
    "depth": Bounds(excludes_minimum=True, limit=_MAX_MAGNITUDE),
    "z_elongation": Bounds(minimum=0.2, maximum=100),
}


def check_setting_bounds(settings: Mapping[str, Any]) -> None:
    """Raise TissueError if any of a recipe's `settings`, by name, is out of bounds. None is skipped."""
    for name, bounds in SETTING_BOUNDS.items():
        value = settings[name]
        if isinstance(value, Mapping):
            for key, item in value.items():
                bounds.check(f"{name}[{key!r}]", item)
        elif value is not None:
            bounds.check(name, value)
