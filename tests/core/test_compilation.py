"""The disk cache of kernels is invalidated by a change to any dependency, and by nothing else."""

import subprocess
import sys
from pathlib import Path

import numba

from tissue_core import compilation

MODULE_SOURCES = {
    "tissue_compilation": Path(compilation.__file__).read_text("utf-8"),
    "tissue_constants": """
import numpy as np
from typing import NamedTuple

NUMBER = 1
ARRAY = np.full(2000, 10)
UNUSED_NUMBER = 5

class Inner(NamedTuple):
    first: int; second: int

class Outer(NamedTuple):
    inner: Inner
""",
    "tissue_offsets": "OFFSET = 100",
    "tissue_helpers": """
import tissue_offsets
from tissue_compilation import compile_inline

@compile_inline
def add_offset(value):
    return value + tissue_offsets.OFFSET
""",
    "tissue_kernels": """
from tissue_compilation import compile_kernel
from tissue_constants import ARRAY, NUMBER, Outer
from tissue_helpers import add_offset

@compile_kernel
def compute_total(outer: Outer):
    return add_offset(NUMBER + ARRAY[1000] + outer.inner.first)
""",
}
# Each edit is applied on top of the preceding ones: (module, old text, new text, expected total, cache hits).
SOURCE_EDITS = [
    ("tissue_constants", "UNUSED_NUMBER = 5", "UNUSED_NUMBER = 6", 1111, 1),
    ("tissue_constants", "\nNUMBER = 1", "\nNUMBER = 2", 1112, 0),
    ("tissue_constants", "np.full(2000, 10)", "np.where(np.arange(2000) == 1000, 20, 10)", 1122, 0),
    ("tissue_constants", "first: int; second: int", "second: int; first: int", 2122, 0),
    ("tissue_constants", "Inner", "RenamedInner", 2122, 0),
    ("tissue_offsets", "100", "200", 2222, 0),
    ("tissue_helpers", "value + tissue", "value - tissue", 1822, 0),
    ("tissue_compilation", '"nogil": True', '"nogil": False', 1822, 0),
]
# Imports all modules afresh for each line of input, as a new process would.
DRIVER_SCRIPT = """
import sys

for _ in sys.stdin:
    for name in [name for name in sys.modules if name.startswith("tissue_")]:
        del sys.modules[name]
    from tissue_constants import Outer
    from tissue_kernels import compute_total

    total = compute_total(Outer(Outer.__annotations__["inner"](1000, 2000)))
    print(total, len(compute_total.stats.cache_hits), flush=True)
"""


def test_the_cache_is_invalidated_exactly_when_a_dependency_changes(tmp_path):
    for module, source in MODULE_SOURCES.items():
        (tmp_path / f"{module}.py").write_text(source, "utf-8")
    command = [sys.executable, "-B", "-c", DRIVER_SCRIPT]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdin=pipe, stdout=pipe, text=True) as driver:

        def run_kernel():
            print(file=driver.stdin, flush=True)
            return tuple(map(int, driver.stdout.readline().split()))

        assert [run_kernel(), run_kernel()] == [(1111, 0), (1111, 1)]
        for module, old_text, new_text, expected_total, expected_hit_count in SOURCE_EDITS:
            path = tmp_path / f"{module}.py"
            source = path.read_text("utf-8")
            assert old_text in source
            path.write_text(source.replace(old_text, new_text), "utf-8")
            assert run_kernel() == (expected_total, expected_hit_count), new_text


def test_decoration_changes_neither_the_function_nor_the_settings_of_other_libraries(monkeypatch):
    def get_answer():
        return 42

    name = get_answer.__qualname__
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserWideCacheLocator")
    compilation.compile_kernel(get_answer)
    assert numba.config.CACHE_LOCATOR_CLASSES == "UserWideCacheLocator"
    assert get_answer.__qualname__ == name
