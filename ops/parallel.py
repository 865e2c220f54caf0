"""Run a step's jobs on threads, with progress, until it is asked to stop."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TypeVar

from voxrecipe.runner.api import Step, in_batches

J = TypeVar("J")
R = TypeVar("R")

_CHUNK = 16
_SLOW_JOB_SECONDS = 0.0002
_SLOW_CHUNKS_IN_A_ROW = 3
_FEW_JOBS = 1000
"""So few go to threads at once, since each may be long."""
_JOBS_PER_REPORT = 4096


def run_all(
    work: Callable[[J], None],
    jobs: Sequence[J],
    step: Step,
    *,
    label: str,
    threads: int,
    within: AbstractContextManager[object] | None = None,
) -> None:
    """Call `work` for each job. An exception or a request to stop ends them all.

    `within` is left before the threads are joined, so that it can cut their work short.
    """
    if not jobs:
        return
    with (
        step.progress(label, len(jobs)) as progress,
        closing(in_batches(work, jobs, threads)) as batches,
        within or nullcontext(),
    ):
        for batch in batches:
            progress.advance(len(batch))
            _stop_if_asked(step)


def map_files(
    work: Callable[[J], R], jobs: Sequence[J], step: Step, *, label: str, threads: int
) -> list[R]:
    """`map`, for jobs that each look at a file. Threads join in once the jobs prove slow.

    On a local disk they would only hand the GIL around at each system call.
    """
    results: list[R] = []
    slow_chunks = reported = 0
    with step.progress(label, len(jobs)) as progress:
        while len(jobs) - len(results) > _FEW_JOBS and slow_chunks < _SLOW_CHUNKS_IN_A_ROW:
            started = time.perf_counter()
            results += map(work, jobs[len(results) : len(results) + _CHUNK])
            is_slow = time.perf_counter() - started > _CHUNK * _SLOW_JOB_SECONDS
            slow_chunks = slow_chunks + 1 if is_slow else 0
            if is_slow or len(results) - reported >= _JOBS_PER_REPORT:
                progress.advance(len(results) - reported)
                reported = len(results)
                _stop_if_asked(step)
        progress.advance(len(results) - reported)

        rest, found = range(len(results), len(jobs)), dict[int, R]()
        with closing(in_batches(lambda at: work(jobs[at]), rest, threads)) as batches:
            for batch in batches:
                found.update(batch)
                progress.advance(len(batch))
                _stop_if_asked(step)
    return results + [found[at] for at in rest]


def _stop_if_asked(step: Step) -> None:
    if step.stop_requested:
        raise KeyboardInterrupt
