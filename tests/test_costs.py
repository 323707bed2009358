"""Models' sizes, the cost model, and what the workflow asks Slurm for."""

import re
from dataclasses import replace

import pytest
from project import CHECKOUT, TRAINING, Project
from support import make_spec

from readout_kd.networks.size import measure
from readout_kd.plan import costs
from readout_kd.plan.work import Work
from readout_kd.spec.model_sizes import SHIPPED, ModelSize
from readout_kd.util.slurm import seconds_of

VIT = "vit_large_patch16_224.augreg_in21k_ft_in1k"
# As `sinfo` prints them: a partition, its time limit, and a kind of node's memory and GPUs.
PARTITIONS = """\
cpu*|2-00:00:00|64000|(null)
gpu|1-00:00:00|256000|gpu:a100:4(S:0-1)
brief|30:00|7000|gpu:2
lab|infinite|64000|(null)
lab|infinite|64000|gpu:1
"""


def paper_run(model, method="erm"):
    spec = make_spec(method, model=model, size=224, steps=5001, batch_per_domain=32, eval_every=300)
    return Work("train", 9991, 7, 224, spec, source_domains=3)


def test_the_listed_sizes_are_timms():
    assert {model: measure(*model) for model in SHIPPED} == SHIPPED


@pytest.mark.parametrize(
    ("model", "millions", "billions"),
    # Parameters, with ImageNet's classifier, and multiply-adds, from torchvision's documentation.
    [("resnet18.tv_in1k", 11.7, 1.81), ("resnet152.tv_in1k", 60.2, 11.51), (VIT, 304.3, 61.55)],
)
def test_sizes_match_published_ones(model, millions, billions):
    size = SHIPPED[model, 224]
    assert size.parameters + 1000 * size.features == pytest.approx(millions * 1e6, rel=0.005)
    assert size.multiply_adds == pytest.approx(billions * 1e9, rel=0.005)


@pytest.mark.parametrize(
    ("model", "milliseconds"), [("resnet18.tv_in1k", 5.5), ("resnet152.tv_in1k", 33.8), (VIT, 90)]
)
def test_projections_match_the_prototypes_steps_on_an_h100(model, milliseconds):
    pace = costs.projected_pace(paper_run(model), SHIPPED, gpu=True)
    assert 96 * 1000 * pace.train == pytest.approx(milliseconds, rel=0.1)


def test_a_name_says_nothing_of_a_models_cost():
    small, large = "mobilenetv3_large_100", "resnet200"
    sizes = {(name, 224): measure(name, 224) for name in (small, large)}
    paces = [costs.projected_pace(paper_run(name), sizes, gpu=True) for name in (small, large)]
    assert 4 * paces[0].train < paces[1].train


def test_a_jobs_time_counts_every_image_that_it_sees():
    spec = make_spec(steps=10, batch_per_domain=4, eval_every=4)
    work = Work("train", 400, 3, 16, spec, source_domains=3)
    only = {name: costs.Pace(*[0] * 5)._replace(**{name: 1}) for name in costs.Pace._fields}
    assert costs.seconds(work, only["start"]) == 1
    assert costs.seconds(work, only["train"]) == 120
    assert costs.seconds(replace(work, spec=replace(spec, method="mldg")), only["train"]) > 120
    assert costs.seconds(replace(work, kind="teacher_outputs"), only["teach"]) == 120
    # 60 images validate after steps 4, 8 and 10, and 80 test. Then come two further scores.
    assert costs.seconds(work, only["evaluate"]) == pytest.approx(3 * 60 + 60 + 2 * 80)
    assert costs.seconds(work, only["score"]) == pytest.approx(60 + 80)


def test_memory_holds_the_widest_teachers_features():
    work = replace(paper_run("student"), features=True)
    sizes = {("student", 224): ModelSize(1, 1, 1, 1), ("teacher", 224): ModelSize(1, 1, 1, 4096)}
    assert costs.memory_mb(work, sizes, gpu=False) > 2 * (5001 * 96 * 4096 * 2) / 1e6


def test_preparing_follows_the_datasets_size():
    def minutes(images):
        work = Work("prepare", images, 7, 224)
        return costs.requested_minutes(work, costs.preparation_seconds(work, threads=4))

    # A million photos of 3 megapixels take an hour on four cores.
    assert minutes(10_000) < 20 and minutes(1_000_000) > 120


def test_slurms_durations_are_read():
    durations = {"0:59": 59, "30:00": 1800, "4:00:01": 14401, "2-01:00:00": 176400}
    assert {text: seconds_of(text) for text in durations} == durations
    assert [seconds_of(word) for word in ("infinite", "UNLIMITED", "INVALID", "")] == [None] * 4


@pytest.fixture
def requests(tmp_path):
    """The resources of each rule's jobs in a dry run, on a cluster with `PARTITIONS`."""
    (tools := tmp_path / "bin").mkdir()
    (tools / "sinfo").write_text(f"#!/bin/sh\ncat <<'END'\n{PARTITIONS}END\n")
    (tools / "sinfo").chmod(0o755)
    project = Project(tmp_path / "project", {"PATH": f"{tools}:/usr/bin:/bin"})

    def dry_run(*arguments, config=None, **changes):
        command = project.command(*arguments, "-n", "--profile", "slurm", **changes)
        process = project.start([*command[:-1], config] if config else command)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        found = {}
        for rule, listed in re.findall(r"^rule (\w+):(?s:.*?)resources: (.*)", output, re.M):
            found.setdefault(rule, []).append(dict(re.findall(r"(\w+)=([^,]+)", listed)))
        return found

    return dry_run


def test_the_papers_requests_are_near_its_need(requests):
    found = requests(config=str(CHECKOUT / "config/paper.yaml"))
    assert len(found["train_teacher"]) + len(found["train_student"]) == 1968
    hours = [int(job["runtime"]) / 60 for rule in ("prepare", *TRAINING) for job in found[rule]]
    assert max(hours) <= 4
    assert 200 < sum(hours) < 1000


def test_only_gpu_jobs_get_the_gpu_settings_and_all_stay_within_the_limits(requests):
    defaults = ["slurm_partition=brief", "slurm_account=lab", "gres=gpu:1", "constraint=a100"]
    overrides = ["--set-resources", "train_teacher:runtime=120"]
    large = {"teachers": ["resnet18.tv_in1k"], "student": "resnet18.tv_in1k", "image_size": 224}
    long = {"steps": 200_000}
    found = requests("export", "--default-resources", *defaults, *overrides, **large, train=long)
    for job in found["train_student"]:
        assert (job["slurm_partition"], job["gres"], job["gpu"]) == ("brief", "gpu:1", "0")
        assert job["runtime"] == "30"
    assert {job["runtime"] for job in found["train_teacher"]} == {"120"}
    for job in found["prepare"] + found["export_model"]:
        assert job["slurm_account"] == "lab"
        assert not job.keys() & {"slurm_partition", "gres", "gpu", "constraint"}


def test_a_partition_with_plain_nodes_takes_every_job_and_a_rule_may_have_its_own(requests):
    overrides = ["--set-resources", "export_model:slurm_partition=brief"]
    found = requests("export", "--default-resources", "slurm_partition=lab", *overrides)
    assert {job["slurm_partition"] for job in found["prepare"] + found["train_student"]} == {"lab"}
    assert {job["gpu"] for job in found["train_student"]} == {"1"}
    assert {job["mem_mb"] for job in found["export_model"]} == {"7000"}
