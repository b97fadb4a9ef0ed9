"""Comparison of the arms at one time. An outcome is the change of a cell count since the start of a run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, Field

from tissue_core.array_types import Floats
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.simulation_outcomes import (
    adjust_p_values,
    assess_equivalence,
    estimate_difference,
    estimate_variance_components,
)
from tissue_tools.export.samples import REPLICATE_ARM, SOURCE_ARM
from tissue_tools.framework.formatting import round_significant

from .time_series import Arm, CountTimeSeries

_CONTROL_ARMS = ("uniform", "random")  # substitutes for the source; any other arm varies the replicates


class OutcomeKey(BaseModel):
    region: str | None
    cell_type: str
    state: str


class Difference(OutcomeKey):
    arm: str
    against: str
    start: float
    reference_start: float
    mean: float = Field(description="Change since the start, in cells.")
    reference: float = Field(description="That of the arm `against`.")
    low: float = Field(description="To `high`: the 95% interval of mean - reference.")
    high: float
    p_value: float = Field(description="Corrected for the arm's number of outcomes.")
    differs: bool = Field(description="p_value <= 0.05.")
    margin_cells: float
    within_margin: bool | None


class Spread(OutcomeKey):
    sd_seed: float
    sd_tissue: float
    tissue_share: float = Field(description="Fraction of the replicates' variance due to the tissue.")
    low: float
    high: float


@dataclass(frozen=True)
class ArmComparison:
    """The comparison of one arm with its reference arm.

    Attributes
    ----------
    regions : list of str
        The regions that have runs of both arms.
    confounders : list of str
        The keys of the configuration in which the two arms differ.
    differences : list of Difference
        Those that determine the verdict come first. Empty if no count changed.
    equivalent : bool or None
        The result of the equivalence test. None if it is inconclusive or does not apply.
    runs_needed : int or None
        The number of runs per arm that would decide an inconclusive test.
    """

    regions: list[str]
    confounders: list[str]
    differences: list[Difference]
    equivalent: bool | None = None
    runs_needed: int | None = None


@dataclass(frozen=True)
class ExperimentComparison:
    """The comparisons of all arms at one time.

    Attributes
    ----------
    time : float
        The simulated time.
    margin : float
        The equivalence margin, as a fraction of the reference's mean change.
    comparisons : dict
        The comparison of each arm that has a reference, by arm name.
    spreads : list of Spread
        The replicates' variance components, starting with the outcome that changed most.
    cell_types : list of str
        All cell definitions, starting with the one that changed most.
    """

    time: float
    margin: float
    comparisons: dict[str, ArmComparison]
    spreads: list[Spread]
    cell_types: list[str]

    @property
    def agrees(self) -> bool | None:
        """Whether the replicates are equivalent to the source. None if inconclusive or not tested."""
        return self.comparisons[REPLICATE_ARM].equivalent if REPLICATE_ARM in self.comparisons else None

    @property
    def runs_needed(self) -> int | None:
        """The number of runs per arm that would decide `agrees`, if it is inconclusive."""
        return self.comparisons[REPLICATE_ARM].runs_needed if REPLICATE_ARM in self.comparisons else None


@dataclass(frozen=True)
class _ArmPair:
    """An arm and its reference in one region.

    `outcome_indices` lists the outcomes that changed in a run of either arm. `changes` and
    `reference_changes` have shape (n_runs, len(outcome_indices)).
    """

    arm: Arm
    reference: Arm
    outcome_indices: list[int]
    changes: Floats
    reference_changes: Floats


def compare_arms(series: CountTimeSeries, time: float, margin: float) -> ExperimentComparison:
    """Compare each arm with its reference: the source for replicates and controls, else the replicates.

    Parameters
    ----------
    series : CountTimeSeries
        The counts of all runs.
    time : float
        One of `series.times`.
    margin : float
        Equivalence margin, as a fraction of the reference's mean change.

    Returns
    -------
    ExperimentComparison
    """
    time_index = series.times.index(time)
    outcome_order = _rank_outcomes(series, time_index)
    pairs = _build_arm_pairs(series, time_index, outcome_order)
    comparisons = {name: _compare_arm(series, arm_pairs, margin) for name, arm_pairs in pairs.items()}
    spreads = list(_estimate_spreads(series, pairs.get(REPLICATE_ARM, []), outcome_order))
    cell_types = list(dict.fromkeys(series.outcomes[index][0] for index in outcome_order))
    return ExperimentComparison(time, margin, comparisons, spreads, cell_types)


def _rank_outcomes(series: CountTimeSeries, time_index: int) -> list[int]:
    """Return the outcome indices in order of decreasing change.

    The unit is the count's Poisson standard deviation, which favours neither common nor rare types.
    """
    # Shape (n_runs, 2, n_outcomes): the counts at time 0 and at `time_index`.
    counts = np.concatenate([arm.counts[:, [0, time_index]] for arm in series.arms])
    mean_change = np.abs(counts[:, 1] - counts[:, 0]).mean(axis=0)
    poisson_sd = np.sqrt(counts.mean(axis=(0, 1)) + 1)
    scaled_change = mean_change / poisson_sd
    return [int(index) for index in np.argsort(-scaled_change, kind="stable")]


def _build_arm_pairs(
    series: CountTimeSeries, time_index: int, outcome_order: list[int]
) -> dict[str, list[_ArmPair]]:
    """Return, by arm name, the pair of each region in which the arm has a reference and at least two runs."""
    arms = {(arm.region, arm.name): arm for arm in series.arms}
    pairs = defaultdict(list)
    for arm in series.arms:
        keys = [(arm.region, name) for name in _list_reference_arms(arm.name)]
        reference = next((arms[key] for key in keys if key in arms), None)
        if reference is None or len(arm.run_names) < 2:
            continue
        changes = arm.compute_changes(time_index)
        reference_changes = reference.compute_changes(time_index)
        has_changed = changes.any(axis=0) | reference_changes.any(axis=0)
        indices = [index for index in outcome_order if has_changed[index]]
        pairs[arm.name].append(
            _ArmPair(arm, reference, indices, changes[:, indices], reference_changes[:, indices])
        )
    return pairs


def _list_reference_arms(arm_name: str) -> list[str]:
    """Return the arms that `arm_name` can be compared with, in order of preference."""
    if arm_name == SOURCE_ARM:
        return []
    if arm_name == REPLICATE_ARM:
        return [SOURCE_ARM]
    return [SOURCE_ARM, REPLICATE_ARM] if arm_name in _CONTROL_ARMS else [REPLICATE_ARM]


def _find_confounders(pair: _ArmPair) -> list[str]:
    """Return the configuration keys for which the two arms have different values."""
    return [
        key
        for key, value in pair.arm.configuration.items()
        if pair.reference.configuration.get(key, value) != value
    ]


def _compare_arm(series: CountTimeSeries, pairs: Sequence[_ArmPair], margin: float) -> ArmComparison:
    """Test one arm against its reference, with one multiple-testing correction over all regions."""
    regions = [pair.arm.region for pair in pairs]
    confounders = sorted({key for pair in pairs for key in _find_confounders(pair)})
    if not (pairs := [pair for pair in pairs if pair.outcome_indices]):
        return ArmComparison(regions, confounders, [])
    equivalence = assess_equivalence([(pair.changes, pair.reference_changes) for pair in pairs], margin)
    estimates = [estimate_difference(pair.changes, pair.reference_changes) for pair in pairs]
    p_values = adjust_p_values(np.concatenate([estimate.p_value for estimate in estimates]))
    differences: list[Difference] = []
    for pair, estimate in zip(pairs, estimates, strict=True):
        for column, outcome_index in enumerate(pair.outcome_indices):
            row = len(differences)  # the index into the arrays that span all regions
            cell_type, state = series.outcomes[outcome_index]
            differences.append(
                Difference(
                    region=pair.arm.region or None,
                    cell_type=cell_type,
                    state=state,
                    arm=pair.arm.name,
                    against=pair.reference.name,
                    start=round(float(pair.arm.counts[:, 0, outcome_index].mean()), 1),
                    reference_start=round(float(pair.reference.counts[:, 0, outcome_index].mean()), 1),
                    mean=round(float(pair.changes[:, column].mean()), 2),
                    reference=round(float(pair.reference_changes[:, column].mean()), 2),
                    low=round_significant(estimate.value[column] - estimate.margin[column]),
                    high=round_significant(estimate.value[column] + estimate.margin[column]),
                    p_value=float(f"{p_values[row]:.2g}"),
                    differs=bool(p_values[row] <= SIGNIFICANCE_LEVEL),
                    margin_cells=round_significant(equivalence.margin_cells[row]),
                    within_margin=equivalence.within_margin[row],
                )
            )
    # Rows that determine the verdict come first: outside the margin, then inconclusive.
    differences.sort(key=lambda row: ([False, None, True].index(row.within_margin), not row.differs))
    if confounders or series.is_outdated:
        return ArmComparison(regions, confounders, differences)
    return ArmComparison(regions, confounders, differences, equivalence.equivalent, equivalence.runs_needed)


def _estimate_spreads(
    series: CountTimeSeries, pairs: Sequence[_ArmPair], outcome_order: list[int]
) -> Iterator[Spread]:
    """Yield the variance components of each outcome, for the unconfounded replicate-source `pairs`."""
    comparable_pairs = [pair for pair in pairs if not _find_confounders(pair)]
    for outcome_index in outcome_order:
        cell_type, state = series.outcomes[outcome_index]
        for pair in (pair for pair in comparable_pairs if outcome_index in pair.outcome_indices):
            column = pair.outcome_indices.index(outcome_index)
            if components := estimate_variance_components(
                pair.changes[:, column], pair.reference_changes[:, column]
            ):
                yield Spread(
                    region=pair.arm.region or None,
                    cell_type=cell_type,
                    state=state,
                    sd_seed=round_significant(components.seed_sd),
                    sd_tissue=round_significant(components.tissue_sd),
                    tissue_share=round_significant(components.tissue_fraction),
                    low=round_significant(components.low),
                    high=round_significant(components.high),
                )
