"""Generative sampling of deep-sea-treasure-v0, against its own bare `step`; seconds a sample."""

import contextlib
import itertools

import mo_gymnasium as mo_gym

import morl_envs as me
from benchmarks.measuring import best_in_turns, compare, duration, require_agreement, show, timed
from benchmarks.steps import STEPS, bare_walk


def simulator(name: str = "deep-sea-treasure-v0") -> me.GenerativeModel:
    return me.GenerativeModel(mo_gym.make(name), seed=0)


def refuse(endless: me.GenerativeModel) -> int:
    with contextlib.suppress(me.TooLargeError):
        endless.estimate()
        raise SystemExit("an endless state space was not refused")
    return endless.steps


def run() -> None:
    walk = bare_walk(mo_gym.make("deep-sea-treasure-v0"))
    ready = simulator()
    model = ready.estimate(1)
    pairs = [(model.states[s], a) for s, a in zip(*model.playable.nonzero(), strict=True)]
    drawn = [(s, int(a)) for s, a in itertools.islice(itertools.cycle(pairs), STEPS)]

    def sample_all() -> None:
        for observation, action in drawn:
            ready.sample(observation, action)

    (seconds, _), (bare, _) = best_in_turns(lambda: timed(sample_all), walk)
    compare("sample", seconds / STEPS, bare / STEPS, "its own step")
    for samples in (100, 400):
        (seconds, model), (bare, _) = best_in_turns(
            lambda n=samples: timed(simulator().estimate, n), walk, warm_up=False
        )
        work = f"estimate({samples:,}), with discovery and checks"
        compare(work, seconds / (samples * len(pairs)), bare / STEPS, "its own step")
    published = mo_gym.make("deep-sea-treasure-v0").unwrapped.pareto_front(gamma=0.99)
    require_agreement("the fronts", me.coverage_set(model).returns, published, 1e-5)
    seconds, steps = timed(refuse, simulator("breakable-bottles-v0"))
    show("refusing breakable-bottles-v0, one run", f"{duration(seconds)}, {steps:,} steps")
