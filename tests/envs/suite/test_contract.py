"""What every registered id promises."""

import copy
import pickle
import subprocess
import sys
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from mo_gymnasium import wrappers as mo_wrappers
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from scipy import stats

import morl_envs as me
from morl_envs.envs import SUITE

pytestmark = pytest.mark.filterwarnings("error")

NOT_GENERATED = {"CreditDecisions", "Inventory", "RiverSwim"}


@pytest.fixture(params=SUITE)
def env_id(request):
    return request.param


@pytest.fixture
def env(env_id):
    return gym.make(env_id)


def play(env, steps, seed=0):
    """Random actions from the current state, through as many resets as it takes."""
    history = []
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        history.append(env.step(action))
        if any(history[-1][2:4]):
            history.append(env.reset())
    return history


def test_the_suite_lists_every_registered_id():
    assert set(SUITE) == {name for name in gym.registry if name.startswith("morl_envs/")}
    assert len(SUITE) == 10


def test_registering_loads_nothing_heavy():
    code = (
        "import sys, gymnasium, morl_envs; gymnasium.spec('morl_envs/RiverSwim-v0');"
        "sys.exit(sorted({'scipy', 'numba', 'pandas', 'torch'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_passes_the_checker_of_gymnasium(env):
    # It says this of every vector reward. Any other warning fails the test.
    with pytest.warns(UserWarning, match="The reward returned by .* must be a float"):
        check_env(env.unwrapped)


@pytest.mark.parametrize("show_preference", [False, True])
def test_passes_the_checker_of_sb3(env, show_preference):
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    checker.check_env(me.Scalarize(env, show_preference=show_preference))


def test_sb3_makes_a_vector_and_its_monitor_sees_the_scalar_reward(env_id):
    from stable_baselines3.common.env_util import make_vec_env

    shown = {"show_preference": True}
    envs = make_vec_env(env_id, 2, seed=0, wrapper_class=me.Scalarize, wrapper_kwargs=shown)
    d, total, done = envs.get_attr("unwrapped")[0].reward_dim, 0.0, False
    observations = envs.reset()
    assert observations.shape == (2, *envs.observation_space.shape)
    while not done:
        _, _, (done, _), (info, _) = envs.step(np.array([1, 0]))
        total += observations[0, -d:] @ info["vector_reward"]
    assert info["episode"]["r"] == pytest.approx(total, abs=1e-4)


def test_step_follows_the_model(env):
    """Each (next state, reward, terminated) is one of the model's, and is as frequent."""
    model = env.unwrapped.model
    outcomes = model.outcomes
    rng = np.random.default_rng(0)
    seen, starts = {}, Counter()
    env.reset(seed=0)
    done = True
    for action in rng.integers(model.n_actions, size=20_000).tolist():
        if done:
            state, step = env.reset()[0], 0
            starts[state] += 1
        next_state, reward, terminated, truncated, _ = env.step(action)
        if outcomes.reward is None:
            table = model.rewards[step] if model.rewards.ndim == 4 else model.rewards
            assert reward.tolist() == table[state, action].tolist()
        paid = () if outcomes.reward is None else tuple(reward.tolist())
        counts = seen.setdefault(state * model.n_actions + action, Counter())
        counts[next_state, terminated, paid] += 1
        state, step, done = next_state, step + 1, terminated or truncated

    tallies = [(starts, dict(enumerate(model.initial)))]
    for pair, counts in seen.items():
        chances = Counter()
        for i in range(*outcomes.offsets[pair : pair + 2]):
            paid = () if outcomes.reward is None else tuple(outcomes.reward[i].tolist())
            chances[outcomes.next_state[i], outcomes.terminated[i], paid] += outcomes.probability[i]
        tallies.append((counts, chances))
    assert all(chances.get(key, 0) > 0 for counts, chances in tallies for key in counts)
    count, total, chance = np.transpose(
        [(c[key], c.total(), min(p, 1)) for c, chances in tallies for key, p in chances.items()]
    )
    # Exact binomial tails, with a union bound over all of them.
    tails = np.minimum(
        stats.binom.cdf(count, total, chance), stats.binom.sf(count - 1, total, chance)
    )
    assert tails.min() > 1e-3 / (2 * len(tails))
    # Rarely played pairs say little alone. Pooled, the draws' quantiles are uniform.
    places = [
        rng.uniform(end - chances[key], end, counts[key])
        for counts, chances in tallies
        for key, end in zip(chances, np.cumsum(list(chances.values())), strict=True)
    ]
    assert stats.kstest(np.concatenate(places), "uniform").pvalue > 1e-4


def test_playing_the_best_policy_earns_its_exact_return(env):
    model = me.model_of(env)
    best = me.solve(model, np.linspace(1, 0.1, model.n_objectives))
    returns = np.zeros((300, model.n_objectives))
    for episode, total in enumerate(returns):
        state, step, done = env.reset(seed=episode)[0], 0, False
        while not done:
            policy = best.policy[step] if model.horizon else best.policy
            state, reward, terminated, truncated, _ = env.step(policy[state])
            total += model.gamma**step * reward
            step, done = step + 1, terminated or truncated
    allowance = 4.5 * stats.sem(returns) + 1e-9
    assert (np.abs(returns.mean(axis=0) - best.returns) <= allowance).all()


def test_episodes_end_and_stay_inside_the_spaces(env):
    limit = env.unwrapped.horizon or env.spec.max_episode_steps
    env.reset(seed=0)
    steps = [entry for entry in play(env, limit) if len(entry) == 5]
    assert any(terminated or truncated for _, _, terminated, truncated, _ in steps)
    assert all(step[0] in env.observation_space for step in steps)
    assert all(step[1] in env.unwrapped.reward_space for step in steps)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_the_same_state(env, clone):
    env.reset(seed=0)
    play(env, 3)
    twin = clone(env)
    np.testing.assert_equal(twin.unwrapped.preference, env.unwrapped.preference)
    np.testing.assert_equal(play(twin, 120), play(env, 120))


def test_is_made_again_from_its_spec(env_id):
    env = me.Scalarize(me.OneHotView(me.ShowStep(gym.make(env_id, gamma=0.5))))
    again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert again.unwrapped.model.gamma == 0.5
    np.testing.assert_equal(again.reset(seed=1), env.reset(seed=1))
    np.testing.assert_equal(play(again, 20), play(env, 20))


def test_the_seed_makes_the_model(env_id):
    if gym.spec(env_id).name in NOT_GENERATED:
        with pytest.raises(TypeError, match="no argument 'seed'"):
            gym.make(env_id, seed=1)
        return
    models = [gym.make(env_id, seed=seed).unwrapped.model for seed in (1, 1, 2)]
    first, same, other = ((m.transitions.toarray().tolist(), m.rewards.tolist()) for m in models)
    assert first == same != other


def test_make_vec_matches_separate_environments(env_id, env):
    together = gym.make_vec(env_id, num_envs=3)
    apart = MOSyncVectorEnv([lambda: gym.make(env_id)] * 3)
    np.testing.assert_equal(together.reset(seed=0), apart.reset(seed=0))
    for actions in np.random.default_rng(0).integers(env.action_space.n, size=(110, 3)):
        step = together.step(actions)
        np.testing.assert_equal(step, apart.step(actions))
    assert step[1].shape == (3, env.unwrapped.reward_dim)
    assert together.envs[0].unwrapped.model is together.envs[2].unwrapped.model
    assert gym.make_vec(together.spec).num_envs == 3


def test_an_autoreset_keeps_the_preference_or_draws_one(env_id):
    envs = gym.make_vec(env_id, num_envs=1, max_episode_steps=1)
    passed = np.arange(envs.reward_space.shape[0]) + 1.0
    assert (envs.reset(seed=0, options={"preference": passed})[1]["preference"] == passed).all()
    envs.step([0])
    after = envs.step([0])[4]["preference"][0]
    if gym.spec(env_id).name == "PickyPassengers":
        assert after.sum() == pytest.approx(1)
    else:
        assert (after == passed).all()


def test_works_with_the_wrappers_of_mo_gymnasium(env_id, env):
    weights = np.linspace(1, 2, env.unwrapped.reward_dim)
    clipped = mo_wrappers.MOClipReward(gym.make(env_id), 0, 7.0, 7.0)
    linear = mo_wrappers.LinearReward(mo_wrappers.MORecordEpisodeStatistics(clipped), weights)
    assert linear.reset(seed=0)[0] == env.reset(seed=0)[0]
    total, done = 0, False
    while not done:
        _, scalar, terminated, truncated, info = linear.step(1)
        expected = np.append(7.0, env.step(1)[1][1:])
        assert scalar == pytest.approx(weights @ expected)
        total, done = total + expected, terminated or truncated
    assert info["episode"]["r"] == pytest.approx(total, rel=1e-4)


def test_the_views_name_the_state(env):
    state = env.reset(seed=0)[0]
    assert me.IntegerBoxView(env).reset(seed=0)[0].tolist() == [state]
    assert np.flatnonzero(me.OneHotView(env).reset(seed=0)[0]).tolist() == [state]


def test_the_front_holds_the_optimum_of_any_preference(env_id):
    small = {"n_objectives": 2} if gym.spec(env_id).name == "RandomMOMDP" else {}
    env = gym.make(env_id, **small).unwrapped
    weights = me.sample_preferences(env.reward_dim, 50, seed=0)
    values = (weights @ np.transpose(env.pareto_front(gamma=0.8))).max(axis=1)
    best = me.solve(env.model.replace(gamma=0.8), weights, tolerance=0)
    assert values == pytest.approx(best.value, abs=1e-7)


def test_renders(env_id):
    for mode in ["ansi", "rgb_array"]:
        env = gym.make(env_id, render_mode=mode)
        start = env.reset(seed=0)[0]
        frames = {start: env.render()}
        for action in np.random.default_rng(0).integers(env.action_space.n, size=60):
            state, _, terminated, truncated, _ = env.step(action)
            frames[state] = env.render()
            if terminated or truncated:
                env.reset()
        if mode == "ansi":
            assert all(str(env.unwrapped.model.states[s]) in text for s, text in frames.items())
        else:
            assert {(f.shape, f.dtype.name) for f in frames.values()} == {
                ((*frames[start].shape[:2], 3), "uint8")
            }
            assert len({frame.tobytes() for frame in frames.values()}) > 2


def test_misuse_gets_a_clear_error(env):
    bare = env.unwrapped
    with pytest.raises(gym.error.ResetNeeded, match="before the first reset"):
        bare.step(0)
    bare.reset(seed=0)
    for action in -1, bare.action_space.n:
        with pytest.raises(ValueError, match="out of range"):
            bare.step(action)
    with pytest.raises(ValueError, match="weights"):
        bare.reset(options={"preference": [1.0]})


def test_the_horizon_ends_an_episode_for_good(env_id):
    env = gym.make(env_id, horizon=12)
    env.reset(seed=0)
    assert env.unwrapped.model.horizon == 12
    assert any(any(env.step(0)[2:4]) for _ in range(12))
    with pytest.raises(gym.error.ResetNeeded, match="after the episode ended"):
        env.step(0)


def test_a_time_limit_that_cuts_the_horizon_short_is_reported():
    env = gym.make("morl_envs/Inventory-v0", horizon=120)
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="pass max_episode_steps=120"):
        play(env, 100)
    env = gym.make("morl_envs/Inventory-v0", horizon=120, max_episode_steps=120)
    env.reset(seed=0)
    assert play(env, 120)[119][3]


