# All of PACS with pretrained networks, scaled down to finish in about an hour on two cores.
name: pacs-quick
datasets: [pacs]
seeds: [0]
image_size: 96
teachers:
  - {model: resnet50.tv_in1k}
algorithms: [erm, coral]
student: {model: resnet18.tv_in1k}
methods: [erm, best_dg, kd, kd_f, kd_f_adj, kd_f_adj_no_uncertainty, kd_constant, kd_shuffled]
train: {steps: 200, batch_per_domain: 12, eval_every: 50}
resources: {threads: 1}
