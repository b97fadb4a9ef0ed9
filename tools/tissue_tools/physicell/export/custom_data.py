"""Measurements as the values of a PhysiCell model's custom variables."""

import re
from collections.abc import Iterable

import polars as pl

from tissue_core.measurements import Measurements
from tissue_tools.export.measurements import build_measurement_columns


def build_custom_columns(measurements: Measurements, variables: Iterable[str]) -> dict[str, pl.Series]:
    """Build a column for each custom variable that matches a measurement.

    A variable matches the measurement of the same name, or else the only one whose name differs from it just
    in case and punctuation.

    Parameters
    ----------
    measurements : Measurements
        The values of one tissue.
    variables : iterable of str
        The custom variables in the settings. Repeats are ignored.

    Returns
    -------
    dict
        For each matched variable, a column of that name and of length n_cells.
    """
    measurement_names: dict[str, str] = {}  # by variable
    for variable in dict.fromkeys(variables):
        candidates = [
            name for name in measurements.names if _normalise_name(name) == _normalise_name(variable)
        ]
        if variable in candidates:
            measurement_names[variable] = variable
        elif len(candidates) == 1:
            measurement_names[variable] = candidates[0]
    columns = build_measurement_columns(measurements, selected_names=measurement_names.values())
    columns_by_name = {column.name: column for column in columns}
    return {variable: columns_by_name[name].alias(variable) for variable, name in measurement_names.items()}


def _normalise_name(name: str) -> str:
    """Remove case and punctuation, which XML tags restrict, but keep numbers apart: CD3.1 is not CD31."""
    return " ".join(re.findall(r"\d+|[^\W_]|\+", name.casefold()))
