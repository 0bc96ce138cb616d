"""The compiled inner loops of the planners."""
