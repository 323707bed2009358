# The whole paper. Every setting that isn't here defaults to its protocol. This needs GPUs.
name: paper
datasets: [office_home, pacs, vlcs, terra_incognita]
seeds: [0, 1, 2]
teachers:
  - {model: resnet152.tv_in1k}
  - {model: vit_large_patch16_224.augreg_in21k_ft_in1k}
algorithms: [erm, groupdro, mixup, mldg, coral, mmd, dann, cdann]
student: {model: resnet18.tv_in1k}
methods: [erm, best_dg, kd, kd_f, kd_f_adj, kd_f_adj_no_uncertainty, kd_constant, kd_shuffled]
