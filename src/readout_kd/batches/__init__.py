"""From decoded images to the batches that a network sees."""
