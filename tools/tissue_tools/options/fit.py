"""The options of a fit."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tissue_core.limits import MAX_COMPARTMENTS, MAX_NULLS
from tissue_core.notes import Note

from .ignored_options import describe_ignored_options


class FitOptions(BaseModel):
    """The settings of `fit_density_model`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    n_null: int = Field(
        default=19, ge=0, le=MAX_NULLS, description="Simulations for the fit's homogeneity test; 0 skips it."
    )
    n_compartments: int = Field(
        default=3, ge=1, le=MAX_COMPARTMENTS, description="For refine=false: tissue compartments to find."
    )
    bandwidth: float | None = Field(
        default=None,
        gt=0,
        description="For refine=false: smoothing of the density maps in µm. Default: cross-validated.",
    )
    patch_prior: list[Annotated[float, Field(gt=0)]] | None = Field(
        default=None,
        min_length=2,
        max_length=2,
        description="For refine=false: [length in µm, smoothness], as from run_cohort; skips a calibration.",
    )

    def make_notes(self) -> list[Note]:
        """Return a note on the options that the caller set and that only refine=false uses."""
        reason = "default replicates take their structures from the source, and only refine=false uses this"
        return describe_ignored_options(self, "n_compartments", "bandwidth", "patch_prior", reason=reason)
