"""Encoding of arrays for JSON files: Zstandard, which compresses counts and flags well, then base64."""

import base64
from compression import zstd
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.sparse import csr_array

from tissue_core.measurements import MAX_MEASUREMENT_VALUES, Measurements


def encode_array(values: NDArray[Any], dtype: str) -> str:
    """Compress an array into ASCII text.

    Parameters
    ----------
    values : ndarray
        Of any shape. It is flattened in row-major order, and its shape is not stored.
    dtype : str
        The NumPy type string to store, with its byte order, such as "<i4".

    Returns
    -------
    str
        Base64 of one Zstandard frame.
    """
    raw_bytes = np.ascontiguousarray(values, dtype).reshape(-1).data.cast("B")
    return base64.b64encode(zstd.compress(raw_bytes)).decode()


def decode_array(text: str, dtype: str) -> NDArray[Any]:
    """Invert `encode_array`.

    Parameters
    ----------
    text : str
        The encoded array.
    dtype : str
        The type string that it was encoded with.

    Returns
    -------
    ndarray, shape (n_values,)
        A read-only array.

    Raises
    ------
    ValueError
        If `text` is corrupt or too long. Decompression stops just past MAX_MEASUREMENT_VALUES values.
    """
    decompressor = zstd.ZstdDecompressor()
    max_bytes = (MAX_MEASUREMENT_VALUES + 1) * np.dtype(dtype).itemsize
    try:
        data = decompressor.decompress(base64.b64decode(text), max_bytes)
    except zstd.ZstdError as error:
        raise ValueError(f"the encoded array of dtype {dtype} is damaged") from error
    if not decompressor.eof:
        raise ValueError(f"the encoded array of dtype {dtype} is damaged, or over {max_bytes:,} bytes")
    return np.frombuffer(data, dtype)


class PackedMeasurements(BaseModel):
    """The stored form of a measurement matrix of shape (n_cells, len(names)).

    A dense matrix has only `values`, in row-major order. A sparse one is in CSR format: `values`, `columns`
    and `starts` are SciPy's `data`, `indices` and `indptr`, the last two as int32.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    names: Annotated[tuple[str, ...], Field(min_length=1)]
    dtype: Annotated[str, Field(pattern=r"^[<|]([iu][1248]|f[248])$")]
    values: str
    columns: str | None = None
    starts: str | None = None

    @classmethod
    def from_measurements(cls, measurements: Measurements) -> Self:
        """Encode `measurements`, keeping their dtype and their dense or sparse format."""
        names, matrix = measurements.names, measurements.values
        dtype = matrix.dtype.newbyteorder("<").str
        if isinstance(matrix, np.ndarray):
            return cls(names=names, dtype=dtype, values=encode_array(matrix, dtype))
        return cls(
            names=names,
            dtype=dtype,
            values=encode_array(matrix.data, dtype),
            columns=encode_array(matrix.indices, "<i4"),
            starts=encode_array(matrix.indptr, "<i4"),
        )

    def unpack(self) -> Measurements:
        """Decode the measurements. Raise ValueError if the arrays are corrupt or inconsistent."""
        values = decode_array(self.values, self.dtype)
        if self.columns is None or self.starts is None:
            return Measurements.from_matrix(self.names, values.reshape(-1, len(self.names)))
        column_indices, row_offsets = decode_array(self.columns, "<i4"), decode_array(self.starts, "<i4")
        shape = len(row_offsets) - 1, len(self.names)
        matrix = csr_array((values, column_indices, row_offsets), shape, copy=True)
        matrix.check_format()  # SciPy's operations do not check index bounds
        return Measurements.from_matrix(self.names, matrix)
