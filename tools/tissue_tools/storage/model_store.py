"""Models on disk: one JSON file with the fitted parameters and the source's encoded cells."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pydantic import JsonValue, model_validator

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.model import Model
from tissue_tools.framework.workspace import Workspace, compute_digest

from .array_codec import PackedMeasurements
from .documents import MAX_DOCUMENT_BYTES, Document
from .lru_cache import LruCache
from .migrations import finish_format_1_migration, migrate_format_1_parameters
from .schemas import StoredParameters, VolumeSchema, decode_window

MODEL_ID = re.compile(r"model-[0-9a-f]{12}")

_MAX_CACHED_MODELS = 3  # as many as a typical session uses; decoding a whole slide takes a second


class ModelFile(Document):
    """The stored form of a model.

    `xy`, shape (n_cells, 2), and `z` and `radius`, shape (n_cells,), are base64 of little-endian float64, in
    µm. `types`, shape (n_cells,), is base64 of little-endian int32, and `window` is base64 of WKB. Only a
    volume has `z` and `volume`.
    """

    kind = "tissue-replicates model"
    error_hint = (
        "Give a model's id or an unchanged model file, or fit the source again with fit_density_model."
    )

    source: str
    reading: dict[str, JsonValue]
    reading_notes: tuple[str, ...] = ()  # absent from format 1
    type_names: tuple[str, ...]
    n_cells: int
    parameters: StoredParameters
    window: str
    xy: str
    types: str
    radius: str | None
    measurements: PackedMeasurements | None = None
    z: str | None = None
    volume: VolumeSchema | None = None

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, body: dict[str, Any]) -> dict[str, Any]:
        """Give the parameters of a format 1 file the current keys. `unpack` measures the added values."""
        if body.get("format") != 1 or not isinstance(parameters := body.get("parameters"), dict):
            return body
        return body | {"parameters": migrate_format_1_parameters(parameters)}

    @classmethod
    def from_model(
        cls, model: Model, source: str, reading: dict[str, JsonValue], notes: Sequence[str] = ()
    ) -> Self:
        """Encode `model`. The parameters are those of `store_model`."""
        cells, measurements = model.cells, model.cells.measurements
        return cls(
            source=source,
            reading=reading,
            reading_notes=tuple(notes),
            type_names=cells.names,
            n_cells=len(cells),
            parameters=model.parameters,
            window=base64.b64encode(shapely.to_wkb(model.window.shape, byte_order=1)).decode(),
            xy=_encode_base64(cells.xy, "<f8"),
            types=_encode_base64(cells.types, "<i4"),
            radius=None if cells.radius is None else _encode_base64(cells.radius, "<f8"),
            measurements=PackedMeasurements.from_measurements(measurements) if measurements else None,
            z=_encode_base64(cells.positions[:, 2], "<f8") if cells.is_volume else None,
            volume=VolumeSchema.from_window(model.window),
        )

    def unpack(self) -> Model:
        """Decode the model. The core's constructors validate every value that its kernels rely on."""
        cells = Cells(
            np.frombuffer(base64.b64decode(self.xy), "<f8").reshape(self.n_cells, 2),
            np.frombuffer(base64.b64decode(self.types), "<i4"),
            self.type_names,
            None if self.radius is None else np.frombuffer(base64.b64decode(self.radius), "<f8"),
            None if self.z is None else np.frombuffer(base64.b64decode(self.z), "<f8"),
            self.measurements.unpack() if self.measurements else None,
            is_volume=self.z is not None,
        )
        if not np.ptp(cells.xy, axis=0).all():
            raise ValueError(f"xy spans no area: its extent is {np.ptp(cells.xy, axis=0)} µm")
        window = decode_window(shapely.from_wkb(base64.b64decode(self.window)), self.volume)
        if window.dimensions != cells.dimensions:
            raise ValueError(f"window has {window.dimensions} dimensions, and cells have {cells.dimensions}")
        model = Model(cells, window, self.parameters)
        if self.format == 1:
            return finish_format_1_migration(model)
        # Called for its validation, which rejects a window that does not match the cells.
        Exemplar.from_cells(cells, model.window, self.parameters.spacing)
        return model


def _encode_base64(values: ArrayLike, dtype: str) -> str:
    """Return the uncompressed bytes of `values`, converted to `dtype`, as base64."""
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


