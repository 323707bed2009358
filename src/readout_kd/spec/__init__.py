"""What defines a run, and the formats in which it is stored. Nothing here imports torch."""
