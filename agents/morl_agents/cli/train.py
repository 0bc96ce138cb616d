"""The command `morl train`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium as gym
import typer

import morl_agents as ma
from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.cli import folders, options
from morl_agents.cli.environments import action_names, make_env
from morl_agents.cli.options import option
from morl_agents.cli.output import note
from morl_agents.cli.summary import finish
from morl_agents.runs.run import Environment, Notes, Run
from morl_envs._support import checks

if TYPE_CHECKING:
    from morl_agents.runs.folder import RunFolder

_DEFAULT_EPISODES, _DEFAULT_CONTINUOUS_STEPS = 1000, 5000


AgentName = StrEnum("AgentName", {name: name for name in AGENTS})  # type: ignore[misc]


def train(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A registered id, or module:id.")],
    agent: Annotated[
        AgentName | None,
        typer.Option(help="evi, the default, samples a simulator; the others only reset and step."),
    ] = None,
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    samples: Annotated[int | None, option("N", "evi: draws of each pair (100).")] = None,
    episodes: Annotated[int | None, option("K", "The others: episodes (1000).")] = None,
    steps: Annotated[int | None, option("N", "A budget of transitions (continuous: 5000).")] = None,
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
    front_epsilon: Annotated[float | None, option("E", options.FRONT_EPSILON_HELP)] = None,
    pareto: Annotated[
        bool | None, typer.Option("--pareto/--no-pareto", help=options.PARETO_HELP)
    ] = None,
    seed: Annotated[int, option("S", "Repeats a run exactly.")] = 0,
    env_arg: options.EnvArg = None,
    max_states: Annotated[
        int | None, option("N", "evi: refuse more reachable states (20000).")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the agent in --out.")
    ] = False,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Learn every optimal trade-off of an environment."""
    asked = Environment(env, options.mapping("--env-arg", env_arg), horizon, max_states)
    with folders.writing(out) as folder:
        if resume:
            learner, notes = _resume(folder, asked, gamma)
            options.check_resumable(learner, gamma, horizon)
        else:
            learner, notes = _begin(agent, asked, gamma, seed, budgeted=bool(steps or episodes))
        if agent not in (None, kind := _kind_of(learner)):
            raise ValueError(f"the saved agent is {kind}, not {agent}; leave out --agent to resume")
        if delta is not None:
            notes.delta = checks.number("--delta", delta, 0, 1, strict=True)
        if front_epsilon is not None:
            notes.epsilon = checks.number("--front-epsilon", front_epsilon, 0)
        if pareto and kind == "continuous":
            raise ValueError("--pareto needs finite observations; leave it out for this agent")
        notes.pareto = notes.pareto if pareto is None else pareto
        budget = _budget(kind, samples, episodes, steps, epsilon, notes.delta)
        options.declare(learner, deterministic, reward_bounds, return_bounds)
        if observed:
            learner.assume(deterministic={*learner.assumptions.deterministic, "observed"})
        checkpoints = folders.Checkpoints(folder, learner, notes)
        try:
            learner.learn(**budget, callback=checkpoints, progress=not json)
            checkpoints.before_planning()
            finish(Run(learner, notes), folder, json)
        except BaseException as error:
            checkpoints.rescue(error)
            raise


def _begin(
    kind: str | None, asked: Environment, gamma: float | None, seed: int, *, budgeted: bool
) -> tuple[Any, Notes]:
    env = make_env(asked.name, asked.arguments, asked.horizon)
    chosen, kind = kind, kind or _default_agent(env, budgeted)
    if asked.max_states is not None and kind != "evi":
        raise ValueError("--max-states is for --agent evi")
    learner = agent_class(kind)(env, gamma=gamma, horizon=asked.horizon, seed=seed, **_limit(asked))
    if chosen is None and kind != "evi":
        note(f"the observations are continuous, so this uses the heuristic --agent {kind}")
    return learner, _described(Notes(title=asked.name), env, asked)


