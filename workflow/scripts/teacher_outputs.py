from pathlib import Path

from readout_kd.spec.records import selected_folder
from readout_kd.spec.settings import StreamSpec
from readout_kd.train.job import open_images
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log
from readout_kd.util.slurm import holds_gpu
from readout_kd.util.startup import quick_imports

with job_log(snakemake.log[0]), claim_gpu(holds_gpu(snakemake.resources)):
    with quick_imports():
        from readout_kd.train.teacher_outputs import store_teacher_outputs

    job = snakemake.params.job
    store_teacher_outputs(
        selected_folder(Path(job["selection"])),
        StreamSpec.from_dict(job["stream"]),
        open_images(job),
        Path(snakemake.output.outputs),
        features=job["features"],
    )
