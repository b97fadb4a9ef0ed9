"""Estimation of the observation window from the cell positions."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, QhullError, cKDTree

from .array_types import Floats
from .cells import Cells
from .errors import TissueError
from .geometry.contours import trace_contours
from .geometry.neighbours import split_into_chunks
from .geometry.spacing import estimate_spacing
from .limits import MIN_CELLS
from .window import Window
from .work import Work

MIN_SPACING_UM = 0.01  # a smaller median spacing means that most positions are duplicates
# The lengths below are in units of this quantile of the cell spacing, since sparse stroma is tissue too.
SPACING_QUANTILE = 0.9
CLOSING_RADIUS = 6.5  # gaps narrower than twice this are voids within the tissue; wider ones are background
BOUNDARY_MARGIN = 0.2  # the outermost centres lie about this far inside the true boundary
ISOLATION_DISTANCE = 2.2  # a small group this far from all other cells, and outside their hull, is an outlier
MAX_OUTLIER_GROUP_SIZE = 4  # cells; a larger group is a fragment of tissue
MAX_OUTLIER_FRACTION = 0.02  # if more cells than this are isolated, they are sparse tissue
MIN_RECTANGLE_COVERAGE = 0.8  # a fully imaged field covers at least this fraction of its bounding box
MAX_BOX_TO_TISSUE_RATIO = 400  # of areas; above it, maps would be nearly all background
MAX_RASTER_PIXELS = 4_000_000  # bounds the time and memory of the morphological closing
CLOSING_PIXEL_FRACTIONS = {2: 1 / 3, 3: 1 / 2}  # of the spacing, by dimensions
MIN_PRISM_COVERAGE = 0.9  # a slab fills at least this fraction of the prism over its outline
MIN_VOLUME_DEPTH = 1.0  # cell spacings; a thinner z range is a section


def estimate_valid_spacing(cells: Cells) -> float:
    """Estimate the median cell spacing, and validate that the region can be modelled.

    Parameters
    ----------
    cells : Cells
        The region.

    Returns
    -------
    float
        The spacing in µm.

    Raises
    ------
    TissueError
        If there are too few cells, or most positions coincide.
    """
    if len(cells) < MIN_CELLS:
        raise TissueError(
            f"The region has {len(cells)} cells; at least {MIN_CELLS} are needed. Use a larger region."
        )
    if (spacing := estimate_spacing(cells.positions)) < MIN_SPACING_UM:
        raise TissueError(
            f"Most cells lie on top of one another: their median spacing is {spacing:.2g} µm. "
            "Check the x and y columns and their unit, and remove repeated rows."
        )
    return spacing


def outline(cells: Cells, work: Work = Work()) -> Window:
    """Estimate the window that a region was observed in.

    Parameters
    ----------
    cells : Cells
        The region.
    work : Work
        Threads and cancellation.

    Returns
    -------
    Window
        The cells' bounding box if they fill it, and otherwise their morphological closing by a disc.
        Isolated outliers are excluded from both. A volume gets the prism over that outline if it fills it,
        and otherwise its closing by a ball.

    Raises
    ------
    TissueError
        If the cells are too few, coincident, collinear, or in distant fragments.
    """
    spacing = min(estimate_spacing(cells.positions, SPACING_QUANTILE), 4 * estimate_valid_spacing(cells))
    positions = _remove_isolated_points(cells.positions, spacing, work)
    window = _estimate_polygon(positions[:, :2], spacing, work)
    return _estimate_solid(positions, window.shape, spacing, work) if cells.is_volume else window


def _estimate_polygon(xy: Floats, spacing: float, work: Work) -> Window:
    """Return the bounding box of the points `xy` if they fill it, and otherwise their closing."""
    work.check()
    low, high = xy.min(axis=0), xy.max(axis=0)
    rectangle = Window.from_bounds(*low, *high) if (high > low).all() else None
    hull = _compute_convex_hull(xy - low)
    if rectangle is None or hull.area < 0.05 * spacing * hull.length:
        raise TissueError(
            f"The cells lie on one line, so they cover almost no area ({hull.area:.3g} µm²). "
            "Check the x and y columns."
        )
    if rectangle.area > MAX_BOX_TO_TISSUE_RATIO * len(xy) * spacing**2:
        raise TissueError(
            f"The cells lie in fragments spread over {np.hypot(*(high - low)) / 1e3:.3g} mm of mostly empty "
            "space. Choose one fragment with `region` or a `mask`."
        )
    work.check()
    box = shapely.box(0, 0, *(high - low))
    tissue = shapely.intersection(_compute_closing(xy - low, spacing), box)
    # The hull of n uniform points excludes the area of about 8/3 ln n points; sparse corners double that.
    area_per_cell = max(spacing**2, hull.area / len(xy))
    has_empty_corners = box.area - hull.area > 6 * np.log(len(xy)) * area_per_cell
    if not has_empty_corners and tissue.area > MIN_RECTANGLE_COVERAGE * box.area:
        return rectangle
    tissue = shapely.intersection(tissue, hull.buffer(BOUNDARY_MARGIN * spacing, quad_segs=2))
    translated = shapely.transform(tissue, lambda vertices: vertices + low)
    return Window(shapely.make_valid(translated, method="structure", keep_collapsed=False))


def _estimate_solid(positions: Floats, polygon: shapely.Geometry, spacing: float, work: Work) -> Window:
    """Return the prism over `polygon` if the points fill it, and otherwise their closing within it."""
    z_bounds = float(positions[:, 2].min()), float(positions[:, 2].max())
    if z_bounds[1] - z_bounds[0] < MIN_VOLUME_DEPTH * estimate_spacing(positions):
        raise TissueError(
            f"z runs only from {z_bounds[0]:g} to {z_bounds[1]:g} µm, less than one cell deep, so the cells "
            "are no volume. Check the z column and its unit, or treat them as a flat section."
        )
    prism = Window(polygon, z_bounds)
    low, high = prism.corners
    work.check()
    closing = _compute_closing_distance(positions - low, high - low, spacing)
    voxel_counts = np.ceil((high - low) / closing.pixel_size).astype(int)
    axes = [
        (np.arange(count) + 0.5) * side / count for count, side in zip(voxel_counts, high - low, strict=True)
    ]
    sample_indices = [(axis + closing.padding) / closing.pixel_size for axis in axes[::-1]]
    body = ndimage.map_coordinates(closing.distance, np.meshgrid(*sample_indices, indexing="ij"), order=1)
    # The surface passes just outside the outermost cell. Rounding lets the stored body compress.
    body = np.round(body - closing.level, 1).astype(np.float32)
    least_distance = Window(polygon, z_bounds, body).compute_body_distance(positions).min()
    solid = Window(polygon, z_bounds, body + np.float32(0.01 - least_distance))
    return prism if solid.measure > MIN_PRISM_COVERAGE * prism.measure else solid


def _compute_convex_hull(xy: Floats) -> shapely.Polygon:
    """Return the convex hull of the points, or a polygon with zero area if they are collinear."""
    try:
        return shapely.Polygon(xy[ConvexHull(xy).vertices])
    except QhullError:
        return shapely.Polygon([(0, 0), (1, 0), (2, 0)])


def _compute_hull_distances(hull_points: Floats, queries: Floats) -> Floats:
    """Return how far each of `queries` lies outside the convex hull of `hull_points`, or 0 if inside."""
    if queries.shape[1] == 2:
        return np.asarray(shapely.distance(_compute_convex_hull(hull_points), shapely.points(queries)))
    # The distance to the farthest facet's plane. Joggling lets Qhull accept coplanar points.
    origin = hull_points.mean(axis=0)
    planes = ConvexHull(hull_points - origin, qhull_options="QJ").equations
    distances = np.zeros(len(queries))
    for plane in planes:
        np.maximum(distances, (queries - origin) @ plane[:3] + plane[3], out=distances)
    return distances


def _remove_isolated_points(positions: Floats, spacing: float, work: Work) -> Floats:
    """Remove small isolated groups that lie further outside the tissue than its internal gaps explain."""
    tree = cKDTree(positions, balanced_tree=False, compact_nodes=False)
    k, cutoff = MAX_OUTLIER_GROUP_SIZE + 1, ISOLATION_DISTANCE * spacing
    chunk_results = work.map(
        lambda chunk: tree.query(positions[chunk], k, distance_upper_bound=cutoff),
        split_into_chunks(len(positions)),
    )
    distances, indices = (np.vstack(parts) for parts in zip(*chunk_results, strict=True))  # (n_points, k)
    rows, ranks = np.nonzero(np.isfinite(distances))
    graph = coo_array(
        (np.ones(len(rows), bool), (rows, indices[rows, ranks])), shape=(len(positions), len(positions))
    )
    component = connected_components(graph, directed=False)[1]
    is_isolated = np.bincount(component)[component] <= MAX_OUTLIER_GROUP_SIZE
    if not is_isolated.any() or is_isolated.mean() > 0.5:
        return positions
    connected_positions, isolated_positions = positions[~is_isolated], positions[is_isolated]
    hull_distances = _compute_hull_distances(connected_positions, isolated_positions)
    # If isolated cells are common inside the tissue, one just outside it is not an outlier.
    interior_count = (hull_distances == 0).sum()
    is_sparse = (
        interior_count > MAX_OUTLIER_FRACTION / 4 * len(positions)
        or is_isolated.mean() > MAX_OUTLIER_FRACTION
    )
    max_hull_distance = (CLOSING_RADIUS if is_sparse else ISOLATION_DISTANCE / 2) * spacing
    return np.vstack([connected_positions, isolated_positions[hull_distances <= max_hull_distance]])


class _ClosingDistance(NamedTuple):
    """A raster whose values above `level` are the morphological closing of a point pattern."""

    distance: Floats  # ([layers,] rows, columns): in µm, to the boundary of the dilation
    level: float
    pixel_size: float  # µm
    padding: float  # µm from the centre of the first pixel to the origin, along each axis


def _compute_closing_distance(positions: Floats, extent: Floats, spacing: float) -> _ClosingDistance:
    """Dilate points between 0 and `extent` by CLOSING_RADIUS, to erode by that less BOUNDARY_MARGIN."""
    radius, dimensions = CLOSING_RADIUS * spacing, len(extent)
    size_at_limit = float((extent + 2 * radius).prod() / MAX_RASTER_PIXELS) ** (1 / dimensions)
    pixel_size = max(spacing * CLOSING_PIXEL_FRACTIONS[dimensions], size_at_limit)
    padding = radius + 3 * pixel_size

    is_empty = np.ones(np.ceil((extent + 2 * padding) / pixel_size).astype(int)[::-1] + 1, bool)
    is_empty[tuple(np.rint((positions + padding) / pixel_size).astype(int).T[::-1])] = False
    dilation = ndimage.distance_transform_edt(is_empty) * pixel_size <= radius
    # Rounding moves a centre by up to 0.7 pixels in the plane, and no cell may fall outside the result.
    erosion_radius = max(radius - BOUNDARY_MARGIN * spacing - 0.7 * pixel_size, pixel_size / 2)
    distance = ndimage.distance_transform_edt(dilation) * pixel_size
    return _ClosingDistance(distance, erosion_radius, pixel_size, padding)


def _compute_closing(xy: Floats, spacing: float) -> shapely.Geometry:
    """Return the morphological closing of the non-negative points `xy`, as polygons."""
    distance, level, pixel_size, padding = _compute_closing_distance(xy, xy.max(axis=0), spacing)
    polygons = trace_contours(distance, level, pixel_size, origin=-padding)
    closing = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
    return shapely.simplify(closing, pixel_size / 8)
