"""Runs the agents in a Slurm job through submitit, one for each node."""

import math
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from voxrecipe.ops.training.job import Job
from voxrecipe.ops.training.launch.local import STOPPED, LocalLaunch
from voxrecipe.ops.training.params import SlurmParams, seconds
from voxrecipe.ops.training.plan import digest
from voxrecipe.runner.api import Step, UserError

_QUEUE_POLL_SECONDS = 10
_WARNING_SECONDS = 120
"""How long before the time limit the job is told to save."""
_MOST_TIME_LIMITS = 1000


def folder_of(step: Step) -> Path:
    """Where jobs are described and logged. Every node must see it."""
    if not shutil.which("sbatch"):
        raise UserError("slurm is set, but there is no sbatch here. Run this on a login node.")
    (step.work / "slurm").mkdir(exist_ok=True)
    return step.work / "slurm"


def end_earlier_job(step: Step) -> None:
    """A runner that was killed leaves its job training. It saves, and this run takes over."""
    if (step.work / "slurm").exists() and shutil.which("squeue") and _is_queued(_name(step)):
        step.say("ending the Slurm job of an earlier run, to resume from where it has got to")
        _cancel(_name(step))


class SlurmLaunch:
    def __init__(self, job: Job, step: Step) -> None:
        import submitit

        wanted = job.params.slurm or SlurmParams()
        self._name = _name(step)
        self._logs = folder_of(step)
        # submitit's own limit of three would end a long training on a short queue.
        executor = submitit.SlurmExecutor(self._logs, max_num_timeout=_MOST_TIME_LIMITS)
        executor.update_parameters(
            job_name=self._name,
            nodes=job.params.nodes,
            ntasks_per_node=1,
            partition=wanted.partition,
            account=wanted.account,
            qos=wanted.qos,
            constraint=wanted.constraint,
            time=max(1, math.ceil(seconds(wanted.time) / 60)),
            gpus_per_node=wanted.gpus_per_node,
            cpus_per_task=wanted.cpus_per_node,
            mem=wanted.memory_gb and f"{wanted.memory_gb}G",
            signal_delay_s=min(_WARNING_SECONDS, int(seconds(wanted.time) / 4)),
            stderr_to_stdout=True,
            additional_parameters={"requeue": True},
        )
        try:
            self._submitted = executor.submit(_NodeTask(), job.folder)
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the job: {str(error).strip()}") from error
        step.say(f"submitted Slurm job {self._submitted.job_id}")
        self._asked_at = time.monotonic()

    def ending(self) -> str | None:
        # submitit asks sacct, which needs accounting, and only every ten minutes.
        interval = 1 if self._submitted.paths.result_pickle.exists() else _QUEUE_POLL_SECONDS
        if time.monotonic() < self._asked_at + interval:
            return None
        self._asked_at = time.monotonic()
        if _is_queued(self._name):
            return None
        return f"Slurm job {self._submitted.job_id} has ended (see {self._logs})"

    def stop(self) -> None:
        _run("scancel", "--signal=TERM", self._submitted.job_id)

    def close(self) -> None:
        _cancel(self._name)


class _NodeTask:
    """What submitit runs on each node."""

    def __init__(self) -> None:
        self._terminations = 0

    def __call__(self, folder: Path) -> None:
        import submitit

        # Under proctrack/cgroup a signal reaches this task alone, and submitit ignores SIGTERM.
        signal.signal(signal.SIGTERM, self._count_termination)
        here = submitit.JobEnvironment()
        port = 20000 + int(here.job_id) % 10000
        launch = self._launch = LocalLaunch(
            Job.load(folder), here.node, f"{here.hostnames[0]}:{port}"
        )
        try:
            _wait_until(lambda: launch.ending() or self._terminations)
            if self._terminations:
                launch.stop()
                _wait_until(launch.ending)
        finally:
            launch.close()
        if launch.process.returncode in (STOPPED, -signal.SIGTERM):
            # To return would complete the job. It is for Slurm to requeue it or to end it, which
            # it does with another SIGTERM, or with SIGKILL.
            _wait_until(lambda: self._terminations > 1, 10 * _WARNING_SECONDS)
            sys.exit(STOPPED)

    def _count_termination(self, *_: object) -> None:
        self._terminations += 1

    def checkpoint(self, folder: Path) -> Any:
        """submitit calls this on pre-emption and near the time limit, and requeues the result."""
        from submitit.helpers import DelayedSubmission

        if hasattr(self, "_launch"):
            self._launch.stop()
            _wait_until(self._launch.ending, 0.8 * _WARNING_SECONDS)
        return DelayedSubmission(_NodeTask(), folder)


def _wait_until(condition: Callable[[], object], limit: float = math.inf) -> None:
    """Polls, since `Popen.wait` holds a lock that a signal's handler could not take."""
    deadline = time.monotonic() + limit
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def _name(step: Step) -> str:
    """Finds the step's job again without a record, which a kill might have prevented."""
    return f"voxrecipe-{digest([ascii(step.work)])[1:]}"


def _is_queued(name: str) -> bool:
    """A controller that does not answer has not ended the job."""
    # Without --all, a job in a hidden partition is not listed.
    listing = _run("squeue", "--all", "--noheader", f"--name={name}")
    return bool(listing.returncode or listing.stdout.strip())


def _cancel(name: str) -> None:
    if _run("scancel", f"--name={name}").returncode == 0:
        while _is_queued(name):
            time.sleep(1)


def _run(*command: str) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(command, capture_output=True, check=False)
