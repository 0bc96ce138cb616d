"""An estimate of the loss, from models drawn from a posterior. It is no guarantee."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from morl_agents.certificates.assumptions import Assumptions, Exact
from morl_agents.certificates.confidence import END, Frequencies, by_step
from morl_agents.policy import within
from morl_envs._support.arrays import Bools, Floats, Ints, row_of_each
from morl_envs._support.errors import InfiniteReturnError
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.momdp import MOMDP
from morl_envs.model.preferences import check_preferences
from morl_envs.planning.evaluation import evaluate
from morl_envs.planning.solving import solve

_FEWEST_PREFERENCES = 12
_MOST_WITH_SCALARIZE = 24
# Work is counted in outcomes swept: about a second's worth, and the least that one policy takes.
_WORK, _LEAST_WORK = 500_000_000, 60_000


class LossEstimate(float):
    """A float that says, when it is printed, that it is an estimate."""

    def __repr__(self) -> str:
        return f"{self:.4g} (an estimate, not a bound)"


def estimate_loss(
    experience: Experience,
    model: MOMDP,
    known: KnownRewards | None,
    assumed: Assumptions,
    policy_for: Callable[[Floats], Ints],
    w: ArrayLike | None = None,
    utility: Callable[[Floats], Any] | None = None,
) -> Any:
    """The 95% quantile, over the posterior, of the worst loss of `policy_for`.

    Args:
        experience: the counts.
        model: their empirical model.
        known: rewards that were given.
        assumed: what is deterministic.
        policy_for: gives the actions that are served for a preference.
        w: one preference; by default the whole simplex. Several (n, d) get an array of what
            each would get alone, from one drawing of the models.
        utility: gives a preference's `ScalarRewards`, where they are not a weighted sum.
    """
    rng = np.random.default_rng(0)
    exact = assumed.exact(experience)
    sweep_work = len(experience.counts.count) + 2 * experience.visits.size
    affordable = _WORK // (39 * (_LEAST_WORK + sweep_work * (model.horizon or 50)))
    if w is not None:
        preferences = np.atleast_2d(check_preferences(w, model.n_objectives))
    else:
        most = affordable if utility is None else min(affordable, _MOST_WITH_SCALARIZE)
        preferences = _preferences(model, max(most, _FEWEST_PREFERENCES), rng)
    served = (within(experience.allowed, policy_for(w)) for w in preferences)
    tables = np.array(np.broadcast_arrays(*served), np.int32)  # Some may have no axis for the step.
    # The drawn models have two more states, both terminal.
    tables = np.pad(tables, [*[(0, 0)] * (tables.ndim - 1), (0, 2)])
    policies = {table.tobytes(): table for table in tables}

    weights, mean, spread = preferences * model.signs, experience.reward_mean, None
    if utility is not None:  # Each preference's utility becomes an objective of its own.
        weights, scalars = np.eye(len(preferences)), list(map(utility, preferences))
        mean = np.stack([rewards.mean for rewards in scalars], axis=-1)
        if known is None:
            spread = np.stack([rewards.variance * rewards.samples for rewards in scalars], axis=-1)
    elif known is None:
        spread = experience.reward_spread
    else:
        mean = known.table_for(experience)

    # A further draw exceeds the second largest of 39, or the largest of 19, with chance 5%.
    draws = 39 if affordable >= (len(preferences) if w is None else 1) else 19
    losses = []
    all_chances = _drawn_chances(experience, exact, model.gamma == 1 and not model.horizon, rng)
    all_rewards = _drawn_rewards(experience, exact, mean, spread, rng)
    for i, chances, rewards in zip(range(draws), all_chances, all_rewards, strict=False):
        logging.getLogger(__name__).info("estimating the loss: model %d of %d", i + 1, draws)
        drawn = _model_of(chances, rewards, experience.allowed, model)
        try:
            returns = {key: evaluate(drawn, table) for key, table in policies.items()}
            played = (np.array([returns[table.tobytes()] for table in tables]) * weights).sum(1)
            best = solve(drawn, weights).value
        except InfiniteReturnError:
            losses.append(np.full(len(weights), np.inf))
            continue
        losses.append(np.where(best - played > 1e-11 * np.abs(best), best - played, 0.0))
    rank = (draws + 1) * 19 // 20 - 1
    if np.ndim(w) == 2:  # type: ignore[arg-type]
        return np.sort(losses, axis=0)[rank]
    return LossEstimate(np.sort(np.max(losses, axis=1))[rank])


def _model_of(chances: Any, rewards: Floats, allowed: Bools, task: MOMDP) -> MOMDP:
    """The model with these rows and rewards (steps, pairs, k). Its last two states are terminal."""
    (n_states, n_actions), moves = allowed.shape, chances[:-1]
    moves.resize((n_states + 2) * n_actions, n_states + 2)
    table = np.zeros((len(rewards), n_states + 2, n_actions, rewards.shape[-1]))
    table[:, :END] = rewards.reshape(len(rewards), n_states, n_actions, -1)
    return MOMDP(
        moves, table if len(table) > 1 else table[0], chances[-1:].toarray()[0],
        [n_states, n_states + 1], np.vstack([allowed, np.ones((2, n_actions), np.bool_)]),
        task.gamma, task.horizon,
    )  # fmt: skip


def _preferences(model: MOMDP, most: int, rng: np.random.Generator) -> Floats:
    """Where the loss is likely to peak: the axes, and both sides of the largest policy switches.

    A switch is found by halving a random segment, towards the half where the return moves more.
    """
    d = model.n_objectives
    axes = rng.permutation(np.eye(d))[: most // 2]
    if d == 1:
        return axes
    segments = np.arange((most - len(axes)) // 2)
    ends = rng.dirichlet(np.full(d, min(0.5, 1.5 / d)), (2, len(segments)))
    returns = np.array([solve(model, w).returns for w in ends])
    for _ in range(14):
        middle = ends.mean(axis=0)
        found = solve(model, middle).returns
        nearer = np.abs(returns - found).sum(axis=2).argmin(axis=0)
        ends[nearer, segments], returns[nearer, segments] = middle, found
    return np.vstack([axes, *ends])


def _drawn_chances(
    experience: Experience, exact: Exact, endless: bool, rng: np.random.Generator
) -> Iterator[Any]:
    """Each row is a Dirichlet with count + 1/2 on what was seen, and 1/2 in all on the rest.

    Such a draw puts nearly all of the rest on one outcome, so here it goes to one, at random. With
    no discount and no horizon that is the end, or a draw could close a cycle that pays for ever.
    """
    seen, end = Frequencies.of(experience), experience.n_states
    is_exact = np.append(exact.transitions, exact.start)
    fixed, states = is_exact[row_of_each(seen.offsets)], np.flatnonzero(experience.live)
    may_end = experience.counts.terminated.any() or not len(states)
    outcomes = [end] if endless else np.append(states, end) if may_end else states
    n_rows = len(is_exact)
    while True:
        weights = rng.gamma(np.where(seen.count > 0, seen.count + 0.5, 0.0))
        weights = seen.matrix(np.where(fixed, seen.frequency, weights))
        unseen = rng.choice(outcomes, n_rows)
        unseen[-1] = rng.choice(states) if len(states) else end
        rest = np.where(is_exact, 0.0, rng.gamma(0.5, size=n_rows) + 1e-100)
        weights += sparse.csr_array((rest, unseen, np.arange(n_rows + 1)), weights.shape)
        yield (sparse.diags_array(1 / weights.sum(axis=1)) @ weights).tocsr()


def _drawn_rewards(
    experience: Experience,
    exact: Exact,
    mean: Floats,
    spread: Floats | None,
    rng: np.random.Generator,
) -> Iterator[Floats]:
    """Mean rewards (steps, pairs, k). Without a `spread` they are known.

    Each is normal about its sample mean, and one that was never seen is that of a random other.
    """
    mean, count = by_step(mean), by_step(experience.reward_count)
    while spread is None or not count.any():
        yield mean
    spread, seen, n = by_step(spread), count > 0, count.clip(min=1)[..., None]
    # A few samples can agree by luck, so each variance gets one more that is typical of them all.
    noisy = seen & ~by_step(exact.rewards)
    typical = (spread[noisy].sum(axis=0) + mean[seen].var(axis=0)) / ((count[noisy] - 1).sum() + 1)
    error = np.where(noisy[..., None], np.sqrt(spread + typical) / n, 0.0)
    while True:
        rewards = mean + error * rng.standard_normal(mean.shape)
        rewards[~seen] = rng.choice(rewards[seen], np.count_nonzero(~seen))
        yield rewards
