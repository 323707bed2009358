"""The settings beyond the paper's protocol, each against Pillow, torchvision, torch or NumPy."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as TF
from PIL import Image, ImageFilter, ImageOps
from safetensors.torch import load_file
from scipy.spatial.distance import cosine
from support import RUNNABLE, make_spec, random_teacher
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

from readout_kd.batches.augment import apply_effects, apply_views, plain_views, training_images
from readout_kd.batches.feed import Feed
from readout_kd.batches.stream import Stream
from readout_kd.batches.views import EFFECTS, draw_augmentation, draw_views, encode_views
from readout_kd.methods.base import STEP, Batch
from readout_kd.runtime import Runtime
from readout_kd.spec.settings import Augmentation
from readout_kd.train.loop import run_steps
from readout_kd.train.run import build_method, train_run

CPU = Runtime(torch.device("cpu"))
NONE = Augmentation(min_crop_area=1, flip=False, jitter=0, greyscale=0)
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 24, 24, 3), dtype=np.uint8)
# Each effect's strongest form, which for posterize keeps two bits.
PILLOW = {
    "blur": lambda image: image.filter(ImageFilter.Kernel((3, 3), [1] * 9)),
    "sharpen": lambda image: image.filter(ImageFilter.Kernel((3, 3), [-1] * 4 + [11] + [-1] * 4)),
    "edges": lambda image: image.filter(ImageFilter.FIND_EDGES),
    "posterize": lambda image: ImageOps.posterize(image, 2),
    "solarize": lambda image: ImageOps.solarize(image, 0.3 * 255),
    "invert": ImageOps.invert,
}


def tensors(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


@pytest.mark.parametrize("name", EFFECTS)
def test_effects_give_pillows_pixels(name):
    effects = torch.tensor([EFFECTS[name][1]] * len(PIXELS), dtype=torch.float32)
    effects[:, 2] = 2 ** effects[:, 2].round()
    ours = 255 * apply_effects(plain_views(torch.from_numpy(PIXELS)), effects).permute(0, 2, 3, 1)
    theirs = np.array([PILLOW[name](Image.fromarray(pixels)) for pixels in PIXELS])
    # Pillow's filters skip the border.
    np.testing.assert_allclose(ours[:, 1:-1, 1:-1], theirs[:, 1:-1, 1:-1], atol=1.001)


def test_rotation_gives_torchvisions_pixels():
    degrees, pixels = np.linspace(-170, 170, len(PIXELS)), torch.from_numpy(PIXELS)
    views = draw_views(np.random.default_rng(0), np.full((len(PIXELS), 2), 24), NONE)
    views = torch.from_numpy(encode_views(views._replace(box=np.tile([0, 0, 1, 1], (8, 1)))))
    ours = apply_views(pixels, views, torch.from_numpy(np.radians(degrees)).float())
    theirs = torch.stack(
        [
            TF.rotate(image, angle, TF.InterpolationMode.BILINEAR)
            for image, angle in zip(plain_views(pixels), degrees, strict=True)
        ]
    )
    torch.testing.assert_close(ours[..., 5:-5, 5:-5], theirs[..., 5:-5, 5:-5], atol=1e-4, rtol=0)


def test_the_settings_are_the_shares_and_ranges_drawn():
    settings, count = Augmentation(rotate=20, effects=0.3, mix=0.6), 20000
    drawn = draw_augmentation(np.random.default_rng(0), np.full((count, 2), 50), settings)
    assert np.degrees(drawn["angles"]).min() == pytest.approx(-20, abs=0.05)
    assert np.degrees(drawn["angles"]).max() == pytest.approx(20, abs=0.05)
    assert (drawn["effects"] != [1, 0, 1, 2]).any(1).mean() == pytest.approx(0.3, abs=0.01)
    assert (drawn["partner_shares"] > 0).mean() == pytest.approx(0.6, abs=0.01)
    assert drawn["partner_shares"].max() < 0.5
    assert (drawn["partners"] != np.arange(count)).all()


def test_a_ramp_leads_from_the_papers_views_to_the_full_ones(store):
    full = Augmentation(min_crop_area=0.3, rotate=20, effects=0.5, mix=1)
    ramped = replace(full, ramp=100)
    halfway = ramped.at(49)
    found = (halfway.min_crop_area, halfway.rotate, halfway.effects, halfway.mix)
    assert found == pytest.approx((0.5, 10, 0.25, 0.5))
    one, other = (Stream(store, replace(make_spec().stream, augment=a)) for a in (ramped, full))
    np.testing.assert_allclose(one[9]["angles"], other[9]["angles"] / 10, rtol=1e-5)
    np.testing.assert_equal(one[100], other[100])
    # A captured step needs the same inputs from the first batch on.
    assert one[0].keys() == other[0].keys()


def test_mixed_targets_have_each_images_share(store):
    spec = replace(make_spec().stream, augment=Augmentation(mix=1))
    mixed, plain = Stream(store, spec)[0], Stream(store, make_spec().stream)[0]
    pixels = {"pixels": store.images[plain["rows"]]}
    blended, images = (training_images(tensors(b | pixels)).numpy() for b in (mixed, plain))
    for own, (other, share) in enumerate(
        zip(mixed["partners"], mixed["partner_shares"], strict=True)
    ):
        expected = (1 - share) * images[own] + share * images[other]
        np.testing.assert_allclose(blended[own], expected, atol=1e-6)
        target = np.bincount(plain["labels"][[own, other]], [1 - share, share], minlength=3)
        np.testing.assert_allclose(mixed["targets"][own], target, atol=1e-6)


@pytest.mark.parametrize("name", RUNNABLE)
def test_every_method_learns_from_soft_targets(store, name):
    """The loss of one-hot targets is that of those labels, whatever `labels` says."""
    # These terms are defined by hard labels.
    label_free = {"cdann": {"adversary_weight": 0}, "kd_oracle": {"sigma": 0}}

    def loss(labels, **extras):
        spec = make_spec(name, label_free.get(name))
        method = build_method(spec, store, None, CPU)
        extras |= tensors(method.draw(np.random.default_rng(0)))
        extras["teacher_logits"] = torch.ones(12, 3)
        extras[STEP] = torch.tensor(0)
        reported = method.update("network", Batch(torch.rand(12, 3, 16, 16), labels, extras))
        return reported["loss"], reported.get("readout_loss")

    labels = torch.arange(12) % 3
    torch.testing.assert_close(loss(0 * labels, targets=torch.eye(3)[labels]), loss(labels))
    assert loss(0 * labels)[0] != loss(labels)[0]


def test_the_schedule_is_torchs_warm_up_and_cosine_for_every_rate(store):
    spec = make_spec("kd_f_adj", steps=60, recipe=True)
    teacher = random_teacher(spec, store)
    method = build_method(spec, store, None, CPU, teacher)
    reference = torch.optim.SGD([torch.zeros(1)], lr=1)
    phases = [LinearLR(reference, 1 / 3, total_iters=2), CosineAnnealingLR(reference, 57)]
    schedule = SequentialLR(reference, phases, [3])
    for _ in run_steps(method, Feed(store, CPU), spec.stream, teacher):
        rates = [float(g["lr"]) for own in method.optimizers for g in own.param_groups]
        # Body, classifier, projection, readouts and forecaster.
        peaks = np.array([1e-3, 3e-3, 3e-3, 1e-3, 1e-3])
        assert rates == pytest.approx(peaks * schedule.get_last_lr()[0], rel=1e-5)
        reference.step()
        schedule.step()


def test_a_warm_up_alone_rises_and_stays_level(store):
    spec = make_spec(steps=6, warm_up=0.5)
    method = build_method(spec, store, None, CPU)
    steps = run_steps(method, Feed(store, CPU), spec.stream)
    rates = [float(method.optimizer.param_groups[0]["lr"]) for _ in steps]
    assert rates == pytest.approx([1e-3 / 3, 2e-3 / 3, 1e-3, 1e-3, 1e-3, 1e-3])


@pytest.mark.parametrize("model", ["test_resnet", "test_vit"])
def test_adams_first_step_moves_only_the_classifier_by_head_lr(store, model):
    spec = make_spec(model=model, steps=1, lr=1e-4, head_lr=1e-2)
    method = build_method(spec, store, None, CPU)
    timm_model = method.network.model
    before = {name: p.clone() for name, p in timm_model.named_parameters()}
    list(run_steps(method, Feed(store, CPU), spec.stream))
    moves = {name: (p - before[name]).abs().max() for name, p in timm_model.named_parameters()}
    head = "fc" if model == "test_resnet" else "head"
    for name in (f"{head}.weight", f"{head}.bias"):
        assert moves.pop(name).item() == pytest.approx(1e-2, rel=0.01)
    assert max(moves.values()).item() == pytest.approx(1e-4, rel=0.01)


def test_the_saved_weights_average_those_of_a_run_without_averaging(store, tmp_path, monkeypatch):
    # Validating in between must leave training as it was.
    scores = iter(range(99))
    monkeypatch.setattr("readout_kd.train.loop.accuracy", lambda _: next(scores))
    spec = make_spec(steps=10, freeze_bn=False)
    method = build_method(spec, store, None, CPU)
    states = [
        {name: value.clone() for name, value in method.network.model.state_dict().items()}
        for _ in run_steps(method, Feed(store, CPU), spec.stream)
    ]
    train_run(make_spec(steps=10, freeze_bn=False, average=0.4), store, tmp_path, runtime=CPU)
    # The first four steps weigh equally, and each later one takes a quarter.
    shares = [0.75**6 / 4] * 4 + [0.75**age / 4 for age in range(5, -1, -1)]
    for name, saved in load_file(tmp_path / "model.safetensors").items():
        if saved.is_floating_point():
            expected = sum(s * state[name] for s, state in zip(shares, states, strict=True))
            torch.testing.assert_close(saved, expected)


@pytest.mark.parametrize("name", ["kd", "kd_constant", "kd_f_adj"])
def test_feature_matching_adds_the_mean_cosine_distance(store, name):
    teacher = random_teacher(make_spec(), store)
    extras = tensors({f"teacher_{key}": values[0] for key, values in teacher.items()})
    batch, losses = Batch(torch.rand(12, 3, 16, 16), torch.arange(12) % 3, extras), []
    for weight in (7, 0):
        options = {"feature_weight": weight} | ({"sigma": 0} if name == "kd_f_adj" else {})
        method = build_method(make_spec(name, options), store, None, CPU, teacher)
        if weight:
            projected = method.projection(method.network(batch.images).features).detach().numpy()
        losses.append(method.update("network", batch)["loss"].item())
    distances = list(map(cosine, projected, teacher["features"][0].astype(float), strict=True))
    assert losses[0] - losses[1] == pytest.approx(7 * np.mean(distances), rel=1e-4)
