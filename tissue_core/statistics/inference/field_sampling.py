"""The sampling error of a contact fraction in imaging fields, measured on fields cut from real regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.statistics.summary.contact import TOUCHING_FACTOR, ContactRule
from tissue_core.window import Window

from .variance_components import find_imprecise_fractions

_CUTOUT_COUNT = 300  # per region and field size; enough for a variance to about 10%
_CANDIDATE_COUNT = 20 * _CUTOUT_COUNT  # positions tried, since tissue may fill little of its bounding box
_SEQUENCE_STEPS = (
    0.7548776662,
    0.5698402910,
)  # Roberts' R2 sequence, which has a lower discrepancy than random points
_MAX_SIMULATED_FIELDS = 32  # per patient; beyond that the variance falls as 1 / field_count
_BLOCKS_PER_SIDE = 4  # 16 blocks give each region's dispersion 15 degrees of freedom


@dataclass(frozen=True)
class FieldCounts:
    """Counts in several fields of one region.

    Attributes
    ----------
    cell_counts : ndarray, shape (n_fields,)
        Cells of the source type.
    contact_counts : ndarray, shape (n_fields,)
        Those in contact with the target type.
    """

    cell_counts: Floats
    contact_counts: Floats


@dataclass(frozen=True)
class SamplingError:
    """The sampling error of a patient's fraction, over all of the patient's fields.

    Attributes
    ----------
    binomial, spatial : float
        At a mean of m, the variance is `binomial` × m(1 - m) + `spatial` × m².
    usable_fraction : float
        The fraction of patients whose fields contain enough cells to be compared.
    """

    binomial: float
    spatial: float = 0.0
    usable_fraction: float = 1.0


@dataclass(frozen=True, eq=False)
class ContactPattern:
    """A region's cells of a source type, and their contacts with a target type.

    In a volume, contacts are found in 3D, and a field or block spans the whole depth, as a z-stack does.

    Attributes
    ----------
    window : Window
    xy : ndarray, shape (n_cells, 2)
        Positions of the source cells in µm, sorted by x.
    contact_indices : ndarray, shape (n_contacts,)
        Each contact's index into `xy`, ascending.
    target_xy : ndarray, shape (n_contacts, 2)
        Position of each contact's target cell, in µm.
    """

    window: Window
    xy: Floats
    contact_indices: Ints
    target_xy: Floats

    @classmethod
    def from_cells(
        cls, cells: Cells, window: Window, source_type: str, target_type: str, rule: ContactRule
    ) -> Self:
        """Find the contacts of one pair of types.

        Parameters
        ----------
        cells : Cells
            It may lack either type. It needs radii if `rule.touching`.
        window : Window
        source_type, target_type : str
            Type names.
        rule : ContactRule

        Returns
        -------
        ContactPattern
        """
        sources, targets = (
            np.flatnonzero(np.array([name == type_name for name in cells.names])[cells.types])
            for type_name in (source_type, target_type)
        )
        sources = sources[np.argsort(cells.xy[sources, 0], kind="stable")]
        radii = cells.radius if rule.touching else None
        cutoff = rule.radius if radii is None else 2 * TOUCHING_FACTOR * radii.max()
        # A record for each pair within the cutoff: "i" indexes `sources`, "j" `targets`; "v" is the distance.
        pairs = KDTree(cells.positions[sources]).sparse_distance_matrix(
            KDTree(cells.positions[targets]), cutoff, output_type="ndarray"
        )
        pairs = pairs[np.argsort(pairs["i"], kind="stable")]
        source_indices, target_indices = sources[pairs["i"]], targets[pairs["j"]]
        is_contact = source_indices != target_indices
        if radii is not None:
            is_contact &= pairs["v"] <= TOUCHING_FACTOR * (radii[source_indices] + radii[target_indices])
        return cls(window, cells.xy[sources], pairs["i"][is_contact], cells.xy[target_indices[is_contact]])

    def cut_fields(self, field_size: float) -> FieldCounts | None:
        """Count in square fields of side `field_size` µm, at quasi-random positions centred on tissue.

        A contact counts only if both cells lie in the field. In a region narrower than `field_size`, the
        field is a rectangle of the same area.

        Parameters
        ----------
        field_size : float
            In µm.

        Returns
        -------
        FieldCounts or None
            None if the field is not smaller than the region.
        """
        if field_size**2 >= self.window.area:
            return None
        origin, end = np.reshape(self.window.bounds, (2, 2))
        extent = end - origin
        shape = np.minimum(extent, np.maximum(field_size, field_size**2 / extent[::-1]))
        unit_positions = (0.5 + np.outer(np.arange(_CANDIDATE_COUNT), _SEQUENCE_STEPS)) % 1
        corners = origin + unit_positions * (extent - shape)
        is_on_tissue = self.window.contains(corners + shape / 2)
        corners = (corners[is_on_tissue] if is_on_tissue.any() else corners)[:_CUTOUT_COUNT]
        counts = np.array([self._count_in_box(corner, corner + shape) for corner in corners], float)
        cell_counts, contact_counts = counts[np.arange(_CUTOUT_COUNT) % len(counts)].T  # repeat if too few
        return FieldCounts(cell_counts, contact_counts)

    def count_blocks(self) -> FieldCounts:
        """Count in a grid of blocks over the region. Contacts across a block's edge count too."""
        x0, y0, x1, y1 = self.window.bounds
        cell_counts, contact_counts = (
            np.histogram2d(xy[:, 0], xy[:, 1], _BLOCKS_PER_SIDE, [(x0, x1), (y0, y1)])[0].ravel()
            for xy in (self.xy, self.xy[np.unique(self.contact_indices)])
        )
        return FieldCounts(cell_counts, contact_counts)

    def _count_in_box(self, low: Floats, high: Floats) -> tuple[int, int]:
        """Count the source cells between the corners `low` and `high`, and those with a contact there."""

        def find_inside(xy: Floats) -> Bools:
            return ((xy >= low) & (xy <= high)).all(axis=1)

        start, stop = np.searchsorted(self.xy[:, 0], [low[0], high[0]])
        is_inside = find_inside(self.xy[start:stop])
        contacts = slice(*np.searchsorted(self.contact_indices, [start, stop]))
        is_in_contact = np.zeros(stop - start, bool)
        is_in_contact[self.contact_indices[contacts][find_inside(self.target_xy[contacts])] - start] = True
        return int(is_inside.sum()), int((is_inside & is_in_contact).sum())


