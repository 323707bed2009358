"""Initial weights from a file: what loads, how it normalises, and what it may be tested on."""

import json
import re
import shutil
from dataclasses import asdict, replace

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from support import CLASSES, DOMAINS, make_spec

from readout_kd.errors import UserError
from readout_kd.networks.check import check_model
from readout_kd.networks.creation import create_model
from readout_kd.networks.normalisation import require_right_normalisation
from readout_kd.networks.weights import fetch_pretrained, open_trained, save_trained
from readout_kd.spec.lineage import lineage, refuse_leaks
from readout_kd.spec.settings import Fold
from readout_kd.util.files import file_digest, write_json


def test_dinov2s_official_names_are_loaded(tmp_path):
    name = "vit_small_patch14_reg4_dinov2.lvd142m"
    ours = {k: torch.randn_like(v) for k, v in create_model(name, 0, 28).state_dict().items()}
    # Its authors give the class token a position, and have a mask token.
    official = ours | {
        "pos_embed": torch.cat([torch.zeros(1, 1, 384), ours["pos_embed"]], 1),
        "mask_token": torch.zeros(1, 384),
    }
    official["register_tokens"] = official.pop("reg_token")
    save_file(official, tmp_path / "w.safetensors")
    loaded = create_model(name, 5, 28, tmp_path / "w.safetensors").state_dict()
    assert all(torch.equal(loaded[key], value) for key, value in ours.items())


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("change", ["missing", "extra"])
def test_a_file_with_one_tensor_more_or_less_is_refused(tmp_path, name, change):
    state = create_model(name, 5, 32).state_dict()
    key = list(state)[7]
    state = state | {f"{key}2": state[key].clone()} if change == "extra" else state
    state = {k: v for k, v in state.items() if change == "extra" or k != key}
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(UserError, match=f"1 tensors are in only one of them, such as {key}"):
        create_model(name, 5, 32, tmp_path / "w.safetensors")


@pytest.mark.parametrize("name", ["crossvit_tiny_240", "coat_tiny", "efficientvim_m1"])
def test_a_model_with_several_feature_maps_is_refused(name):
    if not timm.is_model(name):
        pytest.skip("This version of timm lacks it.")
    with pytest.raises(UserError, match=f"student.model: {name} isn't supported: its body gives"):
        check_model("student", name, "random", 224, stages=False)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("resnet50", "huggingface.co/timm/resnet50.a1_in1k, .*model: resnet50.a1_in1k,"),
        ("resnet50.tv_in1k", "huggingface.co/timm/resnet50.tv_in1k, .*model: resnet50.tv_in1k,"),
    ],
)
def test_the_advised_address_is_the_one_that_timm_uses(tmp_path, monkeypatch, name, advice):
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: open(tmp_path))  # noqa: PTH123, SIM115
    with pytest.raises(UserError, match=advice):
        fetch_pretrained(name, tmp_path / "w.safetensors")


# Unlike the default edition of resnet34, this one has a mean and deviation of one half.
HALVES = "resnet34.ra4_e3600_r224_in1k"


def test_a_name_whose_editions_normalise_differently_needs_its_tag(tmp_path):
    save_file({"w": torch.zeros(1)}, path := tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=re.escape(f"(0.5, 0.5, 0.5): {HALVES}")):
        require_right_normalisation("student", "resnet34", path)
    for name in (HALVES, "resnet34.tv_in1k", "resnet50"):
        require_right_normalisation("student", name, path)


@pytest.mark.parametrize("said_by", ["metadata", "config.json"])
def test_a_file_that_says_how_it_normalises_is_believed(tmp_path, said_by):
    path = tmp_path / "model.safetensors"
    for trained, right, wrong in [
        (HALVES, HALVES, "resnet34"),
        (HALVES, HALVES, "resnet34.tv_in1k"),
        ("resnet34.tv_in1k", "resnet34", HALVES),
    ]:
        model = torch.nn.Linear(1, 1)
        model.pretrained_cfg = timm.get_pretrained_cfg(trained).to_dict()
        if said_by == "metadata":
            save_trained(model, make_spec(model=trained), [], path)
        else:
            timm.models._hub.save_for_hf(
                timm.create_model(trained), tmp_path, safe_serialization=True
            )
        require_right_normalisation("student", right, path)
        advice = HALVES if trained == HALVES else "resnet34."
        with pytest.raises(UserError, match=f"Use `model: {advice}"):
            require_right_normalisation("student", wrong, path)


def test_a_saved_model_keeps_its_normalisation_whatever_timms_default(tmp_path):
    model = create_model("test_resnet", 3, 16)
    model.pretrained_cfg["mean"] = (0.1, 0.2, 0.3)
    save_trained(model, make_spec(), list(CLASSES), tmp_path / "w.safetensors")
    assert open_trained(tmp_path / "w.safetensors")[0].pretrained_cfg["mean"] == (0.1, 0.2, 0.3)


