"""A table in any file format, from which only the required columns are loaded."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.work import Work

from .features import FeatureMatrix
from .limits import check_row_count
from .numbers import parse_numbers

PART_COLUMN = "part"  # numbers the files from 1, if several were concatenated with their headers
HeaderPredicate = Callable[[Sequence[str]], bool]  # whether these fields are the expected header

_SUMMARY_LABEL = re.compile(
    r"\s*((grand )?totals?|sum|mean|average|median|min|max|sd|count)\W*", re.IGNORECASE
)
_MAX_SUMMARY_ROWS = 8
_MAX_MAGNITUDE = 1e15  # larger values, like NaN and infinity, are placeholders
_PREVIEW_SIZE = 200  # rows, and columns at each end; enough to distinguish labels from measurements
_MAX_INTERNED_VALUES = 1_000  # in a block; HALO repeats kilobytes of the same text in each row
_MAX_INLINE_STRING_LENGTH = 12  # Polars stores shorter strings in place, so interning them saves nothing


@dataclass(frozen=True)
class Table:
    """An open table whose columns are read on demand.

    Attributes
    ----------
    format_name : str
        The file format, for messages.
    names : sequence of str
        The column names, which may repeat or be blank.
    read_blocks : callable
        Takes column indices, and yields blocks of consecutive rows with those columns in that order.
    comma_is_decimal : bool
        Whether the file is known to have decimal commas.
    matrices : mapping of str to FeatureMatrix
        Expression matrices, by layer.
    """

    format_name: str
    names: Sequence[str]
    read_blocks: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    comma_is_decimal: bool = False
    matrices: Mapping[str, FeatureMatrix] = field(default_factory=dict)

    @classmethod
    def from_lazy_frame(cls, format_name: str, frame: pl.LazyFrame) -> Self:
        """Wrap `frame`, without its nested and binary columns, such as cell outlines."""
        check_row_count(frame.select(pl.len()).collect().item())
        frame = frame.select(~(pl.selectors.nested() | pl.selectors.binary()))

        def read_blocks(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
            yield frame.select(pl.nth(*indices)).collect()

        return cls(format_name, frame.collect_schema().names(), read_blocks)

    def load(self, numbers: Mapping[str, str], labels: Mapping[str, str], work: Work) -> pl.DataFrame:
        """Load some columns, without the rows that repeat the header.

        Parameters
        ----------
        numbers, labels : mapping of str to str
            For each column of the result, its name in the table. `numbers` become floats, null where
            invalid. `labels` become trimmed text, blank where missing.
        work : Work
            Checked for cancellation before each block.

        Returns
        -------
        polars.DataFrame
            Those columns, and PART_COLUMN.
        """
        names = list(dict.fromkeys([*numbers.values(), *labels.values(), self.names[0]]))
        indices = [index for name in names for index, other in enumerate(self.names) if other == name]
        frames = []
        for block in self.iter_blocks(indices, work):
            with translate_parser_errors(self.format_name):
                columns: dict[str, pl.Series] = {}
                for name, values in zip((self.names[index] for index in indices), block, strict=True):
                    if not columns.setdefault(name, values).equals(values) and name:
                        raise TissueError(f"Two columns are called '{name}', and differ. Rename one.")
                summary_rows = _find_summary_rows(columns[self.names[0]])
                parsed = {
                    alias: self._parse_column(columns[name], name, summary_rows)
                    for alias, name in numbers.items()
                }
                parsed |= {alias: convert_to_labels(columns[name]) for alias, name in labels.items()}
                frames.append(
                    pl.DataFrame(parsed | {PART_COLUMN: _find_repeated_headers(columns, self.names)})
                )
        row_count = sum(map(len, frames))
        check_row_count(row_count)
        if not row_count:
            raise TissueError("The table has a header but no rows. Export the cells again.")
        frame = pl.concat(frames)
        is_header = frame[PART_COLUMN]
        frame = frame.with_columns(is_header.cum_sum() + 1)
        return frame.filter(~is_header) if is_header.any() else frame

    def iter_blocks(self, indices: Sequence[int], work: Work) -> Iterator[pl.DataFrame]:
        """Yield the blocks of the columns `indices`, checking `work` for cancellation before each."""
        blocks = self.read_blocks(indices)
        while True:
            work.check()  # outside translate_parser_errors, which would translate a cancellation
            with translate_parser_errors(self.format_name):
                block = next(blocks, None)
            if block is None:
                return
            yield block

    def read_preview(self) -> dict[str, list[str]]:
        """Return the first rows as text, by column. A wide table gives only its ends, where labels are."""
        column_count = len(self.names)
        indices = [
            index
            for index in range(column_count)
            if not _PREVIEW_SIZE <= index < column_count - _PREVIEW_SIZE
        ]
        with translate_parser_errors(self.format_name):
            block = next(self.read_blocks(indices), pl.DataFrame()).head(_PREVIEW_SIZE)
            return {
                self.names[index]: convert_to_labels(values).to_list()
                for index, values in zip(indices, block, strict=False)
                if len(values)
            }

    def _parse_column(self, values: pl.Series, name: str, ignored_rows: list[int]) -> pl.Series:
        """Convert `values` to floats, with null in `ignored_rows` and for placeholders."""
        values = values.clone().scatter(ignored_rows, None) if ignored_rows else values
        numbers = parse_numbers(values, name, self.comma_is_decimal)
        return numbers.set(~(numbers.abs() < _MAX_MAGNITUDE).fill_null(True), None)


def convert_to_labels(values: pl.Series) -> pl.Series:
    """Convert `values` of any dtype to trimmed text, with "" for missing values."""
    text = values.cast(pl.String)
    if values.dtype.is_float():  # such as a cluster number that was stored as a float
        text = values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    text = text.str.strip_chars().fill_null("")
    should_intern = (
        len(text) > _MAX_INTERNED_VALUES
        and len(text[0]) > _MAX_INLINE_STRING_LENGTH
        and text.n_unique() < _MAX_INTERNED_VALUES
    )
    return text.cast(pl.Categorical).cast(pl.String) if should_intern else text


@contextmanager
def translate_parser_errors(format_name: str) -> Iterator[None]:
    """Replace a parser's exception, which may quote the file, with a TissueError that does not.

    Parameters
    ----------
    format_name : str
        What the file is being read as, such as "Parquet".
    """
    try:
        yield
    except TissueError:
        raise
    except UnicodeDecodeError:
        raise TissueError(
            "The file is not UTF-8 text. Save it as 'CSV UTF-8', or give a Parquet, .xlsx or .h5ad file."
        ) from None
    except PermissionError:
        raise TissueError("Permission to read the file was denied. Check its permissions.") from None
    except MemoryError:
        raise TissueError("The file does not fit in memory. Keep fewer rows or columns.") from None
    except Exception, pl.exceptions.PanicException:  # each library has different exception types
        raise TissueError(
            f"The file cannot be read as {format_name}: it is damaged, cut short or in another format. "
            "Export it again."
        ) from None


def _find_summary_rows(first_column: pl.Series) -> list[int]:
    """Return the indices of final rows that a spreadsheet user added, such as totals and means."""
    last_rows = range(max(0, len(first_column) - _MAX_SUMMARY_ROWS), len(first_column))
    return [row for row in last_rows if _SUMMARY_LABEL.fullmatch(str(first_column[row]))]


def _find_repeated_headers(columns: Mapping[str, pl.Series], names: Sequence[str]) -> pl.Series:
    """Return whether each row is a header, as in concatenated files. Each must match the first header."""
    (first_name, first), *other_columns = columns.items()
    is_header = _is_column_name(first, [first_name])
    if other_columns and first.dtype == (second := other_columns[0][1]).dtype == pl.String:
        # A header in another order has two different column names in these columns.
        text_names = [name for name in names if any(map(str.isalpha, name))]
        is_header |= (
            _is_column_name(first, text_names)
            & _is_column_name(second, text_names)
            & first.ne_missing(second)
        )
    if not is_header.any():
        return is_header
    for name, values in columns.items():
        spellings = [name, name.rpartition(" (")[0]]  # the unit may have come from a separate row
        if name and not _is_column_name(convert_to_labels(values.filter(is_header)), spellings).all():
            raise TissueError(
                "The table holds a second header, with other columns than the first. "
                "Keep the files apart, or join them by column name."
            )
    return is_header


def _is_column_name(values: pl.Series, names: Sequence[str]) -> pl.Series:
    """Return whether each value is one of `names`, with or without a byte order mark."""
    if values.dtype != pl.String:
        return pl.repeat(False, len(values), eager=True)
    spellings = [prefix + name for name in names if name for prefix in ("", "\ufeff")]
    return values.is_in(spellings).fill_null(False)
