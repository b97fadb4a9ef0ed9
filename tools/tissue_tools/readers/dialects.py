"""The column names and units of each segmentation tool. This module holds only data.

Names that end in KEY or KEYS are regular expressions for `Column.key`, which is in lower case and has no
punctuation or unit. A unit in the name of a column always takes precedence over that of its dialect.
"""

from dataclasses import dataclass

PLAUSIBLE_SPACING_UM = (1.5, 50.0)  # the range of the median nearest-neighbour distance in tissue
TYPE_ID_COLUMN = "type ID"  # assigned to the last column of PhysiCell's headerless form, which holds floats
# Columns that are derived from a snapshot. In the second, a dead cell has the type "dead TYPE".
DEAD_COLUMN, TYPE_WITH_DEAD_COLUMN = "dead", "type with dead"
DEATH_MODEL_CODES = (100, 101, 102)  # PhysiCell's cycle_model for apoptosis, necrosis and autophagy


@dataclass(frozen=True)
class StatusFlag:
    """A column that marks rows that are not living cells. Each value must match one of the two patterns."""

    key_pattern: str
    excluded_pattern: str
    retained_pattern: str
    reason: str  # the key in `ReadReport.left_out`


@dataclass(frozen=True)
class Dialect:
    """How one tool names its columns, and which units it writes.

    Attributes
    ----------
    name : str
        The tool, as reported in `ReadReport.format`.
    axis_keys : tuple of (str, str)
        The keys of x and y, best pair first.
    signature : str
        A regular expression that identifies the tool if its axes have common names. It is searched in the
        column names, joined by newlines.
    min_match_count : int
        The required number of matches of `signature`. One may be chance, so a physical unit requires two.
    unit : str or None
        The unit of the positions, if the tool fixes it.
    spacing_range_um : tuple of float
        The spacings at which a `unit` of µm is accepted.
    unit_source_key : str or None
        Columns whose names state the unit of the positions.
    size_unit : str or None
        The unit of sizes, if it differs from that of the positions.
    upper_edge_keys : (str, str) or None
        The upper edges of a bounding box, if `axis_keys` are its lower edges.
    type_keys : tuple of str
        Type columns that take precedence over TYPE_KEYS.
    fields_are_images : bool
        Whether the columns in TILE_KEYS always separate regions.
    ignored_keys : tuple of str
        Columns that do not have their usual meaning in this tool.
    object_kind_key : str or None
        A column that distinguishes cells from other objects.
    is_simulated : bool
        Whether z and the spelling of type names are to be kept exactly.
    """

    name: str
    axis_keys: tuple[tuple[str, str], ...]
    signature: str = ""
    min_match_count: int = 1
    unit: str | None = None
    spacing_range_um: tuple[float, float] = PLAUSIBLE_SPACING_UM
    unit_source_key: str | None = None
    size_unit: str | None = None
    upper_edge_keys: tuple[str, str] | None = None
    type_keys: tuple[str, ...] = ()
    fields_are_images: bool = False
    ignored_keys: tuple[str, ...] = ()
    object_kind_key: str | None = None
    is_simulated: bool = False


def _make_axis_keys(*templates: str) -> tuple[tuple[str, str], ...]:
    """Substitute "x" and "y" into each of `templates`."""
    return tuple((template.format("x"), template.format("y")) for template in templates)


_POSITION_WORDS = (
    "centroid",
    "center",
    "centre",
    "position",
    "pos",
    "coord",
    "coordinate",
    "location",
    "loc",
)
_GENERIC_AXIS_KEYS = _make_axis_keys(
    "{}global",
    "global{}",
    "{}slide",
    "{}",
    "cell{}",
    *(
        template
        for word in _POSITION_WORDS
        for template in (word + "{}", "{}" + word, "cell" + word + "{}", "cell{}" + word)
    ),
    "spatial{}",
)
_OBSM_AXIS_KEYS = tuple(
    (f"{key}0", f"{key}1")
    for key in ("spatialfov", "globalspatial", "spatial", "xspatial", "spatial3d", "xspatial3d")
)
_SKIMAGE_AXIS_KEYS = (("centroid2", "centroid1"), ("centroid1", "centroid0"))  # (plane,) row, column
_CELLPROFILER_TEMPLATES = [
    prefix + template
    for prefix in ("", "cells", "nuclei")
    for template in ("locationcenter{}", "areashapecenter{}")
]
# The header of a replicate's CSV file, or of an export.
_REPLICATE_SIGNATURE = r"\Ax\ny\nz\nradius\ncell_type\Z|^radius\ncell_type\nreplicate\narm$"
_PHYSICELL_SIGNATURE = r"\Ax\ny\nz\ntype( ID)?(\Z|\n(volume$|custom:|cycle ))"

