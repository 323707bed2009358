"""The product beside a plain baseline. Run `python -m benchmarks --help`."""
