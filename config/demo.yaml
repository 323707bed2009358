# The default: every rule, algorithm and student method, offline, in minutes on two cores.
# It shows that the pipeline works. With tiny networks on digits, it says nothing about the paper.
name: demo
datasets: [digits]
seeds: [0]
image_size: 16
teachers:
  - {model: test_resnet, weights: random}
student: {model: test_resnet, weights: random}
methods: [erm, best_dg, kd, kd_f, kd_f_adj, kd_f_adj_no_uncertainty, kd_constant, kd_shuffled]
train: {steps: 300, lr: 3e-3, eval_every: 50, freeze_bn: false}
resources: {threads: 1}
