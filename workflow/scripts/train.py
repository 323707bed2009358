from pathlib import Path

from readout_kd.train.job import run_job
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log
from readout_kd.util.slurm import holds_gpu
from readout_kd.util.time_limit import requeued_at_time_limit

with job_log(snakemake.log[0]), requeued_at_time_limit(), claim_gpu(holds_gpu(snakemake.resources)):
    run_job(snakemake.params.job, Path(snakemake.output.record).parent)
