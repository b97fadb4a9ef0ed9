"""The colocalisation test: whether contact between cell types differs from that under a null model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product

import numpy as np

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.limits import MAX_NULLS, MAX_WINDOW_MM2, MIN_CELLS
from tissue_core.names import format_names
from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.work import Work

from .envelope import Envelope, compute_envelope
from .max_t import assess_counts, compute_effect_interval
from .null_models import NULL_MODELS, NullModelName

MIN_NULL_COUNT = 19  # with fewer samples, no p-value can reach the significance level
MAX_SIMULATED_COUNTS = 50_000_000  # pairs of types times null samples, which are all held in memory
_EXTENT_PADDING_UM = 100  # added to each side's length, so that a line of cells has an area too


@dataclass(frozen=True)
class PairTest:
    """The test of one ordered pair of cell types.

    Attributes
    ----------
    source, target : str
        Type names.
    source_cell_count : int
    effect : float or None
        `observed` over `expected`. None if no contact is expected.
    interval : (float, float) or None
        The 95% interval of `effect`. It excludes 1 exactly if `p_value` is significant.
    observed : float
        The fraction of source cells in contact with a target cell.
    expected : float
        The value in `expected_range` that is nearest to `observed`.
    expected_range : (float, float)
        The range of the mean fraction over the null distributions.
    z : float
        The scaled deviation from `expected`; positive for more contact.
    p_value : float
        Two-sided, and corrected for all pairs tested.
    """

    source: str
    target: str
    source_cell_count: int
    effect: float | None
    interval: tuple[float, float] | None
    observed: float
    expected: float
    expected_range: tuple[float, float]
    z: float
    p_value: float


@dataclass(frozen=True)
class ColocalisationResult:
    """The tests of all requested pairs.

    Attributes
    ----------
    null : {"shift", "region", "local"}
        The null model that was used.
    contact : ContactRule
    n_null : int
    pairs : list of PairTest
        The most significant first.
    has_contacts : bool
        False if no two cells are in contact, in which case nothing was tested.
    is_identifiable : bool
        False if the null model fixes every count, in which case nothing was tested.
    """

    null: NullModelName
    contact: ContactRule
    n_null: int
    pairs: list[PairTest]
    has_contacts: bool
    is_identifiable: bool
    _compute_envelope: Callable[[], Envelope] = field(repr=False, compare=False)

    @cached_property
    def envelope(self) -> Envelope:
        """The global envelope of the first pair, computed on first access."""
        return self._compute_envelope()


def assess_colocalisation(
    cells: Cells,
    pairs: Sequence[tuple[str, str]] = (),
    *,
    null: NullModelName = "shift",
    contact: ContactRule = ContactRule(),
    n_null: int = 999,
    seed: int,
    work: Work = Work(),
) -> ColocalisationResult:
    """Test contact between cell types, two-sided, with Westfall and Young's single-step maxT correction.

    Parameters
    ----------
    cells : Cells
    pairs : sequence of (source type, target type)
        By default all ordered pairs; under `null="shift"`, all pairs of different types.
    null : {"shift", "region", "local"}
        Random shifts, random labelling of the region, or permutation within strata. Shifts preserve each
        type's contact with itself, so `pairs` that name only such contact are tested under "region".
    contact : ContactRule
    n_null : int
        Number of samples from the null model.
    seed : int
        The result depends on it, and not on the number of workers.
    work : Work

    Returns
    -------
    ColocalisationResult
    """
    if null == "shift" and pairs and all(source == target for source, target in pairs):
        null = "region"
    _validate_arguments(cells, null, n_null)
    source_types, target_types = _select_pairs(cells, pairs, null)
    model = NULL_MODELS[null](cells, contact, n_null, seed, work)
    work.report("Sampling the null model", 0.1)
    observed_counts = model.count_contacts()[source_types, target_types]  # (n_pairs,)
    source_cell_counts = cells.counts[source_types]
    tests = assess_counts(observed_counts, model.simulate_contacts(source_types, target_types))

    def summarise_pair(index: int) -> PairTest:
        observed, expected = observed_counts[index], tests.expected[index]
        means, margins, cell_count = tests.means[:, index], tests.margins[:, index], source_cell_counts[index]
        return PairTest(
            source=cells.names[source_types[index]],
            target=cells.names[target_types[index]],
            source_cell_count=int(cell_count),
            effect=float(observed / expected) if expected else None,
            interval=compute_effect_interval(observed, means, margins, cell_count) if expected else None,
            observed=float(observed / cell_count),
            expected=float(expected / cell_count),
            expected_range=(float(means.min() / cell_count), float(means.max() / cell_count)),
            z=float(tests.z[index]),
            p_value=float(tests.p_values[index]),
        )

    order = np.lexsort((-np.abs(tests.z), tests.p_values)).tolist()
    pair_tests = [summarise_pair(index) for index in order]
    # The pair of the envelope is selected by the data, so its p-value inherits the multiplicity correction.
    min_p_value = pair_tests[0].p_value if len(pair_tests) > 1 else 0.0
    return ColocalisationResult(
        null,
        contact,
        n_null,
        pair_tests,
        has_contacts=len(model.contacts.cells) > 0,
        is_identifiable=null != "shift" or bool(np.count_nonzero(cells.counts) > 2),
        _compute_envelope=partial(
            compute_envelope, model, source_types[order[0]], target_types[order[0]], min_p_value
        ),
    )


def _validate_arguments(cells: Cells, null: str, n_null: int) -> None:
    """Raise TissueError if the test is undefined for these arguments, or would exceed a limit."""
    if null not in NULL_MODELS:
        raise TissueError(f"null={null!r} is unknown. Choose from: {', '.join(NULL_MODELS)}.")
    if not MIN_NULL_COUNT <= n_null <= MAX_NULLS:
        raise TissueError(f"n_null={n_null} must be from {MIN_NULL_COUNT} to {MAX_NULLS:,}.")
    type_count = np.count_nonzero(cells.counts)
    if len(cells) < MIN_CELLS or type_count < 2:
        raise TissueError(
            f"The test needs at least two types and {MIN_CELLS} cells, but the source has {type_count} "
            f"type(s) and {len(cells):,} cell(s). Check type_column and type_map."
        )
    area_mm2 = np.prod(np.ptp(cells.xy, axis=0) + _EXTENT_PADDING_UM) / 1e6
    if area_mm2 > MAX_WINDOW_MM2:
        raise TissueError(
            f"The cells span {area_mm2:,.0f} mm², over the limit of {MAX_WINDOW_MM2:,.0f} mm². "
            "Check the unit (um_per_unit), or give a mask."
        )
    if (simulated_count := len(cells.names) ** 2 * n_null) > MAX_SIMULATED_COUNTS:
        raise TissueError(
            f"n_null={n_null} with {len(cells.names):,} types needs {simulated_count:,} counts, over the "
            f"limit of {MAX_SIMULATED_COUNTS:,}. Lower n_null, or merge types with a type_map."
        )


def _select_pairs(
    cells: Cells, pairs: Sequence[tuple[str, str]], null: NullModelName
) -> tuple[list[int], list[int]]:
    """Return the source and the target type code of each pair to test."""
    type_names = [name for name, count in cells.type_counts.items() if count]
    for source, target in pairs:
        for parameter, name in (("contact_from", source), ("contact_to", target)):
            if name not in type_names:
                raise TissueError(
                    f"No cell has the type {parameter}={name!r}. Choose from: {format_names(type_names)}."
                )
        if null == "shift" and source == target:
            raise TissueError(
                f"null='shift' cannot test the type {source!r} with itself. "
                "Test that pair with null='region'."
            )
    if not pairs:
        pairs = list(product(type_names, type_names))
        if null == "shift":
            pairs = [(source, target) for source, target in pairs if source != target]
    source_types = [cells.names.index(source) for source, _ in pairs]
    target_types = [cells.names.index(target) for _, target in pairs]
    return source_types, target_types
