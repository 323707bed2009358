"""Against weights and splits that DomainBed itself computed (commit 7df6f06, float64)."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from readout_kd.batches.splits import split_domain
from readout_kd.methods.base import Batch, Task, method_class
from readout_kd.networks.backbone import Outputs
from readout_kd.runtime import Runtime
from readout_kd.spec.catalog import ALGORITHMS
from readout_kd.spec.settings import Training

REFERENCE = json.loads((Path(__file__).parent / "reference/domainbed_updates.json").read_text())
ADVERSARY = {"adversary_weight": 0.8, "discriminator_width": 6}
OPTIONS = {
    "groupdro": {"eta": 0.5},
    "mldg": {"beta": 0.7},
    "coral": {"gamma": 2},
    "mmd": {"gamma": 2},
    "dann": ADVERSARY,
    "cdann": ADVERSARY,
}


class Tiny(nn.Module):
    feature_size = 5

    def __init__(self):
        super().__init__()
        self.features, self.classifier = nn.Linear(4, 5), nn.Linear(5, 3)

    def forward(self, x):
        features = self.features(x).tanh()
        return Outputs(self.classifier(features), features, [])


def double(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_six_updates_match(name):
    initial = {key: double(value) for key, value in REFERENCE["initial"].items()}
    network = Tiny().double()
    network.load_state_dict({key: initial[key] for key in network.state_dict()})
    task = Task(3, 3, Training(lr=0.05), Runtime(torch.device("cpu")))
    method = method_class(name)(network, task, ALGORITHMS[name].options(**OPTIONS.get(name, {})))
    if "dann" in name:
        layers = [m for m in method.adversary.modules() if isinstance(m, nn.Linear)]
        for index, layer in enumerate(layers):
            layer.load_state_dict(
                {k: initial[f"discriminator.{index}.{k}"] for k in ("weight", "bias")}
            )
    if name == "cdann":
        method.adversary["classes"].load_state_dict({"weight": initial["class_embeddings"]})

    for number, step in enumerate(REFERENCE["steps"]):
        draws = {
            "domain_order": torch.tensor(step["domain_order"]),
            "mixup_lambda": double(step["mixup_lambda"]),
        }
        batch = Batch(double(step["x"]).flatten(0, 1), torch.tensor(step["y"]).ravel(), draws)
        (turn,) = method.turns(number)
        method.update(turn.phase, batch)

    for key, value in network.state_dict().items():
        torch.testing.assert_close(value, double(REFERENCE["final"][name][key]), atol=1e-7, rtol=0)


@pytest.mark.parametrize("case", REFERENCE["splits"])
def test_splits_match(case):
    parts = split_domain(case["images"], case["seed"], case["domain_index"])
    assert len(parts["validation"]) == case["validation_count"]
    assert parts["validation"][:4].tolist() == case["first_validation"]
    assert parts["train"][:4].tolist() == case["first_training"]


def test_parts_are_disjoint_and_cover_the_domain():
    rng = np.random.default_rng(0)
    for images in [3, 4, 5, 12, *rng.integers(13, 5000, 40).tolist()]:
        parts = split_domain(images, int(rng.integers(100)), int(rng.integers(6)))
        three = [parts[name] for name in ("validation", "student", "forecaster")]
        assert all(len(part) for part in three)
        assert sorted(np.concatenate(three)) == list(range(images))
        assert sorted(parts["train"]) == sorted(np.concatenate(three[1:]))
        assert abs(len(parts["forecaster"]) - 0.08 * images) <= 1
