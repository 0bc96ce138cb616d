"""One episode of an online agent, whoever runs the loop."""

from array import array
from typing import TYPE_CHECKING, Any

import numpy as np

from morl_agents.policy import Policy
from morl_envs import task
from morl_envs.arrays import Floats, Ints

if TYPE_CHECKING:
    from morl_agents.online.base import OnlineAgent


class Episode:
    """Ask `act` for each action and `report` what followed. Callbacks get it once it is over.

    It ends by itself on termination, on truncation and at the horizon. Several may be open at once.
    """

    def __init__(
        self, agent: "OnlineAgent", observation: Any, preference: Floats | None, action_mask: Any
    ) -> None:
        self.agent, self.preference = agent, preference
        self.steps = 0
        self.over = False
        self._experience = experience = agent._experience
        self._states = experience.states
        self._key_of, self._familiar = experience.states.key_of, experience.familiar
        self._state = self._meet(self._key_of(observation), True, action_mask)
        self._table: Ints = agent._episode_table(preference)
        experience.starts[self._state] += 1
        experience.version += 1
        self._masked = action_mask is not None
        # Typed buffers, which become NumPy arrays far sooner than lists do.
        self._pairs, self._outcomes, self._rewards = array("q"), array("q"), array("d")
        self._recorded = 0

    @property
    def policy(self) -> Policy:
        """The policy that the agent chose for this episode; the explorer's latest."""
        return Policy(self._table, self._experience)

    @property
    def returns(self) -> Floats:
        """The discounted sum (d,) of the rewards so far."""
        rewards = np.array(self._rewards).reshape(self.steps, self._experience.n_objectives)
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
            raise ValueError(
                f"action {action!r} is not allowed in state {self._states[self._state]!r}"
            )
        self._advance(index, observation, reward, terminated, action_mask)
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

    def _advance(
        self, action: int, observation: Any, reward: Any, terminated: bool, mask: Any
    ) -> None:
        experience = self._experience
        paid = task.reward_list(reward, experience.n_objectives)
        key = self._key_of(observation)
        reached = self._familiar.get(key)
        if reached is None or mask is not None:
            reached = self._meet(key, not terminated, mask)
            self._masked |= mask is not None
        self._rewards.fromlist(paid)
        self._outcomes.append(2 * reached + 1 if terminated else 2 * reached)
        self._pairs.append(self._state * experience.n_actions + action)
        self._state = reached
        self.steps += 1

    def _meet(self, key: Any, live: bool, mask: Any) -> int:
        experience = self._experience
        allowed = None if mask is None or not live else task.action_mask(mask, experience.n_actions)
        state = experience.meet(key, live, allowed)
        if live:
            self._familiar[key] = state
        return state

    def _record(self) -> None:
        """Hand the transitions since the last call to the agent."""
        first, last, d = self._recorded, self.steps, self._experience.n_objectives
        if first < last:
            self._recorded = last
            pairs = np.frombuffer(self._pairs[first:last], np.int64)
            outcomes = np.frombuffer(self._outcomes[first:last], np.int64)
            rewards = np.frombuffer(self._rewards[first * d : last * d]).reshape(-1, d)
            self.agent._absorb(pairs, outcomes, rewards, np.arange(first, last), self.preference)

    def _require_open(self) -> None:
        if self.over:
            raise ValueError("this episode is over; call begin_episode for the next")
