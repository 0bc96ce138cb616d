"""The neural agents of morl-baselines: Envelope, GPI-LS, GPI-PD, CAPQL and PCN."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import gymnasium as gym
import moocore
import numpy as np

from morl_agents.studies.baselines.base import (
    DETERMINISTIC_ONLY,
    LinearSupport,
    MorlBaseline,
    Remembering,
    best_of_several,
)
from morl_agents.studies.learner import Context, Lineup
from morl_agents.studies.spec import Settings, check_names
from morl_envs._support import checks
from morl_envs._support.arrays import Floats, Ints
from morl_envs.simulation.policy import Policy


class _Deep(MorlBaseline):
    view = "one-hot"
    alternatives: tuple[Settings, ...] = (
        {"learning_rate": 1e-3},
        {"learning_rate": 1e-3, "net_arch": [64, 64], "batch_size": 32},
    )

    def _defaults(self) -> Settings:
        return {"device": "cpu", "buffer_size": min(self.context.budget.total + 1, 1_000_000)}

    def _epsilon_schedule(self) -> Settings:
        """That of the library's examples, scaled to the budget."""
        decay = max(1, self.context.budget.total // 2)
        return {"initial_epsilon": 1.0, "final_epsilon": 0.05, "epsilon_decay_steps": decay}

    def _output(self, network: Any, *inputs: Any, method: str = "forward") -> Any:
        """What a network gives for arrays, without dropout."""
        network.eval()
        with self._torch.no_grad():
            tensors = (self._torch.from_numpy(np.array(part, np.float32)) for part in inputs)
            output = getattr(network, method)(*tensors)
        network.train()
        return output.numpy()

    def _greedy(self, networks: list[Any], seen: Any, w: Floats) -> Ints:
        values = np.min([self._output(network, seen, w) for network in networks], axis=0)
        actions: Ints = np.einsum("mad,md->ma", values, w).argmax(axis=1)
        return actions

    def _draw_preferences(self, n: int) -> Floats:
        return np.array([self.context.draw_preference(self.agent.np_random) for _ in range(n)])

    def save(self, folder: Path) -> None:
        self.agent.save(save_dir=str(folder), filename="agent", save_replay_buffer=False)


class Envelope(_Deep):
    path = "envelope.envelope.Envelope"
    scheduled = True
    alternatives = (*_Deep.alternatives, {"max_grad_norm": 1.0})

    def _defaults(self) -> Settings:
        steps = self.context.budget.total
        own = {
            "batch_size": 64,
            "max_grad_norm": 0.1,
            "target_net_update_freq": int(np.clip(steps // 100, 100, 1000)),
            "homotopy_decay_steps": max(1, steps // 10),
        }
        return super()._defaults() | self._epsilon_schedule() | own

    def train(self) -> None:
        def random_weights(dim: int, n: int, **_: Any) -> Floats:
            drawn = self._draw_preferences(n)
            return drawn[0] if n == 1 else drawn

        # It trains on the preferences that are scored, and not on its own Gaussian ones.
        with mock.patch.object(self._module, "random_weights", random_weights):
            steps = self.context.budget.total
            self.agent.train(steps, num_eval_weights_for_front=self.agent.reward_dim)

    def choose(self, seen: Any, w: Floats) -> Ints:
        return self._greedy([self.agent.q_net], seen, w)


class GPILS(LinearSupport, _Deep):
    """The library has one class for Discrete actions, and another for continuous ones."""

    path = "gpi_pd.gpi_pd.GPILS"
    continuous_path = "gpi_pd.gpi_pd_continuous_action.GPILSContinuousAction"
    action_spaces = (gym.spaces.Discrete, gym.spaces.Box)
    length_setting = "timesteps_per_iter"
    train_settings = (*LinearSupport.train_settings, length_setting, "weight_selection_algo")
    # Without its prioritised replay, the library raises at the first update.
    fixed = ("dyna", "gpi_pd", "per")
    alternatives = (*_Deep.alternatives, {"gradient_updates": 4, "net_arch": [64, 64]})

    def build(self, context: Context, settings: Settings) -> None:
        super().build(context, settings)
        selection = self._training["weight_selection_algo"]
        check_names("weight_selection_algo", [str(selection)], ("gpi-ls", "ols"))
        if selection == "ols":
            self.variant = "with OLS"

    def _adapt_to(self, env: gym.Env[Any, Any]) -> None:
        self._is_continuous = isinstance(env.action_space, gym.spaces.Box)
        if self._is_continuous:
            self._use(self.continuous_path)

    def _defaults(self) -> Settings:
        shared = super()._defaults() | {"iterations": 10, "weight_selection_algo": "gpi-ls"}
        if self._is_continuous:
            return shared
        return shared | self._epsilon_schedule() | {"target_net_update_freq": 200}

    def train(self) -> None:
        lengths = self._iteration_lengths()
        train_iteration = self.agent.train_iteration

        def fitted_iteration(**arguments: Any) -> None:
            train_iteration(**arguments | {"total_timesteps": next(lengths)})

        self.agent.train_iteration = fitted_iteration
        # The library turns GPI on while it ranks corners, and the budget may end there.
        keeping_gpi = mock.patch.object(self.agent, "use_gpi", self._uses_gpi)
        with self._corners_played_once(), keeping_gpi:
            # This allows an iteration for every step. The environment ends them at the budget.
            self.agent.train(
                total_timesteps=self.context.budget.total,
                timesteps_per_iter=1,
                weight_selection_algo=self._training["weight_selection_algo"],
                checkpoints=False,
                **self._evaluation_arguments(),
            )

    def choose(self, seen: Any, w: Floats) -> Any:
        agent = self.agent
        if self._is_continuous:
            if self._uses_gpi:
                return np.array(list(map(agent.eval, seen, w)))
            return self._output(agent.policy, seen, w)
        if not self._uses_gpi:
            return self._greedy(agent.q_nets, seen, w)
        support = [np.tile(weights.numpy(), (len(seen), 1)) for weights in agent.weight_support]
        values = [self._output(agent.q_nets[0], seen, weights) for weights in support]
        return best_of_several(np.stack(values, axis=1), w)

    def _construct(self, env: Any, **settings: Any) -> Any:
        agent = super()._construct(env, **settings)
        self._uses_gpi = agent.use_gpi
        return agent


class GPIPD(GPILS):
    """GPI-LS with a learned model. The library tells that model when an episode ends."""

    path = "gpi_pd.gpi_pd.GPIPD"
    continuous_path = "gpi_pd.gpi_pd_continuous_action.GPIPDContinuousAction"
    given = ("the rule for ending",)

    def build(self, context: Context, settings: Settings) -> None:
        # That rule reads the environment's own observations.
        super().build(context, settings | {"observation_scale": 1.0})
        cure = 'use "morl-baselines/gpi-ls", or "morl-baselines/gpi-ls-dyna" where it is finite'
        if context.finite:
            raise ValueError(f"its model is for continuous observations; {cure}")
        try:
            self._module.ModelEnv(None, self.agent.env.spec.id)
        except NotImplementedError:
            raise ValueError(f"the library has no rule for ending this problem; {cure}") from None

    def check(self, settings: Settings, known_rewards: bool, pareto: bool) -> None:
        super().check(settings, known_rewards, pareto)
        if "observation_scale" in settings:
            raise ValueError(
                "its rule for ending needs true observations; remove observation_scale"
            )

    def _construct(self, env: Any, **settings: Any) -> Any:
        # With Discrete actions the library wants a function of the step, which no spec can hold.
        if "dynamics_train_freq" in settings and not self._is_continuous:
            period = checks.whole_number("dynamics_train_freq", settings["dynamics_train_freq"])
            settings["dynamics_train_freq"] = lambda step: period
        return super()._construct(env, **settings)


class CAPQL(_Deep):
    path = "capql.capql.CAPQL"
    action_spaces = (gym.spaces.Box,)
    alternatives = (*_Deep.alternatives, {"alpha": 0.05})

    def train(self) -> None:
        def sample(n: int) -> Any:
            return self._torch.from_numpy(self._draw_preferences(n)).float()

        # Its own preferences lie within 22.5° of equal weights, and it is scored on all.
        sampler = SimpleNamespace(sample=sample)
        with mock.patch.object(self._module, "WeightSamplerAngle", return_value=sampler):
            steps, d = self.context.budget.total, self.agent.reward_dim
            self.agent.train(steps, None, None, num_eval_weights_for_front=d)

    def choose(self, seen: Any, w: Floats) -> Any:
        return self._output(self.agent.policy, seen, w, method="get_action")


class PCN(_Deep):
    """Learns to reach a commanded return. Its commands are the best episodes that it has kept."""

    path = "pcn.pcn.PCN"
    train_settings = (
        *("num_er_episodes", "num_step_episodes", "num_model_updates"),
        *("max_return", "max_buffer_size"),
    )
    pareto = True
    alternatives = (
        {"scaling_factor": 1.0},
        {"scaling_factor": 0.02},
        {"learning_rate": 1e-2, "num_er_episodes": 200, "max_buffer_size": 200},
    )

    def build(self, context: Context, settings: Settings) -> None:
        super().build(context, settings)
        self.caveat = None if context.deterministic else DETERMINISTIC_ONLY
        self._save = self.agent.save

    def _defaults(self) -> Settings:
        # Those of the library's example. Its own bound of 100 would clip larger returns.
        return {"device": "cpu", "scaling_factor": 0.1, "max_buffer_size": 50, "max_return": np.inf}

    def _construct(self, env: Any, **settings: Any) -> Any:
        scale, size = settings.pop("scaling_factor"), env.reward_dim + 1
        if np.shape(scale) not in ((), (size,)):
            raise ValueError(
                f"scaling_factor must be one number, or {size}: one an objective, then the steps'"
            )
        return self._class(env, np.ones(size) * scale, log=False, **settings)

    def train(self) -> None:
        # Even with no log, it saves its network and plays its front for one, up to 1,000 times.
        self.agent.save = lambda: None
        self.agent.evaluate = lambda *arguments, **keywords: (None, None, None)
        self.agent.train(self.context.budget.total, None, None, **self._training)

    def policy(self, w: Floats) -> Lineup:
        """For each preference, the command with the best weighted return."""
        policies = self.pareto_policies()
        return Lineup([policies[best] for best in (w @ self._commands()[:, :-1].T).argmax(axis=1)])

    def pareto_policies(self) -> list[Policy]:
        return [Remembering(self.see, command, self._obey) for command in self._commands()]

    def save(self, folder: Path) -> None:
        self._save(filename="agent", save_dir=str(folder))

    def _commands(self) -> Floats:
        """(k, d + 1): the return and the length of each non-dominated episode in its buffer."""
        episodes = [transitions for _, _, transitions in self.agent.experience_replay]
        commands = [(*steps[0].reward, len(steps)) for steps in episodes]
        no_command = [(0.0,) * self.agent.reward_dim + (self.context.episode_limit,)]
        table = np.unique(commands or no_command, axis=0)
        kept: Floats = table[
            moocore.is_nondominated(table[:, :-1], maximise=True, keep_weakly=True)
        ]
        return kept

    def _obey(self, seen: Any, step: int, reward: Any, command: Floats) -> tuple[int, Floats]:
        """Like the library's `evaluate`: each step takes its reward off the command."""
        if step:
            left = command[:-1] - reward * self._scales.get("reward_scale", 1.0)
            left = np.minimum(left, self._training["max_return"])
            command = np.append(left, max(command[-1] - 1, 1.0))
        scores = self._output(self.agent.model, [seen], [command[:-1]], [command[-1:]])
        return scores.argmax(), command
