"""Per-type intensity maps: edge-corrected Gaussian kernel estimates inside the window."""

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.geometry.grid import Grid
from tissue_core.geometry.kernel_density import (
    KernelDensityGrid,
    blur_field,
    compute_edge_correction,
    make_gaussian_taps,
)
from tissue_core.work import Work

# By dimensions, in steps of about a third. The smallest kernel covers about 30 cells of dense tissue.
CANDIDATE_BANDWIDTHS_UM = {
    2: (15.0, 20.0, 26.0, 35.0, 46.0, 60.0, 80.0),
    3: (11.0, 15.0, 20.0, 26.0, 35.0, 46.0, 60.0, 80.0),
}
MAX_HELD_OUT_CELLS = 50_000  # enough to rank the bandwidths
BACKGROUND_FRACTION = 0.02  # a uniform component, so that one isolated cell cannot dominate the likelihood
MIN_EDGE_CORRECTION = 0.02  # avoids division by zero far outside the window


def estimate_intensity_maps(cells: Cells, grid: Grid, bandwidth: float) -> Floats:
    """Estimate the intensity of each type.

    Parameters
    ----------
    cells : Cells
        In the grid's frame.
    grid : Grid
        The pixel grid.
    bandwidth : float
        Standard deviation of the Gaussian kernel in µm.

    Returns
    -------
    ndarray of float32, shape ([layers,] rows, columns, n_types)
        Cells per pixel.
    """
    taps = make_gaussian_taps(bandwidth / grid.pixel_size, max(grid.mask.shape))
    counts = np.zeros((*grid.mask.shape, len(cells.names)), np.float32)
    np.add.at(counts, (*grid.locate(cells.positions), cells.types), np.float32(1))
    intensity = blur_field(counts, taps)
    intensity /= np.maximum(blur_field(grid.mask[..., None].astype(np.float32), taps), MIN_EDGE_CORRECTION)
    return intensity


def choose_bandwidth(cells: Cells, grid: Grid, work: Work) -> float:
    """Choose the kernel bandwidth by leave-one-out likelihood cross-validation.

    Parameters
    ----------
    cells : Cells
        In the grid's frame.
    grid : Grid
        The pixel grid.
    work : Work
        Threads and cancellation.

    Returns
    -------
    float
        One of `CANDIDATE_BANDWIDTHS_UM`, or the pixel size if that exceeds them all.
    """
    n_types = len(cells.names)
    held_out = cells.select(np.arange(0, len(cells), 1 + len(cells) // MAX_HELD_OUT_CELLS))
    uniform_intensity = cells.counts[held_out.types] / grid.mask.sum()

    def compute_log_likelihood(bandwidth: float) -> float:
        # One column for each type's density, and a last one for the edge correction.
        sums = np.empty((len(held_out), n_types + 1), np.float32)
        density = KernelDensityGrid.from_points(cells.positions, cells.types, n_types, grid.extent, bandwidth)
        density.interpolate_leave_one_out(held_out.positions, held_out.types, sums, 0)
        edge_correction = compute_edge_correction(grid, grid.mask, bandwidth)
        edge_correction.interpolate_leave_one_out(
            held_out.positions, np.ones_like(held_out.types), sums, n_types
        )
        same_type_sums = sums[np.arange(len(held_out)), held_out.types]
        intensity = np.maximum(same_type_sums, 0) / np.maximum(sums[:, n_types], 1e-3)
        return float(np.log(intensity + BACKGROUND_FRACTION * uniform_intensity).sum())

    bandwidths = CANDIDATE_BANDWIDTHS_UM[grid.dimensions]
    candidates = [value for value in bandwidths if value >= grid.pixel_size] or [grid.pixel_size]
    return candidates[int(np.argmax(work.map(compute_log_likelihood, candidates)))]
