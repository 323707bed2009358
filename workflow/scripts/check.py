import json
from pathlib import Path

from readout_kd.analysis.results import Results
from readout_kd.artifacts import write_text
from readout_kd.experiment.config import read_experiment
from readout_kd.progress import job_log

with job_log(snakemake.log[0]):
    results = Results(read_experiment(json.loads(snakemake.params.config)))
    write_text(Path(snakemake.output.status), results.require_complete())
