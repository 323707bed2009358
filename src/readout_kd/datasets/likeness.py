"""Whether two images are one picture: resized, recompressed, brightened, mirrored or noisy.

Perceptual hashes propose pairs. They also match pictures that merely look alike, such as parts on
one production line, so thumbnails decide.
"""

from functools import partial
from typing import Any

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from readout_kd.datasets.decode import THUMBNAIL

# What is kept of each image, about 1.3 kB.
LOOK = np.dtype(
    [
        ("grey", np.uint8, (THUMBNAIL, THUMBNAIL)),
        # One bit for each pixel that is near a channel's limit, where brightening loses detail.
        ("clipped", np.uint8, THUMBNAIL**2 // 8),
        # The 256 bits of pHash. Mirroring keeps those of even columns, and inverts the others.
        ("even", np.uint64, 2),
        ("odd", np.uint64, 2),
        # The average hash, for pictures so smooth that their pHash is mostly noise.
        ("coarse", np.uint64, 1),
        # A sample of the fine detail, as it is and mirrored: bits for its peaks, and for its dips.
        ("marks", np.uint64, (2, 2, 4)),
        ("quarters", np.uint8, 4),
        ("blank", bool),
    ]
)
Looks = NDArray[np.void]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]

# Few enough to stay in the processor's cache.
PAIRS_AT_ONCE = 64

# Grey levels.
BLANK_SPREAD = 3
CLIPPED = 235
MARK_HEIGHT = 3
MAX_QUARTER_SHIFT = 2
# Bits.
MAX_PHASH_DISTANCE = 56
MAX_AVERAGE_HASH_DISTANCE = 4
# These were set on PACS with planted copies, and on ELPV's solar cells.
MIN_MARK_CORRELATION = 0.65
MIN_DETAIL_CORRELATION = 0.8
EDGE_ALLOWANCE = 0.15
CLIP_ALLOWANCE = 4.0
MAX_MISFIT = 0.33
MAX_LOCAL_MISFIT = 5.0
# Grey levels: the difference at any pixel, over all pixels, and what blocks keep beyond pure noise.
MAX_PIXEL_NOISE = 18
MAX_NOISE = 4.5
MAX_BLOCK_EXCESS = 0.3


