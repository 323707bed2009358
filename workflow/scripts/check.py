from pathlib import Path

from readout_kd.config.experiment import read_experiment
from readout_kd.errors import UserError
from readout_kd.util.files import write_text
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with quick_imports():
    from readout_kd.analysis.results import Results

with job_log(snakemake.log[0]):
    results = Results(read_experiment(snakemake.params.config))
    if results.status.notices:
        raise UserError(" ".join(results.status.notices))
    write_text(Path(snakemake.output.status), results.require_complete())
