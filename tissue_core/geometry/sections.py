"""Stereology: how a section samples a volume, and virtual sections that sample a volume in the same way.

A section holds the cells whose centres lie in a slab. Its cells per area are therefore the tissue's cells
per volume times the slab's thickness (Abercrombie 1946). If its sizes are those of profiles in one plane,
they are below the cells' true sizes (Wicksell 1925).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats
from tissue_core.cells import Cells

from .large_cells import compute_large_threshold
from .spacing import MAX_SAMPLE_SIZE, estimate_spacing

MIN_STACK_DEPTH = 2.0  # cell spacings in 3D; a thinner z range is one section
MIN_TYPE_SIZE = 30  # cells from which a type's variance of sizes is estimated


def measure_z_extent(xy: Floats, z: Floats) -> float:
    """Return the range in µm of the central 98% of `z` about a fitted plane, as a section may be tilted."""
    points = np.column_stack([xy, z])[:: 1 + len(z) // MAX_SAMPLE_SIZE]
    points -= points.mean(axis=0)
    residuals = points[:, 2] - points[:, :2] @ np.linalg.lstsq(points[:, :2], points[:, 2])[0]
    return float(np.ptp(np.percentile(residuals, [1, 99])))


def is_stack(cells: Cells) -> bool:
    """Return whether the z coordinates of `cells` span more than one section could."""
    if cells.z is None or len(cells) < 3 or not np.isfinite(cells.z).all():
        return False
    spacing = estimate_spacing(np.column_stack([cells.xy, cells.z]))
    return measure_z_extent(cells.xy, cells.z) > MIN_STACK_DEPTH * spacing


@dataclass(frozen=True)
class Sectioning:
    """The relation between one section and the volume that it was cut from.

    Attributes
    ----------
    thickness : float
        The depth in µm of tissue whose cell centres the section holds.
    is_default : bool
        Whether `thickness` was derived from the cells' sizes.
    size_factor : float
        A cell's true radius over its radius in the section.
    large_radius : float
        In µm in the section. A larger cell is seen from as far as its radius, however thin the section.
    """

    thickness: float
    is_default: bool
    size_factor: float
    large_radius: float

    @classmethod
    def from_cells(cls, section: Cells, thickness: float | None = None) -> Self:
        """Estimate the relation for a flat tissue.

        Parameters
        ----------
        section : Cells
        thickness : float, optional
            In µm. The default is twice the root-mean-square radius. That is exact for a thin section of
            equal spheres in which profiles down to half the true radius are detected. Without radii, it is
            the median distance to the nearest cell.

        Returns
        -------
        Sectioning
        """
        if section.radius is None:
            sample = section.xy[:: 1 + len(section) // MAX_SAMPLE_SIZE]
            distances = cKDTree(section.xy, balanced_tree=False).query(sample, 2)[0][:, 1]
            return cls(
                thickness or round(max(float(np.median(distances)), 0.1), 2), not thickness, 1.0, np.inf
            )

        large_radius = compute_large_threshold(section.types, section.radius)
        small = section.select(section.radius <= large_radius)
        assert small.radius is not None
        diameter = 2 * float(np.sqrt(np.mean(small.radius**2)))
        used_thickness = thickness or round(max(diameter, 0.1), 2)
        return cls(
            used_thickness,
            not thickness,
            _estimate_size_factor(small, diameter, used_thickness),
            large_radius,
        )

    def convert_spacing(self, section_spacing: float) -> float:
        """Return the cell spacing in µm of the volume, from that of the section."""
        return float(np.cbrt(section_spacing**2 * self.thickness))

    def compute_capture_depths(self, section_radius: Floats) -> Floats:
        """Return the depth in µm over which the section captures a cell of each `section_radius`."""
        is_large = section_radius > self.large_radius
        return np.where(is_large, np.maximum(2 * section_radius, self.thickness), self.thickness)

    def cut(self, volume: Cells, origin: Floats, basis: Floats) -> Cells:
        """Cut a virtual section.

        Parameters
        ----------
        volume : Cells
        origin : ndarray, shape (3,)
            A point in the section's middle plane, in µm.
        basis : ndarray, shape (3, 3)
            Orthonormal rows: the section's x axis, its y axis, and its normal.

        Returns
        -------
        Cells
            Flat, with positions relative to `origin`, and with the radii that a real section would show.
        """
        offsets = np.einsum("nk,ak->na", volume.positions - origin, basis)
        radius = None if volume.radius is None else volume.radius / self.size_factor
        depths = self.thickness if radius is None else self.compute_capture_depths(radius)
        is_captured = np.abs(offsets[:, 2]) < depths / 2
        section = volume.select(is_captured).with_positions(offsets[is_captured, :2])
        return section if radius is None else replace(section, radius=radius[is_captured])


def _estimate_size_factor(section: Cells, diameter: float, thickness: float) -> float:
    """Return the true radius over the radius in the section, or 1 if the radii cannot be those of profiles.

    A cell that is cut at a distance h from its centre shows r² = R² - h². In a section thicker than
    `diameter`, only some cells are cut. If a type's r² varies less than h² alone would, its radii were
    measured in another way, for example in 3D.
    """
    assert section.radius is not None
    cap_depth = min(thickness, diameter)  # h is uniform within half of this, for the cells that are cut
    cut_fraction = cap_depth / thickness
    mean_square = cut_fraction * cap_depth**2 / 12
    variance = cut_fraction * cap_depth**4 / 80 - mean_square**2  # of h², for a cell of average size

    squared_radii = section.radius**2
    counts = np.maximum(section.counts, 1)
    means = np.bincount(section.types, squared_radii, len(counts)) / counts
    relative_variances = (
        np.bincount(section.types, (squared_radii / means[section.types] - 1) ** 2, len(counts)) / counts
    )
    weights = counts * (counts >= min(MIN_TYPE_SIZE, counts.max()))
    if np.average(relative_variances, weights=weights) * (diameter / 2) ** 4 < variance:
        return 1.0
    return round(float(np.sqrt(1 + mean_square / (diameter / 2) ** 2)), 4)
