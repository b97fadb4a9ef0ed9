"""The source and the replicates of a comparison, loaded from a model, an ensemble, a directory or a file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit.layer_coordinate import fit_layer_coordinate
from tissue_core.generate.perturbation.type_counts import edit_source
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.sections import Sectioning
from tissue_core.limits import MAX_REPLICATES
from tissue_core.model import LayerCoordinate
from tissue_core.outline import estimate_valid_spacing, outline
from tissue_core.recipe import Recipe
from tissue_core.statistics import Comparison, ContactRule, compare
from tissue_core.window import Window
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.contact import ContactOptions
from tissue_tools.plotting import SHOWN_REPLICATE_COUNT
from tissue_tools.readers import TABLE_SUFFIXES, ReadOptions, Region, read_region
from tissue_tools.storage.ensemble_store import CSV_HEADER, Ensemble, Manifest, compute_cells_digest
from tissue_tools.storage.model_store import StoredModel, get_model_path, open_model

MAX_READING_NOTES = 8  # about the replicates' files, of which there may be thousands


@dataclass(frozen=True)
class SourceInput:
    """The source of a comparison.

    Attributes
    ----------
    name : str
        Its name in the report.
    cells : Cells
        The cells as they were read.
    cells_with_radii : Cells
        The same cells, with the radii that a model supplies if the file has none.
    window : Window
    notes : list of str
        What reading assumed or dropped.
    stored_model : StoredModel or None
        None if the source is a table.
    edited_cells : Cells or None
        The cells after the edit that the replicates' `type_counts` requests, with radii.
    section_thickness : float or None
        In µm, if the source is a table and it is known.
    """

    name: str
    cells: Cells
    cells_with_radii: Cells
    window: Window
    notes: list[str]
    stored_model: StoredModel | None = None
    edited_cells: Cells | None = None
    section_thickness: float | None = None

    @classmethod
    def from_model(cls, stored: StoredModel) -> Self:
        """Return the region to which a stored model was fitted."""
        model = stored.model
        return cls(
            stored.source, model.cells, model.cells_with_radii, model.window, [*stored.reading_notes], stored
        )

    @classmethod
    def from_region(cls, name: str, region: Region, work: Work) -> Self:
        """Return a region that was read from a table. Its window is its mask, or else its outline."""
        work.check()
        window = region.window or outline(region.cells, work)
        return cls(
            name,
            region.cells,
            region.cells,
            window,
            list(region.notes),
            section_thickness=region.section_thickness,
        )

    @property
    def sectioning(self) -> Sectioning:
        """How a flat source samples its tissue."""
        if self.stored_model:
            return self.stored_model.model.sectioning
        return Sectioning.from_cells(self.cells, self.section_thickness)

    def describe_section(self) -> tuple[Sectioning, LayerCoordinate]:
        """Return how a flat source samples its tissue, and its layers. For a table, both are estimated."""
        if self.stored_model:
            return self.sectioning, self.stored_model.model.parameters.layer_coordinate
        exemplar = Exemplar.from_cells(self.cells, self.window, estimate_valid_spacing(self.cells))
        return self.sectioning, fit_layer_coordinate(exemplar)

    def apply_type_counts(self, workspace: Workspace, manifest: Manifest, work: Work) -> Self:
        """Return this source with `edited_cells`, if the ensemble of `manifest` requests other counts.

        The edit depends on the seed of the ensemble's model. If that is neither this source nor in
        `workspace`, the source is returned unchanged, and the verdict says what is not judged.
        """
        if not manifest.recipe.type_counts or manifest.source_digest != compute_cells_digest(self.cells):
            return self
        if self.stored_model and self.stored_model.id == manifest.model_id:
            model = self.stored_model.model
        elif get_model_path(workspace, manifest.model_id).exists():
            model = open_model(workspace, manifest.model_id).model
        else:
            return self
        return replace(self, edited_cells=edit_source(model, manifest.recipe, work))


@dataclass(frozen=True)
class ReplicateInput:
    """The replicates of a comparison. Iteration loads them one at a time.

    Attributes
    ----------
    name : str
        The ensemble id, or the name of the directory or file.
    file_names : list of str
        One for each replicate.
    is_native_format : bool
        Whether all files have the header of this package's replicate CSV.
    preloaded : list of Cells
        The first few replicates, which plots show. Only these stay in memory.
    load_replicate : callable
        Maps a replicate's index to its cells.
    window : Window or None
        The replicates' window, if it is known.
    recipe : Recipe or None
        The generation settings, if the replicates were generated from this source.
    notes : list of str
        Notes for the user. Loading a replicate may append to them.
    """

    name: str
    file_names: list[str]
    is_native_format: bool
    preloaded: list[Cells]
    load_replicate: Callable[[int], Cells]
    window: Window | None
    recipe: Recipe | None
    notes: list[str]

    def __iter__(self) -> Iterator[Cells]:
        remaining_indices = range(len(self.preloaded), len(self.file_names))
        return chain(self.preloaded, map(self.load_replicate, remaining_indices))

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble, source: Cells) -> Self:
        """Return a stored ensemble. Its recipe applies only if it was generated from the cells `source`."""
        is_same_source = ensemble.manifest.source_digest == compute_cells_digest(source)
        different_source_note = (
            f"These replicates were made from {ensemble.manifest.model_id}, whose cells differ from this "
            "source as it was read. To compare them with their own source, give that id as `source`."
        )
        return cls(
            name=ensemble.id,
            file_names=[ensemble.get_csv_path(index).name for index in range(len(ensemble))],
            is_native_format=True,
            preloaded=[ensemble.cells(index) for index in range(min(len(ensemble), SHOWN_REPLICATE_COUNT))],
            load_replicate=ensemble.cells,
            window=ensemble.window,
            recipe=ensemble.manifest.recipe if is_same_source else None,
            notes=[] if is_same_source else [different_source_note],
        )

    @classmethod
    def from_files(
        cls, workspace: Workspace, path: Path, reading: ReadOptions, work: Work, files: Sequence[Path] = ()
    ) -> Self:
        """Return replicates that are read from cell tables.

        Parameters
        ----------
        workspace : Workspace
            Decides which paths may be read.
        path : Path
            A cell table, or a directory of them.
        reading : ReadOptions
            Applies to every table that is not in the native format.
        work : Work
            Threads and cancellation.
        files : sequence of Path
            The tables to read, if not those that `path` implies.

        Returns
        -------
        ReplicateInput
        """
        files = files or (_list_tables(path) if path.is_dir() else [path])
        is_native = [_has_native_header(workspace.resolve_input_path(file)) for file in files]
        notes: list[str] = []
        reported_notes: set[str] = set()

        def read_replicate(index: int) -> Region:
            file = files[index]
            # Native files are in µm and have their final type names, whatever options the source needed.
            options = ReadOptions(um_per_unit=1, region="*") if is_native[index] else reading
            try:
                # The comparison itself judges their spacing, against a source that may have close cells too.
                region = read_region(
                    str(file), options, workspace.resolve_input_path, work, allows_close_cells=True
                )
            except TissueError as error:
                raise TissueError(f"In the replicates, {file.name}: {error}") from None
            for note in region.notes:
                if note not in reported_notes and len(notes) <= MAX_READING_NOTES:
                    is_full = len(notes) == MAX_READING_NOTES
                    notes.append("Further replicates have notes too." if is_full else f"{file.name}: {note}")
                    reported_notes.add(note)
            return region

        first_regions = [read_replicate(index) for index in range(min(len(files), SHOWN_REPLICATE_COUNT))]
        return cls(
            name=path.name,
            file_names=[file.name for file in files],
            is_native_format=all(is_native),
            preloaded=[region.cells for region in first_regions],
            load_replicate=lambda index: read_replicate(index).cells,
            window=first_regions[0].window,
            recipe=None,
            notes=notes,
        )


def compare_inputs(
    source: SourceInput, replicates: ReplicateInput, contact: ContactOptions, work: Work
) -> Comparison:
    """Run the core's comparison on loaded inputs.

    Parameters
    ----------
    source : SourceInput
    replicates : ReplicateInput
    contact : ContactOptions
        The contact rule, and any pair of types whose contact must match.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    Comparison
    """
    cells = source.cells_with_radii if contact.touching else source.cells
    edited_cells = source.edited_cells
    if edited_cells is not None and cells.radius is None:  # radii that a model supplied are not judged
        edited_cells = replace(edited_cells, radius=None)
    needs_sections = replicates.preloaded[0].is_volume and not cells.is_volume
    sectioning, layers = source.describe_section() if needs_sections else (None, LayerCoordinate())
    return compare(
        cells,
        source.window,
        replicates,
        replicate_window=replicates.window,
        recipe=replicates.recipe,
        edited_source=edited_cells,
        pairs=contact.get_pairs(),
        contact=ContactRule(radius=contact.contact_radius, touching=contact.touching),
        sectioning=sectioning,
        layers=layers,
        labels=replicates.file_names,
        total=len(replicates.file_names),
        work=work,
    )


def _has_native_header(path: Path) -> bool:
    """Return whether the file's first line is the header of this package's replicate CSV."""
    with path.open("rb") as file:
        return file.readline(len(CSV_HEADER) + len(b"\r\n")).strip() == CSV_HEADER


def _list_tables(directory: Path) -> list[Path]:
    """Return the cell tables in `directory`. If any are named replicate_*, omit the others as controls."""
    visible_paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    tables = sorted(path for path in visible_paths if path.name.lower().endswith(TABLE_SUFFIXES))
    tables = [path for path in tables if path.name.startswith("replicate_")] or tables
    if not 0 < len(tables) <= MAX_REPLICATES:
        raise TissueError(
            f"The directory {directory} holds {len(tables):,} cell tables. As `replicates`, give a directory "
            f"of 1 to {MAX_REPLICATES:,} tables, one table, or an ensemble_id."
        )
    return tables
