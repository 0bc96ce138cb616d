"""GPI-LS from morl-baselines: tabular with Dyna, and deep."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

from morl_agents.studies.baselines.base import Context, require
from morl_agents.studies.baselines.morl import MorlBaseline
from morl_agents.studies.baselines.morl_deep import DeepBaseline
from morl_envs._support.arrays import Floats, Ints


class _LinearSupport(MorlBaseline):
    """Alternates training for one preference with episodes that choose the next preference.

    The budget counts those episodes too, and the library does not. So before each iteration its
    step count is set to the true one, which moves its ε, and the iteration is sized to fit.
    """

    def _iteration_lengths(self, setting: str) -> Iterator[int]:
        """The training steps of each iteration: as `setting` fixes them, or a share of the rest."""
        context, fixed = self._context, self._training.get(setting)
        iterations, evaluation = self._training["iterations"], 0
        # Where evaluation takes most of the budget, fewer iterations beat empty ones.
        shortest = max(1, context.steps // (4 * iterations))
        while True:
            before = context.steps_taken()
            share = (context.steps - before - evaluation * (iterations - 1)) // iterations
            length = fixed or max(shortest, share)
            self.agent.global_step = before
            yield length
            iterations, evaluation = max(1, iterations - 1), context.steps_taken() - before - length

    def _evaluation_arguments(self) -> dict[str, Any]:
        return {
            "eval_env": self._make_env(evaluation=True),
            "ref_point": None,
            # The library plays five, but these steps count against the budget.
            "num_eval_episodes_for_front": self._training.get(
                "num_eval_episodes_for_front", 1 if self._context.deterministic else 2
            ),
            # These weights are only logged, and a hundred take seconds to spread.
            "num_eval_weights_for_front": self.agent.reward_dim,
        }

    @contextmanager
    def _corners_played_once(self) -> Iterator[None]:
        """To rank n corners the library plays all n of them n times, with one unchanged policy."""
        module = require("morl_baselines.multi_policy.linear_support.linear_support", "baselines")
        evaluate, known = module.policy_evaluation_mo, {}

        def remembered(agent: Any, env: Any, w: Floats, rep: int) -> Any:
            if (key := (agent.global_step, w.tobytes())) not in known:
                known[key] = evaluate(agent, env, w, rep=rep)
            return known[key]

        with mock.patch.object(module, "policy_evaluation_mo", remembered):
            yield


class GPILSDyna(_LinearSupport):
    path = "multi_policy_moqlearning.mp_mo_q_learning.MPMOQLearning"
    view = "integers"
    train_settings = ("iterations", "timesteps_per_iteration", "num_eval_episodes_for_front")
    fixed = ("scalarization",)
    # Tables start at 0 and freeze when their iteration ends. Where returns are negative, one that
    # froze too early looks best for ever, which fewer iterations or doing without GPI can cure.
    alternatives = (
        {"initial_epsilon": 0.1},
        {"learning_rate": 0.1, "iterations": 5},
        {
            "learning_rate": 0.1,
            "iterations": 8,
            "use_gpi_policy": False,
            "weight_selection_algo": "ols",
        },
    )

    def _defaults(self, context: Context) -> dict[str, Any]:
        # Those of the authors' benchmark on deep sea treasure, and else their example's rate.
        return {
            "weight_selection_algo": "gpi-ls",
            "use_gpi_policy": True,
            "dyna": True,
            "learning_rate": 1.0 if context.deterministic else 0.3,
            "initial_epsilon": 1.0,
            "final_epsilon": 0.1,
            "epsilon_decay_steps": min(context.steps, 100_000),
            "iterations": 20,
        }

    def train(self) -> None:
        arguments = self._evaluation_arguments()
        with self._corners_played_once():
            for length in self._iteration_lengths("timesteps_per_iteration"):
                self.agent.train(length, timesteps_per_iteration=length, **arguments)

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        policies, unseen = (
            self.agent.policies,
            np.zeros((self.agent.action_dim, len(preferences.T))),
        )
        values = np.array(
            [[p.q_table.get(tuple(seen), unseen) for p in policies] for seen in observations]
        )
        if self.agent.use_gpi_policy:
            return _best_of_several(values, preferences)
        # Without GPI it follows the one policy whose measured return suits the preference best.
        weights = np.array([policy.weights for policy in policies])
        greedy = np.einsum("mkad,kd->kma", values, weights).argmax(axis=2)
        measured = np.array(self.agent.linear_support.ccs or [np.zeros(len(preferences.T))])
        actions: Ints = greedy[(preferences @ measured.T).argmax(axis=1)]
        return actions


class GPILS(_LinearSupport, DeepBaseline):
    path = "gpi_pd.gpi_pd.GPILS"
    train_settings = (
        *("iterations", "timesteps_per_iter"),
        *("num_eval_episodes_for_front", "weight_selection_algo"),
    )
    # Without its prioritised replay, GPILS raises at the first update.
    fixed = ("dyna", "gpi_pd", "per")
    alternatives = (*DeepBaseline.alternatives, {"gradient_updates": 4, "net_arch": [64, 64]})

    def _defaults(self, context: Context) -> dict[str, Any]:
        return super()._defaults(context) | {
            "target_net_update_freq": 200,
            "gradient_updates": 1,
            # Until this step the library makes one update, whatever `gradient_updates` says.
            "dynamics_rollout_starts": 0,
            "iterations": 10,
        }

    def train(self) -> None:
        lengths = self._iteration_lengths("timesteps_per_iter")
        train_iteration = self.agent.train_iteration

        def fitted_iteration(**arguments: Any) -> None:
            train_iteration(**arguments | {"total_timesteps": next(lengths)})

        self.agent.train_iteration = fitted_iteration
        with self._corners_played_once():
            # This allows an iteration for every step. The environment ends them at the budget.
            self.agent.train(
                total_timesteps=self._context.steps,
                timesteps_per_iter=1,
                weight_selection_algo=self._training.get("weight_selection_algo", "gpi-ls"),
                checkpoints=False,
                **self._evaluation_arguments(),
            )

    def actions(self, observations: Sequence[Any], steps: Ints, preferences: Floats) -> Ints:
        if not self.agent.use_gpi:
            return self._greedy(self.agent.q_nets, observations, preferences)
        seen = np.array(observations, np.float32)
        values = [
            self._values(self.agent.q_nets[0], seen, np.tile(weights.numpy(), (len(seen), 1)))
            for weights in self.agent.weight_support
        ]
        return _best_of_several(np.stack(values, axis=1), preferences)


def _best_of_several(values: Floats, preferences: Floats) -> Ints:
    """Generalised policy improvement: actions (n, m) from k policies' values (m, k, A, d)."""
    n_actions, n_objectives = values.shape[2:]
    best = [(preferences @ row.reshape(-1, n_objectives).T).argmax(axis=1) for row in values]
    actions: Ints = np.stack(best, axis=1) % n_actions
    return actions
