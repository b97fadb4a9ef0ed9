"""Generation of an ensemble into its directory. It can be interrupted at any moment, and resumed."""

import shutil
import threading
from dataclasses import replace

import shapely

from tissue_core.errors import TissueError
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.work import Work
from tissue_tools import PACKAGE_VERSION
from tissue_tools.framework.workspace import Workspace, compute_digest

from .array_codec import encode_array
from .ensemble_store import (
    MANIFEST_NAME,
    Ensemble,
    Manifest,
    RecordFile,
    compute_cells_digest,
    get_ensemble_path,
    open_ensemble,
    to_csv,
)
from .generator_cache import acquire_generator
from .model_store import StoredModel, import_model
from .schemas import VolumeSchema, serialise_recipe, serialise_record

# From this many cells, replicates are generated one at a time on all cores, which bounds the peak memory.
LARGE_CELL_COUNT = 200_000
LARGE_CELL_COUNT_WITH_MEASUREMENTS = 50_000  # lower, because measurements take more memory for each cell
LARGE_CELL_COUNT_IN_VOLUME = 50_000  # lower, because cells have more neighbours, and maps have a third axis
_MIN_BYTES_PER_ROW = 30  # the shortest typical row of a replicate's CSV file


def make_ensemble(
    workspace: Workspace, stored: StoredModel, recipe: Recipe, *, n: int, seed: int, work: Work
) -> Ensemble:
    """Generate an ensemble, or those of its replicates that are missing.

    The ensemble's id is a digest of the request, so a repeated request resumes an interrupted one, and
    returns a complete ensemble without preparing a generator.

    Parameters
    ----------
    workspace : Workspace
        Receives the ensemble, and a copy of the model file if that is stored elsewhere.
    stored : StoredModel
        The source.
    recipe : Recipe
        The generation settings.
    n : int
        The number of replicates.
    seed : int
        The ensemble's seed.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    Ensemble
        The finished ensemble.
    """
    work.check()
    ensemble_id = "ensemble-" + compute_digest(PACKAGE_VERSION, stored.id, serialise_recipe(recipe), n, seed)
    with workspace.lock(ensemble_id, work):
        if (ensemble := _open_complete_ensemble(workspace, ensemble_id, work)) is not None:
            import_model(workspace, stored)
            return ensemble
        with acquire_generator(stored, recipe, work) as generator:
            import_model(workspace, stored)  # only now, because the generator may reject the recipe
            retention = generator.retention
            manifest = Manifest(
                ensemble_id=ensemble_id,
                model_id=stored.id,
                source_digest=compute_cells_digest(stored.model.cells),
                seed=seed,
                n=n,
                recipe=recipe,
                type_counts=dict(zip(generator.names, map(int, generator.counts), strict=True)),
                window=shapely.to_wkt(generator.window.shape, rounding_precision=-1),
                measured=stored.model.cells.measurements is not None,
                retained_fraction=round(retention.fraction, 3) if retention else None,
                retained_types=retention.type_names if retention else (),
                volume=VolumeSchema.from_window(generator.window),
            )
            return _write_ensemble(workspace, manifest, generator, work)


def _open_complete_ensemble(workspace: Workspace, ensemble_id: str, work: Work) -> Ensemble | None:
    """Return the ensemble with this id if it is finished and has all its files, and otherwise None."""
    if not (get_ensemble_path(workspace, ensemble_id) / MANIFEST_NAME).is_file():
        return None
    ensemble = open_ensemble(workspace, ensemble_id)
    is_complete = ensemble.id == ensemble_id and not _list_missing_replicates(ensemble, work)
    return ensemble if is_complete else None


def _list_missing_replicates(ensemble: Ensemble, work: Work) -> list[int]:
    """Return the indices of the replicates that lack a file. Raise TissueError if a file was modified."""
    missing_indices = []
    for index in range(len(ensemble)):
        work.check()
        if ensemble.get_csv_path(index).exists() and ensemble.get_record_path(index).exists():
            ensemble.read_csv_bytes(index)  # verifies the digest
        else:
            missing_indices.append(index)
    return missing_indices


