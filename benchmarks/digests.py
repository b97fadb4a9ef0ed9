"""Print digests of replicates, verdict figures and exports for fixed seeds.

    uv run python benchmarks/digests.py [TABLE...] > digests.txt

Run it before and after a change that must not alter any result, and compare the two outputs. Tables are in
µm, with the columns x, y and cell_type. The bundled example and two simulated tissues are always included.
Sentences, ids and paths are left out of the digests, so rewording a note changes none.
"""

import hashlib
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
from pydantic import BaseModel

from tissue_core import synthetic
from tissue_core.cells import Cells
from tissue_tools import api

RANDOM_SEED = 7
REPLICATE_COUNT = 2
ID_PATTERN = re.compile(rb"(model|ensemble|cohort|export)-[0-9a-f]{12}")
IGNORED_KEYS = {"format", "note_codes"}


def compute_digest(data: bytes) -> str:
    """Return a short SHA-256 digest of `data`, with workspace ids masked."""
    return hashlib.sha256(ID_PATTERN.sub(b"id", data)).hexdigest()[:16]


def remove_text(value: Any) -> Any:
    """Return a JSON value with only its keys, numbers and booleans."""
    if isinstance(value, dict):
        return {
            key: remove_text(item)
            for key, item in value.items()
            if key not in IGNORED_KEYS and not isinstance(item, str)
        }
    if isinstance(value, list):
        return [remove_text(item) for item in value if not isinstance(item, str)]
    return value


def hash_result(result: BaseModel) -> str:
    """Return the digest of a tool result's keys and numbers."""
    metrics = remove_text(result.model_dump(mode="json", exclude={"reading"}))
    return compute_digest(json.dumps(metrics, sort_keys=True).encode())


def read_content(path: Path) -> bytes:
    """Return the content of an output file in a form that does not depend on ids or wording."""
    if path.suffix == ".json":
        return json.dumps(remove_text(json.loads(path.read_bytes())), sort_keys=True).encode()
    if path.suffix == ".parquet":
        return pl.read_parquet(path).write_csv().encode()
    if path.suffix == ".h5ad":
        with h5py.File(path) as store:
            names: list[str] = []
            store.visit(names.append)
            datasets = [name for name in names if isinstance(store[name], h5py.Dataset)]
            return repr([(name, np.asarray(store[name][()]).tolist()) for name in datasets]).encode()
    return re.sub(rb"<!--.*?-->", b"", path.read_bytes(), flags=re.DOTALL)


def hash_directory(directory: str) -> str:
    """Return the digest of the names and contents of a directory's data files."""
    suffixes = {".csv", ".json", ".parquet", ".h5ad", ".xml"}
    paths = sorted(path for path in Path(directory).rglob("*") if path.suffix in suffixes)
    return compute_digest(b"".join(path.name.encode() + read_content(path) for path in paths))


def write_table(cells: Cells, path: Path) -> str:
    """Write simulated cells as a CSV table with two measurement columns, and return its path."""
    rng = np.random.default_rng(RANDOM_SEED)
    x, y = cells.xy.T
    columns = {"x": x, "y": y, "radius": cells.radius, "cell_type": np.array(cells.names)[cells.types]}
    markers = {"graded": rng.poisson(1 + x / 100), "typed": rng.poisson(1 + 3 * cells.types)}
    pl.DataFrame(columns | markers).write_csv(path)
    return str(path)


def list_option_sets(type_counts: dict[str, int]) -> dict[str, dict[str, Any]]:
    """Return named sets of generation options that together reach every method."""
    first, second, third = sorted(type_counts, key=lambda name: -type_counts[name])[:3]
    return {
        "default": {},
        "copy": {"layout": "copy", "variation": 0, "thickness": 1},
        "unrefined": {"refine": False},
        "unrefined_copy": {"refine": False, "layout": "copy"},
        "uniform": {"layout": "uniform"},
        "random": {"layout": "random"},
        "resized": {"width": 500, "height": 300},
        "counts": {"type_counts": {first: type_counts[first] // 2, "New": 30}, "place_like": {"New": second}},
        "contact": {"contact_from": second, "contact_to": third, "contact_scale": 1.2},
    }


def hash_region(
    workspace: api.Workspace, source: str, reading: api.ReadOptions, all_options: bool
) -> Iterator[tuple[str, str]]:
    """Yield the name and digest of each result for one region."""
    common: dict[str, Any] = {"seed": RANDOM_SEED, "picture": False}
    fit_result = api.fit_density_model(workspace, source, reading=reading, **common)
    yield "fit", hash_result(fit_result)
    yield "model_file", compute_digest(read_content(Path(fit_result.model_path)))
    yield "inspect", hash_result(api.inspect_cells(workspace, source, reading=reading))
    if all_options:
        for test in (api.run_homogeneity_test, api.run_colocalisation_test):
            yield test.name, hash_result(test(workspace, source, reading=reading, **common))
    for name, settings in list_option_sets(fit_result.type_counts).items():
        if name != "default" and not all_options:
            continue
        generation = api.generate_replicates(
            workspace,
            fit_result.model_id,
            n=REPLICATE_COUNT,
            options=api.GenerateOptions(**settings),
            **common,
        )
        yield f"{name} replicates", hash_directory(generation.directory)
        comparison = api.compare_statistics(workspace, fit_result.model_id, generation.ensemble_id)
        yield f"{name} verdict", hash_result(comparison)
        for export_format in ("physicell", "anndata", "parquet") if name == "default" else ():
            export_options = api.ExportOptions(format=export_format, include_source=True)
            export = api.export_replicates(workspace, generation.ensemble_id, options=export_options)
            yield f"{export_format} export", hash_directory(export.directory)


def hash_study(workspace: api.Workspace, directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and digest of each result for a simulated cohort of two groups."""
    directory.mkdir()
    for index in range(8):
        path = write_table(synthetic.nests(index, side=300.0), directory / f"region{index}.csv")
        pl.read_csv(path).with_columns(patient=index, group=pl.lit("AB"[index % 2])).write_csv(path)
    reading = api.ReadOptions(um_per_unit=1)
    contact = api.ContactOptions(contact_from="Tumor", contact_to="CD8")
    cohort = api.run_cohort(workspace, directory, n=REPLICATE_COUNT, seed=RANDOM_SEED, reading=reading)
    yield "cohort", hash_result(cohort)
    yield "groups", hash_result(api.compare_groups(workspace, cohort.cohort_id, contact=contact))
    yield "power", hash_result(api.estimate_power(workspace, cohort.cohort_id, effect=1.5, contact=contact))


def main() -> None:
    """Print one line for each result."""
    with tempfile.TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        workspace = api.Workspace(directory / "workspace")
        plain = api.ReadOptions(um_per_unit=1)
        with_markers = api.ReadOptions(um_per_unit=1, measurements=["graded", "typed"])
        regions = [
            ("example", api.ReadOptions(), True),
            (write_table(synthetic.nests(0), directory / "nests.csv"), with_markers, True),
            (write_table(synthetic.glands(0), directory / "glands.csv"), plain, True),
            *((path, plain, False) for path in sys.argv[1:]),
        ]
        for source, reading, all_options in regions:
            for name, digest in hash_region(workspace, source, reading, all_options):
                print(digest, Path(source).name, name, flush=True)
        for name, digest in hash_study(workspace, directory / "study"):
            print(digest, "study", name, flush=True)


if __name__ == "__main__":
    main()
