"""Counts one contact in the real cells of every region of a cohort, by patient and group."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.model import Model
from tissue_core.names import format_names, format_suggestion
from tissue_core.statistics import ContactRule, contact_fractions
from tissue_core.statistics.inference.variance_components import PatientCounts, find_imprecise_fractions
from tissue_core.window import Window
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.ignored_options import describe_ignored_options
from tissue_tools.storage.model_store import get_model_path, open_model

from .metadata import normalise_label
from .sample_sheet import is_missing
from .schemas import Cohort, RegionLabels
from .type_names import check_type_names

# Of the depths of a cohort's volumes. Cells near a face lack neighbours, so a thin one shows less contact.
_MAX_UNNOTED_DEPTH_RATIO = 1.5

type PatientsByGroup = dict[str, dict[str, PatientCounts]]  # by group name, then by patient name


@dataclass(frozen=True)
class ContactQuery:
    """The quantity under study: the fraction of `from_type` cells in contact with a `to_type` cell."""

    from_type: str
    to_type: str
    rule: ContactRule

    @classmethod
    def from_options(cls, options: ContactOptions, regions: Sequence[RegionSummary]) -> ContactQuery:
        """Validate the contact in `options` against the type names of `regions`, and return its query."""
        if not (pairs := options.get_pairs()):
            raise TissueError("No contact was named. Give its cell types as contact_from and contact_to.")
        from_type, to_type = pairs[0]
        type_names = sorted({name for region in regions for name in region.type_counts})
        for parameter, name in (("contact_from", from_type), ("contact_to", to_type)):
            if name not in type_names:
                raise TissueError(
                    f"{parameter}: no region has cells of type {format_names([name])}. "
                    f"{format_suggestion(name, type_names)}"
                )
        check_type_names(pairs[0], {region.labels.region: region.type_counts for region in regions})
        return cls(from_type, to_type, ContactRule(options.contact_radius, options.touching))

    def __str__(self) -> str:
        from_type, to_type = format_names([self.from_type]), format_names([self.to_type])
        return f"fraction of {from_type} cells in contact with {to_type} ({self.rule})"

    def compute_fraction(self, cells: Cells) -> float:
        """Return the contact fraction in `cells`, which must have cells of `from_type`."""
        if self.to_type not in cells.names:
            return 0.0
        type_indices = cells.names.index(self.from_type), cells.names.index(self.to_type)
        pair_cells = cells.select(np.isin(cells.types, type_indices))
        return float(contact_fractions(pair_cells, self.rule)[type_indices])


@dataclass(frozen=True)
class RegionSummary:
    """What is known about a real region without loading its cells.

    Attributes
    ----------
    labels : RegionLabels
        Its name, patient and group.
    model_id : str
        The stored model that holds its cells.
    type_counts : dict
        The number of cells of each type.
    area_mm2 : float
        The area of its window, in mm².
    volume_mm3 : float or None
        The volume of its window in mm³, or None if the region is flat.
    stored_contact_counts : dict
        The number of cells in contact, by (from_type, to_type, rule), where the cohort has stored it.
    """

    labels: RegionLabels
    model_id: str
    type_counts: dict[str, int]
    area_mm2: float
    volume_mm3: float | None
    stored_contact_counts: dict[tuple[str, str, str], int]

    def count_cells_in_contact(self, workspace: Workspace, query: ContactQuery) -> int:
        """Return the number of `query.from_type` cells in contact, loading the model only if necessary.

        A region without cells of `query.to_type` has a count of 0, which is data and not a missing value.
        """
        from_count = self.type_counts.get(query.from_type, 0)
        if not (from_count and self.type_counts.get(query.to_type)):
            return 0
        key = (query.from_type, query.to_type, str(query.rule))
        if key in self.stored_contact_counts:
            return self.stored_contact_counts[key]
        model = self.load_model(workspace)
        cells = model.cells_with_radii if query.rule.touching else model.cells
        return round(from_count * query.compute_fraction(cells))

    def load_model(self, workspace: Workspace) -> Model:
        """Read the region's model, and raise a TissueError if `workspace` lacks it."""
        if not get_model_path(workspace, self.model_id).exists():
            raise TissueError(
                f"The cells of {format_names([self.labels.region])} are in {self.model_id}, which this "
                "workspace lacks. Use the workspace that made the cohort, or repeat its run_cohort call."
            )
        return open_model(workspace, self.model_id).model


