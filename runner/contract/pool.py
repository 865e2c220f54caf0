"""Many small jobs on a few threads, without a future for each."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_BATCH_SECONDS = 0.2

_FILE_THREADS = 32  # A network drive keeps each of them waiting for most of the time.
_SLOW_FILE_SECONDS = 0.00025
_FIRST_SLACK_SECONDS, _MOST_SLACK_SECONDS = 0.1, 3.0
"""Quick files save up slack, so that one stall of a local disk does not bring the threads in."""
_FILES_AHEAD = 32


def in_batches(
    work: Callable[[T], R], jobs: Sequence[T], workers: int, stop: threading.Event | None = None
) -> Generator[list[tuple[T, R]], None, None]:
    """Yield what has finished, a few times a second, so that the caller can record it.

    After an exception or `stop`, the jobs in hand are finished and yielded before it is raised.
    """
    waiting = deque(jobs)
    finished: deque[tuple[T, R]] = deque()
    errors: list[BaseException] = []

    def serve() -> None:
        while not (errors or (stop and stop.is_set())):
            try:
                job = waiting.popleft()
            except IndexError:
                return
            try:
                finished.append((job, work(job)))
            except BaseException as error:
                errors.append(error)

    threads = [threading.Thread(target=serve, daemon=True) for _ in jobs[:workers]]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() or finished:
                thread.join(_BATCH_SECONDS)
                yield [finished.popleft() for _ in range(len(finished))]
    finally:
        was_cut_short = bool(waiting)
        waiting.clear()
        for thread in threads:
            if thread.is_alive():
                thread.join()
    if errors:
        del errors[1:]
        raise errors.pop()  # Left in the list, it would keep its frames alive, and their models.
    if was_cut_short:
        raise KeyboardInterrupt


def map_files(
    work: Callable[[str], R],
    files: Sequence[str],
    report: Callable[[int], None] = lambda _: None,
    *,
    prefetch_bytes: int = 0,
) -> list[R]:
    """`map`, on threads once the files prove slow, as on a network drive or when they are large.

    On small local files, threads only hand the GIL around, at three times the cost. `report` hears
    how many more are done, and may raise to stop. The kernel is told early to fetch the first
    `prefetch_bytes` of each file.
    """
    results: list[R] = []
    reported, reported_at = 0, time.perf_counter()
    deadline = reported_at + _FIRST_SLACK_SECONDS
    for coming, file in enumerate(files, _FILES_AHEAD):
        if prefetch_bytes and coming < len(files):
            _prefetch(files[coming], prefetch_bytes)
        results.append(work(file))
        now = time.perf_counter()
        if now > (deadline := min(deadline + _SLOW_FILE_SECONDS, now + _MOST_SLACK_SECONDS)):
            break
        if now > reported_at + _BATCH_SECONDS:
            report(len(results) - reported)
            reported, reported_at = len(results), now
    if reported or len(results) < len(files):  # A moment's work is not worth stopping.
        report(len(results) - reported)

    rest, found = files[len(results) :], dict[str, R]()
    with closing(in_batches(work, rest, _FILE_THREADS)) as batches:
        for batch in batches:
            found.update(batch)
            report(len(batch))
    results += (found[file] for file in rest)
    return results


def _prefetch(file: str, size: int) -> None:
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)
    except (OSError, AttributeError):  # Reading reports a bad file. macOS has no such advice.
        pass
