"""Ensembles on disk: a directory with a manifest, and a CSV file and a record for each replicate."""

import io
import re
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import shapely
from pydantic import Field

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.limits import MAX_REPLICATES
from tissue_core.measurements import Measurements
from tissue_core.window import Window
from tissue_tools.framework.csv_escaping import escape_formula, format_csv_field
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.workspace import Workspace, compute_digest

from .array_codec import decode_array
from .documents import Document
from .model_store import get_model_path, open_model
from .schemas import StoredRecipe, VolumeSchema, decode_window

ENSEMBLE_ID = re.compile(r"ensemble-[0-9a-f]{12}")
MANIFEST_NAME = "manifest.json"
CSV_HEADER = b"x,y,z,radius,cell_type"
UNFINISHED_SUFFIX = ".unfinished"  # of the directory name, until its last replicate is written

# Without this lock, each thread of an export would decode a separate copy of a large model.
_MEASUREMENTS_LOCK = threading.Lock()
_ERROR_HINT = "Move it away, and repeat the generate_replicates call with its seed to write it again."


class Manifest(Document):
    """The settings that reproduce an ensemble from its model. `window` is in WKT."""

    kind = "tissue-replicates ensemble"
    error_hint = _ERROR_HINT

    ensemble_id: Annotated[str, Field(pattern=f"^{ENSEMBLE_ID.pattern}$")]
    model_id: Annotated[str, Field(pattern=r"^model-[0-9a-f]{12}$")]
    source_digest: str
    seed: Annotated[int, Field(ge=0)]
    n: Annotated[int, Field(ge=1, le=MAX_REPLICATES)]
    recipe: StoredRecipe
    type_counts: dict[str, int]
    window: str
    measured: bool = False  # whether the cells have measurements; if so, each record has `donors`
    retained_fraction: float | None = None  # of the source's cells, which keep their position; from format 3
    retained_types: tuple[str, ...] = ()  # the types that are most enriched among those cells
    volume: VolumeSchema | None = None  # the third dimension of `window`; None if the replicates are flat

    def to_window(self) -> Window:
        """Decode the window of every replicate."""
        return decode_window(shapely.from_wkt(self.window), self.volume)


class RecordFile(Document):
    """A replicate's convergence metrics (`figures`), and the digest of its CSV file."""

    kind = "tissue-replicates record"
    error_hint = _ERROR_HINT

    csv_digest: str
    figures: dict[str, float | None]
    donors: str | None = None  # encoded int32, shape (n_cells,): each cell's row in the model's measurements


def format_replicate_name(k: int) -> str:
    """Return the file name of replicate `k`, without a suffix."""
    return f"replicate_{k:03d}"


def compute_cells_digest(cells: Cells) -> str:
    """Return a digest of the positions, types and type names of `cells`, which identifies a region."""
    position_bytes = cells.positions.astype("<f8").tobytes()
    return compute_digest(position_bytes, cells.types.astype("<i4").tobytes(), cells.names)


def to_csv(cells: Cells) -> bytes:
    """Serialise `cells` as a replicate's CSV file: the columns of CSV_HEADER, in µm with three decimals."""
    names = pl.Series([format_csv_field(name) for name in cells.names])
    x, y = cells.xy.T
    columns = {"x": x, "y": y, "z": cells.z, "radius": cells.radius, "cell_type": names.gather(cells.types)}
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_csv(buffer, float_precision=3, quote_style="never")
    return buffer.getvalue()


