"""The limit on `thickness`, which gives the cells of a planar pattern independent uniform z coordinates."""

import numpy as np
from scipy.optimize import brentq

from tissue_core.errors import TissueError
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.statistics.summary.contact import TOUCHING_FACTOR

MIN_RETAINED_FRACTION = 0.9  # of the exemplar's touching pairs, so that contact statistics still apply


def check_thickness(exemplar: Exemplar, thickness: float) -> None:
    """Check that random z coordinates leave most touching cells in contact.

    Parameters
    ----------
    exemplar : Exemplar
    thickness : float
        Range of the z coordinates, in µm.

    Raises
    ------
    TissueError
        If less than `MIN_RETAINED_FRACTION` of the touching pairs are expected to remain in contact.
    """
    if thickness and exemplar.cells.is_volume:
        raise TissueError(
            f"thickness is {thickness:g}, which adds random z to a flat tissue, but the source is a volume. "
            "Leave it out, or give depth for another z extent."
        )
    neighbours = exemplar.neighbours
    touching_distance = TOUCHING_FACTOR * (exemplar.radius[:, None] + exemplar.radius[neighbours.indices])
    squared_max_z_offsets = touching_distance**2 - neighbours.distance**2  # (n_cells, k)
    max_z_offsets = np.sqrt(squared_max_z_offsets[squared_max_z_offsets > 0])  # (n_touching_pairs,)

    def compute_retained_fraction(z_extent: float) -> float:
        # Two uniform values on [0, z_extent] differ by more than d with probability (1 - d / z_extent)².
        separation_probabilities = np.maximum(1 - max_z_offsets / z_extent, 0) ** 2
        return float(1 - separation_probabilities.mean())

    if not (thickness > 0 and len(max_z_offsets)):
        return
    retained_fraction = compute_retained_fraction(thickness)
    if retained_fraction < MIN_RETAINED_FRACTION:
        max_thickness = brentq(
            lambda z_extent: compute_retained_fraction(z_extent) - MIN_RETAINED_FRACTION,
            max_z_offsets.min(),
            thickness,
        )
        resolution = 10 ** (np.floor(np.log10(max_thickness)) - 1)  # two significant digits
        raise TissueError(
            f"A thickness of {thickness:g} µm would separate {1 - retained_fraction:.0%} of the cells "
            "that touch, because it only adds random z coordinates to a flat tissue. "
            f"Use at most {max_thickness // resolution * resolution:g} µm, or give depth for a filled volume."
        )
