"""Small models with every feature, and answers about them by enumeration."""

import itertools
from collections import defaultdict

import numpy as np

import morl_envs as me


def varied_model(seed, S=3, A=2, d=2, branches=2, horizon=3, gamma=None):
    """With masks, termination, random rewards, and by turns a mixed start, costs and the step."""
    rng = np.random.default_rng(seed)
    rows = [
        (s, a, rng.integers(S), p, rng.random() < 0.15)
        for s, a in np.ndindex(S, A)
        if a == 0 or rng.random() < 0.85
        for p in rng.dirichlet(np.ones(branches))
    ]
    state, action, successor, chance, ends = zip(*rows, strict=True)
    by_step = (horizon,) if horizon and seed % 3 == 0 else ()
    rewards = rng.integers(-2, 5, (*by_step, len(rows), d))
    return me.MOMDP.from_outcomes(
        state, action, successor, chance, rewards, ends,
        initial=np.pad([0.3, 0.7], (0, S - 2)) if seed % 2 else 0,
        gamma=gamma or (0.9 if seed % 5 < 2 else 1.0),
        horizon=horizon,
        minimize=[0] * (seed % 4 > 1),
        actions=range(A),
    )  # fmt: skip


def outcomes(model, step, state, action):
    """(probability, next state or None at the end, reward) of each outcome of a pair."""
    table, pair = model.outcomes, state * model.n_actions + action
    for i in range(table.offsets[pair], table.offsets[pair + 1]):
        rewards = (
            model.rewards[..., state, action, :]
            if table.reward is None
            else table.reward[..., i, :]
        )
        over = table.terminated[i] or step + 1 == model.horizon
        reward = rewards[step] if rewards.ndim == 2 else rewards
        yield table.probability[i], None if over else int(table.next_state[i]), reward


def every_return(model):
    """The expected return of every deterministic policy that remembers its states."""

    def mixed(chances, step):
        options = [p * returns(state, step) for state, p in chances.items()]
        return np.array([sum(c, np.zeros(model.n_objectives)) for c in itertools.product(*options)])

    def returns(state, step):
        found = []
        for action in np.flatnonzero(model.allowed[state]):
            chances, mean = defaultdict(float), 0.0
            for p, successor, reward in outcomes(model, step, state, action):
                mean = mean + p * reward
                if successor is not None:
                    chances[successor] += p
            found.append(mean + model.gamma * mixed(chances, step + 1))
        return np.vstack(found)

    return mixed({s: p for s, p in enumerate(model.initial) if p}, 0)


def pareto_points(points, signs):
    gains = np.unique((points * signs).round(9), axis=0)
    return np.array([p for p in gains if (gains >= p - 1e-8).all(axis=1).sum() == 1]) * signs


def shortfall(front, points):
    """The most by which one of `points` beats every point of the front in some objective."""
    ours = front.returns * front.signs
    return max((p - ours).max(axis=1).min() for p in points * front.signs)


def best_expected_utility(model, utility):
    """Expectimax over the tree of whole histories."""

    def value(state, step, so_far):
        if state is None:
            return utility(so_far)
        return max(
            sum(
                p * value(successor, step + 1, so_far + model.gamma**step * reward)
                for p, successor, reward in outcomes(model, step, state, action)
            )
            for action in np.flatnonzero(model.allowed[state])
        )

    return sum(p * value(s, 0, np.zeros(model.n_objectives)) for s, p in enumerate(model.initial))


def played_episodes(model, policy):
    """The probability and return of every episode of a memory policy, found by playing it."""

    def follow(history, chance, so_far):
        act = policy.begin()
        action = [act(state, step, reward) for step, (state, reward) in enumerate(history)][-1]
        step = len(history) - 1
        assert model.allowed[history[-1][0], action]
        for p, successor, reward in outcomes(model, step, history[-1][0], action):
            total = so_far + model.gamma**step * reward
            if successor is None:
                yield chance * p, total
            else:
                yield from follow([*history, (successor, reward)], chance * p, total)

    episodes = [e for s, p in enumerate(model.initial) if p for e in follow([(s, None)], p, 0.0)]
    return map(np.array, zip(*episodes, strict=True))


def controller_return(model, policy):
    """With no horizon: the return of a policy's listed decisions, by a linear solve."""
    rows = policy.decisions()
    chain, rewards = np.zeros((len(rows), len(rows))), np.zeros((len(rows), model.n_objectives))
    for row in rows:
        node_of = {state: node for node, state in row.next.items()}
        for p, successor, reward in outcomes(model, 0, row.state, row.action):
            rewards[row.node] += p * reward
            if successor is not None:
                chain[row.node, node_of[successor]] += p
    values = np.linalg.solve(np.eye(len(rows)) - model.gamma * chain, rewards)
    starts = model.initial[model.initial > 0]
    return starts @ values[: len(starts)]


def fishwood(horizon):
    """State 0 is the river and state 1 the woods. The action is where to go next."""
    rows = [
        (s, a, a, p, np.eye(2)[s] * caught)
        for s, rate in enumerate([0.1, 0.9])
        for a in (0, 1)
        for caught, p in ((1, rate), (0, 1 - rate))
    ]
    return me.MOMDP.from_outcomes(*zip(*rows, strict=True), initial=1, horizon=horizon)


def meals(v):
    return np.minimum(v[..., 0], v[..., 1] // 2)
