from pathlib import Path

from readout_kd.deploy.job import export_job
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]), claim_gpu(wanted=False):
    export_job(snakemake.params.job, Path(snakemake.output.config).parent)
