"""Many small jobs on a few threads, without a future for each."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_BATCH_SECONDS = 0.2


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