@dataclass(frozen=True)
class PilotRegion:
    """The counts of one real region.

    Attributes
    ----------
    cell_count : int
        Cells of the source type.
    area : float
        In mm².
    blocks : FieldCounts
        From `ContactPattern.count_blocks`.
    cutouts : dict
        The result of `ContactPattern.cut_fields`, by field size in µm.
    """

    cell_count: int
    area: float
    blocks: FieldCounts
    cutouts: dict[float, FieldCounts | None]


def estimate_dispersion(regions: Sequence[FieldCounts]) -> float:
    """Estimate the overdispersion of the contact fraction within regions.

    Parameters
    ----------
    regions : sequence of FieldCounts
        The counts by block of each region.

    Returns
    -------
    float
        The variance of the fraction between blocks over that of independent cells; at least 1.
    """
    observed = expected = 0.0
    for blocks in regions:
        if total := blocks.cell_counts.sum():
            fraction = blocks.contact_counts.sum() / total
            observed += np.square((blocks.contact_counts - fraction * blocks.cell_counts) / total).sum()
            expected += fraction * (1 - fraction) * (1 - np.square(blocks.cell_counts / total).sum()) / total
    return max(1.0, float(observed / expected)) if expected else 1.0


def estimate_sampling_error(
    regions: Sequence[PilotRegion], mean: float, dispersion: float, field_size: float, field_count: int
) -> SamplingError:
    """Estimate the sampling error of patients who are imaged in `field_count` fields.

    It is the error of a whole region, plus the variance between cut-outs where the field is smaller than
    the region. Where it is larger, the region's error is scaled by area.

    Parameters
    ----------
    regions : sequence of PilotRegion
        The pilot, with cut-outs of `field_size`.
    mean : float
        The pilot's mean fraction.
    dispersion : float
        From `estimate_dispersion`.
    field_size : float
        The side of a square field, in µm.
    field_count : int
        Fields per patient.

    Returns
    -------
    SamplingError
    """
    field_area = (field_size / 1000) ** 2
    inverse_counts = [
        (1 if region.cutouts[field_size] else region.area / field_area) / region.cell_count
        for region in regions
        if region.cell_count
    ]
    region_coefficient = min(1.0, dispersion * float(np.mean(inverse_counts))) / field_count
    cutouts = [counts for region in regions if (counts := region.cutouts[field_size])]
    if not cutouts:
        return SamplingError(region_coefficient)

    simulated_count = min(field_count, _MAX_SIMULATED_FIELDS)
    cell_counts, contact_counts = _pool_fields(cutouts, simulated_count)
    is_usable = cell_counts > 0
    is_usable[is_usable] = ~find_imprecise_fractions(contact_counts[is_usable], cell_counts[is_usable])
    if not contact_counts[is_usable].any():
        return SamplingError(region_coefficient, usable_fraction=0.0)
    region_indices = np.nonzero(is_usable)[0]
    fractions = contact_counts[is_usable] / cell_counts[is_usable]
    region_means = np.bincount(region_indices, fractions) / np.maximum(np.bincount(region_indices), 1)
    variance = float(np.mean((fractions - region_means[region_indices]) ** 2))
    # Contacts across a field's edge are lost, which lowers the mean that the variance is relative to.
    relative_variance = variance / min(mean, float(fractions.mean())) ** 2
    # Split the variance into its binomial part and the spatial remainder.
    binomial = min(float(np.mean(1 / cell_counts[is_usable])), relative_variance * mean / (1 - mean))
    spatial = max(0.0, relative_variance - binomial * (1 - mean) / mean)
    cutout_region_fraction = len(cutouts) / len(regions)
    scale = cutout_region_fraction * simulated_count / field_count
    usable_fraction = 1 - cutout_region_fraction * float(1 - is_usable.mean())
    return SamplingError(region_coefficient + scale * binomial, scale * spatial, usable_fraction)


def _pool_fields(cutouts: Sequence[FieldCounts], field_count: int) -> tuple[Floats, Floats]:
    """Sum `field_count` cut-outs of one region per simulated patient; shapes (n_regions, _CUTOUT_COUNT)."""
    indices = np.random.default_rng(0).permuted(np.tile(np.arange(_CUTOUT_COUNT), (field_count, 1)), axis=1)
    return (
        np.array([counts.cell_counts[indices].sum(axis=0) for counts in cutouts]),
        np.array([counts.contact_counts[indices].sum(axis=0) for counts in cutouts]),
    )
