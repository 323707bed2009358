"""Drawing each image's augmentation on the host, with torchvision's distributions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from readout_kd.spec.settings import Augmentation

Floats = NDArray[np.float64]

MIN_ASPECT, MAX_ASPECT = 3 / 4, 4 / 3
CROP_ATTEMPTS = 10
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)

# The weight of the image and of its 3 × 3 blur, the bits dropped, and the level from which values
# are inverted. Each effect has its weakest and its strongest form.
_PLAIN = (1, 0, 0, 2)
EFFECTS = {
    "blur": ((0.5, 0.5, 0, 2), (0, 1, 0, 2)),
    "sharpen": ((2, -1, 0, 2), (4, -3, 0, 2)),
    "edges": ((4, -4, 0, 2), (9, -9, 0, 2)),
    "posterize": ((1, 0, 3.5, 2), (1, 0, 6.5, 2)),
    "solarize": ((1, 0, 0, 0.9), (1, 0, 0, 0.3)),
    "invert": ((1, 0, 0, 0), (1, 0, 0, 0)),
}


class Views(NamedTuple):
    # Top, left, height and width, as fractions of the image.
    box: Floats
    flip: NDArray[np.bool_]
    # Brightness, contrast and saturation factors, and the hue shift.
    jitter: Floats
    # The order in which those four apply.
    order: NDArray[np.int64]
    greyscale: NDArray[np.bool_]


def draw_augmentation(
    rng: np.random.Generator, sizes: NDArray[np.int64], settings: Augmentation
) -> dict[str, NDArray[Any]]:
    """All that `augment.training_images` needs beside the pixels. What is off costs nothing."""
    count = len(sizes)
    drawn: dict[str, NDArray[Any]] = {"views": encode_views(draw_views(rng, sizes, settings))}
    # Apart, so that turning one on or off leaves the others' draws as they were.
    turning, effects, mixing = rng.spawn(3)
    if settings.rotate:
        drawn["angles"] = np.radians(turning.uniform(-1, 1, count) * settings.rotate, dtype="f4")
    if settings.effects:
        drawn["effects"] = draw_effects(effects, count, settings.effects)
    if settings.mix:
        drawn["partners"] = (np.arange(count) + mixing.integers(1, count, count)) % count
        # At most half, so that an image still belongs to its own class and domain.
        shares = mixing.uniform(0, 0.5, count) * (mixing.random(count) < settings.mix)
        drawn["partner_shares"] = shares.astype(np.float32)
    return drawn


def draw_effects(rng: np.random.Generator, count: int, share: float) -> NDArray[np.float32]:
    """For each image, one of `EFFECTS` or none, at a random strength."""
    chosen = np.where(rng.random(count) < share, rng.choice(list(EFFECTS), count), "")
    weakest, strongest = np.array(
        [EFFECTS.get(name, (_PLAIN, _PLAIN)) for name in chosen]
    ).swapaxes(0, 1)
    effects = weakest + rng.random((count, 1)) * (strongest - weakest)
    effects[:, 2] = 2 ** effects[:, 2].round()
    return effects.astype(np.float32)


def draw_views(rng: np.random.Generator, sizes: NDArray[np.int64], settings: Augmentation) -> Views:
    """`sizes` holds each image's original height and width."""
    count = len(sizes)
    return Views(
        box=_draw_boxes(rng, sizes, settings.min_crop_area),
        flip=(rng.random(count) < 0.5) & settings.flip,
        jitter=rng.uniform(-1, 1, (count, 4)) * settings.jitter + [1, 1, 1, 0],
        order=rng.random((count, 4)).argsort(1),
        greyscale=rng.random(count) < settings.greyscale,
    )


def _draw_boxes(rng: np.random.Generator, sizes: NDArray[np.int64], min_area: float) -> Floats:
    """The first of ten random boxes that fits, or else the largest central one."""
    count = len(sizes)
    area = sizes.prod(1, keepdims=True) * rng.uniform(min_area, 1, (count, CROP_ATTEMPTS))
    aspect = np.exp(rng.uniform(np.log(MIN_ASPECT), np.log(MAX_ASPECT), area.shape))
    attempts = np.sqrt(np.stack([area / aspect, area * aspect], axis=2)).round()
    fits = ((attempts > 0) & (attempts <= sizes[:, None])).all(2)
    found = fits.any(1, keepdims=True)
    largest = np.minimum(sizes, (sizes[:, ::-1] * MAX_ASPECT).round())
    extent = np.where(found, attempts[np.arange(count), fits.argmax(1)], largest)
    slack = sizes - extent
    corner = np.where(found, np.floor(rng.random((count, 2)) * (slack + 1)), slack // 2)
    return np.concatenate([corner / sizes, extent / sizes], axis=1)


def encode_views(views: Views) -> NDArray[np.float32]:
    """One row of numbers per image, for `augment.apply_views`.

    Brightness, contrast and saturation each blend an image with a multiple of its grey version
    or of its mean. So any order of the four changes is at most three blends, the hue shift, and
    three more blends, and the whole batch can take the same seven passes.
    """
    count = len(views.box)
    images = np.arange(count)
    # Weights of (image, grey, mean). Unused places leave the image as it is.
    blends = np.tile([1.0, 0, 0], (count, 6, 1))
    place = views.order.argsort(1)
    for change, other in ((BRIGHTNESS, None), (SATURATION, 1), (CONTRAST, 2)):
        offset = place[:, change] - place[:, HUE]
        slot = 3 + offset - (offset > 0)
        blends[images, slot, 0] = views.jitter[:, change]
        if other is not None:
            blends[images, slot, other] = 1 - views.jitter[:, change]
    columns = [views.box, views.flip, views.jitter[:, HUE], views.greyscale]
    return np.column_stack([*columns, blends.reshape(count, -1)]).astype(np.float32)