def _write_ensemble(workspace: Workspace, manifest: Manifest, generator: Generator, work: Work) -> Ensemble:
    """Write the manifest and the missing replicates, then give the directory its final name."""
    final_directory = get_ensemble_path(workspace, manifest.ensemble_id)
    directory = get_ensemble_path(workspace, manifest.ensemble_id, finished=final_directory.exists())
    ensemble = Ensemble(workspace, directory, manifest)
    missing_indices = _list_missing_replicates(ensemble, work)
    _check_disk_space(ensemble, len(missing_indices))
    workspace.write(directory / MANIFEST_NAME, manifest.to_bytes())
    _write_replicates(ensemble, generator, missing_indices, work)
    if directory != final_directory:
        directory.rename(final_directory)
    return replace(ensemble, directory=final_directory)


def _check_disk_space(ensemble: Ensemble, replicate_count: int) -> None:
    """Raise TissueError if even a low estimate of the size of the CSV files exceeds the free disk space."""
    required_bytes = replicate_count * sum(ensemble.manifest.type_counts.values()) * _MIN_BYTES_PER_ROW
    free_bytes = shutil.disk_usage(ensemble.workspace.root).free
    if required_bytes > free_bytes:
        raise TissueError(
            f"n is {len(ensemble):,}, which needs over {required_bytes / 1e6:,.0f} MB, and the workspace's "
            f"disk has {free_bytes / 1e6:,.0f} MB free. Free some space, or reduce n."
        )


def _write_replicates(ensemble: Ensemble, generator: Generator, indices: list[int], work: Work) -> None:
    """Generate and write the replicates with these `indices`, concurrently unless they are large."""
    manifest = ensemble.manifest
    large_cell_count = LARGE_CELL_COUNT_WITH_MEASUREMENTS if manifest.measured else LARGE_CELL_COUNT
    if manifest.volume:
        large_cell_count = min(large_cell_count, LARGE_CELL_COUNT_IN_VOLUME)
    is_large = sum(manifest.type_counts.values()) >= large_cell_count
    concurrency = 1 if is_large else max(1, min(work.workers, len(indices)))
    progress = _EnsembleProgress(manifest.n, manifest.n - len(indices), work)

    def write_replicate(index: int) -> None:
        replicate_work = Work(
            workers=work.workers // concurrency,
            check=work.check,
            report=lambda step, fraction: progress.update(index, fraction),
        )
        replicate = generator.replicate(manifest.seed, index, work=replicate_work)
        csv_bytes, measurements = to_csv(replicate.cells), replicate.cells.measurements
        record = RecordFile(
            csv_digest=compute_digest(csv_bytes),
            figures=serialise_record(replicate.record),
            donors=encode_array(measurements.rows, "<i4") if measurements else None,
        )
        # The record is written first, so that every CSV file in the directory has one.
        ensemble.workspace.write(ensemble.get_record_path(index), record.to_bytes())
        ensemble.workspace.write(ensemble.get_csv_path(index), csv_bytes)
        progress.finish(index)

    replace(work, workers=concurrency).map(write_replicate, indices)


class _EnsembleProgress:
    """Sums the progress of replicates that are generated on several threads, and reports it to `work`."""

    def __init__(self, total_count: int, finished_count: int, work: Work) -> None:
        self._total_count, self._finished_count, self._work = total_count, finished_count, work
        self._running_fractions: dict[int, float] = {}  # by replicate index
        self._lock = threading.Lock()

    def update(self, index: int, fraction: float) -> None:
        """Record that this `fraction` of replicate `index` is complete."""
        with self._lock:
            self._running_fractions[index] = fraction
            self._report()

    def finish(self, index: int) -> None:
        """Record that replicate `index` is written."""
        with self._lock:
            self._running_fractions.pop(index, None)
            self._finished_count += 1
            self._report()

    def _report(self) -> None:
        fraction = (self._finished_count + sum(self._running_fractions.values())) / self._total_count
        self._work.report(f"{self._finished_count} of {self._total_count} replicates", fraction)
