# The paper's method and settings, at the image size of best-cpu.yaml and in no less time.
datasets: [pacs]
seeds: [0]
image_size: 112
teachers:
  - {model: resnet50.tv_in1k}
algorithms: [erm]
student: {model: resnet18.tv_in1k}
methods: [kd_f_adj]
train: {steps: 160, batch_per_domain: 12, eval_every: 160}
resources: {threads: 1}
