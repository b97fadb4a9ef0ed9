"""A cohort's metrics with one row for each region: as dictionaries, as CSV and as a plot."""

from typing import Any

from tissue_tools.framework.csv_escaping import format_csv_table
from tissue_tools.framework.formatting import round_significant
from tissue_tools.plotting import CohortRow, plot_cohort
from tissue_tools.storage.schemas import ContactSchema

from .schemas import Cohort, CohortEntry, RegionResult


def tabulate_regions(cohort: Cohort) -> list[dict[str, Any]]:
    """Return the rows of a cohort's regions.csv.

    Parameters
    ----------
    cohort : Cohort
        The stored record.

    Returns
    -------
    list of dict
        One row for each region, by column name, with floats rounded to four significant digits. A region
        that could not be run has only its labels, its `status`, and the error message as `verdict`.
    """
    type_names = sorted({name for result in cohort.region_results for name in result.type_counts})
    rows = []
    for entry in cohort.entries:
        row = entry.labels.model_dump()
        if entry.outcome:
            row |= _tabulate_result(entry.outcome, type_names)
        else:
            row |= {"status": "error", "verdict": entry.error}
        rows.append({column: _round_if_float(value) for column, value in row.items()})
    return rows


def format_region_csv(cohort: Cohort) -> bytes:
    """Return the content of regions.csv for `cohort`."""
    rows = tabulate_regions(cohort)
    # Rows lack different columns, so the longest row sets the column order.
    longest_first = sorted(rows, key=len, reverse=True)
    columns = dict.fromkeys(column for row in longest_first for column in row)
    return format_csv_table(columns, (map(row.get, columns) for row in rows))


def plot_regions(cohort: Cohort) -> bytes:
    """Return a PNG of the z-scores and the degree ratio of each region of `cohort`."""
    return plot_cohort([_make_plot_row(entry) for entry in cohort.entries])


def _round_if_float(value: object) -> object:
    return round_significant(value) if isinstance(value, float) else value


def _tabulate_result(result: RegionResult, type_names: list[str]) -> dict[str, object]:
    """Return a region's metric columns, with a cell count for each of the cohort's `type_names`."""
    patch_length, patch_smoothness = result.patches or (None, None)
    return {
        "status": "passes" if result.passes else "fails",
        "n_cells": sum(result.type_counts.values()),
        "rows_left_out": sum(result.left_out.values()),
        **_tabulate_size(result),
        "mean_z": result.mean_z,
        "degree_ratio": result.degree_ratio,
        "variety": result.variety,
        **{f"z: {statistic_group}": z for statistic_group, z in result.group_z.items()},
        **(_tabulate_contact(result.contact) if result.contact else {}),
        "homogeneity_p": result.homogeneity_p,
        "patch_length": patch_length,
        "patch_smoothness": patch_smoothness,
        **{f"cells: {name}": result.type_counts.get(name, 0) for name in type_names},
        "seed": result.seed,
        "model_id": result.model_id,
        "ensemble_id": result.ensemble_id,
        "verdict": result.verdict,
        "notes": " ".join(result.notes),
    }


def _tabulate_size(result: RegionResult) -> dict[str, float]:
    """Return the area of a flat region, or the volume and density of a three-dimensional one."""
    if result.volume_mm3 is None:
        return {"area_mm2": result.area_mm2}
    density = sum(result.type_counts.values()) / result.volume_mm3
    return {"volume_mm3": result.volume_mm3, "cells_per_mm3": density}


def _tabulate_contact(contact: ContactSchema) -> dict[str, object]:
    return {
        "contact_source": contact.source,
        "contact_replicates": contact.replicates,
        "contact_ratio": contact.ratio,
        "contact_verdict": contact.verdict,
    }


def _make_plot_row(entry: CohortEntry) -> CohortRow:
    region, group, result = entry.labels.region, entry.labels.group, entry.outcome
    if not result:
        return CohortRow(region, None, group=group)
    return CohortRow(region, result.passes, result.group_z, result.z_limits, result.degree_ratio, group)
