"""User parameters with which a PhysiCell project creates cells in addition to the exported ones.

Only the project's C++ code defines what a parameter does. A parameter is set to 0 if its name denotes an
initial cell count, as in PhysiCell's sample projects. Any other count is reported and left unchanged.
"""

import re
from collections.abc import Iterable

from tissue_core.names import format_names

from .settings import Settings

_COUNT_PATTERN = re.compile(r"(?:initial_)?(?:number|num)_(?:of_)?(?:initial_)?(?P<noun>.+)", re.IGNORECASE)
_CELL_NOUN_PATTERN = re.compile(r"(.*_)?cells|blood_vessels|cargo_clusters")
_SEEDING_RADIUS_PATTERN = re.compile(r"(initial_)?tumou?r_radius")
# Counts of a later treatment or of matrix fibres belong to the model, not to the initial tissue.
_MODEL_NOUN_PATTERN = re.compile(r"inject|infus|therap|dose|recruit|\bper\b|fib(re|er)s?\b|^immune cells$")

_LOADS_TWICE = "loads the cell file twice. Remove one call in setup_tissue."
_NEVER_LOADS = "never loads a cell file. Replace the body of its setup_tissue with load_cells_from_pugixml()."
# Sample projects that need a change to their code, keyed by a parameter that is unique to each.
_SAMPLE_PROJECTS = {
    "number_of_cargo_clusters": ("biorobots", _LOADS_TWICE),
    "initial_min_immune_distance_from_tumor": ("cancer_immune", _NEVER_LOADS),
    "number_of_A": ("celltypes3", _NEVER_LOADS),
    "number_of_uninfected_cells": ("virus_macrophage", _NEVER_LOADS),
}


def disable_cell_seeding(settings: Settings) -> list[str]:
    """Set to 0 the user parameters that would create initial cells.

    Parameters
    ----------
    settings : Settings
        Modified in place.

    Returns
    -------
    list of str
        Notes on the parameters that were changed, and on what the user must check.
    """
    parameters = {str(element.tag): element for element in settings.root.iterfind("user_parameters/*")}
    nonzero_names = [name for name, element in parameters.items() if re.search("[1-9]", element.text or "")]
    seeding_names = [name for name in nonzero_names if _is_seeding_parameter(name, settings.definitions)]
    for name in seeding_names:
        parameters[name].text = "0"

    notes = ["Your project must call load_cells_from_pugixml() once, and create no other initial cells."]
    notes += [
        f"These settings look like the sample project {project}, which {problem}"
        for name, (project, problem) in _SAMPLE_PROJECTS.items()
        if name in parameters
    ]
    if seeding_names:
        notes.append(
            f"These parameters would add cells, and are 0 in the copies: {format_names(seeding_names)}."
        )
    other_counts = [
        name for name in nonzero_names if _COUNT_PATTERN.fullmatch(name) and name not in seeding_names
    ]
    if other_counts:
        notes.append(f"These parameters are unchanged, and may add cells: {format_names(other_counts)}.")
    return notes


def _is_seeding_parameter(name: str, definition_names: Iterable[str]) -> bool:
    """Return whether `name` denotes an initial cell count, or the radius of a disc of initial cells."""
    if not (match := _COUNT_PATTERN.fullmatch(name)):
        return _SEEDING_RADIUS_PATTERN.fullmatch(name) is not None
    noun = match["noun"].lower()
    if _MODEL_NOUN_PATTERN.search(noun.replace("_", " ")):
        return False
    return _CELL_NOUN_PATTERN.fullmatch(noun) is not None or _get_stem(noun) in map(
        _get_stem, definition_names
    )


def _get_stem(name: str) -> str:
    """Remove case, punctuation and a final "s" or "cell", so that `workers` equals `worker cell`."""
    return re.sub(r"(cells?|s)$", "", re.sub(r"[\W_]", "", name.lower()))
