"""Exports that use the user's PhysiCell settings."""

from xml.etree import ElementTree

import numpy as np
import pytest

from support.physicell_runs import USER_SETTINGS_PATH, make_random_cells, write_runs
from tissue_core.errors import TissueError
from tissue_tools.physicell.export.settings import Settings

SETTINGS_TEXT = USER_SETTINGS_PATH.read_text()
RULES_TEXT = "cancer,oxygen,increases,cycle entry,0.001,20,4,0\n"
TYPE_MAP = {"Tumor": "cancer", "*": "other"}


@pytest.fixture
def config_directory(tmp_path):
    directory = tmp_path / "my project" / "config"
    directory.mkdir(parents=True)
    (directory / "rules.csv").write_text(RULES_TEXT)
    return directory


@pytest.fixture
def export_run(workspace, config_directory):
    """A function that exports cells with the settings `text`, and returns the WriteResult and the run."""

    def export_run(text=SETTINGS_TEXT, cells=None, type_map=TYPE_MAP, **options):
        path = config_directory / "settings.xml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        cells = cells or make_random_cells(size=(600, 330))
        result, (run,) = write_runs(workspace, cells, settings_xml=str(path), type_map=type_map, **options)
        return result, run

    return export_run


def flatten_xml(element, parent_path=""):
    """Return the attributes and text of `element` and its descendants, by path."""
    path = f"{parent_path}/{element.tag}{element.get('name', '')}"
    contents = {path: (element.attrib, (element.text or "").strip())}
    for child in element:
        contents |= flatten_xml(child, path)
    return contents


def test_only_run_specific_elements_are_changed(export_run, config_directory):
    _, run = export_run()
    before, after = flatten_xml(ElementTree.fromstring(SETTINGS_TEXT)), flatten_xml(run.xml)
    changed = {path.removeprefix("/PhysiCell_settings/") for path in before if before[path] != after[path]}
    assert changed == {
        "domain/y_min",
        "domain/y_max",
        "save/folder",
        "user_parameters/random_seed",
        "user_parameters/number_of_cells",
    }
    assert {path.split("/")[2] for path in after.keys() - before.keys()} == {"options", "initial_conditions"}
    assert "a modeller's own comment" in (run.directory / f"{run.name}.xml").read_text()
    assert (config_directory / "settings.xml").read_text() == SETTINGS_TEXT


def test_both_seeds_are_set_and_no_cells_are_added(export_run):
    result, run = export_run()
    assert {element.text for element in run.xml.iter("random_seed")} == {str(result.entries[0]["seed"])}
    assert run.xml.findtext("user_parameters/number_of_cells") == "0"
    assert run.xml.find("initial_conditions/cell_positions").attrib == {"type": "csv", "enabled": "true"}


def test_the_domain_expands_by_whole_voxels_with_a_note(export_run):
    result, run = export_run()
    assert run.domain.tolist() == [[-500, -175, -12.5], [500, 175, 12.5]]
    assert any("domain" in note for note in result.notes)
    assert not any("domain" in note for note in export_run(cells=make_random_cells(size=(100, 100)))[0].notes)


def test_an_off_centre_domain_is_centred_on_the_cells(export_run):
    _, run = export_run(SETTINGS_TEXT.replace(">-500<", ">0<").replace(">500<", ">1000<"))
    assert run.domain[:, 0].tolist() == [-500, 500]


def test_definitions_are_chosen_by_map_then_equal_name_then_wildcard(export_run):
    result, run = export_run()
    assert run.types[:3] == ["CD8", "other", "cancer"]
    assert result.manifest_fields["cell_definitions"]["Stroma"] == {"name": "other", "ID": "7"}


@pytest.mark.parametrize(
    ("type_map", "message"),
    [
        ({"Tumor": "cancer"}, "no cell_definition for 'Stroma'.*'tired CD8'"),
        ({"*": "Cancer"}, "maps to 'Cancer'.*letter case"),
        ({"Tumour": "cancer", "*": "other"}, "names 'Tumour'.*'Tumor'"),
        ({"tum*": "cancer", "*": "other"}, "names 'tum\\*'.*'Tumor'"),
    ],
)
def test_a_map_that_would_lose_or_mislabel_cells_is_rejected(export_run, workspace, type_map, message):
    with pytest.raises(TissueError, match=message):
        export_run(type_map=type_map)
    assert not workspace.resolve_path("exports").exists()


