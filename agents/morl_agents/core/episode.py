"""One episode of an online agent, whoever runs the loop."""

from typing import Any, Protocol

import numpy as np

from morl_agents.core.clock import Clock
from morl_agents.core.watched_env import WatchedEnv
from morl_agents.policy import Policy
from morl_envs._support.arrays import Floats, Ints
from morl_envs.counts.experience import Experience
from morl_envs.counts.steps import action_mask, packed_reward
from morl_envs.counts.transitions import Transitions


class Learner(Protocol):
    """What an episode needs of its agent."""

    episodes: int
    horizon: int
    gamma: float

    @property
    def experience(self) -> Experience: ...

    @property
    def hidden_clock(self) -> Clock: ...

    def plan_episode(self, w: Any) -> Ints: ...

    def observe(self, transitions: Transitions, w: Floats | None) -> None: ...


class Episode:
    """Ask `act` for each action and `report` what followed. Callbacks get it once it is over.

    `OnlineAgent.begin_episode` makes one. It ends by itself on termination, on truncation and at
    the horizon. Several may be open at once.

    Args:
        agent: who plans it and learns from it.
        observation: its first.
        preference: its w, or None for an agent that needs none.
        action_mask: that of the first observation, or None.

    Attributes:
        agent: as given.
        preference: as given.
        steps: how many have been taken.
        over: whether it has ended.
    """

    def __init__(
        self, agent: Learner, observation: Any, preference: Floats | None, action_mask: Any
    ) -> None:
        self.agent: Any = agent
        self.preference = preference
        self.steps = 0
        self.over = False
        self._experience = agent.experience
        self._n_actions = agent.experience.n_actions
        self._masked = False
        self._state = self._add_state(observation, True, action_mask)
        self._plan()
        self._experience.add_starts(self._state)
        self._states = [self._state]
        self._actions: list[int] = []
        self._terminated: list[bool] = []
        self._rewards: list[bytes] = []
        self._observed = 0

    @property
    def policy(self) -> Policy:
        """The policy that the agent chose for this episode; the explorer's latest."""
        return Policy(self._table, self._experience, self.agent)

    @property
    def returns(self) -> Floats:
        """The discounted sum (d,) of the rewards so far."""
        total: Floats = self.agent.gamma ** np.arange(self.steps) @ self._transitions(0).reward
        return total

    def act(self) -> Any:
        """The action for the current observation.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the episode is over.
        """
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
        """Say what followed an action.

        Args:
            action: the one that was taken, which need not be the one that `act` advised.
            observation: as `Env.step` returns it.
            reward: likewise.
            terminated: likewise.
            truncated: likewise.
            action_mask: that of the new observation, or None.

        Raises:
            ValueError: the episode is over, the action is not allowed, or the reward is not d
                finite numbers.
        """
        self._require_open()
        index = self._experience.actions.find(action)
        if index < 0 or not self._experience.allowed[self._state, index]:
            state = self._experience.states[self._state]
            raise ValueError(f"action {action!r} is not allowed in state {state!r}")
        self._add_step(index, observation, reward, terminated, action_mask)
        self._end_if_over(terminated, truncated)

    def play(self, env: WatchedEnv, steps: float) -> None:
        """Step `env` until the episode ends, or has had so many `steps`.

        An error leaves the episode open, and what came before it learned.
        """
        steps, terminated, truncated = min(steps, self.agent.horizon), False, False
        try:
            while self.steps < steps and not (terminated or truncated):
                action = self._choose()
                observation, reward, terminated, truncated, info = env.step(self._state, action)
                mask = None if terminated else env.read_mask(info)
                self._add_step(action, observation, reward, terminated, mask)
        except BaseException:
            self.hand_over()
            raise
        self._end_if_over(terminated, truncated)
        self.end()

    def hand_over(self, last: bool = False) -> None:
        """Let the agent observe the steps that it has not yet; `last` if time has run out."""
        first, self._observed = self._observed, self.steps
        if first < self.steps:
            transitions = self._transitions(first)
            self.agent.hidden_clock.screen(transitions, last)
            self.agent.observe(transitions, self.preference)

    def end(self) -> None:
        """Stop here and learn from the episode. Ending twice is harmless."""
        if not self.over:
            self.hand_over()
            self.over = True
            self.agent.episodes += 1

    def _plan(self) -> None:
        self._table = checked_plan(self.agent, self.preference)
        self._n_planned = self._table.shape[1]

    def _choose(self) -> int:
        """The planned action; the first allowed one where the plan has none that is allowed."""
        state = self._state
        action: int = self._table.item(self.steps, state) if state < self._n_planned else 0
        if not 0 <= action < self._n_actions:
            raise ValueError(
                f"plan_episode chose the action {action}; use 0 to {self._n_actions - 1}"
            )
        if self._masked and not (allowed := self._experience.allowed[state])[action]:
            return int(allowed.argmax())
        return action

    def _add_step(
        self, action: int, observation: Any, reward: Any, terminated: bool, mask: Any
    ) -> None:
        packed = packed_reward(reward, self._experience.n_objectives)
        self._state = self._add_state(observation, not terminated, mask)
        self._states.append(self._state)
        self._actions.append(action)
        self._terminated.append(terminated)
        self._rewards.append(packed)
        self.steps += 1

    def _add_state(self, observation: Any, live: bool, mask: Any) -> int:
        if mask is not None and live:
            self._masked, mask = True, action_mask(mask, self._n_actions)
        return self._experience.add_state(self._experience.states.key_of(observation), live, mask)

    def _end_if_over(self, terminated: bool, truncated: bool) -> None:
        last = truncated or self.steps == self.agent.horizon
        if last or terminated:
            self.hand_over(last)
            self.end()

    def _transitions(self, first: int) -> Transitions:
        rewards = np.frombuffer(bytearray().join(self._rewards[first:]))
        return Transitions(
            np.arange(first, self.steps),
            np.array(self._states[first:-1], np.int64),
            np.array(self._actions[first:], np.int64),
            np.array(self._states[first + 1 :], np.int64),
            np.array(self._terminated[first:], np.bool_),
            rewards.reshape(-1, self._experience.n_objectives),
        )

    def _require_open(self) -> None:
        if self.over:
            raise ValueError("this episode is over; call begin_episode for the next")


def checked_plan(agent: Learner, w: Floats | None) -> Ints:
    """What the agent's `plan_episode` gives, as actions (H, S)."""
    table, shape = np.asarray(agent.plan_episode(w)), (agent.horizon, agent.experience.n_states)
    if table.dtype.kind not in "iu" or table.shape not in (shape, shape[1:]):
        raise ValueError(
            f"plan_episode must return integer actions of shape (H, S) = {shape}, or (S,) for "
            f"every step alike; it returned {table.dtype} of shape {table.shape}"
        )
    return table if table.ndim == 2 else np.broadcast_to(table, shape)
