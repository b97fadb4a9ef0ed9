"""Opening a file as a table. The format is detected from its first bytes, not from its name."""

import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import polars as pl

from tissue_core.errors import TissueError
from tissue_tools.options.reading import PathResolver

from .delimited_text import open_delimited_text
from .h5ad import open_h5ad
from .snapshot import open_snapshot
from .table import HeaderPredicate, Table, translate_parser_errors
from .workbook import WORKBOOK_FORMAT, open_workbook

TABLE_SUFFIXES = (
    *(suffix + compression for suffix in (".csv", ".tsv", ".txt") for compression in ("", ".gz")),
    *(".parquet", ".xlsx", ".h5ad"),
)
_JSON_REMEDY = (
    "Save the cells' centroids as CSV: in QuPath, use Measure > Export measurements. GeoJSON can be a `mask`."
)
_UNSUPPORTED_FORMAT_REMEDIES = {  # each key is a list of file extensions
    "rds rda rdata qs h5seurat": "In R, save the cells' positions and types as a table with write.csv().",
    "fcs": "Export the events as CSV, from FlowJo or with flowCore's exprs().",
    "zarr": "Save its table with anndata's write_h5ad(); of a Xenium run, give cells.csv.gz.",
    "loom h5 h5mu gef": "Open it with scanpy or the tool that wrote it, and save the cells as .h5ad or CSV.",
    "qpdata qpproj": "In QuPath, use Measure > Export measurements.",
    "geojson json": _JSON_REMEDY,
    "zip tar tgz 7z rar bz2 xz zst": "Unpack it, and give the table of cells in it.",
    "xls xlsb ods numbers mat feather arrow pkl npy npz": "Save it as CSV from the program that wrote it.",
    "tif tiff qptiff png czi nd2 svs mcd": "Segment it, as in QuPath, and export a table of its cells.",
}


def is_inline(source: str) -> bool:
    """Return whether `source` is a table given as text rather than a path."""
    return "\n" in source.strip()


def format_source_name(source: str | Path) -> str:
    """Name a source for models and reports, which may be shared.

    Parameters
    ----------
    source : str or Path
        A path, or a table as text.

    Returns
    -------
    str
        The file name, or "inline table". It discloses neither directories nor cells.
    """
    return "inline table" if is_inline(str(source)) else Path(source).name


def resolve_file(name: str, resolve: PathResolver) -> Path:
    """Return `resolve(name)`, after checking that it is a file."""
    path = resolve(name)
    if not path.is_file():
        raise TissueError(f"'{name}' is not a file. Give one, or use run_cohort for a directory of tables.")
    return path


def open_table(source: str, resolve: PathResolver, is_header: HeaderPredicate) -> Table | None:
    """Open a table in any supported format.

    Parameters
    ----------
    source : str
        A path, or a table as text.
    resolve : PathResolver
        Authorises every path before it is opened.
    is_header : HeaderPredicate
        Recognises the header among the first rows of text or of a worksheet.

    Returns
    -------
    Table or None
        None if the content is not tabular.

    Raises
    ------
    TissueError
        If the file is damaged, too large or in an unsupported format.
    """
    if is_inline(source):
        with translate_parser_errors("delimited text"):
            return open_delimited_text(source, is_header)
    file_name = resolve(source).name.lower()
    if file_name.endswith((".xml", "_cells.mat", "_cells_physicell.mat")):
        return open_snapshot(resolve_file(source, resolve), resolve)

    suffix = re.search(r"\.(\w+)(\.gz|(?<=zarr)\.zip)?$", file_name)
    remedy = _get_unsupported_format_remedy(suffix[1]) if suffix else None
    # An unsupported extension may be wrong, so the content is tried first.
    with suppress(TissueError) if remedy else nullcontext():
        with translate_parser_errors("a table"), (path := resolve_file(source, resolve)).open("rb") as file:
            first_bytes = file.read(4)
        format_name, open_format = next(
            entry for signature, entry in _FORMATS_BY_SIGNATURE.items() if first_bytes.startswith(signature)
        )
        with translate_parser_errors(format_name):
            table = open_format(path, is_header)
            if not remedy or (table and is_header(table.names)):
                return table
    raise TissueError(f"{suffix and suffix[0]} is a format that is not read. {remedy}")


def _get_unsupported_format_remedy(extension: str) -> str | None:
    entries = _UNSUPPORTED_FORMAT_REMEDIES.items()
    return next((remedy for extensions, remedy in entries if extension in extensions.split()), None)


def _reject_json(path: Path, is_header: HeaderPredicate) -> Table:
    raise TissueError(f"{path.name!r} is JSON or GeoJSON, a format that is not read. {_JSON_REMEDY}")


def _open_parquet(path: Path, is_header: HeaderPredicate) -> Table:
    return Table.from_lazy_frame("Parquet", pl.scan_parquet(path, glob=False, hive_partitioning=False))


# The first signature that starts the file applies.
_FORMATS_BY_SIGNATURE: dict[bytes, tuple[str, Callable[[Path, HeaderPredicate], Table | None]]] = {
    b"PAR1": ("Parquet", _open_parquet),
    b"PK\x03\x04": (WORKBOOK_FORMAT, open_workbook),
    b"\x89HDF": ("AnnData", open_h5ad),
    b"\x1f\x8b": ("gzipped text", partial(open_delimited_text, is_gzipped=True)),
    **dict.fromkeys((b'{"', b"{\n", b"{\r", b"{ ", b"[{", b"[\n", b"[\r"), ("JSON", _reject_json)),
    b"": ("delimited text", open_delimited_text),
}
