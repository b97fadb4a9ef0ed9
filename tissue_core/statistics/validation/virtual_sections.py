"""Views that compare volumes with a flat source, through virtual sections in several directions.

Sections normal to z are as wide as the source. All others are strips no wider than the volume is deep, so
they are compared with the source cut into strips of the same width and horizontal direction.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from shapely import affinity

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.contours import trace_contours
from tissue_core.geometry.sections import Sectioning
from tissue_core.limits import MIN_CELLS
from tissue_core.model import LayerCoordinate
from tissue_core.window import Window

from .views import Design, Observation, View, extract_polygons, make_mosaic

# Even, so that none is the middle plane, where layout="copy" puts the source itself.
HORIZONTAL_SECTION_COUNT = 4
MOSAIC_COUNT = 3  # of each replicate in each other direction; each has about the source's area
MAX_STRIP_COUNT = 16  # in a mosaic; bounds the time for a volume that is much wider than deep
MIN_DEPTH_RATIO = 2  # of a volume's depth to the section thickness
MIN_LAYER_ALIGNMENT = 0.95  # the mean resultant length of the layers' normals, from which they are straight
MIN_COSINE = 1e-6  # of a section's tilt, so that a vertical one is the limit of oblique ones
BODY_RASTER_SIDE = 128  # pixels along the longer side of a section through a solid body

SECTION_NOTE = (
    "The figures describe virtual sections, so cell counts, contact and degree are those in a plane. In 3D "
    "cells have more neighbours."
)


class _Orientation(NamedTuple):
    """A family of parallel planes that are not horizontal. Angles are in radians."""

    name: str
    azimuth: float  # from x to the planes' horizontal axis
    tilt: float  # from the xy plane

    @property
    def horizontal_axes(self) -> Floats:
        """The unit vectors in xy along the planes and across them, as rows; shape (2, 2)."""
        cosine, sine = np.round([np.cos(self.azimuth), np.sin(self.azimuth)], 15)
        return np.array([[cosine, sine], [-sine, cosine]])

    def rotate_shape(self, shape: shapely.Geometry) -> shapely.MultiPolygon:
        """Return `shape` in the coordinates of `horizontal_axes`."""
        return extract_polygons([shapely.transform(shape, lambda xy: xy @ self.horizontal_axes.T)])


def plan_sections(
    source: Observation, sectioning: Sectioning, depth: float, layers: LayerCoordinate, z_elongation: float
) -> Design:
    """Plan the comparison of volumes with a flat source.

    Parameters
    ----------
    source : Observation
    sectioning : Sectioning
        How `source` samples its tissue.
    depth : float
        The z extent of the replicates, in µm.
    layers : LayerCoordinate
        The layers of `source`, which continue through the depth.
    z_elongation : float
        As in `Recipe`.

    Returns
    -------
    Design
        With a view for each direction in which sections should resemble `source`, starting with z.

    Raises
    ------
    TissueError
        If `depth` is under MIN_DEPTH_RATIO section thicknesses.
    """
    thickness = sectioning.thickness
    if depth < MIN_DEPTH_RATIO * thickness:
        raise TissueError(
            f"The replicates are {depth:.3g} µm deep, too thin for virtual sections with section_thickness="
            f"{thickness:g}. Give volumes at least {MIN_DEPTH_RATIO * thickness:g} µm deep, or check "
            "section_thickness."
        )

    orientations, omission = _select_orientations(source, layers, z_elongation)
    # A section's counts are random, even if those of its volume were taken from the source.
    views = [
        View(
            source,
            partial(_cut_horizontal_sections, sectioning=sectioning),
            "in virtual sections normal to z",
            "normal to z",
            frozenset({"same outline"}),
        )
    ]
    for orientation in orientations:
        strips, width = _cut_strips(source, orientation, depth)
        observe = partial(_cut_mosaics, sectioning=sectioning, orientation=orientation, width=width)
        views.append(
            View(strips, observe, f"in virtual sections {orientation.name}", orientation.name, frozenset())
        )

    def select_sample(volume: Cells) -> Cells:
        return sectioning.cut(volume, np.array([0, 0, np.quantile(volume.positions[:, 2], 0.25)]), np.eye(3))

    notes = [SECTION_NOTE]
    if sectioning.is_default:
        notes.append(
            f"The source's section_thickness was estimated as {thickness:.3g} µm. The sections' density is "
            "proportional to it, so give the true value for volumes that were made elsewhere."
        )
    unjudged = ["how structures connect in 3D, which no section shows", *filter(None, [omission])]
    return Design(views, notes, unjudged, thickness, select_sample)


def _select_orientations(
    source: Observation, layers: LayerCoordinate, z_elongation: float
) -> tuple[list[_Orientation], str | None]:
    """Return the planes besides the horizontal that should resemble `source`, and a clause on any others."""
    vertical, oblique = np.pi / 2, np.pi / 4
    if z_elongation != 1:
        return [], f"sections in other directions, which z_elongation={z_elongation:g} changes"
    if not layers.strength:
        orientations = [
            _Orientation("normal to x", np.pi / 2, vertical),
            _Orientation("normal to y", 0, vertical),
            _Orientation("at 45° to z", np.pi / 4, oblique),
        ]
        return orientations, None

    low, high = source.window.corners
    u, v = (2 * (source.cells.xy - low) / (high - low) - 1).T
    # A central difference is exact for a quadratic. Gradients are complex: d/dx + i d/dy.
    gradients = (layers.evaluate(u + 1, v) - layers.evaluate(u - 1, v)) / (high - low)[0]
    gradients = gradients + 1j * (layers.evaluate(u, v + 1) - layers.evaluate(u, v - 1)) / (high - low)[1]
    if abs(gradients.mean()) < MIN_LAYER_ALIGNMENT * np.abs(gradients).mean():
        return [], "sections in other directions, which cut the source's curved layers at other angles"
    azimuth = float(np.angle(gradients.mean()))
    orientations = [
        _Orientation("across the layers along z", azimuth, vertical),
        _Orientation("across the layers at 45° to z", azimuth, oblique),
    ]
    return orientations, "sections along the source's layers, which it does not show"


def _cut_strips(source: Observation, orientation: _Orientation, depth: float) -> tuple[Observation, float]:
    """Return a mosaic of equal strips of `source` that are at most `depth` µm wide, and their width."""
    axes = orientation.horizontal_axes
    shape = orientation.rotate_shape(source.window.shape)
    cells = replace(source.cells, measurements=None).with_positions(source.cells.xy @ axes.T)
    left, bottom, right, top = shape.bounds
    strip_count = int(np.ceil((top - bottom) / depth))
    width = (top - bottom) / strip_count

    strips = []
    for index in np.unique(np.linspace(0, strip_count - 1, MAX_STRIP_COUNT).round()):
        start = bottom + index * width
        polygons = extract_polygons([shape.intersection(shapely.box(left, start, right, start + width))])
        if not polygons.is_empty:
            is_inside = (start <= cells.xy[:, 1]) & (cells.xy[:, 1] < start + width)
            strips.append(Observation(cells.select(is_inside), Window(polygons)))
    return _select_populated([make_mosaic(strips)], "The source", orientation.name)[0], width


def _cut_horizontal_sections(volume: Observation, sectioning: Sectioning) -> list[Observation]:
    """Return evenly spaced sections normal to z that do not overlap."""
    cells = replace(volume.cells, measurements=None)
    bottom, top = volume.window.corners[:, 2]
    count = int(np.clip((top - bottom) // (2 * sectioning.thickness) * 2, 2, HORIZONTAL_SECTION_COUNT))
    sections = []
    for z in bottom + (np.arange(count) + 0.5) / count * (top - bottom):
        origin = np.array([0, 0, z])
        shape = _clip_to_body(volume.window.shape, volume.window, origin, np.eye(3))
        if not shapely.is_empty(shape):
            sections.append(Observation(sectioning.cut(cells, origin, np.eye(3)), Window(shape)))
    return _select_populated(sections, "A replicate", "normal to z")


def _cut_mosaics(
    volume: Observation, sectioning: Sectioning, orientation: _Orientation, width: float
) -> list[Observation]:
    """Return MOSAIC_COUNT mosaics of parallel sections that are `width` µm wide, and span the volume."""
    cells, window, axes = replace(volume.cells, measurements=None), volume.window, orientation.horizontal_axes
    cosine, sine = max(np.cos(orientation.tilt), MIN_COSINE), np.sin(orientation.tilt)
    basis = np.array([[*axes[0], 0], [*(cosine * axes[1]), sine], [*(-sine * axes[1]), cosine]])
    shape = orientation.rotate_shape(window.shape)
    left, front, right, back = shape.bounds
    strip_count = int(np.clip(round((back - front) / width), 1, MAX_STRIP_COUNT))

    # The centres of the sections keep each inside the bounding box.
    thickness, (bottom, top) = sectioning.thickness, window.corners[:, 2]
    offsets = _space_evenly(front, back, width * cosine + thickness * sine, strip_count * MOSAIC_COUNT)
    heights = _space_evenly(bottom, top, width * sine + thickness * cosine, MOSAIC_COUNT)
    band = shapely.box(left, -width / 2, right, width / 2)
    mosaics = []
    for index, height in enumerate(heights):
        strips = []
        for offset in offsets[index::MOSAIC_COUNT]:
            origin = np.array([*(offset * axes[1]), height])
            # The prism's outline in the section's plane, which stretches its polygon by 1 / cosine.
            outline = affinity.scale(affinity.translate(shape, 0, -offset), 1, 1 / cosine, origin=(0, 0))
            strip = extract_polygons([extract_polygons([outline]).intersection(band)])
            polygons = _clip_to_body(strip, window, origin, basis)
            if not shapely.is_empty(polygons):
                section = sectioning.cut(cells, origin, basis)
                strips.append(
                    Observation(section.select(np.abs(section.xy[:, 1]) < width / 2), Window(polygons))
                )
        if strips:
            mosaics.append(make_mosaic(strips))
    return _select_populated(mosaics, "A replicate", orientation.name)


def _space_evenly(start: float, stop: float, length: float, count: int) -> Floats:
    """Return `count` evenly spaced centres of intervals of `length` between `start` and `stop`."""
    return (start + stop) / 2 + max(stop - start - length, 0) * ((np.arange(count) + 0.5) / count - 0.5)


def _clip_to_body(shape: shapely.Geometry, window: Window, origin: Floats, basis: Floats) -> shapely.Geometry:
    """Return the part of `shape`, in the plane at `origin` with `basis`, that is in the body of `window`."""
    if window.body is None or shapely.is_empty(shape):
        return shape
    low, high = shapely.bounds(shape).reshape(2, 2)
    pixel_size = float((high - low).max()) / BODY_RASTER_SIDE
    axes = [
        np.arange(start, stop + 2 * pixel_size, pixel_size) for start, stop in zip(low, high, strict=True)
    ]
    points = np.stack(np.meshgrid(*axes), axis=-1)  # (rows, columns, 2)
    distances = window.compute_body_distance(origin + points.reshape(-1, 2) @ basis[:2])
    body = affinity.translate(trace_contours(distances.reshape(points.shape[:2]), 0, pixel_size, 0), *low)
    return extract_polygons([extract_polygons([body]).intersection(shape)])


def _select_populated(observations: Iterable[Observation], subject: str, direction: str) -> list[Observation]:
    """Return the `observations` with at least MIN_CELLS cells, or raise if there are none."""
    populated = [observation for observation in observations if len(observation.cells) >= MIN_CELLS]
    if not populated:
        raise TissueError(
            f"{subject} has under {MIN_CELLS} cells to compare in sections {direction}. Use larger tissues, "
            "or check section_thickness."
        )
    return populated
