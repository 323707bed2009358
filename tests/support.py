"""Small datasets and runs that several test files build."""

import json
from dataclasses import replace

import numpy as np
from PIL import Image

from readout_kd.batches.store import ImageStore
from readout_kd.datasets.prepare import prepare
from readout_kd.datasets.source import Source
from readout_kd.spec.catalog import BEST_DG, METHODS
from readout_kd.spec.entries import entry_of
from readout_kd.spec.settings import Augmentation, Fold, RunSpec, Training

DOMAINS = ("a", "b", "c", "d")
CLASSES = ("bars", "dots", "rows")
RUNNABLE = [name for name in METHODS if name not in (BEST_DG, "pseudo_label")]
FOLD = Fold("shapes", "d", 0)
# Every ingredient that the paper's protocol leaves off.
INGREDIENTS = {
    "head_lr": 3e-3,
    "schedule": "cosine",
    "warm_up": 0.05,
    "average": 0.5,
    "augment": Augmentation(rotate=20, effects=0.5, mix=0.5),
}


def pattern(label, domain, rng, size=(20, 24)):
    """A class is a texture, and a domain a tint."""
    y, x = np.indices(size) // 3 % 2
    texture = (x, x * y, y)[label % 3][..., None]
    tint = np.roll([200, 140, 90], domain)
    return (texture * tint + rng.integers(0, 50, (*size, 3))).astype(np.uint8)


def write_dataset(root, domains=DOMAINS, classes=CLASSES, per_class=8, seed=0, suffix="png"):
    rng = np.random.default_rng(seed)
    for d, domain in enumerate(domains):
        for label, name in enumerate(classes):
            (root / domain / name).mkdir(parents=True, exist_ok=True)
            for number in range(per_class):
                image = Image.fromarray(pattern(label, d, rng))
                image.save(root / domain / name / f"{number}.{suffix}")
    return root


def make_store(source, folder, size=16, name="shapes"):
    prepare(Source(name, source), size, folder, workers=1)
    return ImageStore(folder)


def make_spec(
    method="erm", options=None, model="test_resnet", size=16, role="student", recipe=False, **train
):
    entry = entry_of(method)
    if options is None and "student_steps" in entry.options.__dataclass_fields__:
        options = {"student_steps": 2, "forecaster_steps": 2}
    if recipe:
        train = INGREDIENTS | train
        options = (options or {}) | ({"feature_weight": 3} if "Distiller" in entry.classes else {})
    training = replace(Training(steps=6, batch_per_domain=4, lr=1e-3, eval_every=3), **train)
    chosen = entry.options(**options or {})
    return RunSpec(FOLD, role, method, method, chosen, model, "random", size, training)


def random_teacher(spec, store):
    rng, batches = np.random.default_rng(0), (spec.train.steps, 3 * spec.train.batch_per_domain)
    return {
        "logits": rng.normal(size=(*batches, len(store.classes))).astype(np.float32),
        "features": rng.normal(size=(*batches, 10)).astype(np.float16),
    }


def randomise_norms(model):
    """Fresh BatchNorm layers are identities or zeros, which would hide mistakes."""
    import torch

    generator = torch.Generator().manual_seed(0)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight.data, module.running_var):
                values.copy_(torch.rand(len(values), generator=generator) + 0.5)
            for values in (module.bias.data, module.running_mean):
                values.copy_(torch.randn(len(values), generator=generator) * 0.2)
    return model


def write_parquet(root, paths, named=True):
    """The Hub's layout, with the rows in no order."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    files = np.random.default_rng(0).permutation(sorted(root.glob("*/*/*")))
    classes = sorted({file.parent.name for file in files})
    features = {"info": {"features": {"label": {"names": classes, "_type": "ClassLabel"}}}}
    for path, part in zip(paths, np.array_split(files, len(paths)), strict=True):
        columns = {
            "image": [{"bytes": file.read_bytes(), "path": file.name} for file in part],
            "domain": [file.parent.parent.name for file in part],
            "label": [classes.index(file.parent.name) for file in part],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        metadata = {"huggingface": json.dumps(features)} if named else None
        pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=100)