@dataclass(frozen=True)
class StoredModel:
    """A decoded model with its provenance.

    Attributes
    ----------
    id : str
        "model-" and the digest of the file's content.
    path : Path
        The model file.
    model : Model
        The core's model.
    source : str
        The name of the cell table that was fitted.
    reading : dict
        The options that the table was read with.
    reading_notes : tuple of str
        The reader's assumptions and the rows that it excluded.
    """

    id: str
    path: Path
    model: Model
    source: str
    reading: dict[str, JsonValue]
    reading_notes: tuple[str, ...]


# Keyed by model id, which is a digest of the content, so that a modified file is validated again.
_cache = LruCache[StoredModel](_MAX_CACHED_MODELS)


def store_model(
    workspace: Workspace, model: Model, source: str, reading: dict[str, JsonValue], notes: Sequence[str] = ()
) -> StoredModel:
    """Write a model file into the workspace.

    Parameters
    ----------
    workspace : Workspace
        Receives the file.
    model : Model
        The fitted model.
    source : str
        The name of the cell table that was fitted.
    reading : dict
        The options that the table was read with, as JSON values.
    notes : sequence of str
        The reader's notes.

    Returns
    -------
    StoredModel
    """
    data = ModelFile.from_model(model, source, reading, notes).to_bytes()
    if len(data) > MAX_DOCUMENT_BYTES:
        raise TissueError(
            f"The model's file would have {len(data) / 1e6:,.0f} MB, over the limit of "
            f"{MAX_DOCUMENT_BYTES / 1e6:.0f} MB. Name fewer measurements, or crop the region with a mask."
        )
    model_id = _compute_model_id(data)
    path = workspace.write(get_model_path(workspace, model_id), data)
    return _cache_model(StoredModel(model_id, path, model, source, reading, tuple(notes)))


def open_model(workspace: Workspace, name: str | Path) -> StoredModel:
    """Read and validate a model file.

    Parameters
    ----------
    workspace : Workspace
        Resolves `name`.
    name : str or Path
        A model id, or the path of a model file.

    Returns
    -------
    StoredModel

    Raises
    ------
    TissueError
        If there is no such model, or its file is corrupt.
    """
    path = _find_model_file(workspace, name)
    data = ModelFile.read_bytes(path)
    model_id = _compute_model_id(data)
    if cached := _cache.get(model_id):
        return replace(cached, path=path)
    file = ModelFile.from_bytes(data, path)
    del data  # lowers the peak memory: it is as large as the measurements, which are decoded next
    try:
        model = file.unpack()
    except ValueError, shapely.errors.ShapelyError:
        raise ModelFile.make_error(path, "holds cells or a window that are not valid") from None
    return _cache_model(StoredModel(model_id, path, model, file.source, file.reading, file.reading_notes))


def import_model(workspace: Workspace, stored: StoredModel) -> None:
    """Copy a model file from elsewhere into the workspace, so that its id can be used there."""
    if stored.path != (path := get_model_path(workspace, stored.id)):
        workspace.write(path, stored.path.read_bytes())


def get_model_path(workspace: Workspace, model_id: str) -> Path:
    """Return the path of a model's file in the workspace, whether or not it exists."""
    return workspace.resolve_path("models", f"{model_id}.json")


def is_model(name: str | Path) -> bool:
    """Return whether `name` is a model's id or file, as opposed to a cell table."""
    return bool(MODEL_ID.fullmatch(str(name))) or Path(name).suffix.lower() == ".json"


def _compute_model_id(data: bytes) -> str:
    """Return the id of the model whose file has this content."""
    return f"model-{compute_digest(data)}"


def _find_model_file(workspace: Workspace, name: str | Path) -> Path:
    """Return the existing file that a model id or path refers to, or raise TissueError."""
    if not MODEL_ID.fullmatch(str(name)):
        return workspace.resolve_input_path(name)
    if not (path := get_model_path(workspace, str(name))).exists():
        raise TissueError(
            f"There is no {name} in {workspace.root}. See list_workspace, or fit the source with "
            "fit_density_model."
        )
    return path


def _cache_model(stored: StoredModel) -> StoredModel:
    """Insert `stored` into the cache, and return it."""
    _cache.insert(stored.id, stored)
    return stored
