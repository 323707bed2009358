# After config/baselines.yaml, this scales it down to one fold of PACS for a CPU:
#   snakemake --cores all --configfile config/baselines.yaml config/baselines-quick.yaml
name: baselines-quick
held_out: [cartoon]
image_size: 64
teachers:
  - {model: resnet50.tv_in1k}
algorithms: [erm]
train: {steps: 200, batch_per_domain: 12, eval_every: 50}
resources: {threads: 1}
