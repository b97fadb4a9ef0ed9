"""The settings of replicate generation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from .errors import TissueError
from .recipe_bounds import check_setting_bounds

LayoutName = Literal["resample", "copy", "uniform", "random"]
EVEN_PLACEMENT = "even"  # the value in `place_like` that distributes a new type uniformly


@dataclass(frozen=True)
class Recipe:
    """The settings that all replicates of an ensemble have in common.

    Parameters
    ----------
    layout : {"resample", "copy", "uniform", "random"}
        "resample" draws a new large-scale arrangement, and "copy" keeps the source's. The other two pack
        cells uniformly, with types fitted to the source's pair counts ("uniform") or permuted ("random").
    refine : bool
        Whether to use patch synthesis and reconstruction, rather than the scaffold method.
    variation : float
        At 0, every refined replicate targets the source's statistics. At 1, the targets vary as the
        statistics of independent samples would.
    thickness : float
        Range of the z coordinates in µm; 0 for a flat replicate.
    composition_weight : float
        Weight of the local composition in label annealing, which runs only without refinement.
    width, height : float, optional
        Size in µm of a rectangular window, which is filled at the source's densities.
    type_counts : mapping of str to int, optional
        New counts for the named types, as counted in the source's window.
    place_like : mapping of str to str, optional
        For each type in `type_counts` that the source lacks, the source type whose positions it imitates,
        or "even".
    contact_from, contact_to : str, optional
        The pair of types for `contact_scale`.
    contact_scale : float, optional
        Factor on the fraction of `contact_from` cells that have a `contact_to` cell within 10 µm.
    depth : float, optional
        The z extent in µm of a volume, which is filled at the source's density. The source may be flat.
    z_elongation : float
        Factor by which the structures of a volume from a flat source are stretched along z.

    Raises
    ------
    TissueError
        If a setting is out of range, or conflicts with another.
    """

    layout: LayoutName = "resample"
    refine: bool = True
    variation: float = 1.0
    thickness: float = 0.0
    composition_weight: float = 4.0
    width: float | None = None
    height: float | None = None
    type_counts: Mapping[str, int] | None = None
    place_like: Mapping[str, str] | None = None
    contact_from: str | None = None
    contact_to: str | None = None
    contact_scale: float | None = None
    depth: float | None = None
    z_elongation: float = 1.0

    def __post_init__(self) -> None:
        if self.layout not in get_args(LayoutName):
            raise TissueError(
                f"layout is {self.layout!r}. It must be one of {', '.join(get_args(LayoutName))}."
            )
        check_setting_bounds(vars(self))
        for name, length in (("width", self.width), ("height", self.height)):
            if length is not None and self.layout == "copy":
                raise TissueError(
                    f"{name} is {length:g}, but layout='copy' fits only the source's window. "
                    "Use layout='resample'."
                )
        if self.depth is None and self.z_elongation != 1:
            raise TissueError(
                f"z_elongation is {self.z_elongation:g}, which applies to a volume. Give depth."
            )
        if self.depth is not None and self.thickness:
            raise TissueError(
                f"thickness is {self.thickness:g} and depth is {self.depth:g}. Give depth alone for a "
                "volume, or thickness alone for a flat tissue with random z."
            )
        for name in self.place_like or {}:
            if name not in (self.type_counts or {}):
                raise TissueError(f"place_like names {name!r}, which has no count. Add it to type_counts.")
        if self.contact_scale is not None and not (self.contact_from and self.contact_to):
            raise TissueError(
                f"contact_scale is {self.contact_scale:g}, and needs a pair of types. "
                "Give contact_from and contact_to."
            )

    @property
    def uses_refinement(self) -> bool:
        """Whether replicates are refined. Uniform layouts never are, since that would restore structure."""
        return self.refine and self.layout not in ("uniform", "random")

    @property
    def is_resized(self) -> bool:
        """Whether replicates fill a rectangle other than the source's window, in x and y."""
        return self.width is not None or self.height is not None
