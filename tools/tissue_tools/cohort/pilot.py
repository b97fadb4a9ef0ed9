"""The input of a power analysis: contact counts in a pilot study's patients, and in fields of its regions."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from math import sqrt
from pathlib import Path
from statistics import median, median_low

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.statistics.inference.field_sampling import ContactPattern, PilotRegion
from tissue_core.statistics.inference.variance_components import PatientCounts
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.storage.ensemble_store import is_ensemble, open_ensemble
from tissue_tools.storage.model_store import is_model, open_model

from .contacts import (
    ContactQuery,
    RegionSummary,
    compute_volume_mm3,
    describe_ignored_radius,
    group_regions_by_patient,
    measure_patients,
    summarise_regions,
)
from .schemas import RegionLabels
from .store import open_cohort


@dataclass(frozen=True)
class Pilot:
    """The patients on whom a power analysis is based.

    Attributes
    ----------
    query : ContactQuery
        The contact under study.
    groups : list of list of PatientCounts
        The patients of each group that is used.
    regions : list of RegionSummary
        The regions of those patients.
    notes : list of str
        Notes for the user, such as which patients were excluded.
    """

    query: ContactQuery
    groups: list[list[PatientCounts]]
    regions: list[RegionSummary]
    notes: list[str]

    @property
    def patients(self) -> list[PatientCounts]:
        """The patients of all `groups`."""
        return [patient for patients in self.groups for patient in patients]

    @property
    def median_region_count(self) -> int:
        """The median number of regions per patient."""
        return median_low(len(patient.areas) for patient in self.patients)

    @property
    def median_region_size(self) -> float:
        """The side, in µm, of a square with the median area of the regions."""
        median_area_mm2 = median(area for patient in self.patients for area in patient.areas)
        return 1000 * sqrt(median_area_mm2)


def load_pilot(
    workspace: Workspace, name: str | Path, contact: ContactOptions, group: str | None, work: Work
) -> Pilot:
    """Count a contact in the real cells of a pilot study.

    Parameters
    ----------
    workspace : Workspace
        Holds the pilot's models.
    name : str or Path
        A cohort, or the ensemble or model of one region.
    contact : ContactOptions
        The two cell types, and the definition of contact.
    group : str or None
        The only group to use, or None for all patients.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    Pilot
        At least one of its patients has a contact fraction above 0.
    """
    regions = _load_regions(workspace, name)
    notes = describe_ignored_radius(contact)
    query = ContactQuery.from_options(contact, regions)
    groups = measure_patients(workspace, regions, query, notes, work)
    if group is not None:
        if group not in groups:
            group_list = format_names(filter(None, groups)) or "none"
            raise TissueError(f"The cohort has no group {format_names([group])}. Its groups: {group_list}.")
        groups = {group: groups[group]}

    # `measure_patients` has already recorded the notes on this grouping.
    indices_by_patient = group_regions_by_patient([region.labels for region in regions], notes=[])
    selected_regions = [
        regions[index]
        for (group_name, patient_name), indices in indices_by_patient.items()
        if patient_name in groups.get(group_name, ())
        for index in indices
    ]
    pilot = Pilot(query, [list(patients.values()) for patients in groups.values()], selected_regions, notes)
    if not any(patient.fraction for patient in pilot.patients):
        raise TissueError(
            f"The {query} is 0 in every patient, so no effect can change it. Choose another contact_from or "
            "contact_to."
        )
    return pilot


def sample_fields(
    workspace: Workspace, pilot: Pilot, field_sizes: Collection[float], work: Work
) -> list[PilotRegion]:
    """Count the contact in square fields that are cut from each region of a pilot.

    Parameters
    ----------
    workspace : Workspace
        Holds the pilot's models.
    pilot : Pilot
        The regions and the contact.
    field_sizes : collection of float
        The side lengths of the fields, in µm.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    list of PilotRegion
        The counts in the blocks and fields of each of `pilot.regions`.
    """
    query = pilot.query
    progress_counter = count(1)

    def sample_region(region: RegionSummary) -> PilotRegion:
        work.report("Cutting fields from the regions", next(progress_counter) / len(pilot.regions))
        model = region.load_model(workspace)
        pattern = ContactPattern.from_cells(
            model.cells_with_radii, model.window, query.from_type, query.to_type, query.rule
        )
        counts_by_size = {size: pattern.cut_fields(size) for size in field_sizes}
        from_count = region.type_counts.get(query.from_type, 0)
        return PilotRegion(from_count, region.area_mm2, pattern.count_blocks(), counts_by_size)

    return work.map(sample_region, pilot.regions)


def _load_regions(workspace: Workspace, name: str | Path) -> list[RegionSummary]:
    """Return the regions of a cohort, or the one source region of an ensemble or a model."""
    if not is_model(name):
        if cohort := open_cohort(workspace, name):
            return summarise_regions(cohort)
        if not is_ensemble(workspace, name):
            raise TissueError(
                f"cohort: {name} is not a cohort. Give run_cohort your tables, and pass its cohort_id here."
            )
        name = open_ensemble(workspace, name).manifest.model_id
    stored_model = open_model(workspace, name)
    model, labels = stored_model.model, RegionLabels(region=stored_model.source)
    area_mm2, volume_mm3 = model.window.area / 1e6, compute_volume_mm3(model.window)
    return [RegionSummary(labels, stored_model.id, model.cells.type_counts, area_mm2, volume_mm3, {})]
