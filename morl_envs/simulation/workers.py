"""Drawing samples in other processes: joblib's, or those of a Dask cluster.

The work comes in chunks that each have a seed, so a chunk gives the same counts wherever it is
drawn. A worker gets a copy of the sandbox with every task, and keeps nothing between tasks.
"""

import math
import pickle
import threading
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

from morl_envs._support import checks
from morl_envs._support.errors import Message, Option, SimulationError
from morl_envs.simulation.snapshot import Snapshot, SnapshotEnv, Tally

_TASKS_PER_WORKER = 4
# Before any sample is taken from a worker, it must repeat this many steps of this process.
_STEPS_TO_COMPARE = 30
# The global generators are one to a process, and a Dask worker has several threads.
_one_task_at_a_time = threading.Lock()


class Chunk(NamedTuple):
    """Samples to draw from one seed, as (key, snapshot, action, step, count)."""

    seed: int
    rows: list[tuple[Any, Snapshot, int, int, int]]


class Workers(NamedTuple):
    """How many processes draw, and the client of their cluster if they are Dask's."""

    jobs: int
    client: Any = None


@contextmanager
def started(jobs: int | None, scheduler: Any) -> Iterator[Workers | None]:
    """The workers that the user's arguments ask for; None for this process alone."""
    if jobs is not None and jobs != -1:
        jobs = checks.whole_number("jobs", jobs)
    if scheduler is None:
        yield None if jobs in (None, 1) else Workers(jobs)
    elif isinstance(scheduler, str):
        with dask_client(scheduler) as client:
            yield Workers(jobs or -1, client)
    else:
        yield Workers(jobs or -1, scheduler)


def dask_client(address: str) -> Any:
    """A client of the Dask scheduler at `address`, to use in a `with` block."""
    try:
        import distributed
    except ImportError:
        raise ValueError("scheduler needs Dask; pip install 'morl-envs[dask]'") from None
    try:
        connect: Any = distributed.Client
        return connect(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"scheduler: no Dask scheduler answers at {address} ({error}); "
            "start one with `dask scheduler`, and give the address that it prints"
        ) from None


def draw_elsewhere(
    workers: Workers, env: SnapshotEnv, chunks: Sequence[Chunk], compare: bool
) -> Generator[Tally | None, None, None]:
    """Each chunk's counts, in order; None for one that this process must draw itself.

    Args:
        workers: who draws.
        env: in its sandbox, which is entered.
        chunks: the work.
        compare: first confirm that a worker's copy behaves as `env` does.

    Raises:
        SimulationError: the environment cannot be rebuilt in a worker, or a worker has died.
    """
    import joblib  # It is slow to import.

    options = {} if workers.client is None else {"backend": "dask", "client": workers.client}
    with joblib.parallel_config(**options):
        run = joblib.Parallel(workers.jobs, return_as="generator", batch_size=1, pre_dispatch="all")
        n_tasks = min(len(chunks), _TASKS_PER_WORKER * joblib.effective_n_jobs(workers.jobs))
    cuts = [math.ceil(len(chunks) * i / n_tasks) for i in range(n_tasks + 1)]
    tasks = [chunks[first:end] for first, end in pairwise(cuts)]
    if compare:
        rows = [(*row[:4], 1) for chunk in chunks for row in chunk.rows]
        tasks.insert(0, [Chunk(0, rows[:: 1 + len(rows) // _STEPS_TO_COMPARE])])
    try:
        packed = [env.sandbox.pickled((env, task)) for task in tasks]
    except Exception as error:
        raise _cannot_rebuild(f"it cannot be pickled: {error}") from error
    expected = _draw_uncounted(env, tasks[0][0]) if compare else None
    results = run(joblib.delayed(_draw_in_worker)(task) for task in packed)
    try:
        if compare and next(results)[0] not in (expected, None):
            raise _cannot_rebuild("its copy gives other results, as when a global has been changed")
        for tallies in results:
            yield from tallies
    except BrokenExecutor as error:
        raise SimulationError(
            Message(
                "a worker process has died, perhaps for lack of memory; the samples so far are "
                "kept, so learn on with fewer ",
                Option("jobs"),
            )
        ) from error
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the tasks that it cancels.
            results.close()


def _draw_in_worker(packed: bytes) -> list[Tally | None]:
    try:
        env, chunks = pickle.loads(packed)
    except Exception as error:
        raise _cannot_rebuild(f"{type(error).__name__}: {error}") from error
    env.sandbox.after_loading()
    with _one_task_at_a_time, env.sandbox.streams.installed():
        tallies = [_draw_uncounted(env, chunk) for chunk in chunks]
    # An attribute outside the snapshots has changed, which only the main process can mend.
    return [None] * len(tallies) if env.drop_stale_snapshots() else [*tallies]


def _draw_uncounted(env: SnapshotEnv, chunk: Chunk) -> Tally:
    """A chunk's counts, with no snapshot of any new state, and no charge to the budget."""
    tally: Tally = {}
    steps = env.steps
    env.sandbox.streams.seed(chunk.seed)
    for key, snapshot, action, step, count in chunk.rows:
        for _ in range(count):
            env.restore(snapshot, step)
            reached, reward, ended, _ = env.step(action)
            env.steps = steps
            event = (key, action, step, reached, ended, reward)
            tally[event] = tally.get(event, 0) + 1
    return tally


def _cannot_rebuild(cause: str) -> SimulationError:
    return SimulationError(
        Message(
            f"the environment cannot be rebuilt in a worker ({cause}); make it picklable and its "
            "module importable there, or sample in one process with ",
            Option("jobs", 1),
        )
    )
