"""The deep agents of morl-baselines: Envelope Q-learning and GPI-LS."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_agents.baselines.base import Context
from morl_agents.baselines.morl import MorlBaseline
from morl_agents.baselines.morl_tabular import best_of_several, evaluation_episodes
from morl_agents.baselines.networks import for_each_pair
from morl_envs._support.arrays import Floats, Ints


class _Deep(MorlBaseline):
    view = "one-hot"

    def _defaults(self, context: Context) -> dict[str, Any]:
        # The library's four layers of 256 and fixed 1% exploration are for far larger budgets.
        return {
            "device": "cpu",
            "net_arch": [64, 64],
            "batch_size": 32,
            "learning_rate": 1e-3,
            "buffer_size": min(context.steps + 1, 1_000_000),
            "target_net_update_freq": 100,
            "initial_epsilon": 1.0,
            "final_epsilon": 0.05,
            "epsilon_decay_steps": max(1, context.steps // 2),
        }

    def _values(self, network: Any, seen: Any, weights: Any) -> Any:
        """Vector action values (rows, A, d), without dropout."""
        network.eval()
        with self._torch.no_grad():
            values = network(self._torch.from_numpy(seen), self._torch.from_numpy(weights))
        network.train()
        return values.numpy()

    def _greedy(
        self, networks: Sequence[Any], observations: Sequence[Any], preferences: Floats
    ) -> Ints:
        def choose(seen: Any, weights: Any) -> Any:
            values = np.min([self._values(network, seen, weights) for network in networks], axis=0)
            return np.einsum("bad,bd->ba", values, weights).argmax(axis=1)

        return for_each_pair(choose, observations, preferences)


class Envelope(_Deep):
    path = "envelope.envelope.Envelope"

    def _defaults(self, context: Context) -> dict[str, Any]:
        return super()._defaults(context) | {"homotopy_decay_steps": context.steps}

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        return self._greedy([self.agent.q_net], observations, preferences)


class GPILS(_Deep):
    path = "gpi_pd.gpi_pd.GPILS"
    train_settings = ("timesteps_per_iter", "num_eval_episodes_for_front", "weight_selection_algo")
    # Without its prioritised replay, GPILS raises at the first update.
    fixed = ("dyna", "gpi_pd", "per")

    def _defaults(self, context: Context) -> dict[str, Any]:
        return super()._defaults(context) | {
            "gradient_updates": 1,
            "timesteps_per_iter": max(1, context.steps // 10),
            "num_eval_episodes_for_front": evaluation_episodes(context),
        }

    def _train_arguments(self) -> dict[str, Any]:
        return super()._train_arguments() | {"checkpoints": False}

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        if not self.agent.use_gpi:
            return self._greedy(self.agent.q_nets, observations, preferences)
        seen = np.array(observations, np.float32)
        values = [
            self._values(self.agent.q_nets[0], seen, np.tile(weights.numpy(), (len(seen), 1)))
            for weights in self.agent.weight_support
        ]
        return best_of_several(np.stack(values, axis=1), preferences)
