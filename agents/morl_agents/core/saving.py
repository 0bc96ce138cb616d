"""An agent's file. docs/agents.md describes the format."""

import warnings
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from morl_agents.certificates.assumptions import Assumptions
from morl_agents.core.attributes import NotSaved, check_settings, decode, encode
from morl_agents.core.migration import from_version_1
from morl_envs._support import checks
from morl_envs._support.archive import Arrays, PathLike, read_archive, write_archive
from morl_envs._support.arrays import Floats
from morl_envs.counts.experience import Experience
from morl_envs.counts.known_rewards import KnownRewards
from morl_envs.model.index import Index
from morl_envs.wrappers.declarations import Task

Positive = Annotated[int, msgspec.Meta(ge=1)]


class Header(msgspec.Struct):
    agent: str
    """The name of its class."""
    module: str
    """Where that was defined. It is only compared and shown, and never imported."""
    gamma: Annotated[float, msgspec.Meta(ge=0, le=1)]
    horizon: Positive | None
    objectives: tuple[str, ...]
    minimize: tuple[int, ...]
    reward_steps: Positive
    sources: dict[str, str]
    deterministic: list[str]
    states: dict[str, Any]
    actions: dict[str, Any]
    attributes: dict[str, Any]
    not_saved: tuple[str, ...]
    rewards_complete: bool = False


class Saved(NamedTuple):
    """All that makes an agent, but for its class and its environment."""

    experience: Experience
    task: Task
    signs: Floats
    known: KnownRewards | None
    assumptions: Assumptions
    attributes: dict[str, Any]


def write(path: PathLike, kind: type, saved: Saved) -> None:
    experience, task, signs, known, assumed, attributes = saved
    arrays: Arrays = {}
    plain = {}
    for name, value in attributes.items():
        try:
            plain[name] = encode(value, arrays)
        except TypeError as error:
            if not callable(value):
                warnings.warn(
                    f"the attribute {name} is not saved, since {error}; give it again as "
                    f"load(path, {name}=...), or list it in the class's `transient`",
                    stacklevel=3,
                )
    arrays |= experience.to_arrays() | {"reward_bounds": assumed.reward_bounds}
    if assumed.return_bounds is not None:
        arrays["return_bounds"] = assumed.return_bounds
    if known is not None:
        arrays["known_rewards"] = known.table_for(experience)
    states, arrays["states"] = experience.states.to_data()
    actions, arrays["actions"] = experience.actions.to_data()
    header = Header(
        agent=kind.__name__,
        module=kind.__module__,
        gamma=task.gamma,
        horizon=task.horizon,
        objectives=task.objectives,
        minimize=tuple(np.flatnonzero(signs < 0).tolist()),
        reward_steps=experience.reward_steps,
        sources=dict(task.sources),
        deterministic=sorted(assumed.deterministic),
        states=states,
        actions=actions,
        attributes=plain,
        not_saved=tuple(name for name in attributes if name not in plain),
        rewards_complete=known is not None and known.complete,
    )
    write_archive(path, "agent", msgspec.structs.asdict(header), arrays)


def read(path: PathLike, asked: type) -> tuple[type, Saved]:
    """The saved class, which must be `asked` or derive from it, and the file's contents."""
    with read_archive(path, "agent") as (fields, arrays):
        if fields["version"] == 1:
            fields, arrays = from_version_1(fields, arrays)
        header = msgspec.convert(fields, Header)
        names, d = header.objectives, len(header.objectives)
        states = Index.from_data(header.states, arrays["states"])
        actions = Index.from_data(header.actions, arrays["actions"])
        experience = Experience(states, actions, d, header.reward_steps)
        experience.restore(arrays)
        known = None
        if (table := arrays.get("known_rewards")) is not None:
            if table.shape[:2] != experience.visits.shape or (len(table) and table.shape[3] != d):
                raise ValueError("known_rewards has the wrong shape")
            known = KnownRewards(table.astype(np.float64, order="C"), None, header.rewards_complete)
        assumed = Assumptions(np.zeros((2, d))).updated(
            header.deterministic, arrays["reward_bounds"], arrays.get("return_bounds")
        )
        terms = header.gamma, header.horizon, names, header.reward_steps, assumed.reward_bounds
        attributes = {name: decode(data, arrays) for name, data in header.attributes.items()}
        attributes |= {name: NotSaved(name) for name in header.not_saved}
        signs = checks.objective_signs(header.minimize, names)
    saved = Saved(experience, Task(*terms, header.sources), signs, known, assumed, attributes)
    return _saved_class(path, header, asked), saved


def set_attributes(
    agent: object, attributes: dict[str, Any], given: dict[str, Any], path: PathLike
) -> dict[str, Any]:
    """Give an agent its saved attributes, and those given again. Returns the rest of `given`."""
    given = {name: value for name, value in given.items() if value is not None}
    again = [name for name in given if isinstance(attributes.get(name), NotSaved)]
    vars(agent).update(attributes | {name: given.pop(name) for name in again})
    for name in given:
        if hasattr(agent, name):
            raise ValueError(f"{name} is only for an agent that learned with one that is not saved")
    try:
        check_settings(agent)
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error}); restore it from a copy") from None
    return given


def _saved_class(path: PathLike, header: Header, asked: type) -> type:
    """Look among the classes that exist already, so that a file can never run code."""

    def fits(kind: type) -> bool:
        ours = (
            name.partition(".")[0] == "morl_agents" for name in (kind.__module__, header.module)
        )
        return kind.__name__ == header.agent and len(set(ours)) == 1

    # An ancestor fits too, since version 1 saved a subclass under the name of its parent.
    if any(map(fits, asked.__mro__)):
        return asked
    found = {kind.__module__: kind for kind in _descendants(asked) if fits(kind)}
    if header.module in found or len(found) == 1:
        return found.get(header.module) or found.popitem()[1]
    raise ValueError(
        f"{path} holds a {header.agent} (from {header.module}), which is not a known kind of "
        f"{asked.__name__}; import that class, and call {header.agent}.load(path)"
    )


def _descendants(kind: type[object]) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)
