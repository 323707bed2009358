# snakemake --profile slurm. See docs/cluster.md.
executor: slurm
jobs: 32
local-cores: 2
# Time and memory grow with each attempt, and training resumes from its saved state.
retries: 2
latency-wait: 60
# sacct never reports a job's end on a cluster that keeps no accounts.
slurm-status-command: squeue
default-resources:
  mem_mb: 4000
  # slurm_partition: gpu
  # slurm_account: my_lab
