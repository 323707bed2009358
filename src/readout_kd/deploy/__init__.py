"""Using a trained student: exporting it, and classifying files with it."""
