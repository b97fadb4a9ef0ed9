"""Imports run one way: a module imports only from its own layer's package and from earlier layers."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PROJECT_DIRECTORY = Path(__file__).parents[1]
SOURCE_DIRECTORIES = ("tissue_core", "tools/tissue_tools", "server/tissue_server")

# Packages in one layer are independent. A module belongs to the longest name that it starts with.
IMPORT_LAYERS = [
    ["tissue_core"],
    ["tissue_core.geometry"],
    ["tissue_core.outline", "tissue_core.synthetic"],
    ["tissue_core.homogeneity", "tissue_core.statistics.summary"],
    ["tissue_core.model"],
    ["tissue_core.statistics.validation", "tissue_core.statistics.inference"],
    ["tissue_core.statistics", "tissue_core.scaffold"],
    ["tissue_core.fit"],
    [f"tissue_core.generate.{name}" for name in ("synthesis", "reconstruction", "perturbation")],
    ["tissue_core.generate.solid"],
    ["tissue_core.generate"],
    ["tissue_tools"],
    ["tissue_tools.framework"],
    ["tissue_tools.options", "tissue_tools.plotting"],
    ["tissue_tools.readers"],
    ["tissue_tools.storage"],
    ["tissue_tools.export"],
    ["tissue_tools.physicell.export", "tissue_tools.comparison"],
    ["tissue_tools.physicell.simulation", "tissue_tools.cohort"],
    ["tissue_tools.commands"],
    ["tissue_tools.api"],
    ["tissue_server"],
]
LAYER_INDEX = {package: index for index, layer in enumerate(IMPORT_LAYERS) for package in layer}


def find_package(module):
    return max((package for package in LAYER_INDEX if f"{module}.".startswith(f"{package}.")), key=len)


def list_violations(module, source):
    """Return the names that `module` imports from a later layer, or from another package of its own."""
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            imported += [f"{base}.{alias.name}" for alias in node.names]
    package = find_package(module)
    return [
        name
        for name in imported
        if name.startswith("tissue_")
        and find_package(name) != package
        and LAYER_INDEX[find_package(name)] >= LAYER_INDEX[package]
    ]


@pytest.mark.parametrize("directory", SOURCE_DIRECTORIES)
def test_no_module_imports_from_a_later_layer(directory):
    root = PROJECT_DIRECTORY / directory
    violations = {}
    for path in root.rglob("*.py"):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        violations[module] = list_violations(module, path.read_text("utf-8"))
    assert len(violations) > 5
    assert {module: names for module, names in violations.items() if names} == {}


def test_upward_and_sideways_imports_are_detected():
    source = "from ..reconstruction import targets\nimport tissue_tools.api\nfrom tissue_core import cells"
    expected = ["tissue_core.generate.reconstruction.targets", "tissue_tools.api"]
    assert list_violations("tissue_core.generate.synthesis.warp", source) == expected