def look_of(thumbnail: Image.Image) -> Looks:
    colour, grey = np.asarray(thumbnail), thumbnail.convert("L")
    phash = imagehash.phash(grey, hash_size=16, highfreq_factor=THUMBNAIL // 16).hash
    bits = (phash[:, ::2], phash[:, 1::2], imagehash.average_hash(grey).hash)
    values = np.asarray(grey)
    brightest = np.maximum(np.maximum(colour[..., 0], colour[..., 1]), colour[..., 2])
    record = (
        values,
        np.packbits(brightest >= CLIPPED),
        *(np.packbits(part).view(np.uint64) for part in bits),
        _marks(values),
        np.asarray(grey.reduce(THUMBNAIL // 2)).ravel(),
        np.ptp(values) <= BLANK_SPREAD,
    )
    return np.array(record, LOOK)


def are_copies(looks: Looks, first: NDArray[np.int64], second: NDArray[np.int64]) -> Mask:
    """For each pair of rows. The answer depends on those two images alone."""

    def distance(name: str) -> NDArray[np.int64]:
        return _bits(looks[name][first] ^ looks[name][second])

    even, odd = distance("even"), distance("odd")
    marks, quarters = looks["marks"], looks["quarters"]

    def marked_alike(proposed: Mask, mirrored: bool) -> Mask:
        a, b = marks[first[proposed], 0], marks[second[proposed], int(mirrored)]
        agreement = _bits(a & b) - _bits(a & b[:, ::-1])
        proposed[proposed] = agreement >= MIN_MARK_CORRELATION * np.sqrt(_bits(a) * _bits(b))
        return proposed

    shift = np.abs(quarters[first].astype(np.int16) - quarters[second]).max(1, initial=0)
    checks = (
        (marked_alike(even + odd <= MAX_PHASH_DISTANCE, False), _is_retouched),
        (
            marked_alike(even + 128 - odd <= MAX_PHASH_DISTANCE, True),
            partial(_is_retouched, mirrored=True),
        ),
        (
            (distance("coarse") <= MAX_AVERAGE_HASH_DISTANCE) & (shift <= MAX_QUARTER_SHIFT),
            _is_noisy,
        ),
    )
    same = np.zeros(len(first), bool)
    for proposed, check in checks:
        pairs = np.flatnonzero(proposed & ~same)
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            some = pairs[start : start + PAIRS_AT_ONCE]
            same[some] = check(looks.take(first[some]), looks.take(second[some]))
    return same


def _bits(words: NDArray[np.uint64]) -> NDArray[np.int64]:
    return np.asarray(np.bitwise_count(words).sum(tuple(range(1, words.ndim)), dtype=np.int64))


def _marks(grey: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """With these, most look-alikes are ruled out without a pass over their thumbnails."""
    corners = np.diff(grey[2::4].astype(np.int16) - grey[1::4], axis=1)
    both = np.stack([corners, -corners[:, ::-1]])
    bits = np.stack([both >= MARK_HEIGHT, both <= -MARK_HEIGHT], 1)
    return np.packbits(bits, axis=3).reshape(2, 2, -1).view(np.uint64)


def _is_retouched(one: Looks, other: Looks, mirrored: bool = False) -> Mask:
    """Their fine detail agrees, and one tone curve turns the first into the second."""
    step = -1 if mirrored else 1
    a, b = one["grey"], other["grey"][..., ::step]
    detail_a, detail_b = _detail(a), _detail(b)
    scale = np.sqrt(np.vecdot(detail_a, detail_a) * np.vecdot(detail_b, detail_b))
    same: Mask = np.vecdot(detail_a, detail_b) >= MIN_DETAIL_CORRELATION * scale
    clipped = _unpacked(one["clipped"][same]) | _unpacked(other["clipped"][same])[..., ::step]
    same[same] = _fits_tone_curve(a[same], b[same], clipped)
    return same


def _detail(grey: Bytes) -> Floats:
    """Without the straight lines that look-alikes share, and with faint marks raised."""
    corners = np.diff(np.diff(grey.astype(np.float32), axis=1), axis=2).reshape(len(grey), -1)
    return corners / (np.abs(corners) + 4)


def _unpacked(bits: Bytes) -> Bytes:
    return np.unpackbits(bits, axis=1).reshape(-1, THUMBNAIL, THUMBNAIL)


def _fits_tone_curve(a: Bytes, b: Bytes, clipped: Bytes) -> Mask:
    # Resampling moves values most at edges, and brightening distorts them where it clips.
    spread = _nearby(np.maximum, b) - _nearby(np.minimum, b)
    x, y, contrast, clips = (
        values.reshape(-1, THUMBNAIL**2).astype(np.float32)
        for values in (a, b, spread, _nearby(np.maximum, clipped))
    )
    brightening = np.abs(x - y).mean(1, keepdims=True)
    weight = 1 / (1 + EDGE_ALLOWANCE * contrast + CLIP_ALLOWANCE * brightening * clips)
    # Centred and scaled, so that single precision is enough.
    x, y = x - x.mean(1, keepdims=True), weight * (y - y.mean(1, keepdims=True))
    x /= 1 + _rms(x)[:, None]
    terms = np.stack([weight, weight * x, weight * x * x], 1)
    normal = (terms @ terms.transpose(0, 2, 1)).astype(np.float64)
    normal += 1e-6 * normal[:, :1, :1] * np.eye(3)
    curve = np.linalg.solve(normal, terms @ y[..., None]).astype(np.float32)
    misfit = y - (curve.transpose(0, 2, 1) @ terms)[:, 0]
    return (_rms(misfit) <= MAX_MISFIT) & (np.abs(misfit).max(1, initial=0) <= MAX_LOCAL_MISFIT)


def _nearby(extreme: np.ufunc, images: Bytes) -> Bytes:
    """Over 3 × 3 pixels, many times quicker than SciPy's filters on such small images."""
    wide = np.pad(images, ((0, 0), (1, 1), (1, 1)), "edge")
    rows = extreme(extreme(wide[:, :-2], wide[:, 1:-1]), wide[:, 2:])
    return np.asarray(extreme(extreme(rows[..., :-2], rows[..., 1:-1]), rows[..., 2:]))


def _is_noisy(one: Looks, other: Looks) -> Mask:
    """They differ by faint noise alone, which averages out over a few pixels."""
    difference = one["grey"].astype(np.int16) - other["grey"]
    same: Mask = np.abs(difference).max((1, 2)) <= MAX_PIXEL_NOISE
    side = THUMBNAIL // 4
    noise = _rms(difference[same].reshape(-1, THUMBNAIL**2))
    blocks = difference[same].reshape(-1, side, 4, side, 4).mean((2, 4)).reshape(-1, side**2)
    # The mean of 16 pixels keeps a quarter of pure noise.
    same[same] = (noise <= MAX_NOISE) & (_rms(blocks) <= noise / 4 + MAX_BLOCK_EXCESS)
    return same


def _rms(values: NDArray[Any]) -> NDArray[Any]:
    return np.sqrt(np.square(values, dtype=np.float32).mean(1))
