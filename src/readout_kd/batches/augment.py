"""Stored pixels to network input, for a whole batch at once, on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Few enough that the many passes over them stay in a CPU's cache.
PIXELS_AT_ONCE_ON_CPU = 6 * 224**2


def plain_views(pixels: Tensor) -> Tensor:
    """uint8 [images, size, size, RGB] to [images, RGB, size, size] in [0, 1]."""
    return pixels.permute(0, 3, 1, 2) / 255


def training_images(batch: dict[str, Tensor]) -> Tensor:
    """What the networks see of a stream's batch, student and teacher alike."""
    pixels = batch["pixels"]
    if pixels.is_cpu:
        count = max(1, PIXELS_AT_ONCE_ON_CPU // pixels.shape[1] ** 2)
        starts = range(0, len(pixels), count)
        images = torch.cat([_unmixed(batch, slice(start, start + count)) for start in starts])
    else:
        images = _unmixed(batch, slice(None))
    if "partners" in batch:
        images = images.lerp(images[batch["partners"]], batch["partner_shares"].view(-1, 1, 1, 1))
    return images


def _unmixed(batch: dict[str, Tensor], some: slice) -> Tensor:
    angles = batch["angles"][some] if "angles" in batch else None
    images = apply_views(batch["pixels"][some], batch["views"][some], angles)
    return apply_effects(images, batch["effects"][some]) if "effects" in batch else images


def apply_views(pixels: Tensor, views: Tensor, angles: Tensor | None = None) -> Tensor:
    """Each image cropped, flipped, turned and recoloured. `views` is from `views.encode_views`."""
    images = _crop(plain_views(pixels), views[:, :4], views[:, 4:5], angles)
    hue, greyscale, *weights = views[:, 5:, None, None, None].unbind(1)
    for slot in range(6):
        if slot == 3:
            images = _shift_hue(images, hue)
        _blend_(images, *weights[3 * slot : 3 * slot + 3])
    return images.lerp_(_grey(images), greyscale)


def apply_effects(images: Tensor, effects: Tensor) -> Tensor:
    """`effects` comes from `views.draw_effects`."""
    own, of_blur, step, threshold = effects[:, :, None, None, None].unbind(1)
    padded = F.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    box_sum = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    images = torch.addcmul(own * images, of_blur / 9, box_sum).clamp_(0, 1)
    images = images.mul_(255).round_().div_(step).floor_().mul_(step / 255)
    return torch.where(images >= threshold, 1 - images, images)


def _crop(images: Tensor, box: Tensor, flip: Tensor, angles: Tensor | None) -> Tensor:
    size = images.shape[-1]
    centres = (torch.arange(size, device=images.device) + 0.5) / size
    down, across = centres[:, None], centres.lerp(1 - centres, flip)[:, None, :]
    if angles is not None:
        cos, sin = angles.cos().view(-1, 1, 1), angles.sin().view(-1, 1, 1)
        y, x = down - 0.5, across - 0.5
        down, across = 0.5 + cos * y + sin * x, 0.5 + cos * x - sin * y

    def sample_points(start: Tensor, extent: Tensor, fractions: Tensor) -> Tensor:
        points = start + fractions * extent
        # A turned crop's corners show what lies around the box.
        if angles is None:
            # Held half a pixel inside the box, as if it had been cut out before resizing.
            points = points.clamp(start + 0.5 / size, start + extent - 0.5 / size)
        return 2 * points - 1

    top, left, height, width = box[:, :, None, None].unbind(1)
    x, y = sample_points(left, width, across), sample_points(top, height, down)
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _blend_(images: Tensor, own: Tensor, of_grey: Tensor, of_mean: Tensor) -> None:
    grey = _grey(images)
    mean = grey.mean((2, 3), keepdim=True)
    images.mul_(own).add_(grey.mul_(of_grey).add_(of_mean * mean)).clamp_(0, 1)


def _shift_hue(images: Tensor, shift: Tensor) -> Tensor:
    """Turn the colour wheel, keeping each pixel's largest and smallest channel values."""
    red, green, blue = images.split(1, dim=1)
    value, least = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = value - least
    # The way round from red, in sixths of a turn times the chroma: forward if green exceeds blue.
    from_red = (value - red).add_(green - least).add_(blue - least).copysign_(green - blue)
    turns = from_red.div_((6 * chroma).clamp_min_(1e-12)).add_(shift)
    # A channel is full within a sixth of a turn of its own hue, and empty beyond a third.
    away = turns - torch.arange(3, device=images.device).view(3, 1, 1) / 3
    fade = away.sub_(away.round()).abs_().mul_(-6).add_(1).clamp_(-1, 0)
    return fade.mul_(chroma).add_(value)
