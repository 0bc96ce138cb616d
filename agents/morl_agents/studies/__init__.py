"""Comparisons: agents on environments over seeds, scored exactly at checkpoints."""