def compute_volume_mm3(window: Window) -> float | None:
    """Return the volume of `window` in mm³, or None if it is flat."""
    return window.measure / 1e9 if window.dimensions == 3 else None


def summarise_regions(cohort: Cohort) -> list[RegionSummary]:
    """Return a summary of each region of `cohort` that ran without an error."""
    regions = []
    for entry in cohort.entries:
        if not (result := entry.outcome):
            continue
        contact_counts = {}
        # Version 0.1.0 defined "touching" differently, so a count that was stored under it is not reused.
        if (contact := result.contact) and contact.rule != "touching":
            contact_counts[contact.from_type, contact.to_type, contact.rule] = contact.source_in_contact
        labels = _clear_missing_labels(entry.labels)
        regions.append(
            RegionSummary(
                labels,
                result.model_id,
                result.type_counts,
                result.area_mm2,
                result.volume_mm3,
                contact_counts,
            )
        )
    return regions


def describe_ignored_radius(options: ContactOptions) -> list[str]:
    """Return a note if `options` sets both contact_radius and touching, which overrides it."""
    if not options.touching:
        return []
    reason = "with touching, cell sizes define contact"
    return [*describe_ignored_options(options, "contact_radius", reason=reason)]


def measure_patients(
    workspace: Workspace, regions: Sequence[RegionSummary], query: ContactQuery, notes: list[str], work: Work
) -> PatientsByGroup:
    """Count a contact in each region, and collect the counts by patient.

    Parameters
    ----------
    workspace : Workspace
        Holds the regions' models.
    regions : sequence of RegionSummary
        The cohort's regions.
    query : ContactQuery
        The contact to count.
    notes : list of str
        Notes on unnamed and excluded patients are appended.
    work : Work
        The thread count, progress callback and cancellation check.

    Returns
    -------
    dict
        The counts by group, sorted by name, and then by patient. The group "" holds the ungrouped patients.
        Patients with no cells of `query.from_type`, or too few for a precise fraction, are excluded.

    Raises
    ------
    TissueError
        If some regions are flat and others are volumes.
    """
    _check_equal_dimensions(regions)
    notes.extend(_describe_unequal_depths(regions))
    progress_counter = count(1)

    def measure_region(region: RegionSummary) -> tuple[float, float, float]:
        work.report("Measuring the contact", next(progress_counter) / len(regions))
        from_count = region.type_counts.get(query.from_type, 0)
        return from_count, region.count_cells_in_contact(workspace, query), region.area_mm2

    indices_by_patient = group_regions_by_patient([region.labels for region in regions], notes)
    region_values = np.array(work.map(measure_region, regions))  # shape (n_regions, 3)
    groups: PatientsByGroup = {}
    patients_without_cells = []
    for (group, patient), region_indices in indices_by_patient.items():
        cell_counts, contact_counts, areas = region_values[region_indices].T
        if cell_counts.any():
            groups.setdefault(group, {})[patient] = PatientCounts(cell_counts, contact_counts, areas)
        else:
            patients_without_cells.append(patient)

    from_type = format_names([query.from_type])
    if patients_without_cells:
        patient_list = format_names(patients_without_cells, max_length=200)
        notes.append(f"Patients with no {from_type} cells are left out: {patient_list}.")
    if imprecise_patients := _remove_imprecise_patients(groups):
        notes.append(
            f"Patients with too few {from_type} cells for a precise fraction are left out, with their cell "
            f"counts: {format_names(imprecise_patients, max_length=200)}."
        )
    return dict(sorted(groups.items()))


def sum_counts(patients: Iterable[PatientCounts]) -> tuple[Floats, Floats]:
    """Sum each patient's counts over their regions.

    Parameters
    ----------
    patients : iterable of PatientCounts
        At least one patient.

    Returns
    -------
    contact_counts, cell_counts : ndarray, shape (n_patients,)
        The number of `from_type` cells that are in contact, and the number of all `from_type` cells.
    """
    totals = [(patient.contact_counts.sum(), patient.cell_counts.sum()) for patient in patients]
    contact_counts, cell_counts = np.array(totals).T
    return contact_counts, cell_counts