@dataclass(frozen=True)
class Ensemble:
    """Access to the files of one ensemble. Its length is the number of replicates.

    Attributes
    ----------
    workspace : Workspace
        Confines reading, and holds the model if the replicates have measurements.
    directory : Path
        The ensemble's directory.
    manifest : Manifest
        Its settings.
    """

    workspace: Workspace
    directory: Path
    manifest: Manifest

    @property
    def id(self) -> str:
        """The ensemble id."""
        return self.manifest.ensemble_id

    @cached_property
    def window(self) -> Window:
        """The window of every replicate."""
        return self.manifest.to_window()

    @property
    def cells_per_mm3(self) -> float | None:
        """The density of the replicates to four significant digits, or None if they are flat."""
        if self.manifest.volume is None:
            return None
        return round_significant(1e9 * sum(self.manifest.type_counts.values()) / self.window.measure)

    def __len__(self) -> int:
        return self.manifest.n

    def get_csv_path(self, k: int) -> Path:
        """Return the path of the CSV file of replicate `k`."""
        return self.directory / f"{format_replicate_name(k)}.csv"

    def get_record_path(self, k: int) -> Path:
        """Return the path of the record file of replicate `k`."""
        return self.directory / "records" / f"{format_replicate_name(k)}.json"

    def read_record(self, k: int) -> RecordFile:
        """Read and validate the record file of replicate `k`."""
        return RecordFile.read(self._require_file(self.get_record_path(k)))

    def read_csv_bytes(self, k: int) -> bytes:
        """Read the CSV file of replicate `k`. Raise TissueError if it is missing or its digest differs."""
        data = self._require_file(self.get_csv_path(k)).read_bytes()
        if compute_digest(data) != self.read_record(k).csv_digest:
            raise TissueError(f"{self.get_csv_path(k)} was changed after it was generated. {_ERROR_HINT}")
        return data

    def cells(self, k: int) -> Cells:
        """Read a replicate.

        Parameters
        ----------
        k : int
            The replicate's index, from 0.

        Returns
        -------
        Cells
            With the manifest's type names, and with measurements if the model has them.
        """
        names = tuple(self.manifest.type_counts)
        # The first two spellings are those of version 0.1.0, which escaped only the start of a name.
        type_by_spelling = {
            format_name(name): type_index
            for format_name in ("'{}".format, str, escape_formula)
            for type_index, name in enumerate(names)
        }
        numeric_schema = dict.fromkeys(("x", "y", "z", "radius"), pl.Float64)
        schema = numeric_schema | {"cell_type": pl.Enum(list(type_by_spelling))}
        table = pl.read_csv(self.read_csv_bytes(k), schema=schema)
        x, y, z, radius, spelling_indices = (column.to_physical().to_numpy() for column in table)
        types = np.fromiter(type_by_spelling.values(), np.int32)[spelling_indices]

        measurements = None
        if self.manifest.measured and (encoded_rows := self.read_record(k).donors):
            with _MEASUREMENTS_LOCK:
                measurements = self._source_measurements.assign_rows(decode_array(encoded_rows, "<i4"))
        is_volume = self.manifest.volume is not None
        return Cells(np.column_stack([x, y]), types, names, radius, z, measurements, is_volume)

    @cached_property
    def _source_measurements(self) -> Measurements:
        """The model's measurements. Only the model stores them, so an ensemble holds no source values."""
        model_id = self.manifest.model_id
        if get_model_path(self.workspace, model_id).exists():
            measurements = open_model(self.workspace, model_id).model.cells.measurements
            if measurements:
                return measurements
        raise TissueError(
            f"The measurements of {self.id} are in {model_id}. Copy that model's file into "
            f"{self.workspace.resolve_path('models')}."
        )

    def _require_file(self, path: Path) -> Path:
        """Return `path` if it exists and may be read, or raise TissueError."""
        if not path.exists():
            raise TissueError(f"{path} is missing. Repeat the generate_replicates call with its seed.")
        return self.workspace.resolve_input_path(path)


def get_ensemble_path(workspace: Workspace, ensemble_id: str, *, finished: bool = True) -> Path:
    """Return the path that an ensemble's directory has once it is `finished`, or until then."""
    return workspace.resolve_path("ensembles", ensemble_id + ("" if finished else UNFINISHED_SUFFIX))


def is_ensemble(workspace: Workspace, name: str | Path) -> bool:
    """Return whether `name` is an ensemble's id or directory, as opposed to other cell tables."""
    if ENSEMBLE_ID.fullmatch(str(name)):
        return True
    directory = workspace.resolve_input_path(name)
    return (directory / MANIFEST_NAME).is_file() and (directory / "records").is_dir()


def open_ensemble(workspace: Workspace, name: str | Path) -> Ensemble:
    """Open a finished ensemble.

    Parameters
    ----------
    workspace : Workspace
        Resolves `name`.
    name : str or Path
        An ensemble id, or the path of an ensemble's directory.

    Returns
    -------
    Ensemble
        Only its manifest has been read.

    Raises
    ------
    TissueError
        If there is no such ensemble, it is unfinished, or its manifest is corrupt.
    """
    if ENSEMBLE_ID.fullmatch(str(name)):
        directory = get_ensemble_path(workspace, str(name))
        if not directory.exists():
            directory = get_ensemble_path(workspace, str(name), finished=False)
    else:
        directory = workspace.resolve_input_path(name)
    if not (directory / MANIFEST_NAME).is_file():
        raise TissueError(
            f"{name} is not an ensemble. Give an ensemble_id from generate_replicates or list_workspace, "
            "or its directory."
        )
    manifest = Manifest.read(workspace.resolve_input_path(directory / MANIFEST_NAME))
    if directory.name.endswith(UNFINISHED_SUFFIX):
        raise TissueError(
            f"{manifest.ensemble_id} is unfinished. Repeat its generate_replicates call "
            f"(model {manifest.model_id}, n {manifest.n}, seed {manifest.seed}) to resume it."
        )
    return Ensemble(workspace, directory, manifest)
