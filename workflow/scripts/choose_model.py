from pathlib import Path

from readout_kd.config.experiment import read_experiment
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with quick_imports():
    from readout_kd.analysis.choice import write_choice
    from readout_kd.analysis.results import Results

with job_log(snakemake.log[0]):
    results = Results(read_experiment(snakemake.params.config))
    write_choice(results, Path(snakemake.params.job["folder"]), Path(snakemake.output.choice))
