# PACS at the paper's image size, batch and step count, in a quarter of an hour on an H100.
# The teacher is a ResNet-50, pinned to the paper's pick for PACS.
name: pacs-224
datasets: [pacs]
seeds: [0]
teachers:
  - {model: resnet50.tv_in1k, pin: coral}
methods: [erm, kd, kd_f_adj]
