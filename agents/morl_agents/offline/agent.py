"""The agent that `fit` returns, and what it can say of its logs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morl_agents.certificates.certificate import Certificate
from morl_agents.core.agent import Agent
from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.text import listing, quoted
from morl_envs.planning.evaluation import evaluate


@dataclass(frozen=True)
class LogCoverage:
    """How well logs cover the states and actions. Its `str` is a summary in one line.

    Attributes:
        rows: the logged transitions.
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


class LogAgent(Agent):
    """What `fit` returns. Its observations and actions are the log's labels."""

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
            rows=int(seen.visits.sum()),
            pairs=int(tried.sum()),
            untried=int((~tried[seen.live]).sum()),
            min_visits=min_visits,
            thin=tuple(sorted(thin, key=lambda pair: pair[2])),
            dead_ends=tuple(seen.states[s] for s in np.flatnonzero(seen.live & ~tried.any(axis=1))),
        )

    def logged_policy(self) -> Floats:
        """How often each action was taken in each state of `model()`, as probabilities (S, A)."""
        visits = self.experience.visits
        taken = np.where(visits.any(axis=1, keepdims=True), visits, self.model().allowed)
        shares: Floats = taken / taken.sum(axis=1, keepdims=True)
        return shares

    def logged_returns(self) -> Floats:
        """The return (d,) of `logged_policy()` on `model()`, to set beside those of `front()`.

        Unlike an average over the logged episodes, it does not suffer from their being cut off.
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
        """`Agent.certificate`, with the same result and errors, and two more ways to ask.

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


def bounds_by_name(agent: Agent, given: Any) -> Any:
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
