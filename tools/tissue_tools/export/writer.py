"""The interface between the exporter and the writer of each format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from tissue_core.work import Work

from .samples import Sample

ManifestEntry = dict[str, Any]  # the format's keys for one sample in the manifest; `files` is required


@dataclass(frozen=True)
class WriteResult:
    """What a writer returns to the exporter.

    Attributes
    ----------
    entries : list of ManifestEntry
        One per sample, in order.
    next_step : str
        Tells the user how to open or run the files.
    notes : list of str
        Notes for the user.
    manifest_fields : dict
        Additional top-level keys of the manifest.
    result_fields : dict
        Values of the optional fields of `ExportResult`.
    """

    entries: list[ManifestEntry]
    next_step: str
    notes: list[str] = field(default_factory=list)
    manifest_fields: dict[str, Any] = field(default_factory=dict)
    result_fields: dict[str, Any] = field(default_factory=dict)


type Writer = Callable[[Sequence[Sample], Path, Work], WriteResult]  # writes samples to a directory


def write_samples[Result](
    write: Callable[[Sample], Result], samples: Sequence[Sample], work: Work
) -> list[Result]:
    """Write samples in parallel, and report progress after each.

    Parameters
    ----------
    write : callable
        Writes one sample. It must be thread-safe.
    samples : sequence of Sample
        The tissues to write.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    list
        The return values of `write`, in the order of `samples`.
    """
    completed_count = count(1)

    def write_and_report(sample: Sample) -> Result:
        result = write(sample)
        work.report("Exporting", next(completed_count) / len(samples))
        return result

    return work.map(write_and_report, samples)
