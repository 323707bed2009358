"""Teachers whose network is never trained: a linear head on a frozen network's outputs."""
