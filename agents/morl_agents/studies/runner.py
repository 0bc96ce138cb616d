"""One run: find the learner that a spec names, train it, and score it at each checkpoint."""

import contextlib
import importlib
import io
import tempfile
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from morl_agents.algorithms.registry import AGENTS, agent_class
from morl_agents.core.agent import Agent
from morl_agents.evaluation.indicators import non_dominated
from morl_agents.evaluation.metrics import RegretMeter
from morl_agents.studies.baselines import deep, sb3, tabular
from morl_agents.studies.baselines.base import Baseline, UserAgent
from morl_agents.studies.budget import (
    Budget,
    BudgetSpent,
    global_generators_kept,
    seed_global_generators,
)
from morl_agents.studies.learner import Context, Learner
from morl_agents.studies.own_agents import OwnAgent, RandomActions
from morl_agents.studies.problem import Problem
from morl_agents.studies.scoring import Scorer
from morl_agents.studies.spec import Settings, check_names
from morl_agents.studies.views import PlainEnv
from morl_envs.model.index import Index

BASELINES: dict[str, type[Baseline]] = {
    "sb3/dqn": sb3.DQN,
    "sb3/ppo": sb3.PPO,
    "sb3/sac": sb3.SAC,
    "morl-baselines/capql": deep.CAPQL,
    "morl-baselines/envelope": deep.Envelope,
    "morl-baselines/gpi-ls": deep.GPILS,
    "morl-baselines/gpi-pd": deep.GPIPD,
    "morl-baselines/pcn": deep.PCN,
    "morl-baselines/gpi-ls-dyna": tabular.GPILSDyna,
    "morl-baselines/ols-dyna": tabular.OLSDyna,
    "morl-baselines/pql": tabular.PQL,
}
CONTROL = "random"
# Runs use the process's random generators and CPU clock, which a Dask worker's threads share.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Trial:
    """All that decides a run's result, apart from the environment."""

    agent: str
    settings: Settings
    seed: int
    checkpoints: list[int]
    cpu_limit: float | None = None
    known_rewards: bool = False
    pareto: bool = False
    """Whether one of this package's agents is scored on its model's Pareto front."""

    @property
    def is_pareto_method(self) -> bool:
        """Whether it is scored on a front of its own, beyond the policies for the preferences."""
        return self.pareto or BASELINES.get(self.agent, Learner).pareto


def check_agent_name(name: str) -> None:
    if ":" not in name:
        check_names("agent", [name], [*AGENTS, CONTROL, *BASELINES, "your_module:YourClass"])


def find_learner(name: str) -> Learner:
    """By the name of an agent or a baseline, or by an import path such as `module:Class`."""
    check_agent_name(name)
    if name in BASELINES:
        return BASELINES[name]()
    if name == CONTROL:
        return OwnAgent(RandomActions)
    found = agent_class(name) if name in AGENTS else _imported(name)
    is_own = isinstance(found, type) and issubclass(found, Agent)
    return OwnAgent(found) if is_own else UserAgent(found)


