"""CSV tables of the cell counts over time."""

from itertools import product
from math import isnan

from tissue_core.statistics.inference.t_estimates import estimate_mean
from tissue_tools.framework.csv_escaping import format_csv_table

from .time_series import CountTimeSeries

_MEAN_COLUMNS = ("region", "arm", "time", "cell_type", "state", "n_runs", "mean", "low", "high")
_COUNT_COLUMNS = ("region", "arm", "run", "time", "cell_type", "state", "cells")


def format_mean_table(series: CountTimeSeries) -> bytes:
    """Tabulate the mean cell count over each arm's runs, with its 95% confidence interval.

    Parameters
    ----------
    series : CountTimeSeries
        The counts of all runs.

    Returns
    -------
    bytes
        A CSV file with a row per arm, time and outcome. An arm of one run has an empty interval.
    """
    rows: list[tuple[object, ...]] = []
    for arm in series.arms:
        mean = estimate_mean(arm.counts)  # shape (n_times, n_outcomes)
        columns = mean.value, (mean.value - mean.margin).clip(0), mean.value + mean.margin
        for time_index, time in enumerate(series.times):
            for outcome_index, outcome in enumerate(series.outcomes):
                values = [column[time_index, outcome_index] for column in columns]
                fields = [None if isnan(value) else round(value, 3) for value in values]
                rows.append((arm.region, arm.name, time, *outcome, len(arm.run_names), *fields))
    return format_csv_table(_MEAN_COLUMNS, rows)


def format_count_table(series: CountTimeSeries) -> bytes:
    """Tabulate the cell counts of every run.

    Parameters
    ----------
    series : CountTimeSeries
        The counts of all runs.

    Returns
    -------
    bytes
        A CSV file with a row per run, time and outcome.
    """
    rows = (
        (arm.region, arm.name, run_name, time, *outcome, int(cell_count))
        for arm in series.arms
        for (run_name, time, outcome), cell_count in zip(
            product(arm.run_names, series.times, series.outcomes), arm.counts.flat, strict=True
        )
    )
    return format_csv_table(_COUNT_COLUMNS, rows)
