from readout_kd.util.progress import job_log
from readout_kd.util.startup import quick_imports

with quick_imports():
    from readout_kd.analysis.report import write_report

with job_log(snakemake.log[0]):
    write_report(snakemake.params.config)
