"""Migrations of files in earlier formats.

Format 2 replaced a model's `layers` and `gradient` by the layer coordinate, and added its median radius and
`single_patch`. All other changes, those of format 3 included, only added keys that have defaults.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tissue_core.fit.layer_coordinate import fit_layer_coordinate
from tissue_core.model import Model
from tissue_core.scaffold.calibration import CompartmentMap
from tissue_core.scaffold.compartments import Compartments

_REMOVED_PARAMETERS = ("layers", "gradient")
_PLACEHOLDER_PARAMETERS = {
    "radius": 1.0,
    "single_patch": False,
    "depth": {"terms": [0.0] * 6, "strength": 0.0},
}


def migrate_format_1_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the `parameters` object of a format 1 model with the keys of the current format.

    The added keys hold placeholders, which `finish_format_1_migration` replaces once the cells are decoded.
    """
    retained = {key: value for key, value in parameters.items() if key not in _REMOVED_PARAMETERS}
    return retained | _PLACEHOLDER_PARAMETERS


def finish_format_1_migration(model: Model) -> Model:
    """Return `model` with the parameters that format 1 lacks, measured from its cells."""
    compartments, parameters = Compartments.from_model(model), model.parameters
    exemplar = compartments.source
    compartment_map = CompartmentMap(compartments.labels, exemplar.grid.pixel_size, parameters.bandwidth)
    measured = replace(
        parameters,
        radius=float(np.median(exemplar.radius)),
        has_dominant_component=compartment_map.has_dominant_component,
        layer_coordinate=fit_layer_coordinate(exemplar),
    )
    return replace(model, parameters=measured)
