"""Versioned JSON files that carry a checksum, so that corruption and edits are detected."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from tissue_core.errors import TissueError
from tissue_tools import PACKAGE_VERSION
from tissue_tools.framework.workspace import compute_digest

FORMAT_VERSION = 3
MAX_DOCUMENT_BYTES = 300_000_000  # a model at the limit on cells takes about 190 MB, or 240 MB as a volume


class Document(BaseModel):
    """The base class of stored JSON files. A subclass's field names are the file's keys.

    Attributes
    ----------
    kind : str
        Identifies the subclass in the file. Each subclass sets it.
    error_hint : str
        The remedy that ends each error about such a file. Each subclass sets it.
    format : int
        The version of the file format.
    version : str
        The version of the package that wrote the file.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid", protected_namespaces=())
    kind: ClassVar[str]
    error_hint: ClassVar[str]

    format: int = FORMAT_VERSION
    version: str = PACKAGE_VERSION

    def to_bytes(self) -> bytes:
        """Serialise the document as JSON, with its checksum and kind."""
        body = {"kind": self.kind} | self.model_dump(mode="json")
        text = json.dumps({"checksum": compute_digest(body)} | body, indent=1, allow_nan=False)
        return text.encode() + b"\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate the file at `path`."""
        return cls.from_bytes(cls.read_bytes(path), path)

    @classmethod
    def read_bytes(cls, path: Path) -> bytes:
        """Return the content of `path`, unless it is not a regular file or is too large for a document."""
        if not path.is_file() or path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise cls.make_error(path, f"is not a {cls.kind} file")
        return path.read_bytes()

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> Self:
        """Parse and validate a document.

        Parameters
        ----------
        data : bytes
            The file's content. Errors never quote it, because it may be an unrelated, private file.
        path : Path
            The file's path, for error messages.

        Returns
        -------
        Document

        Raises
        ------
        TissueError
            If the kind, format version, checksum or a value is wrong.
        """
        try:
            body = json.loads(data)
        except ValueError, RecursionError:
            raise cls.make_error(path, f"is damaged, or is not a {cls.kind} file") from None
        if not isinstance(body, dict) or body.get("kind") != cls.kind:
            raise cls.make_error(path, f"is not a {cls.kind} file")
        if isinstance(body.get("format"), int) and body["format"] > FORMAT_VERSION:
            raise TissueError(
                f"{path} was written by a newer version, in format {body['format']}; this one reads "
                f"up to format {FORMAT_VERSION}. Upgrade tissue-replicates."
            )
        if body.pop("checksum", None) != compute_digest(body):
            raise cls.make_error(path, "is damaged, or was edited")
        del body["kind"]
        try:
            return cls.model_validate(body)
        except ValueError:
            raise cls.make_error(path, "holds values that are not valid") from None

    @classmethod
    def make_error(cls, path: Path, problem: str) -> TissueError:
        """Build the error for a file. `problem` is a predicate, such as "is damaged"."""
        return TissueError(f"{path} {problem}. {cls.error_hint}")
