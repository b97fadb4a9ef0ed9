"""One test for each input with which PhysiCell 1.14.2 silently loses, moves or adds cells."""

import re

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from support.physicell_runs import make_random_cells, write_runs
from tissue_core.errors import TissueError

SAFE_NAMES = (
    "CD4+ T",
    "Mono/Neu",
    "T & NK",
    "γδ T",
    "NA",
    "1",
    "tumor",
    "Tumor",
    "<b>x</b>",
    "Paget's",
    "default",
)
UNSAFE_NAMES = (
    "a,b",
    "a_b",
    'say "x"',
    " lead",
    "trail ",
    "two\r\nlines",
    "=1+1",
    "\ufeffbom",
    "bell\x07",
    " ",
)
NUMBER_PATTERN = rb"-?\d+(\.\d+)?(e[-+]?\d+)?"


@pytest.fixture
def cells():
    return make_random_cells(SAFE_NAMES + UNSAFE_NAMES)


@pytest.fixture
def run(workspace, cells):
    return write_runs(workspace, cells)[1][0]


def test_the_file_starts_with_the_header_that_selects_named_types(run):
    assert run.data.startswith(b"x,y,z,type,volume\n")  # no BOM, x first, and no unknown column


def test_lines_end_in_lf_alone_and_none_is_blank(run, cells):
    assert b"\r" not in run.data
    assert b"\n\n" not in run.data
    assert run.data.count(b"\n") == 1 + len(cells)


def test_every_row_is_three_numbers_an_unquoted_name_and_a_volume(run):
    name_pattern = rb'[^,"\s]([^,"]*[^,"\s])?'
    row_pattern = re.compile(
        b",".join([NUMBER_PATTERN, NUMBER_PATTERN, NUMBER_PATTERN, name_pattern, NUMBER_PATTERN])
    )
    assert all(row_pattern.fullmatch(line) for line in run.data.splitlines()[1:])
    assert "\ufeff" not in run.data.decode("utf-8")


def test_every_type_equals_exactly_one_definition(run, cells):
    assert set(run.types) == set(run.definitions)
    assert sorted(run.definitions.values()) == list(range(len(cells.names)))


def test_names_change_only_where_they_must_and_are_reported(workspace, cells):
    result, (run,) = write_runs(workspace, cells)
    renamed = result.result_fields["renamed"]
    assert set(renamed) == set(UNSAFE_NAMES) - {"a_b"}
    assert run.types == [renamed.get(cells.names[index], cells.names[index]) for index in cells.types]
    assert not renamed["=1+1"].startswith("=")


def test_a_type_called_default_has_id_0(run):
    assert run.definitions["default"] == 0


def test_definitions_refer_only_to_defined_types(run):
    tag_suffixes = ("affinity", "phagocytosis_rate", "attack_rate", "fusion_rate", "transformation_rate")
    referenced_names = {
        element.get("name") for element in run.xml.iter() if element.tag.endswith(tag_suffixes)
    }
    assert referenced_names == set(run.definitions)


def test_the_settings_load_the_cell_file(run):
    assert run.xml.find("initial_conditions/cell_positions").attrib == {"type": "csv", "enabled": "true"}


def test_no_random_cells_are_added(run):
    assert run.xml.findtext("user_parameters/number_of_cells") == "0"


def test_division_death_and_motility_are_disabled(run):
    for definition in run.xml.iter("cell_definition"):
        assert [rate.text for rate in definition.iterfind("phenotype/cycle//rate")] == ["0"]
        death_rates = {
            model.get("code"): model.findtext("death_rate")
            for model in definition.iterfind("phenotype/death/model")
        }
        assert death_rates == {"100": "0", "101": "0"}
        assert definition.findtext("phenotype/motility/options/enabled") == "false"


def test_coordinates_are_centred_and_the_offset_restores_them(workspace, cells):
    result, (run,) = write_runs(workspace, cells)
    assert run.xyz.min(axis=0) == pytest.approx(-run.xyz.max(axis=0), abs=0.002)
    assert (run.xyz + result.entries[0]["offset_um"])[:, :2] == pytest.approx(cells.xy, abs=1e-6)


def test_coordinates_near_1e9_keep_their_precision(workspace):
    _, (near, far) = write_runs(workspace, make_random_cells(), make_random_cells(origin=(1e9, -1e9)))
    assert far.xyz == pytest.approx(near.xyz, abs=0.002)


def test_the_domain_is_a_multiple_of_the_voxel_size_and_no_cell_touches_its_wall(run):
    lower, upper = run.domain[:, :2]
    assert (run.xyz[:, :2] - run.radius[:, None] >= lower).all()
    assert (run.xyz[:, :2] + run.radius[:, None] <= upper).all()
    assert ((upper - lower) % 20 == 0).all()
    assert (upper - run.xyz[:, :2].max(axis=0) < 30).all()


