"""Wrappers that show an environment to other tools in the form that they take."""
