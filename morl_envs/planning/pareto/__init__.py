"""The Pareto front of deterministic policies that may use memory."""
