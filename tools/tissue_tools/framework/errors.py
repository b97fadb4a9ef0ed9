"""Translation of operating system and validation errors into errors that name a remedy."""

import errno
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, ValidationError

from tissue_core.errors import TissueError


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Re-raise a MemoryError or OSError in the block as a TissueError that names cause and remedy."""
    try:
        yield
    except MemoryError as error:
        raise TissueError("Memory ran out. Crop the region with a mask, or use a larger machine.") from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise TissueError(
                "The disk is full. Finished replicates are kept: free some space, then repeat the call "
                "with the same seed (list_workspace shows it)."
            ) from error
        if error.errno == errno.EFBIG:
            raise TissueError(
                "A file would exceed the limit on file size (`ulimit -f`, or the file system's). Finished "
                "replicates are kept: raise the limit, then repeat the call with the same seed."
            ) from error
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror or str(error)
        raise TissueError(f"{cause}. Check the path, its permissions and the workspace's disk.") from error


@contextmanager
def translate_validation_errors(arguments_model: type[BaseModel]) -> Iterator[None]:
    """Re-raise a ValidationError in the block as a TissueError that names each argument and its value.

    Parameters
    ----------
    arguments_model : type of BaseModel
        The model that the block validates. Its field descriptions are quoted for values of the wrong type,
        because they show the expected syntax.
    """
    try:
        yield
    except ValidationError as error:
        messages: dict[str, str] = {}  # the first for each argument
        for details in error.errors():
            name = str(details["loc"][0]) if details["loc"] else "Arguments"
            message = f"{name}: {details['msg'].rstrip('.')}."
            field = arguments_model.model_fields.get(name)
            if field and details["type"].endswith("_type"):
                message += f" ({field.description})"
            if field and details["type"] != "missing":
                message += f" Received {reprlib.repr(details['input'])}."
            messages.setdefault(name, message)
        raise TissueError(f"{' '.join(messages.values())} Correct this and call again.") from None
