"""Fitting of the layer coordinate, which describes layers or a gradient across the whole window.

A tissue is layered to the extent that its local composition predicts position. The coordinate is the
quadratic that the compositions of tiles predict best: their first canonical variate. Its strength comes from
cross-validation over strips that cross the layers, because a few large compartments can align by chance but
do not extend through every strip. A single-index regression on finer tiles then aligns its contours with the
boundaries of the layers.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import least_squares

from tissue_core.array_types import Floats
from tissue_core.geometry.blocks import assign_square_blocks
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.quantile_matching import compute_quantiles
from tissue_core.model import LayerCoordinate

COARSE_TILE_COUNT = 49  # for the canonical variate and its cross-validation
FINE_TILE_COUNT = 400  # for the single-index regression
MIN_TILE_SIDE = 5.0  # cell spacings, which averages out small structures
MIN_TILE_COVERAGE = 0.3  # fraction of a tile inside the window; less gives too noisy a composition
LINEAR_TERMS = (0, 1, 5)  # indices of u, v and w among the monomials
FOLD_COUNT = 4  # cross-validation strips
KNOT_COUNT = 12  # radial basis functions of the single-index regression
RIDGE_PENALTY = 0.075  # per tile: about a third of the Poisson variance of the square root of a count
CURVATURE_PENALTY = 1.5  # without it, any round compartment would be fitted as concentric layers
MIN_R_SQUARED_THRESHOLD = 0.7  # strength 0: a few nests that line up seldom exceed this cross-validated R²
MAX_R_SQUARED_THRESHOLD = 0.8  # strength 1: layered tissues exceed this one


class _Tiles(NamedTuple):
    """The square tiles that overlap the window enough to be used."""

    centroids: Floats  # (n_tiles, d): in µm, in the grid's frame
    monomials: Floats  # (n_tiles, 5 or 9): the terms of `LayerCoordinate` at the centroid, but the constant
    features: Floats  # (n_tiles, 2 n_types): square roots of each type's density and fraction
    weights: Floats  # (n_tiles,)

    def centre_and_weight(self, table: Floats) -> Floats:
        """Subtract the weighted column means of `table`, and scale its rows for weighted least squares."""
        return np.asarray((table - np.average(table, 0, self.weights)) * np.sqrt(self.weights)[:, None])


def fit_layer_coordinate(exemplar: Exemplar) -> LayerCoordinate:
    """Fit the layer coordinate of a region.

    Parameters
    ----------
    exemplar : Exemplar
        The region and its grid.

    Returns
    -------
    LayerCoordinate
        With a strength of 0 if the region is not layered, or is too small to cross-validate.
    """
    tiles = _measure_tiles(exemplar, COARSE_TILE_COUNT)
    if np.count_nonzero(tiles.weights) < 3 * FOLD_COUNT:
        return LayerCoordinate()
    features, basis = tiles.centre_and_weight(tiles.features), tiles.centre_and_weight(tiles.monomials)
    ridge = RIDGE_PENALTY * len(features) * np.eye(features.shape[1])

    def solve_ridge(predictors: Floats, responses: Floats) -> Floats:
        return np.asarray(np.linalg.solve(predictors.T @ predictors + ridge, predictors.T @ responses))

    # The leading generalised eigenvector maximises explained over penalised total covariance.
    total_covariance = basis.T @ basis
    penalties = np.full(basis.shape[1], CURVATURE_PENALTY)
    linear_terms = list(LINEAR_TERMS[: exemplar.grid.dimensions])
    penalties[linear_terms] = 0
    total_covariance += np.diag(np.diag(total_covariance) * penalties + 1e-6)
    explained_covariance = basis.T @ features @ solve_ridge(features, basis)
    coefficients: Floats = eigh(explained_covariance, total_covariance)[1][:, -1]
    coefficients /= (basis @ coefficients).std() + 1e-9
    coordinate = basis @ coefficients  # (n_tiles,), with unit variance

    along_layers = _project_along_layers(tiles.centroids, coefficients[linear_terms] / exemplar.grid.extent)
    folds = (compute_quantiles(along_layers) * FOLD_COUNT).astype(int)
    squared_error = 0.0
    for is_held_out in folds == np.arange(FOLD_COUNT)[:, None]:
        slopes = solve_ridge(features[~is_held_out], coordinate[~is_held_out])
        squared_error += ((features[is_held_out] @ slopes - coordinate[is_held_out]) ** 2).sum()
    r_squared = 1 - squared_error / len(coordinate)
    threshold_range = MAX_R_SQUARED_THRESHOLD - MIN_R_SQUARED_THRESHOLD
    strength = np.clip((r_squared - MIN_R_SQUARED_THRESHOLD) / threshold_range, 0, 1)

    if strength:
        coefficients = _fit_single_index(_measure_tiles(exemplar, FINE_TILE_COUNT), coefficients)
        coefficients /= (basis @ coefficients).std() + 1e-9
    coefficients *= np.sign(coefficients[np.abs(coefficients).argmax()])
    mean = np.average(tiles.monomials @ coefficients, weights=tiles.weights)
    # Rounded, so that a model's id does not depend on the last digits from the linear algebra library.
    return LayerCoordinate(tuple(np.r_[-mean, coefficients].round(4).tolist()), round(float(strength), 4))


def _project_along_layers(centroids: Floats, gradient: Floats) -> Floats:
    """Return the coordinate of `centroids` along their longest axis that is perpendicular to `gradient`."""
    normal = gradient / (np.linalg.norm(gradient) + 1e-30)
    offsets = centroids - centroids.mean(axis=0)
    offsets -= np.outer(offsets @ normal, normal)
    return np.asarray(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1])


def _fit_single_index(tiles: _Tiles, initial: Floats) -> Floats:
    """Find the coefficients near `initial` for which the features are closest to a function of the index."""
    features, basis = tiles.centre_and_weight(tiles.features), tiles.centre_and_weight(tiles.monomials)
    features /= np.linalg.norm(features)

    def compute_residuals(coefficients: Floats) -> Floats:
        coordinate = tiles.monomials @ coefficients
        knot_position = (coordinate - coordinate.min()) / np.ptp(coordinate) * (KNOT_COUNT - 1)
        radial_basis = np.exp(-((knot_position[:, None] - np.arange(KNOT_COUNT)) ** 2))
        design = tiles.centre_and_weight(radial_basis)  # (n_tiles, KNOT_COUNT)
        knot_values = np.linalg.solve(design.T @ design + 1e-3 * np.eye(KNOT_COUNT), design.T @ features)
        prior_residuals = basis @ (coefficients - initial) * (RIDGE_PENALTY / len(basis)) ** 0.5
        return np.append(features - design @ knot_values, prior_residuals)

    return np.asarray(least_squares(compute_residuals, initial, max_nfev=10).x)


def _measure_tiles(exemplar: Exemplar, target_count: int) -> _Tiles:
    """Divide the window into about `target_count` tiles, and measure their positions and compositions."""
    grid, cells = exemplar.grid, exemplar.cells
    side_um = max(grid.window.width / target_count ** (1 / grid.dimensions), MIN_TILE_SIDE * exemplar.spacing)
    side = max(round(side_um / grid.pixel_size), 1)
    tile_map = assign_square_blocks(grid.mask.shape, side)
    pixel_tiles = tile_map[grid.mask]
    areas = np.bincount(pixel_tiles, minlength=tile_map.max() + 1)  # in pixels
    counts = np.zeros((len(areas), len(cells.names)))
    np.add.at(counts, (tile_map[grid.locate(cells.positions)], cells.types), 1.0)
    position_sums = np.column_stack(
        [np.bincount(pixel_tiles, axis, len(areas)) for axis in grid.get_pixel_centres(grid.mask).T]
    )

    is_used = areas > MIN_TILE_COVERAGE * np.minimum(grid.mask.shape, side).prod()
    counts, areas = counts[is_used], areas[is_used, None]
    centroids = position_sums[is_used] / areas
    u, v, *depth = (2 * centroids / grid.extent - 1).T
    totals, n_tiles = counts.sum(axis=1, keepdims=True), max(len(areas), 1)
    # Both are scaled to counts in an average tile, so that RIDGE_PENALTY applies to both.
    densities = counts / areas * areas.sum() / n_tiles
    fractions = counts / np.maximum(totals, 1) * totals.sum() / n_tiles
    weights = np.sqrt(totals[:, 0]) * n_tiles / max(np.sqrt(totals).sum(), 1)
    monomials = np.column_stack(
        [u, v, u * u, u * v, v * v, *(w * term for w in depth for term in (1, u, v, w))]
    )
    return _Tiles(centroids, monomials, np.sqrt(np.hstack([densities, fractions])), weights)
