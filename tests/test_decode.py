"""Image files as cameras and programs write them, against what a person would see."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from readout_kd.datasets.decode import decode
from readout_kd.errors import UserError

# Four flat quarters survive any codec, and show any turn or mirror.
QUARTERS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 0]]], np.uint8)
PICTURE = Image.fromarray(QUARTERS.repeat(200, 0).repeat(300, 1))


def encoded(image, kind, **settings):
    image.save(buffer := io.BytesIO(), kind, **settings)
    return buffer.getvalue()


def quarters(content):
    pixels = decode(content, 16).pixels
    assert (pixels.shape, pixels.dtype) == ((16, 16, 3), np.uint8)
    return pixels[4::8, 4::8].astype(int)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *((kind, "RGB") for kind in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")),
        *[("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("BMP", "P"), ("PNG", "RGBA")],
    ],
)
def test_colour_formats(kind, mode):
    np.testing.assert_allclose(quarters(encoded(PICTURE.convert(mode), kind)), QUARTERS, atol=6)


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "L"), ("PNG", "L"), ("PNG", "LA"), ("TIFF", "L")]
)
def test_greyscale(kind, mode):
    grey = QUARTERS @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(
        quarters(encoded(PICTURE.convert(mode), kind)), np.dstack([grey] * 3), atol=3
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, lambda a: np.rot90(a, 2)), (6, np.rot90), (8, lambda a: np.rot90(a, -1))],
)
def test_exif_rotation(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(Image.fromarray(stored(np.asarray(PICTURE))), kind, exif=exif)
    np.testing.assert_allclose(quarters(content), QUARTERS, atol=6)
    assert decode(content, 16).size == (400, 600)


def test_a_turned_photo_that_decodes_to_a_square_keeps_its_true_shape():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(encoded(PICTURE.resize((400, 396)), "JPEG", exif=exif), 16).size == (400, 396)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "RGBA"), ("WEBP", "RGBA"), ("PNG", "LA"), ("PNG", "P"), ("GIF", "RGBA")],
)
def test_transparency_is_white(kind, mode):
    ink = np.zeros((64, 64, 4), np.uint8)
    ink[:32, :, 3] = 255
    found = quarters(encoded(Image.fromarray(ink).convert(mode), kind))
    np.testing.assert_allclose(found[:, 0], [[0] * 3, [255] * 3], atol=3)


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [("PNG", "<u2", 65535), ("TIFF", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "<f4", 1)],
)
def test_deep_images_are_scaled(kind, dtype, white):
    levels = np.array([[0, 0.25], [0.5, 1]])
    image = Image.fromarray((levels * white).repeat(32, 0).repeat(32, 1).astype(dtype))
    np.testing.assert_allclose(quarters(encoded(image, kind))[..., 0], levels * 255, atol=1)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_truncated_jpeg_is_loaded_and_marked(progressive):
    content = encoded(PICTURE, "JPEG", progressive=progressive)
    cut = content[: len(content) * 3 // 4]
    assert (decode(content, 16).repaired, decode(cut, 16).repaired) == (False, True)
    np.testing.assert_allclose(quarters(cut)[0], QUARTERS[0], atol=8)


def test_reduced_decoding_stays_close_to_a_full_one():
    smooth = np.random.default_rng(0).integers(0, 255, (40, 60, 3), dtype=np.uint8)
    content = encoded(Image.fromarray(smooth).resize((2400, 1600), Image.BICUBIC), "JPEG")
    full = Image.open(io.BytesIO(content)).resize((224, 224), Image.BILINEAR)
    assert np.abs(decode(content, 224).pixels.astype(int) - np.asarray(full)).mean() < 2


def test_an_image_past_the_limit_is_refused_before_it_is_decoded():
    content = bytearray(encoded(PICTURE, "PNG"))
    content[16:24] = struct.pack(">II", 60_000, 60_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UserError, match="60000 × 60000 is over the limit of 250 megapixels"):
        decode(bytes(content), 16)


def test_a_200_megapixel_photo_is_read():
    decoded = decode(encoded(Image.new("L", (16320, 12240), 99), "JPEG"), 16)
    assert decoded.size == (12240, 16320)
    assert np.abs(decoded.pixels.astype(int) - 99).max() <= 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF"])
def test_damage_gives_an_image_or_a_message_and_never_a_crash(kind):
    rng, whole = np.random.default_rng(0), encoded(PICTURE.resize((30, 20)), kind)
    refused = 0
    for _ in range(150):
        content = bytearray(whole[: rng.choice([len(whole), rng.integers(1, len(whole))])])
        content[rng.integers(min(len(content), 200))] = rng.integers(256)
        try:
            assert decode(bytes(content), 8).pixels.shape == (8, 8, 3)
        except UserError:
            refused += 1
    assert refused


def test_heic_as_a_phone_turns_it():
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(np.rot90(np.asarray(PICTURE.resize((96, 64)))))
    content = encoded(stored, "HEIF", exif=exif.tobytes())
    np.testing.assert_allclose(quarters(content), QUARTERS, atol=12)
    assert decode(content, 16).size == (64, 96)


def test_a_mistyped_exif_tag_does_not_stop_the_turn():
    tags = [(274, 3, 1, b"\6\0\0\0"), (282, 2, 3, b"72\0\0")]
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags))
    exif += b"".join(struct.pack("<HHI4s", *tag) for tag in tags) + bytes(4)
    content = encoded(Image.fromarray(np.rot90(np.asarray(PICTURE))), "JPEG", exif=exif)
    np.testing.assert_allclose(quarters(content), QUARTERS, atol=6)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {"exif": b"Exif\0\0not a header"}) for kind in ("WEBP", "PNG", "JPEG")),
        ("PNG", {"icc_profile": bytes(2_000_000)}),
    ],
)
def test_odd_metadata_is_no_damage(kind, settings):
    np.testing.assert_allclose(quarters(encoded(PICTURE, kind, **settings)), QUARTERS, atol=6)


GREY = np.random.default_rng(0).integers(0, 256, (40, 40), dtype=np.uint8)


def with_pixel(values, value):
    values[0, 0] = value
    return values


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        *(("PNG", (GREY / 255 * (2**bits - 1)).astype("u2")) for bits in (8, 10, 12, 14)),
        ("TIFF", with_pixel(GREY.astype("u2") * 16, 65535)),
        *(
            ("TIFF", with_pixel(GREY / np.float32(255), v))
            for v in (1.02, -0.01, np.nan, np.inf, -3e38)
        ),
        ("TIFF", GREY / np.float32(127.5) - 1),
        ("TIFF", GREY * np.float32(16)),
        *(("TIFF", GREY.astype("i4") * step - 1024) for step in (8, 16)),
    ],
)
def test_deep_images_read_as_the_same_picture_in_8_bits(kind, values):
    found = decode(encoded(Image.fromarray(values), kind), 40).pixels[..., 0]
    np.testing.assert_allclose(found.ravel()[1:], GREY.ravel()[1:], atol=1)


@pytest.mark.parametrize("bits", [12, 16])
def test_colour_in_16_bits(bits):
    colour = np.dstack([GREY, GREY.T, GREY[::-1]])
    lines = b"".join(b"\0" + row.tobytes() for row in (colour / 255 * (2**bits - 1)).astype(">u2"))
    chunks = [
        b"IHDR" + struct.pack(">IIB4B", 40, 40, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(lines),
        b"IEND",
    ]
    content = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    np.testing.assert_allclose(decode(content, 40).pixels, colour, atol=1)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_white_glyphs_on_transparency_are_put_on_black(mode):
    glyph = np.full((64, 64, 4), 255, np.uint8)
    glyph[32:, :, 3] = 0
    found = quarters(encoded(Image.fromarray(glyph).convert(mode), "PNG"))
    np.testing.assert_allclose(found[:, 0], [[255] * 3, [0] * 3], atol=3)
