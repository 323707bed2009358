"""One image file to square RGB pixels, as a person sees it."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from readout_kd.errors import UserError

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "JPEG2000")
QUARTER_TURNS = (5, 6, 7, 8)
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"

# Pillow's own limit would refuse a 200-megapixel photo. Ours is checked before any decoding.
Image.MAX_IMAGE_PIXELS = None


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    # Height and width at full size, the right way up.
    size: tuple[int, int]
    repaired: bool = False


def decode(content: bytes, size: int) -> Decoded:
    if not content:
        raise UserError("the file is empty")
    try:
        with warnings.catch_warnings(action="ignore"):  # About metadata that we don't use.
            return _decode_or_repair(content, size)
    except UnidentifiedImageError as error:
        raise UserError(f"not a whole image in a format we read ({', '.join(FORMATS)})") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UserError(f"the image is damaged: {error}") from error


def _decode_or_repair(content: bytes, size: int) -> Decoded:
    try:
        return _decode(content, size)
    except OSError:
        if not content.startswith(JPEG_START):
            raise
        # Given an end marker, libjpeg fills the rest of a truncated image with grey.
        return _decode(content + JPEG_END, size)._replace(repaired=True)


def _decode(content: bytes, size: int) -> Decoded:
    Image.init()
    image: Image.Image = Image.open(
        io.BytesIO(content), formats=[f for f in FORMATS if f in Image.OPEN]
    )
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise UserError(f"{width} × {height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    # A JPEG then decodes at a half, a quarter or an eighth of its size.
    image.draft(None, (size, size))
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
        width, height = height, width
    ImageOps.exif_transpose(image, in_place=True)
    small = _eight_bit(image).resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)
    if small.mode == "RGBA":
        small = Image.alpha_composite(Image.new("RGBA", small.size, "white"), small)
    return Decoded(np.asarray(small.convert("RGB")), (height, width))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255.
        values = np.asarray(image)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        if not (values.min() >= 0 and values.max() <= white):
            raise UserError("its values fit neither 16 bits nor the ranges 0 to 1 or 0 to 255")
        scaled = np.multiply(values, 255 / white, dtype=np.float32)
        return Image.fromarray(scaled.round(out=scaled).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)
