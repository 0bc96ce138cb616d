"""Large coverage sets, and those that stop at the default limit. One run each."""

import mo_gymnasium as mo_gym

import morl_envs as me
from benchmarks.measuring import duration, random_model, show, timed
from morl_envs.envs.random_momdp import random_momdp
from morl_envs.planning.fronts.coverage import search_front


def run() -> None:
    for small in (random_model(5, 2, 2, 2), random_momdp(5, 2, 2)):
        me.coverage_set(small)
    tree = me.GenerativeModel(mo_gym.make("fruit-tree-v0", depth=7), seed=0).estimate(1)
    for name, model, epsilon in (
        ("RandomMOMDP's default, d=15", random_momdp(), 0.0),
        ("S=200, A=4, 3 successors, d=3", random_model(200, 4, 3, 3), 1e-3),
        ("S=200, A=4, 3 successors, d=3", random_model(200, 4, 3, 3), 0.0),
        ("fruit-tree-v0 of depth 7, d=6", tree, 0.0),
    ):
        seconds, front = timed(search_front, model, epsilon, None)
        ending = "complete" if front.complete else "stopped at the limit"
        result = f"{duration(seconds)}, {len(front):,} policies, gap {front.gap:.2g}, {ending}"
        show(f"{name}, epsilon={epsilon:g}", result)
