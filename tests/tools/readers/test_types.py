"""Types from a column, from flags or from a second table, and the options that map them."""

import polars as pl
import pytest

from support.cell_tables import (
    CELL_IDS,
    CELL_RADII,
    CELL_TYPES,
    GRID_TISSUE,
    X,
    Y,
    get_type_labels,
    read_um,
    to_source,
)
from tissue_core.errors import TissueError
from tissue_tools.framework.csv_escaping import escape_formula
from tissue_tools.readers import ReadOptions, ReadReport, open_cell_table

TYPE_COUNTS = dict(CELL_TYPES.value_counts().rows())
CD3_FLAGS, CD8_FLAGS = CELL_IDS % 2, (CELL_IDS % 4 == 1).cast(int)
FLAG_TYPE_COUNTS = {"CD3+": 36, "CD3+ CD8+": 36, "Negative": 72}


def make_table(names):
    return {"x": X, "y": Y, "cell_type": (names * 144)[:144]}


@pytest.mark.parametrize(
    "columns",
    [
        {"ClusterID": CELL_IDS % 4, "ClusterName": CELL_TYPES},
        {"RNA_Cell.Typing.1_posterior_probability": CELL_RADII / 5, "RNA_Cell.Typing.1_clusters": CELL_TYPES},
    ],
)
def test_named_clusters_are_types(columns):
    assert read_um({"x": X, "y": Y, **columns}).cells.type_counts == TYPE_COUNTS


def test_names_survive_unchanged():
    names = ["NA", "1", "01", "1.0", "null", "T, naïve", 'the "rest"', "=1+1", "'-x", "-1", "a", "A"]
    assert read_um(make_table([escape_formula(name) for name in names])).cells.names == tuple(sorted(names))


@pytest.mark.parametrize("name", ["^a$", "*"])
def test_a_column_name_is_never_a_pattern(name):
    assert (
        get_type_labels(read_um(to_source(GRID_TISSUE).replace("cell_type", name), type_column=name).cells)
        == CELL_TYPES.to_list()
    )


def test_unlabelled_cells_are_kept():
    assert read_um(make_table(["T", None])).cells.type_counts == {"T": 72, "Unlabelled": 72}


def test_a_table_without_types_gets_one_type_and_a_note():
    region = read_um({"x": X, "y": Y, "label": CELL_IDS})
    assert region.cells.type_counts == {"Cell": 144}
    assert "one type" in region.reading.notes[0]


def test_spelling_variants_are_merged_unless_type_map_names_them():
    table = make_table(["TUMOR "] * 3 + ["Tumor"] * 100 + ["Tumor\u200b."] * 41)
    assert read_um(table).cells.type_counts == {"Tumor": 144}
    assert read_um(table, type_map={"TUMOR": "TUMOR"}).cells.type_counts == {"TUMOR": 3, "Tumor": 141}


def test_common_case_variants_require_type_map():
    table = make_table(["mDC", "MDC", "MDC"])
    with pytest.raises(TissueError, match=r"'mDC', 'MDC' differ only in case.*type_map"):
        read_um(table)
    assert read_um(table, type_map={"mDC": "mDC", "MDC": "MDC"}).cells.type_counts == {"MDC": 96, "mDC": 48}
    assert read_um(table, type_map={"mDC": "DC", "MDC": "DC"}).cells.type_counts == {"DC": 144}


@pytest.mark.parametrize("key", ["CD8 T", "cd8-t", "CD8T", "CD8_T", "cd8*", "CD8 *"])
def test_a_near_match_is_rejected_despite_a_catch_all(key):
    with pytest.raises(TissueError, match="Did you mean 'CD8-T'"):
        read_um(make_table(["CD8-T", "Tumor"]), type_map={"Tumor": "Tumor", key: "T", "*": "Other"})


def test_an_opposite_sign_is_not_a_near_match():
    cells = read_um(make_table(["CD8+ T", "CD8- T"]), type_map={"CD8+ T": "T", "*": "Other"}).cells
    assert cells.type_counts == {"Other": 72, "T": 72}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("final_call", CELL_TYPES),
        ("group", CELL_TYPES),
        ("leiden_0.5", CELL_IDS % 4),
        ("label", CELL_IDS % 4),
    ],
)
def test_a_likely_type_column_requires_confirmation(name, values):
    table = {"x": X, "y": Y, "CD3": CELL_RADII, "counts": CELL_IDS % 3, name: values}
    with pytest.raises(TissueError, match=f"these may: '{name}'. Name one with type_column"):
        read_um(table)
    assert len(read_um(table, type_column=name).cells.names) == 4
    assert read_um(table, type_column="none").cells.names == ("Cell",)


