"""Invalid and oversized files raise errors that quote none of their content."""

import gzip
import io
import zipfile

import h5py
import numpy as np
import polars as pl
import pytest
import xlsxwriter

from support.cell_tables import (
    CELL_IDS,
    CELL_TYPES,
    GRID_TISSUE,
    X,
    Y,
    assert_is_tissue,
    make_grid_tissue,
    read_table,
    read_um,
    to_source,
)
from tissue_core.errors import TissueError
from tissue_core.limits import MAX_CELLS
from tissue_core.work import Work
from tissue_tools.readers import ReadOptions, delimited_text, read_region

SECRET_TEXT = "hunter2"


def make_zip_archive(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(SECRET_TEXT, content)
    return buffer.getvalue()


NON_TABLE_FILES = {
    "empty": b"",
    "settings": f"TOKEN={SECRET_TEXT}\nUSER={SECRET_TEXT}\n".encode(),
    "accounts": f"{SECRET_TEXT}:x:0:0:root:/root:/bin/sh\n".encode() * 5,
    "words": f"{SECRET_TEXT},{SECRET_TEXT}\n".encode() * 5,
    "a header with an id": f"id,{SECRET_TEXT},{SECRET_TEXT}2\n{SECRET_TEXT},a,b\n".encode(),
    "numbers without a header": f"{SECRET_TEXT},1,2\n".encode() * 5,
    "json": f'{{"key": "{SECRET_TEXT}", "features": ["{SECRET_TEXT}"]}}'.encode(),
    "deep json": b"[" * 100_000,
    "binary": SECRET_TEXT.encode() + bytes(range(256)),
    "one long line": SECRET_TEXT.encode() * 300_000,
    "gzip": gzip.compress(SECRET_TEXT.encode() * 99)[:-9],
    "zip": make_zip_archive(SECRET_TEXT),
    "parquet": b"PAR1" + SECRET_TEXT.encode() * 9 + b"PAR1",
    "hdf5": b"\x89HDF\r\n\x1a\n" + SECRET_TEXT.encode() * 9,
}


@pytest.mark.parametrize("kind", NON_TABLE_FILES)
@pytest.mark.parametrize("role", ["source", "mask", "types_table"])
def test_a_non_table_file_is_not_quoted(kind, role, tmp_path):
    (path := tmp_path / "file").write_bytes(NON_TABLE_FILES[kind])
    with pytest.raises(TissueError) as error:
        read_table(path) if role == "source" else read_um(
            {"id": CELL_IDS, "x": X, "y": Y}, **{role: str(path)}
        )
    assert SECRET_TEXT not in str(error.value)


@pytest.mark.parametrize("write", ["write_csv", "write_parquet", "write_excel"])
def test_a_corrupted_file_is_read_or_raises_a_tissue_error(write, tmp_path):
    getattr(GRID_TISSUE, write)(buffer := io.BytesIO())
    content, rng, error_count = buffer.getvalue(), np.random.default_rng(0), 0
    for trial in range(30):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(len(content), size=3)] = rng.integers(256, size=3)
        (path := tmp_path / f"{trial}").write_bytes(damaged[: None if trial % 3 else len(content) // 2])
        try:
            assert len(read_um(path).cells) <= GRID_TISSUE.height + 3
        except TissueError:
            error_count += 1
    assert error_count


@pytest.mark.parametrize("options", [{"type_column": "kind"}, {"id_column": "id"}, {"type_column": "id"}])
def test_column_options_do_not_quote_an_unrelated_types_table(options):
    with pytest.raises(TissueError) as error:
        read_um(
            {"id": CELL_IDS, "x": X, "y": Y},
            types_table=f"id,{SECRET_TEXT},{SECRET_TEXT}2\na,b,c\nd,e,f",
            **options,
        )
    assert SECRET_TEXT not in str(error.value)


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("cells.RDS", gzip.compress(b"X\n\0\0\0\3" * 9), "write.csv"),
        ("cells.fcs", b"FCS3.1    \xff\0" * 9, "FlowJo"),
        ("cells.qpdata", b"\xac\xed\0\5" * 9, "Export measurements"),
        ("cells.zarr.zip", make_zip_archive("{}"), "write_h5ad"),
        ("cells.zarr", None, "write_h5ad"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_format_is_named_with_a_remedy(name, content, remedy, tmp_path):
    (tmp_path / name).write_bytes(content) if content else (tmp_path / name).mkdir()
    with pytest.raises(TissueError, match=rf"{name.lower()[5:]} is a format that is not read.*{remedy}"):
        read_table(tmp_path / name)


def test_loom_is_rejected_but_text_with_a_wrong_extension_is_read(tmp_path):
    with h5py.File(tmp_path / "cells.loom", "w") as file:
        file["col_attrs/X"] = X.to_numpy()
    with pytest.raises(TissueError, match="loom is a format"):
        read_table(tmp_path / "cells.loom")
    (tmp_path / "cells.xls").write_text(to_source(GRID_TISSUE, separator="\t"))
    assert_is_tissue(read_um(tmp_path / "cells.xls").cells)


def test_every_path_goes_through_resolve(tmp_path):
    (tmp_path / "cells").write_text(to_source({"id": CELL_IDS, "x_um": X, "y_um": Y}))
    (tmp_path / "types").write_text(to_source({"id": CELL_IDS, "type": CELL_TYPES}))
    (tmp_path / "mask").write_text('{"type": "Polygon", "coordinates": [[[5,5],[125,5],[125,125],[5,125]]]}')
    region = read_region("cells", ReadOptions(types_table="types", mask="mask"), lambda name: tmp_path / name)
    assert_is_tissue(region.cells, has_sizes=False)
    with pytest.raises(TissueError, match="not a file"):
        read_table(tmp_path)


def test_cancellation_is_not_reported_as_a_damaged_file():
    def raise_cancellation():
        raise InterruptedError

    with pytest.raises(InterruptedError):
        read_region(to_source(GRID_TISSUE), work=Work(check=raise_cancellation))


def test_the_type_limit_applies_after_type_map():
    table = make_grid_tissue(cells_per_side=15).with_columns(cell_type=pl.int_range(pl.len()))
    with pytest.raises(TissueError, match="225 cell types is past the limit of 200"):
        read_um(table, type_column="cell_type")
    assert read_um(table, type_column="cell_type", type_map={"1*": "one", "*": "other"}).cells.names == (
        "one",
        "other",
    )


def test_the_row_limit_applies_to_each_format(tmp_path):
    (tmp_path / "text").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * (MAX_CELLS + 1), 1))
    pl.select(x=pl.zeros(MAX_CELLS + 1), y=0).write_parquet(tmp_path / "parquet")
    with h5py.File(tmp_path / "h5ad", "w") as file:
        file.create_dataset("obs/x", (10**10,), "f8", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(TissueError, match="limit of 5,000,000 cells"):
            read_table(path)


def test_the_gzip_limit_ignores_the_declared_size(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited_text, "MAX_UNPACKED_BYTES", 1_000)
    for final_member in (b"", gzip.compress(b"\n")):
        (path := tmp_path / "cells.gz").write_bytes(
            gzip.compress(to_source(GRID_TISSUE).encode()) + final_member
        )
        with pytest.raises(TissueError, match="unpacked size"):
            read_table(path)


def test_a_sheet_with_a_huge_used_range_is_rejected_before_parsing(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "cells.xlsx") as workbook:
        GRID_TISSUE.write_excel(workbook, "cells")
        workbook.get_worksheet_by_name("cells").write(100_000, 10_000, "outlier")
    with pytest.raises(TissueError, match="sheet spans"):
        read_table(path)


@pytest.mark.parametrize(
    "table",
    [
        GRID_TISSUE.head(10),
        GRID_TISSUE.with_columns(x=CELL_IDS * 9.5, y=pl.lit(3.0)),
        GRID_TISSUE.with_columns(pl.col("x", "y") - 1e9),
        pl.concat([GRID_TISSUE, GRID_TISSUE.with_columns(pl.col("x") + 20_000)]),
        pl.concat([GRID_TISSUE, GRID_TISSUE.head(20).with_columns(cell_type=pl.lit("twin"))]),
    ],
    ids=["ten cells", "a line", "far away", "two fragments", "coincident"],
)
def test_degenerate_regions_are_read_unchanged(table):
    assert_is_tissue(read_um(table).cells, expected=table)


def test_spaces_within_unknown_names_are_no_separator():
    table = {"Nucleus X position": X, "Nucleus Y position": Y}
    with pytest.raises(TissueError, match="from: 'Nucleus X position', 'Nucleus Y position'"):
        read_um(table)


def test_the_error_for_a_directory_suggests_run_cohort(tmp_path):
    with pytest.raises(TissueError, match=r"not a file.*run_cohort"):
        read_table(tmp_path)


@pytest.mark.parametrize("name", ["outlines.geojson", "outlines.txt"])
def test_geojson_is_rejected_under_any_extension(tmp_path, name):
    feature = '{ "type": "Feature", "geometry": { "type": "Point", "coordinates": [ 1.5, 2.5, 0.5 ] } }'
    (tmp_path / name).write_text('{\n"features": [\n' + ",\n".join([feature] * 30) + "\n]\n}")
    with pytest.raises(TissueError, match=r"format that is not read.*centroids"):
        read_table(tmp_path / name)
