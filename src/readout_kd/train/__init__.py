"""The jobs that run a network."""
