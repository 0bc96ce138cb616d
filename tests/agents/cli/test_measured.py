"""Continuous problems on the command line: every return that is shown was measured by play."""

import csv
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.cli.environments import default_agent
from morl_agents.continuous import spaces
from morl_agents.runs import wording

# Each push costs about 1, and the second reaches the goal. At gamma 0.5 that earns (0.5, -1.5).
SLIDE = """
import signal, gymnasium as gym, numpy as np
class Slide(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    reward_space, objectives = gym.spaces.Box(-2, 1, (2,)), ("goal", "work")
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))  # Only the main thread may.
        self.at = self.np_random.uniform(0.05, 0.15)
        return np.float32([self.at]), {}
    def step(self, action):
        self.at += 0.4 * action
        there, work = bool(self.at > 0.7), action * self.np_random.uniform(0.5, 1.5)
        return np.float32([self.at]), np.float32([there, -work]), there, False, {}
gym.register("Slide-v0", entry_point=Slide, max_episode_steps=8)
"""
# Each action pays on its own objective. The luck is the same whichever is taken.
BETS = """
import gymnasium as gym, numpy as np
class Bets(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(0, 6, (2,))
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}
    def step(self, action):
        return np.float32([0]), 5 * np.eye(2)[action] + self.np_random.random(), True, False, {}
gym.register("Bets-v0", entry_point=Bets)
"""
NAME = "my_slide:Slide-v0"


@pytest.fixture
def trained(morl):
    Path("my_slide.py").write_text(SLIDE)
    yield morl(f"train {NAME} --gamma 0.5 --steps 150 --out run")
    sys.modules.pop("my_slide")
    del gym.registry["Slide-v0"]


def holds(interval, value, slack=0.03):
    return interval[0] - slack <= value <= interval[1] + slack


def test_the_list_and_its_file_give_measured_returns_with_intervals(morl, trained):
    assert "±" in trained
    assert "ertif" not in trained
    result = morl(f"train {NAME} --steps 50 --resume --out run --json")
    assert (result["steps"], result["certificate"], result["horizon"]) == (200, None, 8)
    assert result["measuring_steps"] >= 2 * result["measuring_episodes"] > 0
    assert result["front"] == result["played_returns"]
    assert result["front"][0] == [0, 0]
    (goal, work) = result["intervals"][-1]
    assert holds(goal, 0.5, 0)
    assert holds(work, -1.5)
    assert work[1] - work[0] > 0.01
    last = list(csv.DictReader(Path("run/front.csv").read_text().splitlines()))[-1]
    assert [float(last["work_low"]), float(last["work_high"])] == work


def test_questions_are_answered_with_policies_that_earn_what_is_printed(morl, trained):
    answer = morl("query run --preference 9,1 --out policy.csv --json")
    last = len(Path("run/front.csv").read_text().splitlines()) - 2
    assert answer["returns"] == morl(f"query run --trade-off {last} --json")["returns"]
    (row,) = csv.DictReader(Path("policy.csv").read_text().splitlines())
    policy = ma.load("run/agent.npz").policy([float(row["weight goal"]), float(row["weight work"])])
    played = me.rollout(gym.make("Slide-v0", disable_env_checker=True), policy, 300, seed=7).mean(
        axis=0
    )
    np.testing.assert_allclose(played, answer["returns"], atol=0.1)
    assert "Measured return: goal 0 ± 0" in morl("query run --utility maximin")
    assert "A menu of 1" in morl("query run --menu 1")
    assert "finite states" in morl("query run --always 1", 2)


def test_a_limit_is_met_in_play_once_the_user_names_the_code_to_import(morl, trained):
    line = "query run --maximize goal --at-least work=-0.75"
    assert f"--env {NAME}" in morl(line, 2)
    assert "not on other:Slide-v0" in morl(f"{line} --env other:Slide-v0", 2)
    answer = morl(f"{line} --env {NAME} --json")
    assert answer["intervals"][1][1] >= -0.75
    agent, env = ma.load("run/agent.npz"), gym.make("Slide-v0", disable_env_checker=True)
    played = sum(
        row["probability"]
        * me.rollout(env, agent, 300, 7, preference=[row["weight goal"], row["weight work"]]).mean(
            0
        )
        for row in answer["policy"]
    )
    assert all(map(holds, answer["intervals"], played))
    # The best within the limit is (0.25, -0.75), and the answer keeps a standard error clear of it.
    assert played[0] > 0.17
    assert played[1] >= -0.75
    assert sum(row["probability"] for row in answer["policy"]) == pytest.approx(1)


def test_a_mixture_is_no_surer_than_rows_that_shared_their_luck(morl):
    Path("my_bets.py").write_text(BETS)
    try:
        rows = morl("train my_bets:Bets-v0 --horizon 1 --steps 100 --out run --json")
    finally:
        sys.modules.pop("my_bets")
        del gym.registry["Bets-v0"]
    mixture = morl("query run --utility maximin --json")
    assert len(mixture["policy"]) == 2
    np.testing.assert_allclose(np.ptp(mixture["intervals"], 1), np.ptp(rows["intervals"][0], 1))


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [
        (12345.678, 0.4, "12345.68 ± 0.40"),
        (10430.2, 386, "10430 ± 386"),
        (-100.04, 0.002, "-100.0400 ± 0.0020"),
        (-12345.6, 0, "-12345.6 ± 0"),
    ],
)
def test_a_mean_has_the_digits_that_its_margin_needs(mean, margin, text):
    assert wording.plus_minus(mean, (mean - margin, mean + margin)) == text


@pytest.mark.parametrize(
    ("name", "agent"),
    [
        ("FrozenLake-v1", "evi"),
        ("MountainCar-v0", "continuous"),
        ("Acrobot-v1", "neural"),
        ("MountainCarContinuous-v0", "neural"),
    ],
)
def test_the_spaces_choose_the_agent(name, agent):
    assert default_agent(gym.make(name)) == agent


def test_a_missing_extra_gets_one_line(morl, monkeypatch):
    monkeypatch.setattr(spaces, "find_spec", lambda name: None)
    (message,) = morl("train Pendulum-v1", 2).splitlines()
    assert "morl-envs[neural]" in message
