"""The steps that all export formats share: gather the samples, call the writer, and write the manifest."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from pydantic import Field

from tissue_core.work import Work
from tissue_tools import PACKAGE_VERSION
from tissue_tools.framework.progress import scale_progress
from tissue_tools.framework.tool import Result
from tissue_tools.framework.workspace import Workspace, compute_digest
from tissue_tools.options.export import ExportFormat, ExportOptions
from tissue_tools.storage.ensemble_store import MANIFEST_NAME, Ensemble

from .samples import Sample, describe_arms, gather_samples
from .screening import check_measurements, exclude_measurements
from .writer import Writer, WriteResult

_GENERATION_PROGRESS_FRACTION = 0.8  # generating the control arms takes longer than writing all files


class ExportResult(Result):
    directory: str
    format: ExportFormat
    arms: dict[str, int] = Field(description="Tissues exported in each arm")
    arm_meanings: dict[str, str]
    n_regions_left_out: int = Field(default=0, description="Of a cohort: those with no replicates")
    first_files: list[str]
    manifest_path: str
    domain_um: list[float] | None = Field(
        default=None, description="Widths in x, y and z of the largest domain"
    )
    renamed: dict[str, str] | None = Field(
        default=None, description="Types that have another name in PhysiCell"
    )
    volumes_um3: dict[str, float] | None = Field(
        default=None, description="Median exported volume, by definition"
    )
    settings_volumes_um3: dict[str, float] | None = Field(
        default=None, description="The volumes in settings_xml"
    )


def export_ensembles(
    workspace: Workspace,
    ensembles: Sequence[Ensemble],
    options: ExportOptions,
    write: Writer,
    work: Work,
    labels: Sequence[Mapping[str, str]] | None = None,
    additional_arms: Sequence[Sequence[Ensemble]] = (),
) -> ExportResult:
    """Write ensembles, and a manifest that reproduces them, to a new directory in the workspace.

    Parameters
    ----------
    workspace : Workspace
        Holds the ensembles' models, and receives the export and any control ensembles.
    ensembles : sequence of Ensemble
        The replicate arm, with one ensemble per region.
    options : ExportOptions
        The format and the control arms.
    write : Writer
        The writer of `options.format`.
    work : Work
        Threads, progress and cancellation.
    labels : sequence of mapping, optional
        The region, patient and group of each of `ensembles`.
    additional_arms : sequence of sequence of Ensemble
        Each has one ensemble per region, in the order of `ensembles`.

    Returns
    -------
    ExportResult
        The directory exists only if the whole export succeeded.
    """
    all_ensembles = list(chain(ensembles, *additional_arms))
    excluded_measurements = check_measurements(all_ensembles, options, work)
    generation_fraction = _GENERATION_PROGRESS_FRACTION if options.control_layouts else 0
    samples = gather_samples(
        workspace,
        ensembles,
        labels or [{}] * len(ensembles),
        additional_arms,
        options,
        scale_progress(work, 0, generation_fraction),
    )
    samples, notes = exclude_measurements(samples, excluded_measurements)
    sample_counts = dict(Counter(sample.arm for sample in samples))
    all_descriptions = describe_arms(ensembles[0], [arm[0] for arm in additional_arms])
    arm_descriptions = {arm: all_descriptions[arm] for arm in sample_counts}

    digest = compute_digest([ensemble.id for ensemble in ensembles], options.model_dump())
    with workspace.create_directory("exports", f"{options.format}-{digest}") as directory:
        write_result = write(samples, directory.path, scale_progress(work, generation_fraction, 1))
        manifest = _build_manifest(options, all_ensembles, arm_descriptions, samples, write_result)
        manifest_text = json.dumps(manifest, indent=1, ensure_ascii=False)
        (directory.path / MANIFEST_NAME).write_bytes(manifest_text.encode())

    return ExportResult(
        directory=str(directory.path),
        format=options.format,
        arms=sample_counts,
        arm_meanings=arm_descriptions,
        first_files=write_result.entries[0]["files"],
        manifest_path=str(directory.path / MANIFEST_NAME),
        notes=[*notes, *write_result.notes],
        next_step=write_result.next_step,
        **write_result.result_fields,
    )


def _build_manifest(
    options: ExportOptions,
    ensembles: Sequence[Ensemble],
    arm_descriptions: Mapping[str, str],
    samples: Sequence[Sample],
    write_result: WriteResult,
) -> dict[str, Any]:
    """Return the content of the manifest as JSON values."""
    return {
        "version": PACKAGE_VERSION,
        "options": options.model_dump(),
        "ensembles": [ensemble.manifest.model_dump(mode="json") for ensemble in ensembles],
        "arms": arm_descriptions,
        **write_result.manifest_fields,
        "tissues": [
            {
                "name": sample.name,
                "arm": sample.arm,
                "ensemble_id": sample.ensemble_id,
                **sample.labels,
                **entry,
            }
            for sample, entry in zip(samples, write_result.entries, strict=True)
        ],
    }