def run(held_out, weights="random", dataset="shapes", **changes):
    return replace(make_spec(**changes), fold=Fold(dataset, held_out, 0), weights=str(weights))


def save(spec, path, teacher=None):
    sources = [domain for domain in DOMAINS if domain != spec.fold.held_out]
    model = create_model("test_resnet", 3, 16)
    save_trained(model, spec, list(CLASSES), path, lineage(spec, sources, teacher))
    return path


def save_as_first_release(spec, folder, teacher=None):
    save_trained(create_model("test_resnet", 3, 16), spec, [], path := folder / "model.safetensors")
    inputs = {"teacher": file_digest(teacher)} if teacher else {}
    if spec.weights != "random":
        inputs["weights"] = file_digest(type(path)(spec.weights))
    record = {"settings": asdict(spec), "inputs": inputs, "files": {path.name: file_digest(path)}}
    write_json(folder / "run.json", {"format": 2, **record})
    return path


def may_hold_out(weights, dataset="shapes", domains=DOMAINS, role="student"):
    allowed = []
    for domain in domains:
        try:
            refuse_leaks([run(domain, weights, dataset, role=role)], {dataset: list(domains)})
            allowed.append(domain)
        except UserError as error:
            assert f"The {role}'s weights, {weights}, have learnt from '{domain}'" in str(error)
    return allowed


@pytest.mark.parametrize("role", ["teacher", "student"])
def test_a_checkpoint_may_only_be_tested_on_the_domain_that_it_held_out(tmp_path, role):
    assert may_hold_out(save(run("b"), tmp_path / "b.safetensors"), role=role) == ["b"]
    final = save(run(None), tmp_path / "f.safetensors")
    assert may_hold_out(final, role=role) == []
    refuse_leaks([run(None, final)], {"shapes": list(DOMAINS)})


def test_renaming_a_dataset_does_not_hide_its_domains(tmp_path):
    path = save(run("b"), tmp_path / "b.safetensors")
    assert may_hold_out(path, "Shapes", ["A", "new"]) == ["new"]
    assert may_hold_out(path, "renamed") == ["b"]
    assert may_hold_out(path, "other", ["a", "x"]) == ["a", "x"]


def test_what_a_checkpoint_learnt_passes_to_its_heirs_and_students(tmp_path):
    first = save(run("b"), tmp_path / "1.safetensors")
    model = create_model("test_resnet", 3, 16)

    def elsewhere(name, teacher=None, **changes):
        spec = run("z", dataset="other", **changes)
        save_trained(model, spec, [], tmp_path / name, lineage(spec, ["x", "y"], teacher))
        return tmp_path / name

    heir = elsewhere("3.safetensors", weights=elsewhere("2.safetensors", weights=first))
    teacher = run("z", heir, "other", role="teacher")
    student = elsewhere("4.safetensors", teacher, method="kd")
    untaught = elsewhere("5.safetensors", teacher, method="best_dg")
    first.unlink()
    assert may_hold_out(heir) == may_hold_out(student) == ["b"]
    assert may_hold_out(heir, "other", "xyz") == ["z"]
    assert may_hold_out(untaught) == list(DOMAINS)


def test_a_checkpoint_of_the_first_release_is_traced_through_its_records(tmp_path):
    results = tmp_path / "results"
    first = save_as_first_release(run("b"), results / "one/students/shapes/b/seed0/erm")
    teacher = save_as_first_release(
        run("z", first, "other"), results / "two/teachers/other/z/seed0/t/erm"
    )
    student = save_as_first_release(
        run("z", dataset="other"), results / "two/students/other/z/seed0/kd@t", teacher
    )
    (export := results / "two/export/other/z/seed0/kd@t").mkdir(parents=True)
    heir = save(run("b", first), tmp_path / "heir.safetensors")
    for path in (first, teacher, student, shutil.copy(student, export), heir):
        assert may_hold_out(path) == ["b"]
    first.unlink()
    with pytest.raises(UserError, match="which has gone or changed"):
        refuse_leaks([run("b", student)], {"shapes": list(DOMAINS)})


def test_a_checkpoint_of_the_first_release_needs_its_own_record(tmp_path):
    path = save_as_first_release(run("b"), tmp_path / "b")
    stray = shutil.copy(path, save_as_first_release(run("a"), tmp_path / "a"))
    with pytest.raises(UserError, match=r"Put the run\.json of its run beside it"):
        refuse_leaks([run("a", stray)], {"shapes": list(DOMAINS)})
    save_file(load_file(path), copy := tmp_path / "copy.safetensors")
    assert may_hold_out(copy) == list(DOMAINS)


def test_the_record_is_by_name_alone(tmp_path):
    about = open_trained(save(run("b"), tmp_path / "b.safetensors"))[1]
    assert json.dumps(about["trained_on"]) == '[{"dataset": "shapes", "domains": ["a", "c", "d"]}]'
