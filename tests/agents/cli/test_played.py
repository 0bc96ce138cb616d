"""What `train` and `solve` print is for the episode that is played, and its bound covers it."""

import csv
import itertools
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.runs import files


class Tap(gym.Env):
    """Pays 1 a step, for ever."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)
    reward_space = gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, np.ones(1), False, False, {}


class Coin(Tap):
    """One bet. Action 1 pays 1, but nothing one time in 10,000, by a count that no one sees."""

    action_space, bets = gym.spaces.Discrete(2), itertools.count(1)

    def step(self, action):
        paid = next(self.bets) % 10_000 > 0 if action else 0.99995
        return 0, np.array([float(paid)]), True, False, {}


class Password(Tap):
    """The second step pays if it repeats the first, which the observation does not show."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.word = None
        return super().reset(seed=seed)

    def step(self, action):
        if self.word is None:
            self.word = action
            return 1, np.zeros(1), False, False, {}
        return 1, np.array([float(action == self.word == 1)]), True, False, {}


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(files, "draw", lambda findings: b"")
    for kind, limit in ((Tap, 10), (Coin, None), (Password, 5)):
        name = f"{kind.__name__}-v0"
        spec = gym.envs.registration.EnvSpec(name, kind, max_episode_steps=limit)
        monkeypatch.setitem(gym.registry, name, spec)


@pytest.mark.parametrize("budget", ["--samples 9", "--agent explorer --episodes 3"])
def test_a_time_limit_counts_unless_the_problem_goes_on(morl, budget):
    line = f"train Tap-v0 --gamma 0.9 {budget} --out run --json"
    limited = morl(line)
    assert limited["front"] == [[pytest.approx((1 - 0.9**10) / 0.1)]]
    assert (limited["horizon"], limited["sources"]["horizon"]) == (
        10,
        "the environment's time limit",
    )
    assert "leave out --gamma and --horizon" in morl(f"{line} --resume --horizon inf", 2)
    for again in ("--horizon inf", "--horizon inf --resume", "--resume"):
        endless = morl(f"{line} {again}")
        assert (endless["front"], endless["horizon"]) == ([[pytest.approx(10)]], None)


def test_solve_counts_a_time_limit(morl):
    line = "solve morl_envs/Inventory-v0 --env-arg max_episode_steps=3"
    morl(f"{line} --out run")
    answer = morl("query run --preference 1,1,1 --json")
    env = gym.make("morl_envs/Inventory-v0", max_episode_steps=3)
    assert answer["value"] == pytest.approx(me.solve(me.model_of(env), [1 / 3] * 3).value)
    assert morl(f"{line} --horizon inf --front-epsilon 1 --json")["horizon"] is None


def test_observed_determinism_is_not_assumed_of_a_users_environment(morl):
    line = "train Coin-v0 --horizon 1 --samples 20 --out run --json"
    result = morl(line)
    assert result["certificate"]["gap"] > 5e-5
    assert result["observed_certificate"] is None
    assert morl("query run --preference 1 --json")["loss"] > 5e-5
    assert morl("train Tap-v0 --samples 1 --observed --json")["observed_certificate"]["gap"] == 0


def test_there_is_no_answer_against_the_evidence(morl):
    refusal = morl("train Password-v0 --agent explorer --episodes 200 --out run", 2)
    assert "the observation hides" in refusal.splitlines()[-1]
    assert ma.load("run/agent.npz").steps == 400
    assert "observation" in morl("query run --preference 1", 2)


def test_the_gap_covers_the_rows_of_a_thinned_list(morl):
    name = "morl_envs/RiverSwim-v0"
    result = morl(f"train {name} --front-epsilon 0.5 --out run --json")
    model, weights = me.model_of(gym.make(name)), me.preference_lattice(3, 20)
    rows = list(csv.reader(Path("run/front.csv").read_text().splitlines()))[1:]
    listed = np.array(rows, float)[:, :3] * model.signs
    loss = (me.solve(model, weights).value - (weights @ listed.T).max(axis=1)).max()
    assert 0.01 < loss <= result["certificate"]["gap"] <= 0.6


def test_a_learned_menu_bounds_what_its_policies_truly_lose(morl):
    name = "morl_envs/LeakyLoops-v0"
    morl(f"train {name} --samples 3000 --out run")
    menu, model = morl("query run --menu 2 --json"), me.model_of(gym.make(name))
    policies = files.open_findings("run", files.open_run("run")).front.policies[menu["trade_offs"]]
    earned = np.array([me.evaluate(model, np.asarray(table)) for table in policies]) * model.signs
    weights = me.preference_lattice(model.n_objectives, 20)
    chosen = (weights @ (np.array(menu["front"]) * model.signs).T).argmax(axis=1)
    loss = me.solve(model, weights).value - (weights * earned[chosen]).sum(axis=1)
    assert 0 < loss.max() <= menu["certified_gap"]


def test_a_gap_that_says_nothing_gets_one_line_and_no_number(morl):
    printed = morl("train morl_envs/RiverSwim-v0 --samples 2")
    (line,) = [line for line in printed.splitlines() if "ertified" in line]
    assert re.fullmatch(r"The certified gap says nothing yet: \D*--\D+", line)


def test_workers_change_no_sample(morl):
    line = "train fishwood-v0 --samples 300 --json"
    assert morl(f"{line} --jobs 1") == morl(f"{line} --jobs 2")
    assert "--jobs is for --agent evi" in morl("train Tap-v0 --agent explorer --jobs 2", 2)
