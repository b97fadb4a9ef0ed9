"""The run_cohort tool: fits, replicates and validates many regions with the same options."""

from typing import Annotated

from pydantic import Field

from tissue_core.work import Work
from tissue_tools.cohort.discovery import discover_regions
from tissue_tools.cohort.region_task import RegionSettings
from tissue_tools.cohort.runner import run_regions
from tissue_tools.cohort.store import store_cohort
from tissue_tools.cohort.summary import CohortRunResult, add_group_comparison, summarise_cohort
from tissue_tools.framework.tool import define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.cohort import CohortOptions
from tissue_tools.options.contact import ContactOptions
from tissue_tools.options.fit import FitOptions
from tissue_tools.options.generate import GenerateOptions, ReplicateCount
from tissue_tools.options.parameters import Location, Seed
from tissue_tools.readers import ReadOptions


@define_tool("Run a cohort of regions")
def run_cohort(
    workspace: Workspace,
    source: Annotated[
        Location,
        Field(
            description="Full path of a directory of cell tables, a table with many regions, or a table "
            "that lists cell tables in a column `file`."
        ),
    ],
    *,
    n: ReplicateCount = 10,
    seed: Seed = None,
    cohort: CohortOptions = CohortOptions(),
    reading: ReadOptions = ReadOptions(),
    fit: FitOptions = FitOptions(),
    generate: GenerateOptions = GenerateOptions(),
    contact: ContactOptions = ContactOptions(),
    work: Work = Work(),
) -> CohortRunResult:
    """For a study of many regions: fits each, makes n replicates and compares them with it, all with the same
    options. Returns a table of verdicts and a cohort_id. With groups and a named contact, it compares the
    groups. A region with an error is reported and the others continue. Repeat the call to resume.
    """
    settings = RegionSettings(replicate_count=n, fit=fit, generate=generate, contact=contact)
    discovery = discover_regions(workspace, str(source), cohort, reading, work)
    record, resumed_count = run_regions(workspace, discovery, settings, seed, work)
    directory = store_cohort(workspace, record)
    summary = summarise_cohort(record, directory, resumed_count, discovery, contact)
    add_group_comparison(summary, workspace, record, contact, work)
    return summary
