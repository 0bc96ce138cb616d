"""Generative sampling of deep-sea-treasure-v0, against its own bare `step`; seconds a sample."""

import contextlib
import itertools

import mo_gymnasium as mo_gym

import morl_envs as me
from benchmarks.measuring import best_time, compare, duration, require_agreement, show
from benchmarks.steps import STEPS, seconds_a_step


def simulator(name: str = "deep-sea-treasure-v0") -> me.GenerativeModel:
    return me.GenerativeModel(mo_gym.make(name), seed=0)


def refuse(endless: me.GenerativeModel) -> int:
    with contextlib.suppress(me.TooLargeError):
        endless.estimate()
        raise SystemExit("an endless state space was not refused")
    return endless.steps


def run() -> None:
    bare = seconds_a_step(mo_gym.make("deep-sea-treasure-v0"))
    ready = simulator()
    model = ready.estimate(1)
    pairs = [(model.states[s], a) for s, a in zip(*model.playable.nonzero(), strict=True)]
    drawn = [(s, int(a)) for s, a in itertools.islice(itertools.cycle(pairs), STEPS)]
    seconds, _ = best_time(lambda: [ready.sample(*pair) for pair in drawn])
    compare("sample", seconds / STEPS, bare, "its own step", 0.25)
    for samples in (100, 1_000):
        seconds, model = best_time(lambda fresh, n=samples: fresh.estimate(n), simulator)
        work = f"estimate({samples:,}), with discovery and checks"
        compare(work, seconds / (samples * len(pairs)), bare, "its own step", 0.25)
    published = mo_gym.make("deep-sea-treasure-v0").unwrapped.pareto_front(gamma=0.99)
    require_agreement("the fronts", me.coverage_set(model).returns, published, 1e-5)
    seconds, steps = best_time(refuse, lambda: simulator("breakable-bottles-v0"))
    show("refusing breakable-bottles-v0", f"{duration(seconds)}, {steps:,} steps")
