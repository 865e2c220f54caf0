"""Starts this machine's elastic agent, in a process of its own.

The agent needs signals, which an op's thread cannot have, and it must not inherit a notebook's
`__main__` or its CUDA context. Its imports take longer than a small training does, so an agent that
has finished a job is kept a while for the next, as in a matrix or before `optimize`.
"""

import atexit
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from voxrecipe.ops.training.job import NODE_VARIABLE, Job

STOPPED = 75
"""The agent's exit status once a signal has made the ranks save and stop."""
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)
"""Slurm warns of a time limit with SIGUSR2."""
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}
"""glibc would return each large tensor to the kernel, and every step on a CPU fault it in again."""
_IDLE_SECONDS = 90


@dataclass(frozen=True)
class Request:
    """One job for an agent."""

    job_folder: Path
    scratch: Path
    log: Path
    endpoint: str

    @property
    def stop_file(self) -> Path:
        """Once it exists, the ranks save and stop."""
        return self.scratch / "stop"

    @property
    def done_file(self) -> Path:
        """The agent creates it instead of exiting, if it can take another job."""
        return self.scratch / "done"


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which is how Linux ends a process when memory runs out" * (status == -signal.SIGKILL)
    return f"was killed by {signal.Signals(-status).name}{hint}"


def print_to(path: Path | str) -> None:
    """Redirect all that this process prints, from C as well."""
    with open(path, "ab") as file:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
            os.dup2(file.fileno(), stream.fileno())


class _AgentProcess:
    def __init__(self, job: Job, environment: dict[str, str], log: Path) -> None:
        self._made_for = (job.task, job.params.device, environment)
        self.folder = tempfile.mkdtemp(prefix="voxrecipe-")
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "voxrecipe.ops.training.launch", str(os.getpid())],
                cwd=self.folder,  # `-m` would import from whatever lies in the user's folder.
                env=environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # One group holds the agent and its ranks, and only them.
            )

    def can_take(self, job: Job, environment: dict[str, str]) -> bool:
        is_alike = self._made_for == (job.task, job.params.device, environment)
        return is_alike and self.process.poll() is None

    def send(self, request: Request) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # Its exit status will be reported.
            self.process.stdin.write(pickle.dumps(request))

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS denies a group of zombies.
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


class _IdleAgent:
    """Holds one at most, and not for long, since it takes as much memory as the libraries do."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: tuple[_AgentProcess, threading.Timer] | None = None

    def swap(self, agent: _AgentProcess | None) -> _AgentProcess | None:
        with self._lock:
            earlier, self._held = self._held, None
            if earlier:
                earlier[1].cancel()
            if agent:
                timer = threading.Timer(_IDLE_SECONDS, self.keep)
                timer.daemon = True
                timer.start()
                self._held = (agent, timer)
        return earlier[0] if earlier else None

    def keep(self, agent: _AgentProcess | None = None) -> None:
        if earlier := self.swap(agent):
            earlier.kill()


_idle = _IdleAgent()
atexit.register(_idle.keep, None)


def _agent_for(job: Job, node: int, log: Path) -> _AgentProcess:
    environment = {**KEEP_FREED_MEMORY, **os.environ}
    environment |= {NODE_VARIABLE: str(node), "TRAINER_TELEMETRY": "0"}
    # Libraries read the environment as they are imported, so any change calls for a new agent.
    # pytest's note of the running test is no setting.
    environment.pop("PYTEST_CURRENT_TEST", None)
    if agent := _idle.swap(None):
        if agent.can_take(job, environment):
            return agent
        agent.kill()
    return _AgentProcess(job, environment, log)


class LocalLaunch:
    def __init__(self, job: Job, node: int = 0, rendezvous: str | None = None) -> None:
        log = job.run.logs / f"node-{node}.log"
        self._agent = _agent_for(job, node, log)
        self.process = self._agent.process
        self._is_stopped = False
        self._request = Request(
            job_folder=job.folder,
            scratch=Path(tempfile.mkdtemp(dir=self._agent.folder)),
            log=log,
            endpoint=rendezvous or job.params.rendezvous or "",
        )
        self._agent.send(self._request)

    def ending(self) -> str | None:
        if self._request.done_file.exists():
            return "its ranks have exited"
        status = self.process.poll()
        return None if status is None else f"its agent {describe_exit(status)}"

    def stop(self) -> None:
        self._is_stopped = True
        with suppress(OSError):  # An agent ignores signals while it starts its fork server.
            self._request.stop_file.touch()
        self.process.terminate()

    def close(self) -> None:
        if self._request.done_file.exists() and not self._is_stopped:
            shutil.rmtree(self._request.scratch, ignore_errors=True)
            _idle.keep(self._agent)
        else:
            self._agent.kill()
