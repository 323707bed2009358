"""`readout-kd fit`: a config for a dataset and a budget, and the workflow run on it."""
