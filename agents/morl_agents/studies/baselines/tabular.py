"""The tabular agents of morl-baselines: GPI-LS and OLS with Dyna, and Pareto Q-learning."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from morl_agents.studies.baselines.base import (
    DETERMINISTIC_ONLY,
    LinearSupport,
    MorlBaseline,
    Remembering,
    best_of_several,
)
from morl_agents.studies.learner import Context
from morl_agents.studies.spec import Settings
from morl_envs._support.arrays import Floats, Ints
from morl_envs.simulation.policy import Policy


class GPILSDyna(LinearSupport):
    path = "multi_policy_moqlearning.mp_mo_q_learning.MPMOQLearning"
    view = "integers"
    length_setting = "timesteps_per_iteration"
    train_settings = (*LinearSupport.train_settings, length_setting)
    fixed = ("scalarization",)
    algorithm: Settings = {"weight_selection_algo": "gpi-ls", "use_gpi_policy": True, "dyna": True}  # noqa: RUF012
    # Tables start at 0 and freeze when their iteration ends. Where returns are negative, one that
    # froze too early looks best for ever, which fewer and longer iterations can cure.
    alternatives: tuple[Settings, ...] = (
        {"initial_epsilon": 0.1},
        {"learning_rate": 0.1, "iterations": 5},
        {"iterations": 8},
    )

    def build(self, context: Context, settings: Settings) -> None:
        super().build(context, settings)
        changed = {
            k: settings[k] for k, own in self.algorithm.items() if settings.get(k, own) != own
        }
        self.variant = ", ".join(f"{name} = {value}" for name, value in changed.items()) or None

    def _defaults(self) -> Settings:
        # Those of the authors' benchmark on deep sea treasure, and else their example's rate.
        return self.algorithm | {
            "learning_rate": 1.0 if self.context.deterministic else 0.3,
            "initial_epsilon": 1.0,
            "final_epsilon": 0.1,
            "epsilon_decay_steps": min(self.context.budget.total, 100_000),
            "iterations": 20,
        }

    def train(self) -> None:
        arguments = self._evaluation_arguments()
        with self._corners_played_once():
            for length in self._iteration_lengths():
                self.agent.train(length, timesteps_per_iteration=length, **arguments)

    def choose(self, seen: Any, w: Floats) -> Ints:
        agent, (states, which) = self.agent, np.unique(seen, axis=0, return_inverse=True)
        unseen = np.zeros((agent.action_dim, agent.reward_dim))
        tables = [[p.q_table.get(tuple(state), unseen) for p in agent.policies] for state in states]
        values = np.array(tables)[which.ravel()]
        if agent.use_gpi_policy:
            return best_of_several(values, w)
        # Without GPI it follows the one policy whose measured return suits the preference best.
        measured = np.array(agent.linear_support.ccs or [np.zeros(agent.reward_dim)])
        followed = (w @ measured.T).argmax(axis=1)
        weights = np.array([policy.weights for policy in agent.policies])[followed]
        actions: Ints = np.einsum(
            "mad,md->ma", values[np.arange(len(w)), followed], weights
        ).argmax(1)
        return actions

    def save(self, folder: Path) -> None:
        """The library cannot save this agent, so each policy's weights and table are written."""
        policies = [
            {"weights": p.weights, "states": list(p.q_table), "q": list(p.q_table.values())}
            for p in self.agent.policies
        ]
        _write_json(folder, policies)


class OLSDyna(GPILSDyna):
    """The same tables, with optimistic linear support in place of GPI."""

    algorithm: Settings = {"weight_selection_algo": "ols", "use_gpi_policy": False, "dyna": True}  # noqa: RUF012
    alternatives = (
        {"initial_epsilon": 0.1},
        {"learning_rate": 0.1, "iterations": 8},
        {"learning_rate": 0.1, "iterations": 4},
    )


class PQL(MorlBaseline):
    path = "pareto_q_learning.pql.PQL"
    view = "integers"
    train_settings = ("action_eval",)
    pareto = scheduled = True
    alternatives = (
        {"action_eval": "pareto_cardinality"},
        {"final_epsilon": 0.5},
        {"final_epsilon": 1.0},
    )

    def build(self, context: Context, settings: Settings) -> None:
        super().build(context, settings)
        self.caveat = None if context.deterministic else DETERMINISTIC_ONLY
        with context.make_env(simulator=True) as env:
            self._start = self.see(env.reset(seed=0)[0], 0)

    def _defaults(self) -> Settings:
        if self.context.reference is None:
            raise ValueError("PQL needs a reference point; give the environment a reference")
        decay = max(1, self.context.budget.total // 2)
        return {"ref_point": self.context.reference, "epsilon_decay_steps": decay}

    def train(self) -> None:
        self.agent.train(self.context.budget.total, eval_env=None, **self._training)

    def choose(self, seen: Any, w: Floats) -> Ints:
        """PQL has no action for a preference, so take the tried one with the best vector."""
        states = np.ravel_multi_index(tuple(seen.T), self.agent.env_shape)
        actions = np.zeros(len(w), np.int64)
        for state in np.unique(states).tolist():
            owners, vectors, _ = self._offers(state)
            if (tried := self.agent.counts[state, owners] > 0).any():
                # Among equally good vectors, prefer one that is not dominated: it surely arrives.
                utilities = (w[states == state] + 1e-9) @ vectors[tried].T
                actions[states == state] = owners[tried][utilities.argmax(axis=1)]
        return actions

    def pareto_policies(self) -> list[Policy]:
        targets = sorted(self.agent.get_local_pcs(self._state(self._start)))
        return [Remembering(self.see, np.array(target), self._track) for target in targets]

    def save(self, folder: Path) -> None:
        """The library cannot save this agent, so its three tables are written."""
        agent = self.agent
        sets = [list(map(sorted, by_action)) for by_action in agent.non_dominated]
        tables = {"counts": agent.counts, "avg_reward": agent.avg_reward, "non_dominated": sets}
        _write_json(folder, tables)

    def _track(self, seen: Any, step: int, reward: Any, aim: Floats) -> tuple[int, Floats]:
        """Like the library's `track_policy`: follow the vector nearest to what is left to earn."""
        owners, vectors, futures = self._offers(self._state(seen))
        nearest = np.abs(vectors - aim).sum(axis=1).argmin()
        return owners[nearest], futures[nearest]

    def _state(self, seen: Any) -> int:
        return int(np.ravel_multi_index(seen, self.agent.env_shape))

    def _offers(self, state: int) -> tuple[Ints, Floats, Floats]:
        """Each vector of a state's Q-sets: its action, itself, and its part after this step."""
        sets = self.agent.non_dominated[state]
        owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        futures = np.array([future for futures in sets for future in futures])
        return owners, self.agent.avg_reward[state, owners] + self.agent.gamma * futures, futures


def _write_json(folder: Path, content: Any) -> None:
    (folder / "agent.json").write_text(json.dumps(content, default=lambda array: array.tolist()))
