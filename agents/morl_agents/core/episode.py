"""One episode of an online agent, whoever runs the loop."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from morl_agents.policy import Policy
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.steps import action_mask, packed_reward
from morl_envs.counts.tallying import REWARD, pack_indices, unpacked_rows

if TYPE_CHECKING:
    from morl_agents.core.online import OnlineAgent


class Episode:
    """Ask `act` for each action and `report` what followed. Callbacks get it once it is over.

    It ends by itself on termination, on truncation and at the horizon. Several may be open at once.
    """

    _follows_table = True
    """False where `_choose` does more than look the action up."""

    def __init__(
        self, agent: "OnlineAgent", observation: Any, preference: Floats | None, action_mask: Any
    ) -> None:
        self.agent, self.preference = agent, preference
        self.steps = 0
        self.over = False
        self._experience = experience = agent.experience
        self._masked = False
        key = experience.states.key_of(observation)
        state = experience.familiar.get(key)
        if state is None or action_mask is not None:
            state = self._meet(key, True, action_mask)
        self._state: int = state
        self._table: Ints = agent._episode_table(preference)
        experience.starts[state] += 1
        experience.version += 1
        self._log: list[bytes] = []
        self._recorded = 0

    @property
    def policy(self) -> Policy:
        """The policy that the agent chose for this episode; the explorer's latest."""
        return Policy(self._table, self._experience)

    @property
    def returns(self) -> Floats:
        """The discounted sum (d,) of the rewards so far."""
        if not self._log:
            return np.zeros(self._experience.n_objectives)
        rewards = unpacked_rows(self._log)[:, REWARD:]
        total: Floats = self.agent.gamma ** np.arange(self.steps) @ rewards
        return total

    def act(self) -> Any:
        """The action for the current observation."""
        self._require_open()
        return self._experience.actions[self._choose()]

    def report(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: bool = False,
        truncated: bool = False,
        action_mask: Any = None,
    ) -> None:
        """What followed `action`, which need not be the one that `act` advised."""
        self._require_open()
        index = self._experience.actions.find(action)
        if index < 0 or not self._experience.allowed[self._state, index]:
            state = self._experience.states[self._state]
            raise ValueError(f"action {action!r} is not allowed in state {state!r}")
        outcome = observation, reward, terminated, False, {"action_mask": action_mask}
        self._play(lambda _: outcome, self.steps + 1, choose=lambda: index)
        if terminated or truncated or self.steps == self.agent.horizon:
            self.end()

    def end(self) -> None:
        """Stop here and learn from the episode. Ending twice is harmless."""
        if not self.over:
            self._record()
            self.over = True
            self.agent.episodes += 1

    def _choose(self) -> int:
        state, table = self._state, self._table
        action: int = table.item(self.steps, state) if state < table.shape[1] else 0
        if self._masked and not self._experience.allowed[state, action]:
            return int(self._experience.allowed[state].argmax())
        return action

    def _play(
        self,
        take: Callable[[Any], tuple[Any, Any, bool, bool, dict[str, Any]]],
        until: int,
        time_limit: int | None = None,
        choose: Callable[[], int] | None = None,
    ) -> None:
        """Step until the episode stops or has had `until` steps. `take` is like `Env.step`.

        This loop is most of what an episode costs, so it works on local names.
        """
        experience, state, log = self._experience, self._state, self._log.append
        d, n_actions, moves = experience.n_objectives, experience.n_actions, self.agent._moves
        key_of, familiar = experience.states.key_of, experience.familiar.get
        advised = self._table.item
        planned = (
            self._table.shape[1] if self._follows_table and not (choose or self._masked) else 0
        )
        for step in range(self.steps, until):
            action = advised(step, state) if state < planned else (choose or self._choose)()
            observation, reward, terminated, truncated, info = take(moves[action])
            if terminated and truncated and step + 1 != time_limit:
                terminated = not self._has_been_left(observation)
            paid, key = packed_reward(reward, d), key_of(observation)
            reached, mask = familiar(key), info.get("action_mask") if info else None
            if reached is None or mask is not None:
                reached = self._meet(key, not terminated, mask)
                planned = 0 if self._masked else planned
            outcome = 2 * reached + 1 if terminated else 2 * reached
            log(pack_indices(step, state * n_actions + action, outcome) + paid)
            self._state = state = reached
            self.steps = step + 1
            if terminated or truncated:
                return

    def _has_been_left(self, observation: Any) -> bool:
        """Some environments report their clock as termination too. A live state gives them away."""
        state = self._experience.states.find(observation)
        return state >= 0 and bool(self._experience.live[state])

    def _meet(self, key: Any, live: bool, mask: Any) -> int:
        experience = self._experience
        allowed = None if mask is None or not live else action_mask(mask, experience.n_actions)
        state = experience.add_state(key, live, allowed)
        if live:
            experience.familiar[key] = state
        self._masked |= mask is not None
        return state

    def _record(self) -> None:
        """Hand the transitions since the last call to the agent."""
        if fresh := self._log[self._recorded :]:
            self._recorded = len(self._log)
            self.agent.observe(unpacked_rows(fresh), self.preference)

    def _require_open(self) -> None:
        if self.over:
            raise ValueError("this episode is over; call begin_episode for the next")
