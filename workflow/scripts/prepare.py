import json
from pathlib import Path

from readout_kd.datasets.prepare import prepare
from readout_kd.datasets.source import Source
from readout_kd.util.progress import job_log

# On macOS each worker process imports this file again.
if __name__ == "__main__":
    with job_log(snakemake.log[0]):
        job = json.loads(snakemake.params.job)
        prepare(
            Source(job["name"], Path(job["path"])),
            int(snakemake.wildcards.size),
            Path(snakemake.output.description).parent,
            workers=snakemake.threads,
            stamp=job["stamp"],
        )
