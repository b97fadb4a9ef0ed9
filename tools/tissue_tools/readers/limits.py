"""Limits on files, well above real use. The limits on cells and types are in `tissue_core.limits`."""

from tissue_core.errors import TissueError
from tissue_core.limits import MAX_CELLS

MAX_UNPACKED_BYTES = 1_000_000_000  # of gzipped text, which is read in blocks
MAX_LOADED_BYTES = 250_000_000  # of data that is loaded whole: a workbook, or AnnData's obs
MAX_SHEET_CELLS = 20_000_000  # the xlsx parser allocates the whole used range, including blanks
MAX_GEOJSON_BYTES = 50_000_000  # parsed JSON takes about 20 times its size in memory
MAX_MASK_PIXELS = 80_000_000
MAX_COLUMNS = 50_000  # enough for a whole transcriptome beside the positions
MAX_REGIONS = 10_000


def check_row_count(row_count: int) -> None:
    """Raise a TissueError if `row_count`, the rows read so far, exceeds MAX_CELLS."""
    if row_count > MAX_CELLS:
        raise TissueError(
            f"The table has at least {row_count:,} rows, past the limit of {MAX_CELLS:,} cells. "
            "Crop it, or split it."
        )


def check_byte_count(byte_count: int, limit: int, remedy: str) -> None:
    """Raise a TissueError that ends with `remedy` if `byte_count` exceeds `limit`."""
    if byte_count > limit:
        raise TissueError(
            f"The file's unpacked size is at least {byte_count // 10**6:,} MB, past the limit of "
            f"{limit / 1e6:,.0f} MB. {remedy}"
        )