@pytest.mark.parametrize(
    ("name", "values"), [("population", CELL_IDS % 7), ("class", CELL_RADII), ("type", CELL_IDS // 2)]
)
def test_measurements_are_not_types(name, values):
    assert len(read_um({"x": X, "y": Y, name: values, "cluster": CELL_IDS % 3}).cells.names) == 3
    with pytest.raises(TissueError, match="holds measurements"):
        read_um({"x": X, "y": Y, "CD3": CELL_RADII}, type_column="CD3")


@pytest.mark.parametrize(
    "flags",
    [
        {
            "Analysis Inputs": "Zoom:1;Dye 1:DAPI;Dye 1 Weight:1;Dye 2:CD8 (Opal 650);Dye 3:CD3",
            "Dye 1 Positive": 1,
            "Dye 2 Positive": CD8_FLAGS,
            "Dye 2 Positive Nucleus": 1,
            "Dye 3 Positive": CD3_FLAGS,
        },
        {
            "CD3 Positive Classification": CD3_FLAGS,
            "CD3 Positive Nucleus Classification": 0,
            "CD8 Positive Classification": CD8_FLAGS,
            "Classifier Label": "Stroma",
        },
        {"Phenotype-CD3": ["CD3+", "Other"] * 72, "Phenotype-CD8": ["CD8+", "CD8-", "CD8-", ""] * 36},
    ],
)
def test_marker_flags_combine(flags):
    table = {"x": X, "y": Y, **flags}
    assert read_um(table).cells.type_counts == FLAG_TYPE_COUNTS
    assert read_um(table, type_column="CD8").cells.type_counts == {"CD8+": 36, "Negative": 108}
    with pytest.raises(TissueError, match="Its markers are"):
        read_um(table, type_column="CD3,CD20")


def test_a_schema_of_several_phenotypes_keeps_them_apart():
    lineage = ["CK+", "CD3+CD8+", "CD3+CD8-", "other"] * 36
    table = {"x": X, "y": Y, "Phenotype-Lineage": lineage, "Phenotype-PD1": ["PD1-", "PD1+", "", ""] * 36}
    expected = dict.fromkeys(["CK+", "CD3+CD8+ PD1+", "CD3+CD8-", "Negative"], 36)
    assert read_um(table).cells.type_counts == expected
    assert read_um(table | {"Phenotype-Lineage": "other"}).cells.type_counts == {"PD1+": 36, "Negative": 108}


def test_any_columns_can_be_flags_but_intensities_cannot():
    table = {"x": X, "y": Y, "CD3": CD3_FLAGS == 1, "CD8": CD8_FLAGS, "Ki67": CELL_RADII}
    assert read_um(table, type_column="CD3, CD8").cells.type_counts == FLAG_TYPE_COUNTS
    with pytest.raises(TissueError, match="more than flags"):
        read_um(table, type_column="CD3,Ki67")


def test_type_map_is_applied_reported_and_serialised():
    type_map = {"*": "Other", "CD4*": "T", "NA": "NA"}
    region = read_um(GRID_TISSUE, type_map=type_map)
    other = {name: TYPE_COUNTS[name] for name in ("1", "Mono/Neu")}
    assert region.cells.type_counts == {
        "NA": TYPE_COUNTS["NA"],
        "Other": sum(other.values()),
        "T": TYPE_COUNTS["CD4+ T"],
    }
    assert region.reading.mapped_types == {"Other": other, "T": {"CD4+ T": TYPE_COUNTS["CD4+ T"]}}
    stored = ReadReport.model_validate_json(region.reading.model_dump_json())
    assert ReadOptions.model_validate(stored.options) == ReadOptions(type_map=type_map, um_per_unit=1)


def test_a_misspelt_type_is_an_error_and_an_absent_one_a_note():
    table = make_table(["Tumor", "CD8 T cells"])
    with pytest.raises(TissueError, match="Did you mean 'Tumor'"):
        read_um(table, drop_types=["Tumour"])
    with pytest.raises(TissueError, match="Only the catch-all"):
        read_um(table, type_map={"Cancer": "Cancer", "*": "Other"})
    assert "'CD4 T cells'" in read_um(table, type_map={"CD4 T cells": "T"}).reading.notes[0]


def test_types_are_dropped_or_made_inert():
    region = read_um(GRID_TISSUE, drop_types=["NA"], inert_types=["1", "Mono/Neu"])
    assert region.cells.type_counts == {
        "CD4+ T": TYPE_COUNTS["CD4+ T"],
        "Inert": TYPE_COUNTS["1"] + TYPE_COUNTS["Mono/Neu"],
    }
    assert region.reading.left_out == {"of a dropped type": TYPE_COUNTS["NA"]}
    with pytest.raises(TissueError, match="Too few cells: 0"):
        read_um(GRID_TISSUE, drop_types=["*"])


def test_a_second_table_is_joined_by_id_not_by_order():
    clusters = to_source(pl.DataFrame({"Barcode": CELL_IDS, "Cluster": CELL_TYPES}).reverse().head(143))
    cells = read_um({"": CELL_IDS - 1, "cell_id": CELL_IDS, "x": X, "y": Y}, types_table=clusters).cells
    assert get_type_labels(cells) == ["Unlabelled", *CELL_TYPES[1:]]


@pytest.mark.parametrize("id_format", ["{}.0", "{:09}", "{:,}", "{:.6e}"])
def test_an_id_joins_however_its_number_is_written(id_format):
    types = {
        "": CELL_IDS - 1,
        "label": [id_format.format(index * 1000) for index in CELL_IDS],
        "cell_type": CELL_TYPES,
    }
    cells = read_um({"Object": CELL_IDS * 1000, "x": X, "y": Y}, types_table=to_source(types)).cells
    assert get_type_labels(cells) == CELL_TYPES.to_list()


def test_long_ids_stay_apart_and_the_id_that_both_tables_have_is_used():
    long_ids = CELL_IDS + 2317032900000100000
    table = {"cell_id": [f"c_{index}" for index in CELL_IDS], "cell_ID": long_ids, "x": X, "y": Y}
    for name in ("cell_ID", "CellId"):
        assert (
            get_type_labels(read_um(table, types_table=to_source({name: long_ids, "type": CELL_TYPES})).cells)
            == CELL_TYPES.to_list()
        )


def test_row_names_that_both_tables_have_come_after_their_ids():
    table = {"": CELL_IDS * 2, "Object": CELL_IDS, "x": X, "y": Y}
    types = to_source({"": CELL_IDS * 2, "label": CELL_IDS.reverse(), "type": CELL_TYPES.reverse()})
    assert get_type_labels(read_um(table, types_table=types).cells) == CELL_TYPES.to_list()
    with pytest.raises(TissueError, match="id_column: the table has no column 'key'"):
        read_um(table, types_table=types, id_column="key")


def test_row_numbers_are_not_joined_to_ids():
    with pytest.raises(TissueError, match=r"only numbers its rows.*id_column"):
        read_um(
            {"cell_id": CELL_IDS, "x": X, "y": Y},
            types_table=to_source({"": CELL_IDS - 1, "type": CELL_TYPES}),
        )


def test_a_second_table_must_cover_most_cells_of_the_window():
    table, types = (
        {"id": CELL_IDS, "x": X, "y": Y},
        to_source(pl.DataFrame({"id": CELL_IDS, "type": CELL_TYPES}).head(24)),
    )
    with pytest.raises(TissueError, match="types_table covers only 24 of 144"):
        read_um(table, types_table=types)
    assert (
        get_type_labels(read_um(table, types_table=types, mask="5,5,125,25").cells)
        == CELL_TYPES[:24].to_list()
    )


def test_ids_that_restart_in_each_image_are_joined_within_it():
    cells = pl.concat(GRID_TISSUE.select("x", "y", id=CELL_IDS, image=pl.lit(name)) for name in "ab")
    types = cells.select("id", "image", group=pl.col("image").str.to_uppercase())
    assert read_um(cells, types_table=to_source(types), region="b").cells.type_counts == {"B": 144}
    with pytest.raises(TissueError, match="One id stands for several"):
        open_cell_table(to_source(cells), ReadOptions(types_table=to_source(types.head(144).drop("image"))))


def test_a_second_table_of_other_cells_is_rejected():
    with pytest.raises(TissueError, match="Only 4 of 144"):
        read_um(
            {"key": CELL_IDS, "x": X, "y": Y},
            types_table=to_source({"key": CELL_IDS + 140, "type": CELL_TYPES}),
            id_column="key",
        )


def test_a_types_table_whose_ids_match_by_chance_is_not_quoted(tmp_path):
    (tmp_path / "other.csv").write_text("secret,id,private\n7,2,3\n9,5,6\n")
    with pytest.raises(TissueError, match="Only 2 of 144") as error:
        read_um({"id": CELL_IDS, "x": X, "y": Y}, types_table=str(tmp_path / "other.csv"))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("columns", "candidate"),
    [
        ({"type": "cell", "ann": CELL_TYPES}, "ann"),
        ({"class": CELL_IDS % 9 / 8, "ann": CELL_TYPES}, "ann"),
        ({"cell_type_a": CELL_IDS % 2, "cell_type_b": 1 - CELL_IDS % 2}, "cell_type_b"),
        ({f"gene {index}": CELL_IDS for index in range(410)} | {"ann": CELL_TYPES}, "ann"),
    ],
    ids=["constant", "score", "one column to a type", "last of many"],
)
def test_a_false_type_column_does_not_hide_other_candidates(columns, candidate):
    with pytest.raises(TissueError, match=f"these may: .*'{candidate}'"):
        read_um({"x": X, "y": Y} | columns)


def test_a_column_that_varies_comes_before_a_constant_one():
    assert (
        get_type_labels(read_um({"x": X, "y": Y, "type": "cell", "cluster": CELL_TYPES}).cells)
        == CELL_TYPES.to_list()
    )
    assert read_um({"x": X, "y": Y, "cell_type": CELL_IDS % 2, "cluster": CELL_TYPES}).cells.names == (
        "0",
        "1",
    )


def test_ids_that_count_from_0_are_not_joined_to_ids_from_1():
    with pytest.raises(TissueError, match="start at 0"):
        read_um(
            {"cell_id": CELL_IDS, "x": X, "y": Y},
            types_table=to_source({"cell_id": CELL_IDS - 1, "cell_type": CELL_TYPES}),
        )
