import csv
import io
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import timm
from listings import save
from safetensors.torch import save_file
from scipy.special import softmax
from support import make_spec, make_store, write_dataset

from readout_kd import cli
from readout_kd.datasets.source import Source
from readout_kd.spec.settings import Fold
from readout_kd.train.run import train_run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("predict")
    images = write_dataset(root / "images", classes=["10", "2", "=1+1"], suffix="jpg")
    train_run(
        make_spec(steps=40, eval_every=40, freeze_bn=False),
        make_store(images, root / "store"),
        root,
    )
    return root


@pytest.fixture
def predict(monkeypatch, capfd):
    def predict(*arguments):
        monkeypatch.setattr("sys.argv", ["readout-kd", "predict", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, errors = capfd.readouterr()
        return ended.value.code, list(csv.DictReader(io.StringIO(out))), errors

    return predict


def test_files_are_classified_as_the_run_classified_them(trained, predict):
    status, rows, _ = predict(trained / "model.safetensors", trained / "images")
    by_path, saved = {row["path"]: row for row in rows}, np.load(trained / "predictions.npz")
    samples = Source("shapes", trained / "images").listing.samples
    found = [by_path[str(trained / "images" / samples[row].name)] for row in saved["test_row"]]
    assert (status, len(rows)) == (0, len(samples))
    assert [row["class"] for row in found] == [
        ["10", "2", "'=1+1"][p] for p in saved["test_prediction"]
    ]
    expected = softmax(saved["test_logits"].astype(float), 1).max(1)
    np.testing.assert_allclose([float(row["probability"]) for row in found], expected, atol=2e-3)


def test_unreadable_images_are_named_and_the_rest_predicted(trained, predict, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"not an image")
    (tmp_path / "notes.txt").write_text("passed over")
    good = trained / "images/a/2/0.jpg"
    status, rows, errors = predict(
        trained / "model.safetensors", tmp_path, good, tmp_path / "gone.png"
    )
    assert (status, [row["path"] for row in rows]) == (1, [str(good)])
    assert [name in errors for name in ("bad.jpg", "gone.png", "notes.txt")] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "isn't a readable"), ("other", "wasn't saved by")]
)
def test_a_file_that_is_not_our_model(trained, predict, tmp_path, name, message):
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "other")
    status, rows, _ = predict(tmp_path / name, trained / "images")
    assert message in status
    assert not rows


def test_dark_12_bit_images_stay_dark_in_training_and_in_predict(predict, tmp_path):
    """Alone, a dark one could pass for a bright picture of 10 bits."""
    rng = np.random.default_rng(0)
    for (label, brightest), number in product({"dark": 60, "bright": 255}.items(), range(6)):
        grey = rng.integers(0, brightest, (16, 16), dtype=np.uint8)
        save(grey, tmp_path / f"8/{label}/{number}.png")
        save((grey / 255 * 4095).round().astype("u2"), tmp_path / f"12/{label}/{number}.png")
    deep, plain = (make_store(tmp_path / bits, tmp_path / f"store{bits}") for bits in ("12", "8"))
    assert np.array_equal(deep.images, plain.images)
    train_run(replace(make_spec(), fold=Fold("shapes", None, 0)), deep, tmp_path)
    found, expected = (
        [
            row["probability"]
            for row in predict(tmp_path / "model.safetensors", tmp_path / bits / "dark")[1]
        ]
        for bits in ("12", "8")
    )
    assert (len(found), found) == (6, expected)
