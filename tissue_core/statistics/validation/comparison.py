"""The comparison of replicates with their source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.geometry.sections import Sectioning
from tissue_core.limits import MIN_CELLS
from tissue_core.model import LayerCoordinate
from tissue_core.names import format_suggestion
from tissue_core.recipe import Recipe
from tissue_core.statistics.summary.contact import ContactRule
from tissue_core.statistics.summary.summary_functions import check_window_dimensions
from tissue_core.window import Window
from tissue_core.work import Work

from . import messages
from .accumulation import measure_replicates
from .assessment import assess_ensemble
from .expected_changes import ExpectedChanges
from .measurements import MeasurementValidator
from .reference import ReferenceStatistics
from .results import Comparison, SectionDirection
from .views import Observation, plan_direct_comparison
from .virtual_sections import plan_sections

MAX_NAMED_PAIRS = 30  # keeps a result and its plots readable


def compare(
    source: Cells,
    window: Window,
    replicates: Iterable[Cells],
    *,
    replicate_window: Window | None = None,
    recipe: Recipe | None = None,
    edited_source: Cells | None = None,
    pairs: Sequence[tuple[str, str]] = (),
    contact: ContactRule = ContactRule(),
    sectioning: Sectioning | None = None,
    layers: LayerCoordinate = LayerCoordinate(),
    labels: Sequence[str] = (),
    total: int | None = None,
    work: Work = Work(),
) -> Comparison:
    """Assess whether replicates could be independent samples of the tissue that the source came from.

    This measures goodness of fit, and is not a significance test. See docs/comparing.md for the rules.
    Volumes are compared with a volume in 3D, and with a flat source through virtual sections.

    Parameters
    ----------
    source : Cells
        The reference tissue, with positions in µm.
    window : Window
        The source's observation window.
    replicates : iterable of Cells
        Only a few are held in memory at once. Their types are matched to the source's by name.
    replicate_window : Window, optional
        The replicates' window. By default a replicate is measured in `window` if it fills that, and else in
        its outline.
    recipe : Recipe, optional
        The settings with which the replicates were generated from `source`. The changes that it requests
        are not failures.
    edited_source : Cells, optional
        The source with the counts of `recipe.type_counts`, from `edit_source` in
        `tissue_core.generate.perturbation.type_counts`. It
        replaces `source` in all but the measurements. Without it, what those counts affect is not judged.
    pairs : sequence of (str, str)
        The (from type, to type) pairs whose contact must match. By default, pairs of common types are
        reported, and do not affect the verdict individually.
    contact : ContactRule
        The criterion for contact.
    sectioning : Sectioning, optional
        For volumes and a flat source, how to cut the virtual sections: `model.sectioning`. By default it is
        estimated from `source`.
    layers : LayerCoordinate
        For volumes and a flat source, the source's layers: `model.parameters.layer_coordinate`. Sections
        that would run along them are not judged.
    labels : sequence of str
        The replicates' names in the verdict. By default they are numbered.
    total : int, optional
        The number of replicates, for progress reports.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    Comparison

    Raises
    ------
    TissueError
        If there are no replicates, a tissue has too few cells, a named type is not in the source, or a
        replicate is flat where the source or another replicate is a volume.
    """
    reference_cells = source if edited_source is None else edited_source
    changes = ExpectedChanges.from_recipe(recipe, reference_cells, edited_source is not None)
    _validate_arguments(reference_cells, pairs, changes)

    check_window_dimensions(source, window)

    # The first replicate's depth stands for all.
    replicates, depth = _peek_depth(
        _iter_valid_replicates(replicates, source, replicate_window), replicate_window
    )
    whole_source = Observation(reference_cells, window)
    if depth is None or source.is_volume:
        design = plan_direct_comparison(whole_source, depth)
    else:
        sectioning = sectioning or Sectioning.from_cells(source)
        design = plan_sections(whole_source, sectioning, depth, layers, recipe.z_elongation if recipe else 1)

    # Measure the source in each view, and then the replicates in one pass.
    references = [ReferenceStatistics(view, contact, pairs, changes, work) for view in design.views]
    measurements = MeasurementValidator(source, work)
    replicates = measurements.accumulate(replicates, design.select_sample)
    ensembles = measure_replicates(references, whole_source, replicates, replicate_window, total, work)

    measurement_groups = measurements.evaluate_groups(recipe)
    assessments = [
        assess_ensemble(reference, ensemble, measurement_groups if index == 0 else (), recipe, labels)
        for index, (reference, ensemble) in enumerate(zip(references, ensembles, strict=True))
    ]
    sections = tuple(
        SectionDirection(view.direction, ensemble.part_count, result.mean_z, result.limit, result.passes)
        for view, ensemble, (result, _) in zip(design.views, ensembles, assessments, strict=True)
        if view.direction
    )
    # The result has the figures of the first view that fails.
    shown_index = next((index for index, (result, _) in enumerate(assessments) if not result.passes), 0)
    comparison, failures = assessments[shown_index]
    comparison = replace(comparison, sections=sections)
    verdict = messages.format_verdict(comparison, failures, changes, bool(pairs), design)
    notes = messages.iter_notes(comparison, failures, changes, bool(pairs), ensembles[shown_index], recipe)
    return replace(comparison, verdict=verdict, notes=(*measurements.notes, *notes, *design.notes))


def _peek_depth(replicates: Iterator[Cells], window: Window | None) -> tuple[Iterator[Cells], float | None]:
    """Return an iterator over all `replicates`, and the first one's z extent in µm, or None if flat."""
    first = next(replicates, None)
    if first is None:
        raise TissueError(
            "There are no replicates to compare: `replicates` is empty. Generate some, or give another "
            "directory."
        )
    z_bounds = first.z_bounds if window is None else window.z_bounds
    return chain(iter([first]), replicates), None if z_bounds is None else z_bounds[1] - z_bounds[0]


