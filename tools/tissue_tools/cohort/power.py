"""Power analysis from a pilot: the number of patients that each plan of imaging requires."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from tissue_core.errors import TissueError
from tissue_core.statistics.inference.field_sampling import estimate_dispersion, estimate_sampling_error
from tissue_core.statistics.inference.power import StudyDesign
from tissue_core.statistics.inference.variance_components import CohortVariation, estimate_variation
from tissue_core.work import Work
from tissue_tools.framework.progress import scale_progress
from tissue_tools.framework.workspace import Workspace

from .pilot import Pilot, sample_fields

# The alternative plans span a wide range, so that the user sees whether imaging matters at all.
FIELD_COUNT_FACTOR = 4
_FIELD_SIZE_DIVISORS = (1, 2, 4)
_MIN_EFFECT_DEVIATION = 0.001  # from 1; a smaller one would require millions of patients


@dataclass(frozen=True)
class ImagingPlan:
    """The number of square fields that are imaged for each patient, and their side length in µm."""

    field_count: int
    field_size: float

    def __str__(self) -> str:
        noun = "fields" if self.field_count > 1 else "field"
        return f"{self.field_count} {noun} of {round(self.field_size):,} µm"


@dataclass(frozen=True)
class PowerAnalysis:
    """The group sizes that reach a target power.

    Attributes
    ----------
    target_power : float
        The required probability of detecting the effect.
    plan : ImagingPlan
        The requested plan.
    variation : CohortVariation
        The pilot's mean and variance components.
    designs : dict
        The design for `plan`, and for each alternative plan whose fields can contain the contact.
    group_sizes : dict
        The number of patients per group, for each key of `designs`.
    bound_designs : list of StudyDesign
        The design for `plan` at both ends of the 90% interval of the variation between patients. Empty if
        the user gave that variation.
    bound_group_sizes : list of int
        The number of patients per group, for each of `bound_designs`.
    """

    target_power: float
    plan: ImagingPlan
    variation: CohortVariation
    designs: dict[ImagingPlan, StudyDesign]
    group_sizes: dict[ImagingPlan, int]
    bound_designs: list[StudyDesign]
    bound_group_sizes: list[int]

    @property
    def design(self) -> StudyDesign:
        """The design for the requested plan."""
        return self.designs[self.plan]

    @property
    def group_size(self) -> int:
        """The number of patients per group for the requested plan."""
        return self.group_sizes[self.plan]

    @property
    def group_size_range(self) -> list[int] | None:
        """The minimum and maximum of `group_size` and `bound_group_sizes`, or None if there are no bounds."""
        sizes = [self.group_size, *self.bound_group_sizes]
        return [min(sizes), max(sizes)] if self.bound_group_sizes else None


def check_effect_size(effect: float) -> None:
    """Raise a TissueError if `effect`, the ratio of two groups' means, is too close to 1 to detect."""
    if abs(effect - 1) < _MIN_EFFECT_DEVIATION:
        raise TissueError(f"An effect of {effect:g} is no difference. Give a ratio such as 1.5 or 0.5.")


def estimate_group_sizes(
    workspace: Workspace,
    pilot: Pilot,
    plan: ImagingPlan,
    *,
    effect: float,
    target_power: float,
    patient_cv: float | None,
    work: Work,
) -> PowerAnalysis:
    """Estimate how many patients each of two equal groups needs, under a plan and its alternatives.

    Parameters
    ----------
    workspace : Workspace
        Holds the pilot's models.
    pilot : Pilot
        The source of the mean contact and of its variance components.
    plan : ImagingPlan
        The requested number and size of fields.
    effect : float
        The ratio of the second group's mean contact to the first's.
    target_power : float
        The required probability of detecting `effect`.
    patient_cv : float or None
        The coefficient of variation between patients, or None to estimate it from the pilot.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    PowerAnalysis
        The designs and their group sizes.

    Raises
    ------
    TissueError
        If the variation between patients is unknown, or the arguments describe an impossible study.
    """
    field_sizes = [plan.field_size / divisor for divisor in _FIELD_SIZE_DIVISORS]
    sampled_regions = sample_fields(workspace, pilot, field_sizes, scale_progress(work, 0, 0.5))
    dispersion = estimate_dispersion([region.blocks for region in sampled_regions])
    variation = estimate_variation(pilot.groups, dispersion)
    if patient_cv is not None:
        variation = replace(variation, patient_squared_cv=patient_cv**2, patient_squared_cv_range=None)
    if variation.patient_squared_cv is None:
        raise TissueError(
            "One region or patient does not show how much patients differ, and neither do its replicates, so "
            "the number of patients cannot be known. Give a cohort with several patients in a group, or ask "
            "the user for patient_cv: the standard deviation of this fraction between patients over its mean."
        )
    _check_means_below_one(variation.mean, effect)

    designs: dict[ImagingPlan, StudyDesign] = {}
    field_counts = sorted({1, plan.field_count, FIELD_COUNT_FACTOR * plan.field_count})
    for field_size, field_count in product(field_sizes, field_counts):
        error = estimate_sampling_error(sampled_regions, variation.mean, dispersion, field_size, field_count)
        if error.usable_fraction:
            designs[ImagingPlan(field_count, field_size)] = StudyDesign(
                mean=variation.mean,
                effect=effect,
                patient_squared_cv=variation.patient_squared_cv,
                region_squared_cv=variation.region_squared_cv or 0,
                field_count=field_count,
                sampling_error=error,
                lognormal_weight=variation.lognormal_weight,
            )
    if not {plan, replace(plan, field_count=1)} <= designs.keys():
        raise TissueError(
            f"The {pilot.query} is 0 in every field of {plan.field_size:g} µm cut from the pilot. "
            "Give a larger field_size."
        )
    design = designs[plan]
    if patient_cv is not None and patient_cv > design.max_patient_cv:
        raise TissueError(
            f"Fractions with these means cannot vary by a patient_cv of {patient_cv:g}; the maximum is "
            f"{design.max_patient_cv:.3g}. It is the standard deviation over the mean: 0.5 for 50%."
        )

    work.report("Simulating studies", 0.5)
    bounds = variation.patient_squared_cv_range or ()
    bound_designs = [replace(design, patient_squared_cv=bound) for bound in bounds]
    sizes = _find_group_sizes([*designs.values(), *bound_designs], target_power, work)
    group_sizes = dict(zip(designs, sizes[: len(designs)], strict=True))
    bound_group_sizes = sizes[len(designs) :]
    return PowerAnalysis(
        target_power, plan, variation, designs, group_sizes, bound_designs, bound_group_sizes
    )


def _check_means_below_one(mean: float, effect: float) -> None:
    """Raise a TissueError unless the mean contact fractions of both groups are below 1."""
    if max(mean, mean * effect) >= 1:
        remedy = f"Give an effect below {1 / mean:.3g}." if mean < 1 else "Try a smaller contact_radius."
        raise TissueError(
            f"The pilot's mean contact is {mean:.3g} and effect is {effect:g}, but the means of both groups "
            f"must be below 1. {remedy}"
        )


def _find_group_sizes(designs: Sequence[StudyDesign], target_power: float, work: Work) -> list[int]:
    """Return the smallest group size at which each design reaches `target_power`."""
    # The first runs alone, so that the random draws that all designs cache are made once, not in each thread.
    first_size = designs[0].find_group_size(target_power)
    return [first_size, *work.map(lambda design: design.find_group_size(target_power), designs[1:])]