def test_the_map_accepts_the_same_patterns_as_the_reader(export_run):
    cells = make_random_cells(
        ("CD4 T", "CD8", "CD8 T", "Keratin tumor", "Stroma", "[x] tumor"), size=(600, 330)
    )
    _, run = export_run(
        cells=cells, type_map={"*": "other", "* T": "tired CD8", "CD8 T": "CD8", "*tumor": "cancer"}
    )
    assert run.types[:6] == ["tired CD8", "CD8", "CD8", "cancer", "other", "cancer"]
    with pytest.raises(TissueError, match="Did you mean 'Keratin Tumor'"):
        export_run(
            cells=make_random_cells(("a tumor", "Keratin Tumor")), type_map={"*tumor": "cancer", "*": "other"}
        )


def test_seeding_parameters_are_zeroed_and_other_counts_are_reported(export_run):
    zeroed = [
        "number_of_stem_cells",
        "number_of_others",
        "num_CD8",
        "tumor_radius",
        "number_of_cargo_clusters",
    ]
    unchanged = ["number_of_injected_cells", "number_of_receptors"]
    parameters = "".join(f"<{name}>20</{name}>" for name in [*zeroed, *unchanged, "cell_radius"])
    result, run = export_run(SETTINGS_TEXT.replace("<dose", parameters + "<dose"))
    assert [element.tag for element in run.xml.find("user_parameters") if element.text == "0"][1:] == zeroed
    [zeroed_note] = [note for note in result.notes if "are 0" in note]
    [unchanged_note] = [note for note in result.notes if "are unchanged" in note]
    assert all(name in zeroed_note for name in zeroed)
    assert all(name in unchanged_note for name in unchanged)
    assert any("biorobots, which loads the cell file twice" in note for note in result.notes)


def test_a_removed_type_needs_no_definition(export_run):
    cells = make_random_cells()
    _, run = export_run(cells=cells.select(cells.types != 1), type_map={"Tumor": "cancer"})
    assert set(run.types) == {"CD8", "cancer"}


@pytest.mark.parametrize("name", ["a, b", "=A1", "x;=A1"])
def test_a_definition_that_a_csv_cannot_name_is_rejected(export_run, name):
    with pytest.raises(TissueError, match=f"cannot hold cells named '{name}'"):
        export_run(SETTINGS_TEXT.replace('"other"', f'"{name}"'), type_map={"*": name})


def test_declared_and_inherited_volumes_are_reported_with_the_measured_ones(export_run):
    result, _ = export_run(type_map={"CD8": "tired CD8", **TYPE_MAP})
    assert result.result_fields["settings_volumes_um3"] == {"tired CD8": 480, "other": 3000, "cancer": 3000}
    assert result.result_fields["volumes_um3"].keys() == result.result_fields["settings_volumes_um3"].keys()


def test_the_declared_volumes_can_be_kept(export_run):
    _, run = export_run(SETTINGS_TEXT.replace(">3000<", ">300000<"), volumes="definitions")
    assert run.data.startswith(b"x,y,z,type\n")
    assert {len(row) for row in run.rows} == {4}
    assert run.domain[1, 1] - run.xyz[:, 1].max() >= 41.5  # the radius of a 300,000 µm³ sphere


@pytest.mark.parametrize(("volumes", "enabled"), [("measured", "false"), ("definitions", None)])
def test_a_volume_distribution_does_not_overwrite_measured_volumes(export_run, volumes, enabled):
    settings = SETTINGS_TEXT.replace('distributions enabled="false"', 'distributions enabled="true"')
    result, run = export_run(settings, volumes=volumes)
    assert run.xml.find(".//distribution").get("enabled") == enabled
    assert any("distributions" in note for note in result.notes) == bool(enabled)


def test_rule_files_are_copied(export_run):
    result, run = export_run()
    assert (run.directory / "config/rules.csv").read_text() == RULES_TEXT
    assert not any("also reads" in note for note in result.notes)


