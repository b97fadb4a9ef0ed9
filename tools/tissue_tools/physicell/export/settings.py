"""Reading and editing a PhysiCell settings document."""

import copy
import math
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tissue_core.array_types import Floats
from tissue_core.errors import TissueError

# PhysiCell's values for settings that omit them.
DEFAULT_VOLUME_UM3 = 2494.0
DEFAULT_NUCLEAR_VOLUME_UM3 = 540.0
DEFAULT_DIFFUSION_STEP_MINUTES = 0.01

MAX_SETTINGS_BYTES = 50_000_000  # 200 fully specified definitions take about 20 MB

_TRANSFORMATION_TAGS = ("transformation_rate", "asymmetric_division_probability")
_RUN_SPECIFIC_TAGS = ("save", "parallel", "random_seed", "cell_positions")
_OUTPUT_PARAMETER_PATTERN = re.compile("out|log|save|result|report", re.IGNORECASE)
_POSITIVE_NUMBER_PATTERN = re.compile(r"[\s+0.]*[1-9]")


class Settings:
    """A PhysiCell settings document, with its comments preserved.

    Parameters
    ----------
    text : bytes or str
        The XML document.

    Attributes
    ----------
    root : Element
        The root element, which the editing methods modify in place.
    """

    def __init__(self, text: bytes | str) -> None:
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        self.root = ElementTree.fromstring(text, parser)

    @classmethod
    def from_template(cls, volumes: Mapping[str, float], *, is_2d: bool) -> Self:
        """Create default settings, in which cells have mechanics but no division, death or motility.

        Parameters
        ----------
        volumes : mapping
            The volume in µm³ of each cell definition, in order of ID.
        is_2d : bool
            Whether the domain is two-dimensional.

        Returns
        -------
        Settings
            With a minimal domain, for `expand_domain` to enlarge.
        """
        import jinja2

        text = files(__package__).joinpath("default_settings.xml.jinja").read_text("utf-8")
        template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        nuclear_fraction = DEFAULT_NUCLEAR_VOLUME_UM3 / DEFAULT_VOLUME_UM3
        return cls(template.render(volumes=volumes, is_2d=is_2d, nuclear_fraction=nuclear_fraction))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read a settings file.

        Parameters
        ----------
        path : Path
            The XML file.

        Returns
        -------
        Settings

        Raises
        ------
        TissueError
            If the file is not PhysiCell settings. The message never quotes its content.
        """
        argument = f"settings_xml ({path.name})"
        remedy = "Give the XML file that your PhysiCell project runs, often config/PhysiCell_settings.xml."
        if not path.is_file() or path.stat().st_size > MAX_SETTINGS_BYTES:
            raise TissueError(f"{argument} is a directory, or exceeds {MAX_SETTINGS_BYTES:,} bytes. {remedy}")
        try:
            settings = cls(path.read_bytes())
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            position = f" at line {error.position[0]}" if isinstance(error, ElementTree.ParseError) else ""
            raise TissueError(f"{argument} is not well-formed XML{position}. {remedy}") from None
        if settings.root.tag != "PhysiCell_settings" or not settings.definitions:
            raise TissueError(f"{argument} contains no PhysiCell settings with a cell_definition. {remedy}")
        return settings

    @property
    def definitions(self) -> dict[str, Element]:
        """The `cell_definition` elements by name, in document order."""
        elements = self.root.iterfind("cell_definitions/cell_definition")
        return {element.get("name", ""): element for element in elements}

    @property
    def custom_variables(self) -> list[str]:
        """The custom variables of all definitions. PhysiCell gives each of them to every cell."""
        elements = self.root.iterfind("cell_definitions/cell_definition/custom_data/*")
        return [element.tag for element in elements if not _is_comment(element)]

    @property
    def is_2d(self) -> bool:
        """Whether the domain is two-dimensional."""
        return parse_boolean(self.root.findtext("domain/use_2D"))

    @property
    def diffusion_step(self) -> float:
        """The diffusion time step, which is PhysiCell's shortest, in the settings' time unit."""
        path = "overall/dt_diffusion"
        return DEFAULT_DIFFUSION_STEP_MINUTES if self.root.find(path) is None else self.get_number(path)

    @property
    def thread_count(self) -> int:
        """The number of OpenMP threads of a run."""
        text = self.root.findtext("parallel/omp_num_threads", "").strip()
        return max(1, int(text)) if text.isdecimal() else 1

    @property
    def has_virtual_wall(self) -> bool:
        """Whether the domain's boundary repels cells."""
        return parse_boolean(self.root.findtext("options/virtual_wall_at_domain_edge"))

    @property
    def has_substrate_file(self) -> bool:
        """Whether the initial substrate values come from a file, which is valid for one domain only."""
        element = self.root.find("microenvironment_setup/options/initial_condition")
        return element is not None and parse_boolean(element.get("enabled"))

    def get_number(self, path: str) -> float:
        """Return the finite number in the element at `path`, or raise a TissueError."""
        return _read_number(self.root, path)

    def get_domain(self) -> list[tuple[float, float]]:
        """Return the lower and upper bounds of x, y and z, in µm."""
        return [
            (self.get_number(f"domain/{axis}_min"), self.get_number(f"domain/{axis}_max")) for axis in "xyz"
        ]

    def get_volumes(self, component: Literal["total", "nuclear"] = "total") -> dict[str, float]:
        """Resolve the volume of each definition.

        A definition that declares none inherits that of its parent, or else that of the base definition,
        which has the name "default" or the ID 0.

        Parameters
        ----------
        component : {"total", "nuclear"}
            The volume to return.

        Returns
        -------
        dict
            Volumes in µm³, by definition name.
        """
        path = f"phenotype/volume/{component}"
        base_volume = DEFAULT_VOLUME_UM3 if component == "total" else DEFAULT_NUCLEAR_VOLUME_UM3
        volumes: dict[str, float] = {}
        for name, definition in self.definitions.items():
            inherited_volume = volumes.get(definition.get("parent_type", ""), base_volume)
            volumes[name] = (
                inherited_volume if definition.find(path) is None else _read_number(definition, path)
            )
            if name == "default" or definition.get("ID") == "0":
                base_volume = volumes[name]
        return volumes

    def find_planar_motility(self) -> list[str]:
        """Return the names of the motile definitions that set `use_2D` for their motility."""
        return [
            name
            for name, definition in self.definitions.items()
            if parse_boolean(definition.findtext("phenotype/motility/options/enabled"))
            and parse_boolean(definition.findtext("phenotype/motility/options/use_2D"))
        ]

    def find_transformations(self) -> Iterator[tuple[str, str]]:
        """Yield the origin and target definition of each type change with a positive rate."""
        for name, definition in self.definitions.items():
            for element in definition.iter():
                if element.tag in _TRANSFORMATION_TAGS and _POSITIVE_NUMBER_PATTERN.match(element.text or ""):
                    yield name, element.get("name", "")

    def find_input_files(self, section: str = ".") -> list[str]:
        """List the rule, substrate and network files that a run reads.

        Parameters
        ----------
        section : str
            The path of the element to search. By default, the whole document.

        Returns
        -------
        list of str
            Sorted paths as the document writes them, without the cell file and those of disabled elements.
        """
        return sorted({path for element in self.root.iterfind(section) for path in _find_file_paths(element)})

    def find_parameter_files(self, directory: Path) -> list[str]:
        """Return the string `user_parameters` that name a file in `directory`, except names of output."""
        values = [
            (element.text or "").strip()
            for element in self.root.iterfind("user_parameters/*[@type='string']")
            if not _OUTPUT_PARAMETER_PATTERN.search(element.tag)
        ]
        return [value for value in values if (directory / value).is_file()]

    def set_volumes(self, total_volumes: Mapping[str, float]) -> None:
        """Set the total volumes of some definitions, and scale their nuclear volumes in proportion.

        Parameters
        ----------
        total_volumes : mapping
            Volumes in µm³, by definition name. Definitions that inherit from these keep their volumes.
        """
        old_totals = self.get_volumes()
        scales = {name: volume / old_totals[name] for name, volume in total_volumes.items()}
        for component in ("total", "nuclear"):
            targets = {
                name: volume * scales.get(name, 1) for name, volume in self.get_volumes(component).items()
            }
            for name, definition in self.definitions.items():
                # Volumes are resolved again, since editing a parent changes what its children inherit.
                if not math.isclose(self.get_volumes(component)[name], targets[name], rel_tol=1e-5):
                    ensure_element(definition, f"phenotype/volume/{component}").text = f"{targets[name]:.6g}"

    def disable_volume_distributions(self) -> bool:
        """Disable initial volume distributions, which PhysiCell samples after loading the cells' volumes.

        Returns
        -------
        bool
            Whether any was enabled.
        """
        distributions = [
            distribution
            for group in self.root.iter("initial_parameter_distributions")
            for distribution in group.iterfind("distribution")
            if _is_enabled(group)
            and _is_enabled(distribution)
            and distribution.findtext("behavior", "").strip().lower() == "volume"
        ]
        for distribution in distributions:
            distribution.set("enabled", "false")
        return bool(distributions)

    def expand_domain(self, min_half_widths: Floats) -> Self:
        """Return a copy whose domain contains a box around the origin.

        An axis that already contains the box is unchanged. Any other is centred on the origin, spans a whole
        number of voxels, and never shrinks.

        Parameters
        ----------
        min_half_widths : ndarray, shape (3,)
            Half the box's size along x, y and z, in µm. A 2D domain ignores z.

        Returns
        -------
        Settings
        """
        expanded = copy.deepcopy(self)
        axes = "xy" if self.is_2d else "xyz"
        for axis, (lower, upper), min_half_width in zip(
            axes, self.get_domain(), min_half_widths, strict=False
        ):
            if lower > -min_half_width or upper < min_half_width:
                voxel_size = self.get_number(f"domain/d{axis}")
                if voxel_size <= 0:
                    raise TissueError(
                        f"domain/d{axis} in settings_xml is {voxel_size:g}. Set it to a positive voxel size."
                    )
                half_width = math.ceil(max(min_half_width, (upper - lower) / 2) / voxel_size) * voxel_size
                ensure_element(expanded.root, f"domain/{axis}_min").text = f"{-half_width:.12g}"
                ensure_element(expanded.root, f"domain/{axis}_max").text = f"{half_width:.12g}"
        return expanded

    def configure_run(self, cell_file: str, output_directory: str, seed: int) -> None:
        """Set the elements that differ between runs.

        Parameters
        ----------
        cell_file, output_directory : str
            Paths relative to the run's working directory.
        seed : int
            The random seed, which must fit a C int.
        """
        cell_positions = ensure_element(self.root, "initial_conditions/cell_positions")
        cell_positions.attrib.update(type="csv", enabled="true")
        ensure_element(cell_positions, "folder").text = "."
        ensure_element(cell_positions, "filename").text = cell_file
        ensure_element(self.root, "save/folder").text = output_directory
        ensure_element(self.root, "options/random_seed").text = str(seed)
        for element in self.root.iterfind("user_parameters/random_seed"):  # projects reseed from this value
            element.text = str(seed)

    def to_bytes(self) -> bytes:
        """Return the XML document in UTF-8."""
        document: bytes = ElementTree.tostring(self.root, "utf-8", xml_declaration=True)
        return document + b"\n"

    def serialise_model(self) -> str:
        """Return the settings without comments, whitespace and the elements that differ between runs."""

        def serialise_element(element: Element) -> list[object]:
            children = [
                serialise_element(child)
                for child in element
                if not _is_comment(child) and child.tag not in _RUN_SPECIFIC_TAGS
            ]
            return [element.tag, sorted(element.items()), (element.text or "").strip(), *children]

        return repr(serialise_element(self.root))


