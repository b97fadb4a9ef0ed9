"""The stored documents of a cohort. Every field name here is a JSON key, so renaming one breaks old files."""

from statistics import geometric_mean, median

from pydantic import BaseModel, Field

from tissue_tools.storage.documents import Document
from tissue_tools.storage.schemas import ContactSchema

_RERUN_HINT = "Move the file away, and repeat the run_cohort call."


class RegionLabels(BaseModel):
    """A region's name, patient and group. An empty string is a missing value."""

    region: str
    patient: str = ""
    group: str = ""


class RegionResult(Document):
    """The fit, ensemble and validation metrics of one region.

    It is also the region's checkpoint. It is written after the model and the ensemble, so a rerun that finds
    it can skip the region.
    """

    kind = "tissue-replicates cohort region"
    error_hint = _RERUN_HINT

    seed: int
    model_id: str
    ensemble_id: str
    type_counts: dict[str, int]
    area_mm2: float  # of a volume, in x and y
    volume_mm3: float | None = None  # None for a flat region
    homogeneity_p: float | None
    patches: tuple[float, float] | None  # compartment length in µm and smoothness; None if homogeneous
    passes: bool
    verdict: str
    mean_z: float | None
    limit: float | None
    group_z: dict[str, float | None]  # by group of statistics, not of patients
    group_limits: dict[str, float | None] = Field(default_factory=dict)  # absent in format 1
    degree_ratio: float | None
    variety: float | None
    contact: ContactSchema | None  # None unless a contact was named and the region has both of its types
    notes: list[str]
    note_codes: list[str] = Field(default_factory=list)  # one for each note; absent before format 3
    left_out: dict[str, int] = Field(default_factory=dict)  # the number of dropped rows, by reason

    @property
    def z_limits(self) -> dict[str, float | None]:
        """The acceptance limit for each key of `group_z`. Format 1 has one `limit` for all of them."""
        return self.group_limits or dict.fromkeys(self.group_z, self.limit)


class CohortEntry(BaseModel):
    """One region of a cohort, with either its result (`outcome`) or an `error` message."""

    labels: RegionLabels
    outcome: RegionResult | None = None
    error: str = ""


class Cohort(Document):
    """The content of cohort.json: the cohort's seed, and its regions in the order of discovery."""

    kind = "tissue-replicates cohort"
    error_hint = _RERUN_HINT

    seed: int
    entries: list[CohortEntry]

    @property
    def region_results(self) -> list[RegionResult]:
        """The results of the regions that ran without an error."""
        return [entry.outcome for entry in self.entries if entry.outcome]

    @property
    def errors(self) -> dict[str, str]:
        """The error message of each region that could not be run, by region name."""
        return {entry.labels.region: entry.error for entry in self.entries if not entry.outcome}

    @property
    def patch_prior(self) -> tuple[float, float] | None:
        """The typical compartment length in µm and smoothness, or None if every region is homogeneous.

        Length is a scale parameter, so it takes the geometric mean. Smoothness takes the median.
        """
        patch_parameters = [result.patches for result in self.region_results if result.patches]
        if not patch_parameters:
            return None
        lengths, smoothness_values = zip(*patch_parameters, strict=True)
        return geometric_mean(lengths), median(smoothness_values)


class SeedCheckpoint(Document):
    """The seed that was drawn for a source whose run_cohort call gave none."""

    kind = "tissue-replicates cohort seed"
    error_hint = "Move the file away, or give a seed."

    seed: int
