"""A problem and its front as plain data, which is all that a report keeps of a model."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from morl_envs._support.arrays import Ints
from morl_envs._support.text import label_text
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.fronts.front import Front
from morl_envs.planning.solving import planner_for

# A page lists about this many decisions in all, and from 10 to 500 for each policy.
_DECISIONS = 60_000


def describe_front(model: MOMDP, front: Front) -> dict[str, Any]:
    """Each policy is listed as (step, state, action), for the states that it reaches first."""
    most = int(np.clip(_DECISIONS // len(front), 10, 500))
    listed: dict[int, int] = {}
    policies = []
    for policy in front.policies:
        decisions = list(islice(_decisions(model, policy), most + 1))
        rows = [(t, listed.setdefault(s, len(listed)), a) for t, s, a in decisions[:most]]
        policies.append({"rows": rows, "more": len(decisions) > most})
    return {
        "objectives": list(front.objectives),
        "signs": front.signs.tolist(),
        "returns": front.returns.tolist(),
        "weights": front.weights.tolist(),
        "gap": front.gap,
        "complete": front.complete,
        "policies": policies,
        "states": [label_text(model.states[state]) for state in listed],
        "actions": [label_text(action) for action in model.actions],
        "n_states": model.n_states,
        "gamma": model.gamma,
        "horizon": model.horizon,
    }


def _decisions(model: MOMDP, policy: Ints) -> Iterator[tuple[int, int, int]]:
    """In the order of first arrival, and the likelier first among those of one step."""
    continuation = planner_for(model).continuation
    by_step = policy.ndim == 2
    mass = np.where(model.terminal, 0.0, model.initial)
    seen = np.zeros(model.n_states, np.bool_)
    for step in range(len(policy) if by_step else model.n_states):
        actions = policy[step] if by_step else policy
        here = np.flatnonzero(mass)
        new = here if by_step else here[~seen[here]]
        if not len(new):
            return
        seen[new] = True
        for state in new[np.argsort(-mass[new], kind="stable")].tolist():
            yield step, state, int(actions[state])
        mass = mass[here] @ continuation[here * model.n_actions + actions[here]]
