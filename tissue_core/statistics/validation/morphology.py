"""Statistics of tissue architecture, measured on rasters.

Each public function takes a `BlockStatistics` and returns a `RatioEstimator`. Lengths are in units of the
source's cell spacing, unless stated otherwise. Sizes are areas in cells, and stand in a volume for balls of
the same radius.
"""

from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy import ndimage

from tissue_core.array_types import Floats, Ints
from tissue_core.compilation import compile_kernel
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.kernel_density import KernelDensityGrid, blur_field, make_gaussian_taps
from tissue_core.statistics.summary.numerics import divide_or_fill

from .block_statistics import BlockStatistics
from .ratio_estimator import RatioEstimator

# Flat rasters have two pixels per spacing, and no distance between pixels lies near these thresholds.
EMPTY_SPACE_RADII = (0.85, 1.3, 2.15, 3.1)
CLOSED_VOID_RADII = EMPTY_SPACE_RADII[:2]
MAX_CLOSED_VOID_CELLS = 100  # its area in cells: includes a crypt's lumen, but not the space between villi
WALL_RADIUS = EMPTY_SPACE_RADII[0]  # a gap of one missing cell opens a wall
PROFILE_AREA_RANGE = (2, 300)  # in cells: from a gap that is not chance, to the section of a villus
LINED_VOID_RADIUS = EMPTY_SPACE_RADII[2]  # a void at least four cells wide
LINING_THICKNESS = 0.75  # under one spacing, so that only the first layer of cells counts
COHERENCE_SCALES = (0.7, 1.2, 2.0)  # smoothing bandwidths, from a single row of cells to a layer
COHERENCE_TYPE_COUNT = 12  # rarer types are pooled, since each alone would add only noise to an orientation
DIRECTION_SCALES = COHERENCE_SCALES[1:]
MIN_DIRECTION_ERROR = 0.015  # so that structures may tilt by some degrees
ELONGATION_SCALE = 3.0  # a bandwidth at which a clump of some tens of cells is round, and a lining is not
MIN_ELONGATION_ERROR = 0.06  # a lining's coherence varies this much with its curvature
MAX_TYPE_DISTANCE = 20  # distances are truncated here, so that they do not depend on the window's size
MAX_FOCAL_COUNT = 1000  # cells of a type in a volume; gives their mean distance to a few percent
MAX_SEARCH_PIXELS = 127  # so that a sum of two squared distances fits in uint16


def measure_empty_space(tissue: BlockStatistics) -> RatioEstimator:
    """Measure 1 - F(r), the fraction of the window farther than r from every cell.

    The statistics have shape (n_radii,), for EMPTY_SPACE_RADII.
    """
    empty_pixel_counts = np.column_stack(
        [tissue.count_pixels(tissue.empty_space_distance > radius) for radius in EMPTY_SPACE_RADII]
    )
    cluster_size = _convert_area_to_pixels(tissue, np.square(EMPTY_SPACE_RADII))
    return RatioEstimator(empty_pixel_counts, tissue.pixel_counts[:, None], cluster_size=cluster_size)


