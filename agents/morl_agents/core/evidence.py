"""What an agent's episodes show of a time limit that it was not told of, or of hidden state.

The counts pool all visits to a pair, whatever the step. So an ending that is a clock's work must be
kept out of them, and there can be no value where outcomes depend on more than the observation.
"""

from collections.abc import Sequence
from typing import Any

from morl_agents.certificates.hidden_state import Witness
from morl_envs._support.errors import Message, Option
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import UNSEEN, Transitions

# This many endings at the last step, of pairs that go on at other steps, show a time limit there.
_ENDINGS_TO_TELL = 3


class Evidence:
    """Screens each episode before it is counted, and says why the counts cannot be trusted.

    Args:
        experience: the agent's.
        objectives: the names of those whose rewards are pooled over steps, and so to be tested.
        notes: what has been found so far, as plain data that the agent saves.
    """

    def __init__(
        self, experience: Experience, objectives: Sequence[str], notes: dict[str, Any]
    ) -> None:
        self._experience, self._notes, self._witness = experience, notes, Witness(objectives)
        self._hidden: str = notes["hidden"]

    @staticmethod
    def blank_notes(limit_may_terminate: bool) -> dict[str, Any]:
        return {
            "limit_may_terminate": limit_may_terminate,
            "endings_at_limit": [],
            "withheld": False,
            "first_cut_off": None,
            "hidden": "",
        }

    def screen(self, steps: Transitions, is_at_limit: bool) -> None:
        """Look at part of an episode, whose last step `is_at_limit` if it fills the horizon."""
        if is_at_limit and self._notes["limit_may_terminate"]:
            self._withhold_last(steps)
        self._hidden = self._hidden or self._witness.add(steps)

    def add_cut_off(self, length: int) -> None:
        """Note that the environment truncated an episode before its horizon."""
        self._notes["first_cut_off"] = min(length, self._notes["first_cut_off"] or length)

    @property
    def shows_hidden_state(self) -> bool:
        """Whether a test has found some. Unlike `objection`, this runs none."""
        return bool(self._hidden)

    def objection(self, horizon: int | None) -> str | None:
        """Why values for this horizon would be wrong, with the cure; or None."""
        self._hidden = self._hidden or self._witness.finding()
        notes = self._notes
        notes["hidden"] = str(self._hidden)
        limits = [notes["first_cut_off"]]
        if notes["limit_may_terminate"] and len(notes["endings_at_limit"]) == _ENDINGS_TO_TELL:
            limits.append(max(notes["endings_at_limit"]))
        for limit in filter(None, limits):
            if horizon is not None and limit < horizon:
                return Message(
                    f"the environment cuts episodes off after {limit} steps, but the values would "
                    f"be for {horizon}; give ",
                    Option("horizon", limit),
                    ", or let it report `terminated` if that depends on the state",
                )
        return self._hidden or None

    def _withhold_last(self, steps: Transitions) -> None:
        """Keep the reward of a step at the limit, and not where it led, which no value needs.

        Many environments report their time limit as termination, which no state explains. This
        goes on until an episode passes the limit without terminating. That one is withheld too,
        if others were, since counting a step for its outcome would bias the counts.
        """
        notes, pair = self._notes, (steps.state.item(-1), steps.action.item(-1))
        if steps.terminated[-1]:
            notes["withheld"] = True
            self._experience.add_ended_on_time(*pair)
            if self._experience.visits[pair]:
                length = steps.step.item(-1) + 1
                notes["endings_at_limit"] = [*notes["endings_at_limit"], length][-_ENDINGS_TO_TELL:]
        else:
            notes["limit_may_terminate"] = False
        if notes["withheld"]:
            steps.next_state[-1], steps.terminated[-1] = UNSEEN, False