@pytest.mark.parametrize("name", ["absent.csv", "../../elsewhere.csv", "link.csv"])
def test_a_file_outside_the_settings_directory_is_reported_and_not_copied(
    export_run, config_directory, tmp_path, name
):
    (tmp_path / "elsewhere.csv").write_text("private")
    (config_directory / "link.csv").symlink_to(tmp_path / "elsewhere.csv")
    result, run = export_run(SETTINGS_TEXT.replace("rules.csv", name))
    assert any(name in note for note in result.notes)
    assert [path.name for path in run.directory.rglob("*.csv")] == ["replicate_000.csv"]


def test_a_domain_with_a_substrate_file_is_not_changed(export_run):
    with pytest.raises(TissueError, match="substrates start from a file"):
        export_run(SETTINGS_TEXT.replace('type="csv" enabled="false"', 'type="csv" enabled="True"'))


def test_a_slab_is_rejected_by_a_2d_model(export_run):
    with pytest.raises(TissueError, match="thickness=0"):
        export_run(cells=make_random_cells(z=np.linspace(0, 30, 240)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_give_the_same_run(export_run, encoding):
    _, expected_run = export_run()
    _, run = export_run(SETTINGS_TEXT.replace("\n", "\r\n").encode(encoding))
    assert ElementTree.tostring(run.xml) == ElementTree.tostring(expected_run.xml)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "private words",
        "<private>words</private>",
        SETTINGS_TEXT[:900],
        SETTINGS_TEXT.replace(">25<", ">private<"),
    ],
    ids=["empty", "text", "other xml", "truncated", "no number"],
)
def test_an_invalid_file_is_rejected_without_being_quoted(export_run, text):
    with pytest.raises(TissueError, match="settings_xml") as raised:
        export_run(text)
    assert "private" not in str(raised.value)


def read_volumes(run, component="total"):
    return Settings.from_file(run.directory / f"{run.name}.xml").get_volumes(component)


def add_transformation(target, rate=0.01):
    element = f'<transformation_rates><transformation_rate name="{target}">{rate}</transformation_rate>'
    element = f"<cell_transformations>{element}</transformation_rates></cell_transformations>"
    return SETTINGS_TEXT.replace("<cell_interactions>", f"{element}<cell_interactions>")


def test_only_the_target_of_a_transformation_takes_the_measured_volume(export_run):
    result, run = export_run(add_transformation("cancer"))
    measured_volume = result.result_fields["volumes_um3"]["cancer"]
    expected = {"cancer": measured_volume, "CD8": 480, "tired CD8": 480, "other": 3000}
    assert read_volumes(run) == pytest.approx(expected, rel=1e-3)
    nuclear_volumes = read_volumes(run, "nuclear")
    assert nuclear_volumes["cancer"] == pytest.approx(540 * measured_volume / 3000, rel=1e-3)
    assert nuclear_volumes["other"] == 540
    assert result.result_fields["settings_volumes_um3"]["cancer"] == 3000
    assert read_volumes(export_run(add_transformation("cancer"), volumes="definitions")[1])["cancer"] == 3000
    assert read_volumes(export_run(add_transformation("cancer", rate=0.0))[1])["cancer"] == 3000


@pytest.mark.parametrize("behaviour", ["transform to tired CD8", "transition to cell type 5"])
def test_a_rule_target_without_cells_keeps_its_volume_ratio_to_the_origin(
    export_run, config_directory, behaviour
):
    (config_directory / "rules.csv").write_text(f"CD8,oxygen,increases,{behaviour},0.1,20,4,0\n")
    result, run = export_run()
    assert read_volumes(run)["tired CD8"] == pytest.approx(
        result.result_fields["volumes_um3"]["CD8"], rel=1e-3
    )


def test_threads_a_missing_wall_and_flat_cells_in_a_3d_domain_are_reported(export_run):
    notes = " ".join(export_run()[0].notes)
    assert "omp_num_threads is 8" in notes and "virtual wall in `options` is off" in notes
    assert "3D" not in notes
    motility = "<motility><options><enabled>true</enabled><use_2D>true</use_2D></options></motility>"
    settings = SETTINGS_TEXT.replace("<use_2D>true", "<use_2D>false").replace("threads>8", "threads>1")
    notes = " ".join(
        export_run(settings.replace("<cell_interactions>", f"{motility}<cell_interactions>"))[0].notes
    )
    assert "flat, but the domain is 3D" in notes and "use_2D is true for 'CD8'" in notes
    assert "omp_num_threads" not in notes
