import json
import signal
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import morl_agents as ma
from morl_agents.cli import main

EXAMPLES = Path(__file__).parents[3] / "examples"
# A user's module. Its environment fails at the step that the variable WALK_FAILS names.
WALK = """
import os, signal, time, gymnasium as gym, numpy as np
steps = 0
class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)
    reward_space = gym.spaces.Box(-1, 100, (2,))
    def __init__(self, prize=1, slip=0):
        self.prize, self.slip = prize, slip
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {}
    def step(self, action):
        global steps
        steps += 1
        how, _, when = os.environ.get("WALK_FAILS", "").partition("@")
        if str(steps) == when:
            if how == "error":
                raise RuntimeError("the simulator broke")
            signal.raise_signal(getattr(signal, how))
        self.at += int(action and self.np_random.random() >= self.slip)
        return self.at, np.array([self.prize * (self.at == 2), -action]), self.at == 2, False, {}
gym.register("Walk-v0", entry_point=Walk)
"""


@pytest.fixture
def morl(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder. It returns the error, the JSON or the printed text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, status=0):
        assert main(line.replace("EXAMPLES", str(EXAMPLES)).split()) == status, capsys.readouterr()
        out, run.notes = capsys.readouterr()
        return run.notes if status else json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def walk(morl, monkeypatch):
    """Provides my_walk:Walk-v0. Call it to say how and at which further step that fails."""
    Path("my_walk.py").write_text(WALK)
    # The default budget takes seconds, and these tests are not about it.
    monkeypatch.setattr(ma.ModelBasedEVI, "learn_to_certify", ma.ModelBasedEVI.learn)

    def fail(how, step):
        taken = getattr(sys.modules.get("my_walk"), "steps", 0)
        monkeypatch.setenv("WALK_FAILS", f"{how}@{taken + step}")

    # Under nohup, or in the background, the tests inherit signals that are ignored.
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}
    inherited = {number: signal.signal(number, handler) for number, handler in usual.items()}
    yield fail
    for number, handler in inherited.items():
        signal.signal(number, handler)
    sys.modules.pop("my_walk", None)
    gym.registry.pop("Walk-v0", None)
