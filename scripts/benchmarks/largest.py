"""One preference on the largest model that 16 GB holds; A=4, 5 successors, d=3. One run."""

import resource

from benchmarks.measuring import in_new_process, show
from benchmarks.scale import measure

STATES, BYTES = 10**7, 16 * 10**9


def measure_within_the_limit() -> str:
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
    return measure(STATES, many=False)


def run() -> None:
    show(f"S={STATES:,}, {20 * STATES:,} transitions", in_new_process(measure_within_the_limit))
