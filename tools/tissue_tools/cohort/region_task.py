"""The task that a worker runs for each region: read, fit, generate, validate and checkpoint."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import shapely

from tissue_core.errors import TissueError
from tissue_core.model import Model
from tissue_core.notes import Note
from tissue_core.work import Work
from tissue_tools import PACKAGE_VERSION
from tissue_tools.comparison.inputs import ReplicateInput, SourceInput, compare_inputs
from tissue_tools.framework.errors import translate_os_errors
from tissue_tools.framework.workspace import Workspace, compute_digest
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.fit import FitOptions
from tissue_tools.options.generate import GenerateOptions, describe_vanished_types
from tissue_tools.options.stereology import describe_section_assumptions
from tissue_tools.readers import Region
from tissue_tools.storage.array_codec import PackedMeasurements
from tissue_tools.storage.ensemble_store import Ensemble, open_ensemble
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.model_store import get_model_path
from tissue_tools.storage.model_writer import fit_region
from tissue_tools.storage.schemas import ContactSchema

from .contacts import compute_volume_mm3
from .region_inputs import RegionInput
from .schemas import RegionResult

_SEED_MODULUS = 10**9  # keeps a region's seed short enough to copy into a single-region tool
_NO_CONTACT_PAIR = {"contact_from": None, "contact_to": None}


@dataclass(frozen=True)
class RegionSettings:
    """The options that apply to every region of a cohort."""

    replicate_count: int
    fit: FitOptions
    generate: GenerateOptions
    contact: ContactOptions

    def __post_init__(self) -> None:
        """Validate the options, so that an invalid one raises once rather than in every region."""
        self.generate.to_recipe()
        self.contact.get_pairs()


class TaskOutput(NamedTuple):
    """A region's result, and whether it was read from the checkpoint of an earlier call."""

    result: RegionResult
    is_resumed: bool


