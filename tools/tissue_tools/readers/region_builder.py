"""Conversion of the rows of one region to cells in µm."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from tissue_core.array_types import Bools
from tissue_core.cells import Cells
from tissue_core.errors import TissueError
from tissue_core.limits import MIN_CELLS
from tissue_core.measurements import Measurements
from tissue_core.names import format_names
from tissue_core.notes import Note
from tissue_core.window import Window
from tissue_core.work import Work
from tissue_tools.options.reading import ReadOptions

from .cell_types import DEFAULT_TYPE, assign_types
from .column_roles import ROW_INDEX_COLUMN, ColumnRoles
from .dialects import NON_CELL_KIND_PATTERN, SUBCELLULAR_CLASS_PATTERN, TYPE_ID_COLUMN
from .marker_calls import combine_marker_flags
from .masks import Mask, build_window
from .overlap_checks import NearestNeighbours, assess_projection, check_single_tissue, check_whole_cells
from .report import ReadReport, Region
from .sizes import SizeColumn
from .stacks import is_flat, measure_slice_thickness, resolve_volume_z
from .status_flags import find_excluded_rows
from .table import convert_to_labels
from .types_table import JOINED_TYPE_COLUMN
from .units import PositionScale, check_spacing, resolve_position_scale
from .z_coordinates import ZScale, resolve_z_scale, select_z_range

_MAX_UNLOCATED_FRACTION = 0.02  # of rows without a position; more would leave holes in the tissue
_FOOTER_ROW_ALLOWANCE = 2  # further rows without a position, such as totals
_MAX_REPORTED_SOURCE_TYPES = 60  # keeps `mapped_types` short


@dataclass(frozen=True)
class RegionRows:
    """One region of a table, parsed but not yet validated. It can be pickled for a worker process.

    Attributes
    ----------
    name : str or None
        None if no column names the region.
    frame : polars.DataFrame
        Its rows, with `x` and `y` in the unit of the file.
    measurements : Measurements or None
        One row for each row of `frame`.
    roles, notes, problems, options, mask
        The same for every region of the table. Any problem prevents reading.
    """

    name: str | None
    frame: pl.DataFrame
    measurements: Measurements | None
    roles: ColumnRoles
    notes: list[Note]
    problems: list[str]
    options: ReadOptions
    mask: Mask | None

    @property
    def metadata(self) -> dict[str, str]:
        """The value of each metadata column, such as patient or group, that is constant and not blank."""
        columns = {column.name: self.frame[column.label_alias] for column in self.roles.metadata}
        return {name: values[0] for name, values in columns.items() if values.n_unique() == 1 and values[0]}

    def read(self, work: Work = Work()) -> Region:
        """Validate the rows and convert them to cells in µm, or raise a TissueError."""
        return RegionBuilder(self, work).build_region()


class RegionBuilder:
    """Processes a region as far as the options allow, and collects the problems that stop it.

    Parameters
    ----------
    rows : RegionRows
        The region.
    work : Work
        Checked for cancellation.
    counts_only : bool
        Whether to stop once types are assigned, before units and geometry are checked.
    allows_close_cells : bool
        Whether cells without sizes may be as close as those of two superimposed tissues.

    Attributes
    ----------
    problems : list of str
        Error messages; empty if the region can be built.
    left_out : dict of str to int
        The number of excluded rows, by reason.
    spacing : float or None
        The median nearest-neighbour distance in µm, once the unit is known.
    cells : Cells or None
        The result, if processing got that far.
    """

    def __init__(
        self, rows: RegionRows, work: Work, counts_only: bool = False, allows_close_cells: bool = False
    ) -> None:
        self._allows_close_cells = allows_close_cells
        self.rows, self._options, self._roles = rows, rows.options, rows.roles
        self._notes, self.problems = list(rows.notes), list(rows.problems)
        self.left_out: dict[str, int] = {}
        self._scale: PositionScale | None = None
        self._size_column: SizeColumn | None = None
        self._window: Window | None = None
        self._axes = ["x", "y"]  # and "z" for a volume
        self._section_thickness = rows.options.section_thickness
        self.spacing: float | None = None
        self.cells: Cells | None = None

        source_types, self._type_origin = self._read_source_types()
        self._frame = rows.frame.with_columns(pl.row_index(ROW_INDEX_COLUMN), source_type=source_types)
        self._drop_non_cell_rows()
        self._drop_unlocated_and_duplicate_rows()
        has_exact_names = rows.roles.positions.dialect.is_simulated
        self._frame = assign_types(self._frame, self._type_origin, has_exact_names, rows.options, self._notes)
        try:
            if not counts_only and self._frame.height > 1:
                self._convert_and_check_geometry()
                self._select_cells(work)
        except TissueError as error:
            self.problems.append(str(error))
        if (cell_count := self._frame["type"].count()) < MIN_CELLS:
            exclusions = "".join(f", {count:,} {reason}" for reason, count in self.left_out.items())
            self.problems.insert(
                0, f"Too few cells: {cell_count} kept{exclusions}. A region needs at least {MIN_CELLS}."
            )

    @property
    def type_counts(self) -> dict[str, int]:
        """The number of remaining cells of each type."""
        return dict(self._frame["type"].drop_nulls().value_counts().rows())

    def build_region(self) -> Region:
        """Return the region, or raise a TissueError with all of `problems`."""
        if self.problems or self.cells is None:
            raise TissueError(" ".join(self.problems))
        report, notes = self.build_report(), list(self._notes)
        if exclusions := ", ".join(f"{count:,} {reason}" for reason, count in report.left_out.items()):
            notes.append(Note("rows_left_out", f"Rows left out: {exclusions}."))
        return Region(self.cells, self._window, report, self.spacing or 0.0, notes, self._section_thickness)

    def build_report(self) -> ReadReport:
        """Describe how the region was read, as far as that is known."""
        positions, scale, measurements = self._roles.positions, self._scale, self.rows.measurements
        axes = {"x": positions.x, "y": positions.y, "z": self._roles.z}
        names_by_role = {
            axis: " and ".join(column.name for column in columns) for axis, columns in axes.items()
        }
        names_by_role["region"] = " / ".join(self._roles.region_columns)
        if self._size_column:
            names_by_role["size"] = self._size_column.column.name
        if measurements:
            names_by_role["measurements"] = (
                f"{len(measurements.names):,}: {format_names(measurements.names, 200)}"
            )
        names_by_role["type"] = self._type_origin
        return ReadReport(
            format=positions.dialect.name,
            columns={role: name for role, name in names_by_role.items() if name},
            unit=scale.description if scale else positions.units[0] or positions.dialect.unit or "unknown",
            um_per_unit=scale.x if scale else None,
            size=str(self._size_column or "none read"),
            region=self.rows.name,
            rows=self.rows.frame.height,
            left_out=self.left_out,
            mapped_types=_count_mapped_types(self._frame),
            notes=list[str](self._notes),
            options=self._options.model_dump(exclude_none=True),
        )

    def _filter_rows(self, predicate: pl.Expr | Bools, reason: str) -> int:
        """Keep rows that satisfy `predicate`. Count the others under `reason`, and return that count."""
        previous_count = self._frame.height
        self._frame = self._frame.filter(predicate)
        if dropped_count := previous_count - self._frame.height:
            self.left_out[reason] = self.left_out.get(reason, 0) + dropped_count
        return dropped_count

    def _read_source_types(self) -> tuple[pl.Series | pl.Expr, str]:
        """Return the type names as the file gives them, and a description of their origin."""
        frame, column = self.rows.frame, self._roles.type_column
        if column and self._options.types_table:
            return frame[JOINED_TYPE_COLUMN].fill_null(""), f"{column.name} (types_table)"
        if column and column.name == TYPE_ID_COLUMN:
            return convert_to_labels(frame[column.label_alias].cast(float, strict=False)), column.name
        if column:
            return frame[column.label_alias], column.name
        if self._roles.marker_flags:
            return combine_marker_flags(frame, self._roles, self._options.type_column)
        text = f"All cells are one type, '{DEFAULT_TYPE}'. type_column or types_table can give types."
        self._notes.append(Note("single_type", text))
        return pl.lit(DEFAULT_TYPE), ""

    def _drop_non_cell_rows(self) -> None:
        """Drop dead cells, bins off the tissue, and QuPath objects that are not cells."""
        for is_excluded, reason, column_name in find_excluded_rows(self._frame, self._roles):
            if self._filter_rows(~is_excluded, reason) and self._frame.is_empty():
                self.problems.append(
                    f"Column '{column_name}' excludes every row ({reason}). "
                    "Rename it if it describes the patient or sample and not the cell."
                )
        if self._roles.positions.dialect.object_kind_key:
            self._filter_rows(_is_qupath_cell(self._roles), "annotations or spots, not cells")

    def _drop_unlocated_and_duplicate_rows(self) -> None:
        """Drop rows without a position, and rows that repeat another's position, type and size."""
        roles, row_count = self._roles, self._frame.height
        coordinates = ["x", "y", *(column.number_alias for column in roles.z)]
        unlocated_count = self._filter_rows(pl.col("x").is_not_null(), "no usable coordinates")
        # Hashing is much faster than grouping, and most tables have no coincident cells.
        if self._frame.select("x", "y").hash_rows().n_unique() < self._frame.height:
            max_multiplicity = self._frame.group_by(coordinates).len()["len"].to_numpy().max()
            if max_multiplicity > MIN_CELLS:  # a placeholder position, such as 0,0
                unlocated_count += max_multiplicity
            identity = pl.struct(
                *coordinates, "source_type", *(column.number_alias for column in roles.sizes[:1])
            )
            duplicate_count = self._filter_rows(identity.is_first_distinct(), "duplicate rows")
            if duplicate_count >= row_count / 2 and roles.measurements:
                self.problems.append(
                    f"{duplicate_count:,} of {row_count:,} rows repeat a cell. Give one row a cell, and one "
                    "column a measurement."
                )
            if coincident_count := self._frame.height - self._frame.n_unique(coordinates):
                text = f"Cells at the same position as another were kept: {coincident_count:,}."
                self._notes.append(Note("coincident_cells", text))
        self._check_unlocated_count(unlocated_count, row_count, roles.positions.formatted_names)

    def _check_unlocated_count(self, unlocated_count: int, row_count: int, column_names: str) -> None:
        """Report a problem if so many rows lack a position that the tissue would have holes."""
        if unlocated_count > _FOOTER_ROW_ALLOWANCE + _MAX_UNLOCATED_FRACTION * row_count:
            self.problems.append(
                f"{unlocated_count:,} of {row_count:,} rows have a missing or placeholder position in "
                f"{column_names}. Write plain numbers, delete rows that are not cells, or "
                "name another x_column and y_column."
            )

    def _convert_and_check_geometry(self) -> None:
        """Give the frame `x`, `y`, `z` and any `radius` in µm, and check that they describe one tissue."""
        roles, options, notes = self._roles, self._options, self._notes
        is_3d = any(self._frame[column.number_alias].drop_nulls().n_unique() > 1 for column in roles.z)
        self._size_column = size_column = SizeColumn.from_frame(self._frame, roles, options, notes, is_3d)
        has_other_pixel_values = bool(options.mask) or any(
            column and column.unit == "px" for column in (size_column, *roles.z)
        )
        self._scale = scale = resolve_position_scale(roles.positions, has_other_pixel_values, options, notes)
        z_scale = resolve_z_scale(self._frame, roles, scale.x, options)
        z = pl.col(roles.z[0].number_alias) * z_scale.um_per_unit if z_scale else 0.0
        self._frame = self._frame.with_columns(pl.col("x") * scale.x, pl.col("y") * scale.y, z=z)
        check_whole_cells(self._frame, roles)
        if options.z_range:
            self._select_slice(options.z_range, z_scale)
        if size_column:
            # Unless sizes are in pixels, z_um_per_unit is only the distance between sections.
            voxel_height = (
                options.z_um_per_unit
                if scale.x == options.um_per_unit != 1 or size_column.unit == "px"
                else None
            )
            radius = size_column.compute_radii(self._frame, scale.x, voxel_height, options, notes)
            self._frame = self._frame.with_columns(radius=radius)
        if z_scale and self._frame["z"].drop_nulls().n_unique() > 1:
            self._resolve_dimensions(z_scale)
        self._frame = self._frame.with_columns(pl.col("z").fill_null(pl.col("z").median()))

        neighbours = NearestNeighbours.from_positions(self._frame.select(self._axes).to_numpy())
        check_single_tissue(
            self._frame,
            neighbours,
            roles,
            options,
            notes,
            is_volume="z" in self._axes,
            allows_close_cells=self._allows_close_cells,
        )
        self.spacing = neighbours.spacing
        check_spacing(self.spacing, scale, roles.positions, notes)
        if size_column and self.spacing:
            size_column.check_radii(self._frame["radius"].to_numpy(), scale.x, self.spacing, notes)

    def _select_slice(self, z_range: str, z_scale: ZScale | None) -> None:
        """Keep the rows in `z_range`, whose thickness is the default of `section_thickness`."""
        positions = self._frame.select("x", "y", "z").drop_nulls().to_numpy()
        self._filter_rows(select_z_range(self._frame["z"].to_numpy(), z_range), "outside z_range")
        if z_scale and self._section_thickness is None:
            self._section_thickness = measure_slice_thickness(positions, z_range, z_scale)

    def _resolve_dimensions(self, z_scale: ZScale) -> None:
        """Read rows whose z varies as a volume, unless they are one section."""
        options, located_rows = self._options, self._frame.drop_nulls("z")
        positions = located_rows.select("x", "y", "z").to_numpy(order="c")
        cells = Cells.from_positions(positions, np.zeros(len(positions), np.int32), ("",))
        projection = assess_projection(located_rows, self._roles)
        is_simulated = self._roles.positions.dialect.is_simulated
        if is_flat(cells, projection, z_scale, is_simulated, bool(options.z_range)):
            text = f"Cells span {np.ptp(positions[:, 2]):.3g} µm in z. They are analysed as seen from above."
            self._notes.append(Note("z_ignored", text))
            return
        z = resolve_volume_z(positions, projection, z_scale, self._notes)
        if options.section_thickness:
            raise TissueError(
                f"section_thickness={options.section_thickness:g} describes one section, but the cells are a "
                "volume. Leave it out, or select a slice with z_range."
            )
        row_count = self._frame.height
        unlocated_count = self._filter_rows(pl.col("z").is_not_null(), "no usable coordinates")
        self._check_unlocated_count(unlocated_count, row_count, format_names([z_scale.column_name]))
        self._frame, self._axes = self._frame.with_columns(z=z), ["x", "y", "z"]

    def _select_cells(self, work: Work) -> None:
        """Apply the mask and `drop_types`, and set `cells`."""
        options, measurements = self._options, self.rows.measurements
        if self.rows.mask and self._scale:  # before drop_types, since dropped cells still outline the tissue
            positions = self._frame.select(self._axes).to_numpy(order="c")
            self._window = build_window(self.rows.mask, positions, self._scale.x, options, self._notes, work)
            self._filter_rows(self._window.contains(positions), "outside the mask")
        if (
            options.types_table
            and (joined_count := self._frame[JOINED_TYPE_COLUMN].count()) < self._frame.height / 2
        ):
            raise TissueError(
                f"types_table covers only {joined_count:,} of {self._frame.height:,} cells. Give one that "
                "lists them all, or a mask around those that it lists."
            )
        self._filter_rows(pl.col("type").is_not_null(), "of a dropped type")
        frame, type_names = self._frame, sorted(self._frame["type"].unique())
        is_volume = "z" in self._axes
        keeps_z = is_volume or (self._roles.positions.dialect.is_simulated and self._roles.z)
        self.cells = Cells(
            frame.select("x", "y").to_numpy(order="c"),
            frame["type"].cast(pl.Enum(type_names)).to_physical().to_numpy(),
            tuple(type_names),
            frame["radius"].to_numpy() if self._size_column else None,
            frame["z"].to_numpy() if keeps_z else None,
            measurements.select(frame[ROW_INDEX_COLUMN].to_numpy()).drop_unused_rows()
            if measurements
            else None,
            is_volume,
        )


