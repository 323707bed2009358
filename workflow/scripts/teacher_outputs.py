import json
from pathlib import Path

from readout_kd.data.store import Store
from readout_kd.experiment.selection import selected_folder
from readout_kd.gpus import claim_gpu
from readout_kd.progress import job_log
from readout_kd.settings import StreamSpec
from readout_kd.startup import quick_imports

with job_log(snakemake.log[0]), claim_gpu(wanted=snakemake.resources.gpu > 0):
    with quick_imports():
        from readout_kd.train.teacher_outputs import store_teacher_outputs

    job = json.loads(snakemake.params.job)
    store_teacher_outputs(
        selected_folder(Path(snakemake.input.selection[0])),
        StreamSpec.from_dict(job["stream"]),
        Store(Path(snakemake.input.store[0]).parent),
        Path(snakemake.output.outputs),
        features=job["features"],
    )
