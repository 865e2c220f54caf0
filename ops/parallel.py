"""Run a step's jobs on threads, with progress, until it is asked to stop."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TypeVar

from voxrecipe.runner.api import Progress, Step, in_batches

J = TypeVar("J")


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
            advance(progress, step, len(batch))


def advance(progress: Progress, step: Step, done: int) -> None:
    """Count finished jobs, and end the work if the step is asked to stop."""
    progress.advance(done)
    if step.stop_requested:
        raise KeyboardInterrupt
