"""Take the steps in order, some side by side, and stop them gently on a signal."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from queue import Empty, SimpleQueue
from types import FrameType

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.store.records import StepResult


def schedule(
    steps: Sequence[PlannedStep],
    results: Mapping[str, StepResult],
    take: Callable[[PlannedStep], None],
    jobs: int,
    stop: threading.Event,
) -> None:
    """Call `take`, which fills in the step's result, once all that the step needs is there.

    A failure skips what follows from it. Other branches go on.
    """
    waiting = list(steps)
    unsettled = {step.id for step in steps}
    settled: SimpleQueue[str] = SimpleQueue()

    def take_and_report(step: PlannedStep) -> None:
        try:
            take(step)
        finally:
            settled.put(step.id)

    while unsettled:
        has_room = len(unsettled) - len(waiting) < jobs
        step = next((each for each in waiting if unsettled.isdisjoint(each.needs)), None)
        if step is None or not has_room:
            # The wait is bounded since a signal may be delivered to another thread.
            with contextlib.suppress(Empty):
                unsettled.remove(settled.get(timeout=0.2))
            continue
        waiting.remove(step)
        blockers = _blockers(step, results)
        if blockers or stop.is_set():
            reason = f'"{blockers[0]}" did not finish' if blockers else "the run was interrupted"
            results[step.id].status, results[step.id].reasons = "skipped", [reason]
            unsettled.remove(step.id)
        else:
            threading.Thread(target=take_and_report, args=(step,), daemon=True).start()


def _blockers(step: PlannedStep, results: Mapping[str, StepResult]) -> list[str]:
    """A choice goes on without some of its candidates, unless none of them even started."""
    if step.choice and any(results[each].status != "skipped" for each in step.choice.candidates):
        return []
    return [need for need in step.needs if results[need].status in ("failed", "skipped")]


@contextlib.contextmanager
def stop_on_signals(stop: threading.Event, console: Console) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM sets `stop`, so that steps can save. A second Ctrl-C is final."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        if not stop.is_set():
            stop.set()
            message = "stopping once finished work is saved; press Ctrl-C again to stop at once"
            # This thread may have been interrupted in the middle of a line of its own.
            threading.Thread(target=console.say, args=(message,), daemon=True).start()
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