class Run:
    """A trial in progress.

    Attributes:
        rows: the scores of each checkpoint so far.
        returns: (n, d), what the latest checkpoint's policies earn, one for each preference.
    """

    def __init__(self, scorer: Scorer, trial: Trial) -> None:
        self._scorer, self._trial = scorer, trial
        self.learner = find_learner(trial.agent)
        self.learner.check(trial.settings, trial.known_rewards, trial.pareto)
        self.rows: list[dict[str, Any]] = []
        self._budget = Budget(trial.checkpoints, trial.cpu_limit, self._score)
        self._seeds = np.random.default_rng(trial.seed)
        model = scorer.problem.model
        self._regret = None if model is None else RegretMeter(model)

    def try_building(self) -> None:
        """Refuse a bad setting, without learning."""
        self.learner.try_building(self._context(), self._trial.settings)

    def train(self) -> None:
        """Train to the last checkpoint, or to the CPU limit, and score each on the way."""
        budget = self._budget
        seed_global_generators(self._trial.seed)
        with contextlib.suppress(BudgetSpent):
            self.learner.build(self._context(), self._trial.settings)
            self.learner.train()
        is_cut_short = budget.steps < budget.total and budget.is_out_of_time()
        with budget.paused():
            self._score(budget.steps if is_cut_short else budget.ahead[0])
        if not is_cut_short:  # An agent that stops by itself keeps its policy for what is left.
            self.rows += [self.rows[-1] | {"checkpoint": later} for later in budget.ahead[1:]]

    def record(self) -> dict[str, Any]:
        """The finished run, as plain data."""
        learner, trial = self.learner, self._trial
        points, played = np.unique(self.returns, axis=0, return_inverse=True)
        return {
            "rows": self.rows,
            "cut_short": self.rows[-1]["checkpoint"] < trial.checkpoints[-1],
            "returns": points.tolist(),
            "played": played.ravel()[: self._scorer.n_shown].tolist(),
            "pareto_method": trial.is_pareto_method,
            "given": [*learner.given, *(["known rewards"] if trial.known_rewards else [])],
            "variant": learner.variant,
            "caveat": learner.caveat,
        }

    def saved_agent(self) -> dict[str, bytes]:
        """The trained agent's files by name, since a worker may share no disk with the study."""
        with tempfile.TemporaryDirectory() as folder:
            self.learner.save(Path(folder))
            files = filter(Path.is_file, Path(folder).rglob("*"))
            return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}

    def _context(self) -> Context:
        scorer, problem, trial = self._scorer, self._scorer.problem, self._trial
        return Context(
            make_env=self._make_env,
            budget=self._budget,
            seed=trial.seed,
            gamma=problem.gamma,
            horizon=problem.horizon,
            episode_limit=problem.episode_limit,
            finite=problem.finite,
            deterministic=problem.deterministic,
            show_step=scorer.show_step,
            reference=None if scorer.reference is None else scorer.reference * scorer.signs,
            draw_preference=scorer.draw_preference,
            rewards=_known_rewards(problem) if trial.known_rewards else None,
            after_episode=None if self._regret is None else self._measure_regret,
        )

    def _make_env(self, *, evaluation: bool = False, simulator: bool = False) -> gym.Env[Any, Any]:
        problem, budget = self._scorer.problem, self._budget
        if simulator:
            return problem.make_env()
        env = PlainEnv(problem.make_env(), problem.n_objectives, lambda: budget.spend(evaluation))
        env.reset(seed=int(self._seeds.integers(2**31)))
        env.action_space.seed(int(self._seeds.integers(2**31)))
        return env

    def _measure_regret(self, episode: Any) -> None:
        assert self._regret is not None, "it is offered only with a model"
        with self._budget.untimed():
            self._regret(episode)

    def _score(self, checkpoint: int) -> None:
        scorer, learner, budget = self._scorer, self.learner, self._budget
        seed_global_generators(0)
        returns = scorer.returns(learner.policy)
        played = self.returns = returns.mean(axis=1)
        if self._trial.is_pareto_method and (policies := learner.pareto_policies()):
            played = np.vstack([played, scorer.play(policies).mean(axis=1)])
        front = non_dominated(played * scorer.signs) * scorer.signs
        row = {"checkpoint": checkpoint, "steps": budget.steps, "cpu_seconds": budget.seconds()}
        if isinstance(learner, Baseline):
            row["evaluation_steps"] = budget.evaluation_steps
        elif self._regret is not None and getattr(learner.agent, "uses_preferences", False):
            row |= {"regret": self._regret.total, "episodes": learner.agent.episodes}
        self.rows.append(row | scorer.scores(returns, front) | {"front": front.tolist()})


def run_trial(scorer: Scorer, trial: Trial, keep_agent: bool = False) -> dict[str, Any]:
    """The run's record, or its error. Nothing that an agent raises escapes."""
    with _one_at_a_time, isolated():
        try:
            run = Run(scorer, trial)
            run.train()
            return run.record() | ({"files": run.saved_agent()} if keep_agent else {})
        except (Exception, SystemExit) as error:
            return failure(error)


def failure(error: BaseException) -> dict[str, Any]:
    return {
        "error": f"{type(error).__name__}: {' '.join(str(error).split())}",
        "traceback": "".join(traceback.format_exception(error)),
    }


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Keep an agent from printing, as morl-baselines does, and from moving global generators."""
    with contextlib.redirect_stdout(io.StringIO()), global_generators_kept():
        yield


def _imported(path: str) -> Any:
    module_name, _, attribute = path.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise ImportError(
            f"{module_name} cannot be imported ({type(error).__name__}: {error}); "
            "put a working module beside the spec, or install it"
        ) from error
    if not hasattr(module, attribute):
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        check_names("class", [attribute], classes)
    return getattr(module, attribute)


def _known_rewards(problem: Problem) -> Any:
    """The scoring model's mean rewards, in the signs that the environment pays."""
    if (model := problem.model) is None:
        raise ValueError("the rewards are not known without a model; remove known_rewards")
    table = model.rewards * model.signs
    with contextlib.closing(problem.make_env()) as env:
        space = env.observation_space
    if isinstance(space, gym.spaces.Discrete):
        return table
    states = Index.of_observations(space)
    for observation in model.states:
        states.add_key(states.checked_key(observation))
    return lambda observation, action: table[states.find(observation), action]
