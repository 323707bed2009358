"""Whether a change to the code moves any run's numbers, and so must raise a numerics version.

`python tests/test_numerics.py` adds the references that are missing, and replaces those whose
version was raised. It never replaces another.
"""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import RUNNABLE, make_spec, make_store, write_dataset

from readout_kd.runs import code
from readout_kd.runs.imports import imported_files
from readout_kd.runs.lock import shipped_digests
from readout_kd.runs.versions import numerics_version
from readout_kd.runtime import Runtime
from readout_kd.spec.entries import entry_of
from readout_kd.spec.records import RunRecord
from readout_kd.spec.settings import Augmentation
from readout_kd.train.run import train_run
from readout_kd.train.teacher_outputs import store_teacher_outputs

REFERENCE = Path(__file__).parent / "reference/losses.json"
CPU = Runtime(torch.device("cpu"))
SHORT = {"steps": 4, "eval_every": 2, "size": 32}
RAMP = Augmentation(min_crop_area=0.3, rotate=30, effects=1, mix=1, ramp=4)
CASES = {
    **{name: {"method": name} for name in RUNNABLE},
    "live BatchNorm": {"method": "kd_f_adj", "freeze_bn": False},
    "recipe": {"method": "kd", "recipe": True},
    "ramp": {"method": "erm", "freeze_bn": False, "augment": RAMP},
    "weight decay": {"method": "erm", "weight_decay": 0.1},
    "dropout": {"method": "erm", "dropout": 0.5},
    "mldg with a schedule": {"method": "mldg", "recipe": True},
}


def prepared(root):
    store = make_store(write_dataset(root / "images", suffix="jpg"), root / "store", size=32)
    train_run(make_spec(role="teacher", **SHORT), store, root / "teacher", runtime=CPU)
    return store, root / "teacher"


def numbers(spec, store, teacher, folder):
    """A whole run's mean losses, and some of its logits."""
    taught = {}
    if entry_of(spec.method).distils:
        store_teacher_outputs(teacher, spec.stream, store, folder / "outputs", CPU, features=True)
        taught = {
            "teacher": RunRecord.read(teacher / "run.json"),
            "teacher_outputs": folder / "outputs",
        }
    train_run(spec, store, folder, runtime=CPU, **taught)
    with (folder / "history.csv").open() as file:
        losses = [float(row["loss"]) for row in csv.DictReader(file)]
    logits = np.load(folder / "predictions.npz")["test_logits"][:2].ravel()
    return {"losses": losses, "logits": [round(float(value), 4) for value in logits]}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("numerics"))


@pytest.mark.parametrize("case", CASES)
def test_a_run_gives_its_reference_losses(case, inputs, tmp_path):
    spec, reference = make_spec(**CASES[case], **SHORT), json.loads(REFERENCE.read_text())
    assert reference.get(case, {}).get("version") == numerics_version(spec), __doc__
    found, advice = numbers(spec, *inputs, tmp_path), "If this is meant, add to runs/versions.py."
    # Other processors round differently, by much less than this.
    assert found["losses"] == pytest.approx(reference[case]["losses"], rel=1e-4, abs=2e-5), advice
    assert found["logits"] == pytest.approx(reference[case]["logits"], abs=1e-3), advice


@pytest.mark.parametrize(
    ("setup", "version"),
    [
        ("self.count = 0", 1),
        ("self.own = nn.Linear(2, 2)", 4),
        ("self.o = self.adam(nn.PReLU())", 1),
    ],
)
def test_a_users_method_changes_only_if_a_module_of_its_own_lay_idle(tmp_path, setup, version):
    (path := tmp_path / "mine.py").write_text(f"class A(ERM):\n def setup(self):\n  {setup}")
    assert numerics_version(make_spec(str(path))) == version


def test_a_users_own_modules_are_followed_and_libraries_are_not(tmp_path, monkeypatch):
    """Clusters put libraries on PYTHONPATH, outside any site-packages."""
    files = {
        "methods/mine.py": "import beside, library\nfrom own.losses import penalty",
        "methods/beside.py": "",
        "code/own/losses.py": "from . import terms",
        "code/own/terms.py": "",
        "modules/library.py": "",
        "modules/library-1.0.dist-info/METADATA": "",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    (tmp_path / "code/own/__init__.py").touch()
    for folder in ("code", "modules"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    found = imported_files([], tmp_path / "methods/mine.py")
    assert found.keys() == {"mine", "beside", "own", "own.losses", "own.terms"}


def test_the_lock_is_of_this_code():
    assert json.loads(code.LOCK.read_text()) == shipped_digests(), "Run `make lock`."


if __name__ == "__main__":
    torch.set_num_threads(1)
    references = json.loads(REFERENCE.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        shared = prepared(Path(scratch))
        for name, settings in CASES.items():
            run = make_spec(**settings, **SHORT)
            if (version := numerics_version(run)) > references.get(name, {}).get("version", 0):
                references[name] = {
                    "version": version,
                    **numbers(run, *shared, Path(scratch, name)),
                }
    lines = (f" {json.dumps(name)}: {json.dumps(found)}" for name, found in references.items())
    REFERENCE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
