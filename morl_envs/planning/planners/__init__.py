"""One planner for each kind of problem: with a horizon, with a discount, and with neither."""
