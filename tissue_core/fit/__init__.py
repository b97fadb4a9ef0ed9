"""Fitting: from a region's cells to a model."""

from dataclasses import replace

import numpy as np

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.hard_core import fit_kappa
from tissue_core.geometry.sections import is_stack
from tissue_core.homogeneity import assess_exemplar, check_null_count
from tissue_core.limits import MAX_COMPARTMENTS
from tissue_core.model import Model, Parameters, check_range
from tissue_core.outline import estimate_valid_spacing, outline
from tissue_core.random_streams import Stream, make_rng
from tissue_core.scaffold.calibration import CompartmentMap
from tissue_core.scaffold.compartments import assign_compartments, compute_spectral_order, find_centroids
from tissue_core.scaffold.intensity import choose_bandwidth, estimate_intensity_maps
from tissue_core.window import Window
from tissue_core.work import Work

from .density_trend import has_density_trend
from .layer_coordinate import fit_layer_coordinate


def fit(
    cells: Cells,
    window: Window | None = None,
    *,
    seed: int,
    n_null: int = 19,
    n_compartments: int = 3,
    bandwidth: float | None = None,
    patch_prior: tuple[float, float] | None = None,
    section_thickness: float | None = None,
    work: Work = Work(),
) -> Model:
    """Fit a model to a region.

    Parameters
    ----------
    cells : Cells
        The region. It is fitted as a volume if it is marked as one, or if its z spans several cells.
    window : Window, optional
        The observation window; by default, the cells' outline.
    seed : int
        Non-negative random seed.
    n_null : int
        Number of null samples of the homogeneity test; 0 skips the test.
    n_compartments : int
        Maximum number of compartments.
    bandwidth : float, optional
        Kernel bandwidth of the intensity maps in µm; by default, chosen by cross-validation.
    patch_prior : tuple of float, optional
        Correlation length in µm and smoothness of the Matérn fields; by default, calibrated by simulation.
    section_thickness : float, optional
        The depth in µm of tissue whose cell centres a flat region holds; by default, about one cell diameter.
    work : Work
        Threads, progress reports and cancellation.

    Returns
    -------
    Model

    Raises
    ------
    TissueError
        If an argument is out of range, or the region cannot be modelled.
    """
    _check_arguments(n_null, n_compartments, bandwidth, patch_prior)
    if not cells.is_volume and is_stack(cells):
        cells = replace(cells, is_volume=True)
    if window is not None and window.z_bounds is None and cells.is_volume:
        window = Window(window.shape, cells.z_bounds)
    if section_thickness is not None:
        _check_section_thickness(section_thickness, cells)
    rng, spacing = make_rng(seed, Stream.MODEL_FIT), estimate_valid_spacing(cells)

    def begin_step(name: str, completed_fraction: float) -> None:
        work.check()
        work.report(name, completed_fraction)

    begin_step("finding the outline", 0)
    window = window or outline(cells, work)

    begin_step("mapping intensities", 0.15)
    exemplar = Exemplar.from_cells(cells, window, spacing)
    grid = exemplar.grid
    bandwidth = float(bandwidth or choose_bandwidth(exemplar.cells, grid, work))
    intensity = estimate_intensity_maps(exemplar.cells, grid, bandwidth)

    begin_step("finding compartments", 0.4)
    centroids = find_centroids(intensity[grid.mask], n_compartments, rng)
    labels = assign_compartments(intensity, centroids, grid.mask)
    order = compute_spectral_order(labels, len(centroids))
    rank_by_label = np.append(np.argsort(order), -1).astype(np.int8)  # the last entry maps -1 to -1
    compartment_map = CompartmentMap(rank_by_label[labels], grid.pixel_size, bandwidth)

    begin_step("calibrating patches", 0.5)
    matern, correlation = compartment_map.calibrate(patch_prior, rng, work)

    begin_step("testing homogeneity", 0.6)
    homogeneity = assess_exemplar(exemplar, seed, n_null, Work(work.workers, work.check)) if n_null else None
    parameters = Parameters(
        seed=seed,
        spacing=spacing,
        bandwidth=bandwidth,
        kappa=fit_kappa(exemplar.radius, exemplar.neighbours),
        radius=float(np.median(exemplar.radius)),
        compartment_centroids=tuple(map(tuple, centroids[order].tolist())),
        patch_length=float(matern.length),
        patch_smoothness=float(matern.smoothness),
        patch_correlation=correlation,
        has_density_trend=has_density_trend(intensity.sum(axis=-1)[grid.mask], grid),
        has_dominant_component=compartment_map.has_dominant_component,
        layer_coordinate=fit_layer_coordinate(exemplar),
        homogeneity=homogeneity,
        section_thickness=section_thickness,
    )
    return Model(cells, window, parameters)


def _check_section_thickness(section_thickness: float, cells: Cells) -> None:
    """Raise TissueError if `section_thickness` is out of range, or `cells` are no section."""
    check_range("section_thickness", section_thickness)
    if cells.is_volume:
        raise TissueError(
            f"section_thickness is {section_thickness:g}, but the cells are a volume. Leave it out, or "
            "select one section with z_range."
        )


def _check_arguments(
    n_null: int, n_compartments: int, bandwidth: float | None, patch_prior: tuple[float, float] | None
) -> None:
    """Raise TissueError if an argument of `fit` is out of range."""
    if n_null:
        check_null_count(n_null)
    if not 1 <= n_compartments <= MAX_COMPARTMENTS:
        raise TissueError(f"n_compartments is {n_compartments}. Use 1 to {MAX_COMPARTMENTS}.")
    if bandwidth is not None:
        check_range("bandwidth", bandwidth)
    if patch_prior is not None:
        check_range("patch_length", patch_prior[0])
        check_range("patch_smoothness", patch_prior[1])
