"""The writer of PhysiCell exports: NAME.csv, NAME.xml and the directory output/NAME for each tissue."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.export.samples import SOURCE_ARM, Sample
from tissue_tools.export.writer import ManifestEntry, WriteResult, write_samples
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.export import ExportOptions

from .agents import JITTER_UM, encode_cell_table, make_agents
from .cell_definitions import derive_definition_names, map_to_user_definitions
from .custom_data import build_custom_columns
from .diagnostics import inspect_settings
from .dimensions import convert_to_2d, convert_to_3d
from .settings import DEFAULT_VOLUME_UM3, Settings
from .transformations import rescale_target_volumes
from .user_settings import import_user_settings

type _DomainKey = tuple[int, bool]  # a region's index, and whether the tissues are volumes

_SEED_MODULUS = 2**31  # PhysiCell projects read the seed into a C int


@dataclass(frozen=True)
class _CellFileSummary:
    """The properties of a written cell file that the settings, the manifest and the notes depend on."""

    cell_count: int
    is_volume: bool
    jittered_count: int
    offset: Floats  # shape (3,), µm
    max_coordinates: Floats  # the maximum absolute x, y and z of a cell centre, shape (3,), µm
    max_radius: float
    median_volumes: dict[str, float]  # µm³, by definition
    custom_variables: list[str] | None  # those written; None if the tissue has no measurements


@dataclass(frozen=True)
class RunWriter:
    """Writes tissues as PhysiCell runs.

    Attributes
    ----------
    options : ExportOptions
        Its `volumes` and `type_map` apply.
    seed : int
        The seed of the first run. Each further run adds 1.
    user_settings : Settings, optional
        The user's settings, which `write` modifies. Without them, default settings are generated.
    user_directory : Path, optional
        The directory of the user's settings file.
    """

    options: ExportOptions
    seed: int
    user_settings: Settings | None = None
    user_directory: Path | None = None

    @classmethod
    def from_options(cls, workspace: Workspace, options: ExportOptions, seed: int) -> Self:
        """Create a writer, and read `options.settings_xml` if it is given.

        Parameters
        ----------
        workspace : Workspace
            Determines which paths may be read.
        options : ExportOptions
            The options of the export.
        seed : int
            The seed of the first run.

        Returns
        -------
        RunWriter
        """
        if options.settings_xml:
            path = workspace.resolve_input_path(options.settings_xml).resolve()
            return cls(options, seed, Settings.from_file(path), path.parent)
        if options.type_map:
            raise TissueError(
                f"type_map maps to {format_names(dict.fromkeys(options.type_map.values()))}, but there is no "
                "settings_xml to define them. Give that file, or omit type_map. To merge types, give "
                "type_map when fitting."
            )
        if options.volumes == "definitions":
            raise TissueError(
                'volumes="definitions" takes the volumes from settings_xml, which is missing. Give that '
                "file, or omit volumes."
            )
        return cls(options, seed)

    def write(self, samples: Sequence[Sample], directory: Path, work: Work) -> WriteResult:
        """Write the cell files, then the settings, whose domain and volumes depend on all cells.

        Parameters
        ----------
        samples : sequence of Sample
            The tissues to write.
        directory : Path
            The existing output directory.
        work : Work
            Threads, progress and cancellation.

        Returns
        -------
        WriteResult
        """
        definitions = self._map_definitions(samples)
        summaries = write_samples(
            lambda sample: self._write_cell_file(sample, definitions, directory), samples, work
        )
        median_volumes = _pool_median_volumes(summaries, definitions)
        has_volumes = any(summary.is_volume for summary in summaries)
        has_slabs = any(summary.max_coordinates[2] and not summary.is_volume for summary in summaries)

        settings = self.user_settings or Settings.from_template(
            {name: median_volumes.get(name, DEFAULT_VOLUME_UM3) for name in definitions.values()},
            is_2d=not (has_volumes or has_slabs),
        )
        if settings.is_2d and has_slabs:
            raise TissueError(
                "The replicates have a thickness, but domain/use_2D in settings_xml is true. "
                "Generate them with thickness=0, or set use_2D to false."
            )
        notes = [self._describe_volumes()]
        if self.user_directory is not None:
            notes += import_user_settings(settings, self.user_directory, directory, self.options.volumes)
        declared_volumes = settings.get_volumes()
        if self.user_settings and self.options.volumes != "definitions":
            notes += rescale_target_volumes(settings, median_volumes, directory)

        settings_by_kind = {False: settings}  # by whether the tissue is a volume
        if has_volumes:
            settings_by_kind[True], conversion_notes = convert_to_3d(settings)
            notes += conversion_notes
            if not has_slabs and not all(summary.is_volume for summary in summaries):
                settings_by_kind[False] = convert_to_2d(settings)
        notes += inspect_settings(
            settings_by_kind[has_volumes], cells_are_flat=not (has_volumes or has_slabs)
        )

        domain_settings = self._fit_domains(settings_by_kind, samples, summaries)
        entries: list[ManifestEntry] = []
        for index, (sample, summary) in enumerate(zip(samples, summaries, strict=True)):
            work.check()
            seed = (self.seed + index) % _SEED_MODULUS
            run_settings = domain_settings[sample.region_index, summary.is_volume]
            entry = _write_settings_file(sample.name, run_settings, seed, directory)
            entries.append(entry | {"n_cells": summary.cell_count, "offset_um": summary.offset.tolist()})

        # Shape (n_domains, 3, 2): the lower and upper bound of each axis.
        domains = np.array([expanded.get_domain() for expanded in domain_settings.values()])
        result_fields: dict[str, Any] = {
            "domain_um": np.ptp(domains, axis=2).max(axis=0).tolist(),
            "renamed": {cell_type: name for cell_type, name in definitions.items() if cell_type != name},
            "volumes_um3": {name: round_significant(volume) for name, volume in median_volumes.items()},
        }
        if self.user_settings:
            result_fields["settings_volumes_um3"] = {
                name: round_significant(declared_volumes[name]) for name in median_volumes
            }
            if (domains != settings.get_domain()).any():
                notes.append(
                    "The domain of settings_xml did not contain every cell, so the copies adjust it."
                )
        notes += _describe_cell_files(samples, summaries, has_slabs=has_slabs)

        ids = {name: element.get("ID") for name, element in settings.definitions.items()}
        cell_definitions = {
            cell_type: {"name": name, "ID": ids[name]} for cell_type, name in definitions.items()
        }
        next_step = (
            "To run them all, the user types in a terminal: tissue-replicates simulate DIRECTORY --physicell "
            f"/path/to/project. Or one at a time, from `directory`: /path/to/project {samples[0].name}.xml. "
            "Then compare_outcomes reads the runs."
        )
        return WriteResult(entries, next_step, notes, {"cell_definitions": cell_definitions}, result_fields)

    def _map_definitions(self, samples: Sequence[Sample]) -> dict[str, str]:
        """Map types to definitions once for all samples, so that a type has the same ID in every run."""
        type_names = sorted({name for sample in samples for name in sample.type_counts})
        if self.user_settings is None:
            return derive_definition_names(type_names)
        populated_types = [
            name for name in type_names if any(sample.type_counts.get(name) for sample in samples)
        ]
        definition_names = list(self.user_settings.definitions)
        return map_to_user_definitions(type_names, populated_types, definition_names, self.options.type_map)

    def _write_cell_file(
        self, sample: Sample, definitions: Mapping[str, str], directory: Path
    ) -> _CellFileSummary:
        """Write NAME.csv. `definitions` may omit only types without cells."""
        cells = sample.load_cells()
        agents = make_agents(cells, self.options.volumes)
        definition_names, definition_by_type = np.unique(
            [definitions.get(name, name) for name in cells.names], return_inverse=True
        )
        definition_indices = definition_by_type[cells.types]  # shape (n_cells,)
        variables = self.user_settings.custom_variables if self.user_settings else ()
        custom_columns = build_custom_columns(cells.measurements, variables) if cells.measurements else {}
        table = encode_cell_table(
            agents,
            definition_indices,
            definition_names.tolist(),
            list(custom_columns.values()),
            with_volumes=self.options.volumes != "definitions",
        )
        (directory / f"{sample.name}.csv").write_bytes(table)

        volumes = agents.volume
        return _CellFileSummary(
            cell_count=len(cells),
            is_volume=cells.is_volume,
            jittered_count=agents.jittered_count,
            offset=agents.offset,
            max_coordinates=np.abs(agents.xyz).max(axis=0),
            max_radius=float(agents.radius.max()),
            median_volumes={
                str(definition_names[index]): float(np.median(volumes[definition_indices == index]))
                for index in np.unique(definition_indices)
            },
            custom_variables=list(custom_columns) if cells.measurements else None,
        )

    def _fit_domains(
        self,
        settings_by_kind: Mapping[bool, Settings],
        samples: Sequence[Sample],
        summaries: Sequence[_CellFileSummary],
    ) -> dict[_DomainKey, Settings]:
        """Return settings with a domain whose wall touches no cell of any arm that shares it."""
        settings = settings_by_kind[False]
        declared_volumes = settings.get_volumes() if self.options.volumes == "definitions" else None
        half_widths: dict[_DomainKey, Floats] = {}  # each of shape (3,)
        for sample, summary in zip(samples, summaries, strict=True):
            max_radius = summary.max_radius
            if declared_volumes:
                max_volume = max(declared_volumes[name] for name in summary.median_volumes)
                max_radius = np.cbrt(max_volume * 3 / (4 * np.pi))
            key = sample.region_index, summary.is_volume
            half_widths[key] = np.maximum(half_widths.get(key, 0), summary.max_coordinates + max_radius)
        domain_settings = {
            key: settings_by_kind[key[1]].expand_domain(widths) for key, widths in half_widths.items()
        }
        if settings.has_substrate_file and any(
            expanded.get_domain() != settings.get_domain() for expanded in domain_settings.values()
        ):
            x, y, z = np.ceil(np.max(list(half_widths.values()), axis=0))
            z_extent = "" if settings.is_2d else f", and z within ±{z:g} µm"
            raise TissueError(
                f"The cells need x within ±{x:g} and y within ±{y:g} µm{z_extent}, beyond the domain of "
                "settings_xml, whose substrates start from a file made for that domain. Enlarge both, or "
                "disable that file."
            )
        return domain_settings

    def _describe_volumes(self) -> str:
        """Return the note that says how the cells' volumes were chosen."""
        if self.options.volumes == "definitions":
            return (
                "Cells have the volumes of settings_xml. If those exceed the measured volumes, cells push "
                "each other apart and contacts are soon lost."
            )
        origin = "from its radius" if self.options.volumes == "measured" else "shrunk to no overlap"
        remark = 'volumes="definitions" keeps yours.' if self.user_settings else "Division and death are off."
        return f"Coordinates are centred, and each cell has its own volume, {origin}. {remark}"


