"""A PhysiCell snapshot as a source."""

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from support.physicell_runs import ExportedRun
from tissue_core.errors import TissueError
from tissue_tools.framework.workspace import Workspace
from tissue_tools.readers import ReadOptions, read_region

DEAD_ROW = 26  # of PhysiCell 1.14.2's cell matrix


def read_snapshot(path, **options):
    return read_region(str(path), ReadOptions(**options))


def test_the_first_snapshot_contains_the_exported_cells(recorded_export):
    cells, run = (
        read_snapshot(recorded_export / "output/source/initial.xml").cells,
        ExportedRun(recorded_export, "source"),
    )
    assert cells.xy == pytest.approx(run.xyz[:, :2])
    assert cells.radius == pytest.approx(run.radius, rel=1e-5)
    assert [cells.names[index] for index in cells.types] == run.types


@pytest.mark.parametrize("name", ["final.xml", "final_cells.mat"])
def test_dead_cells_are_excluded_and_counted_by_default(recorded_export, name):
    path = recorded_export / "output/source" / name
    dead_count = int(loadmat(path.with_name("final_cells.mat"))["cells"][DEAD_ROW].sum())
    assert dead_count > 0
    region = read_snapshot(path)
    assert region.cells.type_counts == {"CD8": 12, "other": 21, "tumour": 60 - dead_count}
    assert region.reading.left_out == {"dead cells": dead_count}
    assert len(read_snapshot(path, type_column="none").cells) == 93 - dead_count
    assert read_snapshot(path, type_column="type with dead").cells.type_counts["dead tumour"] == dead_count


def test_a_type_name_is_matched_by_its_type_attribute(export):
    path = export / "output/source/initial.xml"
    path.write_text(path.read_text().replace('ID="1" type="1"', 'ID="2" type="1"'))
    assert read_snapshot(path).cells.type_counts["tumour"] == 60


def test_other_xml_and_a_damaged_matrix_give_different_errors(export):
    with pytest.raises(TissueError, match="no PhysiCell snapshot"):
        read_snapshot(export / "source.xml")
    matrix = export / "output/source/final_cells.mat"
    matrix.write_bytes(matrix.read_bytes()[:-8])
    with pytest.raises(TissueError, match=r"cut short|truncated"):
        read_snapshot(export / "output/source/final.xml")


def test_a_snapshot_cannot_read_a_matrix_in_another_directory(export, tmp_path):
    directory, other_matrix = export / "output/source", export / "output/source_001/final_cells.mat"
    expected_xy = read_snapshot(directory / "final.xml").cells.xy
    (directory / "final.xml").write_text(
        (directory / "final.xml").read_text().replace("final_cells.mat", str(other_matrix))
    )
    assert np.array_equal(read_snapshot(directory / "final.xml").cells.xy, expected_xy)
    (directory / "final_cells.mat").unlink()
    (directory / "final_cells.mat").symlink_to(other_matrix)
    confined = Workspace(tmp_path / "workspace", allowed=[directory])
    with pytest.raises(TissueError, match=r"outside the (folders|directories)"):
        read_region(str(directory / "final.xml"), ReadOptions(), confined.resolve_input_path)


def write_snapshot(directory, variables, type_names=(), matrix_name="final_cells.mat"):
    """Write 36 cells on a grid, of which the first 6 are apoptotic, with `variables` as (label, values)."""
    index = np.arange(36)
    rows = [("ID", index), ("position", index % 6 * 15), (None, index // 6 * 15), (None, 0 * index)]
    rows += [("total_volume", 2000 + index), ("cycle_model", np.where(index < 6, 100, 5)), *variables]
    labels = "".join(
        f'<label index="{row}" size="{3 if name == "position" else 1}">{name}</label>'
        for row, (name, _) in enumerate(rows)
        if name
    )
    types = "".join(f'<type type="{type_id}">{name}</type>' for type_id, name in enumerate(type_names))
    (directory / "final.xml").write_text(
        '<MultiCellDS><current_time>60</current_time><simplified_data source="PhysiCell">'
        f"<cell_types>{types}</cell_types><labels>{labels}</labels><filename>{matrix_name}</filename>"
        "</simplified_data></MultiCellDS>"
    )
    savemat(directory / matrix_name, {"cells": np.array([values for _, values in rows], float)}, format="4")
    return directory / "final.xml"


def write_settings(path, names):
    definitions = "".join(
        f'<cell_definition name="{name}" ID="{type_id}"/>' for type_id, name in enumerate(names)
    )
    path.write_text(
        f"<PhysiCell_settings><cell_definitions>{definitions}</cell_definitions></PhysiCell_settings>"
    )


TWO_TYPES, DEAD_FLAGS = ("cell_type", np.arange(36) % 2), ("dead", np.arange(36) < 6)


@pytest.mark.parametrize("custom_variables", [[], [("dead", np.ones(36))]])
def test_an_old_snapshot_marks_death_by_cycle_model(tmp_path, custom_variables):
    path = write_snapshot(tmp_path, [TWO_TYPES, *custom_variables], matrix_name="final_cells_physicell.mat")
    for source in (path, tmp_path / "final_cells_physicell.mat"):
        assert read_snapshot(source).reading.left_out == {"dead cells": 6}


def test_type_names_come_from_the_settings_unless_they_conflict(tmp_path):
    path = write_snapshot(tmp_path, [TWO_TYPES, DEAD_FLAGS])
    write_settings(tmp_path / "PhysiCell_settings.xml", ["tumour", "immune"])
    assert read_snapshot(path).cells.type_counts == {"immune": 15, "tumour": 15}
    write_settings(tmp_path / "other.xml", ["immune", "tumour"])
    assert read_snapshot(path).cells.type_counts == {"0": 15, "1": 15}


def test_a_snapshot_of_one_type_is_read(tmp_path):
    path = write_snapshot(tmp_path, [("cell_type", np.zeros(36)), DEAD_FLAGS], ["cancer"])
    assert read_snapshot(path).cells.type_counts == {"cancer": 30}


def test_custom_variables_are_measurements_and_never_replace_built_in_labels(tmp_path):
    custom_variables = [("dead", np.ones(36)), ("sample", np.arange(36) % 3 / 2)]
    path = write_snapshot(tmp_path, [TWO_TYPES, DEAD_FLAGS, *custom_variables], ["a", "b"])
    cells = read_snapshot(path, measurements=["sample"]).cells
    assert cells.type_counts == {"a": 15, "b": 15}
    assert cells.measurements.values[cells.measurements.rows, 0].tolist() == [0, 0.5, 1] * 10
