"""Learning, in rounds: take some real steps, fit the model, and plan inside it."""

import math
from typing import Any, NamedTuple

import numpy as np

from morl_agents.continuous.base import ContinuousEpisode
from morl_agents.continuous.neural.actor import Encoder, new_actor_and_critic
from morl_agents.continuous.neural.exploration import Excursion, Novelty, Starts, has_found_nothing
from morl_agents.continuous.neural.model import Model, new_model
from morl_agents.continuous.neural.optimiser import one_thread
from morl_agents.continuous.neural.planner import ROLLOUTS, Planner, rehearse, rollout_length
from morl_agents.continuous.neural.steps import Controls
from morl_envs._support.arrays import Floats
from morl_envs.simulation.play import Step
from morl_envs.simulation.policy import Turn

_ROUNDS, _FEWEST_ROUNDS = 100, 5
# The first steps are random, and the last rounds come after the last step.
_RANDOM_SHARE, _CLOSING_SHARE = 0.05, 0.05
# Imagined steps and updates of the model: for each real step, and the least in a whole run. Below
# _SHORT_RUN steps that least shrinks in proportion, and past _LONG_RUN planning grows as a root.
_IMAGINED, _LEAST_IMAGINED = 220, 5_500_000
_UPDATES, _LEAST_UPDATES = 0.25, 3000
_SHORT_RUN, _LONG_RUN = 5000, 60_000
# The first fit gets so many rounds' updates.
_FIRST_UPDATES = 8
# With less effort than this, a model is too rough to choose among policies.
_EFFORT_TO_REHEARSE = 0.5
# The temperature of the first half of a run, and that at its end.
_HOT, _COLD = 20.0, 1.5
# After this share of a run, the networks' units stay as they are.
_SETTLED = 0.6
# The actor and the critic start afresh at these shares of the run, with thrice the planning.
_RESETS = (0.2, 0.4)
# Until each share of the run: the share of real episodes, and of rollouts, that seek novelty.
_CURIOSITY = ((0.4, 0.8, 0.5), (0.65, 0.3, 0.25), (math.inf, 0.0, 0.0))
# While nothing has been found, these shares hold instead, up to this share of the run.
_SEARCHING, _LAST_SEARCH = (1.0, 0.5), 0.85


class Round(NamedTuple):
    """One fit of the model and one spell of planning, and how to explore after them.

    Attributes:
        updates: of the model.
        imagined: the steps to plan on.
        pace: the share of the full learning rate.
        temperature: the weight of the actor's entropy.
        curious_episodes: the share of real episodes that seek novelty.
        curious_rollouts: likewise of imagined ones.
        is_early: units may still change, and the model gives rare events extra weight.
        resets: the actor and the critic forget what an earlier, poorer model taught them.
        rehearses: the finished actor is tried out in the model.
    """

    updates: int
    imagined: float
    pace: float
    temperature: float
    curious_episodes: float
    curious_rollouts: float
    is_early: bool
    resets: bool
    rehearses: bool


class Schedule(NamedTuple):
    """The rounds that take an agent from `start` steps to `end`.

    One that resumes explores again, but gets only its share of the work of a run of `end` steps,
    and the later part of that run's cooling.
    """

    start: int
    end: int
    effort: float

    @property
    def rounds(self) -> int:
        size = min(1.0, self.effort * min(1.0, self.end / _SHORT_RUN) * 3)
        return max(_FEWEST_ROUNDS, round(_ROUNDS * size * (1 - self.start / self.end)))

    def due(self, k: int) -> float:
        """The steps after which round k comes; infinite past the last."""
        if k >= self.rounds:
            return math.inf
        first = max(self.start, math.ceil(_RANDOM_SHARE * self.end))
        closing = math.ceil(_CLOSING_SHARE * self.rounds)
        return first + (self.end - first) * min(1.0, k / (self.rounds - closing))

    def round(self, k: int, is_searching: bool) -> Round:
        done, new = k / self.rounds, 1 - self.start / self.end
        age, span = 1 - new * (1 - done), new / self.rounds
        paid_for = min(self.end, math.sqrt(self.end * _LONG_RUN))
        least = min(1.0, self.end / _SHORT_RUN)
        updates = self.effort * span * max(_UPDATES * self.end, least * _LEAST_UPDATES)
        imagined = self.effort * span * max(_IMAGINED * paid_for, least * _LEAST_IMAGINED)
        resets = any(age - span < share - 1e-9 <= age for share in _RESETS)
        episodes, rollouts = next(shares for until, *shares in _CURIOSITY if done < until)
        if is_searching and done < _LAST_SEARCH:
            episodes, rollouts = _SEARCHING
        return Round(
            updates=math.ceil(updates * (_FIRST_UPDATES if age == 0 else 1)),
            imagined=imagined * (3 if resets else 1),
            pace=min(1.0, 0.03 + 2 * (1 - done)),
            temperature=_HOT * (_COLD / _HOT) ** max(0.0, 2 * age - 1),
            curious_episodes=episodes,
            curious_rollouts=rollouts,
            is_early=age < _SETTLED,
            resets=resets,
            rehearses=k == self.rounds - 1 and self.effort * least >= _EFFORT_TO_REHEARSE,
        )


