"""The notes and verdicts of the comparison and homogeneity tools."""

from html import unescape
from pathlib import Path

import numpy as np
import pytest

from tissue_core.errors import TissueError
from tissue_core.synthetic import nests, uniform
from tissue_tools import api
from tissue_tools.readers import ReadOptions
from tissue_tools.storage.ensemble_store import to_csv


def write_table(path, seed, n_invalid_rows=0):
    """Write a CSV table of simulated cells, with `n_invalid_rows` extra rows that have no position."""
    cells = nests(seed)
    rows = [
        f"{x:.2f},{y:.2f},{cells.names[code]}" for (x, y), code in zip(cells.xy, cells.types, strict=True)
    ]
    path.write_text("\n".join(["x_um,y_um,cell_type", *rows, *[",,CD8"] * n_invalid_rows]))
    return path


@pytest.mark.parametrize("use_model", [False, True])
def test_rows_dropped_from_either_input_appear_in_the_report(workspace, tmp_path, use_model):
    source, directory = write_table(tmp_path / "source.csv", 0, n_invalid_rows=7), tmp_path / "others"
    directory.mkdir()
    for index, n_invalid_rows in enumerate((0, 0, 0, 5)):
        write_table(directory / f"{index}.csv", index + 1, n_invalid_rows)
    if use_model:
        source = api.fit_density_model(workspace, source, seed=0, picture=False).model_id
    result = api.compare_statistics(workspace, source, directory)
    [source_note] = [note for note in result.notes if "left out: 7" in note]
    [replicate_note] = [note for note in result.notes if "left out: 5" in note]
    assert replicate_note.startswith("3.csv: ")
    assert all(
        note in unescape(Path(result.report).read_text("utf-8")) for note in (source_note, replicate_note)
    )


def test_options_without_effect_are_named(workspace, tmp_path):
    (source := tmp_path / "source.csv").write_bytes(to_csv(nests(0)))
    (other := tmp_path / "other.csv").write_bytes(to_csv(nests(1)))
    model_id = api.fit_density_model(workspace, source, seed=0, picture=False).model_id

    def get_ignored_options(source, **options):
        notes = api.compare_statistics(workspace, source, other, **options).notes
        return [note.split(":")[0].split()[-1] for note in notes if note.startswith("No effect from")]

    reading, contact = api.ReadOptions(um_per_unit=1), api.ContactOptions(touching=True, contact_radius=12)
    assert get_ignored_options(source, reading=reading) == []
    ignored = get_ignored_options(model_id, reading=reading, replicates_region="a", contact=contact)
    assert ignored == ["um_per_unit", "replicates_region", "contact_radius"]


def test_the_minimum_p_value_is_reported_as_a_bound(workspace, tmp_path):
    result = api.run_homogeneity_test(workspace, write_table(tmp_path / "a.csv", 0), n_null=19, picture=False)
    assert "p at most 0.05" in result.verdict
    assert "raise n_null" in result.verdict


def test_requested_counts_are_judged_against_the_edited_source(workspace, tmp_path):
    (source := tmp_path / "source.csv").write_bytes(to_csv(nests(0)))
    model_id = api.fit_density_model(workspace, source, seed=0, picture=False).model_id
    options = api.GenerateOptions(type_counts={"CD8": 0})
    ensemble_id = api.generate_replicates(workspace, model_id, n=2, seed=0, options=options).ensemble_id
    export = api.export_replicates(workspace, ensemble_id).directory
    for inputs in ((model_id, ensemble_id), (source, ensemble_id), (model_id, export)):
        result = api.compare_statistics(workspace, *inputs)
        assert "matched the source as edited by type_counts" in result.verdict
        assert {"counts", "contact", "g(r)"} <= {group.name for group in result.groups if group.passes}


def test_a_replicate_with_many_close_cells_is_judged_and_not_rejected(workspace, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{x:.2f},{y:.2f},{rng.choice(nests(0).names)}" for x, y in rng.uniform(0, 400, (600, 2))]
    (replicate := tmp_path / "random.csv").write_text("\n".join(["x_um,y_um,cell_type", *rows]))
    with pytest.raises(TissueError, match="on top of each other"):
        api.fit_density_model(workspace, replicate)
    assert not api.compare_statistics(workspace, write_table(tmp_path / "source.csv", 0), replicate).passes


def test_volumes_are_compared_with_a_volume_and_with_its_slice(workspace, tmp_path):
    source, replicate = tmp_path / "source.csv", tmp_path / "replicate.csv"
    for seed, path in enumerate((source, replicate)):
        path.write_bytes(to_csv(uniform(seed, 3000, 300, 60)))
    result = api.compare_statistics(workspace, source, replicate)
    assert result.passes and "in 3D" in result.verdict and not result.sections
    assert result.source.density_per_mm3 == pytest.approx(3000 / (0.3**2 * 0.06), rel=0.01)
    assert "Cells per mm³" in Path(result.report).read_text("utf-8")

    result = api.compare_statistics(workspace, source, replicate, reading=ReadOptions(z_range="20,32"))
    assert result.passes and "virtual sections 12 µm thick" in result.verdict
    assert result.sections[-1].name in Path(result.report).read_text("utf-8")
