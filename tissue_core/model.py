"""A fitted model: the source's cells, its window and a few parameters. Maps are derived where needed."""

from dataclasses import dataclass, replace

import numpy as np

from .array_types import Floats
from .cells import Cells
from .errors import TissueError
from .geometry.sections import Sectioning
from .homogeneity import HomogeneityAssessment
from .limits import MAX_COMPARTMENTS, MAX_RADIUS, MIN_CELLS, MIN_RADIUS
from .notes import Note
from .window import Window

PARAMETER_RANGES = {
    "spacing": (0.01, 1e5),
    "bandwidth": (1.0, 1e5),
    "kappa": (0.0, 1e8),
    "radius": (MIN_RADIUS, MAX_RADIUS),
    "patch_length": (1.0, 1e5),
    "patch_smoothness": (0.1, 100.0),
    "patch_correlation": (0.0, 1.0),
    "section_thickness": (0.1, 1e3),
}
_MAX_MAGNITUDE = 1e9  # of a coefficient or centroid; only a corrupt model file exceeds it


def check_range(name: str, value: float) -> None:
    """Validate a scalar parameter of the model.

    Parameters
    ----------
    name : str
        A key of `PARAMETER_RANGES`.
    value : float
        The parameter's value.

    Raises
    ------
    TissueError
        If `value` is NaN or out of range.
    """
    low, high = PARAMETER_RANGES[name]
    if not low <= value <= high:
        raise TissueError(f"{name} is {value:g}. It must be between {low:g} and {high:g}.")


def _check_magnitudes(name: str, values: tuple[float, ...]) -> None:
    """Raise TissueError if one of the `values` of the parameter `name` is NaN or implausibly large."""
    for value in values:
        if not abs(value) < _MAX_MAGNITUDE:
            raise TissueError(f"The model's {name} contain {value:g}, which is out of range. Fit it again.")


@dataclass(frozen=True)
class LayerCoordinate:
    """A scalar field that increases across the tissue's layers, or along its gradient.

    It is a quadratic in u, v and w, which run from -1 to 1 across the window's bounding box, so it scales
    with the window. Over the source it has mean 0 and standard deviation 1.

    Parameters
    ----------
    coefficients : tuple of float
        Coefficients of 1, u, v, u², uv and v². Those of a volume continue with w, uw, vw and w².
    strength : float
        From 0 to 1: how strongly replicates keep each tissue composition at its value of the coordinate.
    """

    coefficients: tuple[float, ...] = (0, 0, 0, 0, 0, 0)
    strength: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.strength <= 1:
            raise TissueError(
                f"The model's layer strength is {self.strength:g}, which is not from 0 to 1. Fit it again."
            )
        if len(self.coefficients) not in (6, 10):
            raise TissueError(
                f"The model has {len(self.coefficients)} layer coefficients, not 6 or 10. Fit it again."
            )
        _check_magnitudes("layer coefficients", self.coefficients)

    def evaluate(self, u: Floats, v: Floats, w: Floats | float = 0.0) -> Floats:
        """Evaluate the quadratic.

        Parameters
        ----------
        u, v, w : ndarray
            Broadcastable x, y and z positions, scaled to run from -1 to 1 across the window.

        Returns
        -------
        ndarray
            Broadcastable with the arguments. The coordinate of a flat source does not depend on `w`.
        """
        constant, c_u, c_v, c_uu, c_uv, c_vv, *volume_coefficients = self.coefficients
        value = constant + u * (c_u + c_uu * u + c_uv * v) + v * (c_v + c_vv * v)
        if volume_coefficients:
            c_w, c_uw, c_vw, c_ww = volume_coefficients
            value = value + w * (c_w + c_uw * u + c_vw * v + c_ww * w)
        return np.asarray(value)