def group_regions_by_patient(
    labels: Sequence[RegionLabels], notes: list[str]
) -> dict[tuple[str, str], list[int]]:
    """Find the regions of each patient. A region without a patient counts as a separate patient.

    Parameters
    ----------
    labels : sequence of RegionLabels
        One for each region. Ids are compared by `normalise_label`.
    notes : list of str
        A note on regions without a patient is appended.

    Returns
    -------
    dict
        Indices into `labels`, by (group, patient). Each id has the spelling of its first occurrence.

    Raises
    ------
    TissueError
        If a patient has regions in two groups.
    """
    group_spellings: dict[str, str] = {}
    first_occurrences: dict[str | int, tuple[str, str]] = {}  # (group, patient), by the patient's key
    indices_by_patient: dict[tuple[str, str], list[int]] = {}
    for index, label in enumerate(labels):
        group = label.group and group_spellings.setdefault(normalise_label(label.group), label.group)
        patient_key = normalise_label(label.patient) if label.patient else index
        first_group, patient = first_occurrences.setdefault(
            patient_key, (group, label.patient or f"region {label.region}")
        )
        if first_group != group:
            raise TissueError(
                f"Patient {format_names([label.patient])} has regions in the groups "
                f"{format_names([first_group, group])}, but a patient must be in one group. If numbering "
                "restarts in each group, give every patient a unique id, and repeat the run_cohort call."
            )
        indices_by_patient.setdefault((group, patient), []).append(index)
    unnamed_count = sum(not label.patient for label in labels)
    if unnamed_count and len(labels) > 1:
        notes.append(
            f"{unnamed_count} regions name no patient, so each counts as one. If some are from the same "
            "patient, the result overstates the evidence: give run_cohort a sample_sheet or a patient_column."
        )
    return indices_by_patient


def _check_equal_dimensions(regions: Sequence[RegionSummary]) -> None:
    """Raise a TissueError if `regions` include both flat regions and volumes."""
    flat_names = [region.labels.region for region in regions if region.volume_mm3 is None]
    volume_names = [region.labels.region for region in regions if region.volume_mm3 is not None]
    if flat_names and volume_names:
        raise TissueError(
            f"The cohort has flat regions ({format_names(flat_names, max_length=100)}) and volumes "
            f"({format_names(volume_names, max_length=100)}). A section shows only some of a cell's "
            "contacts, so their contact fractions are not comparable. Run them as two cohorts, or select a "
            "section of each volume with z_range."
        )


def _describe_unequal_depths(regions: Sequence[RegionSummary]) -> list[str]:
    """Return a note if the volumes among `regions` differ much in their mean depth."""
    depths = [1e3 * region.volume_mm3 / region.area_mm2 for region in regions if region.volume_mm3]
    if not depths or max(depths) <= _MAX_UNNOTED_DEPTH_RATIO * min(depths):
        return []
    return [
        f"The volumes' mean depths range from {min(depths):.3g} to {max(depths):.3g} µm. Cells near the top "
        "and bottom lack neighbours, so a thin volume shows less contact. Crop the tables to one depth."
    ]


def _clear_missing_labels(labels: RegionLabels) -> RegionLabels:
    """Replace missing values such as `NA`, which a stored cohort may hold as a patient or a group, by ""."""
    return RegionLabels(
        region=labels.region,
        patient="" if is_missing(labels.patient) else labels.patient,
        group="" if is_missing(labels.group, keep_none=True) else labels.group,
    )


def _remove_imprecise_patients(groups: PatientsByGroup) -> list[str]:
    """Remove patients with too few cells from `groups`, and return each as "name (cell count)"."""
    descriptions = []
    for patients in groups.values():
        is_imprecise = find_imprecise_fractions(*sum_counts(patients.values()))
        for name in list(compress(patients, is_imprecise)):
            cell_count = patients.pop(name).cell_counts.sum()
            descriptions.append(f"{name} ({cell_count:.0f})")
    return descriptions
