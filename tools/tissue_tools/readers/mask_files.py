"""Loading the option `mask`: a rectangle, a GeoJSON file or an image."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from tissue_core.errors import TissueError
from tissue_core.limits import MAX_COORDINATE
from tissue_tools.options.reading import PathResolver, ReadOptions

from .file_formats import resolve_file
from .limits import MAX_GEOJSON_BYTES, check_byte_count
from .mask_images import load_mask_image
from .masks import Mask, make_valid_polygons
from .table import translate_parser_errors

_NUMBER_GROUP = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
RECTANGLE_PATTERN = re.compile(rf"\s*[\[(]?{'[,; ]'.join([_NUMBER_GROUP] * 4)}[\])]?\s*")
_QUPATH_PROPERTIES = {"objectType", "object_type", "isLocked"}
_QUPATH_CELL_KINDS = ("cell", "detection")
_DEFAULT_CLASS = "Unclassified"


def load_mask(options: ReadOptions, resolve: PathResolver) -> Mask | None:
    """Load the shapes of `options.mask`.

    Parameters
    ----------
    options : ReadOptions
        `mask` is 'x0,y0,x1,y1' in µm, or the path of a GeoJSON file or an image.
    resolve : PathResolver
        Authorises the path.

    Returns
    -------
    Mask or None
        None if no mask is given.
    """
    if not options.mask:
        for name in ("mask_classes", "mask_exclude", "mask_um_per_unit"):
            if value := getattr(options, name):
                raise TissueError(f"{name}={value!r} applies to a mask. Pass mask too, or leave {name} out.")
        return None
    if corners := RECTANGLE_PATTERN.fullmatch(options.mask):
        x0, y0, x1, y1 = map(float, corners.groups())
        if min(x1 - x0, y1 - y0) < 1 or not all(abs(edge) < MAX_COORDINATE for edge in (x0, y0, x1, y1)):
            raise TissueError(
                f"mask={options.mask!r} is not a valid rectangle. Give 'x0,y0,x1,y1' in µm, with x0 < x1 and "
                "y0 < y1 by 1 or more."
            )
        return Mask({"rectangle": shapely.box(x0, y0, x1, y1)}, "µm")
    path = resolve_file(options.mask, resolve)
    with translate_parser_errors("a mask (GeoJSON, PNG, TIFF, JPEG or BMP)"):
        with path.open("rb") as file:
            is_json = file.read(256).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[")
        mask = _load_geojson(path) if is_json else load_mask_image(path)
    if not mask.shapes:
        raise TissueError(
            f"mask {path.name!r} marks no area. Give GeoJSON polygons, or an image that is 0 outside."
        )
    return mask


def _load_geojson(path: Path) -> Mask:
    """Merge the polygons of each class, apart from QuPath's cells. QuPath's coordinates are pixels."""
    check_byte_count(path.stat().st_size, MAX_GEOJSON_BYTES, "Export the annotations without the detections.")
    document = json.loads(path.read_bytes())
    features = document if isinstance(document, list) else document.get("features", [document])
    polygons_by_class: dict[str, list[BaseGeometry]] = {}
    is_qupath = False
    for feature in features:
        properties, geometry = feature.get("properties") or {}, feature.get("geometry", feature) or {}
        is_qupath |= bool(_QUPATH_PROPERTIES & set(properties))
        is_cell = properties.get("objectType", properties.get("object_type")) in _QUPATH_CELL_KINDS
        if geometry.get("type") in ("Polygon", "MultiPolygon", "GeometryCollection") and not is_cell:
            shape = shapely.geometry.shape(geometry)
            if not (np.abs(shapely.get_coordinates(shape)) < MAX_COORDINATE).all():
                raise TissueError(
                    f"mask {path.name!r} has a coordinate that is missing or beyond ±{MAX_COORDINATE:g}. "
                    "Export the mask again."
                )
            if not (shape := make_valid_polygons(shapely.force_2d(shape))).is_empty:
                polygons_by_class.setdefault(_get_class_name(properties), []).append(shape)
    shapes = {name: shapely.union_all(polygons) for name, polygons in polygons_by_class.items()}
    return Mask(shapes, "px" if is_qupath else None)


def _get_class_name(properties: dict[str, Any]) -> str:
    """Return the classification of a GeoJSON feature, or else its name."""
    classification = properties.get("classification") or properties.get("class")
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    return str(classification or properties.get("name") or _DEFAULT_CLASS)
