"""One preference on the largest models that 16 GB holds; A=4, 5 successors, d=3. One run."""

import resource

from benchmarks.measuring import in_new_process, show
from benchmarks.scale import measure

STATES, BYTES = (10_000_000, 15_000_000), 16 * 10**9


def measure_within_the_limit(states: int) -> str:
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
    return measure(states, many=False)


def run() -> None:
    for states in STATES:
        result = in_new_process(measure_within_the_limit, states)
        show(f"S={states:,}, {20 * states:,} transitions", result)
