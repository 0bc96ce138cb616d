"""The Pareto methods of morl-baselines: Pareto Q-learning and Pareto conditioned networks."""

from collections.abc import Sequence
from typing import Any

import moocore
import numpy as np

from morl_agents.studies.baselines.base import BatchPolicy, Context, ParetoPolicies
from morl_agents.studies.baselines.morl import MorlBaseline
from morl_envs._support.arrays import Floats, Ints

_DETERMINISTIC_ONLY = "assumes a deterministic environment, and this is not known to be one"


class PQL(MorlBaseline):
    path = "pareto_q_learning.pql.PQL"
    view = "integers"
    train_settings = ("action_eval",)
    caveat = _DETERMINISTIC_ONLY
    pareto = True
    alternatives = (
        {"action_eval": "pareto_cardinality"},
        {"final_epsilon": 0.5},
        {"final_epsilon": 1.0},
    )

    def _defaults(self, context: Context) -> dict[str, Any]:
        if context.reference is None:
            raise ValueError("PQL needs a reference point; give the environment a reference")
        return {"ref_point": context.reference, "epsilon_decay_steps": max(1, context.steps // 2)}

    def train(self) -> None:
        self.agent.train(self._context.steps, eval_env=None, **self._training)

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        """PQL has no action for a preference, so take the tried one with the best vector."""
        # Among equally good vectors, prefer one that is not dominated: the other may never arrive.
        weights = preferences + 1e-9
        actions = np.zeros((len(preferences), len(observations)), np.int64)
        for column, observation in enumerate(observations):
            state = self._state(observation)
            owners, vectors, _ = self._offers(state)
            if (tried := self.agent.counts[state, owners] > 0).any():
                actions[:, column] = owners[tried][(weights @ vectors[tried].T).argmax(axis=1)]
        return actions

    def pareto_policies(self, start: Any) -> ParetoPolicies:
        targets = np.array(sorted(self.agent.get_local_pcs(self._state(start))))
        return ParetoPolicies(targets, list(map(self._tracking, targets)))

    def _tracking(self, target: Floats) -> BatchPolicy:
        """Like the library's `track_policy`: follow the vector nearest to what is left to earn."""
        aims: dict[int, Floats] = {}

        def policy(observations: Sequence[Any], step: int, rewards: Floats) -> Ints:
            actions = np.zeros(len(observations), np.int64)
            for episode, observation in enumerate(observations):
                owners, vectors, futures = self._offers(self._state(observation))
                nearest = np.abs(vectors - (aims[episode] if step else target)).sum(axis=1).argmin()
                actions[episode], aims[episode] = owners[nearest], futures[nearest]
            return actions

        return policy

    def _state(self, observation: Any) -> int:
        return int(np.ravel_multi_index(observation, self.agent.env_shape))

    def _offers(self, state: int) -> tuple[Ints, Floats, Floats]:
        """Each vector of a state's Q-sets: its action, itself, and its part after this step."""
        sets = self.agent.non_dominated[state]
        owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        futures = np.array([future for futures in sets for future in futures])
        return owners, self.agent.avg_reward[state, owners] + self.agent.gamma * futures, futures


class PCN(MorlBaseline):
    """Learns to reach a commanded return. Its commands are the best episodes that it has kept."""

    path = "pcn.pcn.PCN"
    view = "one-hot"
    train_settings = (
        *("num_er_episodes", "num_step_episodes", "num_model_updates"),
        *("max_return", "max_buffer_size"),
    )
    caveat = _DETERMINISTIC_ONLY
    pareto = True
    takes_preferences = False
    alternatives = (
        {"scaling_factor": 1.0},
        {"scaling_factor": 0.02},
        {"learning_rate": 1e-2, "num_er_episodes": 200, "max_buffer_size": 200},
    )

    def _defaults(self, context: Context) -> dict[str, Any]:
        # Those of the library's example. Its own bound of 100 would clip larger returns.
        return {"device": "cpu", "scaling_factor": 0.1, "max_buffer_size": 50, "max_return": np.inf}

    def _construct(self, env: Any, **settings: Any) -> Any:
        scale, size = settings.pop("scaling_factor"), env.reward_space.shape[0] + 1
        if np.shape(scale) not in ((), (size,)):
            raise ValueError(
                f"scaling_factor must be one number, or {size}: one an objective, then the steps'"
            )
        return self._class(env, np.ones(size) * scale, **settings)

    def train(self) -> None:
        # Even with no log, it saves its network and plays its front for one, up to 1,000 times.
        self.agent.save = lambda: None
        self.agent.evaluate = lambda *arguments, **keywords: (None, None, None)
        self.agent.train(self._context.steps, eval_env=None, ref_point=None, **self._training)

    def pareto_policies(self, start: Any) -> ParetoPolicies:
        episodes = [transitions for _, _, transitions in self.agent.experience_replay]
        commands = [(*steps[0].reward, len(steps)) for steps in episodes]
        no_command = [(0.0,) * self.agent.reward_dim + (self._context.horizon,)]
        table = np.unique(commands or no_command, axis=0)
        table = table[moocore.is_nondominated(table[:, :-1], maximise=True, keep_weakly=True)]
        return ParetoPolicies(table[:, :-1], [self._commanded(row[:-1], row[-1]) for row in table])

    def _commanded(self, target: Floats, horizon: float) -> BatchPolicy:
        """Like the library's `evaluate`: each step takes its reward off the command."""
        desired = target

        def policy(observations: Sequence[Any], step: int, rewards: Floats) -> Ints:
            nonlocal desired
            desired = (desired if step else target) - rewards
            if step:
                desired = np.minimum(desired, self._training["max_return"])
            steps_left = np.full((len(rewards), 1), max(horizon - step, 1.0))
            inputs = (np.array(part, np.float32) for part in (observations, desired, steps_left))
            with self._torch.no_grad():
                actions: Ints = (
                    self.agent.model(*map(self._torch.from_numpy, inputs)).argmax(1).numpy()
                )
            return actions

        return policy
