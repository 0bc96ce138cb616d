"""Agents for continuous problems, whose returns are measured by play."""