def _default_agent(env: Any, budgeted: bool) -> str:
    """EVI or, for continuous observations and a budget that suits it, the heuristic."""
    from morl_envs.simulation.probing import require_finite

    try:
        require_finite(env)
    except ValueError as refusal:
        if not isinstance(env.observation_space, gym.spaces.Box):
            raise
        if not budgeted:
            raise ValueError(
                "the observations are continuous, and only a heuristic agent takes those; give "
                "--agent continuous, or a budget of --steps"
            ) from refusal
        return "continuous"
    return "evi"


def _resume(
    folder: "RunFolder | None", asked: Environment, gamma: float | None
) -> tuple[Any, Notes]:
    """The latest agent that learned on this environment. Counts from two must never be pooled."""
    found = folders.saved_agents(folder)
    differences = [_difference(saved.notes, asked) for saved in found]
    if folder is None or all(differences):
        raise ValueError(f"--resume: {differences[0]}; to learn anew, leave out --resume")
    saved = found[differences.index(None)]
    folder.go_on_from(saved)
    if (before := saved.notes.environment) is not None:
        limit = before.max_states if asked.max_states is None else asked.max_states
        asked = Environment(asked.name, before.arguments, before.horizon, limit)
    else:
        note(f"{saved.path} does not record its --env-arg; they are taken to be those given now")
    env = make_env(asked.name, asked.arguments, asked.horizon)
    learner = ma.load(saved.path, env, **_limit(asked))
    # Counts serve any discount, so samples whose planning failed can be tried with another.
    unbound = learner.assumptions.return_bounds is None
    if gamma not in (None, learner.gamma) and unbound and not folder.has_result(saved):
        learner.gamma = gamma
    return learner, _described(saved.notes, env, asked)


def _difference(notes: Notes, asked: Environment) -> str | None:
    """How the environment differs from the saved one. Arguments that are left out do not."""
    name = notes.title if notes.environment is None else notes.environment.name
    if name and name != asked.name:
        return f"the saved agent learned on {name}, not on {asked.name}"
    if notes.environment is None:
        return None
    before = notes.environment.arguments
    for key, value in asked.arguments.items():
        if key not in before or options.literal(before[key]) != options.literal(value):
            had = f"{key}={before[key]}" if key in before else f"no {key}"
            return f"the saved agent learned with {had}, not with --env-arg {key}={value}"
    return None


def _described(notes: Notes, env: Any, made: Environment) -> Notes:
    """`notes` with what the agent does not know of its environment."""
    from morl_envs.simulation.generative import plain_tabular_env

    notes.title, notes.environment, notes.action_names = made.name, made, action_names(env)
    if (tabular := plain_tabular_env(env)) is not None:
        names = {"states": tabular.model.states, "actions": tabular.model.actions}
        notes.labels = {key: list(map(str, x)) for key, x in names.items() if type(x) is not range}
    return notes


def _limit(made: Environment) -> dict[str, Any]:
    return {} if made.max_states is None else {"max_states": made.max_states}


def _kind_of(learner: "ma.Agent") -> str:
    return next(name for name in AGENTS if isinstance(learner, agent_class(name)))


def _budget(
    kind: str,
    samples: int | None,
    episodes: int | None,
    steps: int | None,
    epsilon: float | None,
    delta: float,
) -> dict[str, Any]:
    if kind == "evi" and episodes is not None:
        raise ValueError("--episodes is for the online agents; give --samples, or choose --agent")
    if kind != "evi" and samples is not None:
        raise ValueError(f"--samples is for --agent evi; give {kind} --episodes or --steps")
    if kind not in ("evi", "explorer") and epsilon is not None:
        raise ValueError("--epsilon is for --agent evi and --agent explorer")
    if kind == "continuous" and (episodes, steps) == (None, None):
        steps = _DEFAULT_CONTINUOUS_STEPS
    if kind != "evi" and (episodes, steps, epsilon) == (None, None, None):
        episodes = _DEFAULT_EPISODES
    budget = {"samples": samples, "episodes": episodes, "steps": steps, "epsilon": epsilon}
    budget["delta"] = None if epsilon is None else delta
    return {name: value for name, value in budget.items() if value is not None}
