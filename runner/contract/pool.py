"""Many small jobs on a few threads, without a future for each."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Report = Callable[[list[tuple[int, R]]], object]

_REPORT_SECONDS = 0.2
_FILE_THREADS = 32  # A network drive keeps each of them waiting for most of the time.
_SLOW_FILE_SECONDS = 0.00025
_FIRST_SLACK_SECONDS, _MOST_SLACK_SECONDS = 0.1, 3.0
"""Use threads only when reads stay slow: one stall of a local disk is no reason."""


def map_threads(
    work: Callable[[T], R],
    jobs: Sequence[T],
    threads: int | None = None,
    *,
    report: Report[R] = len,
    stop: threading.Event | None = None,
    cancel: Callable[[], object] = tuple,
) -> list[R]:
    """`map`. A few times a second, `report` gets the indices and results of the finished jobs.

    With no number of `threads`, the jobs are taken to be files, and threads start once those prove
    slow. On small local files, threads only hand the GIL around, at three times the cost.

    After an exception or `stop`, `cancel` is called. The jobs in hand are finished and reported,
    and then the exception, or KeyboardInterrupt, is raised.
    """
    stop = stop or threading.Event()
    results: list[Any] = [] if threads else _map_while_quick(work, jobs, report, stop)
    waiting, finished = deque(range(len(results), len(jobs))), deque[tuple[int, R]]()
    results += [None] * len(waiting)
    errors: list[BaseException] = []

    def serve() -> None:
        while not (errors or stop.is_set()):
            try:
                index = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(jobs[index])
                finished.append((index, results[index]))
            except BaseException as error:
                errors.append(error)

    def flush() -> None:
        if finished:
            report([finished.popleft() for _ in range(len(finished))])

    needed = min(threads or _FILE_THREADS, len(waiting))
    pool = [threading.Thread(target=serve, daemon=True) for _ in range(needed)]
    for thread in pool:
        thread.start()
    try:
        for thread in pool:
            while thread.is_alive() and not (errors or stop.is_set()):
                thread.join(_REPORT_SECONDS)
                flush()
    finally:
        if is_cut_short := bool(waiting or errors) or any(each.is_alive() for each in pool):
            waiting.clear()
            cancel()
        for thread in pool:
            thread.join()
    flush()
    if errors:
        del errors[1:]
        raise errors.pop()  # Left in the list, it would keep its frames alive, and their models.
    if is_cut_short:
        raise KeyboardInterrupt
    return results


def _map_while_quick(
    work: Callable[[T], R], jobs: Sequence[T], report: Report[R], stop: threading.Event
) -> list[R]:
    results: list[R] = []
    reported, started = 0, time.perf_counter()
    deadline, due = started + _FIRST_SLACK_SECONDS, started + _REPORT_SECONDS
    for job in jobs:
        results.append(work(job))
        if (now := time.perf_counter()) > (deadline := deadline + _SLOW_FILE_SECONDS):
            break
        if now > due:
            report(list(enumerate(results[reported:], reported)))
            reported, due = len(results), now + _REPORT_SECONDS
            deadline = min(deadline, now + _MOST_SLACK_SECONDS)
            if stop.is_set():  # Only here: a moment's work is not worth stopping.
                break
    report(list(enumerate(results[reported:], reported)))
    return results
