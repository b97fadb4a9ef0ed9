"""The estimate_power tool: the number of patients, and of fields per patient, that a study needs."""

from typing import Annotated

from pydantic import Field

from tissue_core.work import Work
from tissue_tools.cohort.pilot import load_pilot
from tissue_tools.cohort.power import ImagingPlan, check_effect_size, estimate_group_sizes
from tissue_tools.cohort.power_report import PowerResult, summarise_power
from tissue_tools.framework.progress import scale_progress
from tissue_tools.framework.tool import define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.parameters import Location


@define_tool("Estimate a study's power")
def estimate_power(
    workspace: Workspace,
    cohort: Annotated[Location, Field(description="A pilot's cohort_id, or one region's ensemble_id.")],
    *,
    effect: Annotated[float, Field(gt=0, description="The ratio of two groups' mean contact to detect.")],
    contact: ContactOptions = ContactOptions(),
    power: Annotated[float, Field(ge=0.2, le=0.99, description="Target probability of detection.")] = 0.8,
    fields: Annotated[
        int | None, Field(ge=1, le=1000, description="Fields per patient; default: as in the pilot.")
    ] = None,
    field_size: Annotated[
        float | None,
        Field(ge=10, le=50_000, description="Side of a square field in µm; default: as in the pilot."),
    ] = None,
    group: Annotated[
        str | None, Field(description="The pilot's baseline group; default: all patients.")
    ] = None,
    patient_cv: Annotated[
        float | None, Field(ge=0, le=10, description="SD/mean between patients, if the pilot has only one.")
    ] = None,
    work: Work = Work(),
) -> PowerResult:
    """Estimates the patients and imaged fields needed to detect a difference between two groups in the
    fraction of contact_from cells in contact with contact_to. Variation is measured on the pilot's real
    cells, never on replicates. Plots the power curve.
    """
    check_effect_size(effect)
    pilot = load_pilot(workspace, cohort, contact, group, scale_progress(work, 0, 0.2))
    plan = ImagingPlan(fields or pilot.median_region_count, field_size or pilot.median_region_size)
    analysis = estimate_group_sizes(
        workspace,
        pilot,
        plan,
        effect=effect,
        target_power=power,
        patient_cv=patient_cv,
        work=scale_progress(work, 0.2, 1),
    )
    return summarise_power(workspace, pilot, analysis)