# The first dialect that matches is used.
KNOWN_DIALECTS = (
    Dialect(
        "QuPath",
        _make_axis_keys("centroid{}"),
        signature=r"^centroid\Wx\W(.{0,9}m|px)$",
        type_keys=("classification", "class", "name"),
        ignored_keys=("roi", "parent"),
        object_kind_key="objecttype",
    ),
    Dialect(
        "inForm",
        _make_axis_keys("cell{}position"),
        unit="px",
        unit_source_key=r"(entirecell|nucleus|tissuecategory)area|distancefrom.*",
        ignored_keys=("tissuecategory",),
    ),
    Dialect(
        "CosMx",
        _make_axis_keys("center{}global", "{}slide", "center{}local"),
        signature=r"^center.?x.?(global|local)|^x.slide.mm",
        unit="px",
        size_unit="px",
    ),
    Dialect(
        "Xenium",
        _make_axis_keys("{}centroid"),
        signature=r"^(transcript|control.probe|genomic.control|\w+.codeword).counts$",
        min_match_count=2,
        unit="µm",
        ignored_keys=("segmentationmethod",),
    ),
    Dialect(
        "MCMICRO",
        _make_axis_keys("{}centroid"),
        signature=r"(?-i:^X_centroid$)|^(majoraxislength|eccentricity|imageid)$",
        unit="px",
    ),
    Dialect(
        "MERSCOPE",
        _make_axis_keys("center{}"),
        signature=r"^(entityid|fov\nvolume|min.x|anisotropy|perimeter.area.ratio)$",
        min_match_count=2,
        unit="µm",
    ),
    Dialect("ark", _SKIMAGE_AXIS_KEYS, signature=r"^cell.size$", unit="px", fields_are_images=True),
    Dialect("steinbock", _SKIMAGE_AXIS_KEYS, unit="px", fields_are_images=True),
    Dialect("CellProfiler", _make_axis_keys(*_CELLPROFILER_TEMPLATES), unit="px"),
    Dialect(
        "CODEX",
        (("xx", "yy"), ("x", "y")),
        signature=r"\A(?!(?s:.*)^y.x$)(?s:.*)(^x[.:]x$|x.?tile|^tile.n(um|r))",  # R's merge writes y.x
        unit="px",
        type_keys=("imagingphenotypeclusterid",),
    ),
    Dialect(
        "replicate",
        _make_axis_keys("{}") + _OBSM_AXIS_KEYS,
        signature=_REPLICATE_SIGNATURE,
        unit="µm",
        spacing_range_um=(3, 20),
        is_simulated=True,
    ),
    Dialect(
        "PhysiCell",
        _make_axis_keys("{}"),
        signature=f"^{TYPE_WITH_DEAD_COLUMN}$",
        ignored_keys=("typewithdead",),
        is_simulated=True,
    ),
    Dialect(
        "PhysiCell",
        _make_axis_keys("{}"),
        signature=_PHYSICELL_SIGNATURE,
        unit="µm",
        spacing_range_um=(3, 20),
        is_simulated=True,
    ),
    Dialect("table", _OBSM_AXIS_KEYS + _GENERIC_AXIS_KEYS),
    Dialect("HALO", _make_axis_keys("{}min"), upper_edge_keys=("xmax", "ymax"), unit="px", size_unit="µm"),
)
UNKNOWN_DIALECT = Dialect("table", ())
PIXEL_SIZE_HINTS = {  # for tools whose pixel size is not in the image's metadata
    "QuPath": "QuPath shows it in the Image tab.",
    "inForm": "It is about 0.5 at 20× and 0.25 at 40×.",
    "CosMx": "It is 0.12028 on current instruments; early data has 0.168 or 0.18.",
    "ark": "It is field width / image width.",
    "steinbock": "It is 1 for imaging mass cytometry.",
    "CODEX": "It is the experiment's XY resolution, often 0.377 or 0.188.",
}

