"""Checks of an ensemble's measurements that precede an export."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_core.work import Work
from tissue_tools.options.export import ExportOptions
from tissue_tools.options.reading import WILDCARD_PATTERN
from tissue_tools.readers.screening import find_identifying_columns
from tissue_tools.storage.ensemble_store import Ensemble
from tissue_tools.storage.model_store import StoredModel, get_model_path, open_model

from .samples import Sample

MAX_PARQUET_VALUES = 200_000_000  # per tissue; they are dense in memory, at 4 bytes each for counts


def check_measurements(ensembles: Sequence[Ensemble], options: ExportOptions, work: Work) -> list[str]:
    """Check the size of an export's measurements, and find those that it must not contain.

    Parameters
    ----------
    ensembles : sequence of Ensemble
        The ensembles of all arms.
    options : ExportOptions
        The format, and whether the source is included.
    work : Work
        Checked for cancellation.

    Returns
    -------
    list of str
        The measurements that encode position or identity and were selected only by `*`. A stored model
        can contain them if it was fitted without this screening.

    Raises
    ------
    TissueError
        If a Parquet file would have more than `MAX_PARQUET_VALUES` values.
    """
    excluded_names: list[str] = []
    for ensemble in ensembles:
        work.check()
        manifest, workspace = ensemble.manifest, ensemble.workspace
        if not manifest.measured or not get_model_path(workspace, manifest.model_id).exists():
            continue  # loading a replicate reports a missing model
        stored_model = open_model(workspace, manifest.model_id)
        cells = stored_model.model.cells
        if options.format == "parquet" and cells.measurements:
            cell_count = max(sum(manifest.type_counts.values()), len(cells) if options.include_source else 0)
            _check_parquet_size(cell_count, len(cells.measurements.names))
        excluded_names += _find_unrequested_identifiers(stored_model, work)
    return list(dict.fromkeys(excluded_names))


def exclude_measurements(samples: list[Sample], names: Sequence[str]) -> tuple[list[Sample], list[str]]:
    """Remove measurements from samples.

    Parameters
    ----------
    samples : list of Sample
        The tissues to export.
    names : sequence of str
        The measurements to remove, from `check_measurements`.

    Returns
    -------
    samples : list of Sample
        Samples whose cells load without these measurements.
    notes : list of str
        A note that names them, unless `names` is empty.
    """
    if not names:
        return samples, []

    def load_cells(sample: Sample) -> Cells:
        cells = sample.load_cells()
        return replace(cells, measurements=cells.measurements and cells.measurements.drop_columns(names))

    note = (
        "Left out, because they encode the position or identity of real cells: "
        f"{format_names(names, max_length=200)}. To export one, name it in measurements and fit again."
    )
    return [replace(sample, load_cells=partial(load_cells, sample)) for sample in samples], [note]


def _check_parquet_size(cell_count: int, measurement_count: int) -> None:
    if cell_count * measurement_count > MAX_PARQUET_VALUES:
        raise TissueError(
            f'format="parquet" stores zeros, and {cell_count:,} cells by {measurement_count:,} measurements '
            f'exceed its limit of {MAX_PARQUET_VALUES:,} values per file. Use format="anndata", which keeps '
            "a sparse matrix sparse, or fit with fewer measurements."
        )


def _find_unrequested_identifiers(stored_model: StoredModel, work: Work) -> list[str]:
    """Return the model's measurements that encode position or identity and that the user did not name."""
    requested_names, cells = stored_model.reading.get("measurements"), stored_model.model.cells
    if not (cells.measurements and isinstance(requested_names, list) and WILDCARD_PATTERN in requested_names):
        return []
    names = find_identifying_columns(cells.measurements, [(np.arange(len(cells)), cells.positions)], work)
    return [name for name in names if name not in requested_names]
