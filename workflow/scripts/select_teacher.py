from pathlib import Path

from readout_kd.experiment.selection import select_teacher
from readout_kd.progress import job_log

with job_log(snakemake.log[0]):
    select_teacher(map(Path, snakemake.input.candidates), Path(snakemake.output.selection))