@dataclass(frozen=True)
class RegionTask:
    """Processes the regions of one run_cohort call. It is pickled for Dask workers.

    Attributes
    ----------
    workspace : Workspace
        Receives the models, ensembles and checkpoints.
    settings : RegionSettings
        The options of the call.
    cohort_seed : int
        The seed from which each region's seed is derived.
    client_version : str
        The package version of the calling process, which every worker must have too.
    token_path : Path
        A file that the calling process wrote for this call. A worker that can read it shares the workspace.
    token : str
        The content of that file.
    """

    workspace: Workspace
    settings: RegionSettings
    cohort_seed: int
    client_version: str
    token_path: Path
    token: str

    def run(self, region_input: RegionInput, work: Work) -> TaskOutput:
        """Process one region, unless it has a valid checkpoint.

        Parameters
        ----------
        region_input : RegionInput
            The region to read.
        work : Work
            The task's thread count and cancellation check.

        Returns
        -------
        TaskOutput
            The result, and whether it came from a checkpoint.
        """
        with translate_os_errors():
            self._check_worker()
            region = region_input.read(work)
            # The seed depends on the name, not the index, so adding or removing a region changes no other.
            seed = int(compute_digest(self.cohort_seed, region_input.name), 16) % _SEED_MODULUS
            key = self._compute_checkpoint_key(region, region_input.source, seed)
            checkpoint_path = self.workspace.resolve_path("checkpoints", f"{key}.json")
            if checkpoint_path.exists():
                checkpoint = RegionResult.read(checkpoint_path)
                if self._has_output_files(checkpoint):
                    return TaskOutput(checkpoint, is_resumed=True)
            result = self._compute_result(region, region_input.source, seed, work)
            self.workspace.write(checkpoint_path, result.to_bytes())
            return TaskOutput(result, is_resumed=False)

    def _check_worker(self) -> None:
        """Raise a TissueError unless this process has the client's package version and workspace."""
        if self.client_version != PACKAGE_VERSION:
            raise TissueError(
                f"A Dask worker has version {PACKAGE_VERSION}. Install {self.client_version} on every worker."
            )
        if not (self.token_path.is_file() and self.token_path.read_text("ascii") == self.token):
            raise TissueError(
                f"A Dask worker cannot read what this call wrote in {self.workspace.root}. Put the workspace "
                "on a file system that every worker shares, at the same path."
            )

    def _compute_checkpoint_key(self, region: Region, source_name: str, seed: int) -> str:
        """Return a digest of every input of the result, so that an edited table invalidates it."""
        cells, settings = region.cells, self.settings
        arrays = (cells.positions, cells.types, cells.radius)
        cell_data = [array.tobytes() for array in arrays if array is not None]
        if cells.measurements:
            packed_measurements = PackedMeasurements.from_measurements(cells.measurements)
            cell_data.append(packed_measurements.model_dump_json().encode())
        window_wkb = region.window and shapely.to_wkb(region.window.shape)
        option_sets = (region.reading, settings.fit, settings.generate, settings.contact)
        option_values = [options.model_dump(mode="json") for options in option_sets]
        return compute_digest(
            PACKAGE_VERSION,
            source_name,
            cells.names,
            *cell_data,
            window_wkb,
            option_values,
            settings.replicate_count,
            seed,
        )

    def _has_output_files(self, result: RegionResult) -> bool:
        """Return whether the model and all replicates that `result` refers to still exist."""
        try:
            ensemble = open_ensemble(self.workspace, result.ensemble_id)
        except TissueError:
            return False
        replicate_paths = map(ensemble.get_csv_path, range(self.settings.replicate_count))
        paths = [get_model_path(self.workspace, result.model_id), *replicate_paths]
        return all(path.exists() for path in paths)

    def _compute_result(self, region: Region, source_name: str, seed: int, work: Work) -> RegionResult:
        """Fit and store a model, generate its ensemble, and validate the ensemble against `region`."""
        settings = self.settings
        stored_model = fit_region(self.workspace, region, source_name, settings.fit, seed=seed, work=work)
        model = stored_model.model
        recipe = settings.generate.to_recipe()
        ensemble = make_ensemble(
            self.workspace, stored_model, recipe, n=settings.replicate_count, seed=seed, work=work
        )

        contact = settings.contact
        if not {contact.contact_from, contact.contact_to} <= set(model.cells.names):
            contact = contact.model_copy(update=_NO_CONTACT_PAIR)
        replicates = ReplicateInput.from_ensemble(ensemble, model.cells)
        source = SourceInput.from_model(stored_model).apply_type_counts(
            self.workspace, ensemble.manifest, work
        )
        comparison = compare_inputs(source, replicates, contact, work)

        notes = self._collect_notes(region, model, ensemble)
        parameters = model.parameters
        homogeneity = parameters.homogeneity
        is_homogeneous = homogeneity and homogeneity.is_homogeneous
        return RegionResult(
            seed=seed,
            model_id=stored_model.id,
            ensemble_id=ensemble.id,
            type_counts=model.cells.type_counts,
            area_mm2=model.window.area / 1e6,
            volume_mm3=compute_volume_mm3(model.window),
            homogeneity_p=homogeneity.p_value if homogeneity else None,
            patches=None if is_homogeneous else (parameters.patch_length, parameters.patch_smoothness),
            passes=comparison.passes,
            verdict=comparison.verdict,
            mean_z=comparison.mean_z,
            limit=comparison.limit,
            group_z={group.name: group.mean_z for group in comparison.groups},
            group_limits={group.name: group.limit for group in comparison.groups},
            degree_ratio=comparison.degree.ratio,
            variety=comparison.variety,
            contact=ContactSchema.from_core(comparison.contacts[0]) if contact.get_pairs() else None,
            notes=list(notes),
            note_codes=[note.code for note in notes],
            left_out=region.reading.left_out,
        )

    def _collect_notes(self, region: Region, model: Model, ensemble: Ensemble) -> list[Note]:
        """Return the notes from reading, fitting and generation, in that order."""
        generate = self.settings.generate
        # In a cohort the pair also selects the contact to compare, so it must not be reported as ignored
        # when contact_scale is unset.
        option_notes = generate.model_copy(update=_NO_CONTACT_PAIR).make_notes(model)
        type_notes = describe_vanished_types(model, generate.to_recipe(), ensemble.manifest.type_counts)
        section_notes = describe_section_assumptions(model, ensemble.manifest.recipe, ensemble.cells_per_mm3)
        return [*region.notes, *model.flags, *option_notes, *type_notes, *section_notes]
