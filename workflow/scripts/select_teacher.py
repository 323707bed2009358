from pathlib import Path

from readout_kd.plan.selection import select_teacher
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    select_teacher(map(Path, snakemake.input.candidates), Path(snakemake.output.selection))
