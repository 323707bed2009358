"""Made-up result folders whose right tables are known."""

import numpy as np

from readout_kd.config.experiment import read_experiment
from readout_kd.plan.grid import Plan, description_path, teacher_fold_of
from readout_kd.plan.status import Status
from readout_kd.runs.code import preparation_edits
from readout_kd.runs.identity import known, run_inputs
from readout_kd.spec.entries import has_forecaster
from readout_kd.spec.records import RunRecord, best_by_validation
from readout_kd.util.files import file_digest, write_json

ENVIRONMENT = {
    "hardware": "none",
    "threads": 1,
    "precision": "fp32",
    "compiled": False,
    "captured": False,
    "commit": None,
    "versions": {"torch": "0", "readout-kd": "0"},
}


def write_results(
    config, domains, scores, classes=("cat", "dog"), images=40, intervals=3, splits=None
):
    """Writes under results/.

    `scores` gives each run's validation and test accuracy, and may add a dict of further scores.
    """
    experiment, rng = read_experiment(config), np.random.default_rng(0)
    for name, own in domains.items():
        lists = ("empty_folders", "ignored", "repaired", "duplicated", "leaks")
        description = {
            "format": 1,
            "images": len(own) * len(classes),
            "classes": list(classes),
            "counts": {domain: dict.fromkeys(classes, 1) for domain in own},
            "missing_classes": {own[0]: list(classes[:1])},
            "merged_names": {},
            "ignored_count": 0,
            "content": name,
            "splits": (splits or {}).get(name, {}),
        }
        write_json(description_path(experiment, name), description | {key: [] for key in lists})
    plan, records = Plan(experiment, domains, splits), {}
    for spec in plan.runs:
        (folder := plan.folder(spec)).mkdir(parents=True, exist_ok=True)
        val_acc, test_acc, *more = scores(spec)
        own = domains[spec.fold.dataset]
        source = own.index(spec.fold.source_domains(own)[0])
        places = {"val": source}
        if plan.score_kind(spec.fold) == "validation":
            test_acc = None
        else:
            places["test"] = own.index(spec.fold.held_out or own[source])
        _write_files(spec, folder, rng, val_acc, len(classes), images, intervals, places)
        teacher = None
        if spec.role == "student" and spec.teacher:
            teacher = best_by_validation(
                records[run] for run in plan.candidates[teacher_fold_of(spec)]
            )
        dataset = spec.fold.dataset
        inputs = known(run_inputs(spec, dataset, preparation_edits(dataset), teacher))
        files = {name: file_digest(folder / name) for name in ("history.csv", "predictions.npz")}
        files["model.safetensors"] = f"{spec.name} {val_acc}"
        records[spec] = RunRecord(
            spec, inputs, files, 9.0, ENVIRONMENT, None, val_acc, test_acc, **dict(*more)
        )
        records[spec].write(folder / "run.json")
    return plan


def add_notice(monkeypatch, notice):
    monkeypatch.setattr(Status, "notices", property(lambda _: [notice], lambda *_: None), False)


def _write_files(spec, folder, rng, val_acc, classes, images, intervals, places):
    means = np.linspace(0.5, 0.9, intervals) if spec.method == "kd_f" else np.full(intervals, 0.62)
    rows = [f"{300 * (i + 1)},{val_acc - 9 / (i + 1)},{mean},0.02" for i, mean in enumerate(means)]
    (folder / "history.csv").write_text("\n".join(["step,val_acc,weight,weight_std", *rows]))
    arrays = {}
    for split, domain in places.items():
        labels, right = np.arange(images) % classes, np.arange(images) % 4 > 0
        arrays |= {
            f"{split}_row": np.arange(images) + images * domain,
            f"{split}_label": labels,
            f"{split}_domain": np.full(images, domain, np.uint8),
            f"{split}_prediction": np.where(right, labels, (labels + 1) % classes),
            f"{split}_logits": rng.normal(size=(images, classes)).astype(np.float16),
        }
        if has_forecaster(spec.method):
            # An AUC of exactly 1, or of one half.
            informed = "no_uncertainty" not in spec.method
            arrays[f"{split}_forecast"] = right * informed * 1.0
            arrays[f"{split}_readouts"] = rng.integers(
                classes, size=(images, len(spec.options.stages))
            )
    histograms = [np.histogram(rng.normal(mean, 0.02, 500), 100, (0, 1))[0] for mean in means]
    np.savez(folder / "predictions.npz", weight_histograms=histograms, **arrays)
