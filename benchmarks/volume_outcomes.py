"""Compare the outcome of a PhysiCell model in true volumes, in their replicates, and in one section of them.

    uv run python benchmarks/volume_outcomes.py /path/to/PhysiCell/project

The program is PhysiCell's template project, and the model is docs/experiment/killing.xml, in which CD8 cells
kill the tumour cells that they touch. Each true volume is a sample of `synthetic.nests`. One section is cut
through its centre, and all arms of that volume are run with the export and simulate tools. The outcome is
the percentage of tumour cells that are dead at the end. Standard errors are over the true volumes, so they
include the sampling error of a single section.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tissue_core import synthetic
from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning
from tissue_tools import api
from tissue_tools.storage.ensemble_store import to_csv

SETTINGS_PATH = Path(__file__).parents[1] / "docs" / "experiment" / "killing.xml"
TYPE_MAP = {"Tumor": "tumour", "CD8": "CD8", "*": "other"}
SECTION_THICKNESS_UM = 8.0
TRUE_ARM = "true volumes"


def fit_cells(workspace: api.Workspace, cells: Cells, seed: int, reading: api.ReadOptions) -> str:
    """Fit a model to `cells` through a file, as a user would, and return its id."""
    path = workspace.write(workspace.resolve_path(f"source-{seed}-{cells.dimensions}d.csv"), to_csv(cells))
    options = api.FitOptions(n_null=0)
    return api.fit_density_model(
        workspace, path, seed=seed, reading=reading, options=options, picture=False
    ).model_id


def simulate_ensemble(
    workspace: api.Workspace, ensemble_id: str, arguments: argparse.Namespace, include_source: bool = False
) -> dict[str, float]:
    """Export and run an ensemble. Return the mean percentage of dead tumour cells by the export's arm."""
    options = api.ExportOptions(
        settings_xml=str(SETTINGS_PATH), type_map=TYPE_MAP, include_source=include_source
    )
    directory = api.export_replicates(workspace, ensemble_id, options=options).directory
    simulation = api.simulate(workspace, directory, physicell=arguments.physicell, jobs=arguments.jobs)
    if simulation.failed:
        raise RuntimeError(f"runs failed: {simulation.failed}")
    counts = pl.read_csv(api.compare_outcomes(workspace, directory).runs_table).filter(cell_type="tumour")
    initial, final = (
        counts.filter(pl.col("time") == time, state=state).group_by("arm").agg(pl.col("cells").sum())
        for time, state in ((0, "living"), (pl.col("time").max(), "dead"))
    )
    return {arm: 100 * dead / living for arm, living, dead in initial.join(final, "arm").rows()}


def measure_outcomes(workspace: api.Workspace, seed: int, arguments: argparse.Namespace) -> dict[str, float]:
    """Return the outcome of each arm for the true volume of this `seed`."""
    volume = synthetic.nests(seed, arguments.side, depth=arguments.depth)
    sectioning = Sectioning(SECTION_THICKNESS_UM, is_default=False, size_factor=1.0, large_radius=np.inf)
    section = sectioning.cut(volume, np.array([0, 0, arguments.depth / 2]), np.eye(3))
    volume_model = fit_cells(workspace, volume, seed, api.ReadOptions(um_per_unit=1))
    section_reading = api.ReadOptions(um_per_unit=1, section_thickness=SECTION_THICKNESS_UM)
    section_model = fit_cells(workspace, section, seed, section_reading)

    def generate_ensemble(model_id: str, depth: float | None = None) -> str:
        options = api.GenerateOptions(depth=depth, refine=not arguments.unrefined)
        return api.generate_replicates(
            workspace, model_id, n=arguments.replicates, seed=seed, options=options, picture=False
        ).ensemble_id

    from_volume = simulate_ensemble(
        workspace, generate_ensemble(volume_model), arguments, include_source=True
    )
    from_section = simulate_ensemble(workspace, generate_ensemble(section_model, arguments.depth), arguments)
    flat = simulate_ensemble(workspace, generate_ensemble(section_model), arguments)
    return {
        TRUE_ARM: from_volume["source"],
        "volumes from the section": from_section["replicate"],
        "replicates of the volume": from_volume["replicate"],
        "flat replicates of the section": flat["replicate"],
    }


def format_estimate(values: pl.Series, sign: str = "") -> str:
    """Format the mean of `values` and its standard error."""
    return f"{values.mean():{sign}.2f} ± {values.to_numpy().std(ddof=1) / np.sqrt(len(values)):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("physicell", type=Path, help="the built template project")
    parser.add_argument("--volumes", type=int, default=6, help="true volumes; at least 2")
    parser.add_argument("--replicates", type=int, default=1, help="runs of each arm for each true volume")
    # With the default sizes, the cells nearly fill a domain of whole voxels.
    parser.add_argument("--side", type=float, default=388.0, help="in µm")
    parser.add_argument("--depth", type=float, default=148.0, help="in µm")
    parser.add_argument("--seed", type=int, default=0, help="of the first true volume")
    parser.add_argument("--jobs", type=int, help="simultaneous runs")
    parser.add_argument("--unrefined", action="store_true", help="generate with refine=false")
    arguments = parser.parse_args()
    if arguments.volumes < 2:
        parser.error(f"--volumes is {arguments.volumes}, but a standard error needs at least 2")

    rows = []
    for seed in range(arguments.seed, arguments.seed + arguments.volumes):
        with tempfile.TemporaryDirectory() as directory:
            rows.append(measure_outcomes(api.Workspace(directory), seed, arguments))
        print(
            f"volume {seed}:", ", ".join(f"{arm} {value:.2f}" for arm, value in rows[-1].items()), flush=True
        )
    outcomes = pl.DataFrame(rows)
    print("\n| Arm | Dead tumour cells, % | Difference from the true volumes |\n|---|---|---|")
    for arm in outcomes:
        difference = "" if arm.name == TRUE_ARM else format_estimate(arm - outcomes[TRUE_ARM], "+")
        print(f"| {arm.name} | {format_estimate(arm)} | {difference} |")


if __name__ == "__main__":
    main()
