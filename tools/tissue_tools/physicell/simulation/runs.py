"""One run of an export, validated from PhysiCell's output files, however it was started.

The errors about a single run are short phrases, because results list them as the reason for its exclusion.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_tools.export.manifest import Export, TissueEntry
from tissue_tools.framework.workspace import Workspace
from tissue_tools.physicell.export.diagnostics import inspect_settings
from tissue_tools.physicell.export.settings import Settings
from tissue_tools.readers.snapshot import Snapshot
from tissue_tools.readers.table import translate_parser_errors

INITIAL_SNAPSHOT_NAME = "initial.xml"
FINAL_SNAPSHOT_NAME = "final.xml"
_FIRST_PERIODIC_SNAPSHOT_NAME = "output00000000.xml"
_TYPE_COLUMN_INDEX = 3  # in the cell file, after x, y and z


@dataclass(frozen=True)
class FinishedRun:
    """The validated output of a run.

    Attributes
    ----------
    settings : Settings
        The settings at launch.
    first_snapshot : Snapshot
        The state at time 0.
    launch_snapshot : Snapshot
        initial.xml, which is later than `first_snapshot` if the run was resumed from a checkpoint.
    final_snapshot : Snapshot
        final.xml.
    end_time : float
        The settings' max_time. The time of `final_snapshot` exceeds it by up to one step.
    extra_cell_count : int
        The number of initial cells that the project created in addition to those of the cell file.
    cells_are_flat : bool
        Whether all cells start at the same z.
    """

    settings: Settings
    first_snapshot: Snapshot
    launch_snapshot: Snapshot
    final_snapshot: Snapshot
    end_time: float
    extra_cell_count: int
    cells_are_flat: bool


@dataclass(frozen=True)
class Run:
    """The input and output paths of the simulation of one exported tissue.

    Attributes
    ----------
    workspace : Workspace
        Determines which paths may be read.
    export_directory : Path
        The working directory of the run.
    tissue : TissueEntry
        Its entry in the export's manifest.
    output_directory : Path
        The settings' save/folder.
    thread_count : int
        The settings' omp_num_threads.
    input_files : tuple of str
        Paths relative to `export_directory`. The settings file is first.
    parameter_files : tuple of str
        Those of `input_files` that user parameters name.
    """

    workspace: Workspace
    export_directory: Path
    tissue: TissueEntry
    output_directory: Path
    thread_count: int
    input_files: tuple[str, ...]
    parameter_files: tuple[str, ...] = ()

    @classmethod
    def from_tissue(cls, workspace: Workspace, directory: Path, tissue: TissueEntry) -> Self:
        """Read the paths of `tissue` from its current settings in `directory`, since users edit them."""
        settings_name = f"{tissue.name}.xml"
        try:
            settings = Settings.from_file(workspace.resolve_input_path(directory / settings_name))
        except TissueError:  # `validate_output` reports this
            return cls(workspace, directory, tissue, directory / "output" / tissue.name, 1, (settings_name,))
        parameter_files = tuple(settings.find_parameter_files(directory))
        return cls(
            workspace,
            directory,
            tissue,
            output_directory=directory / settings.root.findtext("save/folder", "").strip(),
            thread_count=settings.thread_count,
            input_files=(settings_name, f"{tissue.name}.csv", *settings.find_input_files(), *parameter_files),
            parameter_files=parameter_files,
        )

    @property
    def name(self) -> str:
        """The name of the tissue, which is the stem of its files."""
        return self.tissue.name

    @property
    def settings_name(self) -> str:
        """The name of the settings file."""
        return self.input_files[0]

    @property
    def final_snapshot_path(self) -> Path:
        """The snapshot that PhysiCell writes when the run ends."""
        return self.output_directory / FINAL_SNAPSHOT_NAME

    def validate_output(self) -> FinishedRun:
        """Check that the run loaded every cell inside the domain and reached its end time.

        Returns
        -------
        FinishedRun

        Raises
        ------
        TissueError
            With a short reason, if the output is missing, damaged or incomplete.
        """
        settings = self._read_launch_settings()
        first = launch = self._read_snapshot(INITIAL_SNAPSHOT_NAME, reason_if_missing="no output")
        if launch.time > settings.diffusion_step / 2:
            reason = f"resumed at {launch.time:g} {launch.time_unit}, and has no snapshot of time 0"
            first = self._read_snapshot(_FIRST_PERIODIC_SNAPSHOT_NAME, reason_if_missing=reason)
            if first.time > settings.diffusion_step / 2:
                raise TissueError(reason)
        initial_cells = read_cells_in_domain(first, settings)
        if outside_count := len(_load_cells(first)) - len(initial_cells):
            raise TissueError(f"{outside_count:,} cells start outside the domain")
        extra_cell_count = self._count_extra_cells(first)

        final = self._read_snapshot(FINAL_SNAPSHOT_NAME, reason_if_missing="unfinished")
        if final.created_at < launch.created_at:  # written by an earlier run
            raise TissueError("unfinished")
        end_time = settings.get_number("overall/max_time")
        if final.time < end_time - settings.diffusion_step:
            raise TissueError(f"stopped at {final.time:g} of {end_time:g} {final.time_unit}")
        _load_cells(final)  # raises if the matrix is damaged
        cells_are_flat = initial_cells["z"].n_unique() == 1
        return FinishedRun(settings, first, launch, final, end_time, extra_cell_count, cells_are_flat)

    def read_snapshots(self, finished: FinishedRun) -> dict[float, Snapshot]:
        """Read the run's snapshots, except those that an earlier run left in the output directory.

        Parameters
        ----------
        finished : FinishedRun
            The result of `validate_output`.

        Returns
        -------
        dict
            Snapshots by simulated time, in increasing order.
        """
        first, launch = finished.first_snapshot, finished.launch_snapshot
        snapshots = {0.0: first, finished.end_time: finished.final_snapshot}
        tolerance = finished.settings.diffusion_step / 2
        for path in sorted(self.output_directory.glob("output[0-9]*[0-9].xml")):
            snapshot = self._read_snapshot(path.name)
            segment_start = launch if snapshot.time > launch.time else first
            is_current = snapshot.created_at >= segment_start.created_at
            if is_current and tolerance < snapshot.time < finished.end_time - tolerance:
                snapshots[float(f"{snapshot.time:.6g}")] = snapshot
        return dict(sorted(snapshots.items()))

    def read_version(self) -> str:
        """Return the PhysiCell version that wrote a finished run's final snapshot."""
        return ElementTree.parse(self.final_snapshot_path).findtext("metadata/software/version", "").strip()

    def _read_snapshot(self, name: str, reason_if_missing: str = "damaged") -> Snapshot:
        """Read the snapshot `name` in the output directory."""
        try:
            path = self.workspace.resolve_input_path(self.output_directory / name)
        except TissueError:
            raise TissueError(reason_if_missing) from None
        try:
            return Snapshot.read(path, self.workspace.resolve_input_path)
        except TissueError:
            raise TissueError(f"{name} is damaged, or its cells are missing") from None

    def _read_launch_settings(self) -> Settings:
        """Read the copy of the settings in the output directory, or else the current settings."""
        for directory in (self.output_directory, self.export_directory):
            with suppress(TissueError):
                return Settings.from_file(self.workspace.resolve_input_path(directory / self.settings_name))
        raise TissueError(f"{self.settings_name} is missing or damaged")

    def _count_extra_cells(self, first_snapshot: Snapshot) -> int:
        """Return how many more cells the run started with than its cell file has.

        Raises a TissueError if any are missing, since PhysiCell skips invalid cells without failing.
        """
        cell_file = f"{self.name}.csv"
        try:
            with translate_parser_errors("CSV"):
                data = self.workspace.resolve_input_path(self.export_directory / cell_file).read_bytes()
                table = pl.read_csv(data, columns=[_TYPE_COLUMN_INDEX], infer_schema=False, quote_char=None)
                expected_counts = _count_types(table.to_series())
        except TissueError:
            raise TissueError(f"{cell_file} is missing or damaged") from None
        loaded_counts = _count_types(_load_cells(first_snapshot)["type"])
        if not first_snapshot.type_names:  # the snapshot has numeric types, so only the totals are comparable
            expected_counts = Counter({"all": expected_counts.total()})
            loaded_counts = Counter({"all": loaded_counts.total()})
        if missing_counts := expected_counts - loaded_counts:
            raise TissueError(
                f"loaded too few cells: {missing_counts.total():,} of {expected_counts.total():,} are "
                f"missing ({format_names(missing_counts, max_length=80)})"
            )
        return loaded_counts.total() - expected_counts.total()


