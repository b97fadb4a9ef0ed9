"""Export of ensembles for other programs. The PhysiCell writer is in `tissue_tools.physicell.export`."""

from tissue_tools.options.export import ExportOptions

from .exporter import ExportResult, export_ensembles

__all__ = ["ExportOptions", "ExportResult", "export_ensembles"]
