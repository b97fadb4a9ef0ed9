"""Discovery of a cohort's regions, patients and groups. Nothing is fitted here."""

import polars as pl
import pytest

from support.studies import make_region_table, write_tables
from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.cohort.discovery import discover_regions
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.cohort import CohortOptions
from tissue_tools.readers import ReadOptions

UNITLESS_COLUMNS = {"x_um": "x", "y_um": "y"}


def run_discovery(workspace, source, **options):
    """Call discover_regions with these cohort options, and the default reading options."""
    return discover_regions(workspace, str(source), CohortOptions(**options), ReadOptions(), Work())


def list_labels(discovery):
    """Return (region, patient, group) for each region."""
    return [(labels.region, labels.patient, labels.group) for labels in discovery.labels]


def list_names(discovery):
    return [labels.region for labels in discovery.labels]


def count_cells(regions):
    """Read each region, and return the cell counts."""
    return [len(region.read(Work()).cells) for region in regions]


def count_table_rows(*seeds):
    """Return the row count of the simulated table for each seed."""
    return [len(make_region_table(seed)) for seed in seeds]


def write_file_list(directory, text):
    """Write `text` to list.csv in `directory`, and return its path."""
    path = directory / "list.csv"
    path.write_text(text, "utf-8")
    return path


@pytest.fixture
def directory(tmp_path):
    """A directory with the tables a.csv and b.csv."""
    return write_tables(tmp_path / "study", a=make_region_table(1), b=make_region_table(2))


@pytest.fixture
def table_path(tmp_path):
    """One table, all.csv in `tmp_path`, with three regions and their metadata."""
    regions = [
        make_region_table(1, image="core 1", PatientID="007", Treatment="", Response="yes", Stage="II"),
        make_region_table(2, image="core 2", PatientID="007", Treatment="drug", Response="yes", Stage="II"),
        make_region_table(3, image="core 3", PatientID="8", Treatment="none", Response="no", Stage="IV"),
    ]
    return write_tables(tmp_path, all=pl.concat(regions)) / "all.csv"


def test_directory_yields_every_region_of_every_table(workspace, directory):
    slide = pl.concat([make_region_table(1, image="left"), make_region_table(2, image="right")])
    write_tables(directory, slide=slide)
    for filename in ("._a.csv", "~$b.xlsx", "overview.png"):
        (directory / filename).write_bytes(b"\0")
    discovery = run_discovery(workspace, directory)
    assert list_names(discovery) == ["a", "b", "slide / left", "slide / right"]
    assert count_cells(discovery.regions) == count_table_rows(1, 2, 1, 2)


def test_different_tables_with_one_stem_are_separate_regions(workspace, directory):
    make_region_table(3).write_parquet(directory / "a.parquet")
    assert list_names(run_discovery(workspace, directory)) == ["a.csv", "a.parquet", "b.csv"]


def test_one_table_in_two_formats_is_one_region(workspace, directory):
    make_region_table(1).reverse().cast({pl.Float64: pl.Float32}).write_parquet(directory / "a.parquet")
    discovery = run_discovery(workspace, directory)
    assert list_names(discovery) == ["a", "b"]
    assert "'a.parquet'" in discovery.notes[0]
    make_region_table(2).write_parquet(directory / "copy.parquet")
    with pytest.raises(TissueError, match="same cells"):
        run_discovery(workspace, directory)


def test_missing_values_give_empty_labels(workspace, directory):
    sheet = "region,patient,group,um_per_unit\na,NA,#N/A,NaN\nb,1.10,none,\n"
    discovery = run_discovery(workspace, directory, sample_sheet=sheet)
    assert list_labels(discovery) == [("a", "", ""), ("b", "1.10", "none")]


def test_file_list_may_name_physicell_snapshots(workspace, tmp_path):
    list_path = write_file_list(tmp_path, "file,group\nrun0/final.xml,low\nrun1/final.xml,high\n")
    assert list_labels(run_discovery(workspace, list_path)) == [("run0", "", "low"), ("run1", "", "high")]