def list_runs(workspace: Workspace, export: Export) -> list[Run]:
    """List the runs of an export.

    Parameters
    ----------
    workspace : Workspace
        Determines which paths may be read.
    export : Export
        An export in PhysiCell's format.

    Returns
    -------
    list of Run
        One per tissue, in the manifest's order.

    Raises
    ------
    TissueError
        If two runs have the same output directory.
    """
    runs = [Run.from_tissue(workspace, export.directory, tissue) for tissue in export.manifest.tissues]
    run_counts = Counter(run.output_directory.resolve() for run in runs)
    if conflicting := [run for run in runs if run_counts[run.output_directory.resolve()] > 1]:
        raise TissueError(
            f"The runs {format_names((run.name for run in conflicting), max_length=100)} share an output "
            f"directory, such as {conflicting[0].output_directory}, and would overwrite each other. Set "
            "save/folder to output/NAME in each run's settings."
        )
    return runs


def read_cells_in_domain(snapshot: Snapshot, settings: Settings) -> pl.DataFrame:
    """Read the cells inside the domain. PhysiCell 1.15.0 deletes the others, and 1.14.2 only freezes them.

    Parameters
    ----------
    snapshot : Snapshot
        A snapshot of the run.
    settings : Settings
        Defines the domain.

    Returns
    -------
    polars.DataFrame
        The columns of `Snapshot.load_cells`, and `id`.
    """
    cells = _load_cells(snapshot).with_columns(id=snapshot.load_variables(["ID"])[:, 0].astype("int64"))
    bounds = zip("xyz", settings.get_domain(), strict=True)
    return cells.filter(pl.col(axis).is_between(lower, upper) for axis, (lower, upper) in bounds)


def describe_runs(runs: Mapping[str, FinishedRun]) -> list[str]:
    """Describe the settings and extra cells that affect the interpretation of finished runs.

    Parameters
    ----------
    runs : mapping
        The finished runs, by name.

    Returns
    -------
    list of str
        Distinct notes for the user.
    """
    notes = [
        note
        for run in runs.values()
        for note in inspect_settings(run.settings, cells_are_flat=run.cells_are_flat)
    ]
    if extra_counts := {name: run.extra_cell_count for name, run in runs.items() if run.extra_cell_count}:
        notes.append(
            f"The project added initial cells of its own, up to {max(extra_counts.values()):,}, in "
            f"{format_names(extra_counts, max_length=100)}. If that is unintended, check its setup_tissue."
        )
    return list(dict.fromkeys(notes))


def _load_cells(snapshot: Snapshot) -> pl.DataFrame:
    """Load the cells of `snapshot`, and shorten the error for a damaged matrix."""
    try:
        return snapshot.load_cells()
    except TissueError:
        raise TissueError(f"{snapshot.matrix_path.name} is damaged") from None


def _count_types(type_names: pl.Series) -> Counter[str]:
    return Counter(dict(type_names.fill_null("").value_counts().rows()))
