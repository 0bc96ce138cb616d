"""What was saved with a release opens, and gives the same answers."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
from tests.released import answers

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("v*/*.npz")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_saved_agents_give_the_same_answers_and_learn_on(path, tmp_path):
    given = {"scalarize": answers.fairness} if "scalarize" in path.stem else {}
    ma.load(path, **given).save(again := tmp_path / "agent.npz")
    expected = json.loads((path.parent / "answers.json").read_text())[path.stem]
    for file in (path, again):
        found = answers.answers(agent := ma.load(file, **given))
        assert (found.keys(), found["states"]) == (expected.keys(), expected["states"])
        for key in expected.keys() - {"states"}:
            # An interval's lower end was that of a coarser front's policy, and is now the agent's.
            tolerance = [0.02, 1e-4] if key == "interval" else 1e-4
            assert np.allclose(found[key], expected[key], rtol=1e-7, atol=tolerance), key
    if path.stem != "log":
        env = gym.make("morl_envs/LeakyLoops-v0") if path.stem == "evi" else answers.make_env()
        assert ma.load(path, env=env, **given).learn(2).steps > agent.steps
