"""Made-up businesses whose models are known, and the panels that their practice would log."""

from typing import NamedTuple

import numpy as np

import morl_envs as me
from morl_envs._support.arrays import Floats

PERIODS = 24


class Business(NamedTuple):
    """A model whose last state is the end, with its practice (S, A) and its rewards' noise."""

    model: me.MOMDP
    practice: Floats
    noise: float


def _moves(level: np.ndarray, down: Floats, up: Floats) -> Floats:
    """The chances (S, A, levels) of a feature's next level, which is at most one away."""
    top, eye = level.max(), np.eye(level.max() + 1)
    down, up = (x[..., None] for x in np.broadcast_arrays(down, up))
    lower, same, higher = (eye[np.clip(level + k, 0, top)][:, None] for k in (-1, 0, 1))
    return down * lower + (1 - down - up) * same + up * higher


def _business(features, ending, rewards, start, practice, noise, **terms) -> Business:
    """Put together features that move independently, and add the state in which episodes end."""
    n_states, n_actions = ending.shape
    moves = np.ones((n_states, n_actions, 1))
    for feature in features:
        moves = (moves[..., None] * feature[:, :, None]).reshape(n_states, n_actions, -1)
    transitions = np.concatenate([moves * (1 - ending[..., None]), ending[..., None]], axis=-1)
    model = me.MOMDP(
        np.pad(transitions, ((0, 1), (0, 0), (0, 0))),
        np.pad(np.stack(np.broadcast_arrays(*rewards), axis=-1), ((0, 1), (0, 0), (0, 0))),
        np.append(start / start.sum(), 0),
        terminal=[n_states],
        **terms,
    )
    practice = np.vstack([practice, np.ones(n_actions)])
    return Business(model, practice / practice.sum(axis=1, keepdims=True), noise)


def subscription() -> Business:
    """60 states of plan, use and tickets. Practice mostly does nothing, and seldom calls."""
    plan, use, tickets = np.indices((3, 5, 4)).reshape(3, -1)
    p, u, t = (x[:, None] for x in (plan, use, tickets))
    _, email, discount, call = np.eye(4)
    leaving = 0.02 + 0.02 * (4 - u) + 0.02 * t
    leaving = leaving * (1 - 0.35 * discount * (u < 2) - 0.12 * call * t + 0.05 * email * (t > 1))
    price = np.array([14.0, 26.0, 44.0])[p]
    rare = 0.04 + 0.08 * (u < 2) + 0.08 * (t > 1)
    return _business(
        [
            _moves(plan, 0.02 + 0.02 * (u < 2) + 0 * email, 0.01 * u),
            _moves(use, 0.15 + 0 * u, 0.15 + 0.04 * email + 0 * u),
            _moves(tickets, 0.3 + 0.2 * call + 0 * t, 0.15 + 0 * t),
        ],
        leaving,
        [price * (1 - 0.2 * discount), 0.4 * email + 6 * call + 0 * p],
        1.0 * (tickets == 0) * (plan < 2),
        (1 - 2 * rare) * np.array([0.7, 0.3, 0, 0]) + rare * (discount + call),
        noise=0.3,
        gamma=0.97,
        objectives=["revenue", "cost"],
        minimize=["cost"],
        actions=["none", "email", "discount", "call"],
    )


def machines() -> Business:
    """24 states of wear and load. Practice takes the best action nine times in ten."""
    wear, load = np.indices((8, 3)).reshape(2, -1)
    w, lo = wear[:, None], load[:, None]
    run, service, overhaul = np.eye(3)
    business = _business(
        [
            _moves(wear, 0.35 * service + 0.9 * overhaul + 0 * w, (0.15 + 0.1 * lo) * run),
            _moves(load, np.full((24, 3), 0.2), np.full((24, 3), 0.2)),
        ],
        0.01 + 0.002 * w**2 * (1 - 0.5 * overhaul),
        [(20 + 5 * lo) * (1 - 0.05 * w) * (1 - 0.3 * overhaul), 9 * service + 15 * overhaul + w],
        1.0 * (wear < 4),
        np.ones((24, 3)),
        noise=0.5,
        gamma=0.95,
        objectives=["output", "cost"],
        minimize=["cost"],
        actions=["run", "service", "overhaul"],
    )
    best = me.solve(business.model, [1, 1]).policy
    return business._replace(practice=0.05 + 0.85 * np.eye(3)[best])


def tutoring() -> Business:
    """40 states, with no discount. Which of 5 lessons helps is drawn anew for each state."""
    rng = np.random.default_rng(0)
    skill, mood = np.indices((10, 4)).reshape(2, -1)
    helps = rng.uniform(0, 1, (40, 5))
    return _business(
        [
            _moves(skill, np.full((40, 5), 0.1), 0.15 + 0.15 * helps),
            _moves(mood, np.full((40, 5), 0.25), np.full((40, 5), 0.25)),
        ],
        0.14 - 0.02 * mood[:, None] - 0.02 * rng.uniform(0, 1, (40, 5)),
        [1.0 + skill[:, None], rng.uniform(0, 1, (40, 5))],
        1.0 * (skill < 3),
        rng.dirichlet(np.ones(5), 40),
        noise=0.5,
        gamma=1.0,
        objectives=["marks", "hours"],
        minimize=["hours"],
        actions=["read", "watch", "quiz", "project", "review"],
    )


def simulate(business: Business, rows: int, seed: int) -> dict[str, np.ndarray]:
    """A panel of about so many rows. Units join in the first period, and are watched for 24."""
    (model, practice, noise), rng = business, np.random.default_rng(seed)
    moves = model.transitions.toarray().reshape(model.n_states, model.n_actions, -1)
    mass, rows_per_unit = model.initial, 0.0
    for _ in range(PERIODS):
        rows_per_unit += mass[~model.terminal].sum()
        mass = np.einsum("s,sa,sat->t", mass * ~model.terminal, practice, moves)

    def draw(chances: Floats) -> np.ndarray:
        return (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))).sum(axis=1)

    unit = np.arange(round(rows / rows_per_unit))
    state, periods = rng.choice(model.n_states, len(unit), p=model.initial), []
    for period in range(PERIODS):
        action = draw(practice[state])
        reached = draw(moves[state, action])
        reward = model.rewards[state, action] * rng.normal(1, noise, (len(unit), 1))
        ended = model.terminal[reached]
        periods.append((unit, np.full(len(unit), period), state, action, ended, *reward.T))
        unit, state = unit[~ended], reached[~ended]
    names = "episode", "step", "state", "action", "terminal", *model.objectives
    return dict(zip(names, map(np.concatenate, zip(*periods, strict=True)), strict=True))
