"""The mapping from cell types to cell definitions. PhysiCell skips a cell whose type names none exactly."""

import re
from collections.abc import Collection, Iterable, Sequence

from tissue_core.errors import TissueError
from tissue_core.names import format_names
from tissue_tools.export.naming import make_unique_name
from tissue_tools.framework.csv_escaping import escape_formula
from tissue_tools.options.reading import WILDCARD_PATTERN
from tissue_tools.readers import ReadOptions
from tissue_tools.readers.cell_types import check_type_options, find_matching_keys

_UNSAFE_CSV_CHARACTERS = re.compile(r'[,"\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]')


def derive_definition_names(type_names: Sequence[str]) -> dict[str, str]:
    """Name a cell definition for each type, for an export without the user's settings.

    Parameters
    ----------
    type_names : sequence of str
        The cell types of the export.

    Returns
    -------
    dict
        A distinct definition name for each type, in order of definition ID. It differs from the type's name
        only if that is unsafe in a CSV file.
    """
    definitions = {name: _sanitise_name(name) for name in type_names}
    used_names = {name.casefold() for name in type_names if definitions[name] == name}
    for name in type_names:
        if definitions[name] != name:
            definitions[name] = make_unique_name(definitions[name], used_names)
            used_names.add(definitions[name].casefold())
    # PhysiCell stores ID 0 and the name "default" in one object, so a later "default" would overwrite ID 0.
    return dict(sorted(definitions.items(), key=lambda item: item[1] != "default"))


def map_to_user_definitions(
    type_names: Collection[str],
    populated_types: Iterable[str],
    definition_names: Sequence[str],
    type_map: dict[str, str],
) -> dict[str, str]:
    """Map each type that has cells to a definition in the user's settings.

    In order of precedence, a type takes its entry in `type_map`, the definition of the same name, or the
    entry of the wildcard `*`.

    Parameters
    ----------
    type_names : collection of str
        The cell types of the export.
    populated_types : iterable of str
        Those that have at least one cell.
    definition_names : sequence of str
        The definitions in the user's settings.
    type_map : dict
        A definition name for each type name or pattern.

    Returns
    -------
    dict
        The definition name of each of `populated_types`.

    Raises
    ------
    TissueError
        If `type_map` has an unknown key or value, or a type with cells has no usable definition.
    """
    keys_by_type = {
        name: [key for key in find_matching_keys(name, type_map) if key != WILDCARD_PATTERN]
        for name in type_names
    }
    matched_keys = {WILDCARD_PATTERN}.union(*keys_by_type.values())
    if unmatched_keys := [key for key in type_map if key not in matched_keys]:
        raise TissueError(
            f"type_map names {format_names(unmatched_keys)}, but the cell types are "
            f"{format_names(type_names)}. Correct or remove those keys."
        )
    if undefined_names := {name for name in type_map.values() if name not in definition_names}:
        raise TissueError(
            f"type_map maps to {format_names(sorted(undefined_names))}, but settings_xml defines "
            f"{format_names(definition_names)}. Spell each as it is there, letter case included."
        )
    # A type that matches a definition by name needs no key, so it is no evidence of a misspelt key.
    types_needing_keys = [name for name in type_names if keys_by_type[name] or name not in definition_names]
    check_type_options(types_needing_keys, ReadOptions(type_map=type_map), [])

    definitions, unmapped_types = {}, []
    for name in populated_types:
        if keys_by_type[name]:
            definitions[name] = type_map[keys_by_type[name][0]]
        elif name in definition_names:
            definitions[name] = name
        elif WILDCARD_PATTERN in type_map:
            definitions[name] = type_map[WILDCARD_PATTERN]
        else:
            unmapped_types.append(name)
    if unmapped_types:
        raise TissueError(
            f"settings_xml has no cell_definition for {format_names(sorted(unmapped_types))}, and PhysiCell "
            f"would drop those cells. Map each to one of {format_names(definition_names)} in type_map; "
            f'"{WILDCARD_PATTERN}" matches all remaining types.'
        )
    if unsafe_names := {name for name in definitions.values() if _sanitise_name(name) != name}:
        raise TissueError(
            f"A CSV for PhysiCell cannot hold cells named {format_names(sorted(unsafe_names))}. Rename the "
            "cell_definition in settings_xml, without commas, quotes, outer spaces or a formula's = + - @."
        )
    return definitions


def _sanitise_name(name: str) -> str:
    """Make `name` safe for PhysiCell, which supports no CSV quoting, and for a spreadsheet."""
    return escape_formula(_UNSAFE_CSV_CHARACTERS.sub("_", name.strip()), prefix="_") or "_"
