"""Conversion of PhysiCell settings between two and three dimensions."""

import copy
from xml.etree.ElementTree import Element, SubElement

from tissue_core.errors import TissueError
from tissue_core.names import format_names

from .settings import Settings, ensure_element, parse_boolean

_LATERAL_FACES, _Z_FACES = ("xmin", "xmax", "ymin", "ymax"), ("zmin", "zmax")


def convert_to_3d(settings: Settings) -> tuple[Settings, list[str]]:
    """Adapt settings to a volume.

    Every definition gets 3D motility. A 2D domain becomes 3D with cubic voxels, which PhysiCell's diffusion
    solver assumes, and is one voxel deep until `Settings.expand_domain` enlarges it.

    Parameters
    ----------
    settings : Settings
        They are not modified.

    Returns
    -------
    converted : Settings
    notes : list of str
        What was changed.

    Raises
    ------
    TissueError
        If the domain is 2D and its substrates are read from a file.
    """
    converted, notes = copy.deepcopy(settings), []
    if settings.is_2d:
        if settings.find_input_files("microenvironment_setup"):
            raise TissueError(
                "The replicates are volumes, but settings_xml reads its substrates from a file made for a 2D "
                "domain. Disable that file, or give 3D settings with a file to match."
            )
        voxel_size = settings.get_number("domain/dx")
        _set_domain(converted, voxel_size, is_2d=False)
        notes.append(
            f"For volumes, the copies of settings_xml have a 3D domain (dz={voxel_size:g}) and 3D motility."
        )
        variables = converted.root.iterfind("microenvironment_setup/variable")
        if names := [variable.get("name", "") for variable in variables if _set_z_faces(variable)]:
            notes.append(
                f"The Dirichlet condition on all four sides of {format_names(names)} now holds on the top "
                "and bottom too. For a slab in deeper tissue, give 3D settings that disable zmin and zmax."
            )
    elif names := settings.find_planar_motility():
        notes.append(f"For volumes, the copies of settings_xml give 3D motility to {format_names(names)}.")
    _set_motility(converted, is_2d=False)
    return converted, notes


def convert_to_2d(settings: Settings) -> Settings:
    """Return a copy of `settings` for a flat tissue: one voxel deep, with planar motility."""
    converted = copy.deepcopy(settings)
    if settings.is_2d:
        return converted
    if settings.find_input_files("microenvironment_setup"):
        raise TissueError(
            "The export has a flat tissue beside volumes, but settings_xml reads its substrates from a file "
            "made for a 3D domain. Disable that file, or omit include_source and flat arms."
        )
    _set_domain(converted, settings.get_number("domain/dz"), is_2d=True)
    _set_motility(converted, is_2d=True)
    return converted


def _set_domain(settings: Settings, dz: float, *, is_2d: bool) -> None:
    """Set `use_2D`, and make the domain one voxel of height `dz` deep."""
    values = {
        "use_2D": str(is_2d).lower(),
        "dz": f"{dz:.12g}",
        "z_min": f"{-dz / 2:.12g}",
        "z_max": f"{dz / 2:.12g}",
    }
    for tag, text in values.items():
        ensure_element(settings.root, f"domain/{tag}").text = text


def _set_motility(settings: Settings, *, is_2d: bool) -> None:
    """Set `use_2D` in all motility options, enabled or not. A definition without any inherits them."""
    for options in settings.root.iterfind("cell_definitions/cell_definition/phenotype/motility/options"):
        ensure_element(options, "use_2D").text = str(is_2d).lower()


def _set_z_faces(variable: Element) -> bool:
    """Give a substrate's z faces the Dirichlet condition of its four sides, if those have the same one.

    Otherwise the z faces have no flux, as in 2D, where PhysiCell ignores their settings. Return whether
    they have the condition.
    """
    default = variable.find("Dirichlet_boundary_condition")
    faces = {face.get("ID"): face for face in variable.iterfind("Dirichlet_options/boundary_value")}
    lateral_values = {_read_face_value(faces.get(name, default)) for name in _LATERAL_FACES}
    value = lateral_values.pop() if len(lateral_values) == 1 else None
    for name in _Z_FACES:
        if _read_face_value(faces.get(name, default)) == value:
            continue
        if (face := faces.get(name)) is None:
            face = SubElement(ensure_element(variable, "Dirichlet_options"), "boundary_value", ID=name)
        face.set("enabled", str(value is not None).lower())
        face.text = f"{value or 0:.12g}"
    return value is not None


def _read_face_value(face: Element | None) -> float | None:
    """Return the value of a Dirichlet condition, or None if it is disabled."""
    if face is None or not parse_boolean(face.get("enabled")):
        return None
    try:
        return float(face.text or 0)
    except ValueError:
        raise TissueError(
            f"A {face.tag} in settings_xml is not a number. Set it to a finite number."
        ) from None