def _is_qupath_cell(roles: ColumnRoles) -> pl.Expr:
    """Return a predicate for the cells among QuPath's objects. Beside cells, a detection is part of one."""
    conditions = []
    for column in roles.object_kinds:
        kind = pl.col(column.label_alias)
        conditions.append(
            ~kind.str.contains(NON_CELL_KIND_PATTERN) & ((kind != "Detection") | (kind != "Cell").all())
        )
    conditions += [
        ~pl.col(column.label_alias).str.contains(SUBCELLULAR_CLASS_PATTERN) for column in roles.types
    ]
    return pl.all_horizontal(True, *conditions)


def _count_mapped_types(frame: pl.DataFrame) -> dict[str, dict[str, int]]:
    """For each type that was merged or renamed, count the cells of its commonest source types."""
    changed_rows = frame.select("type", "source_type").filter(pl.col("type") != pl.col("source_type"))
    changed_types = changed_rows["type"].unique().sort()
    counts_by_type = {}
    for name in changed_types:
        source_types = frame["source_type"].filter(frame["type"] == name)
        counts = Counter(dict(source_types.value_counts().sort("source_type").rows())).most_common()
        max_length = 1 + _MAX_REPORTED_SOURCE_TYPES // len(changed_types)
        counts_by_type[name] = dict(counts[:max_length])
        if omitted_counts := [count for _, count in counts[max_length:]]:
            counts_by_type[name][f"({len(omitted_counts)} more)"] = sum(omitted_counts)
    return counts_by_type