def _pool_median_volumes(
    summaries: Sequence[_CellFileSummary], definitions: Mapping[str, str]
) -> dict[str, float]:
    """Return the median of the tissues' median volumes in µm³, for each definition that has cells."""
    volumes = {}
    for name in definitions.values():
        if medians := [
            summary.median_volumes[name] for summary in summaries if name in summary.median_volumes
        ]:
            volumes[name] = float(np.median(medians))
    return volumes


def _write_settings_file(name: str, settings: Settings, seed: int, directory: Path) -> ManifestEntry:
    """Write `name`.xml and create the run's output directory."""
    output_directory = f"output/{name}"
    # PhysiCell copies some inputs into the output directory before it creates that directory.
    (directory / output_directory).mkdir(parents=True)
    settings.configure_run(f"{name}.csv", output_directory, seed)
    (directory / f"{name}.xml").write_bytes(settings.to_bytes())
    return {"files": [f"{name}.csv", f"{name}.xml"], "output": output_directory, "seed": seed}


def _describe_cell_files(
    samples: Sequence[Sample], summaries: Sequence[_CellFileSummary], *, has_slabs: bool
) -> Iterator[str]:
    """Yield notes on moved and omitted cells, on the measurements written, and on a flat source."""
    if jittered_count := sum(summary.jittered_count for summary in summaries):
        yield (
            f"{jittered_count} cells at the same position as another were moved by about {JITTER_UM} µm, so "
            "that PhysiCell can separate them."
        )
    variable_lists = [
        summary.custom_variables for summary in summaries if summary.custom_variables is not None
    ]
    if variable_lists:
        variables = format_names(dict.fromkeys(chain(*variable_lists))) or "none"
        yield f"Measurements that settings_xml defines as custom data were written: {variables}."
    if outlier_count := sum(sample.outlier_count for sample in samples):
        yield f"Source cells far outside the tissue were left out, to keep the domain small: {outlier_count}."
    if has_slabs and any(sample.arm == SOURCE_ARM for sample in samples):
        yield "The source is flat and the replicates have a thickness, so the source is more crowded."
    flat_arms = dict.fromkeys(
        sample.arm for sample, summary in zip(samples, summaries, strict=True) if not summary.is_volume
    )
    if flat_arms and not has_slabs and any(summary.is_volume for summary in summaries):
        yield (
            f"The flat tissues of {format_names(flat_arms)} run in 2D, and the volumes in 3D. They have "
            "different numbers of cells, so compare fractions and not counts."
        )
