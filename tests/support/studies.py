"""Helpers that write a small simulated cohort, run it with fast options, and read its output."""

import polars as pl

from tissue_core.synthetic import nests
from tissue_tools.commands.run_cohort import run_cohort
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.fit import FitOptions
from tissue_tools.options.generate import GenerateOptions

# These skip the homogeneity test, the compartment calibration and the refinement.
FAST_OPTIONS = {
    "n": 2,
    "seed": 7,
    "fit": FitOptions(n_null=0, patch_prior=[40, 1]),
    "generate": GenerateOptions(refine=False),
}
CONTACT_PAIR = {"contact_from": "Tumor", "contact_to": "CD8"}
TUMOR_CD8_CONTACT = ContactOptions(**CONTACT_PAIR)


def make_region_table(seed, **constant_columns):
    """Return the cell table of a simulated region with a side of 300 µm, with extra constant columns."""
    cells = nests(seed, side=300.0)
    x, y = cells.xy.round(2).T
    type_names = [cells.names[type_index] for type_index in cells.types]
    table = pl.DataFrame({"x_um": x, "y_um": y, "cell_type": type_names, "radius": cells.radius.round(2)})
    return table.with_columns(pl.lit(value).alias(name) for name, value in constant_columns.items())


def write_tables(directory, **tables):
    """Write each table to NAME.csv in `directory`, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.write_csv(directory / f"{name}.csv")
    return directory


def run_small_cohort(workspace, source, **options):
    """Call run_cohort with `FAST_OPTIONS`, overridden by `options`."""
    return run_cohort(workspace, source, **FAST_OPTIONS | options)


def read_region_rows(result):
    """Return the rows of a result's regions.csv, with text values, by region name."""
    return {row["region"]: row for row in pl.read_csv(result.table, infer_schema=False).to_dicts()}


def read_workspace_files(workspace):
    """Return the content of every file of a workspace by relative path, except in hidden directories."""
    paths = (path for path in workspace.root.glob("[!.]*/**/*") if path.is_file())
    return {path.relative_to(workspace.root): path.read_bytes() for path in paths}