class Learning:
    """One call of `NeuralExplorer.learn`. It trains that agent's networks between real steps."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.controls = agent, Controls(agent._actions)
        self.actor = agent._actor_over(agent._actor)
        start, end = agent._span
        self._schedule = Schedule(start, end, agent.effort)
        n, d = agent._bounds[0].size, len(agent.objectives)
        agent._model = agent._model or new_model(n, self.controls, d, agent.rng)
        self._model = Model(agent._model, agent._sizes, self.controls, d, end)
        self._planner = Planner(agent._actor, agent._critic, agent.rng)
        self._curious = _CURIOSITY[0][1]
        self.novelty: Novelty | None = None
        if agent._rounds_done or self._schedule.start:
            self.novelty = Novelty(agent.replay, self.controls, agent._tilings)
            self._curious = self._round(max(0, agent._rounds_done - 1)).curious_episodes

    def begin(self, turn: Turn) -> "_Episode":
        excursion = Excursion(self.actor, self._curious, self.agent.rng)
        return _Episode(self, turn, excursion)

    def catch_up(self) -> None:
        """Take the rounds that are due."""
        agent = self.agent
        while agent.steps >= self._schedule.due(agent._rounds_done):
            agent._cache.clear()
            with one_thread():
                self._take(self._round(agent._rounds_done))
            agent._rounds_done += 1

    def _round(self, k: int) -> Round:
        return self._schedule.round(k, has_found_nothing(self.agent.replay))

    def _take(self, plan: Round) -> None:
        agent, replay, rng = self.agent, self.agent.replay, self.agent.rng
        if plan.is_early:
            agent._encoder = (*Encoder.fitted(replay.point),)
            agent._scales = replay.typical_returns(agent.gamma)
        if plan.resets:
            sizes = replay.point.shape[1], self.controls, len(agent.objectives)
            agent._actor, agent._critic = new_actor_and_critic(*sizes, rng)
            self._planner = Planner(agent._actor, agent._critic, rng)
        self.actor = actor = agent._actor_over(agent._actor)
        self._curious = plan.curious_episodes
        self.novelty = novelty = Novelty(replay, self.controls, agent._tilings)

        self._model.study(replay, actor.encoder, rescale=plan.is_early)
        starts = Starts(replay, self._model.events, novelty, actor.clock.reach, rng)
        self._model.fit(plan.updates, plan.pace, starts.rare if plan.is_early else None, rng)
        self._planner.review(actor, replay)
        curious = plan.curious_rollouts if agent.exploration == "novelty" else 0.0
        for _ in range(max(1, round(plan.imagined / (ROLLOUTS * rollout_length(actor.clock))))):
            batch = starts.draw(ROLLOUTS, actor, curious)
            self._planner.improve(actor, self._model, batch, novelty, plan.temperature, plan.pace)
        agent._rehearsed = rehearse(actor, self._model, replay, rng) if plan.rehearses else None


class _Episode(ContinuousEpisode):
    """A real episode, whose steps go to the replay as they are taken."""

    def __init__(self, learning: Learning, turn: Turn, excursion: Excursion) -> None:
        super().__init__(learning.agent)
        self._learning, self._turn, self._excursion = learning, turn, excursion
        self._is_random = self.agent.exploration == "random"
        if not self._is_random:
            turn.horizon = min(turn.horizon or math.inf, excursion.longest)

    def __call__(self, observation: Any, last_reward: Any = None, action_mask: Any = None) -> Any:
        learning = self._learning
        self._point = self.point_of(observation).astype(np.float32)
        self._allowed = learning.controls.allowed(action_mask)
        if self._is_random:
            self._choice = self._excursion.any_choice(self._allowed)
        else:
            situation = self._point, self._allowed, self.steps
            self._choice = self._excursion.choose(learning.actor, learning.novelty, *situation)
            if self._excursion.is_stuck(self._point):
                self._turn.horizon = self.steps + 1
        return learning.controls.action(self._choice)

    def keep(self, step: Step, reward: Floats, next_point: Floats) -> None:
        agent, learning = self.agent, self._learning
        if not step.step:
            self._first_row = agent.steps
        next_allowed = learning.controls.allowed(step.next_action_mask)
        before = self._first_row, step.step, self._point, self._allowed, self._choice
        agent._latest.append((*before, reward, next_point, next_allowed, step.terminated))

        length = step.step + 1
        if step.truncated and length != self._turn.horizon and agent._cut_off_at is None:
            agent._cut_off_at = length
        elif length > (agent._cut_off_at or math.inf):
            agent._cut_off_at = 0
        if learning.novelty is not None:
            learning.novelty.count(self._point, self._choice)
        learning.catch_up()
