from pathlib import Path

from readout_kd.networks.weights import fetch_pretrained
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    fetch_pretrained(snakemake.wildcards.model, Path(snakemake.output.weights))
