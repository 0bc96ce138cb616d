"""`Agent`, the base of all that learns: a task, an answer for every preference, and a file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import ArrayLike

from morl_agents.core import saving
from morl_envs._support import checks
from morl_envs._support.archive import Arrays, PathLike
from morl_envs._support.arrays import frozen
from morl_envs.planning.fronts.front import Front
from morl_envs.simulation.policy import MarkovPolicy
from morl_envs.wrappers import declarations
from morl_envs.wrappers.declarations import Task

_Derived = TypeVar("_Derived")
_NUMBERS_CACHED, _FEWEST_CACHED = 20_000_000, 8


class Agent(ABC):
    """Learns without knowing the weights, and then answers any preference.

    To write an agent for finite environments, subclass `OnlineAgent`. The attributes that a
    subclass adds are saved with it: numbers, text, arrays, generators, and lists, tuples, sets and
    dicts of these.

    Args:
        task: the discount, the horizon and the objectives.
        minimize: objectives of which less is better.
        seed: of `rng`.

    Attributes:
        env: the environment; None for a log, and for an agent that was loaded without one.
        rng: the generator for all of the agent's own draws.
        signs: (d,): +1 for each objective to maximise and -1 for each to minimise.
        transient: the names of attributes that a class does not want saved.
    """

    env: Any = None
    transient: ClassVar[tuple[str, ...]] = ("env", "signs", "_task", "_cache", "_cache_version")
    _env_seed: str | None = None

    def __init__(
        self, task: Task, *, minimize: Iterable[int | str] = (), seed: int | None = None
    ) -> None:
        self._task = task
        self.signs = frozen(checks.objective_signs(minimize, task.objectives))
        self.rng = np.random.default_rng(
            None if seed is None else checks.whole_number("seed", seed, 0)
        )
        self._cache: dict[Hashable, Any] = {}
        self._cache_version = -1

    @property
    def task(self) -> Task:
        """The discount, the horizon and the objectives, and in `sources` where each came from."""
        return self._task

    @property
    def gamma(self) -> float:
        """The discount. Setting it answers for the new one, from the same experience."""
        return self._task.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._change_task("gamma", checks.number("gamma", gamma, 0, 1))

    @property
    def horizon(self) -> Any:
        """The most steps that count, or None. Setting `math.inf` says that the problem goes on."""
        return self._task.horizon

    @horizon.setter
    def horizon(self, horizon: float | None) -> None:
        self._change_horizon(declarations.checked_horizon(horizon))

    @property
    def objectives(self) -> tuple[str, ...]:
        """The objectives' names."""
        return self._task.objectives

    @objectives.setter
    def objectives(self, names: Iterable[str]) -> None:
        self._change_task("objectives", checks.objective_names(names, len(self.signs)))

    @property
    @abstractmethod
    def steps(self) -> int:
        """Every step that it has learned from."""

    @abstractmethod
    def policy(self, w: ArrayLike) -> MarkovPolicy:
        """The best known policy for a preference.

        Args:
            w: (d,), a weight for each objective.
        """

    @abstractmethod
    def front(self) -> Front:
        """For every weighted sum of the objectives, the best known policy and its return."""

    def act(
        self, observation: Any, w: ArrayLike, step: Any = None, *, action_mask: Any = None
    ) -> Any:
        """The best known action that is allowed; where nothing is known, the first allowed one.

        Each argument may be a batch, with a row for each.

        Args:
            observation: as the environment gives it.
            w: (d,), a weight for each objective.
            step: the steps taken in this episode so far. It matters where there is a horizon.
            action_mask: that of the observation, if the environment has masks.

        Returns:
            An action, as the environment takes it. For a batch, an array of them.

        Raises:
            ValueError: the observation is not of its space, or the step is past the horizon.
        """

        def act_once(observation: Any, w: Any, step: Any, mask: Any) -> Any:
            return self.policy(w)(observation, step, mask)

        actions = act_on_each(act_once, observation, self._rows(observation), w, step, action_mask)
        return np.array(actions) if type(actions) is list else actions

    def eval(self, obs: Any, w: ArrayLike) -> Any:
        """`act` with no step, under the name that morl-baselines uses.

        Where the step or a mask matters, use an `EvaluationAdapter`.

        Args:
            obs: the observation.
            w: the preference.

        Returns:
            The action.
        """
        return self.act(obs, w)

    def cached(self, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
        """`make()`, remembered under `key` until the experience or the task changes.

        Args:
            key: names what is derived.
            make: derives it.

        Returns:
            What `make` returned.
        """
        is_full = len(self._cache) > max(_FEWEST_CACHED, _NUMBERS_CACHED // self._policy_size())
        if is_full or self._cache_version != self._version():
            self._cache, self._cache_version = {}, self._version()
        if key not in self._cache:
            self._cache[key] = make()
        found: _Derived = self._cache[key]
        return found

    def save(self, path: PathLike) -> None:
        """Write the agent to one file, atomically. Functions are left out; `load` takes them again.

        Args:
            path: the file, by convention `agent.npz`.

        Raises:
            OSError: it cannot be written. An earlier file stays whole.
        """
        left_out = {name for cls in type(self).__mro__ for name in vars(cls).get("transient", ())}
        own = {name: value for name, value in vars(self).items() if name not in left_out}
        saving.write(path, type(self), self._task, self.signs, own, *self._stored_parts())

    @classmethod
    def load(cls, path: PathLike, env: Any = None, **given: Any) -> Self:
        """The agent that `save` wrote. It acts at once, and with its `env` it can learn on.

        The constructor does not run, and nothing that the file names is imported.

        Args:
            path: the file.
            env: the environment that it learned on.
            **given: the functions that could not be saved, such as `rewards`, `scalarize` or
                `bonus`; and the options of `attach`.

        Returns:
            An agent of the class that was saved, which is this one or a subclass of it.

        Raises:
            ValueError: the file is damaged, newer than this release, or of another class; or
                `env` has other spaces.
        """
        with saving.reading(path, cls) as saved:
            agent: Self = object.__new__(saved.kind)
            Agent.__init__(agent, saved.task, minimize=saved.minimize)
            vars(agent).update(saved.attributes)
            agent._restore_parts(saved.header, saved.arrays)
            saving.check_settings(agent)
        options = agent._take_again({k: value for k, value in given.items() if value is not None})
        if env is not None:
            agent.attach(env, **options)
        elif options:
            raise TypeError(f"{next(iter(options))} needs env as well")
        return agent

    def attach(self, env: Any) -> None:
        """Give a loaded agent its environment. `load` calls this, and subclasses check the spaces.

        Args:
            env: the environment that it learned on.
        """
        self.env = env

    def next_seed(self, env: Any) -> int | None:
        """The seed for the next reset of learning, or None where the draws can simply go on.

        After an evaluation with `reset(seed=0)`, going on would replay the same draws each time,
        and they would be counted as new. So the agent seeds again unless the environment still
        shows its last seed. One that keeps a generator of its own shows none, and is always seeded.

        Args:
            env: the environment that is about to be reset.
        """
        # `np_random_seed` would create a generator where there is none.
        shown = str(getattr(env.unwrapped, "_np_random_seed", None))
        if shown == self._env_seed and not isinstance(env, VectorEnv):
            return None
        seed = int(self.rng.integers(2**31))
        self._env_seed = str(seed)
        return seed

    def _rows(self, observation: Any) -> list[Any] | None:
        """The observations of a batch, or None for a single one."""
        return None

    def _version(self) -> int:
        """A number that changes whenever the experience does."""
        return self.steps

    def _policy_size(self) -> int:
        """About how many numbers a cached policy holds."""
        return 10_000

    def _stored_parts(self) -> tuple[dict[str, Any], Arrays]:
        """Header fields and arrays for what is no plain attribute."""
        return {}, {}

    def _restore_parts(self, header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
        """Take back what `_stored_parts` gave. The attributes have been set already."""
        return

    def _take_again(self, given: dict[str, Any]) -> dict[str, Any]:
        """Set the attributes that could not be saved, and return the rest of `given`."""
        rest = {}
        for name, value in given.items():
            if isinstance(vars(self).get(name), saving.NotSaved):
                vars(self)[name] = value
            elif hasattr(self, name):
                raise ValueError(
                    f"{name} is only for an agent that learned with one that is not saved"
                )
            else:
                rest[name] = value
        return rest

    def _require_env(self) -> Any:
        if self.env is None:
            raise ValueError("this agent has no environment to learn in; use load(path, env=env)")
        return self.env

    def _change_horizon(self, horizon: int | None) -> None:
        """A subclass first checks that it can answer for the new horizon."""
        self._change_task("horizon", horizon)

    def _change_task(self, name: str, value: Any) -> None:
        if "_task" not in vars(self):
            raise AttributeError(f"{name} is set by the constructor; pass it to super().__init__")
        sources = {**self._task.sources, name: "given"}
        self._task, self._cache = self._task._replace(**{name: value, "sources": sources}), {}


def act_on_each(
    act: Callable[..., Any], observation: Any, rows: list[Any] | None, w: Any, step: Any, mask: Any
) -> Any:
    """`act(observation, w, step, mask)`; a list of these if any argument has a row for each."""
    # A tuple or a dict is Gymnasium's one mask for an action of several parts.
    is_batch_of_masks = isinstance(mask, list | np.ndarray) and np.ndim(mask[:1]) == 2
    columns = {
        "observation": rows,
        "w": list(np.asarray(w)) if np.ndim(w) == 2 else None,
        "step": list(step) if np.ndim(step) == 1 else None,
        "action_mask": list(mask) if is_batch_of_masks else None,
    }
    sizes = {name: len(column) for name, column in columns.items() if column is not None}
    if not sizes:
        return act(observation, w, step, mask)
    if len(set(sizes.values())) > 1:
        raise ValueError(
            f"a batch needs as many rows of each argument, not {sizes}; give an argument that is "
            "the same for all without the batch's axis"
        )
    n, single = max(sizes.values()), (observation, w, step, mask)
    filled = [column or [one] * n for column, one in zip(columns.values(), single, strict=True)]
    return list(map(act, *filled))
