"""Early layer readouts for robust knowledge distillation."""

__version__ = "0.2.0"
