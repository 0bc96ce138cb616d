"""The tabular agents of morl-baselines: GPI-LS with Dyna, and Pareto Q-learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from morl_agents.baselines.base import Context
from morl_agents.baselines.morl import MorlBaseline
from morl_envs._support.arrays import Floats, Ints


def evaluation_episodes(context: Context) -> int:
    """Fewer than the library's five for each evaluation, since these steps count too."""
    return 1 if context.deterministic else 2


def best_of_several(values: Floats, preferences: Floats) -> Ints:
    """Generalised policy improvement: actions (n, m) from k policies' values (m, k, A, d)."""
    n_actions, n_objectives = values.shape[2:]
    best = [(preferences @ row.reshape(-1, n_objectives).T).argmax(axis=1) for row in values]
    actions: Ints = np.stack(best, axis=1) % n_actions
    return actions


class GPILSDyna(MorlBaseline):
    path = "multi_policy_moqlearning.mp_mo_q_learning.MPMOQLearning"
    view = "integers"
    train_settings = ("timesteps_per_iteration", "num_eval_episodes_for_front")
    fixed = ("use_gpi_policy", "scalarization")

    def _defaults(self, context: Context) -> dict[str, Any]:
        return {
            "weight_selection_algo": "gpi-ls",
            "use_gpi_policy": True,
            "dyna": True,
            "learning_rate": 0.3,
            "initial_epsilon": 1.0,
            "final_epsilon": 0.1,
            "epsilon_decay_steps": context.steps,
            "timesteps_per_iteration": max(1, context.steps // 20),
            "num_eval_episodes_for_front": evaluation_episodes(context),
        }

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        unseen = np.zeros((self.agent.action_dim, self.agent.reward_dim))
        values = [
            [policy.q_table.get(tuple(observation), unseen) for policy in self.agent.policies]
            for observation in observations
        ]
        return best_of_several(np.array(values), preferences)


class PQL(MorlBaseline):
    path = "pareto_q_learning.pql.PQL"
    view = "integers"
    train_settings = ("action_eval",)
    caveat = "assumes a deterministic environment, which this is not"

    def _defaults(self, context: Context) -> dict[str, Any]:
        return {"ref_point": context.reference, "epsilon_decay_steps": context.steps}

    def _train_arguments(self) -> dict[str, Any]:
        return {"total_timesteps": self._context.steps, "eval_env": None}

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        """PQL has no action for a preference, so take the tried one with the best vector."""
        # Among equally good vectors, prefer one that is not dominated: the other may never arrive.
        weights = preferences + 1e-9
        actions = np.zeros((len(preferences), len(observations)), np.int64)
        for column, observation in enumerate(observations):
            state = int(np.ravel_multi_index(observation, self.agent.env_shape))
            offers = [
                (action, vector)
                for action in np.flatnonzero(self.agent.counts[state])
                for vector in self.agent.get_q_set(state, action)
            ]
            if offers:
                owners, vectors = map(np.array, zip(*offers, strict=True))
                actions[:, column] = owners[(weights @ vectors.T).argmax(axis=1)]
        return actions
