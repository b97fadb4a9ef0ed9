"""Cohorts: many regions that are processed with the same options, and inference on their patients.

Discovery
    `discovery` lists the regions (`source_files`, `duplicates`, `region_inputs`) and assigns each a patient
    and a group (`sample_sheet`, `metadata`). `type_names` detects inconsistent cell type names.
Execution
    `runner` submits one `region_task` for each region to a thread pool or a Dask cluster (`executors`).
Storage and reporting
    `schemas` defines the stored documents, and `store` writes and opens them. `region_table` and `summary`
    format the results.
Inference
    `contacts` counts one contact in each patient. `groups` tests whether groups differ in it. `pilot`,
    `power` and `power_report` estimate the sample size of a later study.
"""

from .region_table import tabulate_regions
from .store import open_cohort

__all__ = ["open_cohort", "tabulate_regions"]
