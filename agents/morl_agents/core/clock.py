"""Keeping an environment's clock out of the counts, and noticing where that is not enough."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_envs.counts.experience import Experience
from morl_envs.counts.step_dependence import step_dependence
from morl_envs.counts.transitions import UNSEEN, Transitions

_STEPS_TESTED = 50_000
_EPISODES_TO_TELL = 3
_CURE = "wrap the environment in morl_envs.ShowStep"


class Clock:
    """Many environments report their time limit as termination, which no state explains.

    So for as long as every episode that reached its *last step* (the horizon, or a truncation)
    has terminated there, that step gives a reward and no transition. Nothing follows it, so the
    values need none. A pair that is met at no other step keeps its transitions.

    Args:
        experience: the agent's.
        notes: plain data that the agent saves, and this updates.
    """

    def __init__(self, experience: Experience, notes: dict[str, Any]) -> None:
        notes |= {"may_terminate": True, "only_last": set(), "withheld": 0} | notes
        self._experience, self._notes = experience, notes
        self._tested: list[Transitions] = []
        self._n_tested = self._n_at_last_test = self._longest = 0
        self._cut_off_after: list[int] = []
        self._warned = self._told_of_limit = False

    def screen(self, steps: Transitions, last: bool) -> None:
        """Edit part of an episode before it is counted. `last` if it ends with the last step."""
        if self._notes["may_terminate"]:
            self._withhold(steps, last)
        length = steps.step.item(-1) + 1
        self._longest = max(self._longest, length)
        if last and len(self._cut_off_after) < _EPISODES_TO_TELL:
            self._cut_off_after.append(length)
        if self._n_tested < _STEPS_TESTED:
            self._tested.append(steps)
            self._n_tested += len(steps.step)

    @property
    def has_enough(self) -> bool:
        """Whether all the steps that will be tested are in, and still wait for it."""
        return self._n_at_last_test < _STEPS_TESTED <= self._n_tested

    def warn(self, horizon: int, objectives: Sequence[str]) -> None:
        """Say once what the episodes show of a clock. Only `objectives` have rewards tested."""
        if self._warned:
            return
        message = None
        if self._n_tested > 1.25 * self._n_at_last_test or self.has_enough:
            self._n_at_last_test = self._n_tested
            self._tested = [Transitions(*map(np.concatenate, zip(*self._tested, strict=True)))]
            if what := step_dependence(self._tested[0], objectives):
                message = (
                    f"{what} depends on the step, which the observation does not show, so the "
                    f"values and any certificate are not to be trusted; {_CURE}"
                )
        if self._cut_off_after == [self._longest] * _EPISODES_TO_TELL and self._longest < horizon:
            message = (
                f"the environment cuts every episode off after {self._longest} steps, but the "
                f"values are for {horizon}; give horizon={self._longest}, or {_CURE} with it"
            )
        if message:
            self._warned = True
        elif self._takes_a_time_limit() and not self._told_of_limit:
            self._told_of_limit = True
            message = (
                f"every episode that reached step {self._longest} terminated there, which is taken "
                f"as a time limit; if anything else depends on the step, {_CURE}"
            )
        if message:
            warnings.warn(message, stacklevel=3)

    def _takes_a_time_limit(self) -> bool:
        return bool(self._notes["may_terminate"] and self._notes["withheld"] >= _EPISODES_TO_TELL)

    def _withhold(self, steps: Transitions, last: bool) -> None:
        notes, experience = self._notes, self._experience
        pairs = list(zip(steps.state.tolist(), steps.action.tolist(), strict=True))
        earlier = set(pairs[:-1] if last else pairs)
        for pair in notes["only_last"] & earlier:
            notes["only_last"].remove(pair)
            experience.forget_outcomes(*pair)
        if not last:
            return
        pair = pairs[-1]
        if not steps.terminated[-1]:
            notes.update(may_terminate=False, only_last=set())
        elif pair in earlier or (experience.visits[pair] and pair not in notes["only_last"]):
            steps.next_state[-1], steps.terminated[-1] = UNSEEN, False
            notes["withheld"] += 1
        else:
            notes["only_last"].add(pair)
