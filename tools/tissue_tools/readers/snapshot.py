"""PhysiCell snapshots: the labels in NAME.xml index the rows of the matrix in NAME_cells.mat."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from xml.etree import ElementTree

import numpy as np
import polars as pl

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError
from tissue_tools.options.reading import PathResolver

from .dialects import DEAD_COLUMN, DEATH_MODEL_CODES, TYPE_WITH_DEAD_COLUMN
from .features import DEFAULT_LAYER, FeatureMatrix
from .limits import MAX_LOADED_BYTES, check_byte_count, check_row_count
from .table import Table, translate_parser_errors

_SNAPSHOT_FORMAT = "a PhysiCell snapshot"
_LEGACY_MATRIX_SUFFIX = "_cells_physicell.mat"  # of the layout without a built-in `dead` label
_STRUCTURAL_LABELS = ("ID", "position", "cell_type", DEAD_COLUMN)  # never offered as measurements


@dataclass(frozen=True)
class Snapshot:
    """The metadata of one snapshot. Its matrix is loaded on demand."""

    time: float  # simulated
    time_unit: str
    created_at: str  # wall-clock timestamp, in a sortable format
    type_names: dict[int, str]  # of the cell definitions, by ID; empty if unknown
    row_indices: dict[str, int]  # the first matrix row of each label
    matrix_path: Path
    scalar_labels: tuple[str, ...] = ()  # labels of one row, built-in or custom

    @classmethod
    def read(cls, path: Path, resolve: PathResolver) -> Self:
        """Parse the XML file at `path`. `resolve` authorises each other file that is opened."""
        with translate_parser_errors(_SNAPSHOT_FORMAT):
            root = _parse_xml(path)
            data, time = root.find(".//simplified_data[@source='PhysiCell']"), root.find(".//current_time")
            if data is None or time is None:
                raise TissueError(
                    f"{path.name!r} is no PhysiCell snapshot. Give one such as output/final.xml."
                )
            # Only the base name is used, so that a document cannot refer to an arbitrary file.
            matrix = path.with_name(Path(data.findtext("filename", "").strip()).name)
            # Custom variables follow the built-in labels and may repeat one, so the first occurrence wins.
            labels: dict[str, ElementTree.Element] = {}
            for node in data.iter("label"):
                labels.setdefault((node.text or "").strip(), node)
            names = {int(node.attrib["type"]): node.text or "" for node in data.iterfind("cell_types/type")}
            return cls(
                float(time.text or ""),
                time.get("units", "min"),
                root.findtext("metadata/created", ""),
                names or _read_type_names(path.parent, resolve),
                {name: int(node.attrib["index"]) for name, node in labels.items()},
                resolve(str(matrix)),
                tuple(name for name, node in labels.items() if node.get("size", "1") == "1"),
            )

    def load_cells(self) -> pl.DataFrame:
        """Return x, y, z (µm), volume (µm³), type and dead. A type without a name is given as its ID."""
        with translate_parser_errors(_SNAPSHOT_FORMAT):
            matrix = self._load_matrix()
            ids = pl.Series(matrix[self.row_indices["cell_type"]]).cast(pl.Int64)
            if DEAD_COLUMN in self.row_indices and not self.matrix_path.name.endswith(_LEGACY_MATRIX_SUFFIX):
                is_dead = matrix[self.row_indices[DEAD_COLUMN]] > 0
            else:
                is_dead = np.isin(matrix[self.row_indices["cycle_model"]], DEATH_MODEL_CODES)
            return pl.DataFrame(
                {
                    axis: matrix[self.row_indices["position"] + index].copy()
                    for index, axis in enumerate("xyz")
                }
                | {
                    "volume": matrix[self.row_indices["total_volume"]].copy(),
                    "type": ids.replace_strict(
                        self.type_names, default=ids.cast(str), return_dtype=pl.String
                    ),
                    DEAD_COLUMN: is_dead,
                }
            )

    def load_variables(self, labels: Sequence[str]) -> Floats:
        """Return the values of the scalar variables `labels`, shape (n_cells, len(labels))."""
        row_indices = [self.row_indices[label] for label in labels]
        with translate_parser_errors(_SNAPSHOT_FORMAT):
            return np.ascontiguousarray(self._load_matrix()[row_indices].T)

    def _load_matrix(self) -> Floats:
        from scipy.io import loadmat

        with self.matrix_path.open("rb") as file:
            matrix: Floats = loadmat(file)["cells"]
        check_row_count(matrix.shape[1])
        return matrix


def _parse_xml(path: Path) -> ElementTree.Element:
    check_byte_count(path.stat().st_size, MAX_LOADED_BYTES, "A snapshot's XML file is far smaller.")
    return ElementTree.parse(path).getroot()


def _read_type_names(directory: Path, resolve: PathResolver) -> dict[int, str]:
    """Read type names by ID from the settings files in `directory`; empty if there are none or they conflict.

    Snapshots before PhysiCell 1.14 store only the IDs.
    """
    candidates = []
    for path in directory.glob("*.xml"):
        if path.with_name(f"{path.stem}_cells.mat").exists():  # another snapshot
            continue
        with suppress(TissueError), translate_parser_errors("PhysiCell settings"):
            definitions = _parse_xml(resolve(str(path))).iterfind("cell_definitions/cell_definition")
            if names := {int(node.attrib["ID"]): node.attrib["name"] for node in definitions}:
                candidates.append(names)
    return candidates[0] if candidates and all(names == candidates[0] for names in candidates) else {}


def open_snapshot(path: Path, resolve: PathResolver) -> Table:
    """Open a PhysiCell snapshot as a table.

    Parameters
    ----------
    path : Path
        The XML file of the snapshot, or its matrix file.
    resolve : PathResolver
        Authorises each other file that is opened.

    Returns
    -------
    Table
        Positions in µm, volumes in µm³, types and death flags, with the scalar variables as features.
    """
    xml_path = resolve(str(path.with_name(re.sub(r"_cells(_physicell)?\.mat$", ".xml", path.name))))
    snapshot = Snapshot.read(xml_path, resolve)
    cells = snapshot.load_cells().lazy().rename({name: f"{name} µm" for name in ("x", "y", "z", "volume")})
    cell_type = pl.col("type")
    with_dead = (
        pl.when(DEAD_COLUMN).then("dead " + cell_type).otherwise(cell_type).alias(TYPE_WITH_DEAD_COLUMN)
    )
    # Variables are exposed like genes, so that one named `sample` or `time` gets no role as a column.
    variables = [label for label in snapshot.scalar_labels if label not in _STRUCTURAL_LABELS]
    features = FeatureMatrix(
        variables, lambda indices, _: snapshot.load_variables([variables[index] for index in indices])
    )
    table = Table.from_lazy_frame(_SNAPSHOT_FORMAT, cells.with_columns(with_dead))
    return replace(table, matrices={DEFAULT_LAYER: features})
