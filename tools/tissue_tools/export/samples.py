"""The tissues of an export: the replicates and, on request, additional arms, controls and the source."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tissue_core.array_types import Floats
from tissue_core.cells import Cells
from tissue_core.model import Model
from tissue_core.recipe import LayoutName
from tissue_core.work import Work
from tissue_tools.framework.progress import scale_progress
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.export import ExportOptions
from tissue_tools.storage.ensemble_store import Ensemble
from tissue_tools.storage.ensemble_writer import make_ensemble
from tissue_tools.storage.model_store import open_model

from .naming import make_file_prefix, make_unique_name

REPLICATE_ARM = "replicate"
SOURCE_ARM = "source"

# Of the window's longest side. It keeps cells just outside the window, and bounds the PhysiCell domain.
_OUTLIER_MARGIN_FRACTION = 0.25


@dataclass(frozen=True)
class Sample:
    """One tissue to export. Its cells are in memory only while it is written.

    Attributes
    ----------
    name : str
        The stem of its file names.
    arm : str
        The name of its arm.
    region_index : int
        The index of its region in the export.
    type_counts : mapping
        The number of cells of each type.
    labels : mapping
        Its region, patient and group, if it belongs to a cohort.
    load_cells : callable
        Returns its cells, with radii.
    ensemble_id : str
        The ensemble that it belongs to, or whose source it is.
    outlier_count : int
        The number of source cells that were omitted because they lie far outside the window.
    """

    name: str
    arm: str
    region_index: int
    type_counts: Mapping[str, int]
    labels: Mapping[str, str]
    load_cells: Callable[[], Cells]
    ensemble_id: str = ""
    outlier_count: int = 0


def gather_samples(
    workspace: Workspace,
    ensembles: Sequence[Ensemble],
    labels: Sequence[Mapping[str, str]],
    additional_arms: Sequence[Sequence[Ensemble]],
    options: ExportOptions,
    work: Work,
) -> list[Sample]:
    """List the tissues of an export, and generate its control arms.

    Parameters
    ----------
    workspace : Workspace
        Holds the ensembles' models, and receives the control ensembles.
    ensembles : sequence of Ensemble
        The replicate arm, with one ensemble per region.
    labels : sequence of mapping
        The region, patient and group of each of `ensembles`. Empty mappings outside a cohort.
    additional_arms : sequence of sequence of Ensemble
        Each has one ensemble per region, in the order of `ensembles`.
    options : ExportOptions
        Selects the control arms and the source arm.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    list of Sample
        Ordered by region, then by arm: replicates, additional arms, controls, source.
    """
    samples: list[Sample] = []
    used_prefixes: set[str] = set()
    layouts = options.control_layouts
    control_count = len(ensembles) * len(layouts)
    for region_index, (ensemble, region_labels) in enumerate(zip(ensembles, labels, strict=True)):
        prefix = ""
        if region_labels or len(ensembles) > 1:
            stem = make_unique_name(make_file_prefix(region_labels.get("region", ensemble.id)), used_prefixes)
            used_prefixes.add(stem.casefold())
            prefix = f"{stem}_"

        arms = {REPLICATE_ARM: ensemble}
        arms |= {_format_arm_name(index): arm[region_index] for index, arm in enumerate(additional_arms)}
        for index, layout in enumerate(layouts, region_index * len(layouts)):
            control_work = scale_progress(work, index / control_count, (index + 1) / control_count)
            arms[layout] = _generate_control(workspace, ensemble, layout, control_work)
        samples += [
            Sample(
                name=f"{prefix}{arm}_{index:03d}",
                arm=arm,
                region_index=region_index,
                type_counts=arm_ensemble.manifest.type_counts,
                labels=region_labels,
                load_cells=partial(arm_ensemble.cells, index),
                ensemble_id=arm_ensemble.id,
            )
            for arm, arm_ensemble in arms.items()
            for index in range(len(arm_ensemble))
        ]

        if options.include_source or options.source_runs:
            model = open_model(workspace, ensemble.manifest.model_id).model
            cells = _select_source_cells(model, options)
            source = Sample(
                name=prefix + SOURCE_ARM,
                arm=SOURCE_ARM,
                region_index=region_index,
                type_counts=cells.type_counts,
                labels=region_labels,
                load_cells=partial(replace, cells, z=cells.z if cells.is_volume else None),
                ensemble_id=ensemble.id,
            )
            run_count = options.source_runs or (len(ensemble) if options.format == "physicell" else 1)
            samples.append(replace(source, outlier_count=len(model.cells) - len(cells)))
            samples += [replace(source, name=f"{source.name}_{index:03d}") for index in range(1, run_count)]
    return samples


def describe_arms(replicates: Ensemble, additional_arms: Sequence[Ensemble]) -> dict[str, str]:
    """Describe every arm that an export can have.

    Parameters
    ----------
    replicates : Ensemble
        An ensemble of the replicate arm.
    additional_arms : sequence of Ensemble
        An ensemble of each additional arm, which is described by its differences from `replicates`.

    Returns
    -------
    dict
        A short description for each arm name.
    """
    descriptions = {
        REPLICATE_ARM: "the replicates",
        SOURCE_ARM: "the real region",
        "uniform": "evenly packed, with the source's neighbour pairs",
        "random": "evenly packed, with types assigned at random",
    }
    reference_settings = _get_generation_settings(replicates)
    for index, ensemble in enumerate(additional_arms):
        differences = [
            f"no {name}" if value is None else f"{name}={json.dumps(value, ensure_ascii=False)}"
            for name, value in _get_generation_settings(ensemble).items()
            if value != reference_settings[name]
        ]
        descriptions[_format_arm_name(index)] = ", ".join(differences) or "the same settings"
    return descriptions


def stack_positions(cells: Cells) -> Floats:
    """Return the cells' positions in three dimensions.

    Parameters
    ----------
    cells : Cells
        If it has no `z`, z is 0.

    Returns
    -------
    ndarray, shape (n_cells, 3)
        x, y and z in µm.
    """
    return np.column_stack([cells.xy, np.zeros(len(cells)) if cells.z is None else cells.z])


def _format_arm_name(index: int) -> str:
    """Return the name of the additional arm at `index`. The replicates count as arm 1."""
    return f"arm{index + 2}"


def _get_generation_settings(ensemble: Ensemble) -> dict[str, object]:
    """Return the source's digest and the recipe's fields, as JSON values."""
    manifest = ensemble.manifest.model_dump(mode="json")
    return {"source": manifest["source_digest"], **manifest["recipe"]}


def _generate_control(workspace: Workspace, ensemble: Ensemble, layout: LayoutName, work: Work) -> Ensemble:
    """Generate an ensemble with `layout` and the size, type counts and window of `ensemble`."""
    manifest = ensemble.manifest
    recipe = replace(manifest.recipe, layout=layout, contact_from=None, contact_to=None, contact_scale=None)
    stored_model = open_model(workspace, manifest.model_id)
    return make_ensemble(workspace, stored_model, recipe, n=len(ensemble), seed=manifest.seed, work=work)


def _select_source_cells(model: Model, options: ExportOptions) -> Cells:
    """Return the source's cells with radii. PhysiCell meshes its whole domain, so it gets no far outliers."""
    cells = model.cells_with_radii
    if options.format != "physicell":
        return cells
    lower, upper = model.window.corners
    margin = _OUTLIER_MARGIN_FRACTION * (upper - lower).max()
    is_near = (lower - margin <= cells.positions) & (cells.positions <= upper + margin)
    return cells.select(is_near.all(axis=1))