def test_blank_group_is_not_filled_from_another_column(workspace, table_path):
    discovery = run_discovery(workspace, table_path, group_column="treatment")
    assert list_labels(discovery) == [
        ("core 1", "007", ""),
        ("core 2", "007", "drug"),
        ("core 3", "8", "none"),
    ]
    assert "'PatientID'" in discovery.notes[0]


def test_group_column_may_name_any_column(workspace, table_path):
    discovery = run_discovery(workspace, table_path, group_column="Stage")
    assert [labels.group for labels in discovery.labels] == ["II", "II", "IV"]
    with pytest.raises(TissueError, match="Did you mean 'Stage'"):
        run_discovery(workspace, table_path, group_column="Stagee")


def test_sheet_in_the_source_directory_is_not_a_region(workspace, directory):
    sheet_path = directory / "samples.csv"
    sheet_path.write_bytes("\ufeffFile;Patient;Outcome\r\nb.csv;02;alive\r\n;;\r\n".encode())
    discovery = run_discovery(workspace, directory, sample_sheet=str(sheet_path), group_column="Outcome")
    assert list_labels(discovery) == [("a", "", ""), ("b", "02", "alive")]
    assert "no row for 'a'" in discovery.notes[0]


def test_sheet_of_patients_labels_all_their_regions(workspace, table_path):
    discovery = run_discovery(workspace, table_path, sample_sheet="patient_id,group\n007,hot\n8,cold\n")
    expected = [("core 1", "007", "hot"), ("core 2", "007", "hot"), ("core 3", "8", "cold")]
    assert list_labels(discovery) == expected


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("region,group\nc,x\nd,y\n", "names none of the regions 'a', 'b'"),
        ("region,group\na,x\na,y\n", "differing rows for region 'a'"),
        ("colour,size\nred,big\n", "not a table of regions"),
        ("region,mpp\na,small\n", "column 'mpp' has a value that is not a valid um_per_unit"),
    ],
)
def test_invalid_sheet_raises(workspace, directory, sheet, message):
    with pytest.raises(TissueError, match=message):
        run_discovery(workspace, directory, sample_sheet=sheet)


def test_file_list_sets_the_unit_and_mask_of_each_file(workspace, tmp_path):
    table = make_region_table(1)
    write_tables(tmp_path / "one", cells=table)
    pixel_table = table.rename(UNITLESS_COLUMNS).with_columns(pl.col("x", "y", "radius") * 2)
    write_tables(tmp_path / "two", cells=pixel_table)
    list_path = write_file_list(
        tmp_path,
        "file,group,um_per_unit,mask\n"
        'one/cells.csv,x,,"0,0,150,300"\n'
        "two/cells.csv,x,0.5,\n"
        "absent/cells.csv,y,,\n",
    )
    discovery = run_discovery(workspace, list_path)
    masked_region, scaled_region, absent_region = discovery.regions
    assert list_labels(discovery) == [("one", "", "x"), ("two", "", "x"), ("absent", "", "y")]
    assert masked_region.read(Work()).window.bounds == (0, 0, 150, 300)
    assert scaled_region.read(Work()).cells.xy == pytest.approx(table["x_um", "y_um"].to_numpy())
    with pytest.raises(TissueError, match="There is no file"):
        absent_region.read(Work())


def test_option_headings_of_a_file_list_ignore_case_and_punctuation(workspace, tmp_path):
    cells = make_region_table(1).rename(UNITLESS_COLUMNS).with_row_index("cell_id")
    for name in ("one", "two"):
        types = cells.select("cell_id", cluster=pl.lit(name))
        write_tables(tmp_path / name, cells=cells.drop("cell_type"), clusters=types)
    list_path = write_file_list(
        tmp_path,
        "File,Types table,µm per unit\none/cells.csv,one/clusters.csv,1\ntwo/cells.csv,two/clusters.csv,2\n",
    )
    regions = [region_input.read(Work()) for region_input in run_discovery(workspace, list_path).regions]
    assert [region.cells.names for region in regions] == [("one",), ("two",)]
    assert [region.reading.um_per_unit for region in regions] == [1, 2]


