"""Unique and shell-safe names for exported files, columns and cell definitions."""

import re
import unicodedata
from collections.abc import Container

_MAX_PREFIX_LENGTH = 60  # keeps paths below Windows' 260 characters and PhysiCell's 1,024-byte buffers


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Append a number to a name that is in use. Case is ignored, as some file systems ignore it.

    Parameters
    ----------
    name : str
        The preferred name.
    used_names : container of str
        The names in use, casefolded.

    Returns
    -------
    str
        The first unused of `name`, `name`-2, `name`-3 and so on.
    """
    candidate, number = name, 1
    while candidate.casefold() in used_names:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def make_file_prefix(region_name: str) -> str:
    """Convert a region's name to a prefix for file names, which PhysiCell passes to a shell unquoted.

    Parameters
    ----------
    region_name : str
        Any text.

    Returns
    -------
    str
        A short, non-empty string of ASCII letters, digits, underscores and hyphens.
    """
    ascii_name = unicodedata.normalize("NFKD", region_name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9-]+", "_", ascii_name).strip("_-")[:_MAX_PREFIX_LENGTH] or "region"
