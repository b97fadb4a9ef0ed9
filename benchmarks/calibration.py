"""Error rates of the comparison and of the homogeneity test, on simulated tissues.

    uv run python benchmarks/calibration.py [comparison | volumes | homogeneity] [--seed N] [--sets N]
        [--side µm] [--depth µm]

Prints Markdown tables of the fraction of replicate sets that pass, and of the fraction of regions in which a
departure from homogeneity is detected.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from processes import HELD_OUT_PROCESSES, TUNING_PROCESSES, Process

from tissue_core.cells import Cells
from tissue_core.geometry.sections import Sectioning
from tissue_core.homogeneity import assess_homogeneity
from tissue_core.outline import outline
from tissue_core.statistics import compare
from tissue_core.synthetic import glands, nests, tubes, uniform
from tissue_core.synthetic.sections import cut_section, extrude_section, shuffle_sections

POOL_SIZE = 40  # samples of each process, from which the sets are drawn
SET_SIZE = 10
CORRUPTION_INTERVAL = 4  # every fourth source also gets corrupted sets: few show a pass rate near 0
AREA_PER_NEST_UM2 = 32e3
NEST_RADIUS_UM = 45
VOLUME_PROCESSES = {"Nests": nests, "Acini": glands, "Tubes": tubes}
VOLUME_SET_SIZE = 3
SECTION_THICKNESS_UM = 8.0


def iter_replicate_sets(
    source: Cells, samples: list[Cells], include_corrupted: bool, rng: np.random.Generator
) -> Iterator[tuple[str, list[Cells]]]:
    """Yield named sets of replicates: independent `samples`, and optionally sets that must fail."""
    *intact, last = samples
    yield "10 independent samples", samples
    yield "1 independent sample", [last]
    if include_corrupted:
        yield "Jittered copies", [replace(source, xy=source.xy + rng.normal(0, 0.5, source.xy.shape))] * 2
        yield "1 of 10 shuffled", [*intact, replace(last, types=rng.permutation(last.types))]
        yield "1 of 10 thinned by 40%", [*intact, last.select(rng.random(len(last)) < 0.6)]


def run_comparisons(process: Process, args: argparse.Namespace) -> dict[str, list[bool]]:
    """Return whether each set passes, by kind of set, for `args.sets` sources from `process`."""
    rng = np.random.default_rng(args.seed)
    outcomes = defaultdict(list)
    pool = [process(1000 * args.seed + index, args.side) for index in range(max(POOL_SIZE, args.sets))]
    for source_index, source in enumerate(pool[: args.sets]):
        other_indices = np.delete(range(len(pool)), source_index)
        samples = [pool[index] for index in rng.choice(other_indices, SET_SIZE, replace=False)]
        window = outline(source)
        include_corrupted = source_index % CORRUPTION_INTERVAL == 0
        for kind, replicates in iter_replicate_sets(source, samples, include_corrupted, rng):
            outcomes[kind].append(compare(source, window, replicates).passes)
    return outcomes


def run_volume_comparisons(
    process: Callable[[int], Cells], args: argparse.Namespace
) -> dict[str, dict[str, list[bool]]]:
    """Return whether each set of volumes passes, by kind of source and kind of set."""
    rng = np.random.default_rng(args.seed)
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    pool = [process(1000 * args.seed + index) for index in range(max(args.sets, VOLUME_SET_SIZE + 1))]
    for source_index, volume in enumerate(pool[: args.sets]):
        other_indices = np.delete(range(len(pool)), source_index)
        samples = [pool[index] for index in rng.choice(other_indices, VOLUME_SET_SIZE, replace=False)]
        section = cut_section(volume, args.depth / 2, SECTION_THICKNESS_UM)
        sets = {"Independent samples": samples}
        if source_index % CORRUPTION_INTERVAL == 0:
            # Sections of other samples, so that copy detection is not what rejects them.
            other_sections = [cut_section(cells, args.depth / 2, SECTION_THICKNESS_UM) for cells in samples]
            sets |= {
                "Extruded": [
                    extrude_section(cells, args.depth, SECTION_THICKNESS_UM, rng) for cells in other_sections
                ],
                "Stacked": [shuffle_sections(cells, SECTION_THICKNESS_UM, rng) for cells in samples],
                "Shuffled types": [replace(cells, types=rng.permutation(cells.types)) for cells in samples],
            }
        sectioning = Sectioning.from_cells(section, SECTION_THICKNESS_UM)
        for source_kind, source in (("a volume", volume), ("one section", section)):
            window = outline(source)
            for kind, replicates in sets.items():
                comparison = compare(source, window, replicates, sectioning=sectioning)
                outcomes[source_kind][kind].append(comparison.passes)
    return outcomes


def run_homogeneity_tests(args: argparse.Namespace) -> dict[str, list[bool]]:
    """Return whether a departure is detected in each region, by kind. Only the last kind has one."""
    outcomes = defaultdict(list)
    for seed in range(1000 * args.seed, 1000 * args.seed + 5 * args.sets):
        rng = np.random.default_rng([seed, 1])
        jammed = uniform(seed, 10**7, args.side)
        thinning_marks = rng.random(len(jammed))
        nest_centres = rng.uniform(0, args.side, (round(args.side**2 / AREA_PER_NEST_UM2), 2))
        in_nest = (np.linalg.norm(jammed.xy[:, None] - nest_centres, axis=2) < NEST_RADIUS_UM).any(axis=1)
        regions = {
            "Loose packing": jammed.select(np.arange(int(rng.uniform(0.25, 0.7) * len(jammed)))),
            "10 to 50% missing": jammed.select(thinning_marks > rng.uniform(0.1, 0.5)),
            "Poisson": replace(jammed, xy=rng.uniform(0, args.side, jammed.xy.shape)),
            "Nests, 30% fewer outside": jammed.select(in_nest | (thinning_marks > 0.3)),
        }
        for kind, cells in regions.items():
            outcomes[kind].append(not assess_homogeneity(cells, seed=seed, n_null=39).is_homogeneous)
    return outcomes


def print_row(name: str, outcomes: dict[str, list[bool]], with_header: bool) -> None:
    """Print the fraction of true outcomes of each kind as a Markdown table row."""
    if with_header:
        print(f"\n| | {' | '.join(outcomes)} |\n|---|{'---|' * len(outcomes)}")
    print(f"| {name} | {' | '.join(f'{np.mean(values):.0%}' for values in outcomes.values())} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=("comparison", "volumes", "homogeneity"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sets", type=int, default=40)
    parser.add_argument("--side", type=float, default=500)
    parser.add_argument("--depth", type=float, default=200)
    args = parser.parse_args()
    if args.only in (None, "comparison"):
        for index, (name, process) in enumerate((HELD_OUT_PROCESSES | TUNING_PROCESSES).items()):
            label = f"{name} (tuned on)" if name in TUNING_PROCESSES else name
            print_row(label, run_comparisons(process, args), with_header=index == 0)
    if args.only in (None, "volumes"):
        for index, (name, simulate) in enumerate(VOLUME_PROCESSES.items()):
            outcomes = run_volume_comparisons(partial(simulate, side=args.side, depth=args.depth), args)
            for row, (source_kind, source_outcomes) in enumerate(outcomes.items()):
                print_row(f"{name}, from {source_kind}", source_outcomes, with_header=index == row == 0)
    if args.only in (None, "homogeneity"):
        print_row("Departure detected", run_homogeneity_tests(args), with_header=True)


if __name__ == "__main__":
    main()
