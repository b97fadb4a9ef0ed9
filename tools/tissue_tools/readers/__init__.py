"""Readers that convert the cell tables of segmentation tools to cells in µm.

`file_formats` opens a file as a table. `positions` and `column_roles` assign roles to its columns, using the
names in `dialects`. `cell_table` loads those columns and splits the rows into regions, and `region_builder`
resolves the types, units and mask of one region.
"""

from tissue_tools.options.reading import ReadOptions

from .cell_table import open_cell_table, read_region
from .file_formats import TABLE_SUFFIXES, is_inline
from .region_builder import RegionRows
from .report import ReadReport, Region

__all__ = [
    "TABLE_SUFFIXES",
    "ReadOptions",
    "ReadReport",
    "Region",
    "RegionRows",
    "is_inline",
    "open_cell_table",
    "read_region",
]
