from pathlib import Path

from readout_kd.plan.selection import select_teacher
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    candidates = map(Path, snakemake.params.job["candidates"])
    select_teacher(candidates, Path(snakemake.output.selection), snakemake.params.keep_unselected)
