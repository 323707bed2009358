# The paper's method and settings, in no less time than best-cpu.yaml takes.
datasets: [pacs]
seeds: [0]
# In that time it does better at this size than at the recipe's, on the development folds.
image_size: 112
teachers:
  - {model: resnet50.tv_in1k}
algorithms: [erm]
student: {model: resnet18.tv_in1k}
methods: [kd_f_adj]
train: {steps: 210, batch_per_domain: 12, eval_every: 210}
resources: {threads: 1}
