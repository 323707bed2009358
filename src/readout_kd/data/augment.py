"""Stored pixels to network input, for a whole batch at once, on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_views(pixels: Tensor) -> Tensor:
    """uint8 [images, size, size, RGB] to [images, RGB, size, size] in [0, 1]."""
    return pixels.permute(0, 3, 1, 2) / 255


def training_images(batch: dict[str, Tensor]) -> Tensor:
    """What the networks see of a stream's batch, student and teacher alike."""
    images = apply_views(batch["pixels"], batch["views"], batch.get("angles"))
    if "effects" in batch:
        images = apply_effects(images, batch["effects"])
    if "partners" in batch:
        images = images.lerp(images[batch["partners"]], batch["partner_shares"].view(-1, 1, 1, 1))
    return images


def apply_views(pixels: Tensor, views: Tensor, angles: Tensor | None = None) -> Tensor:
    """Each image cropped, flipped, turned and recoloured. `views` is from `views.encode_views`."""
    images = _crop(plain_views(pixels), views[:, :4], views[:, 4:5], angles)
    hue, greyscale, *weights = views[:, 5:, None, None, None].unbind(1)
    for slot in range(6):
        if slot == 3:
            images = _shift_hue(images, hue)
        images = _blend(images, *weights[3 * slot : 3 * slot + 3])
    return images.lerp(_grey(images), greyscale)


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
    return (0.2989 * red).add(green, alpha=0.587).add(blue, alpha=0.114)


def _blend(images: Tensor, own: Tensor, of_grey: Tensor, of_mean: Tensor) -> Tensor:
    grey = _grey(images)
    target = torch.addcmul(of_mean * grey.mean((2, 3), keepdim=True), of_grey, grey)
    return torch.addcmul(target, own, images).clamp_(0, 1)


def _shift_hue(images: Tensor, shift: Tensor) -> Tensor:
    """Turn the colour wheel, keeping each pixel's largest and smallest channel values."""
    red, green, blue = images.split(1, dim=1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    scaled = torch.where(
        red == value,
        green - blue,
        torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    turns = scaled / (6 * chroma).clamp_min(1e-12) + shift
    # A channel is full within a sixth of a turn of its own hue, and empty beyond a third.
    away = turns - torch.arange(3, device=images.device).view(3, 1, 1) / 3
    fade = (away - away.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return torch.addcmul(value, chroma, fade, value=-1)
