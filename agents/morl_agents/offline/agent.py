"""The agent that `fit` returns, and what it can say of its logs."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.certificate import Certificate
from morl_agents.core.counting import CountingAgent
from morl_agents.offline.advice import Advice, playable
from morl_agents.offline.folds import Folds
from morl_agents.offline.reading_notes import ReadingNotes
from morl_agents.offline.sample import Question, Sample
from morl_agents.offline.scoring import Score, score_policy
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.text import listing, quoted
from morl_envs.model.preferences import check_preference
from morl_envs.planning.evaluation import evaluate
from morl_envs.tables.table import StateScheme

_MOST_ENDLESS_SHARE = 0.01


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
            examples = ", ".join(f"{quoted(a)} in {quoted(s)} ({n})" for s, a, n in self.thin[:3])
            parts.append(
                f"coverage is thin, at under {self.min_visits} rows, for {len(self.thin):,}: "
                f"{examples}{', ...' * (len(self.thin) > 3)}"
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
    the truth, so they favour pairs that were lucky, and their values are optimistic.
    """

    _folds: tuple[Any, ...] = ()
    _scheme: Any = None
    _reading: Any = None
    _caveats: tuple[str, ...] = ()

    @property
    def scheme(self) -> StateScheme:
        """The columns, bands and terminal states from which the logs' states were made."""
        return msgspec.convert(self._scheme or {}, StateScheme)

    @property
    def reading(self) -> ReadingNotes:
        """The options with which the logs were read, which `add_log` uses again."""
        return msgspec.convert(self._reading or {}, ReadingNotes)

    @reading.setter
    def reading(self, notes: ReadingNotes) -> None:
        self._reading = msgspec.to_builtins(notes)

    def recommend(self, w: ArrayLike, *, delta: float = 0.05) -> Advice:
        """A cautious policy, and its gain over the logged behaviour.

        A state keeps its logged mix of actions unless the rows support a change. The gain is
        estimated on rows that did not choose the change. docs/advice.md has the method.

        Args:
            w: (d,), a weight for each objective. It is taken as given, so with [1, 1] for revenue
                and a minimised cost, the gain is in revenue less cost.
            delta: about the chance that the interval misses the true gain.

        Returns:
            The advice. With a horizon, it is one rule for all steps.

        Raises:
            ValueError: `w` is wrong; the agent was saved by release 0.1, which kept too little of
                its logs; or the logged episodes never end and there is no discount.
        """
        weights = check_preference(w, len(self.objectives))
        delta = checks.number("delta", delta, 0, 1, strict=True)
        return self.cached(
            ("advice", delta, *weights),
            lambda: Advice(self._sample(weights), self.model(), delta, self.scheme, self._caveats),
        )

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
            ValueError: as for `recommend`, or the policy names an action that no log has.
        """
        d = len(self.objectives)
        sample = self._sample(check_preference(np.ones(d) if w is None else w, d))
        delta = checks.number("delta", delta, 0, 1, strict=True)
        score = score_policy(policy, sample, self.model(), self.scheme, delta)
        for state, action in score.unlogged[:1]:
            warnings.warn(
                f"the policy comes to {len(score.unlogged):,} pair(s) that were never logged, such "
                f"as action {quoted(action)} in state {quoted(state)}; the logged behaviour is "
                f"scored in their place, for {score.unlogged_share:.1%} of its decisions",
                stacklevel=2,
            )
        return score

    def add_folds(
        self, folds: Folds, scheme: StateScheme, start: str | None, caveat: str | None
    ) -> None:
        """Keep what advice needs of a log, beside its counts. `fit` and `add_log` call this.

        Args:
            folds: the log's rows.
            scheme: how its states were made.
            start: what decided the start, if this log did.
            caveat: a doubt about the log, to repeat with all advice.
        """
        self._folds = tuple(Folds(*self._folds).merged(folds) if self._folds else folds)
        self._scheme = msgspec.to_builtins(scheme)
        self._caveats += (caveat,) if caveat else ()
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
            The return (d,) of `logged_policy()` on `model()`.

        Raises:
            InfiniteReturnError: with no discount and no horizon, the logged episodes never end.
        """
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

    def attach(self, env: Any) -> None:
        """Raises ValueError, since a log has no environment."""
        raise ValueError(
            "an agent fitted to a log takes no env; make an online agent on the environment and "
            "give it the log with add_log"
        )

    def _sample(self, w: Floats) -> Sample:
        if not self._folds or (folds := Folds(*self._folds)).rows.sum() != self.steps:
            raise ValueError(
                "this agent has rows that were not kept apart in folds, as when release 0.1 saved "
                "it, so none can judge a policy that they did not choose; fit its logs again"
            )
        seen = self.experience
        n_starts = np.inf if seen.start_is_declared else float(seen.starts.sum())
        terms = self.gamma, self.horizon, seen.start_distribution, n_starts, w * self.signs
        sample = Sample(folds, seen.n_actions, Question(*terms))
        # A few rows that only lead to each other are chance, and count as an ending.
        if sample.rows[sample.endless(sample.mix)].sum() > _MOST_ENDLESS_SHARE * self.steps:
            self.logged_returns()  # It refuses a return that is infinite.
        return sample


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
