"""One episode of an online agent, whether `learn` plays it or a loop of the user's own."""

from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.core.training import TrainingEpisode
from morl_agents.policy import TablePolicy
from morl_envs._support.arrays import Bools, Floats, Ints
from morl_envs.counts.experience import Experience
from morl_envs.counts.transitions import Transitions, packed_reward
from morl_envs.simulation.draws import DrawWatcher
from morl_envs.simulation.play import Step
from morl_envs.simulation.policy import allowed_or_first
from morl_envs.wrappers.masks import allowed_actions

# Each step pays for this many operations of planning, or a large model would plan at every step.
_PLANNING_PER_STEP = 200_000
# Watching a step for draws costs many steps, so it goes on only while it finds pairs that draw
# nothing. After that a pair is watched once it has shown one outcome this many times.
_WATCHING_CREDIT, _VISITS_TO_LOOK_SURE = 8, 16


class Episode(TrainingEpisode):
    """Ask `act` for each action and `report` what followed. Callbacks get it once it is over.

    `OnlineAgent.begin_episode` makes one. It ends by itself on termination, on truncation and at
    the horizon. Several may be open at once.

    Args:
        agent: who plans it and learns from it.
        observation: its first.
        preference: its w, or None for an agent that needs none.
        action_mask: that of the first observation, or None.

    Attributes:
        state: the index of the current state.
        is_planned: whether the plan knows that state.
        action: the index of the action that was last chosen.
        uses: for `choose_action`, how often each pair has been taken since the last plan.
        doubled: the pairs whose uses have reached their visits before it, and so outdated it.
    """

    is_planned: bool
    _visits: Ints
    """Those of the states that the plan knows."""

    def __init__(
        self, agent: Any, observation: Any, preference: Floats | None, action_mask: Any
    ) -> None:
        super().__init__(agent, preference)
        self._experience: Experience = agent.experience
        actions = self._experience.actions
        self._moves, self._n_actions = actions.keys if actions.fixed else actions, len(actions)
        self._length, self._plans_again = agent.episode_length, agent.plans_again
        self._choose = agent.choose_action if self._plans_again else Episode.planned_action
        self._key_of, self._is_masked = self._experience.states.key_of, False
        allowed = None if action_mask is None else self._read(action_mask)
        self.state = self._experience.add_state(self._key_of(observation), True, allowed)
        self.action = 0
        self.uses: dict[tuple[int, int], int] = {}
        self.doubled: set[tuple[int, int]] = set()
        self._rows: list[int] = []
        """For each step, the five whole numbers of `Transitions`."""
        self._rewards: list[bytes] = []
        self._n_flushed = 0
        self._plan()
        self._experience.add_starts(self.state)

    @property
    def policy(self) -> TablePolicy:
        """The policy that the agent last planned for this episode."""
        return TablePolicy(self._table, self._experience, self.agent)

    @property
    def transitions(self) -> Transitions:
        """The steps so far."""
        return self._steps_from(0)

    @property
    def returns(self) -> Floats:
        """The discounted sum (d,) of the rewards so far."""
        total: Floats = self.agent.gamma ** np.arange(self.steps) @ self.transitions.reward
        return total

    def act(self) -> Any:
        """The action for the current observation.

        Returns:
            An action, as the environment takes it.

        Raises:
            ValueError: the episode is over.
        """
        self._require_open()
        return self(None)

    def report(
        self,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: bool = False,
        truncated: bool = False,
        action_mask: Any = None,
    ) -> None:
        """Say what followed an action. To stop an episode for reasons of your own, call `end`.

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
        self.action = self._experience.actions.find(action)
        if self.action < 0 or not self._experience.allowed[self.state, self.action]:
            state = self._experience.states[self.state]
            raise ValueError(f"action {action!r} is not allowed in state {state!r}")
        # At the horizon, the user's loop may only be saying that the episode is over.
        cut_off = bool(truncated) and self.steps + 1 < self._length
        outcome = reward, observation, action_mask, bool(terminated), bool(truncated), cut_off
        self.record(Step(0, self, self.steps, None, None, action, *outcome))
        if terminated or truncated or self.steps == self._length:
            self.end()

    def planned_action(self) -> int:
        """The index of the plan's action for the current state and step.

        Returns:
            The first allowed action, where the plan lacks the state or its action is not allowed.
        """
        action: int = self._table.item(self.steps, self.state) if self.is_planned else 0
        if self._is_masked and 0 <= action < self._n_actions:
            return allowed_or_first(action, self._experience.allowed[self.state])
        return action

    def can_afford_a_plan(self) -> bool:
        """Whether the steps since the last plan have paid for another, at the model's size."""
        work = (len(self._experience.counts.count) + self._experience.visits.size) * self._length
        return bool(work <= (self.steps - self._n_flushed) * _PLANNING_PER_STEP)

    def plan_again(self) -> None:
        """Let the agent observe the steps so far, and ask its `plan_episode` anew."""
        self.flush()
        self._plan()

    def __call__(self, observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
        action = self._choose(self)
        if not 0 <= action < self._n_actions:
            raise ValueError(f"the agent chose the action {action}; use 0 to {self._n_actions - 1}")
        if self._is_masked:
            action = allowed_or_first(action, self._experience.allowed[self.state])
        self.action = action
        return self._moves[action]

    def record(self, step: Step) -> None:
        experience, pair = self._experience, (self.state, self.action)
        mask, terminated = step.next_action_mask, step.terminated
        packed = packed_reward(step.reward, experience.n_objectives)
        allowed = None if mask is None or terminated else self._read(mask)
        key = self._key_of(step.next_observation)
        self.state = experience.add_state(key, not terminated, allowed)
        self._rows += self.steps, pair[0], pair[1], self.state, terminated
        self._rewards.append(packed)
        self.steps += 1

        if self._plans_again:
            self.uses[pair] = uses = self.uses.get(pair, 0) + 1
            if not self.is_planned or uses >= self._visits.item(pair):
                self.doubled.add(pair)
        self.is_planned = self.state < len(self._visits)
        if step.cut_off and not terminated:
            self.agent.evidence.add_cut_off(self.steps)

    def flush(self) -> None:
        first, self._n_flushed = self._n_flushed, self.steps
        if first < self.steps:
            steps = self._steps_from(first)
            self.agent.evidence.screen(steps, is_at_limit=self.steps == self._length)
            self.agent.observe(steps, self.preference)

    def _plan(self) -> None:
        self._table = checked_plan(self.agent, self.preference)
        self.is_planned = True
        self.uses, self.doubled, self._visits = {}, set(), self._experience.visits

    def _read(self, mask: Any) -> Bools:
        self._is_masked = True
        return allowed_actions(mask, self._experience.actions)

    def _steps_from(self, first: int) -> Transitions:
        columns = np.array(self._rows[5 * first :], np.int64).reshape(-1, 5).T.copy()
        rewards = np.frombuffer(bytearray().join(self._rewards[first:]))
        return Transitions(
            columns[0], columns[1], columns[2], columns[3], columns[4].astype(np.bool_),
            rewards.reshape(-1, self._experience.n_objectives),
        )  # fmt: skip

    def _require_open(self) -> None:
        if self.over:
            raise ValueError("this episode is over; call begin_episode for the next")


def checked_plan(agent: Any, w: Floats | None) -> Ints:
    """What the agent's `plan_episode` gives, as actions (H, S)."""
    table = np.asarray(agent.plan_episode(w))
    shape = agent.episode_length, agent.experience.n_states
    if table.dtype.kind not in "iu" or table.shape not in (shape, shape[1:]):
        raise ValueError(
            f"plan_episode must return integer actions of shape (H, S) = {shape}, or (S,) for "
            f"every step alike; it returned {table.dtype} of shape {table.shape}"
        )
    return table if table.ndim == 2 else np.broadcast_to(table, shape)


class WatchedEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Notes in an experience the pairs, and the reset, that are seen to draw no random number.

    Attributes:
        episode: the open one, which says what pair a step is of.
    """

    episode: Episode

    def __init__(self, env: gym.Env[Any, Any], experience: Experience) -> None:
        super().__init__(env)
        self._experience, self._watcher = experience, DrawWatcher(env)
        self._settled: set[tuple[int, int]] = set()
        self._credit, self._reset_is_settled = _WATCHING_CREDIT, experience.start_drew_nothing

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._reset_is_settled or seed is not None:
            return self.env.reset(seed=seed, options=options)
        result, drew = self._watcher.reset(options=options)
        self._reset_is_settled = True
        self._experience.start_drew_nothing |= not drew
        return result

    def step(self, action: Any) -> Any:
        pair = self.episode.state, self.episode.action
        if pair in self._settled or not self._is_worth_watching(pair):
            return self.env.step(action)
        result, drew = self._watcher.step(action)
        self._settled.add(pair)
        self._credit += -1 if drew else 4
        if not drew:
            self._experience.add_drew_nothing(*pair)
        return result

    def _is_worth_watching(self, pair: tuple[int, int]) -> bool:
        experience = self._experience
        if self._credit <= 0 and experience.visits.item(pair) < _VISITS_TO_LOOK_SURE:
            return False
        offsets, row = experience.counts.offsets, pair[0] * experience.n_actions + pair[1]
        has_varied = offsets[row + 1] - offsets[row] > 1
        # One step's draws say nothing of the others' where rewards depend on the step.
        if has_varied or experience.drew_nothing[pair] or experience.reward_steps > 1:
            self._settled.add(pair)
        return pair not in self._settled
