"""Agents that learn through `reset` and `step` alone."""
