"""Serial virtual sections: a flat view of every cell of a volume, for statistics defined in a section."""

import numpy as np
from scipy.spatial.transform import Rotation

from tissue_core.array_types import Floats
from tissue_core.cells import Cells

SECTION_GAP_UM = 300.0  # between the sections in the plane; more than the radius of a cell's neighbourhood
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def sample_section_normals(count: int, rng: np.random.Generator) -> Floats:
    """Return evenly spread unit vectors: a randomly rotated Fibonacci hemisphere; shape (`count`, 3)."""
    z, angles = (np.arange(count) + 0.5) / count, GOLDEN_ANGLE * np.arange(count)
    normals = np.column_stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z])
    return np.asarray(Rotation.random(rng=rng).apply(normals))


def cut_serial_sections(volume: Cells, normal: Floats, thickness: float) -> Cells:
    """Cut a whole volume into parallel sections, and arrange them in one plane, far apart.

    Parameters
    ----------
    volume : Cells
    normal : ndarray, shape (3,)
        The sections' unit normal.
    thickness : float
        The depth in µm of tissue whose cell centres one section holds.

    Returns
    -------
    Cells
        The cells of `volume` in the same order, as a flat tissue.
    """
    # The first axis is horizontal, so that the narrow sections of a slab run along x.
    azimuth = np.arctan2(normal[1], normal[0])
    horizontal = np.array([-np.sin(azimuth), np.cos(azimuth), 0])
    basis = np.array([horizontal, np.cross(normal, horizontal), normal])
    x, y, heights = np.einsum("nk,ak->an", volume.positions - volume.positions.mean(axis=0), basis)
    sections = ((heights - heights.min()) / thickness).astype(int)

    section_count = sections.max() + 1
    y -= (np.bincount(sections, y) / np.bincount(sections).clip(min=1))[sections]
    half_widths = np.zeros(section_count)
    np.maximum.at(half_widths, sections, np.abs(y) + SECTION_GAP_UM / 2)
    centres = 2 * np.cumsum(half_widths) - half_widths
    return volume.with_positions(np.column_stack([x, y + centres[sections]]))
