from pathlib import Path

from readout_kd.deploy.job import export_job
from readout_kd.util.gpus import claim_gpu
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]), claim_gpu(wanted=False):
    job = snakemake.params.job
    trials, folder = map(Path, job["trials"]), Path(snakemake.output.config).parent
    export_job(trials, job["teachers"], folder, job["force"])
