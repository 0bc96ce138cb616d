"""Any finite environment as a generative model."""

from typing import Any

import gymnasium as gym
import numpy as np

from morl_envs._support import checks
from morl_envs._support.arrays import Floats
from morl_envs._support.errors import Message, Option, TooLargeError
from morl_envs.counts.empirical import empirical_model
from morl_envs.counts.experience import Experience
from morl_envs.model.index import Index
from morl_envs.model.momdp import MOMDP
from morl_envs.simulation import workers
from morl_envs.simulation.clocks import with_own_limit
from morl_envs.simulation.sandbox import Restore, Sandbox, Save
from morl_envs.simulation.simulator import MAX_SAMPLES, MultinomialSimulator, Simulator
from morl_envs.simulation.snapshot import SnapshotEnv
from morl_envs.simulation.stepping import SteppingSimulator
from morl_envs.wrappers import declarations, stack
from morl_envs.wrappers.tabular_env import TabularEnv


class GenerativeModel(gym.Wrapper[Any, Any, Any, Any]):
    """Samples any state-action pair, through all of the wrappers of `env`.

    `reset` and `step` go on working, and sampling disturbs neither an episode in progress nor its
    random generators. A `TabularEnv` is sampled by multinomial. Any other environment is restored
    and stepped, as it was when sampling began, and its states are discovered from its resets.

    Args:
        env: an environment with finite observations and actions.
        seed: fixes every sample.
        max_states: refuse more reachable states than this. By default memory is the limit,
            unless the observations have no bounds (20,000) or leave them (2,000).
        save: `save(env)` returns the state, where that is not in Python attributes.
        restore: `restore(env, state)` brings it back.
        check: replay a sample of steps to confirm that restoring works and that the
            observation is the whole state, and raise `SimulationError` if not.

    Raises:
        ValueError: a space is not finite.
        SimulationError: a standard wrapper makes outcomes depend on the history.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        seed: int | np.random.Generator | None = None,
        *,
        max_states: int | None = None,
        save: Save | None = None,
        restore: Restore | None = None,
        check: bool = True,
    ) -> None:
        declarations.check_env(env)
        super().__init__(env)
        if (save is None) != (restore is None):
            raise ValueError("save and restore go together; give both or neither")
        if max_states is not None:
            max_states = checks.whole_number("max_states", max_states)
        if check:
            stack.require_markov(env, tested=True)
        self._states = Index.of_observations(env.observation_space)
        self._actions = Index.of_actions(env.action_space)
        self._last_step = declarations.own_horizon(env)
        self.rng = rng = np.random.default_rng(seed)
        self.simulator: Simulator
        if save is None and (tabular := plain_tabular_env(env)) is not None:
            if tabular.model.n_states > (max_states or np.inf):
                raise TooLargeError(
                    Message(
                        f"the environment has {tabular.model.n_states:,} states, more than "
                        f"max_states={max_states:,}; raise ",
                        Option("max_states"),
                    )
                )
            self.simulator = MultinomialSimulator(tabular.sampler, rng)
        else:
            restorable = SnapshotEnv(env, Sandbox(env, rng, save, restore))
            self.simulator = SteppingSimulator(restorable, max_states, check)

    @property
    def steps(self) -> int:
        """Every transition drawn so far, for discovery and checks too."""
        return self.simulator.steps

    def sample(self, observation: Any, action: Any, step: int = 0) -> tuple[Any, Floats, bool]:
        """One draw of what follows an action.

        Args:
            observation: the state to start from.
            action: as the environment takes it.
            step: it matters only where the rewards of a `TabularEnv` depend on it.

        Returns:
            The next observation, the reward (d,), and whether the episode terminated.

        Raises:
            ValueError: the state cannot be reached, or the action is not in its space.
        """
        if type(step) is not int or step:
            step = checks.whole_number("step", step, 0, self._last_step and self._last_step - 1)
        try:
            move = self._actions.find(action)
        except ValueError:
            move = -1
        if move < 0:
            raise ValueError(f"action {action!r} is not in {self.action_space}")
        if self._states.fixed:
            observation = self._states.keys[self._states.find(observation)]
        return self.simulator.sample(observation, move, step)

    def estimate(
        self,
        samples: int = 100,
        gamma: float | None = None,
        horizon: float | None = None,
        *,
        jobs: int | None = None,
        scheduler: Any = None,
    ) -> MOMDP:
        """The empirical model from `samples` fresh draws of every pair of every reachable state.

        Args:
            samples: of each pair.
            gamma: by default the environment's own; failing that 0.99, or 1 with a horizon
                that is given or declared.
            horizon: by default the step at which episodes end, if there is one. `math.inf` says
                that the problem goes on.
            jobs: step the environment in so many processes; -1 uses every core. The model is the
                same for any number.
            scheduler: step it on a Dask cluster, given by its address or its `Client`.

        Returns:
            The model. Unreached states of a Discrete space are marked terminal.

        Raises:
            SimulationError: the environment cannot be restored, hides part of its state, or
                ends its episodes before `horizon`.
            TooLargeError: it has more than `max_states` states, or than memory holds.
        """
        samples = checks.whole_number("samples", samples, 1, MAX_SAMPLES)
        task = declarations.task_of(self.env, self.simulator.n_objectives, gamma, horizon)
        experience = Experience(
            Index(self._states.form), self._actions, len(task.objectives), task.reward_steps
        )
        with (
            workers.started(jobs, scheduler) as pool,
            self.simulator.run(task.gamma, task.horizon, workers=pool),
        ):
            task = with_own_limit(task, self.simulator.own_limit)
            self.simulator.fill(experience, samples)
        nothing = np.zeros(len(task.objectives))
        return empirical_model(
            experience, task.gamma, task.horizon, task.objectives, nothing, sources=task.sources
        )


def plain_tabular_env(env: gym.Env[Any, Any]) -> TabularEnv | None:
    """The `TabularEnv` inside, if `env` plays exactly its model."""
    *wrappers, inner = stack.layers(env)
    plain = isinstance(inner, TabularEnv) and type(inner).step is TabularEnv.step
    return inner if plain and all(map(stack.is_transparent, wrappers)) else None
