"""Contour tracing: from a raster to polygons."""

from typing import Any

import contourpy
import numpy as np
import shapely

from tissue_core.array_types import Bools, Floats


def trace_contours(
    raster: Floats | Bools, level: float, pixel_size: float, origin: float
) -> shapely.MultiPolygon:
    """Trace the area in which a raster exceeds a level, by marching squares.

    Parameters
    ----------
    raster : ndarray, shape (rows, columns)
        Values at the pixel centres.
    level : float
        The value along the contour.
    pixel_size : float
        Distance between pixel centres, in the unit of the result.
    origin : float
        The x and y coordinate of the centre of pixel [0, 0].

    Returns
    -------
    shapely.MultiPolygon
        One polygon with holes for each connected component. It is neither simplified nor validated.
    """
    contours: Any = contourpy.contour_generator(z=raster, fill_type="OuterOffset").filled(level, np.inf)
    polygons = []
    for vertices, ring_offsets in zip(*contours, strict=True):
        shell, *holes = np.split(vertices * pixel_size + origin, ring_offsets[1:-1])
        polygons.append(shapely.Polygon(shell, holes))
    return shapely.MultiPolygon(polygons)
