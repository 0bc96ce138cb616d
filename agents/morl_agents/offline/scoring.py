"""Scoring on a log a policy that the user names."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from morl_agents.offline.advice import playable
from morl_agents.offline.gain import Target, fixed_policy_gain
from morl_agents.offline.improvement import Improver
from morl_agents.offline.wording import Vocabulary
from morl_envs._support.arrays import Floats, frozen
from morl_envs.model.momdp import MOMDP
from morl_envs.planning.evaluation import evaluate
from morl_envs.tables.table import StateScheme, find_labels


class Score(NamedTuple):
    """How a named policy compares with the logged behaviour.

    Attributes:
        returns: (d,). Where there is nothing to adjust for, they are those on `agent.model()`, to
            set beside those of `agent.front()`.
        preference: (d,), as it was given.
        gain: over the logged behaviour, for that preference.
        interval: (lower, upper), approximate. It is too hopeful for a policy that was itself
            picked by looking at this log.
        effects: (d,), the change in each objective, in its own units and sign.
        unlogged: the (state, action) pairs that the policy comes to and the log lacks. The log
            cannot score them, so the logged mix stands in.
        unlogged_share: the share of the policy's decisions that these make up.
    """

    returns: Floats
    preference: Floats
    gain: float
    interval: tuple[float, float]
    effects: Floats
    unlogged: list[tuple[Any, Any]]
    unlogged_share: float


def score_policy(
    named: Any, improver: Improver, words: Vocabulary, w: Floats, delta: float
) -> Score:
    """See `LogAgent.score`. `w` is the signed preference."""
    sample, model, rows = improver.sample, words.model, improver.sample.rows
    pair = rows.pairs(model.n_actions)
    counts = np.bincount(pair, sample.weight, model.allowed.size).reshape(model.allowed.shape)
    logged = playable(counts, model)
    wanted, chances = _read(named, model, logged, words.scheme)
    returns, targets = np.zeros(model.n_objectives), []
    visits, unlogged = 0.0, np.zeros(logged.shape)
    for policy, chance in zip(wanted, chances, strict=True):
        if not isinstance(policy, np.ndarray):
            raise ValueError("a log cannot score a policy with memory; give one action a state")
        steps = np.asarray(policy).reshape(-1, *logged.shape)
        # Practice may follow more than the state, so "as before" is not the same as its mix.
        as_before = np.isclose(steps, logged).all(axis=2, keepdims=True)
        lacking = steps * (counts == 0) * ~as_before
        own = (steps - lacking) * ~as_before
        kept = 1 - own.sum(axis=2, keepdims=True)
        targets.append(Target(sample.by_state, np.concatenate([own, kept.clip(0)], axis=2)))
        played = (own + kept.clip(0) * logged).reshape(policy.shape)
        returns += chance * evaluate(model, played)

        chain = sample.evaluate(sample.by_state, targets[-1].ratios(sample), None).chain
        in_state = chance * chain.occupancy[:, : model.n_states, None].clip(0)
        in_state *= counts.any(axis=1, keepdims=True)
        visits, unlogged = visits + in_state.sum(), unlogged + (in_state * lacking).sum(axis=0)

    variance = improver.advantages(w).variance[improver.area, rows.action]
    gain = fixed_policy_gain(sample, targets, chances, w, delta, variance)
    if gain.doubt:
        raise ValueError(f"the log cannot tell what this policy gains: {gain.doubt}")
    pairs = [(model.states[s], model.actions[a]) for s, a in np.argwhere(unlogged > 1e-12)]
    return Score(
        returns=frozen(
            gain.returns if sample.is_adjusted or rows.propensity is not None else returns
        ),
        preference=frozen(w * model.signs),
        gain=gain.value,
        interval=gain.interval,
        effects=frozen(gain.effects),
        unlogged=pairs,
        unlogged_share=float(unlogged.sum() / visits) if pairs else 0.0,
    )


def _read(named: Any, model: MOMDP, logged: Floats, scheme: StateScheme) -> Any:
    """The policies, with the pairs that were never logged, and the chance of drawing each."""
    # Loading an agent should not wait for pyarrow.
    from morl_envs.tables.policies import NamedPolicy, constant_policy, read_policy

    if isinstance(named, NamedPolicy):
        return named
    staying = sparse.kron(sparse.eye_array(model.n_states), np.ones((model.n_actions, 1)), "csr")
    allowing_all = model.replace(transitions=staying, allowed=None, gamma=0.0)
    if isinstance(named, np.ndarray | list):
        if tuple((getattr(named, "model", None) or model).states) != tuple(model.states):
            raise ValueError("policy is for another model's states; give it as {state: action}")
        evaluate(allowing_all, table := np.asarray(named))  # This checks its shape and its sums.
        as_actions = table.dtype.kind in "iu" and table.shape[-1] == model.n_states
        if as_actions and table.shape[:-1] in ((), (model.horizon,)):
            table = np.eye(model.n_actions)[table.clip(0, model.n_actions - 1)]
        return NamedPolicy([table.astype(float)], np.ones(1))
    if np.isscalar(named) and (
        find_labels([named], model.actions) != [-1] or not Path(str(named)).suffix
    ):
        return constant_policy(named, allowing_all)
    return read_policy(named, allowing_all, default=logged, scheme=scheme)
