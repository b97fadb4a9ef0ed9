"""Fitting a region and storing its model."""

from dataclasses import replace

from tissue_core.fit import fit
from tissue_core.work import Work
from tissue_tools.framework.workspace import Workspace
from tissue_tools.options.fit import FitOptions
from tissue_tools.readers import Region

from .model_store import StoredModel, store_model


def fit_region(
    workspace: Workspace, region: Region, source_name: str, options: FitOptions, *, seed: int, work: Work
) -> StoredModel:
    """Fit a model to a region, and store it.

    Parameters
    ----------
    workspace : Workspace
        Receives the model file.
    region : Region
        The cells and window. Its reading options and notes are stored with the model.
    source_name : str
        The name of the file that the region was read from.
    options : FitOptions
        The settings of the fit.
    seed : int
        The seed of the fit.
    work : Work
        Threads, progress and cancellation.

    Returns
    -------
    StoredModel
    """
    patch_prior = options.patch_prior
    # The reader has noted the z of a flat region. `fit` would take a thick slice for a volume.
    cells = region.cells if region.cells.is_volume else replace(region.cells, z=None)
    model = fit(
        cells,
        region.window,
        seed=seed,
        n_null=options.n_null,
        n_compartments=options.n_compartments,
        bandwidth=options.bandwidth,
        patch_prior=(patch_prior[0], patch_prior[1]) if patch_prior else None,
        section_thickness=region.section_thickness,
        work=work,
    )
    reading_options = region.reading.model_dump(mode="json")["options"]
    return store_model(workspace, model, source_name, reading_options, region.notes)
