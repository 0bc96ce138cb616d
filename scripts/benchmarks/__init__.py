"""The sections of scripts/benchmark.py, each with a `run`, and what they share."""
