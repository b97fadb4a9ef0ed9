"""Variance components of a contact fraction in a cohort: between patients, and between a patient's regions.

Both are estimated net of the sampling error within a region, which `field_sampling` measures. They are
squared coefficients of variation (CV), so they also apply to a group whose fractions are a multiple of these.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, poch

from tissue_core.array_types import Bools, Floats

from .group_tests import Sample, find_imprecise_values

INTERVAL_ALPHA = 0.1  # the variation between patients has a two-sided 90% interval
DEFAULT_LOGNORMAL_WEIGHT = 0.5  # midway between gamma and lognormal, where the data cannot distinguish them
_SUFFICIENT_CELL_COUNT = 50  # a fraction of so many cells is kept, however precise the others are
_MAX_LOG_VARIANCE = 10.0  # of log fractions; two patients give no tighter bound, and real ones vary less
_MIN_SKEWED_VARIANCE = 0.01  # at a lower relative variance, gamma and lognormal are both nearly normal


@dataclass(frozen=True)
class PatientCounts:
    """One patient's counts, by region.

    Attributes
    ----------
    cell_counts : ndarray, shape (n_regions,)
        Cells of the source type.
    contact_counts : ndarray, shape (n_regions,)
        Those in contact with the target type.
    areas : ndarray, shape (n_regions,)
        In mm².
    """

    cell_counts: Floats
    contact_counts: Floats
    areas: Floats

    @property
    def fraction(self) -> float:
        """The fraction of cells in contact, pooled over the regions."""
        return float(self.contact_counts.sum() / self.cell_counts.sum())


@dataclass(frozen=True)
class CohortVariation:
    """The variation of the contact fraction beyond its sampling error.

    Attributes
    ----------
    mean : float
        The mean of the patients' fractions.
    patient_squared_cv : float or None
        Between patients. None if no group has two patients and any contact.
    patient_squared_cv_range : (float, float) or None
        Its interval, with coverage 1 - INTERVAL_ALPHA.
    region_squared_cv : float or None
        Between a patient's regions. None if no patient has two regions with contact; that variation is then
        part of `patient_squared_cv`.
    lognormal_weight : float
        The shape of the distribution between patients: 0 for gamma, which has many values near zero, and 1
        for lognormal, which has a long upper tail.
    """

    mean: float
    patient_squared_cv: float | None
    patient_squared_cv_range: tuple[float, float] | None
    region_squared_cv: float | None
    lognormal_weight: float = DEFAULT_LOGNORMAL_WEIGHT


def make_fraction_sample(contact_counts: Floats, cell_counts: Floats) -> Sample:
    """Compute the patients' fractions, with binomial variances at their pooled fraction.

    Half a cell is added to each outcome (Jeffreys' prior), so that a group with no contact still has a
    sampling error.

    Parameters
    ----------
    contact_counts, cell_counts : ndarray, shape (n_patients,)
        `cell_counts` is positive.

    Returns
    -------
    Sample
    """
    pooled_fraction = (contact_counts.sum() + 0.5) / (cell_counts.sum() + 1)
    return Sample(contact_counts / cell_counts, pooled_fraction * (1 - pooled_fraction) / cell_counts)


def find_imprecise_fractions(contact_counts: Floats, cell_counts: Floats) -> Bools:
    """Find the patients of one group who have too few cells to be compared with the others.

    Parameters
    ----------
    contact_counts, cell_counts : ndarray, shape (n_patients,)
        `cell_counts` is positive.

    Returns
    -------
    ndarray of bool, shape (n_patients,)
    """
    is_imprecise = find_imprecise_values(make_fraction_sample(contact_counts, cell_counts))
    return is_imprecise & (cell_counts < _SUFFICIENT_CELL_COUNT)


def estimate_variation(groups: Sequence[Sequence[PatientCounts]], dispersion: float) -> CohortVariation:
    """Estimate the variance components by the method of moments.

    Variation is measured within groups, because a difference between groups is an effect.

    Parameters
    ----------
    groups : sequence of sequences of PatientCounts
    dispersion : float
        The sampling variance over the binomial variance, from `field_sampling.estimate_dispersion`.

    Returns
    -------
    CohortVariation
    """
    patients = [patient for group in groups for patient in group]
    mean = float(np.mean([patient.fraction for patient in patients]))
    region_squared_cv = _estimate_region_squared_cv(patients, dispersion)

    relative_fractions, relative_error_variances, degrees_of_freedom = [], [], 0
    for group in groups:
        fractions = np.array([patient.fraction for patient in group])
        if len(group) > 1 and (group_mean := fractions.mean()) > 0:
            degrees_of_freedom += len(group) - 1
            relative_fractions += list(fractions / group_mean)
            # Dispersion comes mostly from regions with many contacts, and overstates a low group's error.
            group_dispersion = max(1.0, dispersion * min(1.0, group_mean / mean))
            relative_error_variances += [
                _estimate_error_variance(patient, group_dispersion, region_squared_cv or 0) / group_mean**2
                for patient in group
            ]
    if not degrees_of_freedom:
        return CohortVariation(mean, None, None, region_squared_cv)

    total_squared_cvs = _estimate_squared_cv(np.array(relative_fractions), degrees_of_freedom)
    patient_squared_cv, low, high = np.maximum(
        total_squared_cvs - np.mean(relative_error_variances), 0
    ).tolist()
    lognormal_weight = _estimate_lognormal_weight(np.array(relative_fractions))
    return CohortVariation(mean, patient_squared_cv, (low, high), region_squared_cv, lognormal_weight)


def _estimate_squared_cv(relative_fractions: Floats, degrees_of_freedom: int) -> Floats:
    """Return the squared CV of values with mean 1, followed by the two bounds of its interval.

    Skewed values determine their variance less precisely than normal ones. So the chi-square interval is that
    of the variance of their logarithms, with degrees of freedom reduced according to the influence function.
    """
    deviations = relative_fractions - 1
    squared_cv = float(np.square(deviations).sum() / degrees_of_freedom)
    influence_variance = (deviations**2 - 2 * squared_cv * deviations).var()
    effective_degrees: float = degrees_of_freedom
    if influence_variance:
        effective_degrees = min(
            degrees_of_freedom, 2 * squared_cv**2 * degrees_of_freedom / influence_variance
        )
    chi_square_quantiles = chdtri(effective_degrees, [INTERVAL_ALPHA / 2, 1 - INTERVAL_ALPHA / 2])
    log_variance_bounds = np.log1p(squared_cv) * effective_degrees / chi_square_quantiles
    return np.array([squared_cv, *np.expm1(np.minimum(log_variance_bounds, _MAX_LOG_VARIANCE))])


def _estimate_lognormal_weight(relative_fractions: Floats) -> float:
    """Locate the mean square root of values with mean 1 between the gamma's (0) and the lognormal's (1)."""
    variance = relative_fractions.var()
    if variance < _MIN_SKEWED_VARIANCE:
        return DEFAULT_LOGNORMAL_WEIGHT
    observed_moment = np.sqrt(relative_fractions).mean()
    gamma_moment = poch(1 / variance, 0.5) * np.sqrt(variance)
    lognormal_moment = (1 + variance) ** -0.125
    return float(np.clip((observed_moment - gamma_moment) / (lognormal_moment - gamma_moment), 0, 1))


def _estimate_error_variance(patient: PatientCounts, dispersion: float, region_squared_cv: float) -> float:
    """Return the variance of a patient's measured fraction about the patient's true fraction."""
    fraction, cell_count = patient.fraction, float(patient.cell_counts.sum())
    pooled_squared_cv = region_squared_cv * np.square(patient.cell_counts / cell_count).sum()
    region_variance = fraction**2 * pooled_squared_cv / (1 + pooled_squared_cv)
    return float(_estimate_sampling_variance(fraction, cell_count, dispersion) + region_variance)


def _estimate_sampling_variance(
    fraction: Floats | float, cell_count: Floats | float, dispersion: float
) -> Floats:
    """Return the unbiased estimate of an overdispersed binomial fraction's variance."""
    return np.asarray(
        dispersion * fraction * (1 - fraction) / np.maximum(cell_count - dispersion, dispersion)
    )


def _estimate_region_squared_cv(patients: Sequence[PatientCounts], dispersion: float) -> float | None:
    """Return the excess variance between each patient's regions over their squared mean, both pooled."""
    excess_variance_sum = squared_mean_sum = 0.0
    for patient in patients:
        has_cells = patient.cell_counts > 0
        cell_counts = patient.cell_counts[has_cells]
        if (region_count := len(cell_counts)) > 1:
            fractions = patient.contact_counts[has_cells] / cell_counts
            variance = fractions.var(ddof=1)
            sampling_variance = _estimate_sampling_variance(fractions, cell_counts, dispersion).mean()
            excess_variance_sum += (region_count - 1) * (variance - sampling_variance)
            squared_mean_sum += (region_count - 1) * (fractions.mean() ** 2 - variance / region_count)
    return max(0.0, excess_variance_sum / squared_mean_sum) if squared_mean_sum > 0 else None
