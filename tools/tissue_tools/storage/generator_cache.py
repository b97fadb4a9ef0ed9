"""Reuse of prepared generators between calls, within a bound on memory."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType, ModuleType

import numpy as np

from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.work import Work
from tissue_tools.framework.workspace import compute_digest

from .lru_cache import LruCache
from .model_store import StoredModel
from .schemas import serialise_recipe

MAX_CACHED_GENERATORS = 4  # the arms of a typical experiment: replicates, two controls and a what-if
MAX_CACHED_GENERATOR_BYTES = 250_000_000  # in total; about half of the memory that an idle server uses

_cache = LruCache[Generator](MAX_CACHED_GENERATORS, MAX_CACHED_GENERATOR_BYTES)


@contextmanager
def acquire_generator(stored: StoredModel, recipe: Recipe, work: Work) -> Iterator[Generator]:
    """Provide the generator of a model and recipe, from the cache if possible.

    Concurrent calls may use one generator. Calls that both miss the cache prepare one each, so that neither
    waits for the other or is stopped by the other's cancellation.

    Parameters
    ----------
    stored : StoredModel
        The source. Its id is a digest of its content, and so identifies it in every workspace.
    recipe : Recipe
        The generation settings.
    work : Work
        Threads and cancellation for the preparation. The generator keeps no reference to it.

    Yields
    ------
    Generator
        It is cached when the block ends, even by an exception, so that a resumed call finds it.
    """
    key = compute_digest(stored.id, serialise_recipe(recipe))
    generator = _cache.get(key)
    if generator is None:
        # A call's progress counts replicates, so the preparation reports none.
        generator = Generator(stored.model, recipe, work=replace(work, report=Work().report))
    try:
        yield generator
    finally:
        # Measured after use, because the first replicate fills lazily computed attributes.
        _cache.insert(key, generator, measure_retained_bytes(generator))


def measure_retained_bytes(root: object) -> int:
    """Sum the sizes of all data that is reachable from an object.

    Parameters
    ----------
    root : object
        The object to measure.

    Returns
    -------
    int
        Bytes. An array's buffer counts once, in full, however many views of it there are. Classes, modules
        and functions do not count, nor does memory that a native library does not report.
    """
    total_bytes, stack = 0, [root]
    visited: dict[int, object] = {}  # holds each object, so that its id is not reused during the traversal
    while stack:
        item = stack.pop()
        if id(item) in visited or isinstance(item, type | ModuleType | FunctionType):
            continue
        visited[id(item)] = item
        if not isinstance(item, np.ndarray):
            total_bytes += sys.getsizeof(item)
            stack += gc.get_referents(item)
        elif isinstance(item.base, np.ndarray):
            stack.append(item.base)
        else:
            total_bytes += item.nbytes
    return total_bytes