# Patterns that hold in every dialect, best first.
TYPE_KEYS = (
    r"cell(type|class|phenotype)s?(name|label)?",
    r"phenotypes?|classification|class|type(id)?",
    r"cellmetacluster|(cell)?annotations?|population",
    r"(?!.*(score|prob|conf|dist|count)).*celltypes?.*",
    r"(cell|meta)?clusters?(name|labels?)",
    r"(cell|meta)?clusters?(id)?|leiden|louvain|phenograph|seuratclusters|.*(celltyping|nbclust).*clusters",
)
# These hold types only if their values are repeated text.
AMBIGUOUS_TYPE_KEYS = ("(cell)?labels?", "category", "kind", "identity", "lineage")
# These may hold types as integers.
NUMERIC_TYPE_KEY = r".*(type|class|clust|leiden|louvain|phenograph|kmeans|snnres).*"
MARKER_FLAG_PATTERNS = (  # matched against the full name, which contains that of the marker
    r"(?P<marker>.+?)(?<!nucleus)(?<!cytoplasm)(?<!membrane)[ ._]positive([ ._]classification)?",
    r"phenotype[-. _](?P<marker>.+)",
)
MISSING_VALUES = ("", "NA", "N/A", "#N/A", "NaN", "nan", "None", "null", "<NA>", "-1")
COUNTERSTAIN_PATTERN = r"dapi|hoechst|dna\b|h(a)?ematoxylin"
DYE_NAMES_KEY = "analysisinputs"  # HALO's settings, which map `Dye 1` to its marker
NON_CELL_KIND_PATTERN = r"^(Annotation|TMA core|Tile|Image|Root object.*)$"  # QuPath's kinds of object
SUBCELLULAR_CLASS_PATTERN = r"^Subcellular (spot|cluster)"  # QuPath's classes within cells
_TRUE_PATTERN, _FALSE_PATTERN = r"1([.,]0*)?|t(rue)?|y(es)?", r"0([.,]0*)?|f(alse)?|no?"
_LIVING_PATTERN = "alive|live|living|viable"
STATUS_FLAGS = (
    StatusFlag(
        r"(cell)?(is)?dead(cell|flag)?",
        f"{_TRUE_PATTERN}|dead",
        f"{_FALSE_PATTERN}|{_LIVING_PATTERN}",
        "dead cells",
    ),
    StatusFlag(
        rf"(cell)?(is)?({_LIVING_PATTERN})(cell|flag)?",
        f"{_FALSE_PATTERN}|dead",
        f"{_TRUE_PATTERN}|{_LIVING_PATTERN}",
        "dead cells",
    ),
    StatusFlag(r"livedead|viability|cell(status|state)", "dead", ".*", "dead cells"),
    StatusFlag(
        "cyclemodel", rf"({'|'.join(map(str, DEATH_MODEL_CODES))})(\.0*)?|\w+_death_model", ".*", "dead cells"
    ),
    StatusFlag(r"(is)?(in|on|under|over|within)tissue", _FALSE_PATTERN, _TRUE_PATTERN, "off the tissue"),
    StatusFlag(r"(is)?(off|outof|outside)tissue", _TRUE_PATTERN, _FALSE_PATTERN, "off the tissue"),
)
MOLECULE_KEYS = (r"(transcript|molecule)id|featurename|gene(name|id|symbol)?|target|vertex(x|id|index)?",)
UNIT_KEYS = (r"(position|coord(inate)?s?|length|spatial|xy)?units?",)
SIZE_KEYS = {
    "radius": r"(cell)?radius",
    "area": r"(entire|whole)?cellarea|cellsize|((cells)?areashape)?area",
    "diameter": r"(cell|equivalent)?diameter",
    "volume": r"(cell|total)?volume",
}
# What a column named "area" holds in a table of 3D objects, by the key of x: scikit-image counts voxels, and
# Imaris measures the surface. Any other area is that of a cross-section.
AREA_QUANTITIES_IN_3D = {"centroid2": "volume", "positionx": "surface"}
_Z_QUALIFIER = "|".join(("global|local|cell|plane|slice|index|level|stack|section|depth", *_POSITION_WORDS))
Z_KEY = rf"({_Z_QUALIFIER})*zz?({_Z_QUALIFIER})*|plane"
PLANE_INDEX_KEY = "plane|slice|index|level|stack|section"  # within the key of a z column
_OBJECT_WORD = "track|label|polygon|segment|segmentation|nucleus|mask"
ID_KEYS = (
    r"cellid|entityid|objectid",
    r"barcodes?|cell|cellname",
    rf"({_OBJECT_WORD})?id|object(number)?|label",
)
ROW_NAME_KEY = r"index|obsnames|unnamed0|"  # may be ids, or only row numbers
IMAGE_KEYS = (
    r"image(id|name|location|number|filename)?|img(id)?|file(name)?",
    r"samples?(id|name)?|samplextileytile|libraryid|origident|acquisition(id)?|replicate|sheet",
    r"(roi|region|reg|(tma)?(core|spot)|scene|well|point)(id|name|num|number)?|analysisregion",
    r"(slide|section|slice|specimen)(id|name)?",
    r"(patient|donor|subject|case|mouse|animal|embryo)(id|name|no|num|number)?",
)
IMAGE_FILE_PATTERN = r"(?i)\.(tiff?|qptiff|czi|nd2|lif|svs|ndpi|vsi|im3|png|jpe?g)\b"
TILE_KEYS = (  # parts of one section, unless they overlap
    r"(fov|field|tile)(id|name|nr|num|number)?|fieldofview",
    r"time(point|step|index)?(id|s|min|h)?|(position)?t|frame(id|number)?|day|hours?|visit",
    r"(batch|run|experiment|dataset|condition|treatment)(id|name)?",
)
TILE_SUFFIX_PATTERN = r"_\[\d+[,.]\d+\].*"  # inForm appends the stage position of a field to its slide's name
METADATA_KEYS = (IMAGE_KEYS[-1], r"group|condition|treatment|cohort|arm|diagnosis|response|timepoint|batch")
