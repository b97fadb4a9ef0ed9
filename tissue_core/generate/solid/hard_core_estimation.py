"""The hard core of a volume, estimated from one section.

Cells that are apart in z can overlap in a section, so the section's closest pairs understate the hard core.
Instead, pair correlation functions with a hard core are projected into the section, and fitted to its
histogram of separation ratios d / (r_i + r_j) by maximum likelihood.
"""

from dataclasses import replace

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.hard_core import HardCore
from tissue_core.geometry.sections import Sectioning
from tissue_core.geometry.spacing import estimate_spacing

CANDIDATE_FRACTIONS = np.arange(0.1, 1.2, 0.004)  # of the median ratio between nearest neighbours
BIN_EDGE_FRACTIONS = np.linspace(0, 1.5, 46)  # of the same
CONTACT_WIDTH = 0.2  # of the hard core: the decay length of a peak or a dip at contact
OVERLAP_LEVEL = 0.01  # the pair correlation inside the core, relative to outside: segmentation errors
SIZE_QUANTILES = np.array([0.17, 0.5, 0.83])  # of r_i + r_j, which sets a pair's relative section thickness
EM_ITERATION_COUNT = 30
# The estimate is the largest core within this log likelihood of the best: the upper 95% confidence limit.
# Overlapping cells push each other apart in a simulation, and slightly distant ones do no harm.
LIKELIHOOD_MARGIN = 1.35
MAX_CORE_PACKING = 0.5  # fraction of the volume that the cores may fill in the denser quarter of the tissue
ALLOWED_OVERLAP_FRACTION, MIN_CORE_FRACTION = 0.01, 0.8  # so many cells may be up to so deep inside the core


def estimate_volume_hard_core(exemplar: Exemplar, sectioning: Sectioning) -> HardCore:
    """Estimate the hard core of the volume that a section was cut from.

    Parameters
    ----------
    exemplar : Exemplar
        The section.
    sectioning : Sectioning

    Returns
    -------
    HardCore
        For the true radii, which are `sectioning.size_factor` times the section's.
    """
    neighbours, radius, is_small = exemplar.neighbours, exemplar.radius, ~exemplar.is_large
    radius_sums = radius[:, None] + radius[neighbours.indices]  # (n_cells, k)
    ratios = neighbours.distance / radius_sums
    is_small_pair = is_small[:, None] & is_small[neighbours.indices]
    kappa = exemplar.hard_core.kappa
    if is_small_pair.any() and (median_ratio := float(np.median(ratios[is_small, 0]))) > 0:
        edges, kappas = median_ratio * BIN_EDGE_FRACTIONS, median_ratio * CANDIDATE_FRACTIONS
        counts = np.histogram(ratios[is_small_pair], edges)[0] / 2  # each pair is listed twice
        thicknesses = sectioning.thickness / np.quantile(radius_sums[is_small_pair], SIZE_QUANTILES)
        log_likelihoods = _fit_mixtures(_project_components(kappas, edges, thicknesses), counts)
        kappa = float(kappas[log_likelihoods >= log_likelihoods.max() - LIKELIHOOD_MARGIN].max())

        dense_measure = estimate_spacing(exemplar.cells.xy, 0.25) ** 2 * sectioning.thickness  # µm³ per cell
        cell_measure = UNIT_BALL_MEASURES[3] * float(np.median(radius[is_small])) ** 3
        kappa = min(kappa, float(np.cbrt(MAX_CORE_PACKING * dense_measure / cell_measure)))

    large_core = exemplar.hard_core.large_cell_core
    return HardCore(
        kappa=kappa / sectioning.size_factor,
        min_kappa=MIN_CORE_FRACTION * kappa / sectioning.size_factor,
        allowed_overlap_fraction=ALLOWED_OVERLAP_FRACTION,
        type_overlap_fractions=np.full(len(exemplar.cells.names), ALLOWED_OVERLAP_FRACTION),
        large_cell_core=replace(large_core, threshold=large_core.threshold * sectioning.size_factor),
    )


def _project_components(kappas: Floats, edges: Floats, thicknesses: Floats) -> Floats:
    """Return the expected histograms of three pair correlation functions for each of `kappas`.

    They are a soft rise, a peak at contact and the slow decay within a layer. The result has the shape
    (n_kappas, 3, n_bins), and each histogram sums to 1. All lengths are in units of r_i + r_j.
    """
    bin_centres = (edges[:-1] + edges[1:]) / 2
    # The z offset of two cells in a slab is triangular. These are its quantiles, for each thickness.
    z_offsets = np.outer(thicknesses, 1 - np.sqrt(1 - (np.arange(40) + 0.5) / 40)).ravel()
    relative_distances = np.hypot(bin_centres[:, None], z_offsets) / kappas[:, None, None]
    decay = np.exp(-(relative_distances - 1).clip(min=0) / CONTACT_WIDTH)
    outside = np.stack([1 - decay, decay, 1 / relative_distances], axis=1)
    correlations = np.where(relative_distances[:, None] >= 1, outside, OVERLAP_LEVEL)
    histograms = correlations.mean(axis=-1) * bin_centres
    return np.asarray(histograms / histograms.sum(axis=-1, keepdims=True))


def _fit_mixtures(components: Floats, counts: Floats) -> Floats:
    """Return the log likelihood of `counts` under the best mixture of each row of `components`, by EM."""
    weights = np.ones((*components.shape[:2], 1))
    for _ in range(EM_ITERATION_COUNT):
        mixtures = (weights * components).sum(axis=1, keepdims=True)
        weights = (
            weights
            * (components * counts / mixtures).sum(axis=-1, keepdims=True)
            / max(float(counts.sum()), 1)
            + 1e-12
        )
    return np.asarray((counts * np.log((weights * components).sum(axis=1))).sum(axis=1))
