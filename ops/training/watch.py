"""Follows a launched job: shows its progress, passes on a request to stop, and reports its end."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Protocol

import msgspec

from voxrecipe.ops.training import history
from voxrecipe.ops.training import job as events
from voxrecipe.ops.training.job import Event, Fault, Inbox, Job, Published, Started
from voxrecipe.runner.api import Metric, Outcome, Progress, Section, Step, UserError, count

_POLL_SECONDS = 0.1
_REFRESH_SECONDS = 30
_EXIT_SECONDS = 30
"""Once the result is written, processes that fail to exit must not hold it back."""


class Launch(Protocol):
    def ending(self) -> str | None:
        """None while the job may still train. Then a few words on how it ended."""

    def stop(self) -> None:
        """Ask the ranks to save and stop."""


class Watch:
    def __init__(self, job: Job, step: Step, metrics: Mapping[str, Metric]) -> None:
        self._job, self._step, self._metrics = job, step, dict(metrics)
        self._bar = ExitStack()
        self._progress: Progress | None = None
        """None unless ranks are training, and so have something to save."""
        self._work_bar = ExitStack()
        self._work: Progress | None = None
        self._work_title = ""
        self._done = self._last_step = self._worked = 0
        self._published: Published | None = None
        self._exit_deadline = math.inf
        self._faults: set[str] = set()
        self._is_restarting = self._is_stopped = False
        self._refreshed = -math.inf

    def follow(self, launch: Launch) -> Outcome:
        inbox, has_asked = Inbox(self._job), False
        with self._bar, self._work_bar:
            while True:
                ending = launch.ending()
                for event in inbox.read():
                    self._handle(event)
                if self._published:
                    if ending or time.monotonic() > self._exit_deadline:
                        return self._outcome(self._published)
                elif self._step.stop_requested:
                    if ending or not self._progress:
                        raise KeyboardInterrupt
                    if not has_asked:
                        self._step.say("saving a checkpoint before stopping")
                        launch.stop()
                        has_asked = True
                elif ending:
                    cause = "a signal stopped it" if self._is_stopped else ending
                    raise UserError(
                        f"training broke off: {cause}. Run again to resume. "
                        f"The logs are in {self._job.run.logs}"
                    )
                time.sleep(_POLL_SECONDS)

    def _handle(self, event: Event) -> None:
        match event:
            case events.Started():
                self._start(event)
            case events.Advanced(step, loss) if self._progress:
                note = "loss not finite" if loss is None else f"loss {loss:.4g}"
                self._progress.advance(step - self._done, note)
                self._done = step
                if time.monotonic() > self._refreshed + _REFRESH_SECONDS:
                    self._refresh()
            case events.Working(title, done, total):
                self._show_work(title, done, total)
            case events.Evaluated(description):
                self._end_work()
                if description:
                    self._step.say(description)
                self._refresh()
                sections = self._job.run.sections.read_bytes()
                self._step.show(*msgspec.json.decode(sections, type=list[Section]))
            case events.Said(message):
                self._step.say(message)
            case events.Warned(message):
                self._step.warn(message)
            case events.Fault():
                self._fail(event)
            case events.Stopped(step):
                self._end_bar()
                self._is_stopped = True
                self._step.say(f"stopped, with step {step} saved")
            case events.Published():
                self._end_bar()
                self._published = event
                self._exit_deadline = time.monotonic() + _EXIT_SECONDS

    def _start(self, event: Started) -> None:
        self._end_bar()
        self._is_restarting = self._is_stopped = False
        self._done, self._last_step = event.step, event.last_step
        self._metrics.setdefault("resumed_from", event.step)
        if event.step == event.last_step:
            self._step.say(f"already trained to step {event.step}; --force would start over")
        else:
            action = f"resuming from step {event.step}" if event.step else "training"
            self._step.say(f"{action} on {event.description}")
        bar = self._step.progress("training", event.last_step, event.step)
        self._progress = self._bar.enter_context(bar)

    def _fail(self, fault: Fault) -> None:
        """One cause brings down every node, and may come back after each restart. Show it once."""
        self._end_bar()
        if fault.final:
            is_known = fault.message in self._faults
            raise UserError("the same fault outlasted max_restarts" if is_known else fault.message)
        if not self._is_restarting and fault.message not in self._faults:
            self._step.warn(f"{fault.message} Restarting from the last checkpoint.")
            self._faults.add(fault.message)
        self._is_restarting = True

    def _show_work(self, title: str, done: int, total: int) -> None:
        if not self._work or title != self._work_title:
            self._end_work()
            bar, self._work_title = self._step.progress(title, total), title
            self._work = self._work_bar.enter_context(bar)
        self._work.advance(done - self._worked)
        self._worked = done

    def _end_work(self) -> None:
        self._work_bar.close()
        self._work, self._worked = None, 0

    def _end_bar(self) -> None:
        self._end_work()
        self._bar.close()
        self._progress = None

    def _refresh(self) -> None:
        self._refreshed = time.monotonic()
        self._step.show(*history.curves(history.read_rows(self._job.run.metrics)))

    def _outcome(self, published: Published) -> Outcome:
        self._refresh()
        metrics = {**published.metrics, **self._metrics, "steps": published.step}
        if not metrics["ranks_in_sync"]:
            error = "the ranks ended with different weights, so no one of them is the result"
            return Outcome(metrics, error=error)
        summary = f"{count(published.step, 'step')}, {published.description}"
        finished = published.step == self._last_step
        if not finished:
            summary += f"; max_time is up, so run again to reach step {self._last_step}"
        chosen = {"best_by": published.best_by}
        return Outcome(
            metrics,
            summary,
            finished=finished,
            chosen=chosen,
            lineage=published.lineage,
            overrides=published.overrides,
        )
