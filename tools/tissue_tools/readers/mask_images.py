"""Conversion of a mask image to polygons, one shape for each pixel value."""

import math
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from tissue_core.array_types import Bools, Ints
from tissue_core.errors import TissueError
from tissue_core.geometry.contours import trace_contours

from .limits import MAX_MASK_PIXELS
from .masks import Mask

_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0  # from the TIFF specification
_MAX_TRACED_SIDE_PIXELS = 3_000  # a larger image is downsampled before it is traced
_MAX_CLASS_VALUES = 16  # including the background; more values are shades of grey
_MAX_EDGE_PIXELS = 500_000  # more indicate speckle or single cells, not the outline of a tissue


def load_mask_image(path: Path) -> Mask:
    """Trace the classes of a PNG, TIFF, JPEG or BMP image. Black and transparent pixels are outside.

    Parameters
    ----------
    path : Path
        The image file.

    Returns
    -------
    Mask
        Shapes in pixels. The pixel in row 0 and column 0 starts at the origin, and y increases with the row.
    """
    pixels, palette_indices = _read_pixels(path)
    height, width = pixels.shape[:2]
    stride = math.ceil(max(height, width) / _MAX_TRACED_SIDE_PIXELS)
    sample = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    # (n_channels, n_rows, n_columns); multiplying by 1 converts booleans to integers.
    channels = np.moveaxis(np.nan_to_num(pixels[sample] * 1), -1, 0)
    if len(channels) > 1:
        is_opaque = channels[3] > 127
        channels = (channels[:3] * is_opaque).astype(np.int32)
        channels = channels[:1] if (channels == channels[0]).all() else channels
    is_rgb = len(channels) > 1
    values = channels[0] << 16 | channels[1] << 8 | channels[2] if is_rgb else channels[0]
    labels = values if palette_indices is None else palette_indices[sample]

    if len(np.unique(labels)) > _MAX_CLASS_VALUES:
        classes = {"inside": _threshold_brightness(channels, path)}
    else:
        number_format = "{:.10g}" if labels.dtype.kind == "f" else "{}"
        name_format = "#{:06x}" if is_rgb and palette_indices is None else number_format
        classes = {name_format.format(label): labels == label for label in np.unique(labels[values != 0])}
    shapes = {name: _trace_polygons(is_inside, stride, path) for name, is_inside in classes.items()}
    return Mask(shapes, "px", (width, height))


def _threshold_brightness(channels: Ints, path: Path) -> Bools:
    """Binarise an image whose many values come only from smoothed edges or JPEG noise."""
    brightness = channels.max(axis=0) / channels.max()  # not luminance, in which pure blue is nearly black
    midtone_fraction = np.mean((brightness > 0.2) & (brightness < 0.8))
    if midtone_fraction > min(0.1, np.mean(brightness > 0.2) / 2):
        raise TissueError(
            f"mask {path.name!r} has many shades, like a photograph or a segmentation of single cells. "
            "Give an image that is 0 outside the tissue and has one value, or one for each class, inside."
        )
    return np.asarray(brightness > 0.5)


def _read_pixels(path: Path) -> tuple[Ints, Ints | None]:
    """Return the pixels, shape (height, width, 1 or 4), and any palette indices, shape (height, width)."""
    import tifffile
    from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path, formats=("PNG", "TIFF", "JPEG", "BMP"))
    except Image.DecompressionBombError:
        raise _make_size_error(path) from None
    except UnidentifiedImageError:  # Pillow does not read 64-bit pixels, which are NumPy's default
        with tifffile.TiffFile(path) as tiff:
            *page_shape, height, width = tiff.series[0].shape
            _check_image_size(path, width, height, has_several_pages=math.prod(page_shape) > 1)
            return tiff.asarray().reshape(height, width, 1), None
    with image:
        page_sizes = [page.size for page in islice(ImageSequence.Iterator(image), 2)]
        # The second page of an image pyramid is smaller than the first, and is ignored.
        _check_image_size(path, *page_sizes[0], has_several_pages=page_sizes[0] in page_sizes[1:])
        image.seek(0)
        # NumPy and ImageJ save masks as white-is-zero but mean the stored values, which Pillow inverts.
        if image.mode in ("1", "L") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
            return np.atleast_3d(np.asarray(ImageOps.invert(image))), None
        palette_indices = np.asarray(image) if image.mode == "P" else None
        is_greyscale = palette_indices is None and len(image.getbands()) == 1
        return np.atleast_3d(np.asarray(image if is_greyscale else image.convert("RGBA"))), palette_indices


def _make_size_error(path: Path) -> TissueError:
    return TissueError(f"mask {path.name!r} is past the limit of {MAX_MASK_PIXELS:,} pixels. Scale it down.")


def _check_image_size(path: Path, width: int, height: int, has_several_pages: bool) -> None:
    if width * height > MAX_MASK_PIXELS:
        raise _make_size_error(path)
    if has_several_pages:
        raise TissueError(f"mask {path.name!r} has several pages or channels. Save the one to use by itself.")


def _trace_polygons(is_inside: Bools, stride: int, path: Path) -> BaseGeometry:
    """Trace the contours of `is_inside`, and scale them by `stride` to pixels of the original image."""
    padded = np.pad(is_inside, 1)
    if np.count_nonzero(padded[:, 1:] != padded[:, :-1]) > _MAX_EDGE_PIXELS:
        raise TissueError(
            f"mask {path.name!r} is speckled: it has over {_MAX_EDGE_PIXELS:,} edge pixels. "
            "Smooth it, or fill its gaps."
        )
    return shapely.simplify(trace_contours(padded, 0.5, stride, origin=-0.5 * stride), 0)
