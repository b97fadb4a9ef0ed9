"""Detection of a cell type that regions of one cohort name differently."""

import re
from collections.abc import Collection, Iterable, Mapping

from tissue_core.errors import TissueError
from tissue_core.names import compute_similarity, format_names
from tissue_tools.readers.cell_types import normalise_spelling

_GENERIC_WORDS = frozenset({"cell", "lymphocyte", "pos", "positive"})
_NEGATION_WORDS = frozenset({"neg", "negative", "non", "not"})
_MIN_SIMILARITY = 0.8  # `tumour` and `tumor` have 0.91, `stroma` and `stromal` 0.92
_MIN_FUZZY_WORD_LENGTH = 4  # in shorter words, such as `nk` and `nkt`, one letter changes the type


def check_type_names(contact_types: Iterable[str], types_by_region: Mapping[str, Collection[str]]) -> None:
    """Check that no region has one of a contact's types under a different name.

    Such a region would get a contact of 0. Two similar names are accepted as different types only if some
    region has both, and they differ in more than spelling.

    Parameters
    ----------
    contact_types : iterable of str
        The names of the contact's types.
    types_by_region : mapping of str to collection of str
        The type names in each region, by region name.

    Raises
    ------
    TissueError
        If a region lacks one of `contact_types`, and has a type with a similar name.
    """
    for name in contact_types:
        coexisting_names = {other for types in types_by_region.values() if name in types for other in types}
        if not coexisting_names:
            continue
        regions_by_candidate = {
            candidate: region
            for region, types in types_by_region.items()
            if name not in types
            for candidate in types
        }
        for candidate, region in regions_by_candidate.items():
            is_possible_synonym = candidate not in coexisting_names and _is_similar(name, candidate)
            if is_possible_synonym or _is_respelling(name, candidate):
                quoted_candidate = format_names([candidate])
                raise TissueError(
                    f"Region {format_names([region])} has no {format_names([name])} cells, but has "
                    f"{quoted_candidate}. If they are one type, give both one name in run_cohort's type_map. "
                    f"If they are not, use type_map to give {quoted_candidate} an unrelated name."
                )


def _split_words(name: str) -> list[str]:
    """Split a type name into lower-case singular words, less generic ones. `CD8-` yields `cd8`, `neg`."""
    text = re.sub(r"(?<=\w)[-−](?=$|[\s/_,)])", " neg ", normalise_spelling(name))
    text = re.sub(r"(?<=\w)(cells?)\b", r" \1", text)  # `tcell` becomes `t cell`
    tokens = re.findall(r"[^\W\d_]+\d*|\d+", text)  # letters with any trailing digits, or a number
    singular_words = (re.sub(r"(?<=\w{3})s$", "", token) for token in tokens)
    return [word for word in singular_words if word not in _GENERIC_WORDS]


def _is_respelling(first: str, second: str) -> bool:
    """Return whether two names have the same words, apart from their order or the breaks between them."""
    first_words, second_words = _split_words(first), _split_words(second)
    is_same_text = "".join(first_words) == "".join(second_words)
    return bool(first_words) and (is_same_text or sorted(first_words) == sorted(second_words))


def _is_similar(first: str, second: str) -> bool:
    """Return whether each word of the shorter name is in the longer, as for `CD8` and `CD8 T`."""
    shorter, longer = sorted((_split_words(first), _split_words(second)), key=len)
    if not shorter or _NEGATION_WORDS.isdisjoint(shorter) != _NEGATION_WORDS.isdisjoint(longer):
        return False
    return all(any(_is_same_word(word, other) for other in longer) for word in shorter)


def _is_same_word(first: str, second: str) -> bool:
    """Compare numbers and short words exactly, and allow longer words to be misspelt or abbreviated."""
    is_short = min(len(first), len(second)) < _MIN_FUZZY_WORD_LENGTH
    if is_short or re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return first == second
    is_abbreviation = first.startswith(second) or second.startswith(first)
    return is_abbreviation or compute_similarity(first, second) >= _MIN_SIMILARITY
