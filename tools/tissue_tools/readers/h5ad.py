"""AnnData files: `obs`, and the coordinates in `obsm`. Genes are read only if they are asked for."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from .column_names import match_columns, parse_column_name
from .features import DEFAULT_LAYER, RAW_LAYER, FeatureMatrix
from .hdf5 import check_self_contained, decode_strings, list_datasets, read_matrix_columns
from .limits import MAX_LOADED_BYTES, check_byte_count, check_row_count
from .table import HeaderPredicate, Table

_INDEX_COLUMN = "obs_names"
_ALIAS_KEYS = (  # columns of `var`, in order of precedence
    r"(gene|feature|hgnc|mgi)?symbols?",
    r"(externalgene|gene|feature|marker|protein|target)(short)?(names?|s)?|names?",
    r"(gene|feature|ensembl(gene)?)ids?|ensembl",
)
_FEATURE_TYPE_KEYS = (r"featuretypes?",)


def open_h5ad(path: Path, is_header: HeaderPredicate) -> Table | None:
    """Open an .h5ad file as a table of `obs` and the coordinates in `obsm`.

    Parameters
    ----------
    path : Path
        The file.
    is_header : HeaderPredicate
        Unused, because AnnData names its columns.

    Returns
    -------
    Table or None
        An array `obsm["spatial"]` becomes the columns `spatial[0]`, `spatial[1]` and so on; a data frame
        keeps its names. None if the file has no `obs`.
    """
    import h5py

    with h5py.File(path, "r") as file, warnings.catch_warnings(action="ignore"):
        check_self_contained(file)
        if "obs" not in file:
            return None
        check_row_count(max((data.shape[0] for data in list_datasets(file["obs"]) if data.shape), default=0))
        _check_loaded_size(file)
        obs_index, obs = _read_data_frame(file, "obs")
        coordinates = _read_coordinates(file)
        matrices = _find_matrices(path, file, len(obs_index))
    columns: dict[str, Any] = {}
    for key, array in coordinates.items():
        for index, name in enumerate(map(str, getattr(array, "columns", range(array.shape[1])))):
            keeps_name = "spatial" in key.lower() and not name.isdecimal() and name not in {*obs, *columns}
            columns[name if keeps_name else f"{key}[{name}]"] = np.asarray(array)[:, index]
    columns |= obs | {_INDEX_COLUMN: obs_index}
    names = list(columns)

    def read_blocks(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame({str(index): _convert_to_series(columns[names[index]]) for index in indices})

    return Table("AnnData", names, read_blocks, matrices=matrices)


def _check_loaded_size(file: Any) -> None:
    """Refuse a file whose annotations and coordinates, which are loaded whole, are too large."""
    elements = [file[key] for key in ("obs", "var", "raw/var", "raw.var") if key in file]
    elements += [file["uns"][key] for key in file.get("uns", ()) if key.endswith("_categories")]
    obsm = file.get("obsm", {})
    elements += [obsm] if hasattr(obsm, "dtype") else filter(_has_coordinate_shape, obsm.values())
    size = sum(dataset.nbytes for element in elements for dataset in list_datasets(element))
    check_byte_count(size, MAX_LOADED_BYTES, "Keep fewer columns in obs.")


def _read_data_frame(file: Any, key: str) -> tuple[Any, dict[str, Any]]:
    """Return the index and the columns. Before anndata 0.7 they are records, with categories in `uns`."""
    from anndata.io import read_elem

    if not hasattr(file[key], "dtype"):
        frame: Any = read_elem(file[key])
        return frame.index, {str(name).strip(): frame[name] for name in frame.columns}
    records = file[key][()]
    index_name, *names = records.dtype.names
    columns = {}
    for name in names:
        values, categories = records[name], file.get(f"uns/{name}_categories")
        if categories is not None and values.dtype.kind == "i" and values.max() < categories.size:
            values = np.array([*decode_strings(np.ravel(categories)), ""])[values]  # -1 is a missing value
        columns[name.strip()] = values
    return records[index_name], columns


def _read_coordinates(file: Any) -> dict[str, Any]:
    """Return the members of `obsm` with 2 or 3 columns. Before anndata 0.7 they are fields of records."""
    from anndata.io import read_elem

    obsm = file.get("obsm", {})
    if hasattr(obsm, "dtype"):
        return {key: obsm[key] for key in obsm.dtype.names if obsm.dtype[key].shape in ((2,), (3,))}
    return {key: read_elem(element) for key, element in obsm.items() if _has_coordinate_shape(element)}


def _find_matrices(path: Path, file: Any, cell_count: int) -> dict[str, FeatureMatrix]:
    """Return X, `.raw` and the layers by name. A layer called `raw` takes precedence over `.raw`."""
    raw_prefix = "raw/" if "raw/X" in file else "raw."
    keys = {DEFAULT_LAYER: ("X", "var"), RAW_LAYER: (f"{raw_prefix}X", f"{raw_prefix}var")}
    keys |= {name: (f"layers/{name}", "var") for name in file.get("layers", ())}
    matrices, var_frames = {}, {}
    for layer, (key, var_key) in keys.items():
        if key not in file or var_key not in file or file[key].attrs.get("encoding-type") == "null":
            continue
        if var_key not in var_frames:
            var_frames[var_key] = _read_data_frame(file, var_key)
        index, var = var_frames[var_key]
        if len(index):
            matrices[layer] = FeatureMatrix(
                decode_strings(index),
                partial(read_matrix_columns, path, key, (cell_count, len(index))),
                aliases=_get_text_columns(var, _ALIAS_KEYS),
                feature_types=next(iter(_get_text_columns(var, _FEATURE_TYPE_KEYS)), ()),
            )
    return matrices


def _get_text_columns(var: dict[str, Any], patterns: Sequence[str]) -> list[list[str]]:
    return [
        decode_strings(var[column.name])
        for column in match_columns(list(map(parse_column_name, var)), patterns)
    ]


def _convert_to_series(values: Any) -> pl.Series:
    """Convert a numpy array or a pandas column."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub":
        return pl.Series(np.ascontiguousarray(values))
    if isinstance(values, np.ndarray):
        return pl.Series(decode_strings(values))
    codes, names = values.factorize()  # a missing value has the code -1
    return pl.Series([*names.tolist(), None], strict=False).gather(codes)


def _has_coordinate_shape(element: Any) -> bool:
    """Return whether `element` is a matrix or a data frame with 2 or 3 columns."""
    if hasattr(element, "shape"):
        return element.shape[1:] in ((2,), (3,))
    return len(element.attrs.get("column-order", ())) in (2, 3)
