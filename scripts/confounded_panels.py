"""Made-up panels with numeric columns, in which staff act on what they see, and advice from them.

python scripts/confounded_panels.py [SCENARIO ...] [--logs 20] [--bands 4] [--peer 3]

A rule's true gain is found by simulating it beside practice, with the same random numbers.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, softmax

import morl_agents as ma
import morl_envs as me
from morl_envs._support.arrays import Floats, Ints

Columns = dict[str, Any]
Rule = Callable[[Columns], Ints]
"""An action for each row, or -1 to go on as before."""
ROLES = {"episode": "unit", "step": "month", "terminal": "ended"}


class World:
    """Units that join over time, and are watched until they end or the panel does."""

    actions: tuple[str, ...]
    before: tuple[str, ...]
    """The columns that the panel records."""
    banded: tuple[str, ...]
    """Those that an analyst would cut into a state."""
    gamma, months, last_to_join, units = 0.9, 24, 19, 4000

    def begin(self, n: int, rng: np.random.Generator) -> Columns:
        raise NotImplementedError

    def practice(self, x: Columns, month: int) -> Floats:
        """The chance (n, A) of each action."""
        raise NotImplementedError

    def step(
        self, x: Columns, action: Ints, month: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Columns]:
        """The mean profit, the chance of ending, and next month's columns."""
        raise NotImplementedError

    def noise(self, action: Ints, rng: np.random.Generator) -> Floats:
        """What is added to the mean profit. Its own mean is 0."""
        return rng.normal(0, 10, len(action))

    def panel(self, seed: int, units: int | None = None) -> Columns:
        rng, n = np.random.default_rng(seed), units or self.units
        x, joins = self.begin(n, rng), rng.integers(self.last_to_join + 1, size=n)
        gone, months = np.zeros(n, bool), []
        for month in range(self.months):
            action = draw(self.practice(x, month), rng)
            profit, ending, following = self.step(x, action, month, rng)
            ended, present = rng.random(n) < ending, (joins <= month) & ~gone
            rows = self.recorded(x) | {
                "unit": np.arange(n),
                "month": np.full(n, month),
                "action": np.array(self.actions)[action],
                "profit": (profit + self.noise(action, rng)).round(2),
                "ended": ended,
            }
            months.append({name: column[present] for name, column in rows.items()})
            x = {name: np.where(present, following[name], x[name]) for name in x}
            gone |= present & ended
        return {name: np.concatenate([rows[name] for rows in months]) for name in months[0]}

    def recorded(self, x: Columns) -> Columns:
        return {
            name: x[name].round(3) if x[name].dtype.kind == "f" else x[name] for name in self.before
        }

    def value(self, rule: Rule) -> float:
        """A new unit's return, if the world stays as it was in the panel's last month."""
        rng, month, n = np.random.default_rng(2**20), self.months - 1, 4000
        x, weight, total = self.begin(n, rng), np.ones(n), 0.0
        while weight.mean() > 0.003:
            usual, advised = draw(self.practice(x, month), rng), rule(self.recorded(x))
            profit, ending, x = self.step(x, np.where(advised < 0, usual, advised), month, rng)
            total += float(weight @ profit) / n
            weight = weight * self.gamma * (1 - ending)
        return total

    @cached_property
    def value_of_practice(self) -> float:
        return self.value(lambda x: np.array(-1))

    def gain(self, rule: Rule) -> float:
        return self.value(rule) - self.value_of_practice


def draw(chances: Floats, rng: np.random.Generator) -> Ints:
    below = chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))
    return np.asarray(below.sum(axis=1))


