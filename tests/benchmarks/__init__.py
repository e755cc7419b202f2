"""Whole-process benchmarks against the simulator. Start with `python -m tests.benchmarks --help`."""
