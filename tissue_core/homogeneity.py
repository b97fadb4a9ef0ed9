"""A Monte Carlo test of a region against homogeneous tissue with the same short-range spacing.

A null sample is a packing with the region's hard core and permuted labels. A fraction of its cells is then
moved to uniform random positions, so that it has the region's fine-scale density variance, which undetected
cells cause. Only larger structure is therefore significant. Both statistics use a bandwidth that depends only
on the window and the number of cells. The region is standardised together with its null samples, so that the
maximum of the two standardised statistics gives one exact p-value.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from scipy import ndimage

from .array_types import Floats, Ints
from .cells import Cells
from .errors import TissueError
from .geometry.exemplar import Exemplar
from .geometry.grid import Grid
from .geometry.hard_core import fit_kappa
from .geometry.kernel_density import (
    KernelDensityGrid,
    blur_field,
    compute_edge_correction,
    make_gaussian_taps,
)
from .geometry.sequential_adsorption import make_bins, sample_sequential_adsorption
from .limits import MAX_NULLS
from .outline import estimate_valid_spacing, outline
from .random_streams import Stream, make_rng
from .significance import SIGNIFICANCE_LEVEL
from .window import Window
from .work import Work

MIN_NULLS = 19  # with fewer, no p-value reaches SIGNIFICANCE_LEVEL
TEST_BANDWIDTH = 1.75  # mean spacings: the size of a small nest, with about 40 cells in the plane
FINE_BANDWIDTH = 1.0  # mean spacings; at finer scales, packings differ in ways unrelated to TEST_BANDWIDTH
MAX_FINE_VARIANCE_RATIO = 1.2  # to uniform random points; undetected cells cannot exceed it, small lumens can
PILOT_CELL_COUNT = 3_000  # estimates the fine-scale variance of a packing to about 5%
# A volume's packing is given this factor and these Poisson deviations more cells than its window must hold.
SURPLUS_FACTOR, SURPLUS_SD = 1.05, 4
# Of the maximum, by dimensions; edge-corrected estimates are too noisy where it is lower. A volume also omits
# about one bandwidth below its surface, where voxels are coarse and cells may be layered against a wall.
MIN_KERNEL_COVERAGES = {2: 0.4, 3: 0.85}


@dataclass(frozen=True)
class MonteCarloStatistic:
    """One test statistic and its null distribution.

    Attributes
    ----------
    observed : float
        The region's value.
    null : tuple of float
        The value of each null sample.
    z : float
        `observed`, standardised by the mean and standard deviation of `null`.
    p_value : float
        One-sided Monte Carlo p-value of this statistic alone.
    """

    observed: float
    null: tuple[float, ...]
    z: float
    p_value: float

    @property
    def is_minimum_p_value(self) -> bool:
        """Whether the observed value exceeds that of every null sample."""
        return self.observed > max(self.null)


@dataclass(frozen=True)
class HomogeneityAssessment:
    """The result of the homogeneity test.

    Attributes
    ----------
    p_value : float
        Joint p-value of the two statistics.
    density : MonteCarloStatistic
        The variance of log intensity.
    composition : MonteCarloStatistic
        The intensity-weighted chi-square distance of the local from the global composition.
    """

    p_value: float
    density: MonteCarloStatistic
    composition: MonteCarloStatistic

    @property
    def is_homogeneous(self) -> bool:
        """Whether no departure was detected. The test cannot distinguish clustering from heterogeneity."""
        return self.p_value > SIGNIFICANCE_LEVEL

    @property
    def is_minimum_p_value(self) -> bool:
        """Whether no null sample was as extreme, in which case the true p-value may be far smaller."""
        return self.p_value < 1.5 / (self.n_null + 1)

    @property
    def n_null(self) -> int:
        """The number of null samples."""
        return len(self.density.null)


def assess_homogeneity(
    cells: Cells, window: Window | None = None, *, seed: int, n_null: int = 199, work: Work = Work()
) -> HomogeneityAssessment:
    """Test whether density and composition are constant over the window.

    Parameters
    ----------
    cells : Cells
        The region.
    window : Window, optional
        The observation window; by default, the cells' outline.
    seed : int
        Random seed of the null samples.
    n_null : int
        Number of null samples. The smallest possible p-value is ``1 / (n_null + 1)``.
    work : Work
        Threads, progress reports and cancellation.

    Returns
    -------
    HomogeneityAssessment

    Raises
    ------
    TissueError
        If `n_null` is out of range, or the region cannot be modelled.
    """
    check_null_count(n_null)
    window = window or outline(cells, work)
    work.check()
    exemplar = Exemplar.from_cells(cells, window, estimate_valid_spacing(cells))
    work.check()
    return assess_exemplar(exemplar, seed, n_null, work)


def check_null_count(n_null: int) -> None:
    """Validate the number of null samples of a Monte Carlo test.

    Parameters
    ----------
    n_null : int
        The requested number.

    Raises
    ------
    TissueError
        If `n_null` is not from `MIN_NULLS` to `MAX_NULLS`.
    """
    if not MIN_NULLS <= n_null <= MAX_NULLS:
        raise TissueError(
            f"n_null is {n_null}. Use {MIN_NULLS} to {MAX_NULLS:,}: "
            f"with fewer, no result can reach p ≤ {SIGNIFICANCE_LEVEL}."
        )


def assess_exemplar(exemplar: Exemplar, seed: int, n_null: int, work: Work) -> HomogeneityAssessment:
    """Run the homogeneity test on a prepared region.

    Parameters
    ----------
    exemplar : Exemplar
        The region and its grid.
    seed : int
        Random seed of the null samples.
    n_null : int
        Number of null samples, already validated.
    work : Work
        Threads, progress reports and cancellation.

    Returns
    -------
    HomogeneityAssessment
    """
    cells, grid = exemplar.cells, exemplar.grid
    mean_spacing = (grid.window.measure / len(cells)) ** (1 / grid.dimensions)
    compute_statistics = _make_statistics_estimator(
        grid, TEST_BANDWIDTH * mean_spacing, cells.counts / len(cells)
    )
    estimate_fine_variance = _make_fine_scale_variance_estimator(grid, FINE_BANDWIDTH * mean_spacing)

    bins = make_bins(grid, grid.mask.astype(float), None)
    core_radii = fit_kappa(exemplar.radius, exemplar.neighbours) * exemplar.radius
    sample_packing = _make_packing_sampler(grid, core_radii, mean_spacing, Work(1, work.check))

    def sample_positions(index: int, scattered_fraction: float) -> tuple[Floats, np.random.Generator]:
        """Return a packing with a fraction of its cells moved at random, and the stream that drew it."""
        rng = make_rng(seed, Stream.NULL_SIMULATION, index)
        positions = sample_packing(rng)
        moved = np.flatnonzero(rng.random(len(positions)) < scattered_fraction)
        positions[moved] = rng.choice(bins.pixel_corners, len(moved))
        positions[moved] += rng.random((len(moved), grid.dimensions)) * grid.step
        return positions, rng

    pilot_indices = range(n_null, n_null + 1 + PILOT_CELL_COUNT // len(cells))
    packed_variance, random_variance = (
        fmean(estimate_fine_variance(sample_positions(index, fraction)[0]) for index in pilot_indices)
        for fraction in (0, 1)
    )
    observed_variance = min(
        estimate_fine_variance(cells.positions), MAX_FINE_VARIANCE_RATIO * random_variance
    )
    # If a fraction q of the cells is not moved, q² of the packing's variance reduction remains.
    remaining_reduction = (random_variance - observed_variance) / max(
        random_variance - packed_variance, 1e-12
    )
    scattered_fraction = 1 - np.sqrt(np.clip(remaining_reduction, 0, 1))

    def simulate_null(index: int) -> tuple[float, float]:
        """Return the density and composition statistics of one null sample."""
        work.report("testing homogeneity", index / n_null)
        positions, rng = sample_positions(index, scattered_fraction)
        density, composition = compute_statistics(positions, rng.permutation(cells.types)[: len(positions)])
        # observed_variance is estimated from one sample. This ratio gives the nulls the same sampling error.
        return density * observed_variance / estimate_fine_variance(positions), composition

    # Shape (1 + n_null, 2), with the region in row 0.
    values = np.array(
        [compute_statistics(cells.positions, cells.types), *work.map(simulate_null, range(n_null))]
    )
    deviations = values.std(axis=0)
    is_variable = deviations > 0
    z_scores = ((values - values.mean(axis=0)) / np.where(is_variable, deviations, 1))[:, is_variable]
    max_z_scores = z_scores.max(axis=1, initial=-np.inf)
    p_value = float((max_z_scores >= max_z_scores[0]).mean())
    return HomogeneityAssessment(p_value, *map(_summarise_statistic, values.T))


def _make_packing_sampler(
    grid: Grid, core_radii: Floats, mean_spacing: float, work: Work
) -> Callable[[np.random.Generator], Floats]:
    """Return a function that packs cells with `core_radii` into the window, and returns their positions.

    A volume is cropped from a larger packing, as imaged tissue is. Between walls, the number of cells per
    area of a thin slab would vary too little.
    """
    cell_count = packed_count = len(core_radii)
    padding, padded_mask = 0, grid.mask
    if grid.dimensions == 3:
        padding = int(np.ceil(mean_spacing / grid.pixel_size))
        padded_mask = ndimage.maximum_filter(np.pad(grid.mask, padding), 2 * padding + 1)
        inside_count = SURPLUS_FACTOR * cell_count + SURPLUS_SD * cell_count**0.5
        packed_count = round(inside_count * padded_mask.sum() / grid.mask.sum())
    padded_grid, is_window_pixel = replace(grid, mask=padded_mask), np.pad(grid.mask, padding)
    bins = make_bins(padded_grid, padded_mask.astype(float), None)
    bin_indices, radii = np.zeros(packed_count, int), np.resize(core_radii, packed_count)

    def sample_packing(rng: np.random.Generator) -> Floats:
        positions = sample_sequential_adsorption(
            padded_grid, bins, bin_indices, rng.permutation(radii), rng, work
        )
        if not padding:
            return positions
        # Cells are in order of insertion, so the first ones in the window are a packing of its density.
        inside = positions[is_window_pixel[padded_grid.locate(positions)]][:cell_count]
        return np.asarray(inside - padding * grid.step)

    return sample_packing


def _make_statistics_estimator(
    grid: Grid, bandwidth: float, type_fractions: Floats
) -> Callable[[Floats, Ints], tuple[float, float]]:
    """Return a function that computes the density and composition statistics from positions and types."""
    coverage = compute_edge_correction(grid, grid.mask, bandwidth).field[..., 0]
    is_covered = coverage > MIN_KERNEL_COVERAGES[grid.dimensions] * coverage.max()
    coverage = coverage[is_covered]
    n_types, inverse_fractions = len(type_fractions), 1 / np.maximum(type_fractions, 1e-12)
    has_several_types = np.count_nonzero(type_fractions) > 1

    def compute_statistics(positions: Floats, types: Ints) -> tuple[float, float]:
        field = KernelDensityGrid.from_points(positions, types, n_types, grid.extent, bandwidth).field
        type_sums = field[is_covered]  # (n_nodes, n_types)
        totals = type_sums.sum(axis=1) + 1e-6
        density = totals / coverage
        log_density = np.log(density + 0.05 * density.mean())  # the offset keeps empty nodes finite
        chi_square = np.einsum("pt,pt,t->p", type_sums, type_sums, inverse_fractions) / totals - totals
        composition = chi_square.sum() / totals.sum() if has_several_types else 0.0
        return float(log_density.var()), float(composition)

    return compute_statistics


def _make_fine_scale_variance_estimator(grid: Grid, bandwidth: float) -> Callable[[Floats], float]:
    """Return a function of positions: the variance of their density after a high-pass filter."""
    taps = make_gaussian_taps(1.5, 100)
    coverage = compute_edge_correction(grid, grid.mask, bandwidth).field
    blurred_coverage = blur_field(coverage, taps)
    is_covered = coverage > MIN_KERNEL_COVERAGES[grid.dimensions] * coverage.max()

    def estimate_variance(positions: Floats) -> float:
        density = KernelDensityGrid.from_points(
            positions, np.zeros(len(positions), np.int32), 1, grid.extent, bandwidth
        ).field
        low_pass = blur_field(density, taps)[is_covered] * coverage[is_covered] / blurred_coverage[is_covered]
        return float(np.square(density[is_covered] - low_pass).mean()) + 1e-12

    return estimate_variance


def _summarise_statistic(values: Floats) -> MonteCarloStatistic:
    """Compare the observed value, ``values[0]``, with the null values that follow it."""
    observed, null = values[0], values[1:]
    z = (observed - null.mean()) / null.std(ddof=1) if null.std() > 0 else 0.0
    p_value = float((values >= observed).mean())
    return MonteCarloStatistic(float(observed), tuple(null.tolist()), float(z), p_value)
