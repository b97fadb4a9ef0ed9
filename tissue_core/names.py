"""Names of types, columns, regions and options in messages: bounded lists and spelling suggestions."""

import difflib
from collections.abc import Iterable
from itertools import accumulate, islice

_MAX_LIST_LENGTH = 700  # characters for a list of names in a result or a message
_MAX_NAME_LENGTH = 160  # characters; enough for an image's full path
_SEPARATOR_LENGTH = 4  # two quotation marks, a comma and a space


def truncate_names(names: Iterable[str], max_length: int = _MAX_LIST_LENGTH) -> list[str]:
    """Return the leading names that fit in a list of bounded length.

    Parameters
    ----------
    names : iterable of str
        Names in order of priority.
    max_length : int
        Maximum number of characters, including quotation marks and separators.

    Returns
    -------
    list of str
        At least one name, unless `names` is empty.
    """
    candidates = list(islice(names, max_length))
    cumulative_lengths = accumulate(len(name) + _SEPARATOR_LENGTH for name in candidates)
    return candidates[: max(1, sum(length <= max_length for length in cumulative_lengths))]


def format_names(names: Iterable[str], max_length: int = _MAX_LIST_LENGTH) -> str:
    """Format names for a message, whose length is bounded however many or long the names are.

    Parameters
    ----------
    names : iterable of str
        Names in order of priority. A very long name is cut to its end.
    max_length : int
        Maximum number of characters for the listed names.

    Returns
    -------
    str
        For example ``'CD4', 'CD8' and 12 more``.
    """
    shortened = [name if len(name) <= _MAX_NAME_LENGTH else "…" + name[-_MAX_NAME_LENGTH:] for name in names]
    listed = truncate_names(shortened, max_length)
    suffix = f" and {len(shortened) - len(listed):,} more" if len(shortened) > len(listed) else ""
    return ", ".join(f"'{name}'" for name in listed) + suffix


def compute_similarity(first: str, second: str) -> float:
    """Compute the Ratcliff-Obershelp similarity of two spellings.

    Parameters
    ----------
    first, second : str
        The spellings, which are compared case-sensitively.

    Returns
    -------
    float
        From 0 for no common character to 1 for equal strings.
    """
    return difflib.SequenceMatcher(None, first, second).ratio()


def format_suggestion(name: str, choices: Iterable[str], max_count: int = 1) -> str:
    """Format a sentence that suggests replacements for an unknown name.

    Case is ignored. Similar spellings are preferred, then choices that contain `name`, then choices that are
    its first word.

    Parameters
    ----------
    name : str
        The name that was not found.
    choices : iterable of str
        The valid names.
    max_count : int
        Maximum number of suggestions.

    Returns
    -------
    str
        ``Did you mean 'x'?``, or ``Choose from 'a', 'b'.`` if no choice resembles `name`.
    """
    query = name.casefold()
    key_by_choice = {choice: choice.casefold() for choice in choices}
    keys = list(dict.fromkeys(key_by_choice.values()))
    matching_keys = (
        difflib.get_close_matches(query, keys, max_count)
        or [key for key in keys if len(key) > 2 and len(query) > 1 and query in key]
        or [key for key in keys if query.startswith(f"{key}_")]
    )[:max_count]
    matches = [choice for match in matching_keys for choice, key in key_by_choice.items() if key == match]
    return (
        f"Did you mean {format_names(matches)}?" if matches else f"Choose from {format_names(key_by_choice)}."
    )
