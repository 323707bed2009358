# The paper's method beside later ones, each with its authors' defaults. docs/method.md describes them.
# To run it on other data or at another scale, put your own file after this one:
#   snakemake --cores all --configfile config/baselines.yaml mine.yaml
name: baselines
datasets: [pacs]
seeds: [0, 1, 2]
teachers:
  - {model: resnet152.tv_in1k}
student: {model: resnet18.tv_in1k}
methods:
  # With no teacher.
  - erm
  - swad
  - miro
  - sagm
  - erm_plus_plus
  # With the same teacher.
  - kd
  - dkd
  - dist
  - kd_standardized
  - kd_f_adj
