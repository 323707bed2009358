# snakemake --profile slurm. See docs/cluster.md.
executor: slurm
jobs: 32
local-cores: 2
# A job that fails is tried again with more time and memory.
retries: 2
# So that a run can go on after its time limit, or after preemption, without using a retry.
slurm-requeue: true
latency-wait: 60
# sacct never reports a job's end on a cluster that keeps no accounts.
slurm-status-command: squeue
default-resources:
  mem_mb: 4000
  # slurm_partition: gpu
  # slurm_account: my_lab
  # gres: gpu:1
