"""The result of a comparison. Values are plain Python objects, and None where they are undefined.

A z-score is the replicates' mean minus the source's value, divided by the source's standard error. Field
names are keys of tool results and stored files.
"""

from dataclasses import dataclass
from typing import Literal

Role = Literal["aimed at", "independent", "unknown"]
ContactVerdict = Literal["matches", "too low", "too high", "too few to judge", "changed on purpose"]
Values = tuple[float, ...]


# The docstrings of Group, Degree, Contact, Mismatch, Outlier and SectionDirection enter a tool's schema, so
# they stay short.
@dataclass(frozen=True)
class Group:
    """Statistics that fail if `mean_z` exceeds `limit` or one is far off. `passes` is null if unjudged."""

    name: str
    meaning: str
    mean_z: float | None
    limit: float | None
    n_statistics: int
    passes: bool | None
    role: Role  # whether the generator optimised these statistics


@dataclass(frozen=True)
class Degree:
    """Mean number of cells within 20 µm of a cell. `ratio` is edge corrected."""

    source: float
    replicates: float
    ratio: float | None  # replicates over source
    passes: bool | None  # None if not judged, or if out of bounds but within sampling error


@dataclass(frozen=True)
class Contact:
    """Fraction of `from_type` cells in contact with a `to_type` cell. Replicates span `low` to `high`.

    `requested` is the fraction that they must have, if contact_scale changed this contact.
    """

    from_type: str
    to_type: str
    rule: str
    source_cells: int  # of `from_type`
    source_in_contact: int
    replicate_cells: float  # mean over the replicates, as is the next
    replicate_in_contact: float
    source: float | None
    replicates: float | None
    low: float | None
    high: float | None
    ratio: float | None  # replicates over source
    z: float | None
    verdict: ContactVerdict
    requested: float | None = None


@dataclass(frozen=True)
class Mismatch:
    """One statistic's values and z-score."""

    statistic: str
    source: float
    replicates: float
    z: float


@dataclass(frozen=True)
class Outlier:
    """A replicate that fails individually."""

    name: str
    fault: str  # a description for the user


@dataclass(frozen=True)
class SectionDirection:
    """Virtual sections in one direction."""

    name: str
    n_sections: int
    mean_z: float | None
    limit: float | None
    passes: bool


@dataclass(frozen=True)
class PopulationSummary:
    """The cell population of one tissue, or the mean over several.

    Attributes
    ----------
    cells : float
        The number of cells.
    density_per_mm2 : float or None
        Cells per mm² of a flat window.
    packing_fraction : float or None
        The summed area or volume of the cells over that of the window, or None without radii.
    type_counts : dict
        The number of cells by type name.
    density_per_mm3 : float or None
        Cells per mm³ of a volume.
    """

    cells: float
    density_per_mm2: float | None
    packing_fraction: float | None
    type_counts: dict[str, float]
    density_per_mm3: float | None = None


@dataclass(frozen=True)
class Curve:
    """A summary function of the source, with the replicates' envelope.

    Attributes
    ----------
    types : tuple of str
        The two types of a cross-type L(r), or empty for g(r) of all cells.
    r : tuple of float
        Radii in µm. The other attributes have one value for each.
    source : tuple of float
    mean, low, high : tuple of float
        The pointwise mean, minimum and maximum over the replicates.
    """

    types: tuple[str, ...]
    r: Values
    source: Values
    mean: Values
    low: Values
    high: Values


@dataclass(frozen=True)
class Comparison:
    """The goodness of fit of replicates to their source.

    Attributes
    ----------
    passes : bool
        Whether there were enough cells to judge, and every acceptance rule holds.
    verdict : str
        The result in words, with what failed and what was not judged.
    notes : tuple of str
        Caveats for the user.
    n_replicates : int
    mean_z, limit : float or None
        The mean |z| over the judged spatial groups, and the largest value that passes. Both are None if
        there are too few cells.
    groups : tuple of Group
    degree : Degree
    contacts : tuple of Contact
    worst : tuple of Mismatch
        The statistic with the largest |z| in each group, for the groups where that is largest.
    outliers : tuple of Outlier
    variety : float or None
        The median standard deviation between replicates over the source's standard error. It is about 1 for
        independent samples, and None for a single replicate.
    divergence : float or None
        The mean relative error of the replicates' mean pair fractions.
    source, replicates : PopulationSummary
        For the replicates, their mean.
    curves : tuple of Curve
        L(r) for a few pairs of types, and then g(r).
    scope : str
        What the figures describe, such as "in 3D" or "in virtual sections normal to z". Empty if all
        tissues are flat.
    sections : tuple of SectionDirection
        If volumes were compared with a flat source, the outcome in each direction. The other figures are
        those of the first direction that fails, or else of the first.
    """

    passes: bool
    verdict: str
    notes: tuple[str, ...]
    n_replicates: int
    mean_z: float | None
    limit: float | None
    groups: tuple[Group, ...]
    degree: Degree
    contacts: tuple[Contact, ...]
    worst: tuple[Mismatch, ...]
    outliers: tuple[Outlier, ...]
    variety: float | None
    divergence: float | None
    source: PopulationSummary
    replicates: PopulationSummary
    curves: tuple[Curve, ...]
    scope: str = ""
    sections: tuple[SectionDirection, ...] = ()
