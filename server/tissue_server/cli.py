"""The `tissue-replicates` command. It sets what native libraries read on import, then imports them."""

import ctypes
import gc
import io
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from platformdirs import user_cache_path

import tissue_core

_M_ARENA_MAX = -8  # glibc's mallopt parameter for the number of malloc arenas
_GC_THRESHOLD = 20_000  # allocations; at 700, garbage collection takes a tenth of the start-up time


def main() -> NoReturn:
    """Configure the process, run the command in `sys.argv`, and exit with its status."""
    # The package runs its own threads, with which a BLAS thread pool would only compete.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _ensure_kernel_cache_directory()
    _limit_malloc_arenas()
    gc.set_threshold(_GC_THRESHOLD)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe may not encode Greek letters in type names
    from .commands import run_command

    exit_status = run_command(sys.argv[1:])
    # A normal exit would wait for any thread that is still compiling. All writes are atomic, so this is safe.
    os._exit(exit_status)


def _ensure_kernel_cache_directory() -> None:
    """Point numba at a temporary directory if neither of its default cache directories is writable.

    numba caches beside the source or in the user's cache directory, and otherwise fails on import.
    """
    if "NUMBA_CACHE_DIR" in os.environ:
        return
    for directory in (Path(tissue_core.__file__).parent / "__pycache__", user_cache_path("numba")):
        try:
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError:
            continue
        return
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="tissue-replicates-")


def _limit_malloc_arenas() -> None:
    """Use one malloc arena if the address space is limited.

    glibc reserves 64 MB for each thread's arena, which `ulimit -v` and some clusters count as used.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
