"""The command `morl train`: make or resume an agent, let it learn, and report its result."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from msgspec.structs import replace

import morl_agents as ma
from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.cli import folders, options
from morl_agents.cli.environments import action_names, default_agent
from morl_agents.cli.options import option
from morl_agents.cli.summary import finish
from morl_agents.cli.terminal import note, shown, wants_progress
from morl_agents.runs.compute import measured_front
from morl_agents.runs.run import Environment, Notes, Run
from morl_envs._support import checks

if TYPE_CHECKING:
    from morl_agents.runs.folder import RunFolder

_DEFAULT_EPISODES = 1000
_CONTINUOUS = ("continuous", "neural")
_COUNTING = tuple(name for name in AGENTS if name not in _CONTINUOUS)
# The options that only some agents take.
_TAKEN_BY = {
    "--samples": ("evi",),
    "--jobs": ("evi",),
    "--scheduler": ("evi",),
    "--max-states": ("evi",),
    "--episodes": tuple(name for name in AGENTS if name not in ("evi", "neural")),
    "--epsilon": ("evi", "explorer"),
    "--delta": _COUNTING,
    "--effort": ("neural",),
    "--front-epsilon": (*_COUNTING, "continuous"),
    "--pareto": _COUNTING,
    "--deterministic": _COUNTING,
    "--observed": _COUNTING,
    "--reward-bounds": _COUNTING,
    "--return-bounds": _COUNTING,
}

AgentName = StrEnum("AgentName", {name: name for name in AGENTS})  # type: ignore[misc]


class _Budget(NamedTuple):
    """When learning stops, as the user gave it."""

    samples: int | None
    episodes: int | None
    steps: int | None
    epsilon: float | None


def train(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A registered id, or module:id.")],
    agent: Annotated[
        AgentName | None,
        typer.Option(help="By default evi if the spaces are finite, else continuous or neural."),
    ] = None,
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    samples: Annotated[
        int | None, option("N", "evi: draws of each pair (by default, enough to certify).")
    ] = None,
    episodes: Annotated[int | None, option("K", "Agents that play: episodes (1000).")] = None,
    steps: Annotated[int | None, option("N", "A budget of transitions.")] = None,
    epsilon: Annotated[
        float | None, option("E", "evi, explorer: go on until this gap is certified.")
    ] = None,
    delta: Annotated[
        float | None, option("D", "The chance that the certificate is wrong (0.05).")
    ] = None,
    deterministic: options.Deterministic = False,
    observed: Annotated[
        bool,
        typer.Option("--observed", help="Declare that steps with no random draw never vary."),
    ] = False,
    reward_bounds: options.RewardBounds = None,
    return_bounds: options.ReturnBounds = None,
    front_epsilon: options.FrontEpsilon = None,
    pareto: Annotated[
        bool | None, typer.Option("--pareto/--no-pareto", help=options.PARETO_HELP)
    ] = None,
    seed: Annotated[int, option("S", "Repeats a run exactly.")] = 0,
    env_arg: options.EnvArg = None,
    jobs: Annotated[
        int | None, option("N", "evi: sample in this many processes; -1 for every core.")
    ] = None,
    scheduler: Annotated[
        str | None, option("ADDRESS", "evi: sample on this Dask scheduler's workers.")
    ] = None,
    max_states: Annotated[int | None, option("N", "evi: refuse more reachable states.")] = None,
    effort: Annotated[float | None, option("X", "neural: scales the computing for a step.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the agent in --out.")
    ] = False,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Learn every optimal trade-off of an environment."""
    arguments = options.mapping("--env-arg", env_arg)
    asked = Environment(env, arguments, options.finite(horizon), max_states)
    with folders.writing(out) as folder:
        if resume:
            run, environment, agent_name = _resume(folder, asked, agent, gamma, horizon)
        else:
            run, environment, agent_name = _begin(asked, agent, gamma, horizon, seed)
        _require_taken(
            agent_name, samples=samples, jobs=jobs, scheduler=scheduler, max_states=max_states,
            episodes=episodes, epsilon=epsilon, delta=delta, effort=effort,
            front_epsilon=front_epsilon, pareto=pareto, deterministic=deterministic,
            observed=observed, reward_bounds=reward_bounds, return_bounds=return_bounds,
        )  # fmt: skip

        notes = run.notes
        if delta is not None:
            notes.delta = checks.number("--delta", delta, 0, 1, strict=True)
        if front_epsilon is not None:
            notes.epsilon = checks.number("--front-epsilon", front_epsilon, 0)
        if pareto is not None:
            notes.pareto = pareto
        if effort is not None:
            run.agent.effort = checks.number("--effort", effort, 0.001, 1000)
        if agent_name in _COUNTING:
            options.declare(run.agent, deterministic, reward_bounds, return_bounds)
            _assume_observed(run.agent, environment, declared=observed)

        learn = _learning(run, agent_name, environment, _Budget(samples, episodes, steps, epsilon))
        workers = _given(jobs=jobs, scheduler=scheduler)
        with folders.Checkpoints(folder, run) as checkpoints:
            learn(**workers, callback=checkpoints, progress=wants_progress() and not json)
            checkpoints.before_planning()
            if agent_name in _CONTINUOUS:
                with shown("Measuring"):  # Here, as an environment may need the main thread.
                    measured_front(run)
            finish(run, folder, json)


