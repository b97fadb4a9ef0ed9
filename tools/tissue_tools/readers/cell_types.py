"""Cell type names: normalisation of spelling, and the options type_map, drop_types and inert_types."""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

import polars as pl

from tissue_core.errors import TissueError
from tissue_core.limits import MAX_TYPES
from tissue_core.names import compute_similarity, format_names
from tissue_core.notes import Note
from tissue_tools.framework.csv_escaping import strip_formula_escape
from tissue_tools.options.reading import WILDCARD_PATTERN, ReadOptions

DEFAULT_TYPE = "Cell"  # of every cell in a table without types
UNLABELLED_TYPE = "Unlabelled"
INERT_TYPE = "Inert"

_MAX_UNMAPPED_TYPES = 20_000  # more than the marker combinations of any panel, so the column holds no types
# A case variant with more cells than either limit may be a distinct type, as mDC is beside MDC.
_MAX_VARIANT_CELLS = 20
_MAX_VARIANT_FRACTION = 0.05  # of the cells with the commonest spelling
_MIN_MISSPELLING_SIMILARITY = 0.85  # the similarity of `Tumour` and `Tumor` is 0.91


def assign_types(
    frame: pl.DataFrame, origin: str, has_exact_names: bool, options: ReadOptions, notes: list[Note]
) -> pl.DataFrame:
    """Clean the type names of the file, and apply the type options to them.

    Parameters
    ----------
    frame : polars.DataFrame
        Has the names from the file in the column `source_type`.
    origin : str
        The column or flags that the names come from, for messages.
    has_exact_names : bool
        Whether a program interprets the names, so that only Unicode-equivalent spellings may be merged.
    options : ReadOptions
        Supplies `type_map`, `drop_types` and `inert_types`.
    notes : list of Note
        Receives notes on merged spellings, absent types and unlabelled cells.

    Returns
    -------
    polars.DataFrame
        `frame` with `source_type` cleaned, and a column `type` that is null for the cells to drop.
    """
    raw_names = frame["source_type"].unique()
    _check_type_count(origin, len(raw_names), _MAX_UNMAPPED_TYPES)
    cleaned_names = {raw_name: name for raw_name in raw_names if (name := _clean_name(raw_name)) != raw_name}
    source_types = frame["source_type"].replace(cleaned_names)
    cell_counts: dict[str, int] = dict(sorted(source_types.value_counts().rows()))

    variants = _find_spelling_variants(cell_counts, has_exact_names, options)
    check_type_options([name for name in cell_counts if name not in variants], options, notes)
    if variants:
        text = (
            f"{format_names(variants)} differ only in spelling from {format_names(variants.values())}, and "
            "were merged with them. A type_map that names a type keeps it apart."
        )
        notes.append(Note("spellings_merged", text))

    targets = {name: _map_type(variants.get(name, name), options) for name in cell_counts}
    _check_type_count(origin, len(set(targets.values()) - {None}), MAX_TYPES)
    if targets.get(UNLABELLED_TYPE) == UNLABELLED_TYPE:
        text = (
            f"Cells with no type were kept as '{UNLABELLED_TYPE}', because they occupy space: "
            f"{cell_counts[UNLABELLED_TYPE]:,}."
        )
        notes.append(Note("unlabelled_cells", text))
    changes = {name: target for name, target in targets.items() if target != name}
    return frame.with_columns(source_types, type=source_types.replace(changes))


def normalise_spelling(name: str) -> str:
    """Compute a key under which the spelling variants of a type name are equal.

    Parameters
    ----------
    name : str
        A type name.

    Returns
    -------
    str
        `name` without differences of case, spacing, a final full stop or Unicode encoding. A name of one
        character is unchanged.
    """
    normalised = unicodedata.normalize("NFKC", name)
    visible = "".join(character for character in normalised if unicodedata.category(character) != "Cf")
    return " ".join(visible.casefold().removesuffix(".").split()) if len(name) > 1 else name


def find_matching_keys(name: str, type_map: dict[str, str]) -> list[str]:
    """Find the keys of a type map that apply to a type.

    Parameters
    ----------
    name : str
        A type name.
    type_map : dict of str to str
        Its keys are names, or patterns with `*`.

    Returns
    -------
    list of str
        In order of precedence: the exact key, then patterns in their given order, then the catch-all `*`.
    """
    keys = [key for key in type_map if _matches_key(name, key)]
    return sorted(keys, key=lambda key: (key != name, key == WILDCARD_PATTERN))


