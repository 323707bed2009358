"""Early layer readouts for robust knowledge distillation."""

__version__ = "0.1.0"
