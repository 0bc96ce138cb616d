"""Playing episodes until the certified gap is small enough."""

import numpy as np

from morl_agents.core.counting import CountingAgent
from morl_agents.core.episode import Episode
from morl_agents.core.stopping import Target
from morl_envs._support.arrays import Floats
from morl_envs._support.progress import Report

_FIRST_CHECK = 100


class GapWatch:
    """A callback that certifies the agent ever less often, and stops it at a gap of `epsilon`."""

    def __init__(self, agent: CountingAgent, epsilon: float, delta: float, report: Report) -> None:
        self._agent, self._target, self._report = agent, Target(agent, epsilon, delta), report
        self._steps = agent.steps
        self.reached = self._steps > 0 and self._target.check(report)
        self._due = max(self._steps * self._target.growth, _FIRST_CHECK)
        self._need = np.ones((0, agent.experience.n_actions))

    def __call__(self, episode: Episode) -> bool:
        self._steps += episode.steps
        if self._steps >= self._due:
            self.reached = self._target.check(self._report)
            self._due = self._steps * min(self._target.growth, 2.0)
            self._need = self._need[:0]
            if not self.reached and (shares := self._target.gap_shares()) is not None:
                # A pair with N visits adds about need / √N to the gap.
                visits = self._agent.experience.visits
                need = shares[:-1].reshape(visits.shape) * np.sqrt(visits)
                self._need = (need + 0.1 * need.mean()) / (1.1 * need.max() + 1e-300) + 1e-9
        return not self.reached

    def worth_of_a_sample(self) -> Floats:
        """(S, A): a factor for each pair's bonus, so that it is what a sample takes off the gap."""
        visits = self._agent.experience.visits
        worth, known = np.ones(visits.shape), len(self._need)
        worth[:known] = self._need / np.sqrt(np.maximum(visits[:known], 1))
        return worth

    def finish(self) -> None:
        """Warn if the budget ran out first."""
        if not (self.reached or self._target.check(self._report)):
            self._target.warn_if_short()