class Random(World):
    """Subscribers. A call raises use and clears tickets; a discount keeps light users."""

    actions = ("none", "call", "discount")
    before: tuple[str, ...] = ("use", "tickets", "size", "age", "promotion")
    banded: tuple[str, ...] = ("use", "tickets", "size")

    def begin(self, n: int, rng: np.random.Generator) -> Columns:
        x = {name: rng.normal(size=n) for name in ("use", "tickets", "size", "age")}
        return x | {"promotion": (rng.random(n) < 0.3).astype(int)}

    def leanings(self, x: Columns, month: int) -> tuple[Any, Any]:
        """What is added to the log odds of a call and of a discount."""
        return 0, 0

    def practice(self, x: Columns, month: int) -> Floats:
        call, discount = self.leanings(x, month)
        odds = np.broadcast_arrays(np.zeros(len(x["use"])), call - 1.1, discount - 1.1)
        return np.asarray(softmax(np.column_stack(odds), axis=1))

    def step(
        self, x: Columns, action: Ints, month: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Columns]:
        call, discount, use, tickets = action == 1, action == 2, x["use"], x["tickets"]
        profit = 30 * np.exp(0.4 * x["size"]) * (1 - 0.2 * discount) - 6 * call
        ending = expit(-3 - 0.8 * use + 0.6 * tickets - 0.9 * discount * expit(-2 * use))
        following = x | {
            "use": rng.normal(0.8 * use + 0.3 * call, 0.6),
            "tickets": rng.normal(0.7 * tickets - 0.5 * call * expit(2 * tickets), 0.7),
            "promotion": (rng.random(len(use)) < 0.3).astype(int),
        }
        return self.adjusted(profit, x, action, month), ending, following

    def adjusted(self, profit: Floats, x: Columns, action: Ints, month: int) -> Floats:
        return profit


class Targeted(Random):
    """Staff call those with many tickets, and discount light users."""

    def leanings(self, x: Columns, month: int) -> tuple[Any, Any]:
        return 1.5 * x["tickets"] - 0.3, -1.5 * x["use"] - 0.3


class Omitted(Targeted):
    """The analyst's state leaves out the tickets."""

    banded = ("use", "size")


class Futile(Targeted):
    """Staff target, but their actions do nothing."""

    def step(
        self, x: Columns, action: Ints, month: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Columns]:
        return super().step(x, 0 * action, month, rng)


class Promoted(Random):
    """Discounts come with promotions, which pay by themselves."""

    def leanings(self, x: Columns, month: int) -> tuple[Any, Any]:
        return 0, 2.5 * x["promotion"] - 0.8

    def adjusted(self, profit: Floats, x: Columns, action: Ints, month: int) -> Floats:
        return np.asarray(profit + 25 * x["promotion"])


class Drifting(Random):
    """Discounts become ever more common."""

    def leanings(self, x: Columns, month: int) -> tuple[Any, Any]:
        return 0, month / 6 - 2


class Growing(Drifting):
    """Profits grow over the same months."""

    def adjusted(self, profit: Floats, x: Columns, action: Ints, month: int) -> Floats:
        return profit * (1 + month / 48)


class RareLoss(Random):
    """One call in a thousand loses 5,000."""

    def adjusted(self, profit: Floats, x: Columns, action: Ints, month: int) -> Floats:
        return np.asarray(profit - 5 * (action == 1))

    def noise(self, action: Ints, rng: np.random.Generator) -> Floats:
        loss = 5000 * (rng.random(len(action)) < 0.001) - 5
        return np.asarray(super().noise(action, rng) - (action == 1) * loss)


class Segment(Random):
    """One segment, a box in three columns, pays more and mostly gets discounts."""

    inside, outside = (0.15, 0.1, 0.75), (0.65, 0.25, 0.1)

    def in_segment(self, x: Columns) -> Any:
        return (x["age"] > 0.3) & (x["size"] < 0.4) & (x["use"] > -0.8)

    def practice(self, x: Columns, month: int) -> Floats:
        return np.where(self.in_segment(x)[:, None], self.inside, self.outside)

    def adjusted(self, profit: Floats, x: Columns, action: Ints, month: int) -> Floats:
        return np.asarray(profit + 25 * self.in_segment(x))


class Rigid(Segment):
    """That segment always gets a discount, and nobody else does."""

    inside, outside = (0.0, 0.0, 1.0), (0.7, 0.3, 0.0)


