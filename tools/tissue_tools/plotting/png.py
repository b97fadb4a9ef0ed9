"""PNG encoding within the size limits of MCP hosts."""

from io import BytesIO

from PIL import Image

IMAGE_WIDTH = 1500  # pixels; hosts downscale images that exceed 1568
MAX_PNG_BYTES = 560_000  # 750 kB as base64, so that a map and a chart fit in the 1 MB that hosts accept


def encode_png(image: Image.Image) -> bytes:
    """Encode an image, downscaling it until it fits in MAX_PNG_BYTES.

    Parameters
    ----------
    image : PIL.Image.Image
        In RGB mode.

    Returns
    -------
    bytes
    """
    while len(data := _encode_with_palette(image)) > MAX_PNG_BYTES:
        image = image.resize((image.width * 7 // 8, image.height * 7 // 8), Image.Resampling.BOX)
    return data


def _encode_with_palette(image: Image.Image) -> bytes:
    """Encode with one byte per pixel, which leaves a third as much data to compress."""
    buffer = BytesIO()
    image.quantize(method=Image.Quantize.FASTOCTREE).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
