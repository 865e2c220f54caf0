"""Run a million small jobs on a few threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from voxrecipe.runner.api import Step

J = TypeVar("J")

_POLL_SECONDS = 0.2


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
    pending, lock, ended = list(reversed(jobs)), threading.Lock(), threading.Event()

    def drain() -> None:
        while not ended.is_set():
            with lock:
                if not pending:
                    return
                job = pending.pop()
            work(job)
            progress.advance()

    with (
        step.progress(label, len(jobs)) as progress,
        ThreadPoolExecutor(threads) as pool,
        within or nullcontext(),
    ):
        running = {pool.submit(drain) for _ in range(min(threads, len(jobs)))}
        try:
            while running:
                done, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if step.stop_requested:
                    raise KeyboardInterrupt
        finally:
            ended.set()
