"""Backbones, readout heads and the forecaster."""
