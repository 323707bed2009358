# The paper's method and settings, in no less time than best-cpu.yaml takes.
datasets: [pacs]
seeds: [0]
image_size: 112
teachers:
  - {model: resnet50.tv_in1k}
algorithms: [erm]
student: {model: resnet18.tv_in1k}
methods: [kd_f_adj]
train: {steps: 190, batch_per_domain: 12, eval_every: 190}
resources: {threads: 1}
