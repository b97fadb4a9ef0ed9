"""Volumes of the definitions that cells can change into.

A cell that changes type takes the target volume of its new definition. PhysiCell's default is about eight
times the volume of a segmented cell, so such a cell would swell and displace its neighbours.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

from tissue_core.names import format_names

from .settings import Settings

_RULE_BEHAVIOUR_PATTERN = re.compile(r"(?:transform|transition|asymmetric division) to (?P<target>.+)")


def rescale_target_volumes(
    settings: Settings, measured_volumes: Mapping[str, float], directory: Path
) -> list[str]:
    """Set the volume of each transformation's target definition to the scale of the exported cells.

    Parameters
    ----------
    settings : Settings
        Modified in place.
    measured_volumes : mapping
        Median volume in µm³ of each definition that has cells. A target without cells keeps its ratio to the
        volume of the definition that transforms into it.
    directory : Path
        The export's directory, with the copies of the rule files.

    Returns
    -------
    list of str
        Notes for the user.
    """
    declared_volumes, volumes = settings.get_volumes(), dict(measured_volumes)
    transformations = [
        (origin, target)
        for origin, target in [
            *settings.find_transformations(),
            *_read_rule_transformations(settings, directory),
        ]
        if origin != target and min(declared_volumes.get(name, 0) for name in (origin, target)) > 0
    ]
    while pending := [pair for pair in transformations if pair[0] in volumes and pair[1] not in volumes]:
        origin, target = pending[0]
        volumes[target] = volumes[origin] * declared_volumes[target] / declared_volumes[origin]
    target_volumes = {target: volumes[target] for _, target in transformations if target in volumes}
    if not target_volumes:
        return []
    settings.set_volumes(target_volumes)
    return [
        "A cell that changes type takes its new definition's volume, so in the copies these definitions are "
        f"scaled to the exported cells: {format_names(target_volumes)}."
    ]


def _read_rule_transformations(settings: Settings, directory: Path) -> Iterator[tuple[str, str]]:
    """Yield the origin and target definition of each type change in the rule files in `directory`."""
    names_by_id = {f"cell type {element.get('ID')}": name for name, element in settings.definitions.items()}
    for file_name in settings.find_input_files("cell_rules"):
        path = (directory / file_name.replace("\\", "/")).resolve()
        if not (path.is_relative_to(directory.resolve()) and path.is_file()):
            yield from product(
                settings.definitions, repeat=2
            )  # unreadable rules may contain any transformation
            continue
        for line in path.read_text("utf-8-sig", errors="replace").splitlines():
            fields = [field.strip() for field in line.split(",")]
            for match in filter(None, map(_RULE_BEHAVIOUR_PATTERN.fullmatch, fields[1:])):
                yield fields[0], names_by_id.get(match["target"], match["target"])
