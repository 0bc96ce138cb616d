"""Exact answers from a model: optimal policies, returns, coverage sets and constraints."""
