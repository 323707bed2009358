# The paper's claims and our controls on all of PACS, at reduced scale: 300 runs, which take about
# two hours on two cores with bf16. It can't show what longer training on larger images does.
name: pacs-claims
datasets: [pacs]
# Fixed beforehand. Adding seeds after looking at the verdicts makes them wrong more often.
seeds: [0, 1, 2, 3, 4]
# pacs-quick's networks, with less training on smaller images so that five seeds fit in the time.
image_size: 64
teachers:
  - {model: resnet50.tv_in1k, eval_every: 75}
# best_dg needs a choice. These are the first two of the paper's eight, not its picks by test score.
algorithms: [erm, groupdro]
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
train: {steps: 150, batch_per_domain: 8, eval_every: 50}
resources: {threads: 1}
