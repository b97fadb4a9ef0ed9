"""Escaping of users' text in CSV files."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tissue_core.cells import Cells
from tissue_core.synthetic import uniform
from tissue_tools.framework.csv_escaping import escape_formula, format_csv_table, strip_formula_escape
from tissue_tools.physicell.export.cell_definitions import derive_definition_names
from tissue_tools.readers import read_region
from tissue_tools.storage.ensemble_store import Ensemble, Manifest, to_csv


def make_cells(*names):
    cells = uniform(1, n=100, side=100.0)
    return Cells(cells.xy, np.arange(len(cells)) % len(names), names, cells.radius, np.zeros(len(cells)))


def test_only_formulas_are_escaped():
    plain_names = ["NA", "1", "-1", "CD4+ T", "Mono/Neu", "'quoted'", "CD3;CD8"]
    assert list(map(escape_formula, plain_names)) == plain_names
    assert list(map(escape_formula, ["=A1", "'=A1", "-1+A1", "x;@y"])) == ["'=A1", "''=A1", "'-1+A1", "x;'@y"]


@given(st.text("x=@;,\t\n'\" ", min_size=1, max_size=6))
@example("x;=1+1")
def test_no_separator_starts_a_formula_and_the_name_survives(name):
    table = format_csv_table([f"cells: {name}"], [[name]])
    for data in (to_csv(make_cells(name)), table, f"0,{derive_definition_names([name])[name]}".encode()):
        for separator in ",;\t":
            rows = csv.reader(io.StringIO(data.decode()), delimiter=separator)
            assert not [field for row in rows for field in row if re.match(" *[=@]", field)]
    assert strip_formula_escape(list(csv.reader(io.StringIO(table.decode())))[1][0]) == name


def test_an_escaped_name_is_read_back(tmp_path):
    (path := tmp_path / "replicate.csv").write_bytes(to_csv(make_cells("=y", "x;=1+1")))
    assert read_region(str(path)).cells.names == ("=y", "x;=1+1")


@pytest.mark.parametrize("spelling", [b"x;=1+1", b'"x;\'=1+1"'], ids=["version 0.1.0", "current"])
def test_an_ensemble_opens_with_either_spelling(workspace, monkeypatch, spelling):
    data = b"x,y,z,radius,cell_type\n0,0,0,1," + spelling + b"\n9,9,0,1,'=y\n"
    monkeypatch.setattr(Ensemble, "read_csv_bytes", lambda self, k: data)
    manifest = Manifest.model_construct(type_counts={"=y": 1, "x;=1+1": 1})
    assert Ensemble(workspace, workspace.root, manifest).cells(0).types.tolist() == [1, 0]
