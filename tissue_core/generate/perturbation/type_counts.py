"""Replicates with other type counts, in which each type keeps its spatial preferences.

The exemplar is edited to have the new counts: cells are removed at random, or inserted by `cell_insertion`.
The edited pattern is then fitted and replicated like any other source.
"""

from collections.abc import Mapping

import numpy as np

from tissue_core.array_types import Bools, Floats, Ints
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.fit import fit
from tissue_core.geometry.balls import UNIT_BALL_MEASURES
from tissue_core.geometry.exemplar import Exemplar
from tissue_core.geometry.hard_core import KAPPA_QUANTILE
from tissue_core.homogeneity import MIN_NULLS
from tissue_core.limits import MAX_CELLS, MIN_CELLS
from tissue_core.model import PARAMETER_RANGES, Model
from tissue_core.names import format_names, format_suggestion
from tissue_core.random_streams import Stream, make_rng
from tissue_core.recipe import EVEN_PLACEMENT, Recipe
from tissue_core.work import Work

from .cell_insertion import fill_cavities, sample_similar_positions, sample_uniform_positions

MAX_PACKING_FRACTIONS = {2: 0.9, 3: 0.74}  # by dimensions: the densest packing of equal discs or balls
MAX_PACKING_GROWTH = 1.25  # factor on the exemplar's packing fraction, if its cells overlap beyond that
MAX_OVERLAP_FRACTION = 5 * KAPPA_QUANTILE  # of cells inside the hard core; the exemplar has KAPPA_QUANTILE
CROWDING_HINT = "Request fewer cells, or lower the count of another type."


def get_type_index(cells: Cells, name: str, parameter: str, error_hint: str = "") -> int:
    """Look up a type that has at least one cell.

    Parameters
    ----------
    cells : Cells
    name : str
    parameter : str
        The option that gave `name`, for the error message.
    error_hint : str
        Appended to the error message.

    Returns
    -------
    int
        The index of `name` in `cells.names`.

    Raises
    ------
    TissueError
        If no cell has this type.
    """
    present_names = [present_name for present_name, count in cells.type_counts.items() if count]
    if name not in present_names:
        suggestion = format_suggestion(name, present_names, max_count=3)
        raise TissueError(
            f"The source has no {name!r} cells, which {parameter} names. {suggestion}{error_hint}"
        )
    return cells.names.index(name)


def resolve_type_counts(cells: Cells, recipe: Recipe) -> dict[str, int]:
    """Apply `recipe.type_counts` to the source's counts.

    Parameters
    ----------
    cells : Cells
        The source.
    recipe : Recipe

    Returns
    -------
    dict of str to int
        The count of every type. New types follow the source's, sorted by name.

    Raises
    ------
    TissueError
        If a type name is unknown or invalid, or the total is outside the limits for a replicate.
    """
    source_counts, requested_counts = cells.type_counts, dict(recipe.type_counts or {})
    new_names = recipe.place_like or {}
    for name, count in requested_counts.items():
        if name in new_names:
            _check_new_type_name(name, source_counts)
        elif count or name not in source_counts:
            hint = f' To add it, give place_like={{"{name}": "{EVEN_PLACEMENT}" or an existing type}}.'
            get_type_index(cells, name, "type_counts", hint)
    merged_counts = source_counts | dict(sorted(requested_counts.items()))
    counts = {name: int(count) for name, count in merged_counts.items()}
    check_cell_count(sum(counts.values()), _format_changed_counts(counts, source_counts))
    return counts


def _check_new_type_name(name: str, source_counts: Mapping[str, int]) -> None:
    """Raise a TissueError unless `name`, a key of `place_like`, can name an additional type."""
    if source_counts.get(name):
        raise TissueError(
            f"place_like is for new types, but the source has {name!r} cells. Give the new type another name."
        )
    if not name.strip() or not name.isprintable() or name != name.strip():
        raise TissueError(
            f"place_like has the invalid type name {name!r}. "
            "Use printable text without leading or trailing spaces."
        )


def _format_changed_counts(counts: Mapping[str, int], source_counts: Mapping[str, int]) -> str:
    """Return the `counts` that differ from `source_counts`, as a phrase for an error message."""
    changes = [f"{name}={count}" for name, count in counts.items() if count != source_counts.get(name)]
    return f"type_counts {format_names(changes)}"


def check_cell_count(cell_count: float, options: str) -> None:
    """Check that the size of a replicate is within the limits.

    Parameters
    ----------
    cell_count : float
    options : str
        The options that determine `cell_count`, with their values, for the error message.

    Raises
    ------
    TissueError
        If `cell_count` is below `MIN_CELLS` or above `MAX_CELLS`.
    """
    if not MIN_CELLS <= cell_count <= MAX_CELLS:
        raise TissueError(
            f"With {options}, a replicate would have {cell_count:,.0f} cells, but it must have "
            f"{MIN_CELLS} to {MAX_CELLS:,}. Change width, height or type_counts."
        )


