from pathlib import Path

from readout_kd.spec.records import selected_folder
from readout_kd.spec.settings import StreamSpec
from readout_kd.train.job import open_images
from readout_kd.train.teacher_check import require_useful_teacher
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log
from readout_kd.util.slurm import holds_gpu
from readout_kd.util.startup import quick_imports

with job_log(snakemake.log[0]), claim_gpu(holds_gpu(snakemake.resources)):
    job = snakemake.params.job
    teacher, images = selected_folder(Path(job["selection"])), open_images(job)
    if job["check_teacher"]:
        require_useful_teacher(teacher, images)
    with quick_imports():
        from readout_kd.train.teacher_outputs import store_teacher_outputs

    store_teacher_outputs(
        teacher,
        StreamSpec.from_dict(job["stream"]),
        images,
        Path(snakemake.output.outputs),
        features=job["features"],
    )
