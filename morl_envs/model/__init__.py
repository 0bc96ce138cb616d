"""The model of a decision problem, its preferences and its spaces."""
