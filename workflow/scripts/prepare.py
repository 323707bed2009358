from readout_kd.batches.store import read_description
from readout_kd.config.experiment import read_experiment
from readout_kd.datasets.findings import data_summary
from readout_kd.plan.jobs import Jobs
from readout_kd.util.progress import job_log, log

# Each worker process imports this file again.
if __name__ == "__main__":
    with job_log(snakemake.log[0]):
        job = snakemake.params.job
        dataset = Jobs(read_experiment(snakemake.params.config)).datasets[job["name"]]
        dataset.prepare(snakemake.threads, job["force"])
        log.info("\n".join(data_summary(read_description(dataset.description))))
