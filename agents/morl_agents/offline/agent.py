"""The agent that `fit` returns, and what it can say of its logs."""

import copy
import math
import os
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from morl_agents.certificates.certificate import Certificate
from morl_agents.core.counting import CountingAgent
from morl_agents.offline import choice, migration
from morl_agents.offline.advice import Advice, playable
from morl_agents.offline.gain import practice_returns
from morl_agents.offline.improvement import Improver
from morl_agents.offline.rows import LoggedRows, roles_to_adjust_for, rows_of
from morl_agents.offline.sample import Criterion, Sample
from morl_agents.offline.scoring import Score, score_policy
from morl_agents.offline.wording import Vocabulary
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.text import listing, quoted
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.model.preferences import check_preference
from morl_envs.planning.evaluation import evaluate
from morl_envs.tables.table import History, StateScheme, find_labels

_MOST_ENDLESS_SHARE = 0.01
_SHOWN_PAIRS = 3
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class LogCoverage:
    """How well logs cover the states and actions. Its `str` is a summary in one line.

    Attributes:
        rows: all that were logged, those that were cut off included.
        pairs: the state-action pairs that were logged. Only these are ever chosen.
        untried: the other pairs of the states in which an episode can go on.
        min_visits: as given to `coverage`.
        thin: (state, action, rows) of each pair with fewer than `min_visits` rows, fewest first.
        dead_ends: states that are entered, with the episode going on, and never left.
    """

    rows: int
    pairs: int
    untried: int
    min_visits: int
    thin: tuple[tuple[Any, Any, int], ...]
    dead_ends: tuple[Any, ...]

    def __str__(self) -> str:
        parts = [f"{self.rows:,} rows cover {self.pairs:,} of {self.pairs + self.untried:,} pairs"]
        if self.thin:
            examples = [f"{quoted(a)} in {quoted(s)} ({n})" for s, a, n in self.thin[:_SHOWN_PAIRS]]
            if len(self.thin) > _SHOWN_PAIRS:
                examples.append("...")
            parts.append(
                f"coverage is thin, at under {self.min_visits} rows, for {len(self.thin):,}: "
                f"{', '.join(examples)}"
            )
        if self.dead_ends:
            parts.append(
                f"state {listing(self.dead_ends)} is entered but never left, so the worst logged "
                "rewards stand in for what follows (if episodes end there, add a terminal column)"
            )
        return "; ".join(parts)


