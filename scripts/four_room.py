"""The whole front of four-room-v0 (598,016 states), checked against its known optimal values.

python scripts/four_room.py [--gamma 0.9 0.99 1]
"""

import argparse
import sys

import mo_gymnasium as mo_gym
import numpy as np
from benchmarks.measuring import duration, peak_gigabytes, timed

import morl_envs as me

PREFERENCES = np.array([(0, 1, 0), (0.2, 0.4, 0.4), (0.8, 0.1, 0.1)])
OPTIMAL_VALUES = {
    0.9: (0.908415, 0.517655, 0.380364),
    0.99: (3.95982, 3.460686, 3.50327),
    1.0: (5.0, 5.0, 5.0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    gammas = list(OPTIMAL_VALUES)
    parser.add_argument("--gamma", type=float, nargs="+", choices=gammas, default=gammas)
    arguments = parser.parse_args()

    # The environment is deterministic, so one sample of each pair is its exact model.
    simulator = me.GenerativeModel(mo_gym.make("four-room-v0"), seed=0, max_states=700_000)
    seconds, sampled = timed(simulator.estimate, 1)
    print(
        f"{sampled.n_states:,} states from {simulator.steps:,} steps in {duration(seconds)}",
        flush=True,
    )
    for gamma in arguments.gamma:
        model = sampled.replace(gamma=gamma)
        solving, best = timed(me.solve, model, PREFERENCES)
        covering, front = timed(me.coverage_set, model)
        print(
            f"γ={gamma:g}: values {best.value.round(6).tolist()} in {duration(solving)}; "
            f"front of {len(front)} policies, gap {front.gap:g}, in {duration(covering)}",
            flush=True,
        )
        from_front = (PREFERENCES @ front.returns.T).max(axis=1)
        if not np.allclose([best.value, from_front], OPTIMAL_VALUES[gamma], rtol=0, atol=1e-5):
            sys.exit(f"the known values are {OPTIMAL_VALUES[gamma]}; the front gives {from_front}")
    print(f"all agree with the known values; peak memory {peak_gigabytes():.1f} GB")


if __name__ == "__main__":
    main()
