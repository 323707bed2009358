"""Getting a dataset, listing its images and decoding them. Nothing here imports torch."""
