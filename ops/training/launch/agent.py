"""One machine's elastic agent: starts the ranks, restarts them, and ends with the runner."""

import gc
import importlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing import resource_tracker
from pathlib import Path

import torch
from torch.distributed.elastic.agent.server.api import RunResult, WorkerGroup, WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous import RendezvousError

from voxrecipe.ops.models.devices import choose_gpus, show_only
from voxrecipe.ops.training.job import Fault, Job, Warned
from voxrecipe.ops.training.launch import faults, rank
from voxrecipe.ops.training.launch.local import KEEP_FREED_MEMORY, STOP_SIGNALS, STOPPED
from voxrecipe.ops.training.launch.rendezvous import Rendezvous
from voxrecipe.ops.training.params import seconds
from voxrecipe.runner.api import UserError, writing

_POLL_SECONDS = 0.05


class _Agent(LocalElasticAgent):
    """Names the cause of each failure, and restarts only where that could help."""

    def __init__(self, setup: rank.RankSetup, processes: int, start_method: str) -> None:
        self._faults, sender = multiprocessing.Pipe(duplex=False)
        spec = WorkerSpec(
            role="rank",
            local_world_size=processes,
            rdzv_handler=setup.rendezvous.handler(setup.job.params.nodes),
            entrypoint=rank.main,
            args=(setup, sender),
            max_restarts=setup.job.params.max_restarts,
        )
        logs = DefaultLogsSpecs(log_dir=str(setup.rendezvous.scratch / "elastic"))
        super().__init__(spec, logs, start_method=start_method)
        self._job, self._setup, self._failures = setup.job, setup, 0
        self._recorded: list[Fault] = []

    def _monitor_workers(self, worker_group: WorkerGroup) -> RunResult:
        result: RunResult = super()._monitor_workers(worker_group)
        while self._faults.poll():
            self._recorded.append(self._faults.recv())
        if result.is_failed():
            first, failure = next(iter(result.failures.items()))
            ranks = [worker.global_rank for worker in worker_group.workers]
            fault = rank.first_cause(self._job, self._recorded, ranks, first, failure.exitcode)
            self._recorded.clear()
            self._failures += 1
            is_stopping = self._setup.stop_file.exists()
            if fault.final or is_stopping or self._failures > self._job.params.max_restarts:
                raise UserError(fault.message)
            self._job.tell(fault)
        return result


def main(parent: int, job_folder: Path, endpoint: str) -> int:
    """Returns the exit status."""
    job, scratch = Job.load(job_folder), Path.cwd()
    tempfile.tempdir = str(scratch)  # What killed ranks leave behind then goes with the agent.
    params = job.params
    try:
        device, processes = place_ranks(job)
        start_method = _prepare_start(job, device)
        rendezvous = Rendezvous(endpoint, scratch, seconds(params.timeout))
        deadline = time.monotonic() + seconds(params.max_time or float("inf"))
        setup = rank.RankSetup(job, rendezvous, device, deadline)
        threading.Thread(target=_watch, args=(setup, parent), daemon=True).start()
        with writing(scratch):
            store = rendezvous.host()  # noqa: F841 - it serves for as long as it is referenced.
            _Agent(setup, processes, start_method).run()
    except Exception as error:
        faults.give_up(job, _explain(error, job, endpoint))
        return 1
    return STOPPED if setup.stop_file.exists() else 0


def place_ranks(job: Job) -> tuple[str, int]:
    """The type of device, and the number of ranks on this machine. Call it before they start."""
    params = job.params
    gpus = choose_gpus(params.device, lambda message: job.tell(Warned(message)))
    # A rank takes the GPU of its own number. One on a CPU must see none, or AdamW would open it.
    show_only(gpus)
    if not gpus:
        return "cpu", params.processes or 1
    if (asked := params.processes or len(gpus)) > len(gpus):
        # Recipes are written for two GPUs and run on one, where NCCL refuses a second rank.
        job.tell(Warned(f"processes is {asked}, but there are GPUs for only {len(gpus)}"))
    return "cuda", min(asked, len(gpus))


def _prepare_start(job: Job, device: str) -> str:
    """Returns the start method. Forked ranks and their restarts share this process's imports."""
    # A fork breaks CUDA and macOS's libraries, and a TCP store's threads may be holding locks.
    can_fork = device == "cpu" and sys.platform == "linux" and job.params.nodes == 1
    if can_fork:
        for module in ("voxrecipe.ops.training.loop", job.task.partition(":")[0], "torch._dynamo"):
            with suppress(Exception):  # A rank will meet the same error, and report it.
                importlib.import_module(module)
    gc.freeze()  # Or each rank's first collection would copy every page.
    gc.enable()
    # If counting the cards has started the driver, a fork would still see the hidden ones.
    if can_fork and not torch.cuda.is_available():
        return "fork"
    if device != "cpu":
        for name, _ in KEEP_FREED_MEMORY.items() & os.environ.items():
            del os.environ[name]
    resource_tracker.ensure_running()  # Now rather than later, since it unblocks the signals.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    return "spawn"


def _watch(setup: rank.RankSetup, parent: int) -> None:
    """Passes a stop signal on to the ranks, and ends them all once the runner has gone."""
    while os.getppid() == parent:
        if signal.sigpending().intersection(STOP_SIGNALS):
            with suppress(OSError):  # On a full disk the watch must go on.
                setup.stop_file.touch()
        time.sleep(_POLL_SECONDS)
    shutil.rmtree(setup.rendezvous.scratch, ignore_errors=True)
    if not setup.job.params.slurm:
        shutil.rmtree(setup.job.folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _explain(error: Exception, job: Job, endpoint: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    if message := faults.failed_write(job, error):
        return message
    if not isinstance(error, RendezvousError | torch.distributed.DistError):
        raise error
    return (
        f"the {job.params.nodes} nodes did not all meet at {endpoint} "
        f"({type(error).__name__}). Start the same command on each of them within `timeout`, "
        "and check that the port is open. If a node has failed, its own output says why."
    )
