"""One image file to square RGB pixels, as a person sees it."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from readout_kd.datasets.ranges import ValueRange, extremes, plain_range, range_for, to_eight_bits
from readout_kd.errors import UserError

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
# By EXIF orientation. Those from 5 on swap width and height.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A drawing with nothing darker than this can't be made out on white.
FAINTEST_INK = 232
THUMBNAIL = 32

# Pillow's own limit would refuse a 200-megapixel photo. Ours is checked before any decoding.
Image.MAX_IMAGE_PIXELS = None
# Its limit of 1 MB would refuse a PNG for the size of its colour profile.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
# They are about metadata that we don't use. A filter around each call isn't safe in threads.
warnings.filterwarnings("ignore", module=r"PIL\.")
register_heif_opener(thumbnails=False)
Image.init()
_AVAILABLE = [name for name in FORMATS if name in Image.OPEN]


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    # Height and width at full size, the right way up.
    size: tuple[int, int]
    repaired: bool = False
    # Whether it was put on black, or scaled by a range other than its file's plain one.
    adjusted: bool = False
    # Of an image with more than 8 bits.
    extremes: ValueRange | None = None
    thumbnail: Image.Image | None = None


def decode(
    content: bytes, size: int, ranges: Sequence[ValueRange] = (), thumbnail: bool = False
) -> Decoded:
    """`ranges` are those of the image's domain or model, for files of more than 8 bits."""
    if not content:
        raise UserError("the file is empty")
    try:
        try:
            return _decode(content, size, ranges, thumbnail)
        except OSError:
            if not content.startswith(JPEG_START):
                raise
            # Given an end marker, libjpeg fills the rest of a truncated image with grey.
            return _decode(content + JPEG_END, size, ranges, thumbnail)._replace(repaired=True)
    except UserError:
        raise
    except UnidentifiedImageError as error:
        raise UserError(f"not a whole image in a format we read ({', '.join(FORMATS)})") from error
    except Exception as error:  # Each of Pillow's codecs fails with errors of its own.
        raise UserError(f"the image is damaged: {error}") from error


def starts_like_an_image(head: bytes) -> bool:
    checks = (Image.OPEN[name][1] for name in _AVAILABLE)
    return any(check and check(head) for check in checks)


def _decode(content: bytes, size: int, ranges: Sequence[ValueRange], thumbnail: bool) -> Decoded:
    opened = _open(content)
    width, height = opened.size
    if width * height > MAX_PIXELS:
        raise UserError(f"{width} × {height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
    # A JPEG then decodes at a half, a quarter or an eighth of its size, rounded up to whole pixels.
    drafted = opened.draft(None, (size, size))
    values = _deep_values(opened, content)
    opened.load()
    orientation = _orientation(opened)
    if orientation >= 5:
        width, height = height, width
    image, found, adjusted = _usual_mode(opened), None, False
    if values is not None:
        found = extremes(values)
        used = range_for(found, ranges)
        adjusted = used[1:] != plain_range(values)
        if adjusted or values.ndim == 2:
            scaled = Image.fromarray(to_eight_bits(values, used))
            if image.mode == "RGBA":
                scaled.putalpha(image.getchannel("A"))
            image = scaled

    small = _turned(image, orientation).resize(
        (size, size), Image.Resampling.BILINEAR, reducing_gap=3
    )
    ground = "black" if _vanishes_on_white(small) else "white"
    pixels = np.asarray(_flattened(small, ground))
    decoded = Decoded(pixels, (height, width), False, adjusted or ground == "black", found)
    if not thumbnail:
        return decoded
    if min(image.size) < min(width, height, 2 * THUMBNAIL):  # The draft is too coarse.
        return decoded._replace(thumbnail=_decode(content, 2 * THUMBNAIL, ranges, True).thumbnail)
    box = drafted[1] if drafted else None
    tiny = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, box, reducing_gap=3)
    return decoded._replace(thumbnail=_flattened(_turned(tiny, orientation), ground))


def _open(content: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(content), formats=_AVAILABLE)


def _orientation(image: Image.Image) -> int:
    try:
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show such a picture as it is stored.
        return 1
    return orientation if orientation in TURNS else 1


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def _deep_values(image: ImageFile.ImageFile, content: bytes) -> NDArray[Any] | None:
    """The values of an image that has more than 8 bits. It must not have been loaded yet."""
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)
    if not any(re.search(r"RGB[AX]?;16[BLN]", str(tile.args)) for tile in image.tile):
        return None
    # Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low.
    swapped = _open(content)
    swapped.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in swapped.tile]
    high, low = (np.asarray(part)[..., :3].astype(np.uint16) for part in (image, swapped))
    return high << 8 | low


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_byte_order(arguments[0]), *arguments[1:]
    layout, _, depth = arguments.partition(";")
    other = {"16B": "16L", "16L": "16B", "16N": "16B"}
    return f"{layout};{other[depth]}"


def _usual_mode(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        return image
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _vanishes_on_white(image: Image.Image) -> bool:
    if image.mode != "RGBA" or np.ptp(np.asarray(image)[..., 3]) == 0:
        return False
    return bool(np.asarray(_flattened(image, "white")).min() > FAINTEST_INK)


def _flattened(image: Image.Image, ground: str) -> Image.Image:
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    return image.convert("RGB")
