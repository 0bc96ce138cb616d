"""The test for hidden state, on made-up episodes."""

import numpy as np
import pytest

from morl_agents.core.evidence import Witness
from morl_envs.counts.transitions import Transitions


def finding(pay, seed=0, episodes=150, length=8):
    """Random walks on 3 states, with the reward `pay(step, actions so far, secret, rng)`."""
    rng, witness = np.random.default_rng(seed), Witness(["r"])
    for _ in range(episodes):
        states, actions = rng.integers(3, size=length + 1), rng.integers(2, size=length)
        states[:2], secret = (3, 4), rng.random() < 0.5
        rewards = [[pay(step, actions[: step + 1], secret, rng)] for step in range(length)]
        ends = np.arange(length) == -1
        witness.add(Transitions.of(range(length), states[:-1], actions, states[1:], ends, rewards))
    return witness.finding()


@pytest.mark.parametrize(
    "pay",
    [
        lambda step, actions, secret, rng: actions[step - 1],
        lambda step, actions, secret, rng: actions[0] * (step == 7),
        lambda step, actions, secret, rng: rng.normal(2 * secret),
        lambda step, actions, secret, rng: actions.sum(),
    ],
)
def test_what_depends_on_the_past_is_called_hidden_state(pay):
    assert "hides part of the state" in finding(pay, episodes=400)


@pytest.mark.parametrize(
    "pay",
    [
        lambda step, actions, secret, rng: step % 2,
        lambda step, actions, secret, rng: step == 7,
        lambda step, actions, secret, rng: rng.normal(step / 3),
    ],
)
def test_what_depends_on_the_step_alone_is_called_a_clock(pay):
    assert "ShowStep" in finding(pay)


def test_chance_alone_raises_no_alarm():
    def pay(step, actions, secret, rng):
        return rng.exponential(1 + actions[-1])

    assert not any(finding(pay, seed, episodes=60) for seed in range(100))
