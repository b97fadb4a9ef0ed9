"""The directory that holds results, and the rules for every path that is read or written."""

import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tissue_core.errors import TissueError
from tissue_core.work import Work

TEMPORARY_DIRECTORY_NAME = ".drafts"  # files are written here, then renamed to their final paths
EXAMPLE_NAME = "example"
EXAMPLE_FILE = Path(__file__).parents[1] / "example" / "tma3_9_k.csv.gz"

_MAX_PATH_LENGTH = 4096  # PATH_MAX on Linux
_PATH_PATTERN = re.compile(rf"[^\0\n]{{1,{_MAX_PATH_LENGTH}}}")
_ID_PATTERN = re.compile(r"(model|ensemble|cohort|job)-\w+")
_CHAT_UPLOAD_DIRECTORY = "/mnt/user-data"  # where a language model sees the attachments of its chat
_DEFAULT_ROOT = "~/tissue-replicates-workspace"
_LOCK_POLL_SECONDS = 0.1  # between cancellation checks while waiting for a lock


def compute_digest(*parts: object) -> str:
    """Return the first 12 hex digits of the SHA-256 of `parts`, which are bytes or JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:12]


def get_default_root() -> Path:
    """Return the workspace directory that is used if none is given. `~` is not expanded."""
    return Path(os.environ.get("TISSUE_REPLICATES_WORKSPACE") or _DEFAULT_ROOT)


@dataclass
class StagedDirectory:
    """A directory from `Workspace.create_directory`. `path` is temporary in the block, and final after it."""

    path: Path


class Workspace:
    """A directory of results. Writes are atomic and stay inside it, and processes may use it concurrently.

    Parameters
    ----------
    root : str or Path, optional
        The directory, which is created by the first write. The default is `get_default_root()`.
    allowed : list of Path, optional
        If given, reading is confined to `root` and these directories.
    base : Path, optional
        The directory that relative input paths start at. The default is the current directory.
    scheduler : str, optional
        The address of the Dask cluster that cohorts run on.
    """

    def __init__(
        self,
        root: str | Path | None = None,
        *,
        allowed: list[Path] | None = None,
        base: Path | None = None,
        scheduler: str | None = None,
    ) -> None:
        self.root = Path(root or get_default_root()).expanduser().resolve()
        self.allowed = None if allowed is None else [path.expanduser().resolve() for path in allowed]
        self.base = (base or Path.cwd()).absolute()
        self.scheduler = scheduler

    def create(self) -> None:
        """Create the root if it is missing. A default root gets mode 700, since it holds patients' cells."""
        default_roots = (
            Path(os.path.expanduser(root)).resolve()  # noqa: PTH111 (Path's raises without a home directory)
            for root in (_DEFAULT_ROOT, get_default_root())
        )
        self.root.mkdir(0o700 if self.root in default_roots else 0o777, parents=True, exist_ok=True)

    def resolve_input_path(self, name: str | Path) -> Path:
        """Resolve a path that a user gave, and check that it may be read.

        Parameters
        ----------
        name : str or Path
            An absolute path, a path relative to `base`, or "example".

        Returns
        -------
        Path
            The absolute path of an existing regular file or directory. Symbolic links are not resolved.

        Raises
        ------
        TissueError
            If there is no such file or directory, or it is outside the allowed directories.
        """
        if name == EXAMPLE_NAME:
            return EXAMPLE_FILE
        if not _PATH_PATTERN.fullmatch(str(name)):  # the text is not quoted, since it may be a file's content
            raise TissueError(
                f"The given text of {len(str(name)):,} characters is not a path, which is one line of 1 to "
                f'{_MAX_PATH_LENGTH:,}. Give the full path of a file, or "{EXAMPLE_NAME}".'
            )
        path = self.base / os.path.expanduser(name)  # noqa: PTH111 (Path's raises on an unknown ~user)
        real_path = Path(os.path.realpath(path))
        # Confinement is checked first, so that an error does not reveal whether a forbidden file exists.
        readable_roots = [self.root, *(self.allowed or ())]
        is_forbidden = self.allowed is not None and not any(map(real_path.is_relative_to, readable_roots))
        if str(name).startswith(_CHAT_UPLOAD_DIRECTORY) and (is_forbidden or not real_path.exists()):
            raise TissueError(
                f"Cannot read {name}: files attached to a chat are not on the computer that this server "
                "runs on. Ask the user for the file's full path on their own computer."
            )
        if is_forbidden:
            raise TissueError(
                f"{path} is outside the directories that this server may read. Move it into one of "
                f"{', '.join(map(str, readable_roots))}, or serve with --allow DIR."
            )
        if real_path.is_file() or real_path.is_dir():
            return path
        if real_path.exists():
            raise TissueError(f"{path} is not a regular file. Save the table as a file, and give its path.")
        if _ID_PATTERN.fullmatch(str(name)):
            raise TissueError(
                f"{name} is no file, and no id of the kind that this argument takes. See the argument's "
                "description, and list_workspace for the ids."
            )
        raise TissueError(
            f'There is no file or directory {path}. Give its full path, or try "{EXAMPLE_NAME}".'
        )

    def resolve_path(self, *parts: str | Path) -> Path:
        """Join `parts` to the root and resolve symbolic links. Raise TissueError if that leaves the root."""
        path = Path(os.path.realpath(self.root.joinpath(*parts)))
        if not path.is_relative_to(self.root):
            raise TissueError(
                f"{self.root.joinpath(*parts)} leads outside {self.root}. "
                "Remove the link, or use another workspace."
            )
        return path

    def check_write_needed(self, path: Path, data: bytes) -> bool:
        """Return True if `path` does not exist, and False if it holds `data`; otherwise raise TissueError."""
        if not os.path.lexists(path):
            return True
        if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
            return False
        raise TissueError(f"{path} already exists, and is never replaced. Move it away, and try again.")

    def write(self, path: Path, data: bytes) -> Path:
        """Write a file atomically, unless it exists with the same content.

        Parameters
        ----------
        path : Path
            A path inside the workspace. Missing parent directories are created.
        data : bytes
            The content.

        Returns
        -------
        Path
            The resolved path of the file.

        Raises
        ------
        TissueError
            If `path` is outside the workspace, or exists with other content.
        """
        path = self.resolve_path(path.parent) / path.name
        if self.check_write_needed(path, data):
            with self._reserve_temporary_path() as temporary_path:
                path.parent.mkdir(parents=True, exist_ok=True)
                with temporary_path.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                temporary_path.replace(path)
        return path

    def write_content_addressed(self, subdirectory: str, stem: str, suffix: str, data: bytes) -> Path:
        """Write `data` to `<subdirectory>/<stem>-<digest><suffix>`, which cannot collide, and return it."""
        return self.write(self.resolve_path(subdirectory) / f"{stem}-{compute_digest(data)}{suffix}", data)

    def save_picture(self, stem: str, png: bytes) -> str:
        """Write `png` to `pictures/<stem>-<digest>.png`, and return that path."""
        return str(self.write_content_addressed("pictures", stem, ".png", png))

    @contextmanager
    def create_directory(self, subdirectory: str, name: str) -> Iterator[StagedDirectory]:
        """Create a directory atomically: it gets its final path only if the block raises no exception.

        Parameters
        ----------
        subdirectory : str
            The parent, relative to the root.
        name : str
            The directory's name. If it exists, "-2", "-3" and so on is appended.

        Yields
        ------
        StagedDirectory
            The directory to write into.
        """
        parent = self.resolve_path(subdirectory, name).parent
        self.remove_stale_temporaries()
        with self._reserve_temporary_path() as temporary_path:
            temporary_path.mkdir()
            staged = StagedDirectory(temporary_path)
            yield staged
            parent.mkdir(parents=True, exist_ok=True)
            with self.lock(subdirectory, Work()):
                final_path, number = parent / name, 1
                while os.path.lexists(final_path):
                    number += 1
                    final_path = parent / f"{name}-{number}"
                staged.path = temporary_path.rename(final_path)

    @contextmanager
    def lock(self, name: str, work: Work) -> Iterator[None]:
        """Hold a lock that excludes other threads and processes. It is released if the process is killed.

        Parameters
        ----------
        name : str
            Identifies the lock within this workspace.
        work : Work
            Its `check` can cancel the wait for the lock.
        """
        self.create()
        lock = FileLock(self.resolve_path(".locks", compute_digest(name)))
        while not lock.is_locked:
            with suppress(Timeout):
                lock.acquire(timeout=_LOCK_POLL_SECONDS)
            if not lock.is_locked:
                work.check()
        try:
            yield
        finally:
            lock.release()

    def remove_stale_temporaries(self) -> None:
        """Remove the temporary files of killed processes, which are those whose lock is not held."""
        for path in self.resolve_path(TEMPORARY_DIRECTORY_NAME).glob("*.draft*"):
            # A held lock raises Timeout, which is an OSError. Leaving the context removes the files.
            with suppress(OSError), _lock_temporary_path(path.with_suffix(".draft"), blocking=False):
                pass

    @contextmanager
    def write_token(self) -> Iterator[tuple[Path, str]]:
        """Yield a temporary file and its random content. A process that reads it shares this workspace."""
        with self._reserve_temporary_path() as path:
            path.write_text(token := secrets.token_hex(16), "ascii")
            yield path, token

    def _reserve_temporary_path(self) -> AbstractContextManager[Path]:
        """Return a context that yields an unused temporary path, and removes whatever remains there."""
        self.create()
        path = self.resolve_path(TEMPORARY_DIRECTORY_NAME) / f"{secrets.token_hex(8)}.draft"
        return _lock_temporary_path(path, blocking=True)


@contextmanager
def _lock_temporary_path(path: Path, *, blocking: bool) -> Iterator[Path]:
    """Hold the lock of a temporary file or directory. On exit, remove both it and its lock file."""
    lock_path = path.with_suffix(".draft-lock")
    with FileLock(lock_path, blocking=blocking):
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            for file in (path, lock_path):
                with suppress(OSError):  # on Windows, a lock file is removed only when the lock is released
                    file.unlink()
