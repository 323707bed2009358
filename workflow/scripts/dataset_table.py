from readout_kd.config.experiment import read_experiment
from readout_kd.plan.grid import results_folder
from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with quick_imports():
    from readout_kd.analysis.formats import write_table
    from readout_kd.analysis.paper_tables import dataset_table
    from readout_kd.analysis.results import Datasets

with job_log(snakemake.log[0]):
    experiment = read_experiment(snakemake.params.config)
    write_table(dataset_table(Datasets(experiment)), results_folder(experiment) / "tables")