def check_type_options(names: Sequence[str], options: ReadOptions, notes: list[Note]) -> None:
    """Distinguish misspelt types in the options from types that this region lacks.

    Parameters
    ----------
    names : sequence of str
        The types of the region.
    options : ReadOptions
        Supplies `type_map`, `drop_types` and `inert_types`.
    notes : list of Note
        Receives a note on absent types. They are no error, because one map serves a whole cohort.

    Raises
    ------
    TissueError
        If a key nearly matches a type, if only the catch-all matches, or if a new name is empty.
    """
    type_map = options.type_map or {}
    if blank_keys := [key for key, target in type_map.items() if not target.strip()]:
        raise TissueError(
            f"type_map gives {format_names(blank_keys)} an empty name. To leave a type out, use drop_types."
        )
    listed_keys = [*(options.drop_types or ()), *(options.inert_types or ())]
    listed_source_keys = [key for key in listed_keys if key not in type_map.values()]
    keys = [key for key in (*type_map, *listed_source_keys) if key != WILDCARD_PATTERN]
    absent_keys = [key for key in keys if not any(_matches_key(name, key) for name in names)]
    unmatched_names = [name for name in names if not any(_matches_key(name, key) for key in keys)]
    has_catch_all = WILDCARD_PATTERN in type_map

    for key in keys if has_catch_all else absent_keys:
        similar_names = [
            name
            for name in unmatched_names
            if _is_near_match(key, name) or (key in absent_keys and _is_misspelling(key, name))
        ]
        if similar_names:
            raise TissueError(
                f"The key {format_names([key])} nearly matches a type. Did you mean "
                f"{format_names(similar_names)}? Name it exactly, even if it is another type."
            )
    if has_catch_all and len(type_map) > 1 and set(type_map) - {WILDCARD_PATTERN} <= set(absent_keys):
        raise TissueError(
            f"Only the catch-all of type_map matches, and not {format_names(absent_keys)}. "
            f"The types are {format_names(names)}."
        )
    if absent_keys:
        text = f"The options name types that no cell here has: {format_names(absent_keys)}."
        notes.append(Note("absent_types", text))


def _find_spelling_variants(
    cell_counts: dict[str, int], has_exact_names: bool, options: ReadOptions
) -> dict[str, str]:
    """Map each minority spelling to the commonest one. Names that occur in `options` are never merged."""
    normalise = partial(unicodedata.normalize, "NFKC") if has_exact_names else normalise_spelling
    explicit_names = {*(options.type_map or ()), *(options.drop_types or ()), *(options.inert_types or ())}
    commonest = {normalise(name): name for name in sorted(cell_counts, key=cell_counts.__getitem__)}
    variants = {
        name: commonest[normalise(name)]
        for name in cell_counts
        if name not in explicit_names and name != commonest[normalise(name)]
    }
    for variant, name in variants.items():
        differs_in_case = re.findall("[A-Z]", variant) != re.findall("[A-Z]", name)
        max_count = max(1, min(_MAX_VARIANT_CELLS, _MAX_VARIANT_FRACTION * cell_counts[name]))
        if differs_in_case and cell_counts[variant] > max_count:
            raise TissueError(
                f"{format_names([variant, name])} differ only in case, and both are common. Name both in "
                "type_map: give them the same new name if they are one type, and otherwise different names."
            )
    return variants


def _clean_name(raw_name: str) -> str:
    """Remove quotes and spreadsheet escaping from `raw_name`. A blank name becomes UNLABELLED_TYPE."""
    if "\n" in raw_name:
        raise TissueError("A type name in source spans several lines. Look for an unpaired quotation mark.")
    unquoted = re.sub(r'^"(.*)"$', r"\1", raw_name)  # the parser leaves quotes that follow a space
    return strip_formula_escape(unquoted) or UNLABELLED_TYPE


def _check_type_count(origin: str, type_count: int, limit: int) -> None:
    if type_count > limit:
        raise TissueError(
            f"{type_count:,} cell types is past the limit of {MAX_TYPES} (read from {origin}). Name another "
            "type_column or fewer marker flags, or merge types with a type_map."
        )


def _matches_key(name: str, key: str) -> bool:
    """Match `name` against `key`. Only `*` is special, because names contain brackets and question marks."""
    return fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", key)) if WILDCARD_PATTERN in key else name == key


def _map_type(name: str, options: ReadOptions) -> str | None:
    """Return the final type of `name`, or None to drop it. The two lists accept source or mapped names."""
    type_map = options.type_map or {}
    target = next((type_map[key].strip() for key in find_matching_keys(name, type_map)), name)

    def is_listed(keys: Sequence[str] | None) -> bool:
        return any(_matches_key(name, key) or key == target for key in keys or ())

    if is_listed(options.drop_types):
        return None
    return INERT_TYPE if is_listed(options.inert_types) else target


def _is_near_match(key: str, name: str) -> bool:
    """Return whether they differ only in case, spacing or punctuation. `CD8+` and `CD8-` do not match."""
    if WILDCARD_PATTERN in key:
        return _matches_key(
            *(re.sub(r"(?:[^\w*+]|_)+", " ", normalise_spelling(text)) for text in (name, key))
        )
    key_letters, name_letters = (re.sub(r"[\W_]", "", normalise_spelling(text)) for text in (key, name))
    key_signs, name_signs = (re.findall("[+-]", text) for text in (key, name))
    return key_letters == name_letters and (key_signs == name_signs or len(key_signs) != len(name_signs))


def _is_misspelling(key: str, name: str) -> bool:
    """Return whether the two are similar strings with the same numbers, signs and short words.

    Those tokens distinguish types with similar names: `CD4 T` and `CD8 T`, or `B cells` and `T cells`.
    """
    key, name = (re.sub(r"[\s_]+", " ", text.casefold()) for text in (key, name))
    key_tokens, name_tokens = (re.findall(r"\d+|[+-]|\b\w{1,2}\b", text) for text in (key, name))
    return key_tokens == name_tokens and compute_similarity(key, name) >= _MIN_MISSPELLING_SIMILARITY