def parse_boolean(text: str | None) -> bool:
    """Parse a flag by its first character, as PhysiCell's XML library does."""
    return (text or "").strip().startswith(tuple("1tTyY"))


def _is_enabled(element: Element) -> bool:
    return parse_boolean(element.get("enabled", "true"))


def _is_comment(element: Element) -> bool:
    return not isinstance(element.tag, str)


def _read_number(parent: Element, path: str) -> float:
    """Return the finite number at `path` below `parent`. The error does not quote the file's text."""
    try:
        value = float(parent.findtext(path, ""))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise TissueError(f"{path} in settings_xml is missing or not a number. Set it to a finite number.")
    return value


def ensure_element(parent: Element, path: str) -> Element:
    """Return the element at `path` below `parent`, creating it and its ancestors if necessary."""
    for tag in path.split("/"):
        child = parent.find(tag)
        parent = ElementTree.SubElement(parent, tag) if child is None else child
    return parent


def _find_file_paths(parent: Element) -> Iterator[str]:
    """Yield the paths in the enabled `*filename` elements below `parent`, except the cell file."""
    if parent.tag == "cell_positions" or not _is_enabled(parent):
        return
    directory = parent.findtext("folder", "").strip()
    for child in parent:
        if str(child.tag).endswith("filename") and (name := (child.text or "").strip()):
            yield f"{directory}/{name}" if directory else name
        yield from _find_file_paths(child)
