"""Notes for the user that programs can group without parsing their text."""

from typing import Self


class Note(str):
    """A sentence for the user, with a code that identifies its kind.

    Parameters
    ----------
    code : str
        The same for every note of one kind, whatever names and numbers its text has.
    text : str
        The sentence, which is the value of the string.
    """

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        """Keep the code when a note is copied, or pickled for a Dask worker."""
        return type(self), (self.code, str(self))
