from pathlib import Path

from readout_kd.datasets.download import download
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    download(snakemake.wildcards.dataset, Path(snakemake.output.receipt))
