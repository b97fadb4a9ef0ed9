"""What AnnData and 10x Genomics files share: HDF5 datasets, and matrices that are read in blocks."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from tissue_core.errors import TissueError
from tissue_core.measurements import Matrix, check_value_count
from tissue_core.work import Work

from .table import translate_parser_errors

_BLOCK_VALUES = 20_000_000  # of a matrix that are decompressed at once


def list_datasets(element: Any) -> list[Any]:
    """Return `element` if it is a dataset, and otherwise all datasets below it."""
    members = [element]
    if not hasattr(element, "shape"):
        element.visititems(lambda name, member: members.append(member))
    return [member for member in members if hasattr(member, "shape")]


def check_self_contained(file: Any) -> None:
    """Refuse an HDF5 file that takes data from other files, which the caller may have no right to read."""
    import h5py

    has_links = file.visititems_links(lambda name, link: isinstance(link, h5py.ExternalLink) or None)
    if has_links or any(dataset.external or dataset.is_virtual for dataset in list_datasets(file)):
        raise TissueError("The HDF5 file refers to other files. Save a copy that contains all its data.")


def decode_strings(values: Any) -> list[str]:
    """Convert each of `values` to a string, decoding bytes as UTF-8."""
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def read_matrix_columns(
    path: Path, key: str, shape: tuple[int, int], columns: list[int], work: Work
) -> Matrix:
    """Read some features of a matrix that may be too large for memory.

    Parameters
    ----------
    path : Path
    key : str
        The file, and the dense dataset or the group of `data`, `indices` and `indptr` in it.
    shape : tuple of int
        The expected numbers of cells and features.
    columns : list of int
        Distinct feature indices.
    work : Work
        Checked for cancellation before each block.

    Returns
    -------
    Matrix
        Shape (n_cells, len(columns)); sparse if the stored matrix is.
    """
    import h5py

    with translate_parser_errors("HDF5"):
        file = h5py.File(path, "r")
    with file:
        with translate_parser_errors("HDF5"):
            stored = file[key]
            is_dense = hasattr(stored, "shape")
            encoding = stored.attrs.get("encoding-type", stored.attrs.get("h5sparse_format", "csr"))
            is_by_feature = not is_dense and decode_strings([encoding])[0].startswith("csc")
            major_count, minor_count = shape[::-1] if is_by_feature else shape
            stored_shape = stored.attrs.get("shape", stored.attrs.get("h5sparse_shape", shape))
            has_expected_shape = tuple(stored.shape if is_dense else stored_shape) == shape
            if not has_expected_shape or not (is_dense or stored["indptr"].shape == (major_count + 1,)):
                raise TissueError(
                    f"The expression matrix {key!r} does not fit the file's {shape[0]:,} cells and "
                    f"{shape[1]:,} genes. Save the file again."
                )
            offsets = np.arange(major_count + 1) * minor_count if is_dense else stored["indptr"][()]
            starts = np.unique(offsets[:-1] // _BLOCK_VALUES, return_index=True)[1]
        blocks, sorted_columns = list[Any](), np.sort(columns)
        for start, stop in pairwise([*starts, major_count]):
            work.check()  # outside damage_reported, which would translate a cancellation
            included = sorted_columns[(start <= sorted_columns) & (sorted_columns < stop)]
            if is_by_feature and not len(included):
                continue
            with translate_parser_errors("HDF5"):
                block = (
                    stored[start:stop]
                    if is_dense
                    else _read_sparse_rows(stored, offsets[start : stop + 1], minor_count)
                )
                blocks.append(block[included - start] if is_by_feature else block[:, columns])
            check_value_count(sum(block.size for block in blocks))
    if is_dense:
        return np.vstack(blocks)
    matrix: Any = vstack(blocks)
    return csr_array(matrix[np.searchsorted(sorted_columns, columns)].T if is_by_feature else matrix)


def _read_sparse_rows(group: Any, offsets: Any, minor_count: int) -> Any:
    """Read the compressed rows that `offsets`, a slice of `indptr`, delimits."""
    span = slice(offsets[0], offsets[-1])
    arrays = group["data"][span], group["indices"][span], offsets - offsets[0]
    block = csr_array(arrays, shape=(len(offsets) - 1, minor_count))
    block.check_format()  # the constructor does not validate the indices
    return block
