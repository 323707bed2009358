import json
from pathlib import Path

from readout_kd.analysis.results import Results
from readout_kd.config.experiment import read_experiment
from readout_kd.util.files import write_text
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    results = Results(read_experiment(json.loads(snakemake.params.config)))
    write_text(Path(snakemake.output.status), results.require_complete())
