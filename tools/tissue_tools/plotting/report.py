"""The report of a comparison, as a self-contained HTML page."""

from collections.abc import Sequence

from tissue_core.statistics import DEGREE_RATIO_BOUNDS, Comparison

from .templates import render_template
from .tissues import TypeMaps


def render_comparison_report(
    comparison: Comparison,
    *,
    source_name: str,
    replicates_name: str,
    tissues_png: bytes,
    comparison_png: bytes,
    maps_by_type: TypeMaps,
    notes: Sequence[str] = (),
) -> str:
    """Render the report, with its images embedded.

    Parameters
    ----------
    comparison : Comparison
    source_name, replicates_name : str
        Shown in the heading.
    tissues_png, comparison_png : bytes
        From `plot_replicates` and `plot_comparison`.
    maps_by_type : TypeMaps
        From `plot_type_maps`.
    notes : sequence of str
        Notes on how the files were read. They precede `comparison.notes`.

    Returns
    -------
    str
        HTML, to be saved as UTF-8.
    """
    source_counts = comparison.source.type_counts
    type_names = source_counts | comparison.replicates.type_counts
    return render_template(
        "report.html",
        comparison=comparison,
        source_name=source_name,
        replicates_name=replicates_name,
        type_names=sorted(type_names, key=lambda name: -source_counts.get(name, 0)),
        degree_ratio_bounds=DEGREE_RATIO_BOUNDS,
        notes=[*notes, *comparison.notes],
        tissues_png=tissues_png,
        comparison_png=comparison_png,
        maps_by_type=maps_by_type,
    )
