"""The public interface: the tools and their options, for Python callers, MCP and the command line."""

from typing import Any

from .commands.compare_groups import compare_groups
from .commands.compare_outcomes import compare_outcomes
from .commands.compare_statistics import compare_statistics
from .commands.estimate_power import estimate_power
from .commands.export_replicates import export_replicates
from .commands.fit_density_model import fit_density_model
from .commands.generate_replicates import generate_replicates
from .commands.inspect_cells import inspect_cells
from .commands.list_workspace import list_workspace
from .commands.replicate import replicate
from .commands.run_cohort import run_cohort
from .commands.run_colocalisation_test import run_colocalisation_test
from .commands.run_homogeneity_test import run_homogeneity_test
from .commands.simulate import simulate
from .export import ExportOptions
from .framework.tool import Tool
from .framework.workspace import Workspace
from .options.cohort import CohortOptions
from .options.contact import ContactOptions
from .options.fit import FitOptions
from .options.generate import GenerateOptions
from .readers import ReadOptions
from .storage.ensemble_store import open_ensemble
from .storage.model_store import open_model

__all__ = [
    "LOCAL_TOOLS",
    "MCP_TOOLS",
    "CohortOptions",
    "ContactOptions",
    "ExportOptions",
    "FitOptions",
    "GenerateOptions",
    "ReadOptions",
    "Workspace",
    "compare_groups",
    "compare_outcomes",
    "compare_statistics",
    "estimate_power",
    "export_replicates",
    "fit_density_model",
    "generate_replicates",
    "inspect_cells",
    "list_workspace",
    "open_ensemble",
    "open_model",
    "replicate",
    "run_cohort",
    "run_colocalisation_test",
    "run_homogeneity_test",
    "simulate",
]

# Both tables are keyed by subcommand name. LOCAL_TOOLS are not served over MCP, because they write outside
# the workspace, and `simulate` starts a process.
LOCAL_TOOLS: dict[str, Tool[..., Any]] = {"replicate": replicate, "simulate": simulate}
MCP_TOOLS: dict[str, Tool[..., Any]] = {
    "fit": fit_density_model,
    "generate": generate_replicates,
    "compare": compare_statistics,
    "export": export_replicates,
    "outcomes": compare_outcomes,
    "cohort": run_cohort,
    "groups": compare_groups,
    "power": estimate_power,
    "inspect": inspect_cells,
    "homogeneity": run_homogeneity_test,
    "colocalisation": run_colocalisation_test,
    "list": list_workspace,
}
