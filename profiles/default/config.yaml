# Snakemake applies this to every run. It would override slurm/config.yaml, so they share no key.

# readout_kd.plan decides what is out of date, and every file appears whole or not at all.
rerun-triggers: [mtime]
ignore-incomplete: true
# Each experiment has a lock of its own, which a killed process doesn't leave behind.
nolock: true
keep-going: true
# The default scheduler takes three times as long over a large grid.
scheduler: greedy
