"""Where a log says little or nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from morl_envs._support.text import listing, quoted
from morl_envs.counts.experience import Experience


@dataclass(frozen=True)
class LogCoverage:
    """How well logs cover the states and actions. Its `str` is a summary in one line."""

    rows: int
    pairs: int
    """The state-action pairs that were logged. Only these are ever chosen."""
    untried: int
    """The other pairs of the states in which an episode can go on."""
    min_visits: int
    thin: tuple[tuple[Any, Any, int], ...]
    """(state, action, rows) of each pair with fewer than `min_visits` rows, fewest first."""
    dead_ends: tuple[Any, ...]
    """States that are entered, with the episode going on, and never left."""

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


def coverage_of(experience: Experience, min_visits: int) -> LogCoverage:
    states, actions, tried = experience.states, experience.actions, experience.visits > 0
    visits, live = experience.visits.ravel(), experience.live
    thin = np.flatnonzero((visits > 0) & (visits < min_visits))
    thin = thin[np.argsort(visits[thin], kind="stable")]
    cells = zip(*np.divmod(thin, len(actions)), visits[thin].tolist(), strict=True)
    return LogCoverage(
        rows=int(visits.sum()),
        pairs=int(tried.sum()),
        untried=int((~tried[live]).sum()),
        min_visits=min_visits,
        thin=tuple((states[state], actions[action], n) for state, action, n in cells),
        dead_ends=tuple(states[s] for s in np.flatnonzero(live & ~tried.any(axis=1))),
    )
