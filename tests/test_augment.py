"""Against torchvision: the same pixels for the same parameters, and the same distributions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from scipy.stats import chisquare, ks_2samp
from support import make_spec
from torchvision import transforms

from readout_kd.batches.augment import apply_views, training_images
from readout_kd.batches.stream import Stream
from readout_kd.batches.views import draw_augmentation, draw_views, encode_views
from readout_kd.spec.settings import Augmentation

SIZE, COUNT = 24, 200
COLOUR = (TF.adjust_brightness, TF.adjust_contrast, TF.adjust_saturation, TF.adjust_hue)


def torchvision_view(pixels, box, flip, jitter, order, greyscale):
    image = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    image = TF.resized_crop(image, *np.rint(box * SIZE).astype(int).tolist(), [SIZE, SIZE])
    image = TF.horizontal_flip(image) if flip else image
    for change in order:
        image = COLOUR[change](image, jitter[change])
    return TF.rgb_to_grayscale(image, 3) if greyscale else image


@pytest.mark.parametrize("only", ["crop", "flip", 0, 1, 2, 3, "greyscale", "everything"])
def test_same_parameters_give_the_same_pixels(only):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (COUNT, SIZE, SIZE, 3), dtype=np.uint8)
    pixels[:20] = pixels[:20, :, :, :1]  # Grey pixels have no hue.
    pixels[20:40] = pixels[20:40] // 128 * 255  # Channels tie for largest.
    views = draw_views(rng, np.full((COUNT, 2), SIZE), Augmentation(0.3, greyscale=0.3))
    if only != "everything":
        views = views._replace(
            box=views.box if only == "crop" else np.tile([0.0, 0, 1, 1], (COUNT, 1)),
            flip=views.flip & (only == "flip"),
            jitter=np.where([only == change for change in range(4)], views.jitter, [1, 1, 1, 0]),
            greyscale=views.greyscale & (only == "greyscale"),
        )
    ours = apply_views(torch.from_numpy(pixels), torch.from_numpy(encode_views(views)))
    theirs = torch.stack([torchvision_view(*row) for row in zip(pixels, *views, strict=True)])
    assert (theirs - torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).abs().max() > 0.1
    torch.testing.assert_close(ours, theirs, atol=5e-5, rtol=0)


@pytest.mark.parametrize("at_once", [1, 7 * SIZE**2])
def test_a_batch_is_the_same_whole_or_in_pieces(monkeypatch, at_once):
    rng = np.random.default_rng(0)
    settings = Augmentation(rotate=20, effects=0.5, mix=0.5)
    batch = draw_augmentation(rng, np.full((30, 2), SIZE), settings)
    batch["pixels"] = rng.integers(0, 256, (30, SIZE, SIZE, 3), dtype=np.uint8)
    batch = {name: torch.from_numpy(values) for name, values in batch.items()}
    whole = training_images(batch)
    monkeypatch.setattr("readout_kd.batches.augment.PIXELS_AT_ONCE_ON_CPU", at_once)
    torch.testing.assert_close(training_images(batch), whole)


@pytest.mark.parametrize("size", [(227, 227), (300, 400), (500, 280), (60, 400), (3, 5)])
def test_crops_have_torchvisions_distribution(size):
    torch.manual_seed(0)
    image, draw = torch.empty(3, *size), transforms.RandomResizedCrop.get_params
    theirs = np.array([draw(image, [0.7, 1], [3 / 4, 4 / 3]) for _ in range(1500)])
    boxes = draw_views(np.random.default_rng(0), np.tile(size, (6000, 1)), Augmentation()).box
    ours = np.rint(boxes * [*size, *size])
    for measure in [*(lambda b, i=i: b[:, i] for i in range(4)), lambda b: b[:, 2] * b[:, 3]]:
        assert ks_2samp(measure(ours), measure(theirs), method="asymp").pvalue > 0.001


def test_colour_and_coin_flips_have_torchvisions_distribution():
    torch.manual_seed(0)
    jitter = transforms.ColorJitter(0.3, 0.3, 0.3, 0.3)
    ranges = (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
    theirs = np.array([jitter.get_params(*ranges)[1:] for _ in range(3000)])
    views = draw_views(np.random.default_rng(0), np.full((20000, 2), 100), Augmentation())
    for change in range(4):
        assert ks_2samp(views.jitter[:, change], theirs[:, change]).pvalue > 0.001
    orders, counts = np.unique(views.order, axis=0, return_counts=True)
    assert len(orders) == 24
    assert chisquare(counts).pvalue > 0.001
    assert views.flip.mean() == pytest.approx(0.5, abs=0.012)
    assert views.greyscale.mean() == pytest.approx(0.1, abs=0.007)


def test_a_batch_depends_on_seed_part_and_position_alone(store):
    spec = make_spec().stream
    forward = [Stream(store, spec)[position] for position in range(4)]
    again = Stream(store, replace(spec, steps=99))[3]
    assert all(np.array_equal(forward[3][key], again[key]) for key in again)
    other_seed = replace(spec, fold=replace(spec.fold, seed=1))
    others = [
        forward[2],
        Stream(store, other_seed)[3],
        Stream(store, replace(spec, part="student"))[3],
    ]
    assert not any(np.array_equal(other["views"], again["views"]) for other in others)
    assert store.domain_of_row[again["rows"]].tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize("part", ["train", "student", "forecaster"])
def test_a_stream_draws_all_of_its_part_and_nothing_else(store, part):
    spec = replace(make_spec().stream, part=part)
    stream = Stream(store, spec)
    drawn = {row for position in range(100) for row in stream[position]["rows"]}
    assert drawn == set(np.concatenate(store.source_rows(spec.fold, part)))
    assert not drawn & set(np.concatenate(store.source_rows(spec.fold, "validation")))
