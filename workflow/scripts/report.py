from readout_kd.analysis.report import write_report
from readout_kd.util.progress import job_log

with job_log(snakemake.log[0]):
    write_report(snakemake.params.config)
