"""The command `morl train`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import morl_agents as ma
from morl_agents.cli import folders, options
from morl_agents.cli.environments import make_env
from morl_agents.cli.options import option
from morl_agents.cli.summary import finish
from morl_envs._support import checks

_DEFAULT_EPISODES = 1000
_UNFINISHED = "unfinished.npz"


class AgentName(StrEnum):
    evi = "evi"
    ucbvi = "ucbvi"
    explorer = "explorer"
    psrl = "psrl"
    q_learning = "q-learning"


def train(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A registered id, or module:id.")],
    agent: Annotated[
        AgentName, typer.Option(help="evi samples a simulator; the others only reset and step.")
    ] = AgentName.evi,
    gamma: options.Gamma = None,
    horizon: options.Horizon = None,
    samples: Annotated[int | None, option("N", "evi: draws of each pair (100).")] = None,
    episodes: Annotated[int | None, option("K", "The others: episodes (1000).")] = None,
    steps: Annotated[int | None, option("N", "A budget of transitions.")] = None,
    epsilon: Annotated[
        float | None, option("E", "evi, explorer: go on until this gap is certified.")
    ] = None,
    delta: options.Delta = 0.05,
    deterministic: options.Deterministic = False,
    reward_bounds: options.RewardBounds = None,
    return_bounds: options.ReturnBounds = None,
    front_epsilon: options.FrontEpsilon = 0.0,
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
    checks.number("--delta", delta, 0, 1, strict=True)
    checks.number("--front-epsilon", front_epsilon, 0)
    made = make_env(env, env_arg, horizon)

    from morl_agents.algorithms.registry import AGENTS
    from morl_agents.runs.run import AGENT_FILE, Notes, Run
    from morl_envs.simulation.generative import plain_tabular_env

    simulator = {} if max_states is None else {"max_states": max_states}
    if resume:
        if out is None:
            raise ValueError("--resume needs the --out of the run to go on from")
        saved = [path for path in (out / AGENT_FILE, out / _UNFINISHED) if path.exists()]
        latest = max(saved, key=lambda path: path.stat().st_mtime_ns, default=out / AGENT_FILE)
        learner = ma.load(latest, made, **simulator)
        options.check_resumable(learner, gamma, horizon)
    elif simulator and agent != "evi":
        raise ValueError("--max-states is for --agent evi")
    else:
        learner = AGENTS[agent](made, gamma=gamma, horizon=horizon, seed=seed, **simulator)
    kind = next(name for name, cls in AGENTS.items() if isinstance(learner, cls))
    budget = _budget(kind, samples, episodes, steps, epsilon, delta)
    options.declare(learner, deterministic, reward_bounds, return_bounds)
    try:
        with folders.writing(out):
            learner.learn(**budget, progress=not json)
    except BaseException as error:
        _keep(learner, out, error)
        raise

    run = Run(learner, Notes(title=env, epsilon=front_epsilon, delta=delta))
    if (tabular := plain_tabular_env(made)) is not None:
        names = {"states": tabular.model.states, "actions": tabular.model.actions}
        run.notes.labels = {
            key: list(map(str, x)) for key, x in names.items() if type(x) is not range
        }
    try:
        finish(run, out, json)
    except KeyboardInterrupt as error:
        _keep(learner, out, error)
        raise
    if resume and latest.name == _UNFINISHED:
        latest.unlink()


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
    if kind != "evi" and (episodes, steps, epsilon) == (None, None, None):
        episodes = _DEFAULT_EPISODES
    budget = {"samples": samples, "episodes": episodes, "steps": steps, "epsilon": epsilon}
    budget["delta"] = None if epsilon is None else delta
    return {name: value for name, value in budget.items() if value is not None}


def _keep(learner: Any, out: Path | None, error: BaseException) -> None:
    """Save what an interrupt or a failing episode has left, beside any earlier result."""
    from morl_agents.runs.run import AGENT_FILE

    interrupted = isinstance(error, KeyboardInterrupt)
    if out is None or not (interrupted or getattr(learner, "episodes", False)):
        return
    path = out / (_UNFINISHED if (out / AGENT_FILE).exists() else AGENT_FILE)
    learner.save(path)
    note = f"the {learner.steps:,} samples so far are in {path}; --resume goes on from them"
    if interrupted:
        print(f"morl: interrupted; {note}", file=sys.stderr)
    error.add_note(note)
