"""An export of this package as the replicates of a comparison, in the source's coordinates and type names."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.export.manifest import Export, TissueEntry, find_export
from tissue_tools.export.samples import REPLICATE_ARM, SOURCE_ARM
from tissue_tools.framework.workspace import Workspace
from tissue_tools.readers import ReadOptions
from tissue_tools.storage.ensemble_store import compute_cells_digest

from .inputs import ReplicateInput, SourceInput


@dataclass(frozen=True)
class ExportInput:
    """The tissues of an export that a path refers to.

    Attributes
    ----------
    export : Export
    path : Path
        The export's directory, one tissue's file, or a snapshot of one tissue's simulation.
    tissues : list of TissueEntry
        All replicates for the directory, and else the one tissue.
    """

    export: Export
    path: Path
    tissues: list[TissueEntry]

    @classmethod
    def find(cls, workspace: Workspace, path: Path) -> Self | None:
        """Return what `path` refers to, or None if it is not part of an export."""
        if path.is_dir():
            export = find_export(workspace, path)
            if not export:
                return None
            return cls(
                export, path, [entry for entry in export.manifest.tissues if entry.arm == REPLICATE_ARM]
            )
        # A tissue's file is at <export>/<file>, and a snapshot at <export>/output/<tissue>/<file>.
        for directory in path.parents[0:3:2]:
            if export := find_export(workspace, directory):
                for tissue in export.manifest.tissues:
                    is_tissue_file = path in [export.directory / name for name in tissue.files]
                    is_snapshot = path.parent == export.directory / "output" / tissue.name
                    if is_tissue_file or is_snapshot:
                        return cls(export, path, [tissue])
        return None

    def align_with_source(
        self, workspace: Workspace, source: SourceInput, reading: ReadOptions, work: Work
    ) -> tuple[SourceInput, ReplicateInput]:
        """Load the tissues, undoing the export's translation and its renaming of types.

        Parameters
        ----------
        workspace : Workspace
        source : SourceInput
        reading : ReadOptions
            Its `region` selects one of an export of several regions. The export decides units and
            measurements.
        work : Work
            Threads and cancellation.

        Returns
        -------
        source : SourceInput
            With the types that the export merged also merged.
        replicates : ReplicateInput
        """
        source_digest = compute_cells_digest(source.cells)
        tissues = self._select_region(source_digest, reading.region)
        files = [self.path / tissue.files[0] for tissue in tissues] if self.path.is_dir() else [self.path]
        # PhysiCell's files hold only some measurements, as custom variables of the simulation.
        has_measurements = source.cells.measurements and not self.export.manifest.cell_definitions
        reading = reading.model_copy(
            update={
                "um_per_unit": 1,
                "region": "*",
                "measurements": ["*"] if has_measurements else None,
                "measurements_layer": None,
                "measurements_table": None,
            }
        )
        exported = ReplicateInput.from_files(workspace, self.path, reading, work, files)
        has_mask = exported.window is not None
        source_type_map, export_type_map = _build_type_maps(self.export, source.cells)

        # The ensemble's window and recipe do not describe the source arm, nor a snapshot of a simulation.
        is_as_generated = (
            files[0].parent == self.export.directory and tissues[0].arm != SOURCE_ARM and not has_mask
        )
        manifest = self.export.find_ensemble_manifest(tissues[0]) if is_as_generated else None

        def restore_tissue(cells: Cells, index: int) -> Cells:
            if manifest:  # the reader may take a very thin volume for a section
                cells = replace(cells, is_volume=manifest.volume is not None)
            # A mask is in the file's coordinates, so the cells must stay in those.
            offset = np.zeros(3) if has_mask else np.array(tissues[index].offset_um)
            moved = cells.with_positions(cells.positions + offset[: cells.dimensions])
            return _rename_types(moved, export_type_map)

        replicates = replace(
            exported,
            preloaded=[restore_tissue(cells, index) for index, cells in enumerate(exported.preloaded)],
            load_replicate=lambda index: restore_tissue(exported.load_replicate(index), index),
            window=manifest.to_window() if manifest else exported.window,
            recipe=manifest.recipe if manifest and manifest.source_digest == source_digest else None,
        )

        if manifest:
            source = source.apply_type_counts(workspace, manifest, work)
        if merged_types := {old: new for old, new in source_type_map.items() if old != new}:
            new_names = format_names(sorted(set(merged_types.values())))
            replicates.notes.append(
                f"As in the export, the source's {format_names(merged_types)} became {new_names}."
            )
            source = replace(
                source,
                cells=_rename_types(source.cells, merged_types),
                cells_with_radii=_rename_types(source.cells_with_radii, merged_types),
                edited_cells=source.edited_cells and _rename_types(source.edited_cells, merged_types),
            )
        return source, replicates

    def _select_region(self, source_digest: str, region: str | None) -> list[TissueEntry]:
        """Return the tissues of `region`, or by default of the region that was generated from the source."""
        tissue_by_region = {tissue.region: tissue for tissue in self.tissues}
        if len(tissue_by_region) == 1:
            return self.tissues
        manifests = {
            name: self.export.find_ensemble_manifest(entry) for name, entry in tissue_by_region.items()
        }
        matching_regions = (
            name
            for name, manifest in manifests.items()
            if manifest and manifest.source_digest == source_digest
        )
        region = region or next(matching_regions, None)
        if region not in tissue_by_region:
            problem = "none was made from this source" if region is None else f"none is named {region!r}"
            raise TissueError(
                f"The export holds several regions, and {problem}. Give replicates_region, one of "
                f"{format_names(tissue_by_region)}."
            )
        return [tissue for tissue in self.tissues if tissue.region == region]


def _build_type_maps(export: Export, source: Cells) -> tuple[dict[str, str], dict[str, str]]:
    """Return maps to common type names: from the source's types, and from the export's cell definitions.

    A definition that holds one type takes that type's name. One that merges several keeps its name, with a
    suffix if the first rule gave that name to another definition.
    """
    definitions = export.manifest.cell_definitions
    definition_by_type = {name: entry.name for name, entry in definitions.items() if name in source.names}
    member_counts = Counter(entry.name for entry in definitions.values())
    single_types = {
        definition: name for name, definition in definition_by_type.items() if member_counts[definition] == 1
    }
    export_type_map = {
        definition: f"{definition} (merged)" if definition in single_types.values() else definition
        for definition in definition_by_type.values()
    } | single_types
    source_type_map = {name: export_type_map[definition] for name, definition in definition_by_type.items()}
    return source_type_map, export_type_map


def _rename_types(cells: Cells, type_map: Mapping[str, str]) -> Cells:
    """Return `cells` with the types in `type_map` renamed, merging those that get the same name."""
    new_names, new_indices = np.unique(
        [type_map.get(name, name) for name in cells.names], return_inverse=True
    )
    return replace(cells, types=new_indices[cells.types], names=tuple(new_names.tolist()))