def _learning(run: Run, agent_name: str, env: Any, budget: _Budget) -> Callable[..., Any]:
    """The agent's `learn` with the user's budget, or else with that agent's default."""
    from morl_agents.continuous.spaces import agent_for

    agent, given = run.agent, _given(**budget._asdict())
    if budget.epsilon is not None:
        given["delta"] = run.notes.delta
    if given:
        return partial(agent.learn, **given)
    if agent_name == "evi":
        return partial(agent.learn_to_certify)
    if agent_name in _CONTINUOUS:
        return partial(agent.learn, steps=agent_for(env).steps)
    return partial(agent.learn, episodes=_DEFAULT_EPISODES)


def _assume_observed(agent: "ma.CountingAgent", env: Any, *, declared: bool) -> None:
    """Take steps that draw no random number as exact, if the user or the environment vouches."""
    from morl_envs.simulation.draws import shows_its_draws

    if declared or shows_its_draws(env):
        agent.assume(deterministic={*agent.assumptions.deterministic, "observed"})


def _begin(
    asked: Environment,
    agent_name: str | None,
    gamma: float | None,
    horizon: float | None,
    seed: int,
) -> tuple[Run, Any, str]:
    """A run whose agent has learned nothing yet, its environment, and the name of its agent."""
    env = asked.make()
    agent_name = agent_name or default_agent(env)
    limit = _given(max_states=asked.max_states) if agent_name == "evi" else {}
    agent = agent_class(agent_name)(env, gamma=gamma, horizon=horizon, seed=seed, **limit)
    return Run(agent, _described(Notes(title=asked.name), env, asked)), env, agent_name


def _resume(
    folder: "RunFolder | None",
    asked: Environment,
    agent_name: str | None,
    gamma: float | None,
    horizon: float | None,
) -> tuple[Run, Any, str]:
    """The latest run on this environment, the environment, and the name of the run's agent."""
    found = folders.saved_agents(folder)
    # Counts from two environments must never be pooled.
    differences = [_saved_environment(saved.notes, asked).difference(asked) for saved in found]
    if folder is None or all(differences):
        raise ValueError(f"--resume: {differences[0]}; to learn anew, leave out --resume")
    saved = found[differences.index(None)]
    folder.go_on_from(saved)
    if saved.notes.environment is None:
        note(f"{saved.path} does not record its --env-arg; they are taken to be those given now")
    same = _saved_environment(saved.notes, asked)
    same = replace(same, max_states=asked.max_states or same.max_states)
    env = same.make()
    agent = ma.load(saved.path, env, **_given(max_states=same.max_states))

    saved_name = next(name for name in AGENTS if isinstance(agent, agent_class(name)))
    if agent_name not in (None, saved_name):
        raise ValueError(
            f"the saved agent is {saved_name}, not {agent_name}; leave out --agent to resume"
        )
    # Counts serve any discount, so samples whose planning failed can be tried with another.
    has_return_bounds = saved_name in _COUNTING and agent.assumptions.return_bounds is not None
    if gamma not in (None, agent.gamma) and not (has_return_bounds or folder.has_result(saved)):
        agent.gamma = gamma
    options.check_resumable(agent, gamma, horizon)
    return Run(agent, _described(saved.notes, env, same)), env, saved_name


def _saved_environment(notes: Notes, asked: Environment) -> Environment:
    """An agent that Python saved records no environment, so the user's word is taken."""
    return notes.environment or replace(asked, name=notes.title or asked.name)


def _described(notes: Notes, env: Any, made: Environment) -> Notes:
    """Add to `notes` how the environment was made, and its names for states and actions."""
    from morl_envs.simulation.generative import plain_tabular_env

    notes.title, notes.environment, notes.action_names = made.name, made, action_names(env)
    if (tabular := plain_tabular_env(env)) is not None:
        names = {"states": tabular.model.states, "actions": tabular.model.actions}
        notes.labels = {key: list(map(str, x)) for key, x in names.items() if type(x) is not range}
    return notes


def _require_taken(agent_name: str, **values: Any) -> None:
    """Refuse an option that this agent would ignore. `values` are those of `_TAKEN_BY`."""
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value is not None and value is not False and agent_name not in _TAKEN_BY[flag]:
            agents = " or ".join(_TAKEN_BY[flag])
            raise ValueError(f"{flag} is for --agent {agents}, and the agent here is {agent_name}")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
