"""Point processes that simulate tissues, so that independent samples are known to match one another.

Each `sample_*` function takes a random seed and the side of a square region in µm, and returns its cells.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import cKDTree

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.synthetic import nests, uniform

type Process = Callable[[int, float], Cells]


def sample_even(seed: int, side: float) -> Cells:
    """Randomly added discs with independent types."""
    return uniform(seed, int(side**2 / 250), side)


def sample_glands(seed: int, side: float) -> Cells:
    """Round lumens that do not overlap, each lined by epithelium, in loose stroma with immune cells."""
    rng, discs = _sample_packing(seed, side)
    distance = _compute_signed_distance(discs.xy, *_sample_disjoint_discs(rng, side, 150, (22, 38), gap=25))
    types = np.select([distance < 12, rng.random(len(discs)) < 0.25], [0, 1], 2)
    return _make_tissue(
        discs, types, (distance > 0) & (rng.random(len(discs)) < np.where(distance < 12, 1, 0.5))
    )


def sample_layers(seed: int, side: float) -> Cells:
    """Five wavy layers of unequal density, with one type scattered through them."""
    rng, discs = _sample_packing(seed, side)
    height = (
        discs.xy[:, 1] + 12 * _sample_gaussian_field(rng, discs.xy, 90) + rng.normal(0, 6, len(discs))
    ) / side
    layer = np.digitize(height, (0.15, 0.4, 0.48, 0.75))
    is_retained = rng.random(len(discs)) < np.array([0.3, 0.8, 1, 0.6, 0.8])[layer]
    return _make_tissue(discs, np.where(rng.random(len(discs)) < 0.2, 5, layer), is_retained)


def sample_patches(seed: int, side: float) -> Cells:
    """Sixteen types, from a third of the cells to one in 500, each following its own smooth random field."""
    rng, discs = _sample_packing(seed, side)
    log_weights = [
        0.9 * _sample_gaussian_field(rng, discs.xy, 30 + 10 * (k % 4)) - 0.35 * k for k in range(16)
    ]
    types = (np.transpose(log_weights) + rng.gumbel(size=(len(discs), 16))).argmax(axis=1)
    return _make_tissue(
        discs, types, rng.random(len(discs)) < 0.8 + 0.15 * _sample_gaussian_field(rng, discs.xy, 50)
    )


def sample_villi(seed: int, side: float) -> Cells:
    """Winding islands of tissue in empty space, with an epithelium around a mixed core."""
    rng, discs = _sample_packing(seed, side)
    height = _sample_gaussian_field(rng, discs.xy, 25, single_wavelength=True)
    return _make_tissue(discs, np.where(height < 0.5, 0, rng.integers(1, 4, len(discs))), height > 0)


def sample_follicles(seed: int, side: float) -> Cells:
    """Follicles with a centre, a mantle and a rim, in a mixed pulp with rare cells in small clumps."""
    rng, discs = _sample_packing(seed, side)
    distance = _compute_signed_distance(
        discs.xy, *_sample_disjoint_discs(rng, side, 30, (50, 90), gap=20)
    ) + rng.normal(0, 4, len(discs))
    pulp = rng.choice([3, 4, 5], len(discs), p=(0.6, 0.35, 0.05))
    types = np.select([distance < -35, distance < -10, distance < 0], [0, 1, 2], pulp)
    types[(_sample_gaussian_field(rng, discs.xy, 12) > 2.2) & (distance > 0)] = 6
    return _make_tissue(discs, types, rng.random(len(discs)) < np.where(distance < 0, 1, 0.75))


def sample_fibres(seed: int, side: float) -> Cells:
    """Tumour in parallel strands between sparse fibroblasts, with a random direction for each sample."""
    rng, discs = _sample_packing(seed, side)
    rotated = discs.xy @ (1, 1j) * np.exp(2j * np.pi * rng.random())
    is_in_strand = _sample_gaussian_field(rng, np.column_stack([rotated.real / 5, rotated.imag]), 14) > 0.2
    types = np.where(rng.random(len(discs)) < np.where(is_in_strand, 0.03, 0.3), 2, is_in_strand)
    return _make_tissue(discs, types, rng.random(len(discs)) < np.where(is_in_strand, 1, 0.4))


def sample_clumps(seed: int, side: float) -> Cells:
    """A Thomas process of three types, without sizes or a hard core."""
    rng = np.random.default_rng(seed)
    parents = rng.uniform(-60, side + 60, (rng.poisson((side + 120) ** 2 / 3000), 2))
    parent = rng.integers(len(parents), size=rng.poisson(15 * len(parents)))
    xy = parents[parent] + rng.normal(0, 15, (len(parent), 2))
    return Cells(xy, parent % 3, ("0", "1", "2")).select(((xy > 0) & (xy < side)).all(axis=1))


def sample_ducts(seed: int, side: float) -> Cells:
    """Filled ducts of many sizes with a basal layer, and lymphocytes that thin out away from them."""
    rng, discs = _sample_packing(seed, side)
    distance = _compute_signed_distance(discs.xy, *_sample_disjoint_discs(rng, side, 70, (18, 60), gap=15))
    is_lymphocyte = rng.random(len(discs)) < 0.1 + 0.5 * np.exp(-np.abs(distance) / 20)
    types = np.select([distance < -8, distance < 0, is_lymphocyte], [0, 1, 2], 3)
    return _make_tissue(discs, types, rng.random(len(discs)) < np.where(distance < 0, 0.95, 0.55))


def sample_lobules(seed: int, side: float) -> Cells:
    """Voronoi lobules with a rim and a core, separated by thin septa that hold few cells."""
    rng, discs = _sample_packing(seed, side)
    centres = rng.uniform(-200, side + 200, (rng.poisson((side + 400) ** 2 / 130**2), 2))
    distance = np.diff(cKDTree(centres).query(discs.xy, 2)[0])[:, 0] / 2 + rng.normal(0, 2, len(discs))
    types = np.where(rng.random(len(discs)) < 0.1, 3, np.digitize(distance, (6, 24)))
    return _make_tissue(discs, types, rng.random(len(discs)) < np.where(distance < 6, 0.3, 0.95))


def sample_vessels(seed: int, side: float) -> Cells:
    """Small vessels, each with a wall and a cuff, in a tumour that is necrotic far from any."""
    rng, discs = _sample_packing(seed, side)
    distance = _compute_signed_distance(discs.xy, *_sample_disjoint_discs(rng, side, 90, (6, 16), gap=20))
    is_in_cuff = rng.random(len(discs)) < np.where(distance < 25, 0.4, 0.05)
    types = np.select([distance < 8, is_in_cuff, distance < 65], [0, 1, 2], 3)
    return _make_tissue(
        discs, types, (distance > 0) & (rng.random(len(discs)) < np.where(distance < 65, 0.9, 0.4))
    )


def sample_front(seed: int, side: float) -> Cells:
    """A ragged invasive front across the square, with T cells along it and macrophages in the stroma."""
    rng, discs = _sample_packing(seed, side)
    front_distance = discs.xy[:, 0] - side / 2 + 30 * _sample_gaussian_field(rng, discs.xy, 30)
    uniform_draws = rng.random(len(discs))
    types = np.select(
        [
            uniform_draws < 0.04 + 0.4 * np.exp(-((front_distance / 40) ** 2)),
            front_distance < 0,
            uniform_draws > 0.75,
        ],
        [0, 1, 2],
        3,
    )
    return _make_tissue(discs, types, rng.random(len(discs)) < np.where(front_distance < 0, 0.95, 0.6))


def sample_tubes(seed: int, side: float) -> Cells:
    """Crypts cut obliquely: long parallel lumens with goblet cells in their walls, in a dense lamina."""
    rng, discs = _sample_packing(seed, side)
    centres, radii = _sample_disjoint_discs(rng, side, 500, (9, 14), gap=16)
    distance = _compute_signed_distance(discs.xy * (1, 0.4), centres, radii)
    types = np.where(distance < 7, rng.random(len(discs)) < 0.3, rng.integers(2, 6, len(discs)))
    return _make_tissue(
        discs, types, (distance > 0) & (rng.random(len(discs)) < np.where(distance < 7, 1, 0.7))
    )


def sample_islets(seed: int, side: float) -> Cells:
    """Islets with a core and a mantle, in uniform acinar tissue with a few scattered immune cells."""
    rng, discs = _sample_packing(seed, side)
    distance = _compute_signed_distance(
        discs.xy, *_sample_disjoint_discs(rng, side, 25, (25, 55), gap=10)
    ) + rng.normal(0, 5, len(discs))
    types = np.select([distance < -12, distance < 0, rng.random(len(discs)) < 0.04], [0, 1, 2], 3)
    return _make_tissue(discs, types, rng.random(len(discs)) < 0.9)


# The acceptance rules were tuned on the first set, and only evaluated on the second.
TUNING_PROCESSES: dict[str, Process] = {"nests": nests} | {
    f.__name__: f
    for f in (
        sample_even,
        sample_glands,
        sample_layers,
        sample_patches,
        sample_villi,
        sample_follicles,
        sample_fibres,
        sample_clumps,
        sample_lobules,
        sample_vessels,
    )
}
HELD_OUT_PROCESSES: dict[str, Process] = {
    process.__name__.removeprefix("sample_"): process
    for process in (sample_ducts, sample_front, sample_tubes, sample_islets)
}


def _sample_packing(seed: int, side: float) -> tuple[np.random.Generator, Cells]:
    """Return a random generator, and an independent jammed packing of discs."""
    return np.random.default_rng([seed, 1]), uniform(seed, 10**7, side)


def _make_tissue(discs: Cells, types: Ints, is_retained: Bools) -> Cells:
    """Assign `types` to the discs, and select the retained ones."""
    return Cells.from_labels(discs.xy, types, discs.radius).select(is_retained)


def _sample_gaussian_field(
    rng: np.random.Generator, xy: Floats, length: float, single_wavelength: bool = False
) -> Floats:
    """Evaluate at `xy` a unit-variance Gaussian field of correlation `length`, as a sum of 64 plane waves."""
    wave_vectors = rng.normal(size=(2, 64))
    wave_vectors *= (1.5 / np.hypot(*wave_vectors) if single_wavelength else 1) / length
    return np.asarray(np.cos(xy @ wave_vectors + rng.uniform(0, 2 * np.pi, 64)).sum(axis=1) / np.sqrt(32))


def _sample_disjoint_discs(
    rng: np.random.Generator, side: float, per_mm2: float, radii: tuple[float, float], gap: float
) -> tuple[Floats, Floats]:
    """Draw `per_mm2` discs, and return the centres and radii of those at least `gap` from earlier ones."""
    candidate_count, discs = rng.poisson(per_mm2 * ((side + 200) / 1e3) ** 2), np.empty((0, 3))
    for disc in rng.uniform((-100, -100, radii[0]), (side + 100, side + 100, radii[1]), (candidate_count, 3)):
        if (np.hypot(*(discs - disc).T[:2]) > discs[:, 2] + disc[2] + gap).all():
            discs = np.vstack([discs, disc])
    return discs[:, :2], discs[:, 2]


def _compute_signed_distance(xy: Floats, centres: Floats, radii: Floats) -> Floats:
    """Return the signed distance to the nearest disc's boundary, which is negative inside."""
    centre_distances, indices = cKDTree(centres).query(xy, 3)
    return np.asarray((centre_distances - np.append(radii, 0)[indices]).min(axis=1))
