"""Excel workbooks, in which each sheet of cells is a region."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from tissue_core.errors import TissueError

from .header import HEADER_SEARCH_ROWS, find_recognised_header, infer_header
from .limits import MAX_LOADED_BYTES, MAX_SHEET_CELLS, check_byte_count
from .table import HeaderPredicate, Table

WORKBOOK_FORMAT = "an .xlsx workbook"
_SIZE_REMEDY = "Save the sheet of cells as CSV."


def open_workbook(path: Path, is_header: HeaderPredicate) -> Table | None:
    """Open the sheets of an .xlsx file as one table.

    Parameters
    ----------
    path : Path
        The file.
    is_header : HeaderPredicate
        Selects the sheets. If it accepts none, every sheet with a numeric table is used.

    Returns
    -------
    Table or None
        Several sheets are concatenated by column name, with a first column `sheet`. None if no sheet has a
        table.
    """
    import fastexcel

    _check_workbook_size(path)
    workbook = fastexcel.read_excel(path.read_bytes())
    sheets = {
        name: workbook.load_sheet(name, header_row=None, dtypes="string").to_polars()
        for name in workbook.sheet_names
    }
    first_rows = {
        name: [[(field or "").strip() for field in row] for row in sheet.head(HEADER_SEARCH_ROWS).rows()]
        for name, sheet in sheets.items()
    }
    headers = {
        name: header
        for name, rows in first_rows.items()
        if (header := find_recognised_header(rows, is_header))
    }
    headers = headers or {name: header for name, rows in first_rows.items() if (header := infer_header(rows))}
    if not headers:
        return None
    has_several_sheets = len(headers) > 1
    names = [name for header in headers.values() for name in header.names]
    if has_several_sheets:
        names = ["sheet", *dict.fromkeys(names)]

    def read_blocks(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        for sheet_name, header in headers.items():
            rows = (
                sheets[sheet_name]
                .slice(header.first_data_row)
                .filter(pl.any_horizontal(pl.all().is_not_null()))
            )
            columns_by_name = {"sheet": pl.repeat(sheet_name, pl.len())}
            columns_by_name |= {name: pl.nth(index) for index, name in enumerate(header.names)}
            nulls = pl.repeat(None, pl.len(), dtype=pl.String)
            yield rows.select(
                (columns_by_name.get(names[index], nulls) if has_several_sheets else pl.nth(index)).alias(
                    str(index)
                )
                for index in indices
            )

    return Table(WORKBOOK_FORMAT, names, read_blocks)


def _check_workbook_size(path: Path) -> None:
    """Check the unpacked size and the declared range of each sheet, before the parser allocates them."""
    with zipfile.ZipFile(path) as archive:
        check_byte_count(
            sum(member.file_size for member in archive.infolist()), MAX_LOADED_BYTES, _SIZE_REMEDY
        )
        for name in archive.namelist():
            with archive.open(name) as member:
                last_cell = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if not last_cell:
                continue
            digits = [letter - ord("A") + 1 for letter in reversed(last_cell[1])]  # base 26, with A = 1
            column_count = sum(digit * 26**exponent for exponent, digit in enumerate(digits))
            if (field_count := column_count * int(last_cell[2])) > MAX_SHEET_CELLS:
                raise TissueError(
                    f"A sheet spans {field_count:,} fields, past the limit of {MAX_SHEET_CELLS:,}. "
                    + _SIZE_REMEDY
                )
