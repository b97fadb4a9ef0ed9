"""How often the colocalisation test rejects at 5%, where its null is true and where contact was planted.

    uv run python benchmarks/colocalisation.py [--tissues 200] [--positions FILE]...

In `mixed` tissue the types are independent for each cell, so every null is true. In `patches` and `nests`
they are independent given the position, so the local null is true.

In `clusters`, CD8 and Tumor follow independent random fields, so the shift null is true; in `shared clusters`
they follow one field. In `planted` tissue, a fraction of the Stroma cells next to Tumor cells is converted to
CD8. The pair is CD8 to Tumor.

Each `--positions FILE`, a cell table in µm, adds the rows of clusters on the positions of its cells.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import cKDTree

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.significance import SIGNIFICANCE_LEVEL
from tissue_core.statistics.inference.colocalisation import assess_colocalisation
from tissue_core.statistics.inference.null_models import NullModelName
from tissue_core.synthetic import NEST_TYPE_NAMES, nests, uniform
from tissue_core.work import Work
from tissue_tools.readers import ReadOptions, read_region

SIDE_UM, CELL_COUNT, N_NULL = 800.0, 5_000, 199
CD8_TYPE, STROMA_TYPE, TUMOR_TYPE = range(3)
WAVE_COUNT = 20  # cosines in each random field, enough for it to be nearly Gaussian
FIELD_PADDING = 12  # pixels; the radius of the smoothing kernel


@cache
def make_uniform_cells() -> Cells:
    return uniform(0, CELL_COUNT, SIDE_UM)


def sample_patches(seed: int, length: float) -> Cells:
    """Sample types whose log odds are smooth random fields with a correlation length of `length` µm."""
    rng, xy = np.random.default_rng(seed), make_uniform_cells().xy
    phases = xy @ rng.normal(0, 1 / length, (3, 2, WAVE_COUNT)) + rng.uniform(
        0, 2 * np.pi, (3, 1, WAVE_COUNT)
    )
    log_odds = 1.2 * np.cos(phases).sum(axis=-1).T / np.sqrt(WAVE_COUNT / 2) + (0, 0.5, -0.5)
    return Cells(xy, (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=1), NEST_TYPE_NAMES)


def sample_mixed_types(seed: int) -> Cells:
    return Cells(
        make_uniform_cells().xy,
        np.random.default_rng(seed).choice(3, len(make_uniform_cells()), p=(0.3, 0.5, 0.2)),
        NEST_TYPE_NAMES,
    )


def sample_field(xy: Floats, length: float, rng: np.random.Generator) -> Floats:
    """Sample white noise smoothed with a Gaussian of `length` µm at `xy`, with unit variance."""
    pixels = ((xy - xy.min(axis=0)) / (length / 3)).astype(int) + FIELD_PADDING
    field = gaussian_filter(rng.normal(size=pixels.max(axis=0) + FIELD_PADDING), 3)
    return np.asarray(field[tuple(pixels.T)] / field.std())


def sample_clusters(
    seed: int, xy: Floats, length: float, fraction: float = 0.06, shared: bool = False
) -> Cells:
    """Assign `fraction` of the cells each to CD8 and Tumor, in random order, with log-Gaussian weights."""
    rng, types = np.random.default_rng([seed, 2]), np.full(len(xy), STROMA_TYPE)
    first_field = sample_field(xy, length, rng)
    fields = first_field, first_field if shared else sample_field(xy, length, rng)
    for code, field in zip(rng.permutation([CD8_TYPE, TUMOR_TYPE]), fields, strict=True):
        priority = np.where(types == STROMA_TYPE, 1.5 * field + rng.gumbel(size=len(xy)), -np.inf)
        types[np.argsort(-priority)[: round(fraction * len(xy))]] = code
    return Cells(xy, types, NEST_TYPE_NAMES)


def make_irregular_positions() -> Floats:
    """Return the positions of a disc of tissue with holes, whose density varies by a factor of 4."""
    rng, xy = np.random.default_rng(0), uniform(0, 20_000, 1_200).xy
    is_tissue = (np.linalg.norm(xy - 600, axis=1) < 600) & (sample_field(xy, 50, rng) < 0.6)
    return np.asarray(
        xy[is_tissue & (rng.random(len(xy)) < np.clip(0.7 + 0.4 * sample_field(xy, 60, rng), 0.25, 1))]
    )


def sample_attraction(seed: int, sample_tissue: Callable[[int], Cells], fraction: float) -> Cells:
    """Sample a tissue, and convert `fraction` of its Stroma cells within 10 µm of Tumor to CD8."""
    cells = sample_tissue(seed)
    is_near = cKDTree(cells.xy[cells.types == TUMOR_TYPE]).query(cells.xy)[0] <= 10
    is_converted = (
        is_near
        & (cells.types == STROMA_TYPE)
        & (np.random.default_rng([seed, 1]).random(len(cells)) < fraction)
    )
    return Cells(cells.xy, np.where(is_converted, CD8_TYPE, cells.types), NEST_TYPE_NAMES)


def print_row(
    name: str, sample_tissue: Callable[[int], Cells], null: NullModelName, tissue_count: int
) -> None:
    """Print the mean effect and the rejection rates over `tissue_count` tissues."""

    def assess_tissue(seed: int) -> list[float]:
        """Return three rejections (named pair, any pair, envelope), and the effect."""
        run_test = partial(
            assess_colocalisation, sample_tissue(seed), null=null, n_null=N_NULL, seed=seed, work=Work(1)
        )
        named, all_pairs = run_test([("CD8", "Tumor")]), run_test()
        p_values = [named.pairs[0].p_value, all_pairs.pairs[0].p_value, named.envelope.p_value]
        return [*(p <= SIGNIFICANCE_LEVEL for p in p_values), named.pairs[0].effect or 0]

    *rates, effect = np.mean([assess_tissue(seed) for seed in range(tissue_count)], axis=0)
    print(f"| {name} | {null} | {effect:.2f} |", " | ".join(f"{rate:.1%}" for rate in rates), "|", flush=True)


def print_cluster_rows(name: str, xy: Floats, tissue_count: int) -> None:
    sample = partial(sample_clusters, xy=xy)
    print_row(f"{name}, clusters of 40 µm", partial(sample, length=40), "region", tissue_count)
    for length in (15, 40, 100):
        print_row(f"{name}, clusters of {length} µm", partial(sample, length=length), "shift", tissue_count)
    print_row(
        f"{name}, clusters of 40 µm, 30% each",
        partial(sample, length=40, fraction=0.3),
        "shift",
        tissue_count,
    )
    for length in (15, 40):
        print_row(
            f"{name}, shared clusters of {length} µm",
            partial(sample, length=length, shared=True),
            "shift",
            tissue_count,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tissues", type=int, default=200)
    parser.add_argument("--positions", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    tissue_count = arguments.tissues
    standard_error = np.sqrt(SIGNIFICANCE_LEVEL * (1 - SIGNIFICANCE_LEVEL) / tissue_count)
    print(f"{tissue_count} tissues a row; a true 5% is measured within ±{2 * standard_error:.1%}\n")
    print("| Tissue | Null | Effect | CD8 to Tumor | Any pair | Envelope |")
    print("|---" * 6 + "|")
    sample_wide_patches = partial(sample_patches, length=60)
    print_cluster_rows("disc with holes", make_irregular_positions(), tissue_count)
    for path in arguments.positions:
        print_cluster_rows(
            path.name, read_region(str(path), ReadOptions(um_per_unit=1)).cells.xy, tissue_count
        )
    print_row("mixed", sample_mixed_types, "shift", tissue_count)
    print_row("mixed", sample_mixed_types, "region", tissue_count)
    print_row("mixed", sample_mixed_types, "local", tissue_count)
    print_row("patches of 60 µm", sample_wide_patches, "local", tissue_count)
    print_row("patches of 30 µm", partial(sample_patches, length=30), "local", tissue_count)
    print_row("nests with 12 µm margins", partial(nests, side=SIDE_UM), "local", tissue_count)
    for fraction in (0.05, 0.15):
        for null in ("shift", "region"):
            print_row(
                f"mixed, {fraction:.0%} planted",
                partial(sample_attraction, sample_tissue=sample_mixed_types, fraction=fraction),
                null,
                tissue_count,
            )
    for fraction in (0.15, 0.3):
        print_row(
            f"patches, {fraction:.0%} planted",
            partial(sample_attraction, sample_tissue=sample_wide_patches, fraction=fraction),
            "local",
            tissue_count,
        )


if __name__ == "__main__":
    main()
