"""An agent that explores, fits a neural model, and plans for every preference inside it.

Its three parts are `exploration`, `model` and `planner`, and `learning` runs them in turn. Only
learning needs PyTorch: `agent`, `actor` and `steps` do not import it.
"""