def test_the_played_model_ends_where_the_episode_does():
    for name, options, horizon in [
        ("Inventory", {}, 100),
        ("Inventory", {"horizon": 120}, 100),
        ("Inventory", {"max_episode_steps": 7}, 7),
        ("Inventory", {"max_episode_steps": -1}, None),
        ("RandomMOMDP", {"max_episode_steps": 3}, 3),
    ]:
        assert me.model_of(gym.make(f"morl_envs/{name}-v0", **options)).horizon == horizon
    by_step = me.MOMDP.from_outcomes(
        [0, 0], [0, 0], [0, 0], [0.5, 0.5], [[[0], [2]], [[0], [20]], [[0], [200]]]
    )
    played = me.model_of(gym.wrappers.TimeLimit(me.TabularEnv(by_step), 2))
    assert me.solve_utility(played, lambda v: v[..., 0] > 21, "esr").value == 0.25
    with pytest.raises(ValueError, match="Scalarize may change"):
        me.model_of(me.Scalarize(me.TabularEnv(by_step)))
    with pytest.raises(ValueError, match="does not carry its model"):
        me.model_of(gym.make("FrozenLake-v1"))


def test_a_front_that_the_time_limit_would_cut_short_is_refused():
    with pytest.raises(ValueError, match="time limit of 100 steps"):
        gym.make("morl_envs/Inventory-v0").unwrapped.pareto_front(gamma=0.99)
    assert gym.make("morl_envs/StochasticTreasure-v0").unwrapped.pareto_front(gamma=1)