@pytest.mark.parametrize("heading", ["um_per_unit", "Pixel size (µm)", "pixel_size", "microns/pixel", "MPP"])
def test_sheet_sets_the_pixel_size(workspace, tmp_path, heading):
    tables = {name: make_region_table(1, image=name).rename(UNITLESS_COLUMNS) for name in "ab"}
    pixel_xy = tables["a"]["x", "y"].to_numpy()
    directory = write_tables(tmp_path / "study", **tables)
    table_path = write_tables(tmp_path, all=pl.concat(tables.values())) / "all.csv"
    for source in (directory, table_path):
        discovery = run_discovery(workspace, source, sample_sheet=f"region;{heading}\na;0,8\nb;1.25\n")
        for region, um_per_unit in zip(discovery.regions, (0.8, 1.25), strict=True):
            assert region.read(Work()).cells.xy == pytest.approx(pixel_xy * um_per_unit)


def test_files_named_by_a_sheet_are_relative_to_it_and_are_not_regions(workspace, tmp_path):
    cells = make_region_table(1).rename(UNITLESS_COLUMNS).with_row_index("cell_id")
    types = cells.select("cell_id", cluster=pl.lit("custom"))
    directory = write_tables(tmp_path / "study", a=cells.drop("cell_type"), types=types)
    sheet_path = directory / "sheet.csv"
    sheet_path.write_text("region,types_table,um_per_unit\na,types.csv,1\n")
    [region] = run_discovery(workspace, directory, sample_sheet=str(sheet_path)).regions
    assert region.read(Work()).cells.names == ("custom",)


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        ("region,PatientID\ncore 1,8\n", {}, "patient of 'core 1': '007' under 'PatientID' and '8'"),
        ("region,donor\ncore 3,9\n", {}, "patient of 'core 3'.*give patient_column"),
        ("region,response\ncore 3,yes\n", {"group_column": "Response"}, "group of 'core 3'"),
        ("region,Stage\ncore 3,II\n", {"group_column": "Stage"}, "group of 'core 3'"),
        ("region,pixel size (nm)\ncore 3,500\n", {}, "give it in µm"),
    ],
)
def test_sheet_that_contradicts_the_tables_raises(workspace, table_path, sheet, options, message):
    with pytest.raises(TissueError, match=message):
        run_discovery(workspace, table_path, sample_sheet=sheet, **options)


def test_file_list_that_contradicts_its_tables_or_the_sheet_raises(workspace, table_path):
    list_path = write_file_list(table_path.parent, "file,region,patient,mpp\nall.csv,core 1,7,1\n")
    assert list_labels(run_discovery(workspace, list_path)) == [("core 1", "7", "yes")]
    with pytest.raises(TissueError, match="pixel size of 'core 1'"):
        run_discovery(workspace, list_path, sample_sheet="region,um_per_unit\ncore 1,0.5\n")
    list_path.write_text("file,region,patient\nall.csv,core 3,7\n")
    with pytest.raises(TissueError, match="patient of 'core 3'"):
        run_discovery(workspace, list_path)


def test_unmatched_sheet_rows_are_reported(workspace, directory):
    discovery = run_discovery(workspace, directory, sample_sheet="region,group\na,x\nb,x\nc,y\n")
    assert discovery.notes == ["Rows of sample_sheet match no region: 'c' (1 in all)."]


