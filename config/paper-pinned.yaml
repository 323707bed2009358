# The paper with its own choice of teachers, which takes an eighth of the teacher runs.
# The paper made that choice by held-out accuracy, so these results inherit its leak.
name: paper-pinned
datasets: [office_home, pacs, vlcs, terra_incognita]
seeds: [0, 1, 2]
teachers:
  - model: resnet152.tv_in1k
    pin: {office_home: mixup, pacs: coral, vlcs: dann, terra_incognita: mmd}
  - model: vit_large_patch16_224.augreg_in21k_ft_in1k
    pin: {office_home: mixup, pacs: coral, vlcs: dann, terra_incognita: dann}
student: {model: resnet18.tv_in1k}
methods:
  - erm
  - best_dg
  - kd
  - kd_f
  - kd_f_adj
  - kd_f_adj_no_uncertainty
  # Our controls: the ladder from kd to kd_f_adj, and a perfect forecaster.
  - {method: kd_constant, label: kd_constant_mu0, mu: 0}
  - kd_constant
  - kd_shuffled
  - kd_oracle
  # At the paper's ς* of 0.1 the weights hardly vary, so the ladder's top is climbed at 1 as well.
  - {method: kd_shuffled, label: kd_shuffled_sigma1, sigma: 1}
  - {method: kd_f_adj, label: kd_f_adj_sigma1, sigma: 1}
  - {method: kd_oracle, label: kd_oracle_sigma1, sigma: 1}
