"""The result of estimate_power: the verdict, notes and power curves of a power analysis."""

from collections.abc import Iterator
from dataclasses import replace
from math import sqrt

import numpy as np
from pydantic import BaseModel, Field

from tissue_core.array_types import Floats
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.power import MIN_GROUP_SIZE, StudyDesign
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.tool import Result
from tissue_tools.framework.workspace import Workspace
from tissue_tools.plotting.groups import plot_power

from .contacts import ContactQuery
from .pilot import Pilot
from .power import FIELD_COUNT_FACTOR, PowerAnalysis

_CURVE_POINT_COUNT = 60  # enough for a smooth line
_CURVE_EXTENT_FACTOR = 2.5  # times the required group size, so that the curve's plateau is visible
_MAX_STATED_POWER = 0.99  # a verdict never rounds up to 100%
_MIN_NOTED_UNUSABLE_FRACTION = 0.01  # the smallest that a whole percentage can state
_EXTRAPOLATION_AREA_RATIO = 1.2  # field area over the largest region's; a slight excess needs no note


class SamplingPlan(BaseModel):
    fields: int = Field(description="The number of fields per patient.")
    field_size: float = Field(description="The side of a square field, in µm.")
    patients_per_group: int


class PowerResult(Result):
    patients_per_group: int
    patients_range: list[int] | None = Field(
        description="patients_per_group over the 90% interval of the variation between patients."
    )
    verdict: str
    power: float = Field(description="The power with that many patients.")
    fields: int
    field_size: float
    plans: list[SamplingPlan] = Field(description="Other numbers and sizes of fields.")
    mean_contact: float = Field(description="The first group's mean. The second's is `effect` times this.")
    n_patients: int = Field(description="The pilot's patients that were used.")
    patient_cv: float = Field(description="Standard deviation over mean, between patients.")
    region_cv: float | None = Field(description="The same between a patient's regions, if some have several.")
    sampling_cv: float = Field(description="The same for one field, from fields cut from the real regions.")


def summarise_power(workspace: Workspace, pilot: Pilot, analysis: PowerAnalysis) -> PowerResult:
    """Report a power analysis.

    Parameters
    ----------
    workspace : Workspace
        Receives the plot of the power curves.
    pilot : Pilot
        The data on which `analysis` is based.
    analysis : PowerAnalysis
        The designs and their group sizes.

    Returns
    -------
    PowerResult
        The rounded estimates, with a verdict, notes and the plot's path.
    """
    design, variation = analysis.design, analysis.variation
    return PowerResult(
        patients_per_group=analysis.group_size,
        patients_range=analysis.group_size_range,
        verdict=_format_verdict(pilot.query, analysis),
        power=round(design.compute_power(analysis.group_size), 3),
        fields=analysis.plan.field_count,
        field_size=round(analysis.plan.field_size),
        plans=[
            SamplingPlan(fields=plan.field_count, field_size=round(plan.field_size), patients_per_group=size)
            for plan, size in analysis.group_sizes.items()
        ],
        mean_contact=round_significant(variation.mean),
        n_patients=len(pilot.patients),
        patient_cv=round_significant(sqrt(design.patient_squared_cv)),
        region_cv=variation.region_squared_cv and round_significant(sqrt(variation.region_squared_cv)),
        sampling_cv=round_significant(_compute_sampling_cv(analysis)),
        notes=[*pilot.notes, *_describe_limitations(pilot, analysis)],
        pictures=[workspace.save_picture("power", _plot_power_curves(analysis))],
        next_step="Give the user the verdict with its range, and the notes.",
    )


def _compute_sampling_cv(analysis: PowerAnalysis) -> float:
    """Return the coefficient of variation of one field, with no variation between patients or regions."""
    single_field_design = analysis.designs[replace(analysis.plan, field_count=1)]
    sampling_design = replace(single_field_design, patient_squared_cv=0, region_squared_cv=0)
    mean = analysis.variation.mean
    return sqrt(sampling_design.compute_variance(mean)) / mean


def _format_verdict(query: ContactQuery, analysis: PowerAnalysis) -> str:
    """State the group size, its uncertainty, and the gain from more fields."""
    plan, design, group_size = analysis.plan, analysis.design, analysis.group_size
    power = min(design.compute_power(group_size), _MAX_STATED_POWER)
    sentences = [
        f"{group_size:,} patients in each of two groups, with {plan} each, have a chance of {power:.0%} to "
        f"detect a ratio of {design.effect:g} in the {query} at the {SIGNIFICANCE_LEVEL:.0%} level."
    ]
    if size_range := analysis.group_size_range:
        sentences.append(
            f"The pilot leaves that number uncertain, from {size_range[0]:,} to {size_range[1]:,}."
        )
    larger_plan = replace(plan, field_count=FIELD_COUNT_FACTOR * plan.field_count)
    sentences.append(
        f"With {FIELD_COUNT_FACTOR} times as many fields, it takes {analysis.group_sizes[larger_plan]:,}."
    )
    return " ".join(sentences)


def _describe_limitations(pilot: Pilot, analysis: PowerAnalysis) -> Iterator[str]:
    """Yield a note for each assumption or limit that affects this analysis."""
    unusable_fraction = 1 - analysis.design.sampling_error.usable_fraction
    if unusable_fraction >= _MIN_NOTED_UNUSABLE_FRACTION:
        yield (
            f"In {unusable_fraction:.0%} of patients, these fields would hold too few contact_from cells, or "
            "none. patients_per_group includes those patients."
        )
    if len(pilot.groups) > 1 and analysis.variation.patient_squared_cv_range:
        yield (
            "Variation between patients was measured within the pilot's groups. The baseline is the mean of "
            "all patients."
        )
    if analysis.variation.region_squared_cv is None:
        yield (
            "No patient has two regions, so variation between a patient's fields cannot be separated from "
            "variation between patients. More fields may help more than is shown."
        )
    if any(region.volume_mm3 for region in pilot.regions):
        yield "The pilot's regions are volumes, so each field is a z-stack as deep as they are."
    field_area_mm2 = (analysis.plan.field_size / 1000) ** 2
    max_region_area_mm2 = max(patient.areas.max() for patient in pilot.patients)
    if field_area_mm2 > _EXTRAPOLATION_AREA_RATIO * max_region_area_mm2:
        yield "These fields are larger than any region of the pilot, so their benefit is an extrapolation."
    if analysis.group_size == MIN_GROUP_SIZE:
        yield (
            f"No plan has fewer than {MIN_GROUP_SIZE} patients in each group, the minimum for a permutation "
            "test."
        )


def _plot_power_curves(analysis: PowerAnalysis) -> bytes:
    """Return a PNG of power against group size for each plan, with the requested plan first."""
    group_size, target_power = analysis.group_size, analysis.target_power
    max_size = _CURVE_EXTENT_FACTOR * group_size
    sizes = np.unique(np.linspace(MIN_GROUP_SIZE, max_size, _CURVE_POINT_COUNT).round())

    def compute_curve(design: StudyDesign) -> Floats:
        return np.array([design.compute_power(size) for size in sizes])

    curves = {str(plan): compute_curve(analysis.designs[plan]) for plan in (analysis.plan, *analysis.designs)}
    bound_curves = [compute_curve(design) for design in analysis.bound_designs]
    title = (
        f"{group_size:,} patients in each group detect a {analysis.design.effect:g}-fold contact with power "
        f"{target_power:g}"
    )
    return plot_power(title, sizes, curves, bound_curves, (group_size, target_power))
