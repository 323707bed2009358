import copy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from support import make_spec, randomise_norms
from torch import nn

from readout_kd.errors import UserError
from readout_kd.networks.backbone import Network
from readout_kd.networks.build import build_network
from readout_kd.networks.creation import create_model
from readout_kd.networks.speed import small_maps
from readout_kd.networks.speed.folding import FoldedConv, fold_batch_norm
from readout_kd.networks.speed.slow_kernels import avoid_slow_kernels
from readout_kd.runtime import Runtime


@pytest.mark.parametrize("name", ["resnet18", "test_resnet", "test_efficientnet", "test_byobnet"])
def test_folding_keeps_outputs_gradients_and_names(name):
    torch.manual_seed(0)
    plain = randomise_norms(timm.create_model(name, num_classes=5)).double().eval()
    folded, images = copy.deepcopy(plain), torch.randn(3, 3, 32, 32, dtype=torch.float64)
    fold_batch_norm(folded, images[:1])
    norms = sum(isinstance(module, nn.BatchNorm2d) for module in plain.modules())
    assert sum(isinstance(module, FoldedConv) for module in folded.modules()) >= 0.9 * norms
    outputs = [model(images) for model in (plain, folded)]
    torch.testing.assert_close(*outputs, atol=1e-10, rtol=1e-9)
    for output in outputs:
        output.square().sum().backward()
    gradients = [{n: p.grad for n, p in model.named_parameters()} for model in (plain, folded)]
    torch.testing.assert_close(*gradients, atol=1e-9, rtol=1e-8)
    assert list(folded.state_dict()) == list(plain.state_dict())


def test_a_convolution_that_also_feeds_a_shortcut_is_not_folded():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)

        def forward(self, x):
            x = self.conv(self.first(x))
            return self.norm(x) + x

    model, images = randomise_norms(Branching()).eval(), torch.randn(2, 3, 4, 4)
    before = model(images)
    fold_batch_norm(model, images)
    assert [type(model.first[0]), type(model.conv)] == [FoldedConv, nn.Conv2d]
    torch.testing.assert_close(model(images), before)


@pytest.mark.parametrize("seed", range(20))
def test_a_small_map_is_convolved_as_torch_does_it(seed):
    rng = np.random.default_rng(seed)
    images, inputs, outputs, height, width = rng.integers(1, 8, 5).tolist()
    stride = int(rng.integers(1, 4))
    shapes = [(images, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)]
    tensors = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    results = [small_maps.convolve(*tensors, stride), torch.conv2d(*tensors, stride, 1)]
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(maps.relu_().square().sum(), tensors) for maps in results]
    torch.testing.assert_close(*gradients)


def test_small_maps_allow_second_and_per_image_gradients():
    torch.manual_seed(0)
    shapes = [(2, 2, 3, 3), (2, 2, 3, 3), (2,)]
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(small_maps.convolve, (*tensors, 1))

    def per_image(convolve):
        gradient = torch.func.grad(lambda x: convolve(x[None], *tensors[1:], 1).square().sum())
        return torch.vmap(gradient)(tensors[0])

    plain = per_image(lambda *arguments: torch.conv2d(*arguments, 1))
    torch.testing.assert_close(per_image(small_maps.convolve), plain)


@pytest.mark.parametrize(
    "name", ["resnet18", "regnetx_002", "tf_mobilenetv3_small_100", "test_convnext", "test_vit"]
)
def test_the_bf16_path_of_a_cpu_has_plain_timms_gradients(name):
    torch.manual_seed(0)
    plain, images = randomise_norms(create_model(name, 5, 64)).eval(), torch.rand(4, 3, 64, 64)
    runtime = Runtime(torch.device("cpu"), bf16=True)
    built = build_network(make_spec(model=name, size=64), copy.deepcopy(plain), runtime)
    fast = copy.deepcopy(built).eval()  # A copy must use its own weights.
    assert list(fast.model.state_dict()) == list(plain.state_dict())
    outputs = fast(images).logits, plain((images - fast.mean) / fast.std)
    for logits in outputs:
        logits.logsumexp(1).sum().backward()
    gradients = [torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (fast, plain)]
    for ours, exact in (outputs, gradients):
        assert (ours - exact).norm() < 0.1 * exact.norm()


@pytest.mark.parametrize("name", ["test_vit", "eva02_tiny_patch14_224", "efficientformerv2_s0"])
def test_avoiding_slow_kernels_changes_nothing_in_fp32(name):
    model, images = create_model(name, 5, 224).eval(), torch.rand(1, 3, 224, 224)
    expected = model.forward_features(images)
    avoid_slow_kernels(model, 224)
    torch.testing.assert_close(model.forward_features(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "test_efficientnet", "test_vit", "test_convnext"])
def test_the_wrapper_computes_what_timm_does(name):
    model, images = create_model(name, 5, 32).eval(), torch.rand(2, 3, 32, 32)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    expected = model((images - mean) / std)
    network = Network(model, 32, freeze_bn=True).eval()
    torch.testing.assert_close(network(images).logits, expected)
    widths = network.tap_stages((1, 2, 3, 4))
    outputs = network(images)
    torch.testing.assert_close(outputs.logits, expected)
    assert [stage.shape[1] for stage in outputs.stages] == widths
    assert outputs.features.shape == (2, network.feature_size)


def test_resnet_readouts_sit_on_the_four_residual_stages():
    network = Network(create_model("resnet18", 5, 32), 32, freeze_bn=True)
    assert network.tap_stages((1, 2, 3, 4)) == [64, 128, 256, 512]
    assert network.tap_stages((2, 4)) == [128, 512]


@pytest.mark.parametrize("classes_in_file", [0, 5, 7, 1000])
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_weights_file_gives_the_body_and_never_the_classifier(tmp_path, name, classes_in_file):
    state = timm.create_model(name, num_classes=classes_in_file).state_dict()
    save_file(state, tmp_path / "w.safetensors")
    model = create_model(name, 5, 160, tmp_path / "w.safetensors")
    head = model.pretrained_cfg["classifier"]
    for key, value in model.state_dict().items():
        if not key.startswith(f"{head}."):
            assert torch.equal(value, state[key])
    if classes_in_file == 5:
        assert not torch.equal(model.get_classifier().weight, state[f"{head}.weight"])


def test_weights_of_another_model_are_refused(tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(UserError, match="doesn't hold weights for test_resnet"):
        create_model("test_resnet", 5, 32, tmp_path / "w.safetensors")
