"""A model file returns what was stored, or is rejected."""

import base64
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.recipe import Recipe
from tissue_core.synthetic import nests
from tissue_core.work import Work
from tissue_tools.commands.fit_density_model import fit_density_model
from tissue_tools.framework.workspace import compute_digest
from tissue_tools.storage import generator_cache
from tissue_tools.storage.documents import FORMAT_VERSION
from tissue_tools.storage.ensemble_store import to_csv
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.model_store import ModelFile, open_model, store_model

deterministic_settings = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(scope="module")
def model_bytes():
    return ModelFile.from_model(fit(nests(0, side=250.0), seed=0), "nests.csv", {}).to_bytes()


@pytest.fixture
def open_from_bytes(workspace, tmp_path):
    def open_bytes(model_bytes):
        (tmp_path / "model.json").write_bytes(model_bytes)
        return open_model(workspace, tmp_path / "model.json")

    return open_bytes


def serialise_with_checksum(body):
    """Serialise an edited `body` with a valid checksum, so that only value validation can reject it."""
    del body["checksum"]
    return json.dumps({"checksum": compute_digest(body)} | body).encode()


@settings(deterministic_settings, max_examples=8)
@given(
    seed=st.integers(0, 2**63 - 1),
    origin=st.tuples(st.floats(-1e9, 1e9), st.floats(-1e9, 1e9)),
    names=st.lists(st.text(min_size=1), min_size=3, max_size=3, unique=True),
    has_radii=st.booleans(),
    layout=st.sampled_from(["resample", "copy", "uniform"]),
)
def test_a_model_and_its_replicates_survive_the_round_trip(workspace, seed, origin, names, has_radii, layout):
    base = nests(seed % 1000, side=250.0)
    cells = Cells(base.xy + origin, base.types, tuple(names), base.radius if has_radii else None)
    stored = store_model(workspace, fit(cells, seed=seed), "cells.csv", {})
    loaded = ModelFile.read(stored.path).unpack()
    assert loaded.parameters == stored.model.parameters
    assert ModelFile.from_model(loaded, "cells.csv", {}).to_bytes() == stored.path.read_bytes()

    recipe = Recipe(layout=layout)
    from_fitted = make_ensemble(workspace, stored, recipe, n=1, seed=seed, work=Work(workers=1))
    generator_cache._cache.clear()  # both models have the same id, and each must prepare a generator
    from_loaded = make_ensemble(
        workspace, replace(stored, model=loaded), recipe, n=2, seed=seed, work=Work(workers=3)
    )
    replicate = from_loaded.cells(0)
    assert from_fitted.read_csv_bytes(0) == from_loaded.read_csv_bytes(0) == to_csv(replicate)
    assert replicate.type_counts == cells.type_counts
    assert from_loaded.window.contains(replicate.xy).all()


@settings(deterministic_settings, max_examples=100)
@given(relative_offset=st.floats(0, 1, exclude_max=True), xor_mask=st.integers(1, 255))
def test_a_changed_byte_is_rejected_or_changes_nothing(
    model_bytes, open_from_bytes, relative_offset, xor_mask
):
    damaged = bytearray(model_bytes)
    damaged[int(relative_offset * len(model_bytes))] ^= xor_mask
    try:
        stored = open_from_bytes(bytes(damaged))
    except TissueError as error:
        assert "model.json" in str(error)
    else:
        assert ModelFile.from_model(stored.model, stored.source, stored.reading).to_bytes() == model_bytes


@pytest.mark.parametrize("content", [b"", b"[]", b"[" * 100_000, b"\xff\xfe\x00", b'{"kind": 1}'], ids=len)
def test_other_files_are_rejected(open_from_bytes, content):
    with pytest.raises(TissueError, match="not a tissue-replicates model"):
        open_from_bytes(content)


def test_a_truncated_an_edited_and_a_newer_file_are_distinguished(model_bytes, open_from_bytes):
    with pytest.raises(TissueError, match="damaged"):
        open_from_bytes(model_bytes[: len(model_bytes) // 2])
    with pytest.raises(TissueError, match="edited"):
        open_from_bytes(model_bytes.replace(b"Tumor", b"Tumour"))
    with pytest.raises(TissueError, match=r"newer version.*Upgrade"):
        open_from_bytes(
            model_bytes.replace(b'"format": %d' % FORMAT_VERSION, b'"format": %d' % (FORMAT_VERSION + 1))
        )


def test_a_model_file_keeps_the_note_on_excluded_rows(workspace, tmp_path):
    (tmp_path / "cells.csv").write_bytes(to_csv(nests(0, side=250.0)) + b",,0,4,Tumor\n")
    fit_result = fit_density_model(workspace, tmp_path / "cells.csv", picture=False)
    assert "Rows left out: 1 " in ModelFile.read(Path(fit_result.model_path)).reading_notes[-1]
    assert "Rows left out: 1 " in open_model(workspace, fit_result.model_id).reading_notes[-1]


def test_crlf_line_endings_are_accepted(model_bytes, open_from_bytes):
    assert (
        open_from_bytes(model_bytes.replace(b"\n", b"\r\n")).model.parameters
        == open_from_bytes(model_bytes).model.parameters
    )


def make_constant_field(value, dtype, count):
    """Return a function of a file's body that encodes `count` copies of `value` for each cell."""
    return lambda body: base64.b64encode(np.full(count * body["n_cells"], value, dtype).tobytes()).decode()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("types", make_constant_field(3, "<i4", 1)),
        ("types", make_constant_field(-1, "<i4", 1)),
        ("types", make_constant_field(0, "<i4", 2)),
        ("xy", make_constant_field(np.nan, "<f8", 2)),
        ("xy", make_constant_field(1e7, "<f8", 2)),
        ("xy", make_constant_field(100, "<f8", 2)),
        ("radius", make_constant_field(0, "<f8", 1)),
        ("radius", make_constant_field(1e-300, "<f8", 1)),
        ("type_names", lambda body: []),
        ("n_cells", lambda body: 10**12),
        ("window", lambda body: "AAAA"),
        *(
            ("parameters", lambda body, change={name: invalid_value}: body["parameters"] | change)
            for name in ("spacing", "bandwidth", "kappa", "patch_length", "patch_smoothness")
            for invalid_value in (-1, float("nan"), "wide")
        ),
    ],
)
def test_invalid_values_are_rejected_even_with_a_valid_checksum(model_bytes, open_from_bytes, field, value):
    body = json.loads(model_bytes)
    body[field] = value(body)
    with pytest.raises(TissueError, match="not valid"):
        open_from_bytes(serialise_with_checksum(body))
