"""Progress and messages on standard error: bars on a terminal, plain lines in a log."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from voxrecipe.runner.contract.console import Progress, printable
from voxrecipe.runner.contract.wording import duration

if TYPE_CHECKING:
    import rich.progress

_FIRST_BAR_SECONDS = 0.3
_FIRST_LINE_SECONDS = 2.0
_LINE_EVERY_SECONDS = 10.0


class _Counter:
    def __init__(self, label: str, total: int, done: int, show: Callable[[_Counter], None]) -> None:
        self.label, self.total, self.done, self.note = printable(label), total, done, ""
        self.started = time.monotonic()
        self.logged_at: float | None = None
        self.bar: rich.progress.TaskID | None = None
        self._done_at_start = done
        self._show = show
        self._lock = threading.Lock()

    def advance(self, amount: int = 1, note: str = "") -> None:
        with self._lock:
            self.done += amount
            self.note = printable(note) or self.note
            self._show(self)

    def __str__(self) -> str:
        parts = [f"{self.label} {self.done:,}/{self.total:,}", self.note]
        if self._done_at_start < self.done < self.total:
            pace = (time.monotonic() - self.started) / (self.done - self._done_at_start)
            parts.append(f"{duration(pace * (self.total - self.done))} left")
        return ", ".join(filter(None, parts))


class Terminal:
    """Work that is over in a moment shows no progress at all."""

    def __init__(self) -> None:
        self.counters: list[_Counter] = []
        self._stream = sys.stderr
        self._lock = threading.RLock()
        self._bars: rich.progress.Progress | None = None

    def say(self, message: str) -> None:
        with self._lock:
            if self._bars is not None:
                self._bars.console.out(printable(message), highlight=False)
            else:
                print(printable(message), file=self._stream, flush=True)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    @contextmanager
    def progress(self, label: str, total: int, done: int = 0) -> Iterator[Progress]:
        counter = _Counter(label, total, done, self._draw if self._stream.isatty() else self._log)
        self.counters.append(counter)
        try:
            yield counter
        finally:
            self.counters.remove(counter)
            self._finish(counter)

    def _log(self, counter: _Counter) -> None:
        now = time.monotonic()
        if counter.logged_at is None:
            is_due = now - counter.started > _FIRST_LINE_SECONDS
        else:
            is_due = now - counter.logged_at > _LINE_EVERY_SECONDS or counter.done == counter.total
        if is_due:
            counter.logged_at = now
            self.say(str(counter))

    def _draw(self, counter: _Counter) -> None:
        if time.monotonic() - counter.started < _FIRST_BAR_SECONDS:
            return
        with self._lock:
            bars = self._bars = self._bars or self._start_bars()
            if counter.bar is None:
                counter.bar = bars.add_task(
                    counter.label, total=counter.total, completed=counter.done, note=""
                )
            bars.update(counter.bar, completed=counter.done, note=counter.note)

    def _start_bars(self) -> rich.progress.Progress:
        from rich import console, progress

        bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=console.Console(file=self._stream),
            transient=True,
            redirect_stdout=False,
        )
        bars.start()
        return bars

    def _finish(self, counter: _Counter) -> None:
        with self._lock:
            if counter.bar is None or self._bars is None:
                return
            self._bars.remove_task(counter.bar)
            if not self._bars.tasks:
                self._bars.stop()
                self._bars = None