def _iter_valid_replicates(
    replicates: Iterable[Cells], source: Cells, window: Window | None
) -> Iterator[Cells]:
    """Yield `replicates`, and raise at one that has too few cells or the wrong number of dimensions."""
    dimensions = None
    for index, cells in enumerate(replicates):
        if len(cells) < MIN_CELLS:
            raise TissueError(
                f"A replicate has {len(cells)} cells, and at least {MIN_CELLS} are needed. Leave it out."
            )
        if source.is_volume and not cells.is_volume:
            raise TissueError(
                f"Replicate {index} is flat, but the source is a volume. Give volumes as `replicates`, or "
                "read one section of the source with z_range, or swap `source` and `replicates`."
            )
        dimensions = dimensions or cells.dimensions
        if cells.dimensions != dimensions:
            raise TissueError(
                f"Replicate {index} has {cells.dimensions} dimensions, but replicate 0 has {dimensions}. "
                "Compare the flat replicates and the volumes separately."
            )
        if window is not None:
            check_window_dimensions(cells, window)
        yield cells


def _validate_arguments(source: Cells, pairs: Sequence[tuple[str, str]], changes: ExpectedChanges) -> None:
    """Raise if the source is too small, or the named pairs are too many or include an unknown type."""
    if len(source) < MIN_CELLS:
        raise TissueError(
            f"The source has {len(source)} cells, and at least {MIN_CELLS} are needed. Use a larger region."
        )
    if len(pairs) > MAX_NAMED_PAIRS:
        raise TissueError(
            f"`pairs` names {len(pairs)} pairs of types, above the limit of {MAX_NAMED_PAIRS}. Name fewer."
        )
    known_types = (*source.names, *changes.new_types)
    for name in chain(*pairs, changes.scaled_pair or ()):
        if name not in known_types:
            raise TissueError(
                f"The source has no cell type {name!r}. {format_suggestion(name, known_types, 3)}"
            )