class Cluttered(Targeted):
    """Twelve more columns, which mean nothing."""

    before = (*Random.before, *(f"other{i}" for i in range(12)))

    def begin(self, n: int, rng: np.random.Generator) -> Columns:
        others = self.before[len(Random.before) :]
        return super().begin(n, rng) | {name: rng.exponential(size=n) for name in others}


class Habitual(Random):
    """Staff mostly repeat last month's action, and a unit has a loyalty that nobody records."""

    def begin(self, n: int, rng: np.random.Generator) -> Columns:
        return super().begin(n, rng) | {"last": np.zeros(n, int), "loyalty": rng.normal(size=n)}

    def practice(self, x: Columns, month: int) -> Floats:
        return np.asarray(0.4 * super().practice(x, month) + 0.6 * np.eye(3)[x["last"]])

    def step(
        self, x: Columns, action: Ints, month: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Columns]:
        profit, ending, following = super().step(x, action, month, rng)
        ending = ending ** np.exp(0.2 * x["loyalty"])
        return profit + 10 * x["loyalty"], ending, following | {"last": action}


class Clinic(World):
    """An infusion helps only the very ill whose kidneys bear it. Wards differ, in words."""

    actions = ("watch", "tablets", "infusion")
    before, banded = ("severity", "kidney", "setting"), ("severity", "kidney")
    gamma, units = 0.95, 3500

    def begin(self, n: int, rng: np.random.Generator) -> Columns:
        return {
            "severity": rng.uniform(1, 9, n),
            "kidney": rng.normal(65, 18, n),
            "setting": rng.choice(["home", "clinic", "ward"], n),
        }

    def practice(self, x: Columns, month: int) -> Floats:
        ill, in_ward = x["severity"] - 5, x["setting"] == "ward"
        odds = [0 * ill, 0.3 * ill, 0.4 * ill + 1.2 * in_ward - 1]
        return np.asarray(softmax(np.column_stack(odds), axis=1))

    def step(
        self, x: Columns, action: Ints, month: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Columns]:
        severity, tablets, infusion = x["severity"], action == 1, action == 2
        helps = infusion * (severity > 6.2) * (x["kidney"] > 55)
        profit = 40 - 3 * severity - 2 * tablets - 5 * infusion - 8 * (x["setting"] == "ward")
        course = 0.85 * severity + 1 - 0.15 * tablets - 1.5 * helps
        following = x | {
            "severity": rng.normal(course, 0.8).clip(0, 10),
            "kidney": rng.normal(x["kidney"] - 0.5 * infusion, 1.5),
        }
        return profit, expit(0.45 * severity - 6), following


class Fleet(World):
    """A few machines, watched for years. Staff service them too late."""

    actions = ("run", "service")
    before, banded = ("wear", "load"), ("wear", "load")
    gamma, months, last_to_join, units = 0.97, 200, 0, 200

    def begin(self, n: int, rng: np.random.Generator) -> Columns:
        return {"wear": rng.exponential(5, n), "load": rng.lognormal(0, 0.4, n)}

    def practice(self, x: Columns, month: int) -> Floats:
        service = 0.03 + 0.6 * expit(0.4 * (x["wear"] - 16))
        return np.column_stack([1 - service, service])

    def step(
        self, x: Columns, action: Ints, month: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats, Columns]:
        wear, service = x["wear"], action == 1
        profit = 30 * x["load"] - 0.12 * wear**2 - 25 * service
        worn = wear * (1 - 0.8 * service) + x["load"] * rng.exponential(size=len(wear))
        return profit, np.zeros(len(wear)), x | {"wear": worn}


SCENARIOS = {
    kind.__name__: kind
    for kind in (
        *(Random, Targeted, Omitted, Futile, Promoted, Drifting, Growing, RareLoss, Segment, Rigid),
        *(Cluttered, Habitual, Clinic, Fleet),
    )
}