def test_region_column_selects_a_region_of_a_file_that_is_listed_once(workspace, table_path):
    write_tables(table_path.parent, one=make_region_table(4))
    list_path = write_file_list(table_path.parent, "file,region\nall.csv,core 3\none.csv,extra\n")
    discovery = run_discovery(workspace, list_path)
    assert list_names(discovery) == ["core 3", "extra"]
    assert count_cells(discovery.regions) == count_table_rows(3, 4)
    list_path.write_text("file,slide\nall.csv,first\n")
    assert list_names(run_discovery(workspace, list_path)) == [f"first / core {index}" for index in (1, 2, 3)]


def test_one_region_cannot_be_listed_under_two_names(workspace, directory):
    list_path = write_file_list(directory, "file,region\na.csv,left\na.csv,right\n")
    left_region, right_region = run_discovery(workspace, list_path).regions
    for region in (left_region, right_region):
        with pytest.raises(TissueError, match="one region"):
            region.read(Work())


@pytest.mark.parametrize("name", ["b", "my cells"])
def test_file_list_requires_only_the_file_column(workspace, directory, name):
    write_tables(directory, **{name: make_region_table(2)})
    discovery = run_discovery(workspace, write_file_list(directory, f"file\na.csv\n{name}.csv\n"))
    assert [region.row_count for region in discovery.regions] == count_table_rows(1, 2)


def test_each_row_of_a_repeated_file_selects_one_region(workspace, table_path):
    list_path = write_file_list(
        table_path.parent, "file,region,group\nall.csv,core 3,x\nall.csv,core 1,y\nall.csv,core 9,z\n"
    )
    discovery = run_discovery(workspace, list_path)
    *existing_regions, absent_region = discovery.regions
    assert list_labels(discovery) == [("core 3", "8", "x"), ("core 1", "007", "y"), ("core 9", "", "z")]
    assert count_cells(existing_regions) == count_table_rows(3, 1)
    with pytest.raises(TissueError, match="not exactly one of the table's regions"):
        absent_region.read(Work())

    table_path.with_name("more.csv").write_bytes(table_path.read_bytes())
    list_path.write_text("file,roi\nall.csv,core 1\nall.csv,core 2\nmore.csv,core 1\n")
    assert list_names(run_discovery(workspace, list_path)) == [
        "all / core 1",
        "all / core 2",
        "more / core 1",
    ]


def test_file_of_one_region_may_be_repeated_with_different_masks(workspace, directory):
    list_path = write_file_list(
        directory, "file,region,mask\na.csv,left,0 0 150 300\na.csv,top,0 0 300 150\n"
    )
    regions = run_discovery(workspace, list_path).regions
    bounds = {region.name: region.read(Work()).window.bounds for region in regions}
    assert bounds == {"left": (0, 0, 150, 300), "top": (0, 0, 300, 150)}


def test_mask_path_is_relative_to_the_file_list(workspace, directory):
    [region] = run_discovery(workspace, write_file_list(directory, "file,mask\na.csv,absent.png\n")).regions
    with pytest.raises(TissueError) as error_info:
        region.read(Work())
    assert str(directory / "absent.png") in str(error_info.value)


def test_cell_table_with_a_file_column_is_not_a_file_list(workspace, tmp_path):
    merged_table = pl.concat([make_region_table(1, file="a.csv"), make_region_table(2, file="b.csv")])
    discovery = run_discovery(workspace, write_tables(tmp_path, merged=merged_table) / "merged.csv")
    assert [region.row_count for region in discovery.regions] == count_table_rows(1, 2)


def test_symlink_out_of_the_allowed_directories_is_not_read(tmp_path, directory):
    private_directory = write_tables(tmp_path / "private", c=make_region_table(3))
    (directory / "c.csv").symlink_to(private_directory / "c.csv")
    discovery = run_discovery(Workspace(tmp_path / "workspace", allowed=[directory]), directory)
    with pytest.raises(TissueError, match=r"c\.csv is outside the"):
        discovery.regions[2].read(Work())


def test_directory_without_tables_raises(workspace, tmp_path):
    with pytest.raises(TissueError, match="holds no cell tables"):
        run_discovery(workspace, tmp_path)
