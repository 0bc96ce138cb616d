"""The frequencies in some of a log's folds, and the values of policies under them.

Arrays over time have T rows: one for each step of a horizon, and otherwise a single one.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from morl_agents.offline.folds import CUT_OFF, ENDED, N_FOLDS, SURVIVED, Folds, sums_by
from morl_envs._support.arrays import Bools, Floats
from morl_envs.planning.planners import graphs
from morl_envs.planning.planners.linear import solve_chain


class Question(NamedTuple):
    """What is valued."""

    gamma: float
    horizon: int | None
    start: Floats
    """(S,), the start distribution."""
    n_starts: float
    """The episodes that it is estimated from; infinite if it was declared."""
    w: Floats
    """(d,), the preference, negated for objectives that are minimised."""


class Sample:
    """The rows of the `chosen` folds, by default all.

    Attributes:
        rows: (S, A), how many there are of each pair.
        transitions: (S, A), the rows that show what followed. Only pairs with some are modelled.
        mix: (S, A), the share of each such action in a state's rows; all 0 if it has none.
    """

    def __init__(
        self,
        folds: Folds,
        n_actions: int,
        question: Question,
        chosen: Sequence[int] = range(N_FOLDS),
    ) -> None:
        self._folds, self.question, n_states = folds, question, len(question.start)
        self._shape, size = (n_states, n_actions), n_states * n_actions
        kept = np.isin(folds.cells[:, 0], chosen)
        _, state, action, outcome = folds.cells[kept].T
        pair, rows, reward = state * n_actions + action, folds.rows[kept], folds.reward[kept]

        def count(mask: Any) -> Floats:
            return np.bincount(pair, rows * mask, size).astype(float)

        total, ended, went_on = count(True), count(outcome == ENDED), count(outcome >= 0)
        self.transitions = (ended + went_on).reshape(self._shape)
        self.rows = total.reshape(self._shape)
        self._reward = sums_by(pair, rows[:, None] * reward, size) / np.maximum(total, 1)[:, None]
        taken = self.rows * (self.transitions > 0)
        self.mix: Floats = taken / np.maximum(taken.sum(axis=1, keepdims=True), 1)

        # A last row that ended is a transition, and one that survived is not. Leaving the
        # survivors out would overstate endings, so they are shared among the next states seen.
        survived = count(outcome == SURVIVED) * (went_on > 0)
        weight = rows * np.where(outcome >= 0, 1 + (survived / np.maximum(went_on, 1))[pair], 1)
        whole = outcome > CUT_OFF
        self._pair, self._outcome = pair[whole], outcome[whole]
        self._chance = weight[whole] / (ended + went_on + survived)[self._pair]
        self._cell_reward = reward[whole] @ question.w
        self._can_end = (ended > 0).reshape(self._shape)

        kept = np.isin(folds.pairs[:, 0], chosen)
        _, state, action = folds.pairs[kept].T
        scatter = folds.scatter[kept] @ question.w @ question.w
        self._scatter = np.bincount(state * n_actions + action, np.maximum(scatter, 0), size)

    def only(self, fold: int) -> "Sample":
        return Sample(self._folds, self._shape[1], self.question, [fold])

    def without(self, fold: int) -> "Sample":
        others = [k for k in range(N_FOLDS) if k != fold]
        return Sample(self._folds, self._shape[1], self.question, others)

    @cached_property
    def logged_values(self) -> Floats:
        """`values` of the logged mix."""
        return self.values(self.mix)

    def values(self, policy: Floats) -> Floats:
        """The returns (T + 1, S, d) of probabilities (S, A) or (T, S, A), from each step on.

        A state that no row leaves is worth as much as the worst state, and no more than ending.
        """
        gamma, horizon, start, _, w = self.question
        unknown = ~self.mix.any(axis=1)
        if horizon is None:
            chain, rewards = self._chain(policy)
            solved = solve_chain(gamma * chain, np.column_stack([rewards, unknown]))
            known, reaches_unknown = solved[:, :-1], solved[:, -1:]
            return np.stack([known + reaches_unknown * known[(known @ w).argmin()]] * 2)
        values = np.zeros((horizon + 1, len(start), len(w)))
        for step, (chain, rewards) in reversed(list(enumerate(self._chains(policy)))):
            values[step] = rewards + gamma * (chain @ values[step + 1])
            values[step, unknown] = values[step, (values[step] @ w).argmin()]
        return values

    def occupancy(self, policy: Floats) -> Floats:
        """The expected discounted visits (T, S, A) to each pair."""
        gamma, horizon, start, *_ = self.question
        if horizon is None:
            visits = solve_chain(gamma * self._chain(policy)[0].T, start[:, None]).T
        else:
            steps = [start]
            for chain, _ in self._chains(policy)[:-1]:
                steps.append(gamma * (steps[-1] @ chain))
            visits = np.array(steps)
        return np.maximum(visits, 0)[..., None] * policy

    def advantages(self, *terms: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
        """The mean and the variance, over each pair's rows, of a sum of weighted advantages.

        A term is weights (T, S, A) and values V (T + 1, S, d). It gives a row the sum over t of
        weights[t, s, a] (r + γ V[t + 1, s'] − V[t, s]).

        Returns:
            The mean (S, A, d) by objective, and the variance (S, A) for the preference.
        """
        gamma, w = self.question.gamma, self.question.w
        size, pair = len(self._reward), self._pair
        onward = np.zeros((len(pair), len(w)))
        here, scale = np.zeros((*self._shape, len(w))), np.zeros(size)
        for weights, values in terms:
            for step, weight in enumerate(weights):
                then = np.vstack([values[step + 1], np.zeros(len(w))])  # ENDED finds the last row.
                onward += gamma * weight.ravel()[pair, None] * then[self._outcome]
                here += weight[..., None] * values[step, :, None]
                scale += weight.ravel()
        mean = scale[:, None] * self._reward + sums_by(pair, self._chance[:, None] * onward, size)

        cell = scale[pair] * self._cell_reward + onward @ w
        cell -= np.bincount(pair, self._chance * cell, size)[pair]
        variance = scale**2 * self._scatter / np.maximum(self.rows.ravel(), 1)
        variance += np.bincount(pair, self._chance * cell**2, size)
        return mean.reshape(here.shape) - here, variance.reshape(self._shape)

    def endless(self, policy: Floats) -> Bools:
        """With no discount and no horizon, the states among which a policy circles for ever."""
        if self.question.gamma < 1 or self.question.horizon:
            return np.zeros(len(policy), np.bool_)
        can_end = np.asarray((self._can_end & (policy > 0)).any(axis=1) | ~self.mix.any(axis=1))
        return graphs.closed_classes(self._moves(policy), can_end) >= 0

    def _chain(self, policy: Floats) -> tuple[Any, Floats]:
        """A policy's moves (S, S) and rewards (S, d). It stops where it would circle for ever."""
        policy = policy * ~self.endless(policy)[:, None]
        rewards = np.einsum("sa,sad->sd", policy, self._reward.reshape(*self._shape, -1))
        return self._moves(policy), rewards

    def _chains(self, policy: Floats) -> list[tuple[Any, Floats]]:
        if policy.ndim == 2:
            return [self._chain(policy)] * (self.question.horizon or 1)
        return [self._chain(row) for row in policy]

    def _moves(self, policy: Floats) -> Any:
        chance = policy.ravel()[self._pair] * self._chance
        on, (n_states, n_actions) = (chance > 0) & (self._outcome >= 0), self._shape
        places = self._pair[on] // n_actions, self._outcome[on]
        return sparse.csr_array((chance[on], places), shape=(n_states, n_states))
