# baselines.yaml, scaled down to one fold of PACS for a CPU.
name: baselines-quick
datasets: [pacs]
held_out: [cartoon]
seeds: [0, 1, 2]
image_size: 64
teachers:
  - {model: resnet50.tv_in1k}
algorithms: [erm]
student: {model: resnet18.tv_in1k}
methods:
  - erm
  # Fifty validations would take longer than so short a training.
  - {method: swad, segments: 20}
  - miro
  - sagm
  - erm_plus_plus
  - kd
  - dkd
  - dist
  - kd_standardized
  - kd_f_adj
train: {steps: 200, batch_per_domain: 12, eval_every: 50}
resources: {threads: 1}