def measure_closed_voids(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the fraction of the empty space that lies in small voids, and not in wide or connected ones.

    The statistics have shape (n_radii,), for CLOSED_VOID_RADII.
    """
    max_void_pixels = _convert_area_to_pixels(tissue, MAX_CLOSED_VOID_CELLS)
    empty_pixel_counts, closed_pixel_counts = [], []
    for radius in CLOSED_VOID_RADII:
        void_labels, _ = ndimage.label((tissue.empty_space_distance > radius) & tissue.geometry.grid.mask)
        is_small_void = np.bincount(void_labels.ravel()) < max_void_pixels
        is_empty = void_labels > 0
        empty_pixel_counts.append(tissue.count_pixels(is_empty))
        closed_pixel_counts.append(tissue.count_pixels(is_empty & is_small_void[void_labels]))
    return RatioEstimator(
        np.transpose(closed_pixel_counts),
        np.transpose(empty_pixel_counts),
        cluster_size=max_void_pixels / 4,  # one typical void
        is_long_range=True,
    )


def measure_closed_profiles(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the number per mm² or mm³ of closed walls of each compartment, whatever they enclose.

    These are crypts in a section, or acini in a volume. Opening one, or fusing two, lowers the number. The
    statistics have shape (n_types,), and are 0 except for the most common type of each compartment.
    """
    grid = tissue.geometry.grid
    min_pixels, max_pixels = (_convert_area_to_pixels(tissue, area) for area in PROFILE_AREA_RANGE)
    cell_compartments = tissue.type_compartments[tissue.cells.types]
    profile_counts = np.zeros_like(tissue.type_counts)
    for compartment in np.unique(cell_compartments):
        wall_distances = tissue.compute_distance_map(cell_compartments == compartment, 2 * WALL_RADIUS)
        is_background = (wall_distances > WALL_RADIUS) | ~grid.mask
        # The padding joins all background that reaches the edge into the component at the corner.
        labels, _ = ndimage.label(np.pad(is_background, 1, constant_values=True))
        areas = np.bincount(labels.ravel())
        is_profile = (areas >= min_pixels) & (areas <= max_pixels)
        is_profile[[0, int(labels.flat[0])]] = False
        window_labels = labels[(slice(1, -1),) * grid.dimensions]
        pixel_weights = divide_or_fill(is_profile, areas)[window_labels]  # a profile's sum to 1
        profile_counts[:, compartment] = tissue.count_pixels(pixel_weights)
    pixel_density = 1e3**grid.dimensions * float(tissue.pixel_counts.sum()) / grid.window.measure
    return RatioEstimator(profile_counts, tissue.pixel_counts[:, None], "poisson", scale=pixel_density)


def measure_linings(tissue: BlockStatistics) -> RatioEstimator:
    """Measure each type's fraction of the cells that border a wide void, giving shape (n_types,)."""
    is_void_core = (tissue.empty_space_distance > LINED_VOID_RADIUS) & tissue.geometry.grid.mask
    max_distance = LINED_VOID_RADIUS + LINING_THICKNESS
    core_distances = tissue.compute_cell_distances(is_void_core, max_distance)
    lining_counts = tissue.sum_by_type(core_distances < max_distance)
    # Even the smallest void is lined by several cells.
    return RatioEstimator(lining_counts, lining_counts.sum(axis=1, keepdims=True), cluster_size=3)


def measure_coherence(tissue: BlockStatistics) -> RatioEstimator:
    """Measure how strongly the boundaries around a cell have one orientation, averaged over cells.

    This is the coherence of the structure tensor (Bigün and Granlund 1987) of the square roots of the types'
    intensities, summed over types (Di Zenzo 1986). It ranges from 0 to 1, which straight layers or strands
    attain, and does not depend on the orientation. The statistics have shape (n_scales,), for
    COHERENCE_SCALES.
    """
    coherences = [
        _compute_coherences(_compute_structure_tensors(tissue, scale)) for scale in COHERENCE_SCALES
    ]
    return RatioEstimator(
        tissue.sum_by_type(*coherences).sum(axis=1),
        tissue.type_counts.sum(axis=1, keepdims=True),
        # The cells under one kernel have one orientation, which the blocks of a small region cannot show.
        cluster_size=2 * np.power(COHERENCE_SCALES, tissue.cells.dimensions),
    )


def measure_direction(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the fraction of a volume's structure tensor that lies along z, averaged over cells.

    It is near 0 for tubes along z, and near 1 for layers normal to z. For isotropic tissue it is 1/3, or
    less in a thin slab. The statistics have shape (n_scales,), for DIRECTION_SCALES.
    """
    tensors = [_compute_structure_tensors(tissue, scale) for scale in DIRECTION_SCALES]
    fractions = [divide_or_fill(tensor[:, 0, 0], np.einsum("naa->n", tensor)) for tensor in tensors]
    return RatioEstimator(
        tissue.sum_by_type(*fractions).sum(axis=1),
        tissue.type_counts.sum(axis=1, keepdims=True),
        "continuous",
        min_error=np.maximum(
            _estimate_orientation_error(tissue, np.array(DIRECTION_SCALES)), MIN_DIRECTION_ERROR
        ),
    )


def measure_elongation(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the coherence of each type's intensity at its cells, giving shape (n_types,).

    It is near 1 for a type that forms a lining or a layer, and low for one in clumps or scattered.
    """
    coherences = _compute_coherences(_compute_structure_tensors(tissue, ELONGATION_SCALE, is_per_type=True))
    orientation_error = _estimate_orientation_error(tissue, ELONGATION_SCALE) if tissue.cells.is_volume else 0
    min_error = np.maximum(orientation_error, MIN_ELONGATION_ERROR)
    return RatioEstimator(tissue.sum_by_type(coherences), tissue.type_counts, min_error=min_error)


def measure_type_distances(tissue: BlockStatistics) -> RatioEstimator:
    """Measure the typical distance in µm from a cell of one type to the nearest cell of another.

    It is the squared mean of the distances' square roots, since one wide gap would dominate an arithmetic
    mean. The statistics have shape (n_types, n_types), and are NaN on the diagonal.
    """
    sum_roots = _sum_root_distances_exactly if tissue.cells.is_volume else _sum_root_distances_on_raster
    sums, focal_counts = sum_roots(tissue)
    focal_counts = focal_counts[..., None] * ~np.eye(len(tissue.cells.names), dtype=bool)
    scale = np.sqrt(tissue.geometry.spacing)
    return RatioEstimator(sums, focal_counts, "continuous", scale=scale, power=2, is_long_range=True)


def _sum_root_distances_exactly(tissue: BlockStatistics) -> tuple[Floats, Floats]:
    """Sum the square roots of the distances to each type, over at most MAX_FOCAL_COUNT cells of each type.

    Return the sums, shape (n_blocks, n_types, n_types), and the focal counts, shape (n_blocks, n_types).
    """
    n_types, positions = len(tissue.cells.names), tissue.grid_positions
    members_by_type = [np.flatnonzero(tissue.cells.types == index) for index in range(n_types)]
    is_focal = np.zeros(len(positions), bool)
    for members in members_by_type:  # in spatial order, so a stride samples evenly
        is_focal[members[:: 1 + len(members) // MAX_FOCAL_COUNT]] = True
    roots, sums = np.zeros(len(positions)), []
    for members in members_by_type:
        distances = tissue.query_distances(positions[members], positions[is_focal], MAX_TYPE_DISTANCE)
        roots[is_focal] = np.sqrt(np.minimum(distances, MAX_TYPE_DISTANCE))
        sums.append(tissue.sum_by_type(roots))
    return np.stack(sums, axis=-1), tissue.sum_by_type(is_focal)


def _sum_root_distances_on_raster(tissue: BlockStatistics) -> tuple[Floats, Floats]:
    """Return the same for all cells of a flat tissue, by a distance transform at half the resolution."""
    n_types = len(tissue.cells.names)
    rows, columns = (indices // 2 for indices in tissue.pixel_indices)
    pixel_size = 2 * tissue.geometry.pixel_size_in_spacings
    search_radius = int(min(MAX_TYPE_DISTANCE / pixel_size + 1, MAX_SEARCH_PIXELS))

    # First pass: the distance in pixels to each type within a column, shape (n_rows, n_columns, n_types).
    vertical_distances = np.full((rows.max() + 1, columns.max() + 1, n_types), search_radius, np.uint8)
    vertical_distances[rows, columns, tissue.cells.types] = 0
    for sweep in (vertical_distances, vertical_distances[::-1]):
        for previous_row, row in pairwise(sweep):
            np.minimum(row, previous_row + 1, out=row)

    distance_table = np.sqrt(np.arange(search_radius**2 + 1)) * pixel_size  # by squared distance in pixels
    root_table = np.sqrt(np.minimum(distance_table, MAX_TYPE_DISTANCE))
    sums = np.zeros((tissue.n_blocks, n_types, n_types))
    _accumulate_nearest_distances(
        vertical_distances, rows, columns, tissue.block_type_indices, root_table, sums.reshape(-1, n_types)
    )
    return sums, tissue.type_counts


def _compute_structure_tensors(tissue: BlockStatistics, scale: float, is_per_type: bool = False) -> Floats:
    """Return the structure tensor at each cell, shape (n_cells, d, d), at one smoothing `scale`.

    Its axes are in a raster's order, [z,] y, x. It is summed over types, or if `is_per_type`, is that of the
    cell's type alone.
    """
    tissue.work.check()
    grid = tissue.geometry.grid
    types = tissue.cells.types if is_per_type else np.minimum(tissue.cells.types, COHERENCE_TYPE_COUNT)
    bandwidth = scale * tissue.geometry.resolved_spacing
    density = KernelDensityGrid.from_points(
        tissue.grid_positions, types, int(types.max()) + 1, grid.extent, bandwidth
    )
    kernel_mass = tissue.geometry.get_edge_correction(bandwidth).field
    coverage = kernel_mass / kernel_mass.max()
    root_intensities = np.sqrt(density.field / np.maximum(coverage, 1e-3))  # (*mesh_shape, n_types)

    dimensions, mesh_shape = grid.dimensions, coverage.shape[:-1]
    gradients = np.gradient(root_intensities, axis=tuple(range(dimensions)))
    axis_pairs = list(combinations_with_replacement(range(dimensions), 2))
    subscripts = "...t,...t->...t" if is_per_type else "...t,...t->..."
    products = [np.einsum(subscripts, gradients[first], gradients[second]) for first, second in axis_pairs]
    is_inside = coverage > 0.5  # the window's edge is not a boundary in the tissue
    channels = np.stack(products, axis=-1).reshape(*mesh_shape, -1) * is_inside
    field = blur_field(channels, make_gaussian_taps(2, max(mesh_shape)))

    node_indices = np.rint(tissue.grid_positions / density.pitch).astype(int).T[::-1]
    components = field.reshape(*mesh_shape, -1, len(axis_pairs))[*node_indices, types if is_per_type else 0]
    tensors = np.empty((len(types), dimensions, dimensions))
    rows, columns = np.transpose(axis_pairs)
    tensors[:, rows, columns] = tensors[:, columns, rows] = components
    return tensors


def _estimate_orientation_error(tissue: BlockStatistics, scale: Floats | float) -> Floats:
    """Return the sampling error of a volume's mean over structure tensors at `scale`.

    A kernel spans several blocks of a small volume, so their spread understates it. Between independent
    samples of 1,000 to 5,000 cells, it is about the reciprocal root of the number of cubes of side `scale`.
    """
    return np.asarray(np.sqrt(scale**3 / len(tissue.cells)))


def _compute_coherences(tensors: Floats) -> Floats:
    """Return the norm of each tensor's deviator over its trace, scaled to 1 for parallel gradients."""
    dimensions, traces = tensors.shape[1], np.einsum("naa->n", tensors)
    squared_deviators = np.einsum("nab,nab->n", tensors, tensors) - traces**2 / dimensions
    return divide_or_fill(np.sqrt(np.maximum(squared_deviators, 0) * dimensions / (dimensions - 1)), traces)


@compile_kernel
def _accumulate_nearest_distances(
    vertical_distances: Ints,
    rows: Ints,
    columns: Ints,
    block_type_indices: Ints,
    value_table: Floats,
    sums: Floats,
) -> None:
    """Run the second pass of the distance transform, for all types at once and only at the cells' pixels.

    For each cell and type, `value_table` at the squared distance in pixels is added to `sums`, shape
    (n_blocks * n_types, n_types).
    """
    n_columns, n_types = vertical_distances.shape[1], vertical_distances.shape[2]
    min_squares = np.empty(n_types, np.uint16)
    search_radius = int(np.sqrt(len(value_table)))
    for i in range(len(rows)):
        for type_index in range(n_types):
            min_squares[type_index] = len(value_table) - 1
        first_column = max(columns[i] - search_radius, 0)
        for column in range(first_column, min(columns[i] + search_radius + 1, n_columns)):
            dy_by_type = vertical_distances[rows[i], column]
            dx_squared = np.uint16((column - columns[i]) ** 2)
            for type_index in range(n_types):
                dy = np.uint16(dy_by_type[type_index])
                min_squares[type_index] = min(min_squares[type_index], np.uint16(dy * dy + dx_squared))
        for type_index in range(n_types):
            sums[block_type_indices[i], type_index] += value_table[min_squares[type_index]]


def _convert_area_to_pixels(tissue: BlockStatistics, area: Floats | float) -> Floats:
    """Convert an area in squared spacings to pixels, or in a volume to the voxels of a ball as wide."""
    dimensions = tissue.cells.dimensions
    measure = area if dimensions == 2 else UNIT_BALL_MEASURES[3] * (area / np.pi) ** 1.5
    return np.asarray(measure / tissue.geometry.pixel_size_in_spacings**dimensions)
