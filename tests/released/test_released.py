"""What a release offered, and what was saved with it, goes on working."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import morl_agents as ma
from tests.released import answers
from tests.released.surface import surface

HERE = Path(__file__).parent


def breaks(old, new):
    """Whether some call that fitted the parameters `old` does not fit `new`."""
    if not old:
        return False
    positional = [name.rstrip("=") for name in old[: old.index("*")]]
    in_place = [name.rstrip("=") for name in new[: len(positional)]] == positional
    kept = all(name in new or f"{name}=" in new for name in old)
    return not (in_place and kept and all(name in old or name.endswith("=") for name in new))


def test_the_check_sees_each_kind_of_break():
    old = ["a", "b=", "*", "c="]
    assert not breaks(old, ["a=", "b=", "new=", "*", "c=", "more="])
    for new in ("b= a * c=", "a * b= c=", "a b * c=", "a b= *", "a b= * c= more"):
        assert breaks(old, new.split())


@pytest.mark.parametrize("record", sorted(HERE.glob("surface-*.json")), ids=lambda p: p.stem)
def test_every_released_name_argument_flag_and_id_is_still_there(record):
    now, released = surface(), json.loads(record.read_text())
    assert [name for name in released if name not in now] == []
    assert {n: now[n] for n, old in released.items() if breaks(old.split(), now[n])} == {}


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
            np.testing.assert_allclose(found[key], expected[key], atol=1e-4, err_msg=key)
    if path.stem != "log":
        env = gym.make("morl_envs/LeakyLoops-v0") if path.stem == "evi" else answers.make_env()
        assert ma.load(path, env=env, **given).learn(2).steps > agent.steps
