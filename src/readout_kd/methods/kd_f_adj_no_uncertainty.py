"""Ablation: the forecaster sees the readouts' logits, but not their entropy or margin."""

from readout_kd.methods.kd_f_adj import AdjustedKD


class NoUncertaintyKD(AdjustedKD):
    title = "KD+F+ADJ, no uncertainty"
    replayable = True

    uses_uncertainty = False
