import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest

import morl_agents as ma
import morl_envs as me
from scripts import sample_efficiency
from tests import reference
from tests.models import one_shot, random_arrays

LEARNERS = [ma.MOUCBVI, ma.PreferenceFreeExplorer, ma.PosteriorSampling]
P, R = random_arrays(0, d=3, H=4)
MODEL = me.MOMDP(P, R)


class Opaque(gym.Env):
    """Has no model to read, and records what it is given."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(3)
    reward_space = gym.spaces.Box(0, 1, (3,), np.float64)

    def __init__(self, spoil=lambda reward, episode: reward):
        self.counts, self.passed, self.spoil = np.zeros(P.shape), [], spoil

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        if options:
            self.passed.append(options["preference"])
        return 0, {}

    def step(self, action):
        reward = self.spoil(R[0, self.state, action], len(self.passed))
        before, self.state = self.state, self.np_random.choice(6, p=P[self.state, action])
        self.counts[before, action, self.state] += 1
        return self.state, reward, False, False, {}


@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_the_printed_modes_give_the_references_q(scale):
    options = {
        "rewards": R,
        "bonus": "paper",
        "planned_episodes": 500,
        "bonus_scale": scale,
        "seed": 0,
    }
    w = np.array([0.2, 0.3, 0.5])
    env = Opaque()
    agent = ma.MOUCBVI(env, 4, **options).learn(300)
    b, _ = reference.paper_bonuses(env.counts, 3, 4, 500, 0.05)
    expected = reference.optimistic_q(
        reference.empirical_transitions(env.counts), R, w, scale * b, 4
    )
    np.testing.assert_allclose(agent.optimistic_q(w), expected)
    assert scale < 1 or (agent.optimistic_q(w) >= reference.optimistic_q(P, R, w, 0, np.inf)).all()

    env = Opaque()
    explorer = ma.PreferenceFreeExplorer(env, 4, **options).learn(200)
    early = env.counts.copy()
    explorer.learn(100)
    _, c = reference.paper_bonuses(env.counts, 3, 4, 500, 0.05)
    expected = reference.optimistic_q(
        reference.empirical_transitions(env.counts), 0 * R, w, scale * c, 4
    )
    np.testing.assert_allclose(explorer.exploration_q(), expected)
    b, _ = reference.paper_bonuses(early, 3, 4, 500, 0.05)
    q = reference.optimistic_q(reference.empirical_transitions(early), R, w, scale * b, 4)
    table = explorer.mixture_policy(w, episode=200).table
    np.testing.assert_allclose(np.take_along_axis(q, table[..., None], 2)[..., 0], q.max(2))


@pytest.mark.parametrize("kind", LEARNERS)
def test_agents_learn_without_a_model(kind):
    agent = kind(Opaque(), horizon=4, seed=0).learn(episodes=800)
    loss = ma.utility_loss(agent, me.MOMDP(P, R[0], horizon=4))
    assert loss.whole_simplex
    assert loss.mean <= loss.worst < 0.08
    assert (agent.steps, agent.episodes, agent.gamma) == (3200, 800, 1)


def test_only_the_multi_objective_agent_stops_losing_to_a_cycling_adversary():
    axes, halves = np.eye(3), []
    for agent in (
        ma.MOUCBVI(me.TabularEnv(MODEL), rewards=R, seed=0),
        ma.OptimisticQLearning(me.TabularEnv(MODEL), rewards=R, seed=0),
        ma.BestFixedPolicy(me.TabularEnv(MODEL), MODEL, axes, seed=0),
    ):
        meter = ma.RegretMeter(MODEL)
        agent.learn(1200, preferences=ma.CyclingAdversary(), callback=meter)
        halves.append(meter.regrets.reshape(2, -1).sum(1))
    assert halves[0][1] < halves[0][0] / 3
    assert all(second > 0.75 * first > 10 * halves[0][1] for first, second in halves[1:])


def test_regret_is_the_references():
    meter, played = ma.RegretMeter(MODEL), []
    agent = ma.PosteriorSampling(me.TabularEnv(MODEL), rewards=R, seed=0)
    agent.learn(
        20, callback=[meter, lambda episode: played.append((episode.preference, episode.policy))]
    )
    expected = [
        reference.episodic_optimum(P, R, w)[0][0]
        - reference.episodic_returns(P, R, policy.table)[0] @ w
        for w, policy in played
    ]
    np.testing.assert_allclose(meter.regrets, expected, atol=1e-12)


def test_regret_along_the_path_has_the_mean_of_the_policys():
    table = np.random.default_rng(0).integers(3, size=(4, 6))

    class Fixed(ma.OnlineAgent):
        def plan_episode(self, w):
            return table

        def choose_action(self, episode):
            return episode.planned_action()

    meter, w = ma.RegretMeter(MODEL), np.array([0.2, 0.3, 0.5])
    Fixed(me.TabularEnv(MODEL), rewards=R, seed=0).learn(1500, preferences=w, callback=meter)
    exact = (
        reference.episodic_optimum(P, R, w)[0][0] - reference.episodic_returns(P, R, table)[0] @ w
    )
    error = meter.regrets.std() / np.sqrt(1500)
    assert 0 < error < exact / 50
    assert meter.regrets.mean() == pytest.approx(exact, abs=4 * error)


@pytest.mark.parametrize("seed", range(3))
def test_planning_again_solves_deep_sea_treasure_in_few_steps(seed):
    truth = me.GenerativeModel(mo_gym.make("deep-sea-treasure-v0")).estimate(1, 0.99)
    agent = ma.MOUCBVI(mo_gym.make("deep-sea-treasure-v0"), gamma=0.99, seed=seed)
    assert ma.utility_loss(agent.learn(steps=1500), truth).worst < 1e-6


def test_the_printed_algorithm_keeps_one_plan_for_an_episode():
    agent = ma.MOUCBVI(Opaque(), 4, bonus="paper", planned_episodes=30, seed=0)
    for _ in range(30):
        table, episodes = agent.episode_policy([1, 0, 0]).table, []
        agent.learn(1, preferences=[1, 0, 0], callback=episodes.append)
        steps = episodes[0].transitions
        assert (steps.action == table[steps.step, steps.state]).all()


def test_regret_flattens_where_the_prize_ends_the_episode():
    env = mo_gym.make("deep-sea-treasure-v0")
    meter = ma.RegretMeter(me.GenerativeModel(env).estimate(1, 0.99))
    ma.MOUCBVI(env, gamma=0.99, seed=0).learn(600, callback=meter)
    assert meter.regrets[-150:].sum() < meter.regrets[:150].sum() / 5


def test_exploration_opens_the_locks():
    first, second = sample_efficiency.regrets("CombinationLock", 600, seed=7).reshape(2, -1).sum(1)
    assert second < first / 5
    assert sample_efficiency.lock_loss(seed=7) < 0.05


@pytest.mark.parametrize(
    ("name", "steps", "horizon"), [("deep-sea-treasure-v0", 2500, None), ("fruit-tree-v0", 500, 6)]
)
def test_the_explorer_needs_few_steps(name, steps, horizon):
    truth = me.GenerativeModel(mo_gym.make(name)).estimate(1, 0.99)
    agent = ma.PreferenceFreeExplorer(mo_gym.make(name), horizon, 0.99, seed=7).learn(steps=steps)
    assert agent.steps == steps
    assert ma.utility_loss(agent, truth, me.coverage_set(truth).weights).worst < 1e-6


@pytest.mark.parametrize("steps", [1, 7, 40, 150])
def test_a_half_explored_front_promises_nothing_untried(steps):
    env = mo_gym.make("deep-sea-treasure-v0")
    truth = me.GenerativeModel(env).estimate(1, 0.99, horizon=100)
    agent = ma.PreferenceFreeExplorer(env, gamma=0.99, seed=0).learn(steps=steps)
    front = agent.front()
    assert (ma.played_returns(agent, truth, front.weights) >= front.returns - 1e-6).all()


def test_the_explorer_answers_new_rewards_without_a_step():
    agent = ma.PreferenceFreeExplorer(Opaque(), 4, seed=0).learn(1500)
    other = np.random.default_rng(1).normal(size=(4, 6, 3, 1))
    played = reference.episodic_returns(P, other, agent.policy([1], rewards=other).table)[0, 0]
    assert played > reference.episodic_optimum(P, other, np.ones(1))[0][0] - 0.05
    assert agent.steps == 6000


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_non_linear_scalarisation_sees_each_reward_and_not_their_mean(kind):
    # The gamble's mean is (0.5, 0.5), but its smaller objective is always 0.
    model = me.MOMDP.from_outcomes(
        [0] * 3, [0, 0, 1], [0] * 3, [0.5, 0.5, 1], [[1, 0], [0, 1], [0.3, 0.3]], horizon=2
    )
    agent = kind(me.TabularEnv(model), scalarize=lambda reward, w: min(reward * w), seed=0).learn(
        60
    )
    assert agent.act(0, [0.5, 0.5]) == 1


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize(("shift", "scale"), [(-1000, 1), (0, 1e-6), (5, 1e6)])
def test_masks_random_starts_and_rewards_of_any_range(kind, shift, scale):
    allowed = np.arange(18).reshape(6, 3) % 4 > 0
    model = me.MOMDP(P, shift + scale * R[0], np.full(6, 1 / 6), (), allowed, gamma=0.9, horizon=4)
    meter = ma.RegretMeter(model)
    agent = kind(me.IntegerBoxView(me.TabularEnv(model)), seed=0).learn(500)
    for w in np.eye(3):
        policy = [[agent.act([s], w, step=h) for s in range(6)] for h in range(4)]
        assert me.solve(model, w).value - me.evaluate(model, policy) @ w < 0.05 * scale
    if kind is not ma.PreferenceFreeExplorer:
        kind(me.TabularEnv(model), seed=0).learn(500, callback=meter)
        assert meter.regrets[250:].mean() < 0.05 * scale


def test_dynamics_that_depend_on_the_step_go_through_show_step():
    class Tide(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.t = 0
            return 0, {}

        def step(self, action):
            self.t += 1
            return 0, float(action == self.t % 2), False, False, {}

    agent = ma.PreferenceFreeExplorer(me.ShowStep(Tide(), 5), seed=0).learn(10)
    np.testing.assert_allclose(agent.front().returns, [[5]])


def test_a_clock_reported_as_termination_is_not_counted_as_one():
    agent = ma.PreferenceFreeExplorer(mo_gym.make("fishwood-v0"), 200, seed=0).learn(3)
    assert not agent.model().outcomes.terminated.any()


def test_preferences_come_from_every_kind_of_source():
    W = me.sample_preferences(3, 4, seed=0)
    for source in (W, W.tolist(), iter(W), lambda agent: W[agent.episodes]):
        env = Opaque()
        ma.MOUCBVI(env, 4).learn(4, preferences=source)
        np.testing.assert_array_equal(env.passed, W)
    seen = []
    env = me.TabularEnv(MODEL, preference=lambda rng: W[rng.integers(4)])
    ma.MOUCBVI(env, seed=0).learn(
        30, callback=lambda episode: seen.append(tuple(episode.preference))
    )
    assert set(seen) == set(map(tuple, W))


def test_adversaries():
    model = one_shot([[1, 0], [0, 5]], horizon=1)
    agent = ma.BestFixedPolicy(me.TabularEnv(model), model, [[0, 1]])
    assert ma.PickiestCustomer(model)(agent).tolist() == [1, 0]
    assert ma.DriftingAdversary(4)(agent.learn(5)).tolist() == [0.25, 0.75]


def test_a_loop_of_the_users_own_learns_the_same():
    W = me.sample_preferences(3, 30, seed=0)
    ours, theirs = (ma.MOUCBVI(Opaque(), 4, seed=0).learn(1, preferences=W[0]) for _ in range(2))
    ours.learn(preferences=W)
    for w in W:
        episode = theirs.begin_episode(theirs.env.reset()[0], w)
        while not episode.over:
            action = episode.act()
            episode.report(action, *theirs.env.step(action)[:4])
    np.testing.assert_array_equal(ours.optimistic_q(W[0]), theirs.optimistic_q(W[0]))


def crash(reward):
    raise RuntimeError("the sensor broke")


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [(lambda r: r[:2], ValueError, "wrong length"), (lambda r: r * np.nan, ValueError, "NaN"),
     (crash, RuntimeError, "sensor")],
)  # fmt: skip
def test_a_failure_keeps_the_finished_episodes(spoil, error, message):
    agent = ma.MOUCBVI(Opaque(lambda reward, episode: spoil(reward) if episode == 4 else reward), 4)
    with pytest.raises(error, match=message) as caught:
        agent.learn(10)
    assert "episode 4" in caught.value.__notes__[0]
    assert (agent.episodes, agent.steps) == (3, 12)
    assert agent.learn(2).episodes == 5


def test_bad_requests_name_the_cause():
    with pytest.raises(ValueError, match="finite horizon"):
        ma.MOUCBVI(Opaque())
    agent = ma.MOUCBVI(Opaque(), 4)
    with pytest.raises(ValueError, match="all zero"):
        agent.learn(5, preferences=iter([[1, 0, 0], [0, 0, 0]]))
    assert agent.episodes == 1
    assert agent.learn(50, callback=lambda episode: agent.episodes < 3).episodes == 3


def test_hypervolume():
    assert ma.hypervolume([[1, 3], [2, 2], [0, 9], [1, 1]], [0, 0]) == 5


def test_morl_baselines_evaluates_our_agents_unchanged():
    evaluation = pytest.importorskip("morl_baselines.common.evaluation")
    env = mo_gym.make("deep-sea-treasure-v0")
    agent = ma.PreferenceFreeExplorer(env, gamma=0.99, seed=0).learn(steps=2500)
    assert evaluation.eval_mo(agent, env, np.array([0.5, 0.5]))[1] == pytest.approx(
        3.193628, abs=1e-5
    )


def test_a_best_action_whose_first_samples_were_unlucky_is_tried_again():
    # Action 0 pays 0.5 for sure. Action 1 leads to a prize of 1 four times in five.
    P = np.zeros((3, 2, 3))
    P[0, 0, 1], P[0, 1], P[1:, :, 1] = 1, [0, 0.2, 0.8], 1
    R = np.zeros((3, 2, 1))
    R[0, 0], R[2] = 0.5, 1
    agent = ma.MOUCBVI(me.TabularEnv(me.MOMDP(P, R, horizon=2)), rewards=R, seed=0)
    for _ in range(2):
        episode = agent.begin_episode(0, [1])
        episode.report(1, 1, [0])
        episode.end()
    assert agent.learn(1500, preferences=[1]).act(0, [1]) == 1


def test_the_focused_explorer_spends_its_steps_where_a_decision_hangs():
    # All four gambles are equally noisy, but only the first two can be best.
    means = np.array([5, 5.1, 0, 0]).repeat(2)[:, None]
    model = me.MOMDP.from_outcomes(
        [0] * 8,
        np.arange(8) // 2,
        [0] * 8,
        [0.5] * 8,
        means + np.tile([[-1], [1]], (4, 1)),
        horizon=1,
    )
    shares = {}
    for bonus in ("focused", "practical"):
        agent = ma.PreferenceFreeExplorer(me.TabularEnv(model), bonus=bonus, seed=0).learn(400)
        shares[bonus] = agent.experience.visits[0, :2].sum() / 400
    assert shares["focused"] > 0.8
    assert shares["practical"] == pytest.approx(0.5, abs=0.05)


def test_the_learned_pareto_front_has_the_points_that_no_weights_reach():
    env = mo_gym.make("deep-sea-treasure-concave-v0")
    agent = ma.PreferenceFreeExplorer(env, gamma=1, seed=0).learn(steps=2500)
    assert agent.pareto_front().returns[:, 0].tolist() == [1, 2, 3, 5, 8, 16, 24, 50, 74, 124]
    assert len(agent.front()) == 2
