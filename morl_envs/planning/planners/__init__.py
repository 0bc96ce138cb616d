"""A planner for each kind of return, and the methods that they are made of."""
