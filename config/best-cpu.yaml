# best.yaml for a laptop: a smaller teacher, smaller images and batches, and far fewer steps.
datasets: [pacs]
seeds: [0]
image_size: 160
teachers:
  - model: vit_small_patch14_dinov2.lvd142m
    label: dinov2
    max_size: 112
    train: {steps: 60, eval_every: 60, lr: 1e-5, warm_up: 0.05, schedule: cosine, average: 0}
algorithms: [erm]
student: {model: resnet18.tv_in1k}
methods:
  - {method: kd, label: best, weight: 1, feature_weight: 10}
train:
  steps: 150
  batch_per_domain: 12
  eval_every: 150
  lr: 2e-4
  head_lr: 5e-3
  warm_up: 0.2
  average: 0.25
  augment: {min_crop_area: 0.35, rotate: 20, effects: 0.5, mix: 0.5, ramp: 2000}
resources: {threads: 1}
