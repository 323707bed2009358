# Our best student, for a GPU: a ResNet-18 that imitates a briefly fine-tuned DINOv2.
# For your own images, put your file after this one: --configfile config/best.yaml mine.yaml
datasets: [pacs]
seeds: [0]
image_size: 224
teachers:
  - model: vit_base_patch14_dinov2.lvd142m
    label: dinov2
    max_size: 168
    train: {steps: 300, eval_every: 300, lr: 1e-5, warm_up: 0.05, schedule: cosine, average: 0}
algorithms: [erm]
student: {model: resnet18.tv_in1k}
methods:
  - {method: kd, label: best, weight: 1, feature_weight: 10}
train:
  steps: 15000
  eval_every: 500
  lr: 2e-4
  head_lr: 5e-3
  warm_up: 0.2
  average: 0.25
  augment: {min_crop_area: 0.35, rotate: 20, effects: 0.5, mix: 0.5, ramp: 2000}
