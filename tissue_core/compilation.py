"""Decorators that compile numba kernels, and the key of their disk cache.

numba compiles global constants, named tuples and called kernels into a kernel, but invalidates its cache
only when the kernel's own file changes. The cache locators here add a digest of those dependencies to the
names of the cache files.
"""

import hashlib
import inspect
import sys
import threading
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import Any, cast, get_args

import numba
import numpy as np
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator

_COMPILE_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # Sums may be reordered, which lets loops vectorise; infinities and NaN keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}
_INLINE_OPTIONS: dict[str, Any] = _COMPILE_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_PROJECT_MODULE_PREFIX = "tissue_"
_CONFIG_LOCK = threading.Lock()


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial kernel that releases the GIL and is cached on disk.

    Floating-point code that another kernel calls must use `compile_inline` instead. A called kernel is
    optimised twice, and the copy that runs, with its own rounding, depends on whether the cache was warm.

    Parameters
    ----------
    function : callable
        A module-level function that numba can compile in nopython mode.

    Returns
    -------
    callable
        A dispatcher that compiles `function`, or loads it from the cache, on its first call.
    """
    config: Any = numba.config
    # The setting is process-wide and is read at decoration, so it is restored for other libraries.
    with _CONFIG_LOCK:
        previous_locators = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = ",".join(f"{__name__}.{cls.__name__}" for cls in _CACHE_LOCATORS)
        try:
            return cast(Function, numba.njit(cache=True, **_COMPILE_OPTIONS)(function))
        finally:
            config.CACHE_LOCATOR_CLASSES = previous_locators


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function that is inlined into the kernels that call it.

    Parameters
    ----------
    function : callable
        A function that numba can compile in nopython mode.

    Returns
    -------
    callable
        A dispatcher that only kernels may call. It has no Python entry point and no cache of its own.
    """
    return cast(Function, numba.njit(**_INLINE_OPTIONS)(function))


def _describe_dependency(value: Any, visited: set[object]) -> Iterator[bytes]:
    """Yield bytes that change if `value` changes in a way that can affect a kernel that uses it.

    A constant is described by its value and a named tuple class by its fields. A function of this project is
    described by its module: the source file, and recursively every global. This module is always reached
    through the decorator, which covers the compile options. `visited` holds the modules and classes seen.
    """
    value = getattr(value, "__wrapped__", value) if callable(value) else value  # the function behind a kernel
    if isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape}".encode() + value.tobytes()
    elif isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | Enum | None):
        yield repr(value).encode()
    elif isinstance(value, tuple):
        yield f"tuple of {len(value)}".encode()
        for item in (type(value), *value):
            yield from _describe_dependency(item, visited)
    elif isinstance(value, type):
        yield from _describe_class(value, visited)
    elif inspect.isfunction(value):
        yield f"{value.__module__}.{value.__name__}".encode()
        yield from _describe_dependency(sys.modules.get(value.__module__), visited)
    elif isinstance(value, ModuleType):
        if value.__name__.startswith(_PROJECT_MODULE_PREFIX):
            yield from _describe_module(value, visited)
    else:
        for argument in get_args(value):  # an annotation such as `Graph | None`
            yield from _describe_dependency(argument, visited)


def _describe_class(cls: type, visited: set[object]) -> Iterator[bytes]:
    """Yield the name of `cls`, with the members of an enumeration or the fields of a named tuple."""
    yield f"{cls.__module__}.{cls.__name__}".encode()
    if cls in visited:
        return
    visited.add(cls)
    if issubclass(cls, Enum):
        yield repr(list(cls)).encode()
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        yield from _describe_dependency(cls._fields, visited)
        yield from _describe_dependency(tuple(getattr(cls, "_field_defaults", {}).values()), visited)
        yield from _describe_dependency(
            tuple(get_annotations(cls, format=Format.FORWARDREF).values()), visited
        )


def _describe_module(module: ModuleType, visited: set[object]) -> Iterator[bytes]:
    """Yield the source of `module` and a description of each of its globals."""
    if module in visited:
        return
    visited.add(module)
    yield Path(inspect.getfile(module)).read_bytes()
    for name, value in list(vars(module).items()):
        if not name.startswith("__"):
            yield from _describe_dependency(value, visited)


class _DependencyDigestMixin:
    """Makes a numba cache locator name its files by a digest of the kernel's dependencies.

    The digest is in the name rather than in the source stamp because numba unpickles an index file before it
    compares stamps, which fails if the file refers to a named tuple that has since been renamed.
    """

    def __init__(self, function: Callable[..., Any], source_path: str) -> None:
        super().__init__(function, source_path)  # type: ignore[call-arg]
        self._kernel = function

    def get_disambiguator(self) -> str:
        """Return the part of the cache files' names that follows the kernel's name."""
        digest = hashlib.sha256()
        for description in _describe_module(sys.modules[self._kernel.__module__], set()):
            digest.update(description + b"\0")
        return f"{self._kernel.__code__.co_firstlineno}-{digest.hexdigest()[:12]}"


class _UserProvidedLocator(_DependencyDigestMixin, UserProvidedCacheLocator):
    """Caches in NUMBA_CACHE_DIR, if that is set."""


class _InTreeLocator(_DependencyDigestMixin, InTreeCacheLocator):
    """Caches in the __pycache__ directory beside the source, if that is writable."""


class _UserWideLocator(_DependencyDigestMixin, UserWideCacheLocator):
    """Caches in the user's cache directory."""


_CACHE_LOCATORS = (_UserProvidedLocator, _InTreeLocator, _UserWideLocator)  # numba's order of preference
