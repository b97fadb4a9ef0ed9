"""Expression matrices, and the selection of their features (genes or markers) by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tissue_core.errors import TissueError
from tissue_core.measurements import Matrix
from tissue_core.names import format_names, format_suggestion
from tissue_core.notes import Note
from tissue_core.work import Work

from .column_names import parse_column_name

DEFAULT_LAYER, RAW_LAYER = "X", "raw"

_CONTROL_NAME = re.compile(
    r"(blank|neg(ative)?[\W_]?(prb|probe|control(probe|codeword)?)|system[\W_]?control|false[\W_]?code"
    r"|(unassigned|deprecated)[\W_]?codeword|intergenic[\W_]?region)([\W_\d].*)?|negative[\W_]?\d+|antisense_.+",
    re.IGNORECASE,
)
_CONTROL_TYPE = re.compile(r"control|codeword|blank", re.IGNORECASE)


def is_control_name(name: str) -> bool:
    """Return whether `name` is that of a control probe or blank of Xenium, CosMx, MERSCOPE or CODEX."""
    return _CONTROL_NAME.fullmatch(name) is not None


def convert_counts(values: Any) -> Any:
    """Return the dense or sparse matrix `values` as int32 if that is lossless, and otherwise unchanged."""
    stored = values if isinstance(values, np.ndarray) else values.data
    is_integral = ((stored == np.floor(stored)) & (np.abs(stored) < 2**31)).all()
    return values.astype(np.int32) if is_integral else values


@dataclass(frozen=True)
class FeatureMatrix:
    """A matrix of cells by features, which stays in its file until `read_columns(indices, work)`.

    Attributes
    ----------
    names : sequence of str
        The name of each feature.
    read_columns : callable
        Returns a matrix of shape (n_cells, len(indices)).
    aliases : sequence of sequences of str
        Alternative names, such as symbols or ids, each with one item for each feature.
    feature_types : sequence of str
        The type of each feature, such as "Gene Expression"; empty if unknown.
    """

    names: Sequence[str]
    read_columns: Callable[[list[int], Work], Matrix]
    aliases: Sequence[Sequence[str]] = ()
    feature_types: Sequence[str] = ()

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        """A name takes precedence over an alias. The repeats of NAME are also NAME#1, NAME#2 and so on."""
        result: dict[str, list[int]] = {}
        for names in (self.names, *self.aliases):
            indices_by_name = defaultdict(list)
            for index, name in enumerate(names):
                indices_by_name[name].append(index)
            result = indices_by_name | result
        numbered = {
            f"{name}#{number}": [index]
            for name, indices in result.items()
            if len(indices) > 1
            for number, index in enumerate(indices, 1)
        }
        return numbered | result

    @property
    def known_names(self) -> Iterable[str]:
        """All names and aliases by which a feature can be selected."""
        return self._indices_by_name.keys()

    def __contains__(self, name: str) -> bool:
        return name in self._indices_by_name

    def select_columns(self, names: Sequence[str], include_all: bool) -> dict[str, int]:
        """Return the column index of each of `names` and, if `include_all`, of each feature but controls.

        Raises
        ------
        TissueError
            If a selected name stands for several columns, and `names` does not choose between them.
        """
        ambiguous = [name for name in names if len(self._indices_by_name[name]) > 1]
        named = {self._indices_by_name[name][0]: name for name in names}
        selected: dict[int, str] = {}
        if include_all:
            features = {index: name for index, name in enumerate(self.names) if not self._is_control(index)}
            counts, resolved = Counter(features.values()), {self.names[index] for index in named}
            ambiguous += [name for name, count in counts.items() if count > 1 and name not in resolved]
            selected = {index: name for index, name in features.items() if counts[name] == 1}
        if ambiguous:
            raise TissueError(
                f"measurements: several features are called {format_names(dict.fromkeys(ambiguous))}. Name "
                f"the occurrences to include, such as '{ambiguous[0]}#1' or '{ambiguous[0]}#2' (also beside "
                "'*'), or make the names unique, as var_names_make_unique() does."
            )
        return {name: index for index, name in (selected | named).items()}

    def _is_control(self, index: int) -> bool:
        feature_type = self.feature_types[index] if self.feature_types else ""
        return is_control_name(self.names[index]) or bool(_CONTROL_TYPE.search(feature_type))


def choose_layer(
    matrices: Mapping[str, FeatureMatrix], layer: str | None, names: Sequence[str], notes: list[Note]
) -> FeatureMatrix:
    """Choose the one matrix that supplies all genes, because X and `.raw` usually have different scales.

    Parameters
    ----------
    matrices : mapping of str to FeatureMatrix
        The matrices of a file, by layer.
    layer : str or None
        The value of `measurements_layer`.
    names : sequence of str
        The requested measurements.
    notes : list of Note
        Receives a note if `.raw` is chosen implicitly.

    Returns
    -------
    FeatureMatrix
        That of `layer`; by default X, or `.raw` if only that has one of `names`.
    """
    matrix, raw = matrices.get(layer or DEFAULT_LAYER), matrices.get(RAW_LAYER)
    if matrix is None:
        layers = format_names(name for name in matrices if name != DEFAULT_LAYER) or "none"
        raise TissueError(
            f"measurements_layer: the file has no {layer or DEFAULT_LAYER!r}. Its layers are: {layers}."
        )
    if raw is None or not (raw_only := [name for name in names if name not in matrix and name in raw]):
        return matrix
    if layer or any(name in matrix and name not in raw for name in names):
        raise TissueError(
            f"measurements: {format_names(raw_only)} is in .raw but not in {layer or DEFAULT_LAYER!r}. Name "
            f"genes of one matrix; measurements_layer='{RAW_LAYER}' reads .raw."
        )
    notes.append(
        Note("raw_layer", f"All genes were read from .raw, because X lacks {format_names(raw_only, 200)}.")
    )
    return raw


def make_unknown_name_error(name: str, choices: Iterable[str]) -> TissueError:
    """Build the error for a measurement that is not exactly one of `choices`."""
    names = [choice for choice in dict.fromkeys(choices) if choice]
    same_key = [choice for choice in names if parse_column_name(choice).key == parse_column_name(name).key]
    hint = (
        f"Did you mean {format_names(same_key)}?" if same_key else format_suggestion(name, names, max_count=3)
    )
    return TissueError(f"measurements: no gene or column is called exactly {format_names([name])}. {hint}")
