import json
from pathlib import Path

from readout_kd.analysis.formats import write_table
from readout_kd.analysis.paper_tables import dataset_table
from readout_kd.analysis.results import Datasets
from readout_kd.config.experiment import read_experiment
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    datasets = Datasets(read_experiment(json.loads(snakemake.params.config)))
    write_table(dataset_table(datasets), Path(snakemake.output[0]).parent)
