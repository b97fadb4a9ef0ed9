"""Settings that PhysiCell accepts without a warning, but that change what a run means."""

from collections.abc import Iterator

from tissue_core.names import format_names

from .settings import Settings


def inspect_settings(settings: Settings, *, cells_are_flat: bool) -> Iterator[str]:
    """Check the thread count, the dimensionality and the virtual wall.

    Parameters
    ----------
    settings : Settings
        The settings of a run.
    cells_are_flat : bool
        Whether all cells start at the same z.

    Yields
    ------
    str
        A note for each setting that affects the interpretation of the run.
    """
    if settings.thread_count > 1:
        yield (
            f"omp_num_threads is {settings.thread_count}: with several threads the seed does not reproduce a "
            "run. Set it to 1; simulate then runs several tissues at a time."
        )
    if cells_are_flat and not settings.is_2d:
        yield (
            "The cells are flat, but the domain is 3D (use_2D is false): they start as one layer with empty "
            "space above and below. Set use_2D to true, or generate volumes with depth."
        )
    if not settings.is_2d and (names := settings.find_planar_motility()):
        yield (
            f"The domain is 3D, but motility/options/use_2D is true for {format_names(names)}, whose random "
            "motion stays in the plane. Set it to false."
        )
    if not settings.has_virtual_wall:
        yield (
            "The virtual wall in `options` is off, so cells can cross the boundary. PhysiCell 1.15.0 deletes "
            "them and 1.14.2 freezes them; neither is counted as living or dead."
        )
