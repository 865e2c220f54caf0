"""The runner's side: starts the tracker's process, passes on its complaints, and ends it."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from voxrecipe.ops.training.job import Job
from voxrecipe.ops.training.params import TrackerParams, seconds
from voxrecipe.ops.training.trackers import training_id
from voxrecipe.ops.training.trackers.messages import Closing, Opening
from voxrecipe.runner.api import Outcome, Step

_SECONDS_AFTER_A_STOP = 10


def tracked(job: Job, step: Step, train: Callable[[], Outcome]) -> Outcome:
    """Call `train`, with the job's tracker following it if it has one."""
    run_id = training_id.choose(job, step.forced)
    if not (run_id and (wanted := job.params.tracker_params)):
        return train()
    try:
        tracker = _TrackerProcess(job, step, wanted, run_id)
    except OSError as error:
        step.warn(f"{wanted.name} was not started ({error}). Training goes on without it.")
        return train()
    closing = Closing("failed")
    try:
        outcome = train()
        if not outcome.error:
            closing = Closing("finished" if outcome.finished else "stopped", dict(outcome.metrics))
        return outcome
    except KeyboardInterrupt:
        closing = Closing("stopped")
        raise
    finally:
        tracker.close(closing)


class _TrackerProcess:
    def __init__(self, job: Job, step: Step, wanted: TrackerParams, run_id: str) -> None:
        self._step, self._wanted, self._log = step, wanted, job.run.logs / "tracker.log"
        opening = Opening(
            tracker=wanted.name,
            project=wanted.project,
            run_name=wanted.run_name or step.id,
            training_id=run_id,
            params=msgspec.to_builtins(job.params) | {"optimizer": job.identity["optimizer"]},
            run=job.run,
            working_folder=Path.cwd(),
            timeout=seconds(wanted.timeout),
        )
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", str(__package__)],
                cwd=job.folder,  # `-m` would import from whatever lies in the user's folder.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._send(opening)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def close(self, closing: Closing) -> None:
        self._send(closing)
        began, limit = time.monotonic(), seconds(self._wanted.timeout)
        while (status := self._process.poll()) is None and time.monotonic() < began + limit:
            if self._step.stop_requested:
                limit = min(limit, _SECONDS_AFTER_A_STOP)
            time.sleep(0.1)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._listener.join(1)
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        if status is None:
            self._warn(f"it had not finished {limit:g} s after the training (tracker.timeout)")
        elif status:
            self._warn(f"its process ended with status {status}")

    def _send(self, message: Opening | Closing) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # Its exit status will be reported.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def _listen(self) -> None:
        """It tries again each minute, so only its first complaint is shown."""
        assert self._process.stdout
        with self._process.stdout as complaints:
            for number, line in enumerate(complaints):
                if not number:
                    self._warn(line.decode().strip().rstrip("."))

    def _warn(self, cause: str) -> None:
        self._step.warn(
            f"{self._wanted.name} may lack some of this training: {cause}. The training is not "
            f"affected, and metrics.jsonl has every row. See {self._log}"
        )
