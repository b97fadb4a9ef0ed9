"""Formatting variants of a file give the result of the clean file, or an error that names the cause."""

import gzip

import anndata
import h5py
import numpy as np
import polars as pl
import pytest
import xlsxwriter

from support.cell_tables import (
    CELL_RADII,
    CELL_TYPES,
    GRID_TISSUE,
    X,
    Y,
    assert_is_tissue,
    get_type_labels,
    inspect_source,
    make_grid_tissue,
    read_table,
    read_um,
    to_source,
)
from tissue_core.errors import TissueError
from tissue_tools.readers import delimited_text

CLEAN_CSV = to_source(GRID_TISSUE)
CSV_HEADER, CSV_BODY = CLEAN_CSV.split("\n", 1)
CSV_VARIANTS = {
    "bom and crlf": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "semicolons": to_source(GRID_TISSUE, separator=";", decimal_comma=True),
    "tabs with decimal commas": to_source(GRID_TISSUE, separator="\t", decimal_comma=True),
    "quoted decimal commas": to_source(GRID_TISSUE, decimal_comma=True),
    "spaces": to_source(GRID_TISSUE, separator=" "),
    "all quoted": to_source(GRID_TISSUE, quote_style="always"),
    "padded": CLEAN_CSV.replace(",", " , "),
    "upper case": CSV_HEADER.upper() + "\n" + CSV_BODY,
    "title": 'Cells of "slide 3, left\nZoom,0.5,0.5\n\n' + CLEAN_CSV,
    "separator hint": "sep=;\n" + to_source(GRID_TISSUE, separator=";"),
    "blank rows": CLEAN_CSV.replace("\n", "\n\n,,,\n"),
    "trailing separators": CSV_HEADER + "\n" + CSV_BODY.replace("\n", ",\n"),
    "row of units": CSV_HEADER + "\nµm,µm,,µm\n" + CSV_BODY,
    "names thrice, then units": f"{CSV_HEADER}\n{CSV_HEADER.upper()}\nX,Y,T,R\n"
    f"(micron),(micron),,(micron)\n{CSV_BODY}",
    "columns twice": "".join(f"{line},{line}\n" for line in CLEAN_CSV.splitlines()),
    "row names from R": CSV_HEADER
    + "\n"
    + to_source(GRID_TISSUE.with_row_index(offset=1), include_header=False),
    "no last newline": CLEAN_CSV.rstrip(),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_a_formatting_variant_equals_the_clean_table(variant, tmp_path):
    (path := tmp_path / "cells [1].csv").write_bytes(CSV_VARIANTS[variant].encode())
    region = read_um(path)
    assert_is_tissue(region.cells)
    assert region.reading.left_out == {}


@pytest.mark.parametrize("number_format", ["{:,.2f}", "{:_.2f} ", "{:.6e}"])
@pytest.mark.parametrize("marks", [",.", ".,"])
def test_thousands_separators_are_parsed(number_format, marks):
    shifted = GRID_TISSUE.with_columns(pl.col("x") + 950)
    table = str.maketrans(",._", marks + " ")
    formatted = shifted.with_columns(
        x=pl.Series([number_format.format(x).translate(table) for x in shifted["x"]])
    )
    assert_is_tissue(read_um(formatted).cells, expected=shifted)


@pytest.mark.parametrize("number_format", ["−{}", "({})", "{}-"])
def test_negative_notations_are_parsed(number_format):
    formatted = GRID_TISSUE.with_columns(x=pl.Series([number_format.format(x) for x in X]))
    assert_is_tissue(read_um(formatted).cells, expected=GRID_TISSUE.with_columns(-pl.col("x")))


@pytest.mark.parametrize(("mark", "offset"), [(",", 900), (".", 900), (",", 2000), (".", 2000)])
def test_an_ambiguous_thousands_separator_is_rejected(mark, offset):
    formatted = [f"{round(2 * x) + offset:,}".replace(",", mark) for x in X]
    with pytest.raises(TissueError, match="no thousands separator"):
        read_table({"x": formatted, "y": (2 * Y).round()}, um_per_unit=0.5)


def test_an_ambiguous_point_beside_decimal_commas_is_rejected():
    table = {"x": [f"{round(2 * x) + 2000:,}".replace(",", ".") for x in X], "y": 2 * Y}
    with pytest.raises(TissueError, match="no thousands separator"):
        read_table(to_source(table, separator=";", decimal_comma=True), um_per_unit=0.5)


def test_semicolon_files_may_have_three_decimals_after_a_point():
    shifted = GRID_TISSUE.with_columns(pl.col("x", "y") + 20)
    assert_is_tissue(read_um(to_source(shifted, separator=";", float_precision=3)).cells, expected=shifted)


def test_a_no_break_space_makes_no_new_type_in_a_file_of_physicell():
    types = ["T\u00a0cell", *["T cell"] * (len(X) - 1)]
    assert read_table({"x": X, "y": Y, "z": 0.0, "type": types}).cells.names == ("T cell",)


def test_rows_left_out_are_counted():
    extra = CSV_BODY.splitlines()[0] + "\n,3,NA,4\nnan,3,NA,4\n5,inf,NA,4\n#DIV/0!,3,NA,4\n"
    region = read_um(CLEAN_CSV + extra)
    assert_is_tissue(region.cells)
    assert region.reading.left_out == {"duplicate rows": 1, "no usable coordinates": 4}


def test_a_row_of_totals_is_excluded():
    region = read_um(to_source({"image": "a", "x": X, "y": Y}) + f"Total,{X.sum()},{Y.sum()}\n")
    assert_is_tissue(region.cells, has_types=False, has_sizes=False)
    assert region.reading.left_out == {"no usable coordinates": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV + "5,5,T cell, CD8,4\n", "more fields"),
        (CLEAN_CSV.replace(".", ","), "more fields"),
        (CLEAN_CSV + '5,5,"T,4\n6,6,T,4\n', "quotation mark"),
        (CLEAN_CSV.replace("radius", "x"), "Two columns"),
        (CLEAN_CSV + "5 px,5,T,4\n" * 9, "9 of 153 rows"),
        (CSV_HEADER + "\n\n", "no rows"),
        (to_source(GRID_TISSUE.head(9)), "Too few cells: 9"),
        (CSV_HEADER + "\n" + "1,1,a,4\n" * 50, "49 duplicate rows"),
        (CLEAN_CSV + "".join(f"0,0,a,{index}\n" for index in range(1, 12)), "11 of 155 rows"),
        (CLEAN_CSV + "1e13,5,a,4\n", "beyond"),
    ],
    ids=lambda value: value[:16],
)
def test_a_malformed_table_is_rejected(content, message, tmp_path):
    (path := tmp_path / "cells.csv").write_text(content)
    with pytest.raises(TissueError, match=message):
        read_um(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(encoding, tmp_path):
    (path := tmp_path / "cells.csv").write_text(CLEAN_CSV.replace("NA", "naïve"), encoding=encoding)
    with pytest.raises(TissueError, match="UTF-8"):
        read_um(path)


@pytest.mark.parametrize("micro", ["Âµm", "Î¼m", "\ufffdm", "?m", "<U+00B5>m", "¬µm"])
def test_a_garbled_micro_sign_is_still_a_unit(micro):
    table = {"Class": CELL_TYPES, f"Centroid X {micro}": X, f"Centroid Y {micro}": Y}
    assert_is_tissue(read_table(table | {f"Area {micro}^2": np.pi * CELL_RADII**2}).cells)


@pytest.mark.parametrize(("name", "requires_options"), [("Cells", False), ("Somata", True)])
def test_an_upper_header_row_disambiguates_repeated_names(name, requires_options):
    body = to_source({"a": X + 1, "b": Y + 1, "x": X, "y": Y}, include_header=False)
    table = f"Nucleus,Nucleus,{name},{name}\n" + ",".join(["Location_Center_X,Location_Center_Y"] * 2)
    options = {
        f"{axis}_column": f"{name}_Location_Center_{axis.upper()}" for axis in "xy" if requires_options
    }
    assert_is_tissue(read_um(f"{table}\n{body}", **options).cells, has_types=False, has_sizes=False)


def test_blocks_may_end_inside_a_quoted_field(monkeypatch):
    monkeypatch.setattr(delimited_text, "_BLOCK_CHARACTERS", 500)
    assert_is_tissue(read_um(GRID_TISSUE.with_columns(comment=pl.lit("one,\ntwo\nthree"))).cells)


def test_gzip_and_parquet_are_detected_by_content(tmp_path):
    (gzip_path := tmp_path / "a").write_bytes(gzip.compress(CLEAN_CSV.encode()))
    GRID_TISSUE.with_columns(pl.col("cell_type").cast(pl.Categorical), outline=[1, 2]).write_parquet(
        tmp_path / "b[1]"
    )
    assert_is_tissue(read_um(gzip_path).cells)
    assert_is_tissue(read_um(tmp_path / "b[1]").cells)


def test_a_workbook_has_a_region_for_each_sheet_of_cells(tmp_path):
    path = tmp_path / "cells.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("About").write(0, 0, "Exported on Monday")
        workbook.add_worksheet("Empty")
        for name, table in {
            "left": make_grid_tissue(1),
            "right": GRID_TISSUE.select(reversed(GRID_TISSUE.columns)),
        }.items():
            table.write_excel(workbook, name, position="B3")
            workbook.get_worksheet_by_name(name).write(0, 0, "A title")
    assert inspect_source(path).regions == {"left": 144, "right": 144}
    assert_is_tissue(read_um(path, region="right").cells)


def test_anndata_positions_come_from_obsm_or_obs(tmp_path):
    data = anndata.AnnData(obs={"cell type": CELL_TYPES.to_list(), "radius": CELL_RADII.to_numpy()})
    data.obsm = {"X_umap": np.ones((144, 2)), "spatial": np.column_stack([X, Y])}
    data.write_h5ad(path := tmp_path / "cells.h5ad")
    assert_is_tissue(read_um(path).cells)

    data.obsm = {"spatial": data.obs[[]].assign(centroid_y=Y.to_numpy(), centroid_x=X.to_numpy())}
    data.write_h5ad(path)
    assert_is_tissue(read_um(path).cells)

    data.obsm["spatial"].columns = ["down", "across"]
    data.write_h5ad(path)
    with pytest.raises(TissueError, match="x_column and y_column, from: 'down', 'across'"):
        read_um(path)

    data.obsm = {"spatial": np.column_stack([X, Y, np.arange(144) % 2 * 50])}
    data.write_h5ad(path)
    with pytest.raises(TissueError, match="z_range"):
        read_um(path)
    assert len(read_um(path, z_range="40,60").cells) == 72

    data.obsm = {}
    data.obs = data.obs.assign(X_centroid=X.to_numpy(), Y_centroid=Y.to_numpy())
    data.obs.loc["0", "cell type"] = None
    data.write_h5ad(path)
    assert get_type_labels(read_table(path, um_per_unit=1).cells) == ["Unlabelled", *CELL_TYPES[1:]]

    with h5py.File(path, "a") as file:
        file["obsm/spatial"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/data")
    with pytest.raises(TissueError, match="other files"):
        read_um(path)


@pytest.mark.parametrize("order", [("y", "x", "cell_type", "radius"), ("x", "y", "radius", "cell_type")])
def test_a_concatenated_file_with_another_column_order_is_rejected(order):
    with pytest.raises(TissueError, match="a second header"):
        read_um(to_source(GRID_TISSUE) + to_source(GRID_TISSUE.select(order)), region="*")


def test_numbers_may_name_columns_and_positions_that_equal_them_are_no_header():
    table = {"x": [*X[1:].cast(int).cast(str), "NA"], "y": [*Y[1:].cast(int).cast(str), "NA"]}
    region = read_um(table | dict.fromkeys(("10", "20", "NA"), "a"))
    assert (len(region.cells), region.reading.left_out) == (143, {"no usable coordinates": 1})


def test_numpys_comment_mark_does_not_shift_the_columns():
    table = GRID_TISSUE.select("x", "y", "radius").with_row_index("id")
    assert_is_tissue(read_um("# " + to_source(table, separator=" ")).cells, has_types=False)


def test_a_title_that_mentions_pixels_overrides_the_replicate_dialect():
    table = GRID_TISSUE.with_columns(z=0).select("x", "y", "z", "radius", "cell_type")
    with pytest.raises(TissueError, match="in pixels of unknown size"):
        read_table("Positions in pixels\n" + to_source(table))
