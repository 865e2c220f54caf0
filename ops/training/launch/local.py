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
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)
"""Slurm warns of a time limit with SIGUSR2."""
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}
"""glibc would return each large tensor to the kernel, and every step on a CPU fault it in again."""


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which is how Linux ends a process when memory runs out" * (status == -signal.SIGKILL)
    return f"was killed by {signal.Signals(-status).name}{hint}"


class LocalLaunch:
    def __init__(self, job: Job, node: int = 0, rendezvous: str | None = None) -> None:
        self._scratch = tempfile.mkdtemp(prefix="voxrecipe-")
        endpoint = (rendezvous or job.params.rendezvous or "") if job.params.nodes > 1 else ""
        arguments = [str(os.getpid()), str(job.folder), endpoint]
        with (job.run.logs / f"node-{node}.log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "voxrecipe.ops.training.launch", *arguments],
                cwd=self._scratch,  # `-m` would import from whatever lies in the user's folder.
                env={**KEEP_FREED_MEMORY, **os.environ, NODE_VARIABLE: str(node)},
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
