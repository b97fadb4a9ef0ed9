"""Views: ways to observe a source and its replicates so that their edge effects are alike.

Most statistics have no edge correction. That matters little in a wide window, but much in a thin slab or a
narrow strip. So the tissue with the larger extent is cut into parts like the other, and the parts are
measured side by side, as one mosaic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from shapely import affinity

from tissue_core.cells import Cells
from tissue_core.statistics.summary.summary_functions import MAX_L_RADIUS_UM
from tissue_core.window import Window

from .statistic_groups import Precondition

MOSAIC_GAP_UM = 1.1 * MAX_L_RADIUS_UM  # so that no counted pair spans two parts


class Observation(NamedTuple):
    """Cells in a window, which may be a mosaic of `part_count` sections or slabs."""

    cells: Cells
    window: Window
    part_count: int = 1


@dataclass(frozen=True)
class View:
    """One way to observe the source and each replicate.

    Attributes
    ----------
    source : Observation
    observe : callable
        Maps a whole replicate to one or more observations like `source`.
    scope : str
        A phrase for the verdict, such as "in 3D".
    direction : str
        The direction of the virtual sections, such as "normal to z". Empty if there are none.
    preconditions : frozenset of str
        The values of `StatisticGroup.precondition` that an observation can meet.
    """

    source: Observation
    observe: Callable[[Observation], list[Observation]]
    scope: str = ""
    direction: str = ""
    preconditions: frozenset[Precondition] = frozenset({"same counts", "same outline"})


@dataclass(frozen=True)
class Design:
    """The views of a comparison, all of which must pass.

    Attributes
    ----------
    views : sequence of View
    notes : sequence of str
        Notes for the user.
    unjudged : sequence of str
        Clauses for the verdict, on what these views cannot show.
    section_thickness : float
        In µm, if the views are virtual sections.
    select_sample : callable or None
        Maps a replicate to the cells whose measurements are compared, if those are not all.
    """

    views: Sequence[View]
    notes: Sequence[str] = ()
    unjudged: Sequence[str] = ()
    section_thickness: float = 0.0
    select_sample: Callable[[Cells], Cells] | None = None


def plan_direct_comparison(source: Observation, replicate_depth: float | None) -> Design:
    """Plan the comparison of flat tissues with a flat source, or of volumes with a volume.

    Parameters
    ----------
    source : Observation
    replicate_depth : float or None
        The z extent of the replicates in µm, or None if they are flat.

    Returns
    -------
    Design
        With one view. If the depths differ much, it cuts the deeper volumes into slabs.
    """
    if replicate_depth is None:
        return Design([View(source, lambda observation: [observation])])
    shallow_depth, deep_depth = sorted([float(np.ptp(source.window.corners[:, 2])), replicate_depth])
    notes, slab_depth = [], np.inf
    if deep_depth >= 1.5 * shallow_depth > 0 and source.window.body is None:
        slab_depth = shallow_depth
        notes.append(
            f"The depths differ ({shallow_depth:.3g} and {deep_depth:.3g} µm), so deeper boxes and prisms "
            "were measured as slabs of about the smaller depth, to equalise edge effects."
        )
    observe = partial(_cut_slabs, depth=slab_depth)
    return Design([View(observe(source)[0], observe, "in 3D")], notes)


def make_mosaic(parts: Sequence[Observation]) -> Observation:
    """Translate `parts` in x and y onto a nearly square grid with gaps, and join them.

    Parameters
    ----------
    parts : sequence of Observation
        With equal type names and `z_bounds`, and without a body.

    Returns
    -------
    Observation
        Without measurements.
    """
    corners = np.array([part.window.corners[:, :2] for part in parts])  # (n_parts, 2, 2)
    pitch = np.ptp(corners, axis=1).max(axis=0) + MOSAIC_GAP_UM
    column_count = max(round(float(np.sqrt(len(parts) * pitch[1] / pitch[0]))), 1)
    shifts = np.column_stack(np.divmod(np.arange(len(parts)), column_count)[::-1]) * pitch - corners[:, 0]
    shapes = [
        affinity.translate(part.window.shape, *shift) for part, shift in zip(parts, shifts, strict=True)
    ]

    positions = np.vstack([part.cells.positions for part in parts])
    positions[:, :2] += shifts.repeat([len(part.cells) for part in parts], axis=0)
    radii = [part.cells.radius for part in parts if part.cells.radius is not None]
    types = np.concatenate([part.cells.types for part in parts])
    cells = Cells.from_positions(
        positions, types, parts[0].cells.names, np.concatenate(radii) if radii else None
    )
    return Observation(cells, Window(extract_polygons(shapes), parts[0].window.z_bounds), len(parts))


def extract_polygons(shapes: Sequence[shapely.Geometry]) -> shapely.MultiPolygon:
    """Return the valid polygons in the disjoint `shapes`, without their points and lines."""
    valid_shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.get_parts(valid_shapes))  # a collection may hold a multipolygon
    return shapely.MultiPolygon([part for part in parts if part.area > 0])


def _cut_slabs(volume: Observation, depth: float) -> list[Observation]:
    """Return one mosaic of slabs of about `depth` µm, or `volume` itself if it is as thin or is a body."""
    cells, window, _ = volume
    bottom, top = window.corners[:, 2]
    slab_count = int((top - bottom) / depth + 0.5)
    if slab_count < 2 or window.body is not None:
        return [volume]
    slab_depth = (top - bottom) / slab_count
    slab_indices = np.clip((cells.positions[:, 2] - bottom) // slab_depth, 0, slab_count - 1)
    shifted = cells.with_positions(cells.positions - np.outer(bottom + slab_indices * slab_depth, (0, 0, 1)))
    slab_window = Window(window.shape, (0.0, float(slab_depth)))
    slabs = [Observation(shifted.select(slab_indices == index), slab_window) for index in range(slab_count)]
    return [make_mosaic(slabs)]
