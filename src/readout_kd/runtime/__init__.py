"""Device, precision, compilation and graph capture."""

from readout_kd.runtime.capture import Step, Tensors
from readout_kd.runtime.device import Runtime, autocast
from readout_kd.runtime.fallbacks import with_fallbacks, with_smaller_batches

__all__ = ["Runtime", "Step", "Tensors", "autocast", "with_fallbacks", "with_smaller_batches"]