def fit_with_counts(
    model: Model, exemplar: Exemplar, counts: Mapping[str, int], place_like: Mapping[str, str], work: Work
) -> tuple[Model, Ints]:
    """Edit the exemplar to have other type counts, and fit the result.

    Parameters
    ----------
    model : Model
    exemplar : Exemplar
        Of `model`.
    counts : mapping of str to int
        From `resolve_type_counts`.
    place_like : mapping of str to str
        For each new type, the existing type whose distribution it follows, or `EVEN_PLACEMENT`.
    work : Work

    Returns
    -------
    edited_model : Model
    source_indices : ndarray of int, shape (n_edited_cells,)
        For each cell of `edited_model`, the cell of `model` that it was derived from.

    Raises
    ------
    TissueError
        If `place_like` refers to an unknown type, or the cells do not fit into the window.
    """
    edited, source_indices = _edit_exemplar(model, exemplar, counts, place_like, work)
    parameters = model.parameters
    # The default thickness depends on the cells, but other counts do not change how the section was cut.
    max_thickness = PARAMETER_RANGES["section_thickness"][1]
    section_thickness = None if edited.is_volume else min(model.sectioning.thickness, max_thickness)
    edited_model = fit(
        edited,
        model.window,
        seed=parameters.seed,
        n_null=MIN_NULLS if model.is_homogeneous else 0,
        work=Work(work.workers, work.check),
        n_compartments=len(parameters.compartment_centroids),
        bandwidth=parameters.bandwidth,
        section_thickness=section_thickness,
    )
    return edited_model, source_indices


def edit_source(model: Model, recipe: Recipe, work: Work = Work()) -> Cells | None:
    """Return the tissue that replicates with `recipe.type_counts` imitate, for comparing them with it.

    Parameters
    ----------
    model : Model
    recipe : Recipe
    work : Work

    Returns
    -------
    Cells or None
        The source with the requested counts, in the model's window. It always has radii, and never
        measurements. None if `recipe` changes no count.

    Raises
    ------
    TissueError
        If the counts are infeasible for `model`.
    """
    counts = resolve_type_counts(model.cells, recipe)
    if counts == model.cells.type_counts:
        return None
    exemplar = Exemplar.from_cells(model.cells, model.window, model.parameters.spacing)
    edited, _ = _edit_exemplar(model, exemplar, counts, recipe.place_like or {}, work)
    return edited


def _edit_exemplar(
    model: Model, exemplar: Exemplar, counts: Mapping[str, int], place_like: Mapping[str, str], work: Work
) -> tuple[Cells, Ints]:
    """Return cells with `counts` in the window's frame, and the cell of `model` that each derives from."""
    parameters, cells, grid = model.parameters, exemplar.cells, exemplar.grid
    rng = make_rng(parameters.seed, Stream.WHAT_IF)
    options = _format_changed_counts(counts, model.cells.type_counts)
    is_uniform_type = np.array(
        [place_like.get(name) == EVEN_PLACEMENT and EVEN_PLACEMENT not in cells.names for name in counts]
    )

    # Shape (n_edited_cells,).
    templates, is_retained = _sample_templates(cells, counts, place_like, is_uniform_type, rng)
    types = np.repeat(np.arange(len(counts)), list(counts.values()))
    radius = exemplar.radius[templates]
    _check_packing_fraction(exemplar, radius, options)

    positions = cells.positions[templates]
    positions[is_retained] = fill_cavities(exemplar, templates[is_retained], rng)
    if not is_retained.all():
        retained_positions, is_uniform = positions[is_retained], is_uniform_type[types]
        is_similar = ~is_retained & ~is_uniform
        positions[is_similar] = sample_similar_positions(
            exemplar, templates[is_similar], retained_positions, rng, work
        )
        positions[is_uniform] = sample_uniform_positions(
            exemplar, int(is_uniform.sum()), retained_positions, rng
        )
        grid.reflect_into_window(positions)
        overlap_fraction = exemplar.hard_core.relax(
            positions, cells.types[templates], radius, grid, parameters.spacing, work
        )
        if overlap_fraction > MAX_OVERLAP_FRACTION:
            raise TissueError(
                f"With {options}, the cells do not fit where their types occur: {overlap_fraction:.0%} would "
                f"overlap the hard core of another cell. {CROWDING_HINT}"
            )

    edited = Cells.from_positions(grid.to_window_frame(positions), types, tuple(counts), radius)
    return edited, exemplar.source_indices[templates]


def _sample_templates(
    cells: Cells,
    counts: Mapping[str, int],
    place_like: Mapping[str, str],
    is_uniform_type: Bools,
    rng: np.random.Generator,
) -> tuple[Ints, Bools]:
    """Return the exemplar cell that each edited cell copies, and whether it retains that cell's position."""
    templates, is_retained = [], []
    for (name, count), is_uniform in zip(counts.items(), is_uniform_type, strict=True):
        eligible = np.arange(len(cells) if count else 0)
        if count and not is_uniform:
            parameter = "place_like" if name in place_like else "type_counts"
            eligible = np.flatnonzero(
                cells.types == get_type_index(cells, place_like.get(name, name), parameter)
            )
        templates.append(np.resize(rng.permutation(eligible), count))
        retained_count = 0 if name in place_like else len(eligible)
        is_retained.append(np.arange(count) < retained_count)
    return np.concatenate(templates), np.concatenate(is_retained)


def _check_packing_fraction(exemplar: Exemplar, radius: Floats, options: str) -> None:
    """Raise a TissueError that quotes `options` if cells of `radius` cover too much of the window."""
    dimensions, window_measure = exemplar.grid.dimensions, exemplar.grid.window.measure
    exemplar_fraction, fraction = (
        float(UNIT_BALL_MEASURES[dimensions] * (radii**dimensions).sum() / window_measure)
        for radii in (exemplar.radius, radius)
    )
    max_fraction = max(MAX_PACKING_FRACTIONS[dimensions], MAX_PACKING_GROWTH * exemplar_fraction)
    if fraction > max_fraction:
        raise TissueError(
            f"With {options}, the cells would cover {fraction:.0%} of the window, and at most "
            f"{max_fraction:.0%} can be filled. {CROWDING_HINT}"
        )
