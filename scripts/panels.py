"""Made-up businesses whose models are known, and advice from the panels that they would log.

python scripts/panels.py [--seeds 20] [--rows 5000 25000 125000]
"""

import argparse
import warnings
from typing import Any, NamedTuple

import numpy as np

import morl_agents as ma
import morl_envs as me
from morl_envs._support.arrays import Floats, Ints

PERIODS = 24


class Business(NamedTuple):
    """A model whose last state is the end. Its rewards are logged with noise of a relative size."""

    model: me.MOMDP
    practice: Floats
    noise: float
    features: dict[str, Ints]

    def gain(self, policy: Any) -> float:
        """The true gain over practice, with every weight 1."""
        ours, theirs = (me.evaluate(self.model, p) for p in (policy, self.practice))
        return float((ours - theirs) @ self.model.signs)

    def possible_gain(self) -> float:
        return self.gain(me.solve(self.model, np.ones(2)).policy)


def subscription() -> Business:
    """60 states. 2 to 16% of customers leave a month, and practice seldom discounts or calls."""
    features = _features(plan=3, use=5, tickets=4)
    plan, use, tickets = (x[:, None] for x in features.values())
    none, email, discount, call = np.eye(4)
    kept = 0.35 * discount * (use < 2) + 0.12 * call * tickets - 0.05 * email * (tickets > 1)
    rare = 0.04 + 0.08 * (use < 2) + 0.08 * (tickets > 1)
    model = _model(
        features,
        down=[0.02 + 0.02 * (use < 2), 0.15, 0.3 + 0.2 * call],
        up=[0.01 * use, 0.15 + 0.04 * email, 0.15],
        ending=0.02 * (5 - use + tickets) * (1 - kept),
        rewards=[np.array([14, 26, 44])[plan] * (1 - 0.2 * discount), 0.4 * email + 6 * call],
        start=(tickets == 0) & (plan < 2),
        gamma=0.97,
        objectives=["revenue", "cost"],
        actions=["none", "email", "discount", "call"],
    )
    practice = (1 - 2 * rare) * (0.7 * none + 0.3 * email) + rare * (discount + call)
    return Business(model, np.vstack([practice, none]), 0.3, features)


def machines() -> Business:
    """24 states. Practice takes the best action nine times in ten, so a wrong change costs much."""
    features = _features(wear=8, load=3)
    wear, load = (x[:, None] for x in features.values())
    run, service, overhaul = np.eye(3)
    output = (20 + 5 * load) * (1 - 0.05 * wear) * (1 - 0.3 * overhaul)
    model = _model(
        features,
        down=[0.35 * service + 0.9 * overhaul, 0.2],
        up=[(0.15 + 0.1 * load) * run, 0.2],
        ending=0.01 + 0.002 * wear**2 * (1 - 0.5 * overhaul),
        rewards=[output, 9 * service + 15 * overhaul + wear],
        start=wear < 4,
        gamma=0.95,
        objectives=["output", "cost"],
        actions=["run", "service", "overhaul"],
    )
    return Business(model, 0.05 + 0.85 * np.eye(3)[me.solve(model, [1, 1]).policy], 0.5, features)


def tutoring() -> Business:
    """40 states and no discount. What a lesson does is drawn anew for each state."""
    features = _features(skill=10, mood=4)
    skill, mood = (x[:, None] for x in features.values())
    rng = np.random.default_rng(0)
    teaches, retains, takes = rng.random((3, 40, 5))
    model = _model(
        features,
        down=[0.1, 0.25],
        up=[0.15 + 0.15 * teaches, 0.25],
        ending=0.14 - 0.02 * mood - 0.02 * retains,
        rewards=[1 + skill, takes],
        start=skill < 3,
        gamma=1,
        objectives=["marks", "hours"],
        actions=["read", "watch", "quiz", "project", "review"],
    )
    return Business(model, rng.dirichlet(np.ones(5), 41), 0.5, features)


def _features(**levels: int) -> dict[str, Ints]:
    return dict(
        zip(levels, np.indices(list(levels.values())).reshape(len(levels), -1), strict=True)
    )


