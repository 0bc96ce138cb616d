"""`morl train` with no option, in a new process each; CPU seconds of one run, and its gap."""

import json
import resource
import subprocess
import sys

import gymnasium as gym

import morl_agents as ma
from benchmarks.measuring import duration, show
from morl_envs.envs import SUITE


def train(name: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "morl_agents", "train", name, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done


def run() -> None:
    train("morl_envs/LeakyLoops-v0")  # This compiles.
    for name in SUITE:
        seconds, done = train(name)
        gap = json.loads(done.stdout)["certificate"]["gap"]
        certificate = ma.ModelBasedEVI(gym.make(name), seed=0).learn_to_certify().certificate()
        show(
            name, f"{duration(seconds)}, gap {gap / certificate.range_of_returns:.4%} of the range"
        )
    for name in ("fishwood-v0", "four-room-v0"):
        seconds, done = train(name)
        show(name, f"{duration(seconds)}, gap {json.loads(done.stdout)['certificate']['gap']:.3g}")
    seconds, done = train("breakable-bottles-v0")
    if "max_states" not in done.stderr:
        sys.exit("an endless state space was not refused")
    show("refusing breakable-bottles-v0", duration(seconds))
