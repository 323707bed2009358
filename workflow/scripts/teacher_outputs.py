import json
from pathlib import Path

from readout_kd.batches.store import ImageStore
from readout_kd.plan.selection import selected_folder
from readout_kd.spec.settings import StreamSpec
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with job_log(snakemake.log[0]), claim_gpu(wanted=snakemake.resources.gpu > 0):
    with quick_imports():
        from readout_kd.train.teacher_outputs import store_teacher_outputs

    job = json.loads(snakemake.params.job)
    store_teacher_outputs(
        selected_folder(Path(snakemake.input.selection[0])),
        StreamSpec.from_dict(job["stream"]),
        ImageStore(Path(snakemake.input.store[0]).parent),
        Path(snakemake.output.outputs),
        features=job["features"],
    )
