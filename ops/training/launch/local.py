"""Starts this machine's elastic agent, in a process of its own.

The agent needs signals, which an op's thread cannot have, and it must not inherit a notebook's
`__main__` or its CUDA context.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from voxrecipe.ops.training.job import NODE_VARIABLE, Job

STOPPED = 75
"""The agent's exit status once a signal has made the ranks save and stop."""


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which is how Linux ends a process when memory runs out" * (status == -signal.SIGKILL)
    return f"was killed by {signal.Signals(-status).name}{hint}"


class LocalLaunch:
    def __init__(self, job: Job, node: int = 0, rendezvous: str | None = None) -> None:
        module = "voxrecipe.ops.training.launch.agent"
        self._scratch = tempfile.mkdtemp(prefix="voxrecipe-")
        endpoint = rendezvous or job.params.rendezvous or ""
        arguments = [str(job.folder), self._scratch, str(os.getpid()), endpoint]
        with (job.run.logs / f"node-{node}.log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments],
                cwd=job.folder,  # `-m` would import from whatever lies in the user's folder.
                env={**os.environ, NODE_VARIABLE: str(node), "TRAINER_TELEMETRY": "0"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # One group holds the agent and its ranks, and only them.
            )

    def ending(self) -> str | None:
        status = self.process.poll()
        return None if status is None else f"its agent {describe_exit(status)}"

    def stop(self) -> None:
        self.process.terminate()

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS denies a group of zombies.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)
