"""The tracker's process. It reads an `Opening` and later a `Closing`, and prints what fails."""

import fcntl
import math
import os
import pickle
import pkgutil
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TextIO

from voxrecipe.ops.training.history import read_rows
from voxrecipe.ops.training.trackers.messages import Closing, Opening, Tracker

_TRACKERS = {"mlflow": "to_mlflow:MlflowTracker", "wandb": "to_wandb:WandbTracker"}
_POLL_SECONDS = 2
_RETRY_SECONDS = 60


class _Follower:
    def __init__(self, opening: Opening) -> None:
        self._opening = opening
        self._tracker: Tracker | None = None
        self._seen: tuple[int, int] | None = None

    def catch_up(self, closing: Closing | None) -> None:
        # After a failure, a new connection asks again what the tracker has.
        tracker, self._tracker = self._tracker, None
        if not tracker:
            connect = pkgutil.resolve_name(f"{__package__}.{_TRACKERS[self._opening.tracker]}")
            tracker, self._seen = connect(self._opening), None
        if (metrics := self._opening.run.metrics).exists():
            status = metrics.stat()
            if self._seen != (version := (status.st_mtime_ns, status.st_size)):
                tracker.send(read_rows(metrics))
                self._seen = version
        if closing:
            tracker.close(closing)
        self._tracker = tracker


def _await_closing(timeout: float) -> Closing:
    try:
        closing: Closing = pickle.load(sys.stdin.buffer)
    except EOFError:  # The runner was killed, so nobody else would end a tracker that hangs.
        signal.alarm(math.ceil(timeout))
        return Closing("stopped")
    return closing


def _follow(opening: Opening, complaints: TextIO) -> int:
    follower = _Follower(opening)
    closing = ThreadPoolExecutor(1).submit(_await_closing, opening.timeout)
    with suppress(OSError):  # Wait for the tracker of a killed runner, where there are locks.
        fcntl.flock(sys.stderr, fcntl.LOCK_EX)
    while True:
        last, pause = closing.result() if closing.done() else None, _POLL_SECONDS
        try:
            follower.catch_up(last)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:300]
            with suppress(OSError):
                print(f"{type(error).__name__}: {cause}", file=complaints, flush=True)
                traceback.print_exception(error)
            pause = _RETRY_SECONDS
        if last:
            return 0
        wait([closing], pause)


def main() -> int:
    complaints = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(2, 1)  # What the libraries print goes to the log.
    opening: Opening = pickle.load(sys.stdin.buffer)
    os.chdir(opening.working_folder)
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    # systemd signals every process at once, and the last rows are yet to come.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return _follow(opening, complaints)


if __name__ == "__main__":
    sys.exit(main())
