"""Delimited text: plain, gzipped or inline. It is parsed in blocks, so that memory use is bounded."""

import csv
import gzip
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from tissue_core.errors import TissueError

from .header import HEADER_SEARCH_ROWS, Header, Row, find_recognised_header, infer_header, is_number
from .limits import MAX_COLUMNS, MAX_UNPACKED_BYTES, check_byte_count, check_row_count
from .table import HeaderPredicate, Table

_CANDIDATE_SEPARATORS = ("\t", ",", ";", "|", " ")
_BLOCK_CHARACTERS = 4_000_000  # enough to keep the parser's threads busy
_MAX_LINE_CHARACTERS = 1_000_000  # bounds the memory for a file without line breaks
_GZIP_SIZE_REMEDY = "Unpack it first, or keep only the columns of position, type and size."


def open_delimited_text(
    source: Path | str, is_header: HeaderPredicate, is_gzipped: bool = False
) -> Table | None:
    """Detect the separator and the header of UTF-8 text.

    Parameters
    ----------
    source : Path or str
        A file, or the text itself.
    is_header : HeaderPredicate
        Recognises the header. If it accepts no row, the header is inferred from the layout.
    is_gzipped : bool
        Whether the file is compressed with gzip.

    Returns
    -------
    Table or None
        None if the text is not tabular.
    """

    def open_stream() -> TextIO:
        if isinstance(source, str):
            return io.StringIO(source.removeprefix("\ufeff"), newline=None)
        return (
            gzip.open(source, "rt", encoding="utf-8-sig") if is_gzipped else source.open(encoding="utf-8-sig")
        )

    with open_stream() as stream:
        lines = [stream.readline(_MAX_LINE_CHARACTERS) for _ in range(HEADER_SEARCH_ROWS)]
    if any("\0" in line for line in lines):
        raise TissueError("The file is not a text table: it holds NUL bytes. Save the table as 'CSV UTF-8'.")
    if any(len(line) == _MAX_LINE_CHARACTERS for line in lines):
        return None
    for find_header in (partial(find_recognised_header, is_header=is_header), infer_header):
        for separator in _rank_separators(lines):
            rows = [_split_fields(line, separator) for line in lines]
            if separator == " " and not any(sum(map(is_number, row)) > 1 for row in rows):
                continue  # the only spaces are within names, as in `Nucleus X position`
            if (header := find_header(rows)) and len(header.names) <= MAX_COLUMNS:
                names = _add_row_name_column(header, rows)
                read_chunks = partial(_read_chunks, open_stream, header.first_data_row, is_gzipped)
                read_blocks = partial(_parse_chunks, read_chunks, separator, len(names))
                comma_is_decimal = separator == ";" and any(
                    "," in field and is_number(field) for row in rows for field in row
                )
                return Table("delimited text", names, read_blocks, comma_is_decimal=comma_is_decimal)
    return None


def _rank_separators(lines: Sequence[str]) -> list[str]:
    """Order separators by the number of lines with them. The comma loses ties, as it may mark decimals."""
    nonblank_lines = [line for line in lines if line.strip()]
    line_counts = {
        separator: sum(separator in line for line in nonblank_lines) for separator in _CANDIDATE_SEPARATORS
    }
    present = [separator for separator, count in line_counts.items() if count or separator == ","]
    return sorted(
        present, key=lambda separator: (separator == " ", -line_counts[separator], separator == ",")
    )


def _split_fields(line: str, separator: str) -> Row:
    fields = next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=separator != " "), [])
    if separator == " " and fields[:1] == ["#"]:  # numpy.savetxt writes its header as a comment
        del fields[0]
    return [field.strip() for field in fields]


def _add_row_name_column(header: Header, rows: Sequence[Row]) -> list[str]:
    """Return the column names, preceded by a blank one if rows start with the names of R's write.table."""
    data_rows = [row for row in rows[header.first_data_row :] if any(row)]
    if len(data_rows) < 2 or not all(len(row) == len(header.names) + 1 and row[-1] for row in data_rows):
        return header.names
    first_fields = [row[0] for row in data_rows]
    is_counter = all(map(str.isdecimal, first_fields)) and first_fields == sorted(first_fields, key=int)
    is_unique = len(set(first_fields)) == len(first_fields)
    has_row_names = is_unique and (is_counter or not any(map(is_number, first_fields)))
    return ["", *header.names] if has_row_names else header.names


def _parse_chunks(
    read_chunks: Callable[[], Iterator[str]], separator: str, column_count: int, indices: Sequence[int]
) -> Iterator[pl.DataFrame]:
    """Yield the columns `indices` of each chunk as text, without blank rows."""
    # Column 0 distinguishes a blank row from one without a position. One past the last detects long rows.
    parsed_indices = sorted({0, *indices, column_count})
    header = separator.join(map(str, range(column_count + 1)))
    parse = partial(pl.read_csv, separator=separator, infer_schema=False, truncate_ragged_lines=True)
    for chunk in read_chunks():
        try:
            frame = parse(f"{header}\n{chunk}".encode(), columns=parsed_indices)
        except pl.exceptions.ComputeError:
            raise TissueError(
                'A quotation mark (") in the table is unpaired, so its rows cannot be separated. '
                "Remove it, or save the file again from a spreadsheet."
            ) from None
        if (frame[str(column_count)].drop_nulls().str.strip_chars() != "").any():
            raise TissueError(
                f"A row has more fields than the header's {column_count}. Quote the values that contain the "
                f"separator {separator!r}, or name every column."
            )
        if (frame["0"].str.strip_chars().fill_null("") == "").any():
            frame = frame.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
        yield frame[[str(index) for index in indices]]


def _read_chunks(
    open_stream: Callable[[], TextIO], skipped_line_count: int, is_gzipped: bool
) -> Iterator[str]:
    """Yield chunks of whole rows, each extended until it does not end within a quoted field."""
    unpacked_size = row_count = 0
    with open_stream() as stream:
        lines = iter(partial(stream.readline, _MAX_LINE_CHARACTERS), "")
        list(islice(lines, skipped_line_count))
        while chunk := stream.read(_BLOCK_CHARACTERS) + next(lines, ""):
            has_open_quote = chunk.count('"') % 2
            for line in islice(lines, HEADER_SEARCH_ROWS if has_open_quote else 0):
                chunk += line
                if line.count('"') % 2:
                    break
            row_count += chunk.count("\n")
            check_row_count(row_count)
            if is_gzipped:
                unpacked_size += len(chunk)
                check_byte_count(unpacked_size, MAX_UNPACKED_BYTES, _GZIP_SIZE_REMEDY)
            yield chunk
