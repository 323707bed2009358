# Whether the ingredients of `fit` help a ResNet-18, on a smaller scale still than the laptop's.
# It goes after that recipe: --configfile config/best-cpu.yaml config/fit-ingredients.yaml
name: fit-ingredients
held_out: [art_painting, sketch]
image_size: 112
train: {steps: 100, eval_every: 100, max_scored: 1000}
methods:
  - &best {method: kd, label: best, weight: 1, feature_weight: 10}
  - {<<: *best, label: fitted_head, probe_images: 1000}
  - {<<: *best, label: early_layers_fixed, freeze_early: 0.36}
  - {<<: *best, label: balanced, balance_classes: true}
