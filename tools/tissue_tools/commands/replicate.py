"""replicate: fit, generate and compare in one call, for the command line and Python."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from tissue_core.errors import TissueError
from tissue_core.work import Work
from tissue_tools.framework.progress import scale_progress
from tissue_tools.framework.shell_quoting import format_command_line
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.fit import FitOptions
from tissue_tools.options.generate import GenerateOptions, ReplicateCount
from tissue_tools.options.parameters import Location, Seed, Source, resolve_seed
from tissue_tools.readers import ReadOptions
from tissue_tools.storage.copy_results import copy_results, list_contents
from tissue_tools.storage.ensemble_store import MANIFEST_NAME

from .compare_statistics import compare_statistics
from .fit_density_model import fit_density_model
from .generate_replicates import generate_replicates

# Approximate cumulative fractions of the run time, for the progress bar.
_PROGRESS_AFTER_FIT, _PROGRESS_AFTER_GENERATION = 0.15, 0.75
_PICTURE_NAMES = ("fit.png", "comparison.png", "replicates.png")  # in the order that the tools return them


class ReplicationResult(Result):
    """The output directory, and the main results of the three steps."""

    directory: str
    n: int
    n_cells: int
    left_out: dict[str, int]
    mapped_types: dict[str, dict[str, int]]
    seed: int
    model_id: str
    ensemble_id: str
    passes: bool
    verdict: str
    report: str


@define_tool("Fit, generate and compare")
def replicate(
    workspace: Workspace,
    source: Source,
    *,
    out: Annotated[Location, Field(description="Directory for the replicates, comparison and pictures.")],
    n: ReplicateCount = 10,
    seed: Seed = None,
    reading: ReadOptions = ReadOptions(),
    fitting: FitOptions = FitOptions(),
    generating: GenerateOptions = GenerateOptions(),
    work: Work = Work(),
) -> ReplicationResult:
    """Fits a region, generates replicates, compares them with it, and copies the results to a directory."""
    output_directory = Path(out).expanduser().resolve()
    if seed is None and (output_directory / MANIFEST_NAME).exists():  # a new seed cannot reproduce them
        raise TissueError(
            f"out is {output_directory}, which already holds results. They are never replaced: name another "
            "directory."
        )
    seed = resolve_seed(seed)
    fit_work = scale_progress(work, 0, _PROGRESS_AFTER_FIT)
    fit_result = fit_density_model(
        workspace, source, seed=seed, reading=reading, options=fitting, work=fit_work
    )
    model_id = fit_result.model_id
    generation_work = scale_progress(work, _PROGRESS_AFTER_FIT, _PROGRESS_AFTER_GENERATION)
    generation = generate_replicates(
        workspace, model_id, n=n, seed=seed, options=generating, picture=False, work=generation_work
    )
    comparison_work = scale_progress(work, _PROGRESS_AFTER_GENERATION, 1)
    comparison = compare_statistics(workspace, model_id, generation.ensemble_id, work=comparison_work)

    comparison_json = comparison.model_dump_json(indent=1, exclude={"report", "pictures", "next_step"})
    json_path = workspace.write_content_addressed("reports", "comparison", ".json", comparison_json.encode())
    picture_paths = dict(zip(_PICTURE_NAMES, fit_result.pictures + comparison.pictures, strict=True))
    summary_paths = picture_paths | {"report.html": comparison.report, "comparison.json": str(json_path)}
    source_paths = list_contents(Path(generation.directory))
    source_paths |= {Path(name): Path(path) for name, path in summary_paths.items()}
    copy_results(source_paths, output_directory)

    export_arguments = ["export", generation.ensemble_id, "--out", "DIR"]
    if workspace.root != Workspace().root:
        export_arguments += ["--workspace", str(workspace.root)]
    export_command = format_command_line(export_arguments)
    return ReplicationResult(
        directory=str(output_directory),
        n=n,
        n_cells=generation.n_cells,
        left_out=fit_result.reading.left_out,
        mapped_types=fit_result.reading.mapped_types,
        seed=seed,
        model_id=model_id,
        ensemble_id=generation.ensemble_id,
        passes=comparison.passes,
        verdict=comparison.verdict,
        report=str(output_directory / "report.html"),
        notes=fit_result.notes + generation.notes,
        pictures=[str(output_directory / name) for name in _PICTURE_NAMES],
        next_step=f"Open the report. For PhysiCell: tissue-replicates {export_command}",
    )
