"""Benchmarks and reproductions. Run each as `python -m experiments.NAME --help`."""
