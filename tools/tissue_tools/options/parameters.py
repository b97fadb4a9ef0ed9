"""Types of the parameters that several tools take, with their descriptions."""

import secrets
from pathlib import Path
from typing import Annotated

from pydantic import Field, WithJsonSchema

# Python callers may pass a Path; the schema declares a string.
Location = Annotated[str | Path, WithJsonSchema({"type": "string"})]

Source = Annotated[
    Location,
    Field(
        description="Full path of a cell table on the user's computer (CSV, TSV, xlsx, Parquet, h5ad; "
        'exports of QuPath, HALO, Xenium and others as they are), a small table as text, or "example".'
    ),
]
# No upper bound: language model APIs reject a bound above 2³¹ - 1, and stored seeds may be larger.
Seed = Annotated[
    int | None,
    Field(ge=0, description="The same seed gives the same result. Default: a random one."),
]
Picture = Annotated[bool, Field(description="Whether to draw a picture.")]


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or if it is None a random seed of at most nine digits, which is easy to retype."""
    return secrets.randbelow(10**9) if seed is None else seed
