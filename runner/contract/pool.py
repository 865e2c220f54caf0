"""Many small jobs on a few threads, without a future for each."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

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
    report: Callable[[list[tuple[int, R]]], object] = len,
    stop: threading.Event | None = None,
    cancel: Callable[[], object] = tuple,
) -> list[R]:
    """`map`. A few times a second, `report` gets the indices and results of the finished jobs.

    With no number of `threads`, the jobs are taken to be files, and threads start once those prove
    slow. On small local files, threads only hand the GIL around, at three times the cost.

    After an exception or `stop`, `cancel` is called. The jobs in hand are finished and reported,
    and then the exception, or KeyboardInterrupt, is raised.
    """
    results: list[Any] = [None] * len(jobs)
    waiting, finished = deque(range(len(jobs))), deque[tuple[int, R]]()
    errors: list[BaseException] = []
    stop = stop or threading.Event()

    def take_one() -> bool:
        try:
            index = waiting.popleft()
        except IndexError:
            return False
        try:
            results[index] = work(jobs[index])
            finished.append((index, results[index]))
        except BaseException as error:
            errors.append(error)
        return not errors

    def serve() -> None:
        while not (errors or stop.is_set()) and take_one():
            pass

    def flush() -> None:
        if finished:
            report([finished.popleft() for _ in range(len(finished))])

    reported = time.perf_counter()
    deadline = reported + _FIRST_SLACK_SECONDS
    while threads is None and take_one():
        now = time.perf_counter()
        if now > (deadline := min(deadline + _SLOW_FILE_SECONDS, now + _MOST_SLACK_SECONDS)):
            break
        if now > reported + _REPORT_SECONDS:
            flush()
            reported = now
            if stop.is_set():  # Only here: a moment's work is not worth stopping.
                break

    flush()
    needed = 0 if errors or stop.is_set() else min(threads or _FILE_THREADS, len(waiting))
    pool = [threading.Thread(target=serve, daemon=True) for _ in range(needed)]
    for thread in pool:
        thread.start()
    try:
        for thread in pool:
            while thread.is_alive() and not (errors or stop.is_set()):
                thread.join(_REPORT_SECONDS)
                flush()
    finally:
        is_cut_short = bool(waiting)
        waiting.clear()
        if errors or any(thread.is_alive() for thread in pool):
            cancel()
            is_cut_short = True
        for thread in pool:
            thread.join()
    flush()
    if errors:
        del errors[1:]
        raise errors.pop()  # Left in the list, it would keep its frames alive, and their models.
    if is_cut_short:
        raise KeyboardInterrupt
    return results