@dataclass(frozen=True)
class Parameters:
    """The fitted parameters of a model.

    Parameters
    ----------
    seed : int
        The random seed of the fit.
    spacing : float
        Median cell spacing in µm.
    bandwidth : float
        Kernel bandwidth of the intensity maps in µm.
    kappa : float
        Hard-core factor: cells i and j are normally at least ``kappa * (r_i + r_j)`` apart.
    radius : float
        Median cell radius in µm, which every cell gets if the source has no sizes.
    compartment_centroids : tuple of tuple of float, shape (n_compartments, n_types)
        Mean intensity of each compartment, in cells per pixel.
    patch_length, patch_smoothness, patch_correlation : float
        Correlation length in µm, smoothness and mutual correlation of the Matérn fields of
        ``refine=False``. They are calibrated by simulation, and are not measurements of the tissue.
    has_density_trend : bool
        Whether the density has a linear trend across the window.
    has_dominant_component : bool
        Whether a compartment is a single connected component on the scale of the window.
    layer_coordinate : LayerCoordinate
        The direction and strength of layers or a gradient.
    homogeneity : HomogeneityAssessment or None
        The result of the homogeneity test, or None if it was skipped.
    section_thickness : float or None
        The depth in µm of tissue whose cell centres a flat source holds, if the user gave it.
    """

    seed: int
    spacing: float
    bandwidth: float
    kappa: float
    radius: float
    compartment_centroids: tuple[tuple[float, ...], ...]
    patch_length: float
    patch_smoothness: float
    patch_correlation: float
    has_density_trend: bool
    has_dominant_component: bool
    layer_coordinate: LayerCoordinate
    homogeneity: HomogeneityAssessment | None
    section_thickness: float | None = None

    def __post_init__(self) -> None:
        for name in PARAMETER_RANGES:
            if (value := getattr(self, name)) is not None:
                check_range(name, value)
        if self.seed < 0:
            raise TissueError(f"The model's seed is {self.seed}, which is negative. Fit it again.")
        if not 0 < len(self.compartment_centroids) <= MAX_COMPARTMENTS:
            raise TissueError(
                f"The model has {len(self.compartment_centroids)} compartments, not 1 to {MAX_COMPARTMENTS}. "
                "Fit it again."
            )
        for centroid in self.compartment_centroids:
            _check_magnitudes("compartment centroids", centroid)


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that a generator needs to make replicates of one region.

    Parameters
    ----------
    cells : Cells
        The source's cells, including any outside the window.
    window : Window
        The area or volume that replicates fill.
    parameters : Parameters
        The parameters fitted to `cells`.
    """

    cells: Cells
    window: Window
    parameters: Parameters

    def __post_init__(self) -> None:
        if len(self.cells) < MIN_CELLS:
            raise TissueError(
                f"The model has {len(self.cells)} cells; at least {MIN_CELLS} are needed. Fit it again."
            )
        for centroid in self.parameters.compartment_centroids:
            if len(centroid) != len(self.cells.names):
                raise TissueError(
                    f"The model's parameters are for {len(centroid)} cell types, but its cells have "
                    f"{len(self.cells.names)}. Fit it again."
                )

    @property
    def is_homogeneous(self) -> bool:
        """Whether the homogeneity test was run, and detected no departure from homogeneity."""
        assessment = self.parameters.homogeneity
        return assessment is not None and assessment.is_homogeneous

    @property
    def cells_with_radii(self) -> Cells:
        """The source's cells. If they have no sizes, they get the radius that replicates use."""
        if self.cells.radius is not None:
            return self.cells
        return replace(self.cells, radius=np.full(len(self.cells), self.parameters.radius))

    @property
    def sectioning(self) -> Sectioning:
        """How a flat source samples the tissue that it was cut from."""
        return Sectioning.from_cells(self.cells, self.parameters.section_thickness)

    @property
    def flags(self) -> tuple[Note, ...]:
        """Notes for the user on how this region is replicated."""
        notes = []
        if self.cells.radius is None:
            text = (
                f"The source has no cell sizes. Every cell gets a radius of {self.parameters.radius:.3g} µm, "
                "half the median distance to the nearest cell."
            )
            notes.append(Note("no_sizes", text))
        if not self.cells.is_volume and self.cells.z is not None and (z_range := float(np.ptp(self.cells.z))):
            text = (
                f"z spans {z_range:.3g} µm, which is too thin for a volume. The model is flat, and ignores z."
            )
            notes.append(Note("z_ignored", text))
        if outside_count := int((~self.window.contains(self.cells.positions)).sum()):
            text = f"Stray cells outside the window: {outside_count}. Replicates place them inside it."
            notes.append(Note("cells_outside_window", text))
        if self.parameters.layer_coordinate.strength > 0.5:
            text = "Layers or a gradient run across the window. Replicates keep their order."
            notes.append(Note("layered", text))
        return tuple(notes)
