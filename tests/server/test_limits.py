"""Input that exceeds a documented limit, and degenerate regions."""

import gzip
import sys

import numpy as np
import polars as pl
import pytest

from support.serving import connect_client, make_stdio_parameters, read_replicate_files, save_cells
from tissue_core import limits
from tissue_core.cells import Cells
from tissue_core.synthetic import uniform

pytestmark = pytest.mark.modes(1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_input_over_a_limit_is_rejected_within_2_gb(workspace, mode, model, source, tmp_path):
    many_cells_path = tmp_path / "cells.csv.gz"
    many_cells_path.write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1,2\n" * 10**6) * 6)
    long_line_path = tmp_path / "line.csv.gz"
    long_line_path.write_bytes(gzip.compress(b"x,y\n1,2\n") + gzip.compress(b"0" * 10**7) * 300)
    many_types_path = str(tmp_path / "types.csv")
    type_names = pl.format("T{}", pl.row_index() % (limits.MAX_TYPES + 1))
    pl.read_csv(source).with_columns(cell_type=type_names).write_csv(many_types_path)
    request = {"model": model["model_path"]}
    calls = [
        ("fit_density_model", {"source": str(many_cells_path)}, f"{limits.MAX_CELLS:,}"),
        ("fit_density_model", {"source": str(long_line_path)}, "table of cells"),
        ("fit_density_model", {"source": many_types_path}, str(limits.MAX_TYPES)),
        ("fit_density_model", {"source": source, "mask": "0,0,1e6,1e6"}, "mm²"),
        ("fit_density_model", {"source": source, "n_null": 10**9}, str(limits.MAX_NULLS)),
        ("run_homogeneity_test", {"source": source, "n_null": 10**9}, str(limits.MAX_NULLS)),
        ("generate_replicates", request | {"n": 10**9}, str(limits.MAX_REPLICATES)),
        ("generate_replicates", request | {"width": 1e6, "height": 1e6}, "limit"),
        ("generate_replicates", request | {"width": 45_000, "height": 45_000}, f"{limits.MAX_CELLS:,}"),
        ("generate_replicates", request | {"type_counts": {"CD8": 10**30}}, f"{limits.MAX_CELLS:,}"),
    ]
    limit_memory = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))"
    # Each thread reserves address space, so their number must not depend on the machine.
    limit_cores = "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
    server = make_stdio_parameters(workspace.root, prelude=f"{limit_memory}; {limit_cores}")
    with connect_client(server, mode) as host:
        for tool, arguments, expected in calls:
            message = host.get_error_message(tool, **arguments)
            assert expected in message and "Memory ran out" not in message
        assert host.call("generate_replicates", **request, n=1)["n_cells"] == model["n_cells"]


def make_degenerate_regions():
    base = uniform(3, n=150, side=200.0)
    xy, labels, radius = base.xy, np.array(["A", "B"])[np.arange(150) % 2], base.radius
    fragmented_xy = xy + np.where(xy[:, :1] > 100, [20_000, 0], 0)
    return {
        "ten cells": Cells.from_labels(xy[:10] / 4, labels[:10], radius[:10]),
        "one type": Cells.from_labels(xy, ["A"] * 150, radius),
        "a type of one cell": Cells.from_labels(xy, ["rare", *labels[1:]], radius),
        "on a line": Cells.from_labels(np.outer(np.arange(150), [6.0, 8.0]), labels, radius),
        "coincident pairs": Cells.from_labels(np.repeat(xy[:75], 2, axis=0), labels, radius),
        "all at one point": Cells.from_labels(np.zeros((150, 2)), labels, radius),
        "two fragments 20 mm apart": Cells.from_labels(fragmented_xy, labels, radius),
        "near 1e9": Cells.from_labels(xy + 1e9, labels, radius),
    }


@pytest.mark.parametrize("name", make_degenerate_regions())
def test_a_degenerate_region_gives_replicates_or_an_error(host, name, tmp_path):
    cells = make_degenerate_regions()[name]
    arguments = {"source": save_cells(cells, tmp_path / "cells.csv"), "um_per_unit": 1, "seed": 0}
    if name == "coincident pairs":
        assert "on top of each other" in host.get_error_message("fit_density_model", **arguments)
        arguments["region"] = "*"
    if name in ("on a line", "all at one point"):
        expected = "one line" if name == "on a line" else "150 of 150 rows"
        assert expected in host.get_error_message("fit_density_model", **arguments)
        assert expected in host.get_error_message("run_homogeneity_test", **arguments, n_null=19)
        return
    fit_result = host.call("fit_density_model", **arguments)
    generation = host.call("generate_replicates", model=fit_result["model_id"], n=1, seed=0)
    [table] = map(pl.read_csv, read_replicate_files(generation["directory"]).values())
    assert dict(table["cell_type"].value_counts().iter_rows()) == cells.type_counts
    xy = table.select("x", "y").to_numpy()
    assert np.linalg.norm(xy[:, None] - cells.xy, axis=2).min(axis=1).max() < 100
    assert (table["radius"] > 0).all()
    # The client checks these against their schemas, which a NaN would break.
    assert 0 < host.call("run_homogeneity_test", **arguments, n_null=19)["p_value"] <= 1
    comparison = host.call(
        "compare_statistics", source=fit_result["model_id"], replicates=generation["ensemble_id"]
    )
    assert "nan" not in comparison["verdict"].lower().split()
