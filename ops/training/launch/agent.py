"""One machine's elastic agent: `python -m ... JOB_FOLDER SCRATCH PARENT_PID RENDEZVOUS`."""

import multiprocessing.forkserver
import os
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import torch
from torch.distributed.elastic.agent.server.api import RunResult, WorkerGroup, WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous import RendezvousError

from voxrecipe.ops.training.job import Fault, Job
from voxrecipe.ops.training.launch import rank
from voxrecipe.ops.training.launch.local import STOPPED
from voxrecipe.ops.training.launch.placement import place_ranks
from voxrecipe.ops.training.launch.rendezvous import Rendezvous
from voxrecipe.ops.training.params import seconds
from voxrecipe.runner.api import UserError

# Slurm warns of a time limit with SIGUSR2.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2)
# glibc would return each large tensor to the kernel, and every step would fault its pages in again.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(8 << 30)}


class _Agent(LocalElasticAgent):
    """Names the cause of each failure, and restarts only where that could help."""

    def __init__(self, job: Job, node: rank.Node, processes: int) -> None:
        spec = WorkerSpec(
            role="rank",
            local_world_size=processes,
            rdzv_handler=node.rendezvous.handler(job.params.nodes),
            entrypoint=rank.main,
            args=(node,),
            max_restarts=job.params.max_restarts,
        )
        logs = DefaultLogsSpecs(log_dir=str(node.scratch / "elastic"))
        super().__init__(spec, logs, start_method="forkserver")
        self._job, self._node, self._failures = job, node, 0

    def _monitor_workers(self, worker_group: WorkerGroup) -> RunResult:
        result: RunResult = super()._monitor_workers(worker_group)
        if result.is_failed():
            first, failure = next(iter(result.failures.items()))
            ranks = [worker.global_rank for worker in worker_group.workers]
            fault = rank.first_cause(self._job, self._node.scratch, ranks, first, failure.exitcode)
            self._failures += 1
            is_stopping = self._node.stop_file.exists()
            if fault.final or is_stopping or self._failures > self._job.params.max_restarts:
                raise UserError(fault.message)
            self._job.tell(fault)
        return result


def _start_fork_server(job: Job, device: str) -> None:
    """Ranks are forked from a server, so that they and their restarts share its slow imports."""
    # A fork breaks CUDA if any import has touched it, and macOS's libraries in any case.
    if device == "cpu" and sys.platform == "linux":
        heavy = ["voxrecipe.ops.training.loop", job.task.partition(":")[0], "torch._dynamo"]
        multiprocessing.forkserver.set_forkserver_preload(heavy)
        os.environ.update({**_KEEP_FREED_MEMORY, **os.environ})
    # The server and the ranks inherit this. Slurm and systemd signal every process at once, and
    # the ranks must live to save.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    multiprocessing.forkserver.ensure_running()


def _supervise(job: Job, scratch: Path, endpoint: str, parent: int) -> int:
    params = job.params
    device, processes = place_ranks(job)
    deadline = time.monotonic() + seconds(params.max_time or float("inf"))
    rendezvous = Rendezvous(endpoint if params.nodes > 1 else "", scratch, seconds(params.timeout))
    node = rank.Node(job.folder, rendezvous, device, deadline)
    _start_fork_server(job, device)
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: node.stop_file.touch())

    def run() -> None:
        store = rendezvous.host()  # noqa: F841 - it serves for as long as it is referenced.
        _Agent(job, node, processes).run()

    # Off the main thread, elastic leaves the signals alone. It would kill ranks that are saving.
    running = ThreadPoolExecutor(1).submit(run)
    while not wait([running], timeout=0.2).done:
        if os.getppid() != parent:
            shutil.rmtree(scratch, ignore_errors=True)
            if not params.slurm:
                shutil.rmtree(job.folder, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)
    running.result()
    return STOPPED if node.stop_file.exists() else 0


def main(folder: str, scratch: str, parent: str, endpoint: str) -> int:
    job = Job.load(Path(folder))
    tempfile.tempdir = scratch  # The fork server's socket then goes when the launch does.
    try:
        return _supervise(job, Path(scratch), endpoint, int(parent))
    except UserError as error:
        message = str(error)
    except (RendezvousError, torch.distributed.DistError) as error:
        message = (
            f"the {job.params.nodes} nodes did not all meet at {endpoint} "
            f"({type(error).__name__}). Start the same command on each of them within `timeout`, "
            "and check that the port is open. If a node has failed, its own output says why."
        )
    job.tell(Fault(message, final=True))
    return 1


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # The runner need not wait for torch to tear itself down.