def fit(world: World, panel: Columns, bands: int | None = None) -> ma.LogAgent:
    """With `bands` the rule is for a state of so many bands a column, and otherwise a tree."""
    state = world.banded if bands else ()
    return ma.fit(
        panel,
        gamma=world.gamma,
        objectives=["profit"],
        columns=ROLES,
        state=state or None,
        bands=dict.fromkeys(state, bands or 0),
        before=[name for name in world.before if name not in state],
    )


def rule_of(advice: ma.Advice, world: World) -> Rule:
    def rule(x: Columns) -> Ints:
        advised = advice.apply(x, unconfirmed=True)["advice_action"]
        return np.select([advised == name for name in world.actions], range(len(world.actions)), -1)

    return rule


def fitted_q_iteration(world: World, panel: Columns) -> Rule:
    """The peer: boosted trees on every recorded column and the month (Ernst and others, 2005)."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    order = np.lexsort([panel["month"], panel["unit"]])
    panel = {name: column[order] for name, column in panel.items()}

    def inputs(x: Columns, month: Any) -> Floats:
        columns: list[Any] = [
            x[name] if x[name].dtype.kind != "U" else np.unique(panel[name]).searchsorted(x[name])
            for name in world.before
        ]
        if isinstance(world, Drifting):
            columns.append(np.broadcast_to(month, len(columns[0])))
        return np.column_stack(columns)

    def q_values(x: Floats) -> Floats:
        each = [np.hstack([x, np.tile(action, (len(x), 1))]) for action in one_hot]
        return np.column_stack([model.predict(rows) for rows in each])

    x, one_hot = inputs(panel, panel["month"]), np.eye(len(world.actions))
    taken = np.hstack([x, panel["action"][:, None] == np.array(world.actions)])
    usable = np.append(np.diff(panel["unit"]) == 0, False) | panel["ended"]
    onward = np.zeros(len(x))
    model = HistGradientBoostingRegressor(
        max_iter=40, learning_rate=0.2, max_leaf_nodes=15, min_samples_leaf=100, max_bins=32,
        early_stopping=False,
    )  # fmt: skip
    for _ in range(12):
        model.fit(taken[usable], (panel["profit"] + world.gamma * onward)[usable])
        onward = np.roll(q_values(x).max(axis=1), -1) * ~panel["ended"]
    return lambda x: q_values(inputs(x, world.months - 1)).argmax(axis=1)


def trial(world: World, seed: int, bands: int | None = None) -> tuple[float, ...]:
    """The true gain, its estimate and interval (NaN if the log cannot tell), and the CPU time."""
    panel, began = world.panel(seed), time.process_time()
    advice = fit(world, panel, bands).recommend([1])
    seconds = time.process_time() - began
    if advice.gain is None or advice.interval is None:
        return 0, np.nan, np.nan, np.nan, seconds
    return world.gain(rule_of(advice, world)), advice.gain, *advice.interval, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--bands", type=int, help="advise for a state in bands, and not by a tree")
    parser.add_argument(
        "--peer", type=int, default=0, help="run fitted Q-iteration on so many logs"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", me.TableWarning)
    print(
        "| Scenario | Estimate | True gain | Interval's width | Misses | Confirmed | Harms "
        "| Cannot tell | CPU s | Fitted Q-iteration |"
    )
    print("|---" * 10 + "|")
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.logs)
    for name in arguments.scenarios:
        world = SCENARIOS[name]()
        runs = np.array([trial(world, seed, arguments.bands) for seed in seeds])
        true, estimate, lower, upper, seconds = runs.T
        peer = [
            world.gain(fitted_q_iteration(world, world.panel(seed)))
            for seed in seeds[: arguments.peer]
        ]
        cells = [
            *(f"{np.nanmean(x):.1f}" for x in (estimate, true, upper - lower)),
            ((true < lower) | (true > upper)).sum(),
            (lower > 0).sum(),
            ((lower > 0) & (true <= 0)).sum(),
            np.isnan(estimate).sum(),
            f"{seconds.mean():.1f}",
            f"{np.mean(peer):.1f}" if peer else "",
        ]
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
