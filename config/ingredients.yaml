# The recipe with one ingredient changed at a time, on the two folds that it was developed on.
# It goes after a recipe: --configfile config/best-cpu.yaml config/ingredients.yaml
name: ingredients
held_out: [art_painting, sketch]
methods:
  - &best {method: kd, label: best, weight: 1, feature_weight: 10}
  - {method: erm, label: no_teacher}
  - {<<: *best, label: no_features, feature_weight: 0}
  - {<<: *best, label: no_average, average: 0}
  - {<<: *best, label: no_head_lr, head_lr: 2e-4}
  - {<<: *best, label: no_ramp, augment: {ramp: 0}}
  # μ* = 2 gives the teacher 88% of the loss on average, and ς* = 1 lets the forecaster matter.
  - {method: kd_f_adj, label: with_forecaster, feature_weight: 10, mu: 2, sigma: 1}
