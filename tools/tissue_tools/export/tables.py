"""Writers for AnnData and Parquet, which keep the source's coordinates.

Each tissue has a separate file. Replicates occupy the same coordinates, so a neighbour graph of a combined
table would connect cells of different replicates unless the user split the table first.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tissue_core.cells import Cells
from tissue_core.measurements import UNMEASURED_ROW
from tissue_core.work import Work

from .measurements import build_measurement_columns, limit_memory, to_anndata_matrix
from .samples import Sample, stack_positions
from .writer import ManifestEntry, WriteResult, write_samples

_ROW_GROUP_VALUE_COUNT = 4_000_000  # a row group is encoded in memory as a whole
_MIN_ROW_GROUP_SIZE = 2_000  # each row group adds metadata for every column, which dominates in a wide table


def write_parquet(samples: Sequence[Sample], directory: Path, work: Work) -> WriteResult:
    """Write NAME.parquet for each sample, with a row per cell and a column per measurement.

    Parameters
    ----------
    samples : sequence of Sample
        The tissues to write.
    directory : Path
        The existing output directory.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    WriteResult
    """

    @limit_memory
    def write_file(sample: Sample, cells: Cells) -> ManifestEntry:
        table = _build_cell_table(sample, cells)
        if cells.measurements:
            columns = build_measurement_columns(cells.measurements, reserved_names=table.columns, work=work)
            table = table.hstack(columns)
        row_group_size = max(_MIN_ROW_GROUP_SIZE, _ROW_GROUP_VALUE_COUNT // table.width)
        path = directory / f"{sample.name}.parquet"
        with path.open("wb") as file:
            try:
                table.write_parquet(file, row_group_size=row_group_size)
            except pl.exceptions.ComputeError:
                # polars hides the OSError of a full disk, and another write raises it.
                file.write(bytes(io.DEFAULT_BUFFER_SIZE))
                raise
        return {"files": [path.name]}

    return WriteResult(
        write_samples(write_file, samples, work),
        next_step="Read one file, or all as one table with the pattern *.parquet; the column `replicate` "
        "identifies each tissue.",
    )


def write_anndata(samples: Sequence[Sample], directory: Path, work: Work) -> WriteResult:
    """Write NAME.h5ad for each sample, in the layout that squidpy expects.

    Parameters
    ----------
    samples : sequence of Sample
        The tissues to write.
    directory : Path
        The existing output directory.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    WriteResult
    """
    import anndata  # the import takes a second, and only this format needs it

    @limit_memory
    def write_file(sample: Sample, cells: Cells) -> ManifestEntry:
        table, measurements = _build_cell_table(sample, cells), cells.measurements
        axes = ["x", "y", "z"] if table["z"].n_unique() > 1 else ["x", "y"]
        obs = table.drop("x", "y", "z").with_columns(
            obs_names=pl.format("{}-{}", "replicate", pl.int_range(pl.len()))
        )
        if measurements:  # a sparse or integer matrix has zeros in the row of an unmeasured cell
            obs = obs.with_columns(measured=measurements.rows != UNMEASURED_ROW)
        data = anndata.AnnData(
            X=to_anndata_matrix(measurements) if measurements else None,
            var={"var_names": list(measurements.names)} if measurements else None,
            obs={column.name: column.to_numpy() for column in obs},
            obsm={"spatial": np.ascontiguousarray(table[axes].to_numpy())},
        )
        # HDF5 crashes the process if the disk is full, so it encodes in memory and Python writes the file.
        path = directory / f"{sample.name}.h5ad"
        path.write_bytes(_encode_h5ad(data).getbuffer())
        return {"files": [path.name]}

    return WriteResult(
        write_samples(write_file, samples, work),
        next_step='Open a file with anndata.read_h5ad, for squidpy. Positions are in obsm["spatial"], in µm, '
        'and types in obs["cell_type"].',
    )


def _encode_h5ad(data: Any) -> io.BytesIO:
    """Encode an AnnData object for anndata 0.10 and later, which rules out `null` and nullable strings."""
    import h5py
    from anndata.io import write_elem

    obs, var = data.obs.copy(), data.var.copy()
    for name in obs.select_dtypes(exclude=["number", "bool"]):
        obs[name] = obs[name].astype("category")
        obs[name] = obs[name].cat.rename_categories(obs[name].cat.categories.astype(object))
    obs.index, var.index = obs.index.astype(object), var.index.astype(object)
    elements = {"X": data.X, "obs": obs, "var": var, "obsm": dict(data.obsm)}
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as store:
        store.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        for key, element in elements.items():
            if element is not None:
                write_elem(store, key, element)
    return buffer


def _build_cell_table(sample: Sample, cells: Cells) -> pl.DataFrame:
    """Return each cell's position, radius and type, with the sample's name, arm and labels."""
    x, y, z = stack_positions(cells).T
    type_names = pl.Series(cells.names).gather(cells.types)
    table = pl.DataFrame({"x": x, "y": y, "z": z, "radius": cells.radius, "cell_type": type_names})
    constants = {"replicate": sample.name, "arm": sample.arm, **sample.labels}
    return table.with_columns(pl.lit(value).alias(name) for name, value in constants.items())
