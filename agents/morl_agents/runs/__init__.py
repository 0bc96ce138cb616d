"""The folder that a command writes, and what it holds."""
