"""The program and the inputs that produced a run's output."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ValidationError

from tissue_core.errors import TissueError
from tissue_tools.storage.documents import MAX_DOCUMENT_BYTES

from .runs import Run

_LAUNCH_RECORD_NAME = "launch.json"


class _LaunchRecord(BaseModel):
    """SHA-256 digests. That of a missing file is the empty string.

    `final_snapshot` is None until the program exits. It detects output that a later manual run overwrote.
    """

    program: str
    inputs: dict[str, str]
    final_snapshot: str | None = None


@dataclass(frozen=True)
class Provenance:
    """What a finished run was launched with.

    Attributes
    ----------
    program_digest : str or None
        The digest of the executable. None unless `simulate` started the run.
    input_digests : dict
        The digest of each input at launch, by path. For `unverified_inputs`, the current digest.
    edited_inputs : list of str
        The inputs that have changed since the run.
    unverified_inputs : list of str
        The inputs that have neither a recorded digest nor a copy in the output directory.
    """

    program_digest: str | None
    input_digests: dict[str, str]
    edited_inputs: list[str]
    unverified_inputs: list[str]


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_launch(run: Run, program: Path) -> None:
    """Write the digests of the program and the inputs, and a copy of the settings, to the output directory.

    Parameters
    ----------
    run : Run
        A run that is about to start. Its output directory exists.
    program : Path
        The executable.
    """
    record = _LaunchRecord(program=compute_file_digest(program), inputs=_hash_inputs(run))
    _write_record(run, record)
    if record.inputs[run.settings_name]:  # PhysiCell copies the settings with `cp`, which Windows lacks
        shutil.copyfile(run.export_directory / run.settings_name, run.output_directory / run.settings_name)


def record_exit(run: Run) -> None:
    """Add the digest of the final snapshot to the launch record of `run`, whose process has exited."""
    if record := _read_record(run):
        record.final_snapshot = _hash_file(run, run.final_snapshot_path)
        _write_record(run, record)


def read_provenance(run: Run) -> Provenance:
    """Compare the current inputs of a run with those that it was launched with.

    The evidence is the launch record, else PhysiCell's copy of an input, else its modification time.

    Parameters
    ----------
    run : Run
        A finished run.

    Returns
    -------
    Provenance
    """
    current_digests = {name: digest for name, digest in _hash_inputs(run).items() if digest}
    record = _read_record(run)
    if record and record.final_snapshot in (None, _hash_file(run, run.final_snapshot_path)):
        program_digest, launch_digests = record.program, record.inputs
    else:
        program_digest, launch_digests = None, _hash_input_copies(run)
    finish_time = run.final_snapshot_path.stat().st_mtime

    def is_edited(name: str) -> bool:
        if name in launch_digests:
            return current_digests[name] != launch_digests[name]
        return (run.export_directory / name).stat().st_mtime > finish_time

    return Provenance(
        program_digest,
        input_digests=current_digests | launch_digests,
        edited_inputs=[name for name in current_digests if is_edited(name)],
        unverified_inputs=[name for name in current_digests if name not in launch_digests],
    )


def _hash_inputs(run: Run) -> dict[str, str]:
    """Return the current digest of each input, by path."""
    return {name: _hash_file(run, run.export_directory / name) for name in run.input_files}


def _hash_input_copies(run: Run) -> dict[str, str]:
    """Return the digests of the inputs that PhysiCell copied to the output directory, by original path."""
    digests = {
        name: _hash_file(run, run.output_directory / PurePosixPath(name).name) for name in run.input_files
    }
    return {name: digest for name, digest in digests.items() if digest}


def _hash_file(run: Run, path: Path) -> str:
    """Return the digest of `path`, or the empty string if it is missing or may not be read."""
    with suppress(TissueError, OSError):
        return compute_file_digest(run.workspace.resolve_input_path(path))
    return ""


def _read_record(run: Run) -> _LaunchRecord | None:
    """Return the launch record, or None if it is missing or invalid."""
    with (
        suppress(TissueError, OSError, ValidationError),
        run.workspace.resolve_input_path(run.output_directory / _LAUNCH_RECORD_NAME).open("rb") as file,
    ):
        return _LaunchRecord.model_validate_json(file.read(MAX_DOCUMENT_BYTES))
    return None


def _write_record(run: Run, record: _LaunchRecord) -> None:
    (run.output_directory / _LAUNCH_RECORD_NAME).write_text(
        record.model_dump_json(indent=2), encoding="utf-8"
    )
