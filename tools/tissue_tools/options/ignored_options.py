"""Notes on options that a caller gave and that had no effect."""

from collections.abc import Sequence

from pydantic import BaseModel

from tissue_core.notes import Note


def describe_ignored_options(options: BaseModel, *names: str, reason: str) -> list[Note]:
    """Describe those ineffective options that the caller set, even if to their defaults.

    Parameters
    ----------
    options : BaseModel
        The option group of the call.
    *names : str
        The fields that have no effect in this call. A field that is None counts as not set.
    reason : str
        A clause that says why they have no effect.

    Returns
    -------
    list of Note
        One note, or none if the caller set none of `names`.
    """
    given_names = [
        name for name in names if name in options.model_fields_set and getattr(options, name) is not None
    ]
    return describe_no_effect(given_names, reason)


def describe_no_effect(names: Sequence[str], reason: str) -> list[Note]:
    """Return one note that the options in `names` had no effect for this `reason`, or none if it is empty."""
    code = ":".join(["ignored", *names])
    return [Note(code, f"No effect from {' or '.join(names)}: {reason}.")] if names else []
