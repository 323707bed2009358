# Snakemake applies this to every run. It would override slurm/config.yaml, so they share no key.

# readout_kd.plan.jobs decides what is out of date. Timestamps matter for the report only.
rerun-triggers: [mtime]
rerun-incomplete: true
keep-going: true
# The default scheduler takes three times as long over a large grid.
scheduler: greedy
