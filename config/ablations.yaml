# One setting at a time around the paper's method, each sweep with its own plot.
# To run the sweeps on other data or at another scale, put your own file after this one:
#   snakemake --cores all --configfile config/ablations.yaml mine.yaml
# Runs that another experiment in this folder has finished, such as paper.yaml, are reused.
name: ablations
datasets: [office_home]
seeds: [0, 1, 2]
teachers:
  - {model: resnet152.tv_in1k}
methods:
  - erm
  - best_dg
  - kd
  - kd_f
  - kd_f_adj
  - kd_f_adj_no_uncertainty
  - kd_constant
  - kd_shuffled
  - {method: kd_f_adj, label: mu_minus1, mu: -1}
  - {method: kd_f_adj, label: mu_0, mu: 0}
  - {method: kd_f_adj, label: mu_2, mu: 2}
  - {method: kd_f_adj, label: sigma_0.5, sigma: 0.5}
  - {method: kd_f_adj, label: sigma_1, sigma: 1}
  - {method: kd_f_adj, label: sigma_2, sigma: 2}
  - {method: kd_f_adj, label: ts_10, student_steps: 10}
  - {method: kd_f_adj, label: ts_200, student_steps: 200}
  - {method: kd_f_adj, label: tf_10, forecaster_steps: 10}
  - {method: kd_f_adj, label: tf_200, forecaster_steps: 200}
  - {method: kd_f_adj, label: temperature_1, temperature: 1}
  - {method: kd_f_adj, label: temperature_6, temperature: 6}
  - {method: kd_f_adj, label: stages_12, stages: [1, 2]}
  - {method: kd_f_adj, label: stages_123, stages: [1, 2, 3]}
  - {method: kd_f_adj, label: stages_4, stages: [4]}
