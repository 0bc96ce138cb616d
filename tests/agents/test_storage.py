import json
from pathlib import Path

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from morl_agents.runs.files import open_findings, open_run
from tests.models import random_model

SAVED = Path(__file__).parent / "saved"


def contents(agent, path):
    agent.save(path)
    with np.load(path) as file:
        return {name: file[name].tolist() for name in file.files}


@pytest.mark.parametrize("name", ["resource-gathering-v0", "morl_envs/RandomMOMDP-v0"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ma.MOUCBVI, {}),
        (ma.MOUCBVI, {"scalarize": lambda reward, w: min(reward * w)}),
        (ma.PreferenceFreeExplorer, {}),
        (ma.PreferenceFreeExplorer, {"bonus": "paper", "planned_episodes": 20}),
        (ma.PosteriorSampling, {}),
        (ma.OptimisticQLearning, {}),
    ],
)
def test_saving_and_going_on_is_the_same_as_not_stopping(name, kind, options, tmp_path):
    path, env = tmp_path / "agent.npz", mo_gym.make(name)
    kind(env, seed=0, **options).learn(10).save(path)
    resumed = ma.load(path, env=env, scalarize=options.get("scalarize")).learn(10)
    assert contents(resumed, path) == contents(
        kind(mo_gym.make(name), seed=0, **options).learn(20), path
    )


def test_a_loaded_agent_acts_alone_and_learns_on_with_its_environment(tmp_path):
    path = tmp_path / "agent"
    agent = ma.ModelBasedEVI(mo_gym.make("resource-gathering-v0"), 0.9, seed=0).learn(20)
    agent.save(path)
    loaded, w = ma.load(path), [0.2, 0.4, 0.4]
    assert all(loaded.act(obs, w) == agent.act(obs, w) for obs in agent.model().states)
    assert (loaded.steps, loaded.certificate().gap) == (agent.steps, agent.certificate().gap)
    with pytest.raises(ValueError, match="env=env"):
        loaded.learn(1)
    with pytest.raises(ValueError, match="same environment"):
        ma.load(path, env=gym.make("FrozenLake-v1"))
    visits = contents(ma.load(path, env=mo_gym.make("resource-gathering-v0")).learn(5), path)[
        "visits"
    ]
    assert set(np.ravel(visits)) == {0, 25}


def test_a_model_loads_bit_for_bit(tmp_path):
    model = gym.make("morl_envs/CreditDecisions-v0").unwrapped.model
    me.save_model(model, tmp_path / "m.npz")
    loaded = me.load_model(tmp_path / "m.npz")
    np.testing.assert_equal(tuple(loaded.outcomes), tuple(model.outcomes))
    assert (list(loaded.states), loaded.objectives) == (list(model.states), model.objectives)


@pytest.mark.parametrize(
    "folder", sorted(SAVED.glob("v*/*")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_runs_saved_by_every_format_version_open_whole(folder):
    run = open_run(folder)
    expected = np.genfromtxt(folder / "front.csv", delimiter=",", skip_header=1, ndmin=2)
    np.testing.assert_allclose(
        open_findings(folder, run).result.front.returns,
        expected[:, : len(run.objectives)],
        atol=1e-4 if run.kind == "measured" else 1e-9,
    )
    if folder.name not in ("model", "log"):
        agent = ma.load(folder / "agent.npz", env=mo_gym.make(run.notes.title))
        assert agent.learn(1).steps > run.agent.steps


def test_version_2_keeps_what_version_1_could_not():
    advice = ma.load(SAVED / "v2/log/agent.npz").recommend([1, 1])
    assert advice.gain == pytest.approx(79.5, abs=0.05)
    assert advice.apply({"plan": ["plus"], "hours": [3]})["advice_action"] == ["discount"]
    assert ma.load(SAVED / "v2/evi/agent.npz").certificate().gap == 0
    assert ma.load(SAVED / "v2/explorer/agent.npz").experience.distinct_transitions() is not None


def rewritten(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "damaged"),
        (lambda path: path.write_text("state,action"), "damaged"),
        (lambda path: rewritten(path, lambda header, _: header.update(version=99)), "upgrade"),
        (
            lambda path: rewritten(path, lambda _, arrays: arrays["next_state"].fill(10**6)),
            "damaged",
        ),
        (
            lambda path: rewritten(path, lambda _, arrays: arrays.update(live=np.array([{}]))),
            "pickle",
        ),
        (lambda path: me.save_model(random_model(0), path), "saved model, not a saved agent"),
    ],
)
def test_a_bad_file_is_refused(spoil, message, tmp_path):
    path = tmp_path / "agent.npz"
    ma.ModelBasedEVI(me.TabularEnv(random_model(0))).learn(5).save(path)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        ma.load(path)


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    agent = ma.ModelBasedEVI(me.TabularEnv(random_model(0))).learn(5)
    agent.save(tmp_path / "agent.npz")

    def fill_the_disk(file, *_, **__):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        agent.learn(5).save(tmp_path / "agent.npz")
    assert [ma.load(path).steps for path in tmp_path.iterdir()] == [90]
