"""Prepared generators are reused within a bound on memory, and a complete ensemble needs none."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.measurements import make_measured_cells
from support.serving import read_replicate_files
from tissue_core.fit import fit
from tissue_core.generate import Generator
from tissue_core.recipe import Recipe
from tissue_core.work import Work
from tissue_tools.framework.jobs import JobCancelledError
from tissue_tools.framework.workspace import Workspace
from tissue_tools.storage import generator_cache
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.generator_cache import MAX_CACHED_GENERATORS, measure_retained_bytes
from tissue_tools.storage.lru_cache import LruCache
from tissue_tools.storage.model_store import get_model_path, store_model


@pytest.fixture(scope="module")
def model():
    return fit(make_measured_cells(0, 250.0), seed=0)


@pytest.fixture
def stored(workspace, model):
    return store_model(workspace, model, "nests.csv", {})


@pytest.fixture
def prepared_recipes(monkeypatch):
    """The recipe of each generator that is prepared during the test, which starts with an empty cache."""
    recipes = []

    def prepare_generator(model, recipe, work):
        recipes.append(recipe)
        return Generator(model, recipe, work)

    generator_cache._cache.clear()
    monkeypatch.setattr(generator_cache, "Generator", prepare_generator)
    return recipes


def generate_files(workspace, stored, recipe=Recipe(), *, seed, work=Work(workers=1)):
    return read_replicate_files(make_ensemble(workspace, stored, recipe, n=1, seed=seed, work=work).directory)


def test_a_generator_is_prepared_once_for_each_model_and_recipe(workspace, stored, model, prepared_recipes):
    for seed in (0, 1):
        generate_files(workspace, stored, seed=seed)
        generate_files(workspace, stored, Recipe(variation=0), seed=seed)
    assert prepared_recipes == [Recipe(), Recipe(variation=0)]
    generate_files(workspace, store_model(workspace, model, "other.csv", {}), seed=0)
    assert len(prepared_recipes) == 3


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(refine=False)], ids=["refined", "unrefined"])
def test_concurrent_reuse_gives_the_bytes_of_new_generators(
    workspace, stored, prepared_recipes, tmp_path, recipe
):
    seeds = [1, 2, 3]
    generate_files(workspace, stored, recipe, seed=0)
    with ThreadPoolExecutor(len(seeds)) as pool:
        reused_files = list(
            pool.map(lambda seed: generate_files(workspace, stored, recipe, seed=seed), seeds)
        )
    assert len(prepared_recipes) == 1
    for seed, files in zip(seeds, reused_files, strict=True):
        generator_cache._cache.clear()
        assert generate_files(Workspace(tmp_path / "other"), stored, recipe, seed=seed) == files
    assert len(prepared_recipes) == 1 + len(seeds)


def test_only_an_incomplete_ensemble_needs_a_generator(workspace, stored, prepared_recipes):
    request = {"recipe": Recipe(width=300.0), "n": 2, "seed": 0, "work": Work(workers=1)}
    ensemble = make_ensemble(workspace, stored, **request)
    expected_files = read_replicate_files(ensemble.directory)
    generator_cache._cache.clear()
    assert make_ensemble(workspace, stored, **request) == ensemble
    assert len(prepared_recipes) == 1

    ensemble.get_csv_path(1).unlink()
    assert make_ensemble(workspace, stored, **request) == ensemble
    assert len(prepared_recipes) == 2
    assert read_replicate_files(ensemble.directory) == expected_files


def test_a_complete_ensemble_still_imports_its_model(stored, tmp_path):
    other_workspace = Workspace(tmp_path / "other")
    generate_files(other_workspace, stored, seed=0)
    (model_path := get_model_path(other_workspace, stored.id)).unlink()
    generate_files(other_workspace, stored, seed=0)
    assert model_path.read_bytes() == stored.path.read_bytes()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"refine": False},
        {"layout": "copy", "refine": False},
        {"layout": "uniform"},
        {"type_counts": {"CAR-T": 10}, "place_like": {"CAR-T": "CD8"}, "width": 300.0},
        {"contact_from": "Tumor", "contact_to": "CD8", "contact_scale": 1.2},
    ],
    ids=str,
)
def test_a_cached_generator_retains_no_callback_of_a_call(workspace, stored, prepared_recipes, settings):
    work = Work(workers=1, check=lambda: None, report=lambda step, fraction: None)
    callback_references = [weakref.ref(work.check), weakref.ref(work.report)]
    generate_files(workspace, stored, Recipe(**settings), seed=0, work=work)
    del work
    gc.collect()
    assert [reference() for reference in callback_references] == [None, None]
    generate_files(workspace, stored, Recipe(**settings), seed=1)
    assert len(prepared_recipes) == 1


def test_a_cancelled_call_is_resumed_with_its_generator(workspace, stored, prepared_recipes):
    def cancel_once_started():
        if any(workspace.root.glob("ensembles/*")):
            raise JobCancelledError

    with pytest.raises(JobCancelledError):
        generate_files(workspace, stored, seed=0, work=Work(workers=1, check=cancel_once_started))
    assert list(generate_files(workspace, stored, seed=0)) == ["replicate_000.csv"]
    assert len(prepared_recipes) == 1


def test_a_generator_over_the_memory_bound_is_not_cached(workspace, stored, prepared_recipes, monkeypatch):
    max_bytes = stored.model.cells.xy.nbytes  # every generator holds at least the source's positions
    monkeypatch.setattr(generator_cache, "_cache", LruCache(MAX_CACHED_GENERATORS, max_bytes))
    for seed in (0, 1):
        generate_files(workspace, stored, seed=seed)
    assert len(prepared_recipes) == 2


def test_retained_bytes_count_each_buffer_once_and_in_full():
    viewed, repeated = np.zeros(1_000_000, np.uint8), np.zeros(500_000, np.uint8)
    root = {"view": viewed[:10], "nested": [(repeated, repeated[::2])], "function": lambda: viewed}
    root["cycle"] = root
    assert measure_retained_bytes(root) == pytest.approx(1_500_000, abs=2_000)


@pytest.mark.parametrize(("max_count", "max_bytes"), [(2, 100), (100, 25)])
def test_the_least_recently_used_entry_is_evicted_at_either_bound(max_count, max_bytes):
    cache = LruCache(max_count, max_bytes)
    cache.insert("a", 1, 10)
    cache.insert("b", 2, 10)
    cache.get("a")
    cache.insert("c", 3, 10)
    cache.insert("oversized", 4, max_bytes + 1)
    assert [cache.get(key) for key in ("a", "b", "c", "oversized")] == [1, None, 3, None]
