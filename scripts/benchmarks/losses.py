"""What a set of returns loses at its worst preference, and our time to lose no more."""

import numpy as np

import morl_envs as me
from benchmarks.measuring import best_time_on, compare, require_agreement
from morl_envs._support.arrays import Floats
from morl_envs.planning.fronts.corners import corners_of


def worst_loss(model: me.MOMDP, returns: Floats) -> float:
    """Exact, since the loss peaks at a corner of the set's own value."""
    corners = corners_of(returns).weights
    optimum = me.solve(model, corners, tolerance=0).value
    return float((optimum - (corners @ returns.T).max(axis=1)).max())


def race_to_loss(model: me.MOMDP, returns: Floats, seconds: float, peer: str, slack: float) -> None:
    """Time a coverage set that is proven to lose no more than the peer's `returns` do.

    `slack` is how far the peer's own arithmetic may put a return beyond the true front.
    """
    loss = worst_loss(model, returns)
    ours, front = best_time_on(model, lambda copy: me.coverage_set(copy, epsilon=loss))
    preferences = me.sample_preferences(model.n_objectives, 1000, seed=0)
    beyond = (preferences @ returns.T).max(axis=1) - me.solve(model, preferences).value
    require_agreement(f"{peer}'s returns and the front", np.maximum(beyond, 0), 0, slack)
    our_loss = worst_loss(model, front.returns)
    require_agreement("our loss and its bound", max(our_loss, loss), loss, 1e-9)
    work = f"loss {our_loss:.2g} ({len(front)} points) to {loss:.2g} ({len(returns)})"
    compare(work, ours, seconds, peer)