class LogAgent(CountingAgent):
    """What `fit` returns. Its observations and actions are the log's labels.

    `recommend` gives advice to act on. `act`, `policy` and `front` take the logged frequencies for
    the truth. They adjust for nothing and favour pairs that were lucky, so they are optimistic.
    """

    _history: dict[str, Any]
    """A `History`, as plain data."""
    _counted: dict[str, Any] | None = None
    """Logs of which only counts were kept: their `Experience`, and those counts as rows."""

    @property
    def history(self) -> History:
        """The logs' rows and the options with which they were read, which `add_log` uses again."""
        return History.from_plain(self._history)

    @property
    def scheme(self) -> StateScheme:
        """The columns, bands and terminal states from which the logs' states were made."""
        return self.history.scheme

    def recommend(
        self,
        w: ArrayLike | None = None,
        *,
        maximize: int | str | None = None,
        minimize: int | str | None = None,
        at_least: Mapping[Any, float] | None = None,
        at_most: Mapping[Any, float] | None = None,
        delta: float = 0.05,
    ) -> Advice:
        """A cautious rule, and its gain over the logged behaviour.

        Practice stays unless the rows support a change. The gain is estimated on rows that did not
        choose the change, and is adjusted for the columns that came before the action. The first
        call fits what all preferences share. docs/advice.md has the method.

        Args:
            w: (d,), a weight for each objective. It is taken as given, so with [1, 1] for revenue
                and a minimised cost, the gain is in revenue less cost.
            maximize: in place of `w`, the objective of which to have the most.
            minimize: or the one of which to have the least.
            at_least: lower limits on expected returns, as `{"health": 40}`.
            at_most: upper limits, as `{"cost": 5}`. The rule may then draw among a few.
            delta: about the chance that the interval misses the true gain.

        Returns:
            The advice. With a horizon, it is one rule for all steps.

        Raises:
            InfeasibleError: no rule that the log supports meets the limits.
            ValueError: an argument is wrong, or the logged episodes never end and there is no
                discount.
        """
        delta = checks.number("delta", delta, 0, 1, strict=True)
        aims = maximize, minimize, at_least, at_most
        if (w is None) == all(aim is None for aim in aims):
            raise ValueError("give either the weights w, or maximize or minimize with any limits")
        if w is None:
            goal = choice.Goal.of(self.objectives, *aims)
            improver, words = self._prepared()
            key = ("advice", delta, *(part.tobytes() for part in goal))
            chosen = self._once(key, lambda: choice.within_limits(improver, goal, delta))
            return Advice(chosen, improver, words, goal, delta)
        signed = check_preference(w, len(self.objectives)) * self.signs
        improver, words = self._prepared()
        key = ("advice", delta, signed.tobytes())
        chosen = self._once(key, lambda: choice.for_weights(improver, signed, delta))
        return Advice(chosen, improver, words, signed, delta)

    def score(self, policy: Any, w: ArrayLike | None = None, *, delta: float = 0.05) -> Score:
        """Compare a policy of your own with the logged behaviour.

        The log cannot score an action that it never shows in a state. The logged mix stands in
        there, with a warning, and also in the states that a table does not list.

        Args:
            policy: one action, to take everywhere; {state: action}; a file or a data frame as for
                `morl_envs.read_policy`; or an array as for `morl_envs.evaluate` on `model()`.
            w: (d,), as for `recommend`. By default every weight is 1.
            delta: as for `recommend`.

        Returns:
            Its return, its gain with an interval, and the pairs that could not be scored.

        Raises:
            ValueError: as for `recommend`; the policy names an action that no log has; or the log
                does not cover what it would do.
        """
        d = len(self.objectives)
        signed = check_preference(np.ones(d) if w is None else w, d) * self.signs
        delta = checks.number("delta", delta, 0, 1, strict=True)
        score = score_policy(policy, *self._prepared(), signed, delta)
        if score.unlogged:
            state, action = score.unlogged[0]
            warnings.warn(
                f"the policy comes to {len(score.unlogged):,} pair(s) that were never logged, such "
                f"as action {quoted(action)} in state {quoted(state)}; the logged behaviour is "
                f"scored in their place, for {score.unlogged_share:.1%} of its decisions",
                stacklevel=2,
            )
        return score

    def counts_without_rows(self) -> Experience:
        """A new `Experience` on which to count all of `history`. `fit` and `add_log` call this.

        Returns:
            The counts of logs whose rows were not kept, which is usually none.
        """
        d, now = len(self.objectives), self._experience
        if self._counted is None:
            return Experience(Index(now.states.form), Index(now.actions.form), d)
        indices = copy.copy(self._counted["states"]), copy.copy(self._counted["actions"])
        experience = Experience(*indices, d)
        experience.restore(self._counted["counts"])
        return experience

    def take_over(self, history: History, experience: Experience, start: str | None) -> None:
        """Replace all that the agent knows of its logs. `fit` and `add_log` call this.

        Args:
            history: their rows.
            experience: their counts.
            start: what decided the start, if they did.
        """
        self._history, self._experience, self._cache = history.to_plain(), experience, {}
        if start is not None:
            self._task = self._task._replace(sources={**self._task.sources, "start": start})

    def coverage(self, min_visits: int = 10) -> LogCoverage:
        """Where the logs say little or nothing.

        Args:
            min_visits: a pair with fewer rows than this counts as thin.

        Returns:
            The numbers of rows and pairs, the thin pairs and the dead ends.
        """
        min_visits, seen = checks.whole_number("min_visits", min_visits), self.experience
        tried = seen.visits > 0
        thin = [
            (seen.states[s], seen.actions[a], int(seen.visits[s, a]))
            for s, a in np.argwhere(tried & (seen.visits < min_visits))
        ]
        return LogCoverage(
            rows=int(seen.reward_count.sum()),
            pairs=int(tried.sum()),
            untried=int((~tried[seen.live]).sum()),
            min_visits=min_visits,
            thin=tuple(sorted(thin, key=lambda pair: pair[2])),
            dead_ends=tuple(seen.states[s] for s in np.flatnonzero(seen.live & ~tried.any(axis=1))),
        )

    def logged_policy(self) -> Floats:
        """How often each action was taken in each state.

        Returns:
            Probabilities (S, A), for the states and actions of `model()`.
        """
        seen = self.experience
        return playable(seen.reward_count[..., 0] * (seen.visits > 0), self.model())

    def logged_returns(self) -> Floats:
        """What the logged behaviour earns, to set beside the returns of `front()`.

        Unlike an average over the logged episodes, it does not suffer from their being cut off.

        Returns:
            The return (d,) of `logged_policy()` on `model()`. A log with no state has no model to
            speak of, so its columns stand in.

        Raises:
            InfiniteReturnError: with no discount and no horizon, the logged episodes never end.
        """
        if not self.scheme.columns:
            return practice_returns(self._prepared()[0].sample, self.signs)
        return evaluate(self.model(), self.logged_policy())

    def certificate(
        self,
        delta: float = 0.05,
        *,
        deterministic: bool | Collection[str] | None = None,
        reward_bounds: Any = None,
        return_bounds: ArrayLike | None = None,
        logged_actions_only: bool = False,
    ) -> Certificate:
        """`CountingAgent.certificate`, with the same result and errors, and two more ways to ask.

        Args:
            reward_bounds: may be given by name, as in `fit`.
            logged_actions_only: declare that a pair that was never logged is not allowed. Such a
                pair might be the best one, which keeps the gap wide however long the log is.
        """
        assumed = self.assumptions.updated(
            deterministic, bounds_by_name(self, reward_bounds), return_bounds
        )
        delta = checks.number("delta", delta, 0, 1, strict=True)
        experience = self.experience
        if logged_actions_only:
            experience, left = experience.snapshot(), experience.visits.any(axis=1)
            experience.set_allowed(left, experience.visits[left] > 0)
        certificate = Certificate(experience, self.model(), None, assumed, delta)
        if logged_actions_only:
            certificate.assumptions += ("an action never logged in a state is not allowed there",)
        return certificate

    def save(self, path: str | os.PathLike[str]) -> None:
        """`Agent.save`. The file holds the logs' rows, without their units' ids or order."""
        shuffled = copy.copy(self)
        shuffled._history = self.history.shuffled().to_plain()
        CountingAgent.save(shuffled, path)

    def attach(self, env: Any) -> None:
        """Raises ValueError, since a log has no environment."""
        raise ValueError(
            "an agent fitted to a log takes no env; make an online agent on the environment and "
            "give it the log with add_log"
        )

    def _once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """`cached`, on one thread: the matrices are narrow, so more would mostly wait."""

        def on_one_thread() -> _Made:
            with threadpool_limits(1):
                return make()

        return self.cached(key, on_one_thread)

    def _prepared(self) -> tuple[Improver, Vocabulary]:
        """What advice needs for any preference, which is the costly part."""
        return self._once("prepared", self._prepare)

    def _prepare(self) -> tuple[Improver, Vocabulary]:
        from morl_envs.tables.logs import log_of  # Loading an agent should not wait for pyarrow.

        history, seen = self.history, self._experience
        counted = LoggedRows.independent(**self._counted["rows"]) if self._counted else None
        rows, unit, period = counted, history.columns.get("episode"), history.spacing
        if history.tables:
            log = log_of(history, horizon_of(self))
            states = np.array(find_labels(log.states, seen.states.keys))
            actions = np.array(find_labels(log.actions, seen.actions.keys))
            rows = rows_of(log, states, actions, () if counted else roles_to_adjust_for(log))
            rows = rows.after(counted) if counted else rows
            unit, period = log.headers.get("episode"), log.period
        assert rows is not None

        n_starts = math.inf if seen.start_is_declared else float(seen.starts.sum())
        start = seen.start_distribution
        sample = Sample(
            rows,
            Criterion(self.gamma, self.horizon, seen.n_actions, self.objectives, start, n_starts),
        )
        # With no discount, rows that only lead to each other never end. A few do so by chance.
        endless = sample.endless(sample.by_state, sample.weight)[sample.rows.state]
        if sample.rows.count[endless].sum() > _MOST_ENDLESS_SHARE * sample.rows.count.sum():
            evaluate(self.model(), self.logged_policy())  # It refuses a return that is infinite.
        words = Vocabulary(
            model=self.model(),
            scheme=history.scheme,
            unit=unit,
            period=period,
            is_one_decision=not sample.goes_on.any() and not (rows.position > 0).any(),
            lacks_columns=bool(counted and history.scheme.edges),
        )
        return Improver(sample, words.model.states if history.scheme.columns else None), words

    def _restore_parts(self, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
        super()._restore_parts(header, arrays)
        if header["version"] < 3:
            migration.upgrade(vars(self), self._experience, self.objectives, self.signs)
        History.from_plain(self._history)  # It refuses a damaged one.


def horizon_of(agent: CountingAgent) -> float | None:
    """The agent's horizon as it was given: `math.inf` if its problem was said to go on."""
    if agent.horizon is None and agent.task.sources.get("horizon") == "given":
        return math.inf
    horizon: int | None = agent.horizon
    return horizon


def bounds_by_name(agent: CountingAgent, given: Any) -> Any:
    """The agent's reward bounds, updated by {objective: (low, high)}. Other forms pass through."""
    if not isinstance(given, Mapping):
        return given
    bounds = agent.assumptions.reward_bounds.copy()
    for name, pair in given.items():
        index = checks.objective_index("reward_bounds", name, agent.objectives)
        if np.shape(pair) != (2,):
            raise ValueError(f"reward_bounds[{name!r}] must be (low, high), not {pair!r}")
        bounds[:, index] = checks.float_array("reward_bounds", pair)
    return bounds
