"""The sparse, immutable model of a finite decision problem with several objectives."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from morl_envs._support import checks
from morl_envs._support.arrays import Bools, Floats, frozen, offsets_of, row_sums
from morl_envs._support.memory import require_memory
from morl_envs.model.outcomes import (
    SUM_TOLERANCE,
    Outcomes,
    index_columns,
    normalized,
    outcomes_of_matrix,
)


class MOMDP:
    """A multi-objective Markov decision process with S states, A actions and d objectives.

    Args:
        transitions: (S, A, S), SciPy-sparse (S * A, S) with row `s * A + a`, or a list with a
            sparse (S, S) matrix for each action.
        rewards: (S, A, d), or (H, S, A, d) where they depend on the step.
        initial: a state, or a distribution (S,).
        terminal: states that end an episode, as indices or a mask. Their rows are ignored.
        allowed: an (S, A) mask. The rows of other pairs are ignored.
        gamma: the discount. 1 with no horizon is legal where the answer is finite.
        horizon: the most steps in an episode.
        objectives: a name for each objective.
        minimize: objectives of which less is better, by name or index. Rewards and returns keep
            their own signs, and a preference w values a return v at `w @ (signs * v)`.
        states: labels, or observations, by index.
        actions: likewise.
        rewards_are_means: the rewards are random and only their means are known. That is enough
            for every question about expected returns, and not for one about a single episode's.
        sources: where settings came from, for results to quote, as `{"start": "the first row"}`.

    Raises:
        ValueError: a shape is wrong, a row is no distribution, or a reward is not finite.
    """

    outcomes: Outcomes
    rewards: Floats
    """The expected reward of each pair."""
    initial: Floats
    terminal: Bools
    allowed: Bools
    gamma: float
    horizon: int | None
    objectives: tuple[str, ...]
    signs: Floats
    states: Sequence[Any]
    actions: Sequence[Any]
    rewards_are_means: bool
    sources: Mapping[str, str]

    def __init__(
        self,
        transitions: Any,
        rewards: ArrayLike,
        initial: Any = 0,
        terminal: ArrayLike = (),
        allowed: ArrayLike | None = None,
        gamma: float = 1.0,
        horizon: float | None = None,
        objectives: Iterable[str] | None = None,
        *,
        minimize: Iterable[int | str] = (),
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        rewards_are_means: bool = False,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        table = checks.float_array("rewards", rewards)
        if table.ndim not in (3, 4) or not table.size:
            raise ValueError(
                f"rewards has shape {table.shape}; give (S, A, d), or (H, S, A, d) where they "
                "depend on the step (for one objective, d is 1)"
            )
        n_states, n_actions, n_objectives = table.shape[-3:]
        names = checks.objective_names(objectives, n_objectives)
        self.__dict__.update(
            rewards=table,
            rewards_are_means=bool(rewards_are_means),
            sources={str(name): str(source) for name, source in (sources or {}).items()},
            objectives=names,
            signs=checks.objective_signs(minimize, names),
            gamma=checks.number("gamma", gamma, 0, 1),
            horizon=_horizon_of(horizon, table),
            states=_labels_of("states", states, n_states),
            actions=_labels_of("actions", actions, n_actions),
            terminal=_terminal_mask(terminal, n_states),
            allowed=_allowed_mask(allowed, (n_states, n_actions)),
        )
        self.__dict__.update(initial=_start_distribution(initial, self.states))
        self._check_actions()
        if not isinstance(transitions, Outcomes):
            transitions = outcomes_of_matrix(transitions, n_states, n_actions)
        outcomes = normalized(transitions, self.playable.ravel(), self._name_pair)
        if self.terminal.any():
            ends = outcomes.terminated | self.terminal[outcomes.next_state]
            outcomes = outcomes._replace(terminated=ends)
        if outcomes.reward is not None:
            weighted = np.moveaxis(outcomes.reward * outcomes.probability[:, None], -2, 0)
            means = row_sums(outcomes.offsets, weighted)
            # Rewards that cancel must give exactly 0, or rounding would count as a gain.
            means[np.abs(means) < 4e-16 * row_sums(outcomes.offsets, np.abs(weighted))] = 0.0
            table[:] = np.moveaxis(means, 0, -2).reshape(table.shape)
        self._check_rewards()
        self.__setstate__({"outcomes": outcomes})

    @classmethod
    def from_outcomes(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike | None = None,
        *,
        initial: Any = 0,
        gamma: float = 1.0,
        horizon: float | None = None,
        objectives: Iterable[str] | None = None,
        minimize: Iterable[int | str] = (),
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> Self:
        """The general form: a row for each outcome, whose reward and termination are its own.

        A pair with no row is not allowed, and a state with no row is terminal: only terminating
        outcomes may enter it.

        Args:
            state: (n,) indices, or labels, which are numbered as they appear.
            action: (n,), likewise.
            next_state: (n,), in the terms of `state`.
            probability: (n,). Those of each pair sum to 1.
            reward: (n, d), or (H, n, d) where it depends on the step.
            terminated: (n,), whether the outcome ends the episode. By default none does.
            initial: a state, or a distribution (S,).
            gamma: the discount.
            horizon: the most steps in an episode.
            objectives: a name for each objective.
            minimize: objectives of which less is better, by name or index.
            states: labels by index, which also fix the number of states.
            actions: likewise.
            sources: where settings came from.

        Returns:
            The model.

        Raises:
            ValueError: as the constructor, or a state with no row is entered.
        """
        chance = checks.float_array("probability", probability)
        rewards = checks.float_array("reward", reward)
        count = chance.size
        if chance.ndim != 1 or not count:
            raise ValueError("probability must be a flat array with at least one outcome")
        if rewards.ndim not in (2, 3) or rewards.shape[-2] != count:
            raise ValueError(
                f"reward has shape {rewards.shape}; give ({count}, d), or (H, {count}, d) where it "
                "depends on the step"
            )
        ends = (
            np.zeros(count, np.bool_) if terminated is None else _mask_of("terminated", terminated)
        )
        (source, target), states = index_columns("state", [state, next_state], states)
        (choice,), actions = index_columns("action", [action], actions)
        columns = {"state": source, "action": choice, "next_state": target, "terminated": ends}
        for name, column in columns.items():
            if column.shape != (count,):
                raise ValueError(f"{name} has shape {column.shape}, but there are {count} outcomes")

        shape = (*rewards.shape[:-2], len(states), len(actions), rewards.shape[-1])
        require_memory(
            np.prod(shape, dtype=float) * 24 + len(states) * len(actions) * 32.0,
            f"a model of {len(states):,} states and {len(actions):,} actions",
            "number the states and actions from 0 without gaps",
        )
        pair = source * len(actions) + choice
        lengths = np.bincount(pair, minlength=len(states) * len(actions))
        allowed = lengths.reshape(len(states), -1) > 0
        terminal = allowed.sum(axis=1) == 0
        stranded = terminal[target] & ~ends & (chance > 0)
        if stranded.any():
            raise ValueError(
                f"state {states[int(target[stranded.argmax()])]!r} is entered but has no action; "
                "add its outcomes, or mark the outcomes that enter it as terminated"
            )
        order = np.lexsort((target, pair))
        outcomes = Outcomes(
            offsets_of(lengths),
            target[order].astype(np.int32),
            chance[order],
            ends[order],
            np.ascontiguousarray(rewards[..., order, :]),
        )
        model = cls(
            outcomes, np.zeros(shape), initial, terminal, allowed, gamma, horizon, objectives,
            minimize=minimize, states=states, actions=actions, sources=sources,
        )  # fmt: skip
        if (empty_starts := terminal & (model.initial > 0)).any():
            raise ValueError(
                f"initial: state {states[int(empty_starts.argmax())]!r} has no action; "
                "add its outcomes, or start elsewhere"
            )
        return model

    def replace(self, **changes: Any) -> Self:
        """Make a variant of the model.

        Args:
            **changes: arguments of the constructor, such as `gamma=0.9`.

        Returns:
            A new model, checked as the constructor checks it.
        """
        given: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("rewards", "initial", "terminal", "allowed", "gamma", "horizon")
        } | {"transitions": self.outcomes, "states": self.states, "actions": self.actions}
        if "rewards" in changes:
            given["transitions"] = self.outcomes._replace(reward=None)
        else:
            given["rewards_are_means"] = self.rewards_are_means
        if np.shape(changes.get("rewards", self.rewards))[-1:] == (self.n_objectives,):
            given |= {"objectives": self.objectives, "minimize": np.flatnonzero(self.signs < 0)}
        changed = {"start" if name == "initial" else name for name in changes}
        given["sources"] = {
            name: text for name, text in self.sources.items() if name not in changed
        }
        return type(self)(**given | changes)

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_objectives(self) -> int:
        return len(self.objectives)

    @property
    def minimize(self) -> tuple[str, ...]:
        """The names of the objectives of which less is better."""
        return tuple(n for n, sign in zip(self.objectives, self.signs, strict=True) if sign < 0)

    @property
    def transitions(self) -> Any:
        """Successor probabilities as a CSR array (S * A, S), terminating outcomes included."""
        matrix = self.outcomes.matrix(self.n_states)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return matrix

    @cached_property
    def playable(self) -> Bools:
        """The (S, A) mask of the allowed pairs of states that are not terminal."""
        return frozen(self.allowed & ~self.terminal[:, None])

    def _name_pair(self, pair: int) -> str:
        state, action = divmod(pair, self.n_actions)
        return f"state {self.states[state]!r}, action {self.actions[action]!r}"

    def _check_actions(self) -> None:
        stuck = ~self.terminal & ~self.allowed.any(axis=1)
        if stuck.any():
            raise ValueError(
                f"allowed: state {self.states[int(stuck.argmax())]!r} has no action; "
                "allow one, or list the state as terminal"
            )

    def _check_rewards(self) -> None:
        invalid = ~np.isfinite(self.rewards)
        if not invalid.any():
            return
        ignored = ~self.playable[:, :, None]
        self.rewards[invalid & ignored] = 0.0
        if (invalid & ~ignored).any():
            *_, state, action, objective = np.argwhere(invalid & ~ignored)[0].tolist()
            raise ValueError(
                f"rewards: {self._name_pair(state * self.n_actions + action)} pays NaN or infinity "
                f"for {self.objectives[objective]}; use finite numbers (allowed= forbids a pair)"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for value in (*self.__dict__.values(), *self.outcomes):
            if isinstance(value, np.ndarray):
                frozen(value)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a MOMDP is immutable; use model.replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a MOMDP is immutable")

    def __repr__(self) -> str:
        return (
            f"MOMDP({self.n_states} states, {self.n_actions} actions, "
            f"objectives={self.objectives}, gamma={self.gamma}, horizon={self.horizon})"
        )


def _horizon_of(given: float | None, rewards: Floats) -> int | None:
    """The horizon that is given, or the one that rewards by step imply. `math.inf` is none."""
    horizon = None if given is None or given == np.inf else checks.whole_number("horizon", given)
    if rewards.ndim == 3:
        return horizon
    if horizon not in (None, len(rewards)):
        raise ValueError(
            f"horizon is {horizon}, but rewards covers {len(rewards)} steps; make them agree"
        )
    return len(rewards)


def _labels_of(name: str, labels: Sequence[Any] | None, count: int) -> Sequence[Any]:
    if labels is None:
        return range(count)
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} labels; give one for each of the {count}")
    if isinstance(labels, np.ndarray):
        return tuple(labels.tolist() if labels.ndim == 1 else frozen(labels.copy()))
    # Other sequences may make their labels on demand, which large models rely on.
    return tuple(labels) if isinstance(labels, list) else labels


def _mask_of(name: str, values: ArrayLike) -> Bools:
    array = np.asarray(values)
    if array.dtype != np.bool_ and not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only True and False")
    return array.astype(np.bool_)


def _allowed_mask(allowed: ArrayLike | None, shape: tuple[int, int]) -> Bools:
    mask = np.ones(shape, np.bool_) if allowed is None else _mask_of("allowed", allowed)
    if mask.shape != shape:
        raise ValueError(f"allowed has shape {mask.shape}; give a mask of shape {shape}")
    return mask


def _terminal_mask(terminal: Any, n_states: int) -> Bools:
    given = np.atleast_1d(list(terminal) if isinstance(terminal, set | frozenset) else terminal)
    if given.dtype == np.bool_ and given.shape == (n_states,):
        return given.copy()
    mask = np.zeros(n_states, np.bool_)
    if given.size:
        if given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= n_states:
            raise ValueError(
                f"terminal must list states from 0 to {n_states - 1}, or be a mask of "
                f"{n_states} booleans, not {given}"
            )
        mask[given] = True
    return mask


def _start_distribution(initial: Any, states: Sequence[Any]) -> Floats:
    if isinstance(initial, str):
        if initial not in states:
            raise ValueError(f"initial: there is no state {initial!r}; check its spelling")
        initial = states.index(initial)
    if np.ndim(initial) == 0:
        start = np.zeros(len(states))
        start[checks.whole_number("initial", np.asarray(initial).item(), 0, len(states) - 1)] = 1.0
        return start
    start = checks.float_array("initial", initial)
    if start.shape != (len(states),):
        raise ValueError(
            f"initial has shape {start.shape}; give a state, or {len(states)} probabilities"
        )
    if not (start >= 0).all():
        state = int((start >= 0).argmin())
        raise ValueError(
            f"initial: state {states[state]!r} has probability {start[state]}; "
            "use numbers from 0 to 1"
        )
    total = float(start.sum())
    if abs(total - 1) > SUM_TOLERANCE:
        raise ValueError(f"initial sums to {total:.9g}, not 1; normalise it")
    return start if abs(total - 1) < 1e-14 else start / total
