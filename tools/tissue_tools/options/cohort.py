"""The options that describe a cohort's regions, patients and groups."""

from pydantic import BaseModel, ConfigDict, Field


class CohortOptions(BaseModel):
    """Where run_cohort finds each region's patient and group."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sample_sheet: str | None = Field(
        default=None,
        description="Path of a table with a row per region or patient, giving patient, group or um_per_unit.",
    )
    patient_column: str | None = Field(default=None, description="Column of patients, if not recognised.")
    group_column: str | None = Field(default=None, description="Column of groups, if not recognised.")
