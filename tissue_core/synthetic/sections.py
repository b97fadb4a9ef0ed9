"""Sections of a volume, and the naive volumes made of sections, which a comparison must reject."""

from dataclasses import replace

import numpy as np

from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning


def cut_section(volume: Cells, z: float, thickness: float) -> Cells:
    """Return as a flat tissue the cells of `volume` whose centres are within `thickness` / 2 µm of `z`."""
    sectioning = Sectioning(thickness, is_default=False, size_factor=1.0, large_radius=np.inf)
    return sectioning.cut(volume, np.array([0, 0, z]), np.eye(3))


def extrude_section(section: Cells, depth: float, thickness: float, rng: np.random.Generator) -> Cells:
    """Repeat a flat `section` every `thickness` µm up to `depth`, with random z and 1 µm of jitter in xy."""
    slab_indices, cell_indices = np.indices((round(depth / thickness), len(section))).reshape(2, -1)
    cells = section.select(cell_indices)
    z = thickness * (slab_indices + rng.random(len(cells)))
    return cells.with_positions(np.column_stack([cells.xy + rng.normal(0, 1, cells.xy.shape), z]))


def shuffle_sections(volume: Cells, thickness: float, rng: np.random.Generator) -> Cells:
    """Cut `volume` into sections of `thickness` µm normal to z, and stack them in a random order."""
    z = volume.positions[:, 2]
    slab_indices, offsets = np.divmod(z - z.min(), thickness)
    # The last slab is thinner than the others, so it stays on top.
    last_index = int(slab_indices.max())
    new_indices = np.append(rng.permutation(last_index), last_index)[slab_indices.astype(int)]
    return replace(volume, z=z.min() + thickness * new_indices + offsets)
