"""The best policy for a preference."""

import math
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints, frozen
from morl_envs._support.compiled import thread_count
from morl_envs._support.memory import require_memory
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.planners.base import Optima, Planner
from morl_envs.planning.planners.discounted import DiscountedPlanner
from morl_envs.planning.planners.episodic import EpisodicPlanner
from morl_envs.planning.planners.lanes import LANES
from morl_envs.planning.planners.undiscounted import UndiscountedPlanner
from morl_envs.planning.policies import PolicyArray

_DEFAULT_TOLERANCE = 1e-6
# Models with less work in a sweep than this get full precision, which costs them next to nothing.
_SMALL_MODEL = 10_000
_planners: WeakKeyDictionary[MOMDP, Planner] = WeakKeyDictionary()


def planner_for(model: MOMDP) -> Planner:
    """The model's planner, which is built once and lives as long as the model."""
    if not isinstance(model, MOMDP):
        raise TypeError(
            f"model must be a MOMDP, not {type(model).__name__}; an environment of the suite has "
            "its own at env.unwrapped.model"
        )
    if model not in _planners:
        if model.horizon:
            _planners[model] = EpisodicPlanner(model)
        elif model.gamma < 1:
            _planners[model] = DiscountedPlanner(model)
        else:
            _planners[model] = UndiscountedPlanner(model)
    return _planners[model]


class Solution:
    """The answer of `solve`. For several preferences each attribute has a leading axis.

    Its arrays are read-only.

    Args:
        model: the model that was solved.
        optima: what its planner found.
        single: whether one preference was given, so that the leading axis is dropped.
    """

    value: Any
    """The optimal value from the start."""
    policy: Ints
    """Actions (S,), or (H, S) with a horizon."""

    def __init__(self, model: MOMDP, optima: Optima, single: bool) -> None:
        self._planner, self._pairs, self._single = planner_for(model), optima.policies, single
        actions = PolicyArray(frozen(self._planner.actions(optima.policies)), model)
        self.value = float(optima.values[0]) if single else frozen(optima.values)
        self.policy = actions[0] if single else actions

    @cached_property
    def returns(self) -> Floats:
        """The policy's exact vector return (d,), worked out when it is first asked for."""
        found: dict[bytes, Floats] = {}
        rows = []
        for policy in self._pairs:
            if (key := policy.tobytes()) not in found:
                found[key] = self._planner.returns(policy)
            rows.append(found[key])
        return frozen(rows[0] if self._single else np.array(rows))

    def __repr__(self) -> str:
        return f"Solution(value={self.value!r}, returns={self.returns!r})"


def solve(model: MOMDP, w: ArrayLike, *, tolerance: float | None = None) -> Solution:
    """Find the optimal value and policy. Among tied policies it picks one that is not dominated.

    Args:
        model: the model to solve.
        w: one preference (d,), or several (n, d). Signs and scale are used as given.
        tolerance: how far the value, and the policy's from every state, may be from the optimum.
            By default 1e-6, and less where rewards are smaller than 1. 0 asks for full precision.

    Returns:
        The `value`, the `policy` and its vector `returns`, with a leading axis for several w.

    Raises:
        ValueError: a preference has the wrong length, is all zero or is not finite; or with no
            discount the best policy takes over 1e10 steps to end.
        InfiniteReturnError: with no discount and no horizon, a return has no finite value.
        TooLargeError: the policies cannot fit in memory.
    """
    planner = planner_for(model)
    flat = planner.flat
    given = check_preferences(w, model.n_objectives)
    weights = np.atleast_2d(given) * model.signs
    if tolerance is not None:
        tolerances = np.full(len(weights), checks.number("tolerance", tolerance, 0))
    elif flat.sweep_work < _SMALL_MODEL:
        tolerances = np.zeros(len(weights))
    else:
        tolerances = _DEFAULT_TOLERANCE * np.minimum(1.0, np.abs(weights) @ flat.reward_scale)
    blocks, lanes = -(-len(weights) // LANES), LANES if len(weights) > 1 else 1
    # For each thread: values and rewards in lanes, and room for a shortlist of the rows.
    shortlist = 20 * flat.end + 12 * len(flat.dynamics.successor)
    working = 8 * lanes * (5 * model.n_states + 2 * flat.end) + shortlist
    require_memory(
        9.0 * len(weights) * math.prod(flat.policy_shape) + working * min(thread_count(), blocks),
        f"solving for {len(weights):,} preference(s) with policies of shape {flat.policy_shape}",
        "give fewer preferences at a time, or a shorter horizon",
    )
    return Solution(model, planner.optimize(weights, tolerances), given.ndim == 1)
