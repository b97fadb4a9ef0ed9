"""Independent random streams derived from one seed."""

from enum import IntEnum

import numpy as np

from .errors import TissueError


class Stream(IntEnum):
    """The purpose of a random stream. Streams of different purposes are independent, even with one seed."""

    NULL_SIMULATION = 1
    MODEL_FIT = 2
    REPLICATE_GENERATION = 3
    WHAT_IF = 4


def make_rng(seed: int, purpose: Stream, k: int = 0) -> np.random.Generator:
    """Create the random generator of one stream.

    Parameters
    ----------
    seed : int
        The user's non-negative seed.
    purpose : Stream
        What the numbers are used for.
    k : int
        Non-negative index of the replicate or null simulation.

    Returns
    -------
    numpy.random.Generator
        Independent of the generator of any other (`seed`, `purpose`, `k`).

    Raises
    ------
    TissueError
        If `seed` or `k` is negative.
    """
    for name, value in (("seed", seed), ("The replicate index k", k)):
        if value < 0:
            raise TissueError(f"{name} is {value}, which is negative. Use a whole number from 0 up.")
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, k)))
