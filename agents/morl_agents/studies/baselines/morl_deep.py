"""What the deep Q-learners of morl-baselines share, and Envelope Q-learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_agents.studies.baselines.base import Context
from morl_agents.studies.baselines.morl import MorlBaseline
from morl_agents.studies.baselines.networks import for_each_pair
from morl_envs._support.arrays import Floats, Ints


class DeepBaseline(MorlBaseline):
    view = "one-hot"
    alternatives: tuple[dict[str, Any], ...] = (
        {"learning_rate": 1e-3},
        {"learning_rate": 1e-3, "net_arch": [64, 64], "batch_size": 32},
    )

    def _defaults(self, context: Context) -> dict[str, Any]:
        # Those of the library's examples, with their schedules scaled to the budget.
        return {
            "device": "cpu",
            "buffer_size": min(context.steps + 1, 1_000_000),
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


class Envelope(DeepBaseline):
    path = "envelope.envelope.Envelope"
    alternatives = (*DeepBaseline.alternatives, {"max_grad_norm": 1.0})

    def _defaults(self, context: Context) -> dict[str, Any]:
        return super()._defaults(context) | {
            "batch_size": 64,
            "max_grad_norm": 0.1,
            "target_net_update_freq": int(np.clip(context.steps // 100, 100, 1000)),
            "homotopy_decay_steps": max(1, context.steps // 10),
        }

    def train(self) -> None:
        self.agent.train(self._context.steps, num_eval_weights_for_front=self.agent.reward_dim)

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        return self._greedy([self.agent.q_net], observations, preferences)
