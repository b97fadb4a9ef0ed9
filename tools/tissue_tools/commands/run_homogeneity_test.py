"""run_homogeneity_test: test whether local density or composition varies more than in a uniform tissue."""

from statistics import fmean
from typing import Annotated, Self

from pydantic import BaseModel, Field

from tissue_core import homogeneity
from tissue_core.limits import MAX_NULLS
from tissue_core.work import Work
from tissue_tools.framework.formatting import round_significant
from tissue_tools.framework.tool import Result, define_tool
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.parameters import Picture, Seed, Source, resolve_seed
from tissue_tools.plotting import format_p_value, plot_homogeneity
from tissue_tools.readers import ReadOptions, read_region


class StatisticSummary(BaseModel):
    observed: float
    null_mean: float
    z: float
    p_value: float

    @classmethod
    def from_statistic(cls, statistic: homogeneity.MonteCarloStatistic) -> Self:
        return cls(
            observed=round_significant(statistic.observed),
            null_mean=round_significant(fmean(statistic.null)),
            z=round_significant(statistic.z),
            p_value=round_significant(statistic.p_value),
        )


class HomogeneityTestResult(Result):
    homogeneous: bool = Field(description="True: no departure detected at the 5% level.")
    p_value: float = Field(description="At 1/(n_null+1) it is an upper bound.")
    verdict: str
    density: StatisticSummary
    composition: StatisticSummary
    n_null: int
    seed: int
    n_cells: int


@define_tool("Test a region for homogeneity")
def run_homogeneity_test(
    workspace: Workspace,
    source: Source,
    *,
    seed: Seed = None,
    n_null: Annotated[
        int,
        Field(
            ge=homogeneity.MIN_NULLS, le=MAX_NULLS, description="Simulations; the minimum p is 1/(n_null+1)."
        ),
    ] = 199,
    reading: ReadOptions = ReadOptions(),
    picture: Picture = True,
    work: Work = Work(),
) -> HomogeneityTestResult:
    """Tests whether a region's cell density or type composition varies across it more than in uniform
    tissues with the same short-range spacing and shuffled types. Gives one p-value, and separate results for
    density and composition. Not needed for making replicates.
    """
    region, seed = read_region(str(source), reading, workspace.resolve_input_path, work), resolve_seed(seed)
    test = homogeneity.assess_homogeneity(region.cells, region.window, seed=seed, n_null=n_null, work=work)
    return HomogeneityTestResult(
        homogeneous=test.is_homogeneous,
        p_value=round_significant(test.p_value),
        verdict=_format_verdict(test),
        density=StatisticSummary.from_statistic(test.density),
        composition=StatisticSummary.from_statistic(test.composition),
        n_null=n_null,
        seed=seed,
        n_cells=len(region.cells),
        notes=[*region.notes, "The test cannot tell clustering from heterogeneity."],
        pictures=[workspace.save_picture("homogeneity", plot_homogeneity(test))] if picture else [],
        next_step="To make replicates of this region, call fit_density_model with the same source.",
    )


def _format_verdict(test: homogeneity.HomogeneityAssessment) -> str:
    if test.is_homogeneous:
        return f"No departure detected (p = {test.p_value:.3g}), which is not proof of homogeneity."
    stronger_statistic = "density" if test.density.z >= test.composition.z else "composition"
    verdict = (
        f"The region departs from homogeneity ({format_p_value(test)}), most clearly in {stronger_statistic}."
    )
    if test.is_minimum_p_value and test.n_null < MAX_NULLS:
        verdict += f" No simulation was as extreme: for a more precise p, raise n_null (up to {MAX_NULLS:,})."
    return verdict