def _model(
    features: dict[str, Ints],
    down: list[Any],
    up: list[Any],
    ending: Floats,
    rewards: list[Any],
    start: Any,
    **terms: Any,
) -> me.MOMDP:
    """Each feature moves down or up a level on its own. The second objective is a cost."""
    moves = 1 - ending[..., None]
    for level, *chances in zip(features.values(), down, up, strict=True):
        falls, rises = (np.broadcast_to(chance, ending.shape)[..., None] for chance in chances)
        eye = np.eye(level.max() + 1)
        lower, same, higher = (eye[np.clip(level + k, 0, level.max()), None] for k in (-1, 0, 1))
        step = falls * lower + (1 - falls - rises) * same + rises * higher
        moves = (moves[..., None] * step[:, :, None]).reshape(*ending.shape, -1)
    table = np.stack([np.broadcast_to(x, ending.shape) for x in rewards], axis=-1)
    one_more_state = (0, 1), (0, 0), (0, 0)
    labels = ["/".join(map(str, levels)) for levels in zip(*features.values(), strict=True)]
    return me.MOMDP(
        np.pad(np.dstack([moves, ending]), one_more_state),
        np.pad(table, one_more_state),
        np.append(start / start.sum(), 0),
        terminal=[len(labels)],
        minimize=[1],
        states=[*labels, "end"],
        **terms,
    )


def simulate(business: Business, rows: int, seed: int) -> dict[str, Any]:
    """A panel of about so many rows. Its units are watched until they end, or for 24 periods."""
    (model, practice, noise, features), rng = business, np.random.default_rng(seed)
    moves = model.transitions.toarray().reshape(model.n_states, model.n_actions, -1)
    lifetime = model.replace(rewards=np.ones((*practice.shape, 1)), gamma=1, horizon=PERIODS)

    def draw(chances: Floats) -> Ints:
        return (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))).sum(axis=1)

    unit = np.arange(round(rows / me.evaluate(lifetime, practice)[0]))
    state, periods = rng.choice(model.n_states, len(unit), p=model.initial), []
    for period in range(PERIODS):
        action = draw(practice[state])
        reached = draw(moves[state, action])
        reward = model.rewards[state, action] * rng.normal(1, noise, (len(unit), 1))
        ended = model.terminal[reached]
        periods.append((unit, np.full(len(unit), period), ended, state, action, reward.round(2)))
        unit, state = unit[~ended], reached[~ended]
    unit, period, ended, state, action, reward = map(np.concatenate, zip(*periods, strict=True))
    return (
        {"episode": unit, "step": period}
        | {name: level[state] for name, level in features.items()}
        | {"action": np.array(model.actions)[action]}
        | dict(zip(model.objectives, reward.T, strict=True))
        | {"terminal": ended}
    )


def fit(business: Business, panel: Any) -> ma.LogAgent:
    model = business.model
    return ma.fit(
        panel,
        gamma=model.gamma,
        objectives=model.objectives,
        minimize=model.minimize,
        state=list(business.features),
    )


def on_true_model(advice: ma.Advice, model: me.MOMDP, practice: Floats) -> Floats:
    """The advice in the true model's numbering. Practice goes on in states that were never seen."""
    policy = practice.copy()
    for state, label in enumerate(model.states):
        if chances := advice.probabilities(label):
            policy[state] = [chances.get(action, 0) for action in model.actions]
    return policy


def trial(business: Business, rows: int, seed: int) -> tuple[float, ...]:
    """The advice's true gain, estimated gain and interval, and the planned policy's true gain."""
    agent, model = fit(business, simulate(business, rows, seed)), business.model
    advice = agent.recommend([1, 1])
    true = business.gain(on_true_model(advice, model, business.practice))
    try:
        planned = business.gain(agent.policy([1, 1]).on(model))
    except me.InfiniteReturnError:  # With no discount, lucky pairs can seem never to end.
        planned = np.nan
    if advice.gain is None or advice.interval is None:  # The log cannot tell, so nothing changes.
        return 0, np.nan, np.nan, np.nan, planned
    return true, advice.gain, *advice.interval, planned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 25_000, 125_000])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", me.TableWarning)
    print(
        "| Model | Possible gain | Rows | Planned policy's true gain | Advice's true gain "
        "| Its estimate | Lower end too high | Upper end too low |"
    )
    print("|---" * 8 + "|")
    for make in (subscription, machines, tutoring):
        business = make()
        for rows in arguments.rows:
            runs = np.array([trial(business, rows, seed) for seed in range(arguments.seeds)])
            true, estimated, lower, upper, planned = runs.T
            error = true.std(ddof=1) / np.sqrt(len(true))
            plan = "no plan" if np.isnan(planned).any() else f"{planned.mean():.1f}"
            print(
                f"| {make.__name__} | {business.possible_gain():.1f} | {rows:,} "
                f"| {plan} | {true.mean():.2f} ± {error:.2f} "
                f"| {np.nanmean(estimated):.1f} | {(lower > true).sum()} "
                f"| {(upper < true).sum()} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