@pytest.mark.parametrize("z", [None, np.full(240, 7.0)])
def test_flat_tissue_is_2d_with_z_zero(workspace, z):
    _, (run,) = write_runs(workspace, make_random_cells(z=z))
    assert run.xml.findtext("domain/use_2D") == "true"
    assert {row[2] for row in run.rows} == {b"0.0"}


def test_a_slab_is_3d_and_inside_its_domain(workspace):
    _, (run,) = write_runs(workspace, make_random_cells(z=np.linspace(0, 50, 240)))
    assert run.xml.findtext("domain/use_2D") == "false"
    assert np.ptp(run.xyz[:, 2]) == 50
    assert (np.abs(run.xyz[:, 2]) + run.radius <= run.domain[1, 2]).all()


def test_each_run_has_its_own_seed_and_output_and_a_shared_domain(workspace):
    result, runs = write_runs(
        workspace, make_random_cells(), make_random_cells(size=(100, 900)), make_random_cells()
    )
    seeds = [int(run.xml.findtext("options/random_seed")) for run in runs]
    outputs = [run.xml.findtext("save/folder") for run in runs]
    assert len(set(seeds)) == len(set(outputs)) == 3
    assert all(0 <= seed < 2**31 for seed in seeds)
    assert [(entry["seed"], entry["output"]) for entry in result.entries] == list(
        zip(seeds, outputs, strict=True)
    )
    assert all((runs[0].directory / output).is_dir() for output in outputs)
    assert all(
        (run.domain == runs[0].domain).all() and (np.abs(run.xyz) < run.domain[1]).all() for run in runs
    )


def test_paths_are_relative_and_safe_in_a_shell(run):
    paths = [element.text for element in run.xml.iter() if element.tag in ("folder", "filename")]
    assert len(paths) == 5
    assert all(re.fullmatch(r"[\w.][\w./-]*", path, re.ASCII) for path in paths)


def test_measured_volumes_follow_from_the_radii(run, cells):
    assert run.radius == pytest.approx(cells.radius, rel=1e-6)


def test_a_definition_has_its_types_median_volume(workspace):
    cells = make_random_cells()
    result, (run,) = write_runs(workspace, cells)
    median = np.median(4 / 3 * np.pi * cells.radius[cells.types == 0] ** 3)
    volume = run.xml.find("cell_definitions/cell_definition[@name='CD8']/phenotype/volume")
    assert float(volume.findtext("total")) == pytest.approx(median, rel=1e-5)
    assert float(volume.findtext("nuclear")) < median / 2  # the default nucleus alone is 540 µm³
    assert result.result_fields["volumes_um3"]["CD8"] == pytest.approx(median, rel=1e-3)


@pytest.mark.parametrize("z", [None, np.linspace(0, 20, 240)])
def test_no_overlap_shrinks_only_the_cells_that_overlap(workspace, z):
    cells = make_random_cells(size=(300, 300), z=z)
    cells.radius[0] = 60  # far larger than the query radius for the other cells
    _, (run,) = write_runs(workspace, cells, volumes="no_overlap")
    i, j = np.triu_indices(len(cells), 1)
    distance = pdist(run.xyz)
    assert 1 <= (distance / (run.radius[i] + run.radius[j])).min() < 1.0001
    is_overlap = distance < cells.radius[i] + cells.radius[j]
    shrunk = np.flatnonzero(~np.isclose(run.radius, cells.radius, rtol=1e-5))
    assert set(shrunk) == {*i[is_overlap], *j[is_overlap]} != set(range(len(cells)))


@pytest.mark.parametrize("volumes", ["measured", "no_overlap"])
def test_coincident_cells_are_separated(workspace, volumes):
    cells = make_random_cells()
    cells.xy[1:40] = cells.xy[0]
    result, (run,) = write_runs(workspace, cells, volumes=volumes)
    assert pdist(run.xyz).min() > 0
    assert pdist(run.xyz[:40]).max() < 0.3
    assert (run.radius > 0).all()
    assert any(note.startswith("39 cells") for note in result.notes)


def test_a_type_without_cells_keeps_its_id(workspace):
    cells = make_random_cells()
    _, (complete,) = write_runs(workspace, cells)
    _, (depleted,) = write_runs(workspace, cells.select(cells.types != 0))
    assert "CD8" not in depleted.types
    assert depleted.definitions == complete.definitions


def test_tissues_with_different_types_share_ids(workspace):
    _, (first, second) = write_runs(workspace, make_random_cells(("B", "C")), make_random_cells(("A", "C")))
    assert first.definitions == second.definitions == {"A": 0, "B": 1, "C": 2}
    assert set(first.types) == {"B", "C"}


@pytest.mark.parametrize("options", [{"volumes": "definitions"}, {"type_map": {"CD8": "T"}}])
def test_options_that_need_settings_are_rejected_without_them(workspace, options):
    with pytest.raises(TissueError, match="settings_xml"):
        write_runs(workspace, make_random_cells(), **options)
